//! Consumer groups and their committed offsets, as a state machine without I/O.
//!
//! The consumers of a *group* share a topic's partitions, each partition going to one of them. A
//! broker, the group's *coordinator*, only keeps track of who is a member: see [`membership`].
//!
//! Each group belongs to one partition of the offsets topic, whose leader is its coordinator.
//! Offsets, assignments and deletions are appended there, each as an [`Entry`](crate::offsets::Entry).
//! They take effect in memory at once, but their answers wait for the commit. Joins and heartbeats
//! wait for none. A new leader replays the log, so groups fail over as any partition does.
//!
//! In place of compaction the leader now and then appends every group afresh, and drops all that
//! came before once that is committed.

mod coordinator;
mod membership;
mod shard;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    coordinator::{Coordinator, partition_of},
    membership::{Caller, Reply},
    shard::Group,
};
