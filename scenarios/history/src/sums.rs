//! The check of a counter that need only be right in the end: `add` with a delta, and `read`.

use std::{fmt, ops::RangeInclusive};

use crate::finding::{Answerer, first_of};
use crate::{Finding, History, Kind, Operation, Witness, counted};

/// The values that a counter may have, as ranges in rising order with gaps between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sums(Vec<RangeInclusive<i64>>);

impl Sums {
    /// `certain`, plus any choice of the `possible` deltas.
    pub fn new(certain: i64, possible: impl IntoIterator<Item = i64>) -> Self {
        let mut ranges = vec![certain..=certain];
        for delta in possible {
            let moved = ranges
                .iter()
                .map(|it| it.start() + delta..=it.end() + delta);
            ranges.extend(Vec::from_iter(moved));
            ranges.sort_by_key(|it| *it.start());
            ranges.dedup_by(|next, kept| {
                let touches = *next.start() <= kept.end() + 1;
                if touches {
                    *kept = *kept.start()..=*kept.end().max(next.end());
                }
                touches
            });
        }
        Self(ranges)
    }

    /// Whether `value` is one of them.
    pub fn contains(&self, value: i64) -> bool {
        self.0.iter().any(|it| it.contains(&value))
    }
}

/// Such as "3, 5 to 8".
impl fmt::Display for Sums {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_RANGES: usize = 8;
        let words = |it: &RangeInclusive<i64>| match it.start() == it.end() {
            true => it.start().to_string(),
            false => format!("{} to {}", it.start(), it.end()),
        };
        out.write_str(&Vec::from_iter(self.0.iter().take(MOST_RANGES).map(words)).join(", "))?;
        match self.0.get(MOST_RANGES..).and_then(<[_]>::last) {
            Some(last) => write!(out, " and others up to {}", last.end()),
            None => Ok(()),
        }
    }
}

/// Each of the `finals` read the sum of the acknowledged adds and of some whose outcome is unknown.
pub fn final_sum(history: &History, finals: &[Operation<'_>]) -> Finding {
    let deltas = |outcome| {
        let adds =
            (history.operations()).filter(move |it| it.f() == "add" && it.outcome() == outcome);
        adds.filter_map(|it| it.argument().as_int())
    };
    let certain = deltas(Kind::Ok).sum();
    let sums = Sums::new(certain, deltas(Kind::Info));
    let is_right = |it: &&Operation| it.value().as_int().is_some_and(|it| sums.contains(it));
    first_of(finals.iter().filter(|it| !is_right(it)), |&read| {
        let mut summary = format!(
            "The final read of {} gave {}, but the sum of {} is {certain}.",
            Answerer(read),
            read.value(),
            counted(deltas(Kind::Ok).count() as u64, "acknowledged add"),
        );
        if let unknown @ 1.. = deltas(Kind::Info).count() as u64 {
            let unknown = counted(unknown, "add");
            summary += &format!(" With {unknown} of unknown outcome, it may be {sums}.");
        }
        let witness = Witness::new(read.last_event().time, summary).with([read]);
        witness.with(finals.iter().find(is_right).copied())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    #[test]
    fn the_sums_are_those_of_every_subset() {
        for deltas in [
            &[][..],
            &[4],
            &[4, 4, -5],
            &[1, 1, 3, -2, 0],
            &[2, 7, 20, -9],
        ] {
            let sum = |choice: u32| {
                let chosen = (0..deltas.len()).filter(|it| choice >> it & 1 == 1);
                10 + chosen.map(|it| deltas[it]).sum::<i64>()
            };
            let all = Vec::from_iter((0..1 << deltas.len()).map(sum));
            let sums = Sums::new(10, deltas.iter().copied());
            for value in -20..60 {
                assert_eq!(sums.contains(value), all.contains(&value), "{deltas:?}");
            }
        }
        assert_eq!(Sums::new(0, [1, 5]).to_string(), "0 to 1, 5 to 6");
    }

    #[test]
    fn an_unknown_add_counts_wholly_or_not_at_all_and_a_failed_one_never() {
        let load = "0 does add 2; 0 invoke add 3; 0 info add 3; 1 invoke add 1; 1 fail add 1";
        for (value, expected) in [(2, "held"), (5, "held"), (3, "violated"), (0, "violated")] {
            let history = script(&format!("{load}; 2 does read {value}"));
            let finals = Vec::from_iter(history.operations().next_back());
            assert_eq!(final_sum(&history, &finals).name(), expected, "{value}");
        }
    }
}
