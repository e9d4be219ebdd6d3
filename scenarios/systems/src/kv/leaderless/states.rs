//! How two copies of a key compare.

use std::sync::Arc;

use bytes::Bytes;
use caplab_kv::leaderless::reports::{Clock, Stamp, State};

pub(super) fn stamps(state: &State) -> impl Iterator<Item = Stamp> {
    state.versions.iter().map(|it| it.0)
}

pub(super) fn newest(state: &State) -> Option<Stamp> {
    stamps(state).max()
}

pub(super) fn has_version(state: &State, stamp: Stamp) -> bool {
    stamps(state).any(|it| it == stamp)
}

pub(super) fn has_seen(clock: &Clock, (counter, actor): Stamp) -> bool {
    (clock.binary_search_by_key(&actor, |it| it.1)).is_ok_and(|at| clock[at].0 >= counter)
}

pub(super) fn advance(clock: &mut Clock, other: &Clock) {
    for &stamp in other {
        match clock.binary_search_by_key(&stamp.1, |it| it.1) {
            Ok(at) => clock[at] = stamp.max(clock[at]),
            Err(at) => clock.insert(at, stamp),
        }
    }
}

/// Whether `state` has every write of `other`, or a later one.
pub(super) fn covers(state: &State, other: &State) -> bool {
    match other.clock.is_empty() {
        true => newest(state) >= newest(other),
        false => {
            state.clock == other.clock || (other.clock.iter()).all(|it| has_seen(&state.clock, *it))
        }
    }
}

/// Makes `state` the least copy that covers both.
pub(super) fn join(state: &mut Arc<State>, other: &Arc<State>) {
    if covers(state, other) {
        return;
    } else if covers(other, state) {
        return state.clone_from(other);
    }
    let stands =
        |stamp, beside: &State| has_version(beside, stamp) || !has_seen(&beside.clock, stamp);
    let theirs = (other.versions.iter()).filter(|it| !has_seen(&state.clock, it.0));
    let (theirs, state) = (Vec::from_iter(theirs.cloned()), Arc::make_mut(state));
    state.versions.retain(|it| stands(it.0, other));
    state.versions.extend(theirs);
    advance(&mut state.clock, &other.clock);
}

pub(super) fn values(state: &State) -> impl Iterator<Item = &Bytes> {
    state.versions.iter().filter_map(|it| it.1.value.as_ref())
}

pub(super) fn is_tombstone(state: &State) -> bool {
    !state.versions.is_empty() && values(state).next().is_none()
}

/// Such as "version 7:c0ffee".
pub(super) fn describe(state: &State) -> String {
    let stamps =
        Vec::from_iter(stamps(state).map(|(counter, actor)| format!("{counter}:{actor:x}")));
    match stamps.len() {
        0 => "nothing".to_owned(),
        1 => format!("version {}", stamps[0]),
        _ => format!("versions {}", stamps.join(", ")),
    }
}
