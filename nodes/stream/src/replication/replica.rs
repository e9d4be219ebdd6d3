//! One broker's copy of one partition.

use std::collections::{BTreeSet, VecDeque};

use caplab_env::ConnectionId;

use super::{
    follower::Follower,
    leader::Leader,
    message::{Fetch, Verdict},
};
use crate::{cluster::Partition, log::Log};

pub(crate) enum RoleState {
    /// The partition has no leader.
    Idle,
    Leader(Leader),
    Follower(Follower),
}

pub(crate) struct Replica {
    pub(crate) topic: String,
    pub(crate) log: Log,
    pub(crate) state: Partition,
    pub(crate) role: RoleState,
    pub(crate) max_batch_bytes: usize,
    /// The connections to wake when the log moves on.
    pub(crate) watchers: BTreeSet<ConnectionId>,
    /// The fetches that wait for batches, one for each follower at most.
    pub(super) parked: Vec<(ConnectionId, Fetch)>,
    /// Whether it has led or followed since the process started.
    pub(super) has_served: bool,
    /// Its part of the broker's totals.
    pub(super) reported: (u64, u64),
    /// The indexes that were committed and stored when the watchers were last woken.
    pub(super) announced: (u64, u64),
}

impl Replica {
    pub(super) fn new(log: Log) -> Self {
        Self {
            topic: String::new(),
            log,
            state: Partition::default(),
            role: RoleState::Idle,
            max_batch_bytes: 0,
            watchers: BTreeSet::new(),
            parked: Vec::new(),
            has_served: false,
            reported: (0, 0),
            announced: (0, 0),
        }
    }

    pub(super) fn wake_watchers(&mut self, woken: &mut VecDeque<ConnectionId>) {
        // One by one, so that the set keeps its memory.
        while let Some(connection) = self.watchers.pop_first() {
            woken.push_back(connection);
        }
    }

    pub(crate) fn leads(&self) -> bool {
        matches!(self.role, RoleState::Leader(_))
    }
}

/// The batches after `index` that are in memory, up to about `bytes`.
pub(super) fn batches_after(log: &Log, index: u64, bytes: usize) -> Verdict {
    let mut total = 0;
    let in_memory = (index + 1..=log.ledger().end().index).map_while(|it| log.batch(it));
    let fitting = in_memory.take_while(|batch| {
        let has_room = total < bytes;
        total += batch.len();
        has_room
    });
    Verdict::Batches {
        batches: fitting.cloned().collect(),
        start: log.ledger().start().index,
        committed: log.ledger().committed().index,
    }
}
