//! All of a broker's replicas, and what they leave for others to do.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
};

use caplab_env::{ConnectionId, Instant, Instruments};

use super::replica::{Replica, RoleState};
use crate::{
    cluster::{BrokerId, Cluster, Epoch, Key},
    config::Config,
    log::{Agenda, Log, Sizing},
    reports::Report,
};

/// The connections to leaders.
pub(super) struct Links {
    pub(super) open: BTreeMap<BrokerId, ConnectionId>,
    pub(super) last_number: u64,
    /// When some follower's pause ends.
    pub(super) retry_at: Instant,
    /// The partitions with a fetch that waits for room on its connection.
    pub(super) congested: BTreeSet<Key>,
}

impl Default for Links {
    fn default() -> Self {
        Self {
            open: BTreeMap::new(),
            last_number: 0,
            retry_at: Instant::NEVER,
            congested: BTreeSet::new(),
        }
    }
}

/// A log that the driver is to create in a folder, or to delete.
pub(crate) enum LogChange {
    Create(Key, String, Sizing),
    Delete(Key, Box<Log>),
}

pub(crate) struct Replicas {
    pub(crate) config: Rc<Config>,
    pub(crate) instruments: Instruments,
    /// The one that the broker was given at this start.
    pub(crate) epoch: Epoch,
    /// The two clocks at this step.
    pub(crate) now: Instant,
    pub(crate) wall_millis: i64,
    /// The state that their roles follow from.
    pub(crate) cluster: Rc<Cluster>,
    pub(crate) all: BTreeMap<Key, Replica>,
    pub(super) creating: BTreeSet<Key>,
    pub(super) links: Links,
    /// Those that have changed, and have not yet acted on that.
    pub(crate) touched: BTreeSet<Key>,
    /// The sums of their watermarks and of their digests.
    pub(super) totals: (u64, u64),

    /// The connections whose oldest request may have its answer now.
    pub(crate) woken: VecDeque<ConnectionId>,
    /// Whether some replica wants the cluster's state changed.
    pub(crate) has_proposals: bool,
    pub(crate) agenda: Agenda,
    pub(crate) log_changes: Vec<LogChange>,
}

impl Replicas {
    pub(crate) fn new(config: Rc<Config>, epoch: Epoch, instruments: Instruments) -> Self {
        Self {
            config,
            instruments,
            epoch,
            now: Instant::ZERO,
            wall_millis: 0,
            cluster: Rc::default(),
            all: BTreeMap::new(),
            creating: BTreeSet::new(),
            links: Links::default(),
            touched: BTreeSet::new(),
            totals: (0, 0),
            woken: VecDeque::new(),
            has_proposals: false,
            agenda: Agenda::default(),
            log_changes: Vec::new(),
        }
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Replica> {
        self.all.get(&key)
    }

    /// Takes what a log's files have finished, and gives whether that was a read.
    pub(crate) fn take_disk_event(&mut self, key: Key, event: caplab_journal::Event) -> bool {
        let replica = self.all.get_mut(&key).expect("it has files");
        self.touched.insert(key);
        let was_read = replica.log.handle(event);
        if was_read {
            replica.wake_watchers(&mut self.woken);
        }
        was_read
    }

    /// Moves a touched replica's watermark on, and wakes the requests that wait for it.
    pub(crate) fn advance_watermark(&mut self, key: Key) {
        let Some(replica) = self.all.get_mut(&key) else {
            return;
        };
        if let RoleState::Leader(leader) = &replica.role {
            let watermark = leader.watermark(&replica.state, replica.log.stored());
            assert!(
                watermark <= replica.log.stored(),
                "a leader commits only what it has stored"
            );
            replica.log.commit(watermark);
        }
        let committed = *replica.log.ledger().committed();
        let reached = (committed.index, replica.log.stored());
        if std::mem::replace(&mut replica.announced, reached) != reached {
            replica.wake_watchers(&mut self.woken);
        }
        let share = (committed.offset as u64, committed.digest);
        let before = std::mem::replace(&mut replica.reported, share);
        if before != share {
            let watermark = committed.position();
            self.instruments
                .state(|| Report::Commits { key, watermark });
            let (offsets, digests) = &mut self.totals;
            *offsets = offsets.wrapping_sub(before.0).wrapping_add(share.0);
            *digests = digests.wrapping_sub(before.1).wrapping_add(share.1);
            // Partitions move on independently, so the totals can be compared only at rest.
            self.instruments.applied(*offsets, *digests, false);
        }
    }
}
