//! Checks for logs whose consumers keep their own offsets, as in Maelstrom's `kafka`.
//!
//! A `send` is as for a group. A `poll` has no key. It is invoked with a list of `[key, offset]`, and
//! returns a list of `[key, offset, value]`. Offsets may be sparse, so a gap is a skip only if some
//! operation has found or put a record in it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Sighting, acknowledged, called, records, sightings};
use crate::finding::{Acknowledged, Answerer, answerers, first_of};
use crate::{Finding, Harm, History, Operation, Value, Witness};

fn polled(history: &History) -> impl Iterator<Item = Sighting<'_>> {
    called(history, "poll").flat_map(records)
}

fn describe(sent: &Sighting<'_>) -> String {
    let Sighting {
        key,
        offset,
        value,
        by,
    } = sent;
    format!(
        "Record {value} was {} for offset {offset} of {key}",
        Acknowledged(*by)
    )
}

/// No acknowledged record went unseen by every poll although a later one of its log was seen.
pub fn no_lost_writes(history: &History) -> Finding {
    let seen = FxHashSet::from_iter(polled(history).map(|it| it.record()));
    let places = BTreeMap::from_iter(polled(history).map(|it| (it.place(), it)));
    let lost = acknowledged(history).flat_map(records).filter_map(|sent| {
        let (_, later) = places.range(sent.place()..=(sent.key, i64::MAX)).next()?;
        (!seen.contains(&sent.record())).then_some((sent, *later))
    });
    let lost = Vec::from_iter(lost);
    first_of(lost.iter(), |(sent, later)| {
        let summary = format!(
            "{}, and no poll ever had it, although {} gave out {} at offset {}.",
            describe(sent),
            Answerer(later.by),
            later.value,
            later.offset
        );
        Witness::new(sent.time(), summary).with([sent.by, later.by])
    })
    .with_harm(|| Some(Harm::describe_loss("record", lost.iter().map(|it| it.0.by))))
}

/// The `finals` are polls that began at the start of every log. Each client got every acknowledged
/// record from each node that it asked.
pub fn all_are_delivered(history: &History, finals: &[Operation<'_>]) -> Finding {
    let mut readers = BTreeMap::new();
    for &poll in finals {
        let reader = readers.entry((poll.client(), &poll.last_event().node));
        let (last, seen) = reader.or_insert((poll, FxHashSet::default()));
        *last = poll;
        seen.extend(records(poll).map(|it| it.record()));
    }
    let unseen = acknowledged(history).flat_map(records).filter_map(|sent| {
        let lacking = readers.values().filter(|it| !it.1.contains(&sent.record()));
        let lacking = Vec::from_iter(lacking.map(|it| it.0));
        (!lacking.is_empty()).then_some((sent, lacking))
    });
    let unseen = Vec::from_iter(unseen);
    first_of(unseen.iter(), |(sent, lacking)| {
        let (record, nodes) = (describe(sent), answerers(lacking.iter().copied()));
        let summary = format!("{record}, and is missing from the final polls of {nodes}.");
        Witness::new(sent.time(), summary).with([sent.by, lacking[0]])
    })
    .with_harm(|| {
        let fate = "missing from some node at the end";
        Some(Harm::describe(unseen.len(), "acknowledged record", fate))
    })
}

/// The offsets of one client's acknowledged sends to one log rise.
pub fn sends_in_order(history: &History) -> Finding {
    let mut newest = FxHashMap::default();
    let falls = acknowledged(history).flat_map(records).filter_map(|sent| {
        let before = newest.insert((sent.key, sent.by.client()), sent)?;
        (sent.offset < before.offset).then_some((before, sent))
    });
    first_of(falls, |(before, sent)| {
        let summary = format!(
            "Client {} sent {} and then {} to {}, but {} gave them the offsets {} and {}.",
            sent.by.client(),
            before.value,
            sent.value,
            sent.key,
            answerers([before.by, sent.by]),
            before.offset,
            sent.offset
        );
        Witness::new(sent.time(), summary).with([before.by, sent.by])
    })
}

/// Offsets rise and skip no record, within a poll and from one poll to the next that asks for what
/// follows it.
pub fn polls_in_order(history: &History) -> Finding {
    // The first sighting of a record is most often its send, which says best that it exists.
    let mut places = BTreeMap::new();
    for seen in sightings(history) {
        places.entry(seen.place()).or_insert(seen);
    }
    let mut newest = FxHashMap::default();
    let flaws = polled(history).filter_map(|seen| {
        let before = newest.insert((seen.key, seen.by.client()), seen)?;
        let next = before.offset.saturating_add(1);
        let is_same_poll = before.by.start() == seen.by.start();
        if !is_same_poll && asked_offset(seen.by, seen.key) != Some(next) {
            return None;
        } else if seen.offset < next {
            return Some((before, seen, None));
        }
        let (_, skipped) = places.range((seen.key, next)..seen.place()).next()?;
        Some((before, seen, Some(*skipped)))
    });
    first_of(flaws, |(before, seen, skipped)| {
        let (key, node, offset) = (seen.key, Answerer(seen.by), seen.offset);
        let mut summary = match before.by.start() == seen.by.start() {
            true => format!(
                "In one poll of {key}, {node} gave offset {offset} right after offset {}.",
                before.offset
            ),
            false => format!(
                "Asked for {key} from offset {}, {node} began at offset {offset}.",
                before.offset + 1
            ),
        };
        if let Some(Sighting { offset, value, .. }) = skipped {
            summary += &format!(" It skipped record {value} at offset {offset}.");
        }
        let witness = Witness::new(seen.time(), summary).with([before.by, seen.by]);
        witness.with(skipped.map(|it| it.by))
    })
}

fn asked_offset(poll: Operation<'_>, key: &Value) -> Option<i64> {
    let mut asked = poll.argument().as_list()?.iter().filter_map(Value::as_pair);
    asked.find(|it| it.0 == key)?.1.as_int()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    /// Log 7 has the records 1, 2 and 3 at sparse offsets.
    const SENDS: &str = "0 invoke send 1 7; 0 ok send [10,1] 7; 0 invoke send 2 7; \
        0 ok send [20,2] 7; 0 invoke send 3 7; 0 ok send [30,3] 7";

    /// Each poll is the offset that it asks for, and the records that it gets.
    fn polling(polls: &[(i64, &[i64])]) -> History {
        let poll = |(from, values): &(i64, &[i64])| {
            let records = Vec::from_iter(values.iter().map(|it| format!("[7,{it}0,{it}]")));
            format!(
                "; 1 invoke poll [[7,{from}]]; 1 ok poll [{}]",
                records.join(",")
            )
        };
        script(&(SENDS.to_owned() + &String::from_iter(polls.iter().map(poll))))
    }

    #[test]
    fn a_poll_goes_on_where_the_last_one_ended_unless_it_asks_for_another_offset() {
        for (polls, expected) in [
            (&[(0, &[1, 2][..]), (21, &[]), (21, &[3])][..], "held"),
            (&[(0, &[1, 2]), (0, &[1])], "held"),
            (&[(0, &[1]), (30, &[3])], "held"),
            (&[(0, &[1]), (11, &[3])], "violated"),
            (&[(0, &[1]), (11, &[1, 2])], "violated"),
            (&[(0, &[1, 3])], "violated"),
            (&[(0, &[2, 1])], "violated"),
        ] {
            assert_eq!(
                polls_in_order(&polling(polls)).name(),
                expected,
                "{polls:?}"
            );
        }
    }

    #[test]
    fn a_record_is_lost_if_polls_pass_it_and_undelivered_if_they_stop_short() {
        for (values, lost, delivered) in [
            (&[1, 2, 3][..], "held", "held"),
            (&[1, 2], "held", "violated"),
            (&[2, 3], "violated", "violated"),
        ] {
            let history = polling(&[(0, values)]);
            let finals = Vec::from_iter(called(&history, "poll"));
            assert_eq!(no_lost_writes(&history).name(), lost, "{values:?}");
            assert_eq!(all_are_delivered(&history, &finals).name(), delivered);
        }
    }

    #[test]
    fn only_one_clients_sends_must_rise() {
        for (client, expected) in [(0, "violated"), (1, "held")] {
            let late = format!("{SENDS}; {client} invoke send 4 7; {client} ok send [5,4] 7");
            assert_eq!(sends_in_order(&script(&late)).name(), expected);
        }
    }
}
