//! What brokers say to each other. Followers use the clients' port, with frames of their own.
//!
//! Each partition has one fetch outstanding, which also acknowledges what came before. Those of all
//! partitions share a connection, and are answered in any order.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{BrokerId, Epoch, Key, Position},
    config::MAX_REQUEST_BYTES,
    log::Start,
};

/// Stands where a client's frame has its API key, which is never negative, and its version.
pub(crate) const PREFIX: [u8; 4] = [0xca, 0xb0, 0, 2];
pub(crate) const MAX_ANSWER_BYTES: usize = 2 * MAX_REQUEST_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fetch {
    /// The answer repeats it.
    pub(crate) number: u64,
    pub(crate) cluster: u64,
    pub(crate) key: Key,
    pub(crate) leader_epoch: Epoch,
    pub(crate) follower: BrokerId,
    /// That of the follower's latest start. What it stored before that may be gone.
    pub(crate) follower_epoch: Epoch,
    /// Its last batch, which it has stored.
    pub(crate) end: Position,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) number: u64,
    pub(crate) key: Key,
    pub(crate) verdict: Verdict,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    /// The batches that come next, if any, and the indexes of the leader's start and watermark.
    Batches {
        batches: Vec<Bytes>,
        start: u64,
        committed: u64,
    },
    /// The follower's last batch is not in the leader's log. This is the leader's last batch of
    /// that epoch, or of the latest before it.
    Diverged(Position),
    /// The batches that come next were dropped.
    StartOver(Start),
    /// The broker does not lead in that epoch, or not yet.
    Refused,
}

impl Verdict {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Batches { batches, .. } if batches.is_empty() => "watermark",
            Self::Batches { .. } => "batches",
            Self::Diverged(_) => "diverged",
            Self::StartOver(_) => "start-over",
            Self::Refused => "not-leader",
        }
    }
}
