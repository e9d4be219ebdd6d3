//! What a node's table tells the story of a simulated run.

use caplab_env::{
    Instruments, Step, StepKind,
    summary::{carried, joined},
};

use super::{key::Key, table::Holding};

/// The names of the values that `copy` has and `other` lacks.
fn values_beyond(copy: Option<&Holding>, other: Option<&Holding>) -> String {
    let siblings = copy.into_iter().flat_map(|it| &it.object.siblings);
    let own = siblings.filter(|it| other.is_none_or(|other| !other.object.siblings.contains(it)));
    joined(own.flat_map(|(_, it)| &it.value).map(|it| carried(it)))
}

/// Tells that the copy of `key` changes from `old` to `new`.
pub(super) fn tell_change(
    instruments: &Instruments,
    key: &Key,
    old: Option<&Holding>,
    new: Option<&Holding>,
) {
    if !instruments.keeps_summaries() {
        return;
    }
    let key = format!("«\"{}\"»", key.escape_ascii());
    let (lost, gained) = (values_beyond(old, new), values_beyond(new, old));
    if !lost.is_empty() {
        let text = match new {
            None => format!("dropped its copy of {key}, which held {lost}"),
            Some(new) if new.object.is_tombstone() => format!("deleted {lost} from {key}"),
            Some(_) => format!("let a later write replace {lost} in {key}"),
        };
        instruments.step(|| Step::with(StepKind::Drops, text));
    }
    if new.is_none() && old.is_some_and(|it| it.object.is_tombstone()) {
        instruments.step(|| Step::routine(format!("dropped the tombstone of {key}")));
    }
    if !gained.is_empty() {
        let remark = match new.is_some_and(|it| !it.hints.is_empty()) {
            true => ", as a stand-in for an owner",
            false => "",
        };
        let text = format!("stored {gained} in {key}{remark}");
        instruments.step(|| Step::with(StepKind::Gains, text));
    }
}

/// Tells what a node has found on its disk.
pub(super) fn tell_start<'a>(instruments: &Instruments, copies: impl Iterator<Item = &'a Holding>) {
    instruments.step(|| Step::with(StepKind::Empties, "started, and read its copies from disk"));
    instruments.step(|| {
        let names = joined(copies.map(|it| values_beyond(Some(it), None)));
        Step::with(StepKind::Gains, format!("found on its disk {names}"))
    });
}
