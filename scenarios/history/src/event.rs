//! One line of a history.

use std::fmt;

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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Its position in the history, from 0.
    #[serde(default)]
    pub index: usize,
    /// Nanoseconds since the run began.
    #[serde(default)]
    pub time: u64,
    /// Pairs a completion with its invocation.
    pub process: Process,
    /// Whether it begins or ends an operation, and how.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// The operation's name, such as `read` or `enqueue`.
    pub f: Text,
    /// The register, queue or lock operated on.
    #[serde(default)]
    pub key: Value,
    /// The argument or the result.
    #[serde(default)]
    pub value: Value,
    /// The client behind the process. One client may have several operations in flight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<u32>,
    /// The server that answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Text>,
    /// It succeeded with no server's answer, as an asynchronous send does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unanswered: bool,
    /// Why the operation did not succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Text>,
}

impl Event {
    /// An event with no key, value or extras, for [`History::push`](crate::History::push).
    pub fn new(time: u64, process: Process, kind: Kind, f: impl Into<Text>) -> Self {
        Self {
            index: 0,
            time,
            process,
            kind,
            f: f.into(),
            key: Value::Nil,
            value: Value::Nil,
            client: None,
            node: None,
            unanswered: false,
            error: None,
        }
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
