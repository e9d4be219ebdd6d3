//! Offsets and records, as messages have them and as the history does.

use std::collections::BTreeMap;

use caplab_history::Value;
use serde_json::json;

use super::LIST;
use crate::maelstrom::{Request, body};

/// An offset for each of some logs.
pub(super) type Offsets = BTreeMap<String, i64>;

/// Raises the offset of `key` to `offset`, and tells whether it was lower.
pub(super) fn raise(offsets: &mut Offsets, key: &str, offset: i64) -> bool {
    let is_higher = offsets.get(key).is_none_or(|it| *it < offset);
    if is_higher {
        offsets.insert(key.to_owned(), offset);
    }
    is_higher
}

pub(super) fn pairs(offsets: &Offsets) -> Value {
    (offsets
        .iter()
        .map(|(key, offset)| Value::pair(&**key, *offset)))
    .collect()
}

pub(super) fn with_offsets(f: &'static str, offsets: &Offsets) -> Request {
    Request::new(f, pairs(offsets), json!({"type": f, "offsets": offsets}))
}

pub(super) fn list(keys: &[String]) -> Request {
    let argument = Value::from_iter(keys.iter().cloned());
    Request::new(LIST, argument, json!({"type": LIST, "keys": keys}))
}

/// Each record of a reply to `poll`, as `[key, offset, value]`.
pub(super) fn records(msgs: &serde_json::Value) -> Option<Value> {
    let mut records = Vec::new();
    for (key, log) in body::entries(msgs)? {
        for record in body::list(log)? {
            let [offset, value] = body::list(record)? else {
                return None;
            };
            let record = [
                (&**key).into(),
                body::integer(offset)?.into(),
                body::value(value)?,
            ];
            records.push(Value::List(record.into()));
        }
    }
    Some(Value::from_iter(records))
}

/// The highest offset of each log among `records`.
pub(super) fn highest(records: &Value) -> Offsets {
    let mut offsets = Offsets::new();
    for record in records.as_list().unwrap_or_default() {
        if let Some([Value::Text(key), Value::Int(offset), _]) = record.as_list() {
            raise(&mut offsets, key, *offset);
        }
    }
    offsets
}
