//! Checks for sets that only grow: `add` with an element, and `read`, which returns a list.
//!
//! Maelstrom's `broadcast` is an `add`.

mod stable;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::stable::stable_latencies;
use crate::finding::{Acknowledged, Answerer, Moment, On, answerers, first_of};
use crate::harm::vouched_for;
use crate::index::Index;
use crate::{Finding, Harm, History, Kind, Operation, Value, Witness};

fn adds(history: &History) -> impl Iterator<Item = Operation<'_>> {
    history.operations().filter(is_add)
}

fn is_add(operation: &Operation<'_>) -> bool {
    matches!(operation.f(), "add" | "broadcast")
}

fn reads(history: &History) -> impl Iterator<Item = Operation<'_>> {
    history
        .operations()
        .filter(|operation| operation.f() == "read" && operation.is_ok())
}

fn elements(read: Operation<'_>) -> &[Value] {
    read.value().as_list().unwrap_or_default()
}

/// Each key's last read holds every element that was acknowledged before that read began.
///
/// The finding is unknown if an acknowledged add is missing only because no read came after it.
pub fn no_loss(history: &History) -> Finding {
    let last_reads: FxHashMap<_, _> = reads(history).map(|read| (read.key(), read)).collect();
    let present: FxHashSet<_> = last_reads
        .iter()
        .flat_map(|(&key, &read)| elements(read).iter().map(move |element| (key, element)))
        .collect();
    let (mut lost, mut unread) = (Vec::new(), Vec::new());
    let mut counted = FxHashSet::default();
    for add in adds(history).filter(Operation::is_ok) {
        let element = (add.key(), add.argument());
        match last_reads.get(add.key()) {
            _ if present.contains(&element) => {}
            Some(&read) if add.end() < read.start() => {
                lost.extend(counted.insert(element).then_some((add, read)));
            }
            _ => unread.push(add),
        }
    }
    first_of(lost.iter(), |&(add, read)| {
        let summary = format!(
            "Element {}{} was {}, and is missing from the last read.",
            add.argument(),
            On(add.key()),
            Acknowledged(add)
        );
        Witness::new(add.last_event().time, summary).with([add, read])
    })
    .with_harm(|| Some(Harm::describe_loss("element", lost.iter().map(|it| it.0))))
    .and_then(|| match unread.len() {
        0 => Finding::Held,
        _ => Finding::Unknown(format!(
            "{} not followed by a successful read",
            vouched_for("add", unread, ["was", "were"])
        )),
    })
}

/// Each of the `finals`, which are reads of one set, holds every element that was known before the
/// first of them began. An element is known once it is acknowledged, or once any read has seen it.
pub fn no_loss_anywhere(history: &History, finals: &[Operation<'_>]) -> Finding {
    let start = finals.iter().map(Operation::start).min().unwrap_or(0);
    let mut unacknowledged = FxHashSet::default();
    let mut known = Vec::new();
    for add in adds(history) {
        match add.outcome() {
            Kind::Ok if add.end() < start => known.push((add.argument(), add)),
            Kind::Fail => {}
            _ => drop(unacknowledged.insert(add.argument())),
        }
    }
    for read in reads(history).filter(|it| it.end() < start) {
        let seen = elements(read).iter().filter(|it| unacknowledged.remove(it));
        known.extend(seen.map(|it| (it, read)));
    }
    let present = finals.iter().map(|it| FxHashSet::from_iter(elements(*it)));
    let present = Vec::from_iter(finals.iter().copied().zip(present));
    let lacking = |element| {
        let lacking = present.iter().filter(move |it| !it.1.contains(element));
        lacking.map(|it| it.0)
    };
    known.retain(|(element, _)| lacking(*element).next().is_some());
    first_of(known.iter(), |&(element, voucher)| {
        let event = voucher.last_event();
        let how = match voucher.f() {
            "read" => format!("read at {} from {}", Moment::of(event), Answerer(voucher)),
            _ => Acknowledged(voucher).to_string(),
        };
        let first = lacking(element).next();
        let whose = match answerers(lacking(element)) {
            one if one == answerers(first) => format!("the final read of {one}"),
            _ if lacking(element).count() == finals.len() => "every final read".to_owned(),
            many => format!("the final reads of {many}"),
        };
        let summary = format!("Element {element} was {how}, and is missing from {whose}.");
        Witness::new(event.time, summary)
            .with([voucher])
            .with(first)
    })
    .with_harm(|| {
        let fate = "missing from some node at the end";
        Some(Harm::describe(known.len(), "element", fate))
    })
}

/// Every element that was read had been added, by an add that did not certainly fail.
pub fn no_phantom(history: &History) -> Finding {
    let mut added = Index::new(adds(history).count(), |number| {
        let add = history.operation(number);
        (add.key(), add.argument())
    });
    for (number, _) in (0..).zip(history.operations()).filter(|(_, it)| is_add(it)) {
        let known = added.or_insert(number);
        if history.operation(*known).outcome() == Kind::Fail {
            *known = number;
        }
    }
    let mut reported = FxHashSet::default();
    let seen =
        reads(history).flat_map(|read| elements(read).iter().map(move |element| (read, element)));
    let phantoms = seen.filter_map(|(read, element)| {
        let add = added
            .get((read.key(), element))
            .map(|it| history.operation(it));
        let cause = match add {
            None => "nobody added it",
            Some(add) if add.outcome() == Kind::Fail => "its add had failed",
            Some(add) if add.start() > read.end() => "it had not been added yet",
            Some(_) => return None,
        };
        reported
            .insert((read.key(), element))
            .then_some((read, element, add, cause))
    });
    first_of(phantoms, |(read, element, add, cause)| {
        let event = read.last_event();
        let summary = format!(
            "Element {element}{} was read at {}, but {cause}.",
            On(read.key()),
            Moment::of(event)
        );
        Witness::new(event.time, summary).with(add).with([read])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    #[test]
    fn the_last_read_must_hold_every_acknowledged_add() {
        for (text, expected) in [
            (
                "0 does add 1; 1 invoke add 2; 0 does read []; 0 does read [1]",
                "held",
            ),
            (
                "0 does add 1; 0 does add 2; 0 does read [1,2]; 0 does read [2]",
                "violated",
            ),
            (
                "0 does add 1 7; 0 does read [] 7; 0 does read [1] 8",
                "violated",
            ),
            ("0 does add 1; 0 does read [1]; 0 does add 2", "unknown"),
        ] {
            assert_eq!(no_loss(&script(text)).name(), expected, "{text}");
        }
    }

    #[test]
    fn every_final_read_must_hold_what_was_acknowledged_or_seen() {
        let unsure = "0 invoke add 1; 0 info add 1";
        for (load, finals, expected) in [
            ("0 does add 1", ["[1]", "[1]"], "held"),
            ("0 does add 1", ["[]", "[1]"], "violated"),
            (unsure, ["[1]", "[]"], "held"),
            (
                &format!("{unsure}; 1 does read [1]"),
                ["[1]", "[]"],
                "violated",
            ),
        ] {
            let [one, other] = finals;
            let history = script(&format!("{load}; 1 does read {one}; 2 does read {other}"));
            let finals = Vec::from_iter(history.operations().rev().take(2));
            let finding = no_loss_anywhere(&history, &finals);
            assert_eq!(finding.name(), expected, "{load}, {one}, {other}");
        }
    }

    #[test]
    fn the_harm_counts_each_lost_element_once() {
        let history = script("0 does add 1; 0 does add 1; 0 does add 2; 0 does read []");
        assert_eq!(
            no_loss(&history).witness().unwrap().harm.as_deref(),
            Some("2 acknowledged elements were lost")
        );
    }

    #[test]
    fn an_element_needs_an_add_that_may_have_happened() {
        for (text, expected) in [
            ("0 invoke add 1; 0 info add 1; 1 does read [1]", "held"),
            ("0 invoke add 1; 0 fail add 1; 1 does read [1]", "violated"),
            ("1 does read [1]; 0 does add 1", "violated"),
            ("1 does read [1]", "violated"),
        ] {
            assert_eq!(no_phantom(&script(text)).name(), expected, "{text}");
        }
    }
}
