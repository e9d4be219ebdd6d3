//! What the leaderless mode's `n`, `r` and `w` promise.
//!
//! It is worked out anew here. Were it taken from the node, a mistake in its arithmetic would lower
//! the promises to match.

use caplab_kv::leaderless::Config;

pub(super) fn has_stand_ins(config: &Config) -> bool {
    config.sloppy && config.members.len() > config.n
}

/// Whether each read asks a replica that has taken each acknowledged write.
pub(super) fn overlap(config: &Config) -> bool {
    !has_stand_ins(config) && config.r + config.w > config.n
}

/// Whether a node may start to serve before it has met any other.
pub(super) fn may_serve_alone(config: &Config) -> bool {
    config.members.len() == 1 || (config.r == 1 && config.w == 1 && !overlap(config))
}
