//! Reads of registers that gave an old value, as `docs/reference/checks.md` defines them. One value is older
//! than another if its write was acknowledged before the other's began.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::history::{Call, History, Nanos, Type};

/// For each key, the writes that may have taken effect.
type Writes<'a> = BTreeMap<&'a str, Vec<&'a Call>>;

fn writes(history: &History) -> Writes<'_> {
    let mut writes = Writes::new();
    for call in &history.calls {
        if matches!(call.f.as_str(), "write" | "cas") && call.outcome != Type::Fail {
            writes.entry(&call.key).or_default().push(call);
        }
    }
    writes
}

fn writes_before<'a>(read: &Call, writes: &Writes<'a>) -> impl Iterator<Item = &'a Call> {
    let of_key = writes.get(read.key.as_str()).into_iter().flatten().copied();
    of_key.take_while(|it| it.index < read.end_index)
}

/// The positions in the history at which a write began and was acknowledged. A register's first
/// value has `None` for both, which comes before every position.
struct Source {
    began: Option<usize>,
    acknowledged: Option<usize>,
}

/// The writes that `read` may have seen. Only nil has several: the first value, and each delete.
fn sources(read: &Call, writes: &Writes) -> Vec<Source> {
    let is_seen = |write: &&Call| match write.f.as_str() {
        "cas" => write.argument[1] == read.value,
        _ => write.argument == read.value,
    };
    let source = |write: &Call| Source {
        began: Some(write.index),
        acknowledged: Some(if write.outcome == Type::Ok {
            write.end_index
        } else {
            usize::MAX
        }),
    };
    let first = (read.value == Value::Null).then_some(Source {
        began: None,
        acknowledged: None,
    });
    (writes_before(read, writes).filter(is_seen).map(source))
        .chain(first)
        .collect()
}

/// The writes that had been acknowledged when `read` began, and are newer than all it may have
/// seen.
fn missed<'a>(read: &Call, writes: &Writes<'a>) -> impl Iterator<Item = &'a Call> {
    let latest = sources(read, writes).iter().map(|it| it.acknowledged).max();
    writes_before(read, writes).filter(move |it| {
        it.outcome == Type::Ok
            && it.end_index < read.index
            && latest.is_some_and(|latest| latest < Some(it.index))
    })
}

/// For each read that succeeded, its age if it was stale.
pub(crate) fn ages(history: &History) -> Vec<Option<Nanos>> {
    let writes = writes(history);
    let age = |read: &Call| missed(read, &writes).map(|it| read.start - it.end).max();
    history.ok("read").map(age).collect()
}

/// How many reads gave a value older than the client's own write.
pub(crate) fn behind_own_write(history: &History) -> usize {
    let writes = writes(history);
    let is_behind = |read: &&Call| missed(read, &writes).any(|it| it.client == read.client);
    history.ok("read").filter(is_behind).count()
}

/// How many reads gave a value older than one that the client had read.
pub(crate) fn behind_own_read(history: &History) -> usize {
    let writes = writes(history);
    // For each client and key: when a read ended, and when the write began that it saw.
    let mut seen = BTreeMap::<_, Vec<(usize, Option<usize>)>>::new();
    let mut behind = 0;
    for read in history.ok("read") {
        let seen = seen.entry((read.client, &read.key)).or_default();
        let newest = seen
            .iter()
            .filter(|it| it.0 < read.index)
            .filter_map(|it| it.1)
            .max();
        let possible = sources(read, &writes)
            .into_iter()
            .filter(|it| it.acknowledged >= newest);
        match possible.map(|it| it.began).min() {
            Some(began) => seen.push((read.end_index, began)),
            None => behind += 1,
        }
    }
    behind
}
