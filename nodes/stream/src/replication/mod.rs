//! Kafka's replication, as a state machine without I/O.
//!
//! Each partition has one *leader*, which appends the producers' batches, and *followers*, which
//! fetch them. A fetch names the follower's last batch, so it is also the acknowledgement.
//!
//! 1. *Commit.* A batch is committed once every replica of the *in-sync set* has stored it. The last
//!    such batch is the *high watermark*, and consumers see nothing beyond it.
//! 2. *Shrinking.* A follower that lags would hold every commit up. So the leader asks the
//!    coordinator to drop it from the set, and commits wait for it until that is recorded. Below
//!    `min.insync.replicas`, nothing commits.
//! 3. *Catch-up.* A follower rejoins the set once it has every committed batch, and every batch that
//!    the leader had when it was elected.
//! 4. *Failover.* The [controller](crate::cluster) picks the next leader from the set, with a new
//!    *epoch*. Each member has every committed batch, so there is no vote. If no member is alive,
//!    it picks an *eligible* replica: one that left the set, but has missed no commit.
//! 5. *Diverged tails.* An old leader may have batches that nobody else has. Each batch carries its
//!    epoch, so the new leader can say where that epoch ends in its own log, and the rest is cut.
//!
//! A quorum system waits for any majority. This one waits for all of a set that can change, so
//! `f + 1` replicas survive `f` failures, and the price is a stall until a slow one is dropped.
//!
//! The main stories are transcripts in `node/tests/snapshots`. There a watermark counts batches
//! from 1, and an offset counts records from 0.

mod fetching;
mod follower;
mod leader;
mod leading;
mod message;
mod outside;
mod placement;
mod replica;
mod replicas;

#[cfg(test)]
pub(crate) use self::leader::{common_prefix, compare};
pub(crate) use self::{
    leading::Gate,
    message::{Answer, Fetch, MAX_ANSWER_BYTES, PREFIX, Verdict},
    outside::Outside,
    replica::RoleState,
    replicas::{LogChange, Replicas},
};
