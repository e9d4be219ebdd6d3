//! Checks for sets that only grow: `add` with an element, and `read`, which returns a list.
//!
//! Maelstrom's `broadcast` is an `add`.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::finding::{Acknowledged, Moment, On, first_of};
use crate::harm::vouched_for;
use crate::{Finding, Harm, History, Kind, Operation, Value, Witness};

fn adds(history: &History) -> impl Iterator<Item = Operation<'_>> {
    history
        .operations()
        .filter(|operation| matches!(operation.f(), "add" | "broadcast"))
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

/// Every element that was read had been added, by an add that did not certainly fail.
pub fn no_phantom(history: &History) -> Finding {
    let mut added = FxHashMap::<_, Operation>::default();
    for add in adds(history) {
        let known = added.entry((add.key(), add.argument())).or_insert(add);
        if known.outcome() == Kind::Fail {
            *known = add;
        }
    }
    let mut reported = FxHashSet::default();
    let seen =
        reads(history).flat_map(|read| elements(read).iter().map(move |element| (read, element)));
    let phantoms = seen.filter_map(|(read, element)| {
        let add = added.get(&(read.key(), element)).copied();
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
