//! Jepsen's check of a counter: `add` with a whole number, and `read`.

use rustc_hash::FxHashMap;

use crate::finding::{Moment, On, first_of};
use crate::{Finding, History, Kind, Operation, Witness};

/// What adds come to: the negative ones, and the positive ones.
#[derive(Clone, Copy, Default)]
struct Sums {
    down: i128,
    up: i128,
}

/// The sums of one counter's adds so far.
#[derive(Default)]
struct Counter<'a> {
    /// Those that have begun, unless they fail in the end.
    begun: Sums,
    acknowledged: Sums,
    latest: Option<Operation<'a>>,
}

/// Each read has all adds that were acknowledged before it began, and no more than the adds that
/// began before it ended can explain. A counter starts at 0.
pub(crate) fn reads_within_bounds(history: &History) -> Finding {
    let operations = history.operations().filter(|it| it.outcome() != Kind::Fail);
    let mut events = Vec::from_iter(operations.flat_map(|it| [(it.start(), it), (it.end(), it)]));
    events.retain(|(position, _)| *position != usize::MAX);
    events.sort_unstable_by_key(|(position, _)| *position);
    let mut counters = FxHashMap::<_, Counter>::default();
    let (mut reading, mut offences) = (FxHashMap::default(), Vec::new());
    for (position, operation) in events {
        let counter = counters.entry(operation.key()).or_default();
        let begins = position == operation.start();
        match (operation.f(), operation.argument().as_int()) {
            ("add", Some(delta)) => {
                let sums = if begins {
                    &mut counter.begun
                } else {
                    &mut counter.acknowledged
                };
                *(if delta < 0 {
                    &mut sums.down
                } else {
                    &mut sums.up
                }) += i128::from(delta);
                if !begins {
                    counter.latest = Some(operation);
                }
            }
            ("add", None) => {
                let (moment, value) = (Moment::of(operation.invocation), operation.argument());
                return Finding::Unknown(format!(
                    "the add at {moment} is of {value}, not of a whole number"
                ));
            }
            ("read", _) if begins => {
                _ = reading.insert(position, (counter.acknowledged, counter.latest))
            }
            ("read", _) => {
                let (certain, latest) = reading.remove(&operation.start()).unwrap_or_default();
                let bounds = certain.up + counter.begun.down..=certain.down + counter.begun.up;
                if !(operation.value().as_int()).is_some_and(|it| bounds.contains(&it.into())) {
                    offences.push((operation, bounds, certain.up + certain.down, latest));
                }
            }
            _ => {}
        }
    }
    first_of(offences.into_iter(), |(read, bounds, certain, latest)| {
        let (event, (least, most)) = (read.last_event(), bounds.into_inner());
        let leeway = match least == most {
            true => "and no other add could change that".to_owned(),
            false => format!("and with the adds in doubt it could only be from {least} to {most}"),
        };
        let summary = format!(
            "At {}, the counter{} was read as {}. The adds acknowledged before that read began come to {certain}, {leeway}.",
            Moment::of(event),
            On(read.key()),
            read.value(),
        );
        Witness::new(event.time, summary).with(latest).with([read])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    #[test]
    fn a_read_lies_between_what_is_certain_and_what_is_possible() {
        for (before, during, possible) in [
            ("0 does add 2; 0 does add -5", "", -3..=-3),
            ("0 does add 2; 0 invoke add 3; 0 fail add 3", "", 2..=2),
            ("0 does add 2; 0 invoke add -3; 0 info add -3", "", -1..=2),
            ("0 does add 2", "0 does add 3; 0 does add -1;", 1..=5),
            ("0 invoke add 4", "0 fail add 4;", 0..=0),
            (r#"0 does add 4 "other""#, "", 0..=0),
        ] {
            for value in -6..7 {
                let text =
                    format!("{before}; 1 invoke read; {during} 1 ok read {value}; 2 does add 1");
                let expected = if possible.contains(&value) {
                    "held"
                } else {
                    "violated"
                };
                assert_eq!(
                    reads_within_bounds(&script(&text)).name(),
                    expected,
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn the_witness_gives_the_bounds() {
        let finding = reads_within_bounds(&script("0 does add 2; 0 invoke add -1; 1 does read 0"));
        assert_eq!(
            finding.witness().unwrap().summary,
            "At 0.0050 s, the counter was read as 0. The adds acknowledged before that read began come to 2, \
             and with the adds in doubt it could only be from 1 to 2."
        );
    }
}
