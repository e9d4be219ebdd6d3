//! What clients ask of the data. Each mode serves these in its own way.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Transaction,
    batch::{Batch, Watch},
};

/// The longest key.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// The longest value.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// Room for a key, a value, and the value that it must replace.
pub(crate) const MAX_REQUEST_BYTES: usize = 2 * (MAX_KEY_BYTES + MAX_VALUE_BYTES);

/// A request that the mode has to serve.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Read(Bytes, Form),
    Tally(Bytes, Query),
    /// This replica's own copy, however stale, in the form of [`Form::Versions`].
    Peek(Bytes),
    Write(Bytes, Write),
    /// A write that replaces the versions which a context names.
    Supersede {
        key: Bytes,
        context: Bytes,
        value: Bytes,
    },
    Info,
    Atomic(Atomic),
}

impl Command {
    pub(crate) fn writes(&self) -> bool {
        match self {
            Self::Write(..) => true,
            Self::Atomic(Atomic::Run(batch)) => batch.writes().next().is_some(),
            _ => false,
        }
    }
}

/// What only a master can do, since it needs one order for the writes of all keys.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    /// Asks whether a transaction can run here, before its commands are queued.
    Begin,
    /// Asks that the watch be broken when one of its keys changes.
    Watch(Watch),
    Run(Batch),
}

/// How a read is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Value,
    Exists,
    /// A context, then every concurrent value.
    Versions,
}

/// What is asked of a tally.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Query {
    Size,
    Count(Bytes),
    /// Members by their counts. A negative rank counts from the end.
    Ranks {
        first: i64,
        last: i64,
        descending: bool,
        with_counts: bool,
    },
}

/// A change to one key. The primary's log stores these, so variants are only ever added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Write {
    Set(Bytes),
    Delete,
    SetIfAbsent(Bytes),
    SetIfPresent(Bytes),
    SetIfEqual {
        expected: Bytes,
        value: Bytes,
    },
    Increment(i64),
    /// It names its own keys.
    Transact(Transaction),
    /// The writes of a [`Batch`], each with its own key.
    Several(Vec<(Bytes, Write)>),
}

impl Write {
    /// Whether this write, sent for `key`, may change a key that `is_wanted`.
    pub(crate) fn may_change(&self, key: &Bytes, is_wanted: &impl Fn(&Bytes) -> bool) -> bool {
        match self {
            Self::Transact(it) => it.steps.iter().any(|step| is_wanted(step.key())),
            Self::Several(writes) => writes.iter().any(|(key, it)| it.may_change(key, is_wanted)),
            _ => is_wanted(key),
        }
    }
}

pub(crate) fn integer(digits: &[u8]) -> Option<i64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
