//! How clients write the history.

use std::{cell::RefCell, rc::Rc};

use caplab_history::{Completion, History, Kind, Text, Ticket, Value};
use caplab_report::{Cause, Sample};
use caplab_sim::{Episode, Monitor};

use crate::{Operation, Outcome};

/// One client's pen. Cheap to clone.
#[derive(Clone)]
pub struct Recorder {
    /// Empty once the run has taken it.
    notes: Rc<RefCell<Option<Notes>>>,
    monitor: Rc<Monitor>,
    client: u32,
}

/// All that the pens of one run have written.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) history: History,
    pub(crate) samples: Vec<Sample>,
    /// Why some events happened, by their index.
    pub(crate) causes: Vec<(u32, Cause)>,
    /// The operation whose code runs now.
    current: Option<u32>,
}

impl Notes {
    fn explain_next(&mut self, cause: Option<Cause>) {
        let index = self.history.events().len() as u32;
        self.causes.extend(cause.map(|it| (index, it)));
    }
}

impl Recorder {
    pub(crate) fn new(monitor: Rc<Monitor>) -> Self {
        Self {
            notes: Rc::new(RefCell::new(Some(Notes::default()))),
            monitor,
            client: 0,
        }
    }

    pub(crate) fn of_client(&self, number: usize) -> Self {
        Self {
            client: number as u32,
            ..self.clone()
        }
    }

    /// Records that an operation begins. Call it before anything is sent.
    pub fn invoke(
        &self,
        f: impl Into<Text>,
        key: impl Into<Value>,
        value: impl Into<Value>,
    ) -> Call {
        self.note(|it| it.explain_next(it.current.map(Cause::Operation)));
        Call {
            ticket: self.write(|history, now| history.invoke(now, self.client, f, key, value)),
            recorder: self.clone(),
        }
    }

    /// Marks what `work` invokes as part of `operation` in `history.jsonl`. The runner does so for
    /// the future of [`Client::operation`](crate::Client::operation); a spawned task needs this.
    pub fn within<T>(&self, operation: Operation, work: impl FnOnce() -> T) -> T {
        let outer = self.note(|it| it.current.replace(operation.number as u32));
        let result = work();
        self.note(|it| it.current = outer.flatten());
        result
    }

    /// Records that a fault has started, or ended.
    pub(crate) fn note_fault(&self, episode: &Episode) {
        let verb = episode.end.map_or("start", |_| "stop");
        let f = format!("{verb}-{}", episode.fault.kind());
        let places = episode.strike.iter().map(|it| &it.places);
        let names = places.flat_map(|it| self.monitor.topology().names(it));
        let names: Value = names.collect();
        self.note(|it| it.explain_next(Some(Cause::Fault(episode.number as u32))));
        self.write(|history, now| history.nemesis(now, f, names));
    }

    pub(crate) fn write<T>(&self, write: impl FnOnce(&mut History, u64) -> T) -> Option<T> {
        self.note(|it| write(&mut it.history, self.monitor.now()))
    }

    pub(crate) fn note<T>(&self, note: impl FnOnce(&mut Notes) -> T) -> Option<T> {
        self.notes.borrow_mut().as_mut().map(note)
    }

    pub(crate) fn take(&self) -> Notes {
        self.notes.take().unwrap_or_default()
    }
}

/// An operation in flight. Dropping it records that its outcome is unknown.
#[must_use = "a call that is dropped is recorded as unknown"]
pub struct Call {
    recorder: Recorder,
    ticket: Option<Ticket>,
}

impl Call {
    /// Records how it ended, and gives the outcome that this usually means.
    pub fn complete(mut self, completion: Completion) -> Outcome {
        let outcome = match completion.kind() {
            Kind::Ok => Outcome::Ok,
            Kind::Fail => Outcome::Failed,
            Kind::Info | Kind::Invoke => Outcome::Unknown,
        };
        self.record(|| completion);
        outcome
    }

    fn record(&mut self, completion: impl FnOnce() -> Completion) {
        if let Some(ticket) = self.ticket.take() {
            self.recorder
                .write(|history, now| history.complete(ticket, now, completion()));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.record(|| Completion::info("timed out"));
    }
}
