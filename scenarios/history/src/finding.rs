//! What a checker concludes, and the evidence for a violation.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::txn::{Dependency, micro, picture};
use crate::{Event, Kind, Operation, Process, Text, Value, count};

/// The conclusion of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The property held.
    Held,
    /// It did not.
    Violated(Witness),
    /// The check could not decide, for the reason given.
    Unknown(String),
}

impl Finding {
    /// `held`, `violated` or `unknown`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Violated(_) => "violated",
            Self::Unknown(_) => "unknown",
        }
    }

    /// Whether the property is known to be broken.
    pub fn is_violated(&self) -> bool {
        self.witness().is_some()
    }

    /// The evidence, if the property is broken.
    pub fn witness(&self) -> Option<&Witness> {
        match self {
            Self::Violated(witness) => Some(witness),
            _ => None,
        }
    }

    /// Sets [`Witness::harm`], if the property is broken.
    #[must_use]
    pub fn with_harm(mut self, harm: impl FnOnce() -> Option<String>) -> Self {
        if let Self::Violated(witness) = &mut self {
            witness.harm = harm();
        }
        self
    }

    /// The worse of this finding and the next, which is not computed after a violation.
    #[must_use]
    pub fn and_then(self, next: impl FnOnce() -> Self) -> Self {
        if self.is_violated() {
            return self;
        }
        match next() {
            Self::Held => self,
            worse => worse,
        }
    }
}

impl From<Option<Witness>> for Finding {
    fn from(witness: Option<Witness>) -> Self {
        witness.map_or(Self::Held, Self::Violated)
    }
}

/// Evidence of a violation, small enough to verify by eye.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Witness {
    /// What went wrong, in a sentence or two.
    pub summary: String,
    /// What all violations of its kind came to, such as "3 acknowledged messages were lost".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harm: Option<String>,
    /// The moment to look at, in nanoseconds since the run began.
    pub time: u64,
    /// The operations that show it, in the order of invocation.
    pub operations: Vec<Span>,
    /// Elle's names for the forbidden anomalies that were found among transactions. The first is
    /// the one that this witness shows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub anomalies: Vec<String>,
    /// Transactions of which each must come before the next, and the last before the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cycle: Vec<Dependency>,
}

impl Witness {
    /// A witness with no operations.
    pub fn new(time: u64, summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            harm: None,
            time,
            operations: Vec::new(),
            anomalies: Vec::new(),
            cycle: Vec::new(),
        }
    }

    /// Adds operations to the evidence.
    #[must_use]
    pub fn with<'a>(mut self, operations: impl IntoIterator<Item = Operation<'a>>) -> Self {
        self.operations
            .extend(operations.into_iter().map(Span::from));
        self.operations.sort_by_cached_key(|span| span.index);
        self.operations.dedup_by_key(|span| span.index);
        self
    }
}

/// The summary, then one indented line for each operation, with arrows along a cycle.
impl fmt::Display for Witness {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.summary)?;
        picture::draw(self, out)
    }
}

/// An operation with its interval, as a report draws it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    /// The position of its invocation in the history.
    pub index: usize,
    /// The position of its completion, if any.
    pub end_index: Option<usize>,
    /// When it was invoked, in nanoseconds.
    pub start: u64,
    /// When it completed, if it did.
    pub end: Option<u64>,
    /// The process that issued it.
    pub process: Process,
    /// The name of that process, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process_name: Option<Text>,
    /// The client behind that process, if the history says.
    pub client: Option<u32>,
    /// How it ended.
    #[serde(rename = "type")]
    pub outcome: Kind,
    /// Its name.
    pub f: Text,
    /// What it operated on.
    pub key: Value,
    /// Its result if it succeeded, and otherwise its argument.
    pub value: Value,
    /// The server that answered, if the history says.
    pub node: Option<Text>,
}

impl Span {
    /// Its micro-operations, such as `r 3 [5], append 3 7`, if it is a transaction.
    pub fn steps(&self) -> Option<String> {
        (self.f == "txn").then(|| micro::describe(&self.value))?
    }
}

impl From<Operation<'_>> for Span {
    fn from(operation: Operation<'_>) -> Self {
        let Operation {
            invocation,
            completion,
            process_name,
        } = operation;
        Self {
            index: invocation.index,
            end_index: completion.map(|event| event.index),
            start: invocation.time,
            end: completion.map(|event| event.time),
            process: invocation.process,
            process_name: process_name.cloned(),
            client: invocation.client,
            outcome: operation.outcome(),
            f: invocation.f.clone(),
            key: invocation.key.clone(),
            value: operation.value().clone(),
            node: operation.last_event().node.clone(),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.client {
            Some(client) => write!(out, "client {client}")?,
            None => Named(self.process, self.process_name.as_ref()).fmt(out)?,
        }
        write!(out, ": {}", self.f.escape_debug())?;
        if let Some(steps) = self.steps() {
            write!(out, " [{steps}]")?;
        } else if !self.value.is_nil() || matches!(&*self.f, "read" | "get" | "write") {
            write!(out, " {}", self.value)?;
        }
        write!(out, "{}, from ", On(&self.key))?;
        match (self.start, self.end) {
            // The history has times, and this began at 0.
            (0, Some(1..)) => out.write_str("0.0000 s")?,
            (start, _) => Moment(start, self.index).fmt(out)?,
        }
        if let Some((time, index)) = self.end.zip(self.end_index) {
            write!(out, " to {}", Moment(time, index))?;
        }
        out.write_str(match self.outcome {
            Kind::Ok => ", ok",
            Kind::Fail => ", failed",
            Kind::Info | Kind::Invoke => ", outcome unknown",
        })?;
        self.node
            .iter()
            .try_for_each(|node| write!(out, " ({})", node.escape_debug()))
    }
}

/// "process NAME", or "process NUMBER" for one without a name.
pub(crate) struct Named<'a>(pub(crate) Process, pub(crate) Option<&'a Text>);

impl fmt::Display for Named<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            Some(name) => write!(out, "process {}", name.escape_debug()),
            None => write!(out, "process {}", self.0),
        }
    }
}

/// A time and a position. Histories without times are told by position.
pub(crate) struct Moment(u64, usize);

impl Moment {
    pub(crate) fn of(event: &Event) -> Self {
        Self(event.time, event.index)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => write!(out, "event {}", self.1),
            time => write!(out, "{:.4} s", time as f64 / 1e9),
        }
    }
}

/// " on KEY", or nothing where the history has no keys.
pub(crate) struct On<'a>(pub(crate) &'a Value);

impl fmt::Display for On<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_nil() {
            Ok(())
        } else {
            write!(out, " on {}", self.0)
        }
    }
}

/// The node that answered an operation, or else "the server of client N".
pub(crate) struct Answerer<'a>(pub(crate) Operation<'a>);

impl fmt::Display for Answerer<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.last_event().node {
            Some(node) => node.escape_debug().fmt(out),
            None => write!(out, "the server of client {}", self.0.client()),
        }
    }
}

/// The [`Answerer`] of each of `operations` once, as in "n0, n2 and n3".
pub(crate) fn answerers<'a>(operations: impl IntoIterator<Item = Operation<'a>>) -> String {
    const MOST_NAMES: usize = 6;
    let mut names = Vec::from_iter(operations.into_iter().map(|it| Answerer(it).to_string()));
    // By length first, so that n2 comes before n10.
    names.sort_by_cached_key(|it| (it.len(), it.clone()));
    names.dedup();
    let last = match names.len() {
        0 | 1 => return names.concat(),
        2..=MOST_NAMES => names.remove(names.len() - 1),
        _ => format!("{} more", names.drain(MOST_NAMES - 1..).len()),
    };
    format!("{} and {last}", names.join(", "))
}

/// What a client was told when its operation succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assurance {
    /// A server answered.
    Acknowledged,
    /// The client's library took the message, and waited for no server.
    Sent,
    /// A consumer was handed the record.
    Polled,
}

impl Assurance {
    /// What the success of `operation` amounts to.
    pub fn of(operation: Operation<'_>) -> Self {
        match operation.f() {
            "poll" => Self::Polled,
            _ if operation.last_event().unanswered => Self::Sent,
            _ => Self::Acknowledged,
        }
    }

    /// The words that follow "was", such as `acknowledged` or `reported as sent`.
    pub fn participle(self) -> &'static str {
        match self {
            Self::Acknowledged => "acknowledged",
            Self::Sent => "reported as sent",
            Self::Polled => "polled",
        }
    }
}

/// "acknowledged at TIME by NODE", or the lesser [`Assurance`] that the client had, and when.
pub(crate) struct Acknowledged<'a>(pub(crate) Operation<'a>);

impl fmt::Display for Acknowledged<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (assurance, event) = (Assurance::of(self.0), self.0.last_event());
        write!(out, "{} at {}", assurance.participle(), Moment::of(event))?;
        match &event.node {
            Some(node) if assurance == Assurance::Acknowledged => {
                write!(out, " by {}", node.escape_debug())
            }
            _ => Ok(()),
        }
    }
}

/// Explains the first of several offences, and says how many there were.
pub(crate) fn first_of<T>(
    mut offences: impl Iterator<Item = T>,
    explain: impl FnOnce(T) -> Witness,
) -> Finding {
    let Some(first) = offences.next() else {
        return Finding::Held;
    };
    let mut witness = explain(first);
    match offences.count() {
        0 => {}
        more => witness.summary += &format!(" The same happened to {} more.", count(more as u64)),
    }
    Finding::Violated(witness)
}
