//! What each node would have after a power loss, read from its disk after each of its writes.

use std::collections::BTreeMap;

use caplab_env::DiskView;
use caplab_journal::KeptLog;
use caplab_kv::leaderless::reports::{Key, Report, State, Stored};

use super::{Change, DIRECTORY, states::covers};

/// A key that was on the reporting node's disk has changed there.
pub(super) struct Step {
    pub(super) key: Key,
    pub(super) before: Stored,
    pub(super) after: Option<Stored>,
}

#[derive(Clone)]
pub(super) struct Disk {
    log: KeptLog,
    last: u64,
    /// Each key's last record, with its index.
    copies: BTreeMap<Key, (u64, Stored)>,
    /// The last copy of each key that was removed. An answer can leave just after that.
    removed: BTreeMap<Key, State>,
    /// The harms that its node knew of when it last opened it.
    harms: u32,
}

impl Disk {
    fn new(harms: u32) -> Self {
        Self {
            log: KeptLog::new(DIRECTORY),
            last: 0,
            copies: BTreeMap::new(),
            removed: BTreeMap::new(),
            harms,
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Stored> {
        self.copies.get(key).map(|it| &it.1)
    }

    pub(super) fn holds(&self, key: &Key, state: &State) -> bool {
        state.siblings.is_empty() || self.get(key).is_some_and(|it| covers(&it.state, state))
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.log.is_damaged()
    }

    pub(super) fn has_removed(&self, key: &Key, state: &State) -> bool {
        self.removed.get(key).is_some_and(|it| covers(it, state))
    }

    fn record(&self, index: u64) -> Option<(Key, Option<(u64, Stored)>)> {
        let (key, stored) = Stored::decode(&self.log.get(index)?.body)?;
        Some((key, stored.map(|it| (index, it))))
    }

    fn read_on(&mut self, view: &DiskView) -> Vec<Step> {
        let revision = self.log.revision();
        self.log.refresh(view);
        let (first, last) = (self.log.first_index(), self.log.last_index());
        let mut steps = Vec::new();
        if last < self.last {
            let latest = BTreeMap::from_iter((first..=last).filter_map(|it| self.record(it)));
            steps.extend(latest.into_iter().filter_map(|it| self.set(it.0, it.1)));
        }
        for index in first.max(self.last + 1)..=last {
            steps.extend(self.record(index).and_then(|it| self.set(it.0, it.1)));
        }
        self.last = last;
        // A compaction or a cut may have taken the last record of a key.
        if self.log.revision() != revision {
            let gone = (self.copies.iter()).filter(|(_, it)| !(first..=last).contains(&it.0));
            for key in Vec::from_iter(gone.map(|it| it.0.clone())) {
                steps.extend(self.set(key, None));
            }
        }
        steps
    }

    fn set(&mut self, key: Key, record: Option<(u64, Stored)>) -> Option<Step> {
        let after = record.as_ref().map(|it| it.1.clone());
        let (_, before) = match record {
            Some(record) => self.copies.insert(key.clone(), record)?,
            None => self.copies.remove(&key)?,
        };
        if after.is_none() {
            self.removed.insert(key.clone(), before.state.clone());
        }
        Some(Step { key, before, after })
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

    /// Whether the reporting node opens its disk for the first time since a harm.
    pub(super) fn is_reopened(&self, change: &Change) -> bool {
        let at = change.host - 1;
        matches!(change.now, Report::Opened) && self.disks[at].harms != self.harms_at_start[at]
    }

    pub(super) fn see(&mut self, change: &Change) -> Vec<Step> {
        let (at, view) = (change.host - 1, change.disk(change.host));
        if self.is_reopened(change) && !view.is_foreign() {
            self.disks[at] = Disk::new(self.harms_at_start[at]);
        }
        match change.now {
            Report::Starting => self.harms_at_start[at] = view.harms(),
            Report::Opened | Report::Synced if self.disks[at].harms == view.harms() => {
                return self.disks[at].read_on(view);
            }
            _ => {}
        }
        Vec::new()
    }

    /// `None` from a harm until its node has opened it again, since that node may not know yet.
    pub(super) fn of(&self, change: &Change, host: usize) -> Option<&Disk> {
        Some(&self.disks[host - 1]).filter(|it| it.harms == change.disk(host).harms())
    }

    /// `None` once it has been harmed, and so may lack what its node has said earlier.
    pub(super) fn if_unharmed(&self, change: &Change, host: usize) -> Option<&Disk> {
        self.of(change, host).filter(|it| it.harms == 0)
    }
}
