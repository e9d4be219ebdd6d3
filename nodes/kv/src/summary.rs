//! What reports say of commands, replies and records: their keys, and the names of their values.

use bytes::Bytes;
use caplab_env::summary::{carried, joined};

use crate::{command::Write, resp::Reply, transaction::Step};

/// `key`, and the names of `values`.
pub(crate) fn entry<'a>(key: &[u8], values: impl IntoIterator<Item = &'a Bytes>) -> String {
    let names = values.into_iter().map(|it| carried(it));
    joined([key.escape_ascii().to_string()].into_iter().chain(names))
}

/// Of the words that the bundled client sends.
pub(crate) fn command(words: &[&[u8]]) -> String {
    let with = |key: &[u8], value| format!("{} {}", key.escape_ascii(), carried(value));
    match *words {
        [b"SET", key, value, b"IFEQ", expected] => {
            format!("{} if {}", with(key, value), carried(expected))
        }
        [b"SET", key, value, ..] | [b"VSET", key, _, value] => with(key, value),
        [b"TRANSACT", ..] => String::new(),
        [_, key, ..] => entry(key, None),
        _ => String::new(),
    }
}

pub(crate) fn reply(reply: &Reply) -> String {
    match reply {
        Reply::Status(text) => text.to_string(),
        Reply::Error(text) => text.clone(),
        Reply::Integer(number) => number.to_string(),
        Reply::Value(None) | Reply::NoArray => "nil".to_owned(),
        Reply::Value(Some(value)) => carried(value),
        Reply::Values(values) => joined(values.iter().map(|it| carried(it))),
        Reply::Array(_) | Reply::Map(_) | Reply::Score(_) | Reply::Scores(_) => String::new(),
    }
}

/// Of a record in the primary's log.
pub(crate) fn record(record: &Bytes) -> String {
    let decoded = postcard::from_bytes::<(Bytes, Write)>(record);
    decoded.map_or(String::new(), |(key, it)| write(&key, &it))
}

fn write(key: &[u8], change: &Write) -> String {
    let step = |step: &Step| match step {
        Step::Set(key, value) => entry(key, [value]),
        other => entry(other.key(), None),
    };
    match change {
        Write::Set(value)
        | Write::SetIfAbsent(value)
        | Write::SetIfPresent(value)
        | Write::SetIfEqual { value, .. } => entry(key, [value]),
        Write::Delete | Write::Increment(_) => entry(key, None),
        Write::Transact(transaction) => joined(transaction.steps.iter().map(step)),
        Write::Several(writes) => joined(writes.iter().map(|(key, it)| write(key, it))),
    }
}
