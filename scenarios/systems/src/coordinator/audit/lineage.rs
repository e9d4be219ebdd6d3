//! Every entry that any leader has proposed, as a tree of logs.
//!
//! An epoch's entries continue the log with which its leader began. So a log's last zxid tells all
//! of it, and zxid 0 stands for the empty log.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use caplab_coordinator::{report::Epoch, wire::Zxid};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Default)]
pub(super) struct Lineage {
    branches: BTreeMap<Epoch, Branch>,
}

#[derive(Clone)]
struct Branch {
    /// The end of the leader's log when the epoch began, and its index.
    root: Zxid,
    root_index: u64,
    /// Of the body of each entry.
    digests: Vec<u64>,
    /// The last of those bodies, which the model has yet to run.
    bodies: VecDeque<Bytes>,
}

pub(super) fn epoch_of(zxid: Zxid) -> Epoch {
    (zxid >> 32) as Epoch
}

fn counter(zxid: Zxid) -> u64 {
    (zxid as u32).into()
}

impl Lineage {
    pub(super) fn begin(&mut self, epoch: Epoch, root: Zxid) {
        // Otherwise the way to the root would not end.
        if epoch_of(root) < epoch {
            let branch = Branch {
                root,
                root_index: self.index(root),
                digests: Vec::new(),
                bodies: VecDeque::new(),
            };
            self.branches.entry(epoch).or_insert(branch);
        }
    }

    /// Does nothing unless it is the next entry of its epoch.
    pub(super) fn extend(&mut self, zxid: Zxid, body: &Bytes) {
        if let Some(branch) = self.branches.get_mut(&epoch_of(zxid))
            && counter(zxid) == branch.digests.len() as u64 + 1
        {
            branch.digests.push(xxh3_64(body));
            branch.bodies.push_back(body.clone());
        }
    }

    /// Whether `body` is what was proposed as `zxid`; `None` if nothing was.
    pub(super) fn is_proposal(&self, zxid: Zxid, body: &[u8]) -> Option<bool> {
        let branch = self.branches.get(&epoch_of(zxid))?;
        let digest = branch.digests.get(counter(zxid).checked_sub(1)? as usize)?;
        Some(*digest == xxh3_64(body))
    }

    /// Gives each body once, and those of an epoch only in their order.
    pub(super) fn take_body(&mut self, zxid: Zxid) -> Option<Bytes> {
        let branch = self.branches.get_mut(&epoch_of(zxid))?;
        let taken = (branch.digests.len() - branch.bodies.len()) as u64;
        branch.bodies.pop_front_if(|_| counter(zxid) == taken + 1)
    }

    /// The log with which the leader of `epoch` began.
    pub(super) fn root(&self, epoch: Epoch) -> Zxid {
        self.branches.get(&epoch).map_or(0, |it| it.root)
    }

    /// The log of that leader, as far as it has come.
    pub(super) fn tip(&self, epoch: Epoch) -> Zxid {
        match self.branches.get(&epoch).map_or(0, |it| it.digests.len()) {
            0 => self.root(epoch),
            count => Zxid::from(epoch) << 32 | count as u64,
        }
    }

    pub(super) fn index(&self, zxid: Zxid) -> u64 {
        let branch = self.branches.get(&epoch_of(zxid));
        branch.map_or(0, |it| it.root_index) + counter(zxid)
    }

    pub(super) fn parent(&self, zxid: Zxid) -> Zxid {
        match counter(zxid) {
            0 | 1 => self.root(epoch_of(zxid)),
            _ => zxid - 1,
        }
    }

    /// The entry at `index` of `log`, or its last if it is shorter.
    pub(super) fn entry_at(&self, mut log: Zxid, index: u64) -> Zxid {
        loop {
            let beyond = self.index(log).saturating_sub(index);
            if beyond < counter(log) || log == 0 {
                return log - beyond;
            }
            log = self.root(epoch_of(log));
        }
    }

    /// The last entry that two logs share.
    pub(super) fn fork(&self, mut one: Zxid, mut other: Zxid) -> Zxid {
        while epoch_of(one) != epoch_of(other) {
            (one, other) = (one.min(other), self.root(epoch_of(one.max(other))));
        }
        one.min(other)
    }

    pub(super) fn holds(&self, log: Zxid, entry: Zxid) -> bool {
        self.fork(log, entry) == entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_epoch_leaves_an_orphan_behind() {
        let zxid = |epoch: u64, counter: u64| epoch << 32 | counter;
        let mut lineage = Lineage::default();
        lineage.begin(1, 0);
        (1..=3).for_each(|it| lineage.extend(zxid(1, it), &Bytes::new()));
        lineage.begin(4, zxid(1, 2));
        assert_eq!(lineage.tip(4), zxid(1, 2));
        lineage.extend(zxid(4, 1), &Bytes::new());

        let tip = lineage.tip(4);
        assert_eq!((lineage.index(tip), lineage.parent(tip)), (3, zxid(1, 2)));
        assert!(lineage.holds(tip, zxid(1, 2)) && !lineage.holds(tip, zxid(1, 3)));
        assert_eq!(lineage.fork(zxid(1, 3), tip), zxid(1, 2));
        let log = [0, 1, 2, 3, 4].map(|index| lineage.entry_at(tip, index));
        assert_eq!(log, [0, zxid(1, 1), zxid(1, 2), tip, tip]);
    }
}
