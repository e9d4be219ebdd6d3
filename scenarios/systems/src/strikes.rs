//! What the judges of several systems ask about the faults that have struck so far.

use caplab_core::Change;
use caplab_faults::{Kind, Strike};

/// Each fault, and what it hit.
pub(crate) fn all<'a, S>(change: &'a Change<'_, S>) -> impl Iterator<Item = (Kind, &'a Strike)> {
    (change.faults().iter()).filter_map(|it| Some((it.fault.kind(), it.strike.as_ref()?)))
}

/// How many faults of these `kinds` have hit anything on `host`, which counts from 1.
pub(crate) fn on_host<S>(change: &Change<'_, S>, host: usize, kinds: &[Kind]) -> usize {
    let is_there = |place: &_| change.topology().host(*place) == host;
    all(change)
        .filter(|(kind, strike)| kinds.contains(kind) && strike.places.iter().any(is_there))
        .count()
}

/// Whether the reporting host may have lost data that it cannot miss. Two bad sectors in a
/// journal's last write look just like a torn write.
pub(crate) fn may_hide_rot<S>(change: &Change<'_, S>) -> bool {
    on_host(change, change.host, &[Kind::BitRot]) > 1
}
