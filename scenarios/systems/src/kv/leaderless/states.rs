//! How two copies of a key compare.

use bytes::Bytes;
use caplab_kv::leaderless::reports::{Clock, State};

/// A counter and an actor.
pub(super) type Stamp = (u64, u64);

pub(super) fn newest(state: &State) -> Option<Stamp> {
    state.versions.keys().next_back().copied()
}

pub(super) fn has_seen(clock: &Clock, (counter, actor): Stamp) -> bool {
    clock.get(&actor).is_some_and(|seen| *seen >= counter)
}

pub(super) fn advance(clock: &mut Clock, other: &Clock) {
    for (actor, counter) in other {
        let seen = clock.entry(*actor).or_default();
        *seen = *counter.max(seen);
    }
}

/// Whether `state` has every write of `other`, or a later one.
pub(super) fn covers(state: &State, other: &State) -> bool {
    match other.clock.is_empty() {
        true => newest(state) >= newest(other),
        false => (other.clock.iter()).all(|(actor, n)| has_seen(&state.clock, (*n, *actor))),
    }
}

/// Makes `state` the least copy that covers both.
pub(super) fn join(state: &mut State, other: &State) {
    if other.clock.is_empty() {
        if !covers(state, other) {
            state.clone_from(other);
        }
        return;
    }
    let stands = |stamp: &Stamp, beside: &State| {
        beside.versions.contains_key(stamp) || !has_seen(&beside.clock, *stamp)
    };
    let theirs = other.versions.iter().filter(|it| stands(it.0, state));
    let theirs = Vec::from_iter(theirs.map(|(stamp, content)| (*stamp, content.clone())));
    state.versions.retain(|stamp, _| stands(stamp, other));
    state.versions.extend(theirs);
    advance(&mut state.clock, &other.clock);
}

pub(super) fn values(state: &State) -> impl Iterator<Item = &Bytes> {
    state.versions.values().filter_map(|it| it.value.as_ref())
}

pub(super) fn is_tombstone(state: &State) -> bool {
    !state.versions.is_empty() && values(state).next().is_none()
}

/// Such as "version 7:c0ffee".
pub(super) fn describe(state: &State) -> String {
    let stamps = state.versions.keys();
    let stamps = Vec::from_iter(stamps.map(|(counter, actor)| format!("{counter}:{actor:x}")));
    match stamps.len() {
        0 => "nothing".to_owned(),
        1 => format!("version {}", stamps[0]),
        _ => format!("versions {}", stamps.join(", ")),
    }
}
