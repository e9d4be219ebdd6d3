//! Checks for partitioned logs that one consumer group reads. The key is the partition.
//!
//! | `f` | Invoked with | `ok` with |
//! |---|---|---|
//! | `send` | A unique value | `[offset, value]`; the offset is nil if the producer was not told |
//! | `poll` | | The next records of a member of the group, each `[offset, value]` |
//! | `commit` | `[generation, offset to read next]` | |
//! | `assign` | No key | `[generation, shares]`, each share `[partition, committed offset or nil]` |
//! | `read` | The partition's first offset | All its records, at the end of the run |
//!
//! Consumers that keep their own offsets have other checks, in [`polls`].

mod group;
mod losses;
pub mod polls;
#[cfg(test)]
mod tests;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::group::{monotonic_reads, mutual_exclusion};
use self::losses::Losses;
use crate::finding::first_of;
use crate::index::Index;
use crate::{Finding, Harm, History, Kind, Operation, Value, Witness};

/// A value, and where one operation found or put it.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    key: &'a Value,
    offset: i64,
    value: &'a Value,
    by: Operation<'a>,
}

impl<'a> Sighting<'a> {
    fn of(record: &'a Value, by: Operation<'a>) -> Option<Self> {
        let (key, offset, value) = match record.as_list()? {
            [offset, value] => (by.key(), offset.as_int()?, value),
            [key, offset, value] => (key, offset.as_int()?, value),
            _ => return None,
        };
        Some(Self {
            key,
            offset,
            value,
            by,
        })
    }

    fn place(&self) -> (&'a Value, i64) {
        (self.key, self.offset)
    }

    fn record(&self) -> (&'a Value, &'a Value) {
        (self.key, self.value)
    }

    fn time(&self) -> u64 {
        self.by.last_event().time
    }
}

fn called<'a>(history: &'a History, f: &'static str) -> impl Iterator<Item = Operation<'a>> {
    history.operations().filter(move |it| it.f() == f)
}

/// What one operation saw or stored, before it is read as records.
fn entries(operation: Operation<'_>) -> &[Value] {
    match operation.f() {
        _ if !operation.is_ok() => &[],
        "send" => std::slice::from_ref(operation.value()),
        "poll" | "read" => operation.value().as_list().unwrap_or_default(),
        _ => &[],
    }
}

/// The records that one operation saw, or the one that it stored.
fn records(operation: Operation<'_>) -> impl Iterator<Item = Sighting<'_>> {
    (entries(operation).iter()).filter_map(move |record| Sighting::of(record, operation))
}

fn sightings(history: &History) -> impl Iterator<Item = Sighting<'_>> {
    history.operations().flat_map(records)
}

/// Where a sighting is: the number of its operation, and which of that one's entries.
#[derive(Clone, Copy)]
struct Mark(u32, u32);

impl Mark {
    fn sighting(self, history: &History) -> Sighting<'_> {
        let by = history.operation(self.0);
        Sighting::of(&entries(by)[self.1 as usize], by).expect("only records are marked")
    }
}

fn marked_sightings(history: &History) -> impl Iterator<Item = (Mark, Sighting<'_>)> {
    (0..).zip(history.operations()).flat_map(|(number, by)| {
        let entries = (0..).zip(entries(by));
        entries.filter_map(move |(entry, it)| Some((Mark(number, entry), Sighting::of(it, by)?)))
    })
}

/// About how many records the logs hold.
fn send_count(history: &History) -> usize {
    called(history, "send").count()
}

fn acknowledged(history: &History) -> impl Iterator<Item = Operation<'_>> {
    called(history, "send").filter(Operation::is_ok)
}

/// Every record that was acknowledged or polled is in the log at the end, no offset ever held two
/// values, and the group has seen every acknowledged record.
///
/// `drained` says that every partition was read at the end, and that the group had caught up.
/// Retention must not have been due: wherever a broker says that its log starts, nothing is excused.
pub fn no_loss(history: &History, drained: bool) -> Finding {
    if !drained {
        let reason = "the final read did not finish";
        return one_value_at_each_offset(history).and_then(|| Finding::Unknown(reason.into()));
    }
    let losses = Losses::of(history);
    (losses.all_are_kept())
        .and_then(|| one_value_at_each_offset(history))
        .and_then(|| losses.all_are_polled())
        .with_harm(|| losses.describe())
}

/// The records that [`no_loss`] finds gone from the log or never seen by the group, and those that
/// [`no_duplicates`] finds at more than one offset.
pub fn harm(history: &History, drained: bool) -> Harm {
    let lost = drained.then(|| Losses::of(history).vouchers().count());
    Harm::new(lost, repeats(history).len())
}

/// No two operations found or put different values at one offset.
pub fn one_value_at_each_offset(history: &History) -> Finding {
    let mut known = Index::new(send_count(history), |it: Mark| it.sighting(history).place());
    let conflicts = marked_sightings(history).filter_map(|(mark, later)| {
        let earlier = known.replace(mark)?.sighting(history);
        (earlier.value != later.value).then_some((earlier, later))
    });
    first_of(conflicts, |(earlier, later)| {
        let (partition, offset) = later.place();
        let summary = format!(
            "Offset {offset} of partition {partition} held both {} and {}.",
            earlier.value, later.value
        );
        Witness::new(later.time(), summary).with([earlier.by, later.by])
    })
}

/// Every record that was read had been sent to its partition, by a send that did not certainly fail.
pub fn no_phantom(history: &History) -> Finding {
    let mut sends = Index::new(send_count(history), |number| {
        let send = history.operation(number);
        (send.key(), send.argument())
    });
    for (number, _) in history.numbered("send") {
        sends.replace(number);
    }
    let mut reported = FxHashSet::default();
    let phantoms = sightings(history).filter_map(|seen| {
        let send = sends.get(seen.record()).map(|it| history.operation(it));
        let cause = match send {
            None => "nobody sent it there",
            Some(send) if send.outcome() == Kind::Fail => {
                "its sender was told that the send failed"
            }
            Some(send) if send.start() > seen.by.end() => "it had not been sent yet",
            Some(_) => return None,
        };
        reported
            .insert(seen.record())
            .then_some((seen, send, cause))
    });
    first_of(phantoms, |(seen, send, cause)| {
        let (partition, offset) = seen.place();
        let summary = format!(
            "Record {} was read at offset {offset} of partition {partition}, but {cause}.",
            seen.value
        );
        Witness::new(seen.time(), summary)
            .with(send)
            .with([seen.by])
    })
}

/// The first two places of each value that has more than one.
fn repeats(history: &History) -> Vec<(Sighting<'_>, Sighting<'_>)> {
    let mut first = Index::new(send_count(history), |it: Mark| {
        it.sighting(history).record()
    });
    let mut reported = FxHashSet::default();
    let repeats = marked_sightings(history).filter_map(|(mark, again)| {
        let earlier = first.or_insert(mark).sighting(history);
        (earlier.offset != again.offset && reported.insert(again.record()))
            .then_some((earlier, again))
    });
    repeats.collect()
}

/// No value is at two offsets. To poll one offset twice, as after a rebalance, is no duplicate.
pub fn no_duplicates(history: &History) -> Finding {
    let repeats = repeats(history);
    first_of(repeats.iter(), |(earlier, again)| {
        let summary = format!(
            "Record {} is in partition {} twice, at offsets {} and {}.",
            again.value,
            again.key,
            earlier.offset.min(again.offset),
            earlier.offset.max(again.offset)
        );
        Witness::new(earlier.time(), summary).with([earlier.by, again.by])
    })
    .with_harm(|| {
        Some(Harm::describe(
            repeats.len(),
            "record",
            "stored more than once",
        ))
    })
}

/// A partition holds each producer's records in the order of their sending, and no poll skips an
/// offset.
///
/// Only records that were acknowledged with an offset count, each at its first place in the log.
pub fn in_order(history: &History) -> Finding {
    let places = first_places(history);
    let mut newest = FxHashMap::default();
    let overtaken = acknowledged(history).flat_map(records).filter_map(|sent| {
        let place = *places.get(&sent.record())?;
        let before = newest.insert((sent.by.key(), sent.by.client()), (place, sent.by))?;
        (before.0 > place).then_some((before.1, sent.by))
    });
    first_of(overtaken, reversal).and_then(|| group::no_skips(history))
}

/// An unanswered send is not in the log after its producer's next acknowledged one. An idempotent
/// producer promises that, since the later batch fences off the earlier.
pub fn no_late_arrivals(history: &History) -> Finding {
    let places = first_places(history);
    let mut furthest = FxHashMap::<_, (i64, Operation)>::default();
    let late = called(history, "send").filter_map(|send| {
        let place = *places.get(&(send.key(), send.argument()))?;
        let lane = (send.key(), send.client());
        if send.is_ok() {
            return furthest
                .remove(&lane)
                .filter(|it| it.0 > place)
                .map(|it| (it.1, send));
        }
        let known = furthest.entry(lane).or_insert((place, send));
        if place > known.0 {
            *known = (place, send);
        }
        None
    });
    first_of(late, reversal)
}

/// The lowest offset of each record.
fn first_places(history: &History) -> FxHashMap<(&Value, &Value), i64> {
    // A poll may have seen a record at an offset that was lost afterwards.
    let source = if called(history, "read").any(|it| it.is_ok()) {
        "read"
    } else {
        "poll"
    };
    let mut places = FxHashMap::default();
    for seen in called(history, source).flat_map(records) {
        let first = places.entry(seen.record()).or_insert(seen.offset);
        *first = seen.offset.min(*first);
    }
    places
}

fn reversal((first, second): (Operation<'_>, Operation<'_>)) -> Witness {
    let summary = format!(
        "Client {} sent {} before {}, but partition {} has them the other way round.",
        first.client(),
        first.argument(),
        second.argument(),
        first.key()
    );
    Witness::new(first.last_event().time, summary).with([first, second])
}
