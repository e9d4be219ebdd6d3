//! Stale reads of registers, as `docs/checks.md` defines them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::history::{Call, History, Nanos, Type};

/// For each read that succeeded, its age if it was stale.
pub(crate) fn ages(history: &History) -> Vec<Option<Nanos>> {
    let mut writes = BTreeMap::<_, Vec<_>>::new();
    for call in &history.calls {
        if matches!(call.f.as_str(), "write" | "cas") && call.outcome != Type::Fail {
            writes.entry(&call.key).or_default().push(call);
        }
    }
    let age = |read: &Call| age(read, writes.get(&read.key)?);
    history.ok("read").map(age).collect()
}

fn written(write: &Call) -> &Value {
    match write.f.as_str() {
        "cas" => &write.argument[1],
        _ => &write.argument,
    }
}

fn age(read: &Call, writes: &[&Call]) -> Option<Nanos> {
    // Nil is the first value and that of every delete, so a read of it gets the benefit of the
    // doubt: it saw the latest. A write with no acknowledgement is older than nothing.
    let sources = (writes.iter()).filter(|it| it.index < read.end_index && *written(it) == read.value);
    let acknowledged = sources.map(|it| match it.outcome {
        Type::Ok => it.end_index,
        _ => usize::MAX,
    });
    let acknowledged = acknowledged.max();
    let newer = (writes.iter()).filter(|it| it.outcome == Type::Ok && Some(it.index) > acknowledged);
    let first = newer.min_by_key(|it| it.end_index)?;
    (first.end_index < read.index).then(|| read.start - first.end)
}
