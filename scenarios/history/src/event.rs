//! One line of a history.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Text, Value};

/// What an event says about its operation: Jepsen's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// It began.
    Invoke,
    /// It took effect.
    Ok,
    /// It certainly had no effect.
    Fail,
    /// It may take effect at any time from its invocation on, or never.
    Info,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Invoke => "invoke",
            Self::Ok => "ok",
            Self::Fail => "fail",
            Self::Info => "info",
        })
    }
}

/// Who an event belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Process {
    /// A thread of operations, with at most one in flight.
    Number(i64),
    /// The fault injector. Checkers skip its events.
    Nemesis,
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Nemesis => out.pad("nemesis"),
        }
    }
}

impl Serialize for Process {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Number(number) => serializer.serialize_i64(*number),
            Self::Nemesis => serializer.serialize_str("nemesis"),
        }
    }
}

impl<'de> Deserialize<'de> for Process {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Int(number) => Ok(Self::Number(number)),
            Value::Text(name) if name == "nemesis" => Ok(Self::Nemesis),
            other => Err(de::Error::custom(format_args!(
                "a process is a number or \"nemesis\", not {other}"
            ))),
        }
    }
}

/// An invocation, a completion or a fault: one line of `history.jsonl`.
///
/// The fields of its [`Label`] are read and set like its own: `event.kind`, `event.f`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Event {
    /// Its position in the history, from 0.
    #[serde(default)]
    pub index: usize,
    /// Nanoseconds since the run began.
    #[serde(default)]
    pub time: u64,
    /// The register, queue or lock operated on.
    #[serde(default)]
    pub key: Value,
    /// The argument or the result.
    #[serde(default)]
    pub value: Value,
    #[serde(flatten)]
    pub(crate) label: Arc<Label>,
}

/// The fields of an [`Event`] that many others have too. A history keeps one copy for them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[non_exhaustive]
pub struct Label {
    /// Pairs a completion with its invocation.
    pub process: Process,
    /// Whether it begins or ends an operation, and how.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// The operation's name, such as `read` or `enqueue`.
    pub f: Text,
    /// The client behind the process. One client may have several operations in flight.
    pub client: Option<u32>,
    /// The server that answered.
    pub node: Option<Text>,
    /// It succeeded with no server's answer, as an asynchronous send does.
    #[serde(default)]
    pub unanswered: bool,
    /// Why the operation did not succeed.
    pub error: Option<Text>,
}

impl Label {
    pub(crate) fn new(process: Process, kind: Kind, f: impl Into<Text>) -> Self {
        Self {
            process,
            kind,
            f: f.into(),
            client: None,
            node: None,
            unanswered: false,
            error: None,
        }
    }
}

impl Event {
    /// An event with no key, value or extras, for [`History::push`](crate::History::push).
    pub fn new(time: u64, process: Process, kind: Kind, f: impl Into<Text>) -> Self {
        let label = Arc::new(Label::new(process, kind, f));
        Self::labelled(time, label, Value::Nil, Value::Nil)
    }

    pub(crate) fn labelled(time: u64, label: Arc<Label>, key: Value, value: Value) -> Self {
        Self {
            index: 0,
            time,
            key,
            value,
            label,
        }
    }
}

impl Deref for Event {
    type Target = Label;

    #[inline]
    fn deref(&self) -> &Label {
        &self.label
    }
}

impl DerefMut for Event {
    fn deref_mut(&mut self) -> &mut Label {
        Arc::make_mut(&mut self.label)
    }
}

/// Jepsen's fields in Jepsen's order, and then those of ours that are set.
impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let extras = [
            self.client.is_some(),
            self.node.is_some(),
            self.unanswered,
            self.error.is_some(),
        ];
        let length = 7 + extras.into_iter().filter(|it| *it).count();
        let mut line = serializer.serialize_struct("Event", length)?;
        line.serialize_field("index", &self.index)?;
        line.serialize_field("time", &self.time)?;
        line.serialize_field("process", &self.process)?;
        line.serialize_field("type", &self.kind)?;
        line.serialize_field("f", &self.f)?;
        line.serialize_field("key", &self.key)?;
        line.serialize_field("value", &self.value)?;
        if let Some(client) = &self.client {
            line.serialize_field("client", client)?;
        }
        if let Some(node) = &self.node {
            line.serialize_field("node", node)?;
        }
        if self.unanswered {
            line.serialize_field("unanswered", &true)?;
        }
        if let Some(error) = &self.error {
            line.serialize_field("error", error)?;
        }
        line.end()
    }
}

/// How an operation ended. The rest of its last event is copied from its invocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    pub(crate) kind: Kind,
    pub(crate) value: Option<Value>,
    pub(crate) node: Option<Text>,
    pub(crate) unanswered: bool,
    pub(crate) error: Option<Text>,
}

impl Completion {
    fn new(kind: Kind, error: Option<Text>) -> Self {
        Self {
            kind,
            value: None,
            node: None,
            unanswered: false,
            error,
        }
    }

    /// It took effect.
    pub fn ok() -> Self {
        Self::new(Kind::Ok, None)
    }

    /// The client reported success without waiting for a server. It is judged like
    /// [`ok`](Self::ok), but a witness does not call it acknowledged.
    pub fn sent() -> Self {
        Self {
            unanswered: true,
            ..Self::ok()
        }
    }

    /// It certainly had no effect, and never will.
    pub fn fail(error: impl Into<Text>) -> Self {
        Self::new(Kind::Fail, Some(error.into()))
    }

    /// It may or may not take effect, as after a timeout.
    pub fn info(error: impl Into<Text>) -> Self {
        Self::new(Kind::Info, Some(error.into()))
    }

    /// Sets the result, such as the value read. The default is the invocation's value.
    #[must_use]
    pub fn value(mut self, value: impl Into<Value>) -> Self {
        self.value = Some(value.into());
        self
    }

    /// Names the server that answered.
    #[must_use]
    pub fn node(mut self, node: impl Into<Text>) -> Self {
        self.node = Some(node.into());
        self
    }

    /// `Ok`, `Fail` or `Info`.
    pub fn kind(&self) -> Kind {
        self.kind
    }
}
