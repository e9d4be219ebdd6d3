//! Checks for registers that are weaker than linearizability, and a measure of stale reads.
//!
//! Operations are `read`, `write` (of nil to delete) and `cas`. One value is *older* than another if
//! its write was acknowledged before the other's began; the initial nil is older than every write.
//! Concurrent writes have no order, and a value written several times gets the benefit of the doubt,
//! so a linearizable history always passes.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::finding::{Acknowledged, Moment, On, first_of};
use crate::{Finding, History, Kind, Operation, Value, Witness};

fn written(operation: Operation<'_>) -> Option<&Value> {
    match operation.f() {
        _ if operation.outcome() == Kind::Fail => None,
        "write" => Some(operation.argument()),
        "cas" => Some(operation.argument().as_pair()?.1),
        _ => None,
    }
}

fn reads(history: &History) -> impl Iterator<Item = Operation<'_>> {
    history
        .operations()
        .filter(|operation| operation.f() == "read" && operation.is_ok())
}

fn acknowledged_writes(history: &History) -> impl Iterator<Item = Operation<'_>> {
    history
        .operations()
        .filter(|operation| operation.is_ok() && written(*operation).is_some())
}

/// The writes of each key and value by their start, each with the one that ends last up to there.
struct Sources<'a>(FxHashMap<(&'a Value, &'a Value), Vec<[Operation<'a>; 2]>>);

/// The newest write that a read may have seen.
#[derive(Clone, Copy)]
enum Source<'a> {
    Initial,
    Write(Operation<'a>),
}

impl<'a> Source<'a> {
    fn is_older_than(self, write: Operation) -> bool {
        self.write()
            .is_none_or(|source| source.end() < write.start())
    }

    fn write(self) -> Option<Operation<'a>> {
        match self {
            Self::Initial => None,
            Self::Write(write) => Some(write),
        }
    }
}

impl<'a> Sources<'a> {
    fn new(history: &'a History) -> Self {
        let mut sources = FxHashMap::<_, Vec<[Operation; 2]>>::default();
        for write in history.operations() {
            if let Some(value) = written(write) {
                let writes = sources
                    .entry((write.key(), value))
                    .or_insert_with(|| Vec::with_capacity(1));
                let last = writes
                    .last()
                    .map(|[_, last]| *last)
                    .filter(|last| last.end() > write.end());
                writes.push([write, last.unwrap_or(write)]);
            }
        }
        Self(sources)
    }

    fn of(&self, read: Operation<'a>) -> &[[Operation<'a>; 2]] {
        self.0
            .get(&(read.key(), read.value()))
            .map_or(&[], Vec::as_slice)
    }

    /// `None` for a value from nowhere, which is for `linearizable` to report.
    fn newest(&self, read: Operation<'a>) -> Option<Source<'a>> {
        let writes = self.of(read);
        let begun = writes.partition_point(|[write, _]| write.start() < read.end());
        let newest = writes[..begun].last().map(|[_, last]| Source::Write(*last));
        newest.or(read.value().is_nil().then_some(Source::Initial))
    }

    /// `None` for nil, which may be the initial value.
    fn oldest(&self, read: Operation<'a>) -> Option<Operation<'a>> {
        self.of(read)
            .first()
            .map(|[write, _]| *write)
            .filter(|_| !read.value().is_nil())
    }
}

/// Finds reads that are older than a write which their client knew of. Each of `lessons` is an
/// operation, and the write that its client knows of once it has ended.
fn regressions<'a>(
    history: &'a History,
    sources: &Sources<'a>,
    mut lessons: Vec<[Operation<'a>; 2]>,
    knowledge: impl Fn(Operation) -> String,
) -> Finding {
    lessons.sort_by_cached_key(|[lesson, _]| lesson.end());
    let mut lessons = lessons.into_iter().peekable();
    let mut known = FxHashMap::<_, [Operation; 2]>::default();
    let regressions = reads(history).filter_map(|read| {
        while let Some(next @ [lesson, write]) =
            lessons.next_if(|[lesson, _]| lesson.end() < read.start())
        {
            let newest = known.entry((lesson.client(), lesson.key())).or_insert(next);
            if newest[1].start() < write.start() {
                *newest = next;
            }
        }
        let [lesson, write] = *known.get(&(read.client(), read.key()))?;
        let source = sources.newest(read)?;
        source
            .is_older_than(write)
            .then_some((read, source, lesson, write))
    });
    first_of(regressions, |(read, source, lesson, write)| {
        let summary = format!(
            "Client {} {}{}, and then read the older {} at {}.",
            read.client(),
            knowledge(lesson),
            On(read.key()),
            read.value(),
            Moment::of(read.last_event())
        );
        Witness::new(read.last_event().time, summary)
            .with(source.write())
            .with([write, lesson, read])
    })
}

/// No client reads a value that is older than one it has read before.
pub fn monotonic_reads<'a>(history: &'a History) -> Finding {
    let sources = Sources::new(history);
    let mut seen = FxHashMap::<_, [Operation; 2]>::default();
    let lesson = |read: Operation<'a>| {
        let reader = (read.client(), read.key());
        if let Some(write) = sources.oldest(read) {
            seen.insert(reader, [read, write]);
            return Some([read, write]);
        }
        // Nil after a value comes from a delete that is not older than that value.
        let [_, write] = *seen
            .get(&reader)
            .filter(|[it, _]| it.end() < read.start())?;
        let deletes = sources.of(read);
        let first = deletes.partition_point(|[_, last]| last.end() < write.start());
        // If that delete had not begun, this read is itself the regression, and teaches nothing.
        let [delete, _] = *deletes.get(first)?;
        (delete.start() < read.end()).then_some([read, delete])
    };
    let lessons = reads(history).filter_map(lesson).collect();
    regressions(history, &sources, lessons, |read| {
        format!("read {}", read.value())
    })
}

/// No client reads a value that is older than its own acknowledged write.
pub fn read_your_writes(history: &History) -> Finding {
    let lessons = acknowledged_writes(history)
        .map(|write| [write, write])
        .collect();
    regressions(history, &Sources::new(history), lessons, |write| {
        format!(
            "wrote {} ({})",
            written(write).unwrap_or(write.argument()),
            Acknowledged(write)
        )
    })
}

/// The successful reads of a key that begin at position `from` or later return the same value.
///
/// The workload reads from every replica there, after faults and writes have stopped and repair has
/// had its time. This serves sets too, if their elements are sorted.
pub fn converges(history: &History, from: usize) -> Finding {
    let mut answers = FxHashMap::default();
    let last_reads = reads(history).filter(|read| read.start() >= from);
    let differing = last_reads.filter_map(|read| {
        let first = *answers.entry(read.key()).or_insert(read);
        (first.value() != read.value()).then_some([first, read])
    });
    let finding = first_of(differing, |reads @ [first, second]| {
        let answer = |read: Operation| {
            format!(
                "{} answered {}",
                read.last_event().node.as_deref().unwrap_or("a replica"),
                read.value()
            )
        };
        let summary = format!(
            "After everything had healed, {} and {}{}.",
            answer(first),
            answer(second),
            On(first.key())
        );
        Witness::new(second.last_event().time, summary).with(reads)
    });
    finding.and_then(|| match answers.len() {
        0 => Finding::Unknown("no final read succeeded".to_owned()),
        _ => Finding::Held,
    })
}

/// How many reads were stale, and by how much.
///
/// A read is stale if a newer value had been acknowledged when it began. Its age is the time since
/// the first such acknowledgement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Staleness {
    /// The reads that succeeded.
    pub reads: usize,
    /// Those that were stale.
    pub stale: usize,
    /// The median age of the stale ones, in milliseconds.
    pub p50_ms: f64,
    /// The greatest age, in milliseconds.
    pub max_ms: f64,
}

/// Measures the stale reads of a history.
pub fn staleness(history: &History) -> Staleness {
    // Each key's acknowledged writes by their start, each with the first to end from there on.
    let mut writes = FxHashMap::<_, Vec<[Operation; 2]>>::default();
    for write in acknowledged_writes(history) {
        writes.entry(write.key()).or_default().push([write, write]);
    }
    for writes in writes.values_mut() {
        for place in (1..writes.len()).rev() {
            writes[place - 1][1] =
                std::cmp::min_by_key(writes[place - 1][1], writes[place][1], Operation::end);
        }
    }
    let sources = Sources::new(history);
    let age = |read: Operation| {
        let (source, writes) = (sources.newest(read)?, writes.get(read.key())?);
        let [_, first] =
            writes.get(writes.partition_point(|[write, _]| !source.is_older_than(*write)))?;
        (first.end() < read.start())
            .then(|| read.invocation.time.saturating_sub(first.last_event().time))
    };
    let mut ages: Vec<_> = reads(history).filter_map(age).collect();
    ages.sort_unstable();
    let milliseconds = |age: Option<&u64>| age.map_or(0.0, |&age| (age / 1_000) as f64 / 1e3);
    Staleness {
        reads: reads(history).count(),
        stale: ages.len(),
        p50_ms: milliseconds(ages.get(ages.len().saturating_sub(1) / 2)),
        max_ms: milliseconds(ages.last()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    #[test]
    fn a_stale_nil_does_not_make_later_reads_look_old() {
        let history = script(
            "0 does write 1; 1 does read 1; 1 does read null; 1 does read 1; 0 does write null",
        );
        let finding = monotonic_reads(&history);
        let summary = &finding.witness().unwrap().summary;
        assert!(
            summary.contains("the older nil") && !summary.contains("more"),
            "{summary}"
        );
    }

    #[test]
    fn reads_may_lag_but_not_go_back() {
        let writes = "0 does write 1; 0 does write 2";
        for (rest, expected) in [
            ("1 does read 1; 1 does read 2; 2 does read 1", "held"),
            ("1 does read 2; 1 does read 1", "violated"),
            ("1 does read 1; 1 does read null", "violated"),
            (
                "0 does write null; 1 does read 2; 1 does read null; 1 does read 2",
                "violated",
            ),
            (
                "0 does write null; 1 does read null; 1 does read 2; 1 does read null",
                "held",
            ),
            (
                "1 does read 2; 0 invoke write null; 1 does read null",
                "held",
            ),
            (
                "2 invoke write 3; 0 does cas [2,4]; 1 does read 4; 1 does read 3",
                "held",
            ),
        ] {
            assert_eq!(
                monotonic_reads(&script(&format!("{writes}; {rest}"))).name(),
                expected,
                "{rest}"
            );
        }
    }

    #[test]
    fn a_client_sees_its_own_writes_and_deletes() {
        for (text, expected) in [
            (
                "0 does write 1; 1 does read null; 1 does write 2; 0 does read 2",
                "held",
            ),
            ("0 does write 1; 0 does read null", "violated"),
            (
                "1 does write 1; 0 does write null; 0 does read 1",
                "violated",
            ),
            ("0 invoke write 1; 0 info write 1; 0 does read null", "held"),
        ] {
            assert_eq!(read_your_writes(&script(text)).name(), expected, "{text}");
        }
    }

    #[test]
    fn final_reads_must_agree() {
        let history = script("0 does read 1; 0 does read 2; 1 does read 2; 1 does read 3 9");
        assert!(converges(&history, 0).is_violated());
        assert_eq!(converges(&history, 2), Finding::Held);
        assert_eq!(converges(&history, 8).name(), "unknown");
        assert_eq!(
            converges(&script("0 does read 1; 1 invoke read"), 2).name(),
            "unknown"
        );
    }

    #[test]
    fn a_reads_age_counts_from_the_first_newer_acknowledgement() {
        let history =
            script("0 does write 1; 0 does write 2; 0 does write 3; 1 does read 1; 1 does read 3");
        assert_eq!(
            staleness(&history),
            Staleness {
                reads: 2,
                stale: 1,
                p50_ms: 3.0,
                max_ms: 3.0
            }
        );
    }
}
