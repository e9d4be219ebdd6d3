//! What several services go by when they say whether they recover from some damage.

use std::time::Duration;

use caplab_core::Damage;
use caplab_faults::Kind;

/// The faults that take synced data away for good. A host gets its own disk back after a foreign one.
pub(crate) const LOSE_SYNCED: &[Kind] = &[Kind::DiskWipe, Kind::BitRot, Kind::FileTruncate];
/// Those of them after which a server that holds the only copy refuses to start.
pub(crate) const DAMAGE_FILES: &[Kind] = &[Kind::BitRot, Kind::FileTruncate];

/// Clients give a connection one second, and opening one takes a round trip and more.
const BEARABLE_LATENCY: Duration = Duration::from_millis(400);

/// Whether a leader may turn new clients away for good. It still hears its peers, so it stays.
pub(crate) fn may_be_crowded(damage: &Damage) -> bool {
    damage.lasts(Kind::DescriptorLimit)
}

/// Whether a leader may stay too slow for clients with this `session` timeout, and yet not slow
/// enough to be `replaced`.
pub(crate) fn may_limp(damage: &Damage, session: Duration, replaced: Duration) -> bool {
    let limping = BEARABLE_LATENCY.min(session / 10)..replaced;
    damage.delays(Kind::Latency).any(|it| limping.contains(&it))
}
