//! A list of events, paired into operations as it grows.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Completion, Event, Kind, Label, Process, Text, Value};

/// Each timeout brings a new process and so new labels. With this many, the search starts afresh.
const MOST_LABELS: usize = 1 << 15;

/// Everything that clients saw, in the order in which it happened.
#[derive(Clone, Debug, Default)]
pub struct History {
    events: Vec<Event>,
    pairs: Vec<Pair>,
    /// The labels that later events may share.
    labels: FxHashSet<Arc<Label>>,
    /// The operation that each process has in flight.
    open: FxHashMap<i64, usize>,
    /// Process numbers that each client may use again.
    idle: FxHashMap<u32, Vec<i64>>,
    unused_process: i64,
    /// The names of processes -1, -2 and so on, in a history from elsewhere.
    names: Vec<Text>,
}

/// The positions of an operation's invocation and completion.
#[derive(Clone, Copy, Debug)]
struct Pair {
    invoked: u32,
    completed: Option<NonZeroU32>,
}

/// An operation in flight, to hand back to [`History::complete`].
#[derive(Debug, PartialEq, Eq)]
#[must_use = "an operation that is never completed counts as unknown"]
pub struct Ticket(usize);

/// An event that does not fit the operations in flight.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PairingError {
    /// A completion came from a process with nothing in flight.
    #[error("process {0} completes an operation that it never invoked")]
    NotInvoked(i64),
    /// A completion names another operation than its invocation.
    #[error("process {0} invoked `{1}` but completes `{2}`")]
    OtherOperation(i64, Text, Text),
}

impl History {
    /// An empty history.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records that `client` begins an operation, under a process number with nothing in flight.
    pub fn invoke(
        &mut self,
        time: u64,
        client: u32,
        f: impl Into<Text>,
        key: impl Into<Value>,
        value: impl Into<Value>,
    ) -> Ticket {
        let reused = self.idle.get_mut(&client).and_then(Vec::pop);
        let process = reused.unwrap_or_else(|| {
            self.unused_process += 1;
            self.unused_process - 1
        });
        let ticket = Ticket(self.begin_pair());
        let label = self.share(Label {
            client: Some(client),
            ..Label::new(Process::Number(process), Kind::Invoke, f)
        });
        self.append(Event::labelled(time, label, key.into(), value.into()));
        ticket
    }

    /// Records how an operation ended. As in Jepsen, an unknown end retires its process number.
    pub fn complete(&mut self, ticket: Ticket, time: u64, completion: Completion) {
        self.end_pair(ticket.0);
        let invocation = &self.events[self.pairs[ticket.0].invoked as usize];
        let Completion {
            kind,
            value,
            node,
            unanswered,
            error,
        } = completion;
        if let (Process::Number(process), Some(client)) = (invocation.process, invocation.client)
            && kind != Kind::Info
        {
            self.idle.entry(client).or_default().push(process);
        }
        let key = invocation.key.clone();
        let value = value.unwrap_or_else(|| invocation.value.clone());
        let label = self.share(Label {
            client: invocation.client,
            node,
            unanswered,
            error,
            ..Label::new(invocation.process, kind, invocation.f.clone())
        });
        self.append(Event::labelled(time, label, key, value));
    }

    /// Records the start or end of a fault.
    pub fn nemesis(&mut self, time: u64, f: impl Into<Text>, value: impl Into<Value>) {
        let label = self.share(Label::new(Process::Nemesis, Kind::Info, f));
        self.append(Event::labelled(time, label, Value::Nil, value.into()));
    }

    /// Adds an event recorded elsewhere, and sets its index.
    ///
    /// A second invocation by a busy process leaves the first without a completion.
    pub fn push(&mut self, mut event: Event) -> Result<(), PairingError> {
        if let Process::Number(process) = event.process {
            self.unused_process = self.unused_process.max(process.saturating_add(1));
            if event.kind == Kind::Invoke {
                let pair = self.begin_pair();
                self.open.insert(process, pair);
            } else {
                let pair = self
                    .open
                    .remove(&process)
                    .ok_or(PairingError::NotInvoked(process))?;
                let f = &self.events[self.pairs[pair].invoked as usize].f;
                if *f != event.f {
                    return Err(PairingError::OtherOperation(
                        process,
                        f.clone(),
                        event.f.clone(),
                    ));
                }
                self.end_pair(pair);
            }
        }
        if Arc::strong_count(&event.label) == 1 {
            event.label = self.share(Arc::unwrap_or_clone(event.label));
        }
        self.append(event);
        Ok(())
    }

    /// The copy of `label` that events share.
    pub(crate) fn share(&mut self, label: Label) -> Arc<Label> {
        if let Some(known) = self.labels.get(&label) {
            return known.clone();
        }
        if self.labels.len() == MOST_LABELS {
            self.labels.clear();
        }
        let label = Arc::new(label);
        self.labels.insert(label.clone());
        label
    }

    fn next_position(&self) -> u32 {
        u32::try_from(self.events.len()).expect("a history has fewer than 2^32 events")
    }

    /// Makes the next event the invocation of a new operation, and gives that one's number.
    fn begin_pair(&mut self) -> usize {
        self.pairs.push(Pair {
            invoked: self.next_position(),
            completed: None,
        });
        self.pairs.len() - 1
    }

    /// Makes the next event the completion of the operation `number`.
    fn end_pair(&mut self, number: usize) {
        self.pairs[number].completed = NonZeroU32::new(self.next_position());
    }

    fn append(&mut self, mut event: Event) {
        event.index = self.events.len();
        self.events.push(event);
    }

    /// A number for the process `name`. It is negative, so that no numbered process has it.
    pub(crate) fn add_name(&mut self, name: Text) -> i64 {
        self.names.push(name);
        -(self.names.len() as i64)
    }

    pub(crate) fn name_of(&self, process: Process) -> Option<&Text> {
        match process {
            Process::Number(number @ ..0) => self.names.get(usize::try_from(-1 - number).ok()?),
            _ => None,
        }
    }

    /// Lets `change` rewrite each invocation with its completion.
    pub(crate) fn try_for_each_operation<E>(
        &mut self,
        mut change: impl FnMut(&mut Event, Option<&mut Event>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.pairs.iter().try_for_each(|pair| {
            let invoked = pair.invoked as usize;
            let (earlier, later) = self.events.split_at_mut(invoked + 1);
            let completion = pair
                .completed
                .map(|it| &mut later[it.get() as usize - earlier.len()]);
            change(&mut earlier[invoked], completion)
        })
    }

    /// Every event, faults included.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Every client operation, in the order of invocation.
    pub fn operations(
        &self,
    ) -> impl DoubleEndedIterator<Item = Operation<'_>> + ExactSizeIterator + Clone {
        (0..self.pairs.len() as u32).map(|number| self.operation(number))
    }

    /// The one at this position among the [`operations`](Self::operations). Panics beyond the last.
    #[inline]
    pub fn operation(&self, number: u32) -> Operation<'_> {
        let Pair { invoked, completed } = self.pairs[number as usize];
        let invocation = &self.events[invoked as usize];
        Operation {
            invocation,
            completion: completed.map(|it| &self.events[it.get() as usize]),
            process_name: match self.names.is_empty() {
                true => None,
                false => self.name_of(invocation.process),
            },
        }
    }

    /// The operations called `f`, each after its number.
    pub(crate) fn numbered<'a>(
        &'a self,
        f: &'static str,
    ) -> impl Iterator<Item = (u32, Operation<'a>)> {
        (0..).zip(self.operations()).filter(move |it| it.1.f() == f)
    }

    /// Writes one JSON object a line: the format of `history.jsonl`.
    pub fn write_json_lines(&self, mut out: impl Write) -> io::Result<()> {
        for event in &self.events {
            serde_json::to_writer(&mut out, event)?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }
}

/// An invocation with its completion.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation<'a> {
    /// The event that began it.
    pub invocation: &'a Event,
    /// The event that ended it, if the history has one.
    pub completion: Option<&'a Event>,
    /// The name of its process, if that has one.
    pub process_name: Option<&'a Text>,
}

impl<'a> Operation<'a> {
    /// Its name.
    pub fn f(&self) -> &'a str {
        &self.invocation.f
    }

    /// What it operated on.
    pub fn key(&self) -> &'a Value {
        &self.invocation.key
    }

    /// The value that it was invoked with.
    pub fn argument(&self) -> &'a Value {
        &self.invocation.value
    }

    /// The value that it returned if it succeeded, and otherwise its argument.
    pub fn value(&self) -> &'a Value {
        &self.acknowledgement().unwrap_or(self.invocation).value
    }

    /// `Ok`, `Fail`, or `Info`, which includes having no completion.
    pub fn outcome(&self) -> Kind {
        self.completion.map_or(Kind::Info, |event| event.kind)
    }

    /// Whether it succeeded.
    pub fn is_ok(&self) -> bool {
        self.outcome() == Kind::Ok
    }

    /// Its completion, if it succeeded.
    pub fn acknowledgement(&self) -> Option<&'a Event> {
        self.completion.filter(|event| event.kind == Kind::Ok)
    }

    /// The client that issued it; the process number where the history names no clients.
    pub fn client(&self) -> i64 {
        match (self.invocation.client, self.invocation.process) {
            (Some(client), _) => client.into(),
            (None, Process::Number(number)) => number,
            (None, Process::Nemesis) => -1,
        }
    }

    /// The position of its invocation in the history.
    pub fn start(&self) -> usize {
        self.invocation.index
    }

    /// The position by which it had taken effect: `usize::MAX` unless it succeeded.
    pub fn end(&self) -> usize {
        self.acknowledgement()
            .map_or(usize::MAX, |event| event.index)
    }

    /// Its completion, or its invocation if it has none.
    pub fn last_event(&self) -> &'a Event {
        self.completion.unwrap_or(self.invocation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_number_is_reused_only_after_a_known_end() {
        let mut history = History::new();
        let first = history.invoke(0, 3, "write", "x", 1);
        let second = history.invoke(1, 3, "write", "x", 2);
        history.complete(first, 2, Completion::info("timeout"));
        history.complete(second, 3, Completion::ok());
        let _third = history.invoke(4, 3, "read", "x", ());
        let _fourth = history.invoke(5, 3, "read", "x", ());
        let processes: Vec<_> = history
            .operations()
            .map(|operation| operation.invocation.process)
            .collect();
        assert_eq!(processes, [0, 1, 1, 2].map(Process::Number));
    }

    #[test]
    fn an_event_takes_seven_words_and_shares_the_rest() {
        assert_eq!(size_of::<Event>(), 56);
        let mut history = History::new();
        for value in 0..2 {
            let write = history.invoke(0, 3, "write", value, value);
            history.complete(write, 1, Completion::ok().node("kv-1"));
        }
        let events = history.events();
        assert!(Arc::ptr_eq(&events[1].label, &events[3].label));
        let mut changed = events[1].clone();
        changed.kind = Kind::Fail;
        assert_eq!((changed.kind, events[3].kind), (Kind::Fail, Kind::Ok));
    }

    #[test]
    fn json_lines_have_jepsens_fields_and_read_back() {
        let mut history = History::new();
        let swap = history.invoke(5, 0, "cas", "x", Value::pair((), 2));
        history.nemesis(6, "partition", "host-1");
        history.complete(swap, 7, Completion::ok().node("kv-2"));
        let mut bytes = Vec::new();
        history.write_json_lines(&mut bytes).unwrap();
        let text = String::from_utf8(bytes).unwrap();
        assert_eq!(
            text.lines().nth(1).unwrap(),
            r#"{"index":1,"time":6,"process":"nemesis","type":"info","f":"partition","key":null,"value":"host-1"}"#
        );
        let events: Vec<Event> = text
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(events, history.events());
    }
}
