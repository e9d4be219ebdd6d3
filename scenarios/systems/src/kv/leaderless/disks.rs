//! What each node would have after a power loss, read from its disk.

use std::collections::BTreeMap;

use bytes::Bytes;
use caplab_env::DiskView;
use caplab_journal::KeptLog;
use caplab_kv::leaderless::reports::{Report, State, Stored};

use super::{Change, DIRECTORY, states::covers};

/// A key has changed on a disk.
pub(super) struct Step {
    pub(super) host: usize,
    pub(super) key: Bytes,
    pub(super) before: Stored,
    pub(super) after: Option<Stored>,
}

#[derive(Clone)]
pub(super) struct Disk {
    log: KeptLog,
    /// The records that `copies` come from.
    first: u64,
    next: u64,
    copies: BTreeMap<Bytes, Stored>,
    /// The last copy of each key that was removed. An answer can leave just after that.
    removed: BTreeMap<Bytes, State>,
    /// The harms that the node had been through when it last opened its journal.
    harms: u32,
}

impl Disk {
    fn new(harms: u32) -> Self {
        Self {
            log: KeptLog::new(DIRECTORY),
            first: 1,
            next: 1,
            copies: BTreeMap::new(),
            removed: BTreeMap::new(),
            harms,
        }
    }

    pub(super) fn get(&self, key: &Bytes) -> Option<&Stored> {
        self.copies.get(key)
    }

    pub(super) fn holds(&self, key: &Bytes, state: &State) -> bool {
        state.versions.is_empty() || self.get(key).is_some_and(|it| covers(&it.state, state))
    }

    pub(super) fn has_held(&self, key: &Bytes, state: &State) -> bool {
        self.holds(key, state) || self.removed.get(key).is_some_and(|it| covers(it, state))
    }

    fn records(&self, from: u64) -> impl Iterator<Item = (Bytes, Option<Stored>)> {
        (from..=self.log.last_index()).filter_map(|it| Stored::decode(&self.log.get(it)?.body))
    }

    fn read_on(&mut self, host: usize, view: &DiskView, steps: &mut Vec<Step>) {
        self.log.refresh(view);
        let (first, next) = (self.log.first_index(), self.log.last_index() + 1);
        let mut changes = Vec::from_iter(self.records(self.next.max(first)));
        // A compaction or a cut may have taken the last record of a key.
        if first != self.first || next < self.next {
            let left = BTreeMap::from_iter(self.records(first));
            let gone = self.copies.keys().filter(|it| !left.contains_key(*it));
            changes.extend(gone.map(|key| (key.clone(), None)));
            changes.extend(left);
        }
        (self.first, self.next) = (first, next);
        for (key, after) in changes {
            let before = match &after {
                Some(after) => self.copies.insert(key.clone(), after.clone()),
                None => self.copies.remove(&key),
            };
            let Some(before) = before else { continue };
            if after.is_none() {
                self.removed.insert(key.clone(), before.state.clone());
            }
            steps.push(Step {
                host,
                key,
                before,
                after,
            });
        }
    }
}

#[derive(Clone)]
pub(super) struct Disks {
    disks: Vec<Disk>,
    /// Each disk's harms when its node last started.
    harms_at_start: Vec<u32>,
}

impl Disks {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            disks: vec![Disk::new(0); hosts],
            harms_at_start: vec![0; hosts],
        }
    }

    /// Gives whether the node has opened a disk that was harmed, which is then read afresh.
    pub(super) fn see(&mut self, change: &Change) -> bool {
        let (at, view) = (change.host - 1, change.disk(change.host));
        match change.now {
            Report::Starting => self.harms_at_start[at] = view.harms(),
            Report::Opened if self.disks[at].harms != self.harms_at_start[at] => {
                if !view.is_foreign() {
                    self.disks[at] = Disk::new(self.harms_at_start[at]);
                }
                return true;
            }
            _ => {}
        }
        false
    }

    /// The disk of `host` as it is now, with what has changed added to `steps`. `None` from a harm
    /// until its node has opened it again, since that node may not know yet.
    pub(super) fn look(
        &mut self,
        change: &Change,
        host: usize,
        steps: &mut Vec<Step>,
    ) -> Option<&Disk> {
        let (disk, view) = (&mut self.disks[host - 1], change.disk(host));
        (disk.harms == view.harms()).then(|| {
            disk.read_on(host, view, steps);
            &*disk
        })
    }

    /// What has changed on the reporting node's disk, if it has just written.
    pub(super) fn steps(&mut self, change: &Change) -> Vec<Step> {
        let mut steps = Vec::new();
        if matches!(change.now, Report::Opened | Report::Synced) {
            self.look(change, change.host, &mut steps);
        }
        steps
    }
}
