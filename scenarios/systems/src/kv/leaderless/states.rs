//! How two copies of a key compare.

use bytes::Bytes;
use caplab_kv::leaderless::reports::{Clock, Stamp, State};

pub(super) fn stamps(state: &State) -> impl Iterator<Item = Stamp> {
    state.siblings.iter().map(|it| it.0)
}

pub(super) fn newest(state: &State) -> Option<Stamp> {
    stamps(state).max()
}

pub(super) fn has_version(state: &State, stamp: Stamp) -> bool {
    stamps(state).any(|it| it == stamp)
}

pub(super) fn has_seen(clock: &Clock, Stamp { counter, actor }: Stamp) -> bool {
    (clock.0.binary_search_by_key(&actor, |it| it.0)).is_ok_and(|at| clock.0[at].1 >= counter)
}

/// Whether `clock` has seen all that `other` has.
fn is_ahead(clock: &Clock, other: &Clock) -> bool {
    // Both are in the order of their actors.
    let mut own = clock.0.iter();
    (other.0.iter()).all(|(actor, counter)| own.any(|it| it.0 == *actor && it.1 >= *counter))
}

pub(super) fn advance(clock: &mut Clock, other: &Clock) {
    if is_ahead(clock, other) {
        return;
    }
    for &count in &other.0 {
        match clock.0.binary_search_by_key(&count.0, |it| it.0) {
            Ok(at) => clock.0[at] = count.max(clock.0[at]),
            Err(at) => clock.0.insert(at, count),
        }
    }
}

/// Whether `state` has every write of `other`, or a later one.
pub(super) fn covers(state: &State, other: &State) -> bool {
    match other.clock.0.is_empty() {
        true => newest(state) >= newest(other),
        false => is_ahead(&state.clock, &other.clock),
    }
}

/// Makes `state` the least copy that covers both.
pub(super) fn join(state: &mut State, other: &State) {
    if covers(state, other) {
        return;
    } else if covers(other, state) {
        return state.clone_from(other);
    }
    let stands =
        |stamp, beside: &State| has_version(beside, stamp) || !has_seen(&beside.clock, stamp);
    let theirs = (other.siblings.iter()).filter(|it| !has_seen(&state.clock, it.0));
    let (theirs, state) = (Vec::from_iter(theirs.cloned()), state.parts_mut());
    state.siblings.retain(|it| stands(it.0, other));
    state.siblings.extend(theirs);
    advance(&mut state.clock, &other.clock);
}

pub(super) fn values(state: &State) -> impl Iterator<Item = &Bytes> {
    state.siblings.iter().filter_map(|it| it.1.value.as_ref())
}

pub(super) fn is_tombstone(state: &State) -> bool {
    !state.siblings.is_empty() && values(state).next().is_none()
}

/// Such as "version 7:c0ffee".
pub(super) fn describe(state: &State) -> String {
    let stamps = Vec::from_iter(
        stamps(state).map(|Stamp { counter, actor }| format!("{counter}:{actor:x}")),
    );
    match stamps.len() {
        0 => "nothing".to_owned(),
        1 => format!("version {}", stamps[0]),
        _ => format!("versions {}", stamps.join(", ")),
    }
}
