//! What `store.sync` promises.
//!
//! Quorums and modes are worked out anew here. Were they taken from the store, a mistake in its
//! arithmetic would lower the promises to match.

use std::time::Duration;

use caplab_faults::Kind;
use caplab_store::SyncMode;

use super::{LOSE_UNSYNCED, Store};

/// What the settings promise under a run's kinds of fault.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) hosts: usize,
    pub(super) timeout: Duration,
    /// How many slaves a commit waits for.
    pub(super) slaves: usize,
    /// Whether the master's copy of a record counts only once it is synced.
    pub(super) master_syncs: bool,
    /// The same for a slave's.
    pub(super) slaves_sync: bool,
    /// Whether a commit is final.
    pub(super) lasts: bool,
}

impl Terms {
    pub(super) fn new(store: &Store, faults: &[Kind]) -> Self {
        let hosts = store.hosts;
        let (slaves, master_syncs, slaves_sync) = match store.sync {
            SyncMode::LocalMem => (0, false, false),
            SyncMode::LocalDisk => (0, true, hosts == 1),
            SyncMode::RemoteMem | SyncMode::QuorumMem => (hosts / 2, false, false),
            SyncMode::RemoteDisk => (hosts / 2, false, true),
            SyncMode::QuorumDisk => (hosts / 2, true, true),
        };
        let loses_unsynced = faults.iter().any(|it| LOSE_UNSYNCED.contains(it));
        Self {
            hosts,
            timeout: store.session_timeout,
            slaves,
            master_syncs,
            slaves_sync,
            lasts: slaves == hosts / 2 && (master_syncs && slaves_sync || !loses_unsynced),
        }
    }

    pub(super) fn is_majority(&self, count: usize) -> bool {
        2 * count > self.hosts
    }

    /// Whether every copy that a commit counts is on disk.
    pub(super) fn all_sync(&self) -> bool {
        self.master_syncs && self.slaves_sync
    }
}
