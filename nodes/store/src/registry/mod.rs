//! What the replicas keep in the coordinator, and whether it lets a directory join.
//!
//! Epochs compare within one cluster only, so each directory is marked with its cluster's identity
//! and the registry holds the same. A registry that has none takes it from a quorum, and never from
//! whoever comes first, who may be a stranger. Empty directories draw a new one.
//!
//! An empty directory has no mark to go by. It joins at a member's address. At any other it takes
//! a free place, or asks the master for that of a member that is absent.

mod nodes;
mod refusal;
mod rules;
mod start;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    nodes::{
        Applicant, Card, Claim, Cluster, Member, Origin, Registry, Unmarked, View, Write, decode,
        encode,
    },
    refusal::{Cause, Refusal},
    rules::Step,
    start::Start,
};
