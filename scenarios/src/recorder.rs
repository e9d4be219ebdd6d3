//! How clients write the history.

use std::{cell::RefCell, rc::Rc};

use caplab_history::{Completion, History, Kind, Text, Ticket, Value};
use caplab_sim::{Episode, Monitor};

use crate::Outcome;

/// One client's pen. Cheap to clone.
#[derive(Clone)]
pub struct Recorder {
    /// Empty once the run has taken it.
    history: Rc<RefCell<Option<History>>>,
    monitor: Rc<Monitor>,
    client: u32,
}

impl Recorder {
    pub(crate) fn new(monitor: Rc<Monitor>) -> Self {
        Self {
            history: Rc::new(RefCell::new(Some(History::new()))),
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
        Call {
            ticket: self.write(|history, now| history.invoke(now, self.client, f, key, value)),
            recorder: self.clone(),
        }
    }

    /// Records that a fault has started, or ended.
    pub(crate) fn note_fault(&self, episode: &Episode) {
        let verb = episode.end.map_or("start", |_| "stop");
        let f = format!("{verb}-{}", episode.fault.kind());
        let places = episode.strike.iter().map(|it| &it.places);
        let names = places.flat_map(|it| self.monitor.topology().names(it));
        let names: Value = names.collect();
        self.write(|history, now| history.nemesis(now, f, names));
    }

    pub(crate) fn write<T>(&self, write: impl FnOnce(&mut History, u64) -> T) -> Option<T> {
        let mut history = self.history.borrow_mut();
        history
            .as_mut()
            .map(|history| write(history, self.monitor.now()))
    }

    pub(crate) fn take(&self) -> History {
        self.history.take().unwrap_or_default()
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
