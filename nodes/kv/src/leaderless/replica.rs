//! A node as its peers see it: it answers requests from its own copies.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use caplab_env::{Instant, Instruments};

use super::{
    Config,
    key::Key,
    message::{Answer, Request},
    object::Object,
    ring::{LEAVES_PER_PARTITION, Leaf, NodeId, PARTITIONS},
    table::{Change, Header, Holding, Table},
};
use crate::{
    MAX_VALUE_BYTES,
    instruments::{PURGED, SIBLINGS},
};

/// A replica adds no version to an object beyond these. Merges can still go further.
pub(super) const MAX_OBJECT_BYTES: usize = 4 * MAX_VALUE_BYTES;
const MAX_SIBLINGS: usize = 1000;

pub(super) struct Replica {
    pub(super) table: Table,
    /// A refill ended without enough intact peers to be sure of every acknowledged write.
    pub(super) may_lack_writes: bool,
    config: Rc<Config>,
    instruments: Instruments,
    last_actor: u64,
    now: Option<Instant>,
}

impl Replica {
    pub(super) fn new(
        table: Table,
        config: Rc<Config>,
        instruments: Instruments,
        random: u64,
    ) -> Self {
        Self {
            table,
            may_lack_writes: false,
            config,
            instruments,
            last_actor: random,
            now: None,
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.table.header.is_some_and(|header| header.is_whole)
    }

    /// Ends a refill. `lossy` are the peers that had lost writes too, when it pulled from them.
    pub(super) fn finish_refill(&mut self, header: Header, lossy: &BTreeSet<NodeId>) {
        self.may_lack_writes |= self.table.has_lost && self.could_all_be_holders(lossy);
        let is_whole = true;
        self.table
            .change(Change::Header(Header { is_whole, ..header }));
    }

    /// Whether a write can have been acknowledged by nobody but this node and some of `others`.
    fn could_all_be_holders(&self, others: &BTreeSet<NodeId>) -> bool {
        let (config, ring) = (&self.config, self.config.ring());
        let may_hold = |node, partition| config.has_stand_ins() || ring.owns(node, partition);
        let mut own = (0..PARTITIONS).filter(|&it| may_hold(config.me(), it));
        own.any(|it| 1 + others.iter().filter(|&&node| may_hold(node, it)).count() >= config.w)
    }

    /// Overlapping quorums promise that a read meets the latest write. A replica that lost its
    /// data would break that by saying that it has none.
    pub(super) fn serves_reads(&self) -> bool {
        self.is_whole() || !self.config.quorums_overlap()
    }

    /// Gives the answer, and the index through which the journal must be durable before it leaves.
    ///
    /// Reads wait too. A value that a power loss could take back must not count towards a quorum,
    /// and a stamp that was seen must never be issued again.
    pub(super) fn answer(&mut self, request: Request) -> (Answer, u64) {
        match request {
            Request::Read { .. } if !self.serves_reads() => (Answer::NotNow, 0),
            Request::Read { key } => self.object(&key),
            Request::Store {
                key,
                object,
                age,
                hint,
            } => (Answer::Stored, self.store(key, object, age, hint)),
            Request::Mint {
                key,
                context,
                content,
                hint,
            } => {
                let mut copy = self.copy(&key, hint);
                let actor = *copy.actor.get_or_insert_with(|| {
                    self.last_actor = self.last_actor.wrapping_add(1);
                    self.last_actor
                });
                copy.object.supersede(&context, actor, content);
                let siblings = copy.object.sibling_count();
                if copy.object.size() > MAX_OBJECT_BYTES || siblings > MAX_SIBLINGS {
                    return (Answer::Crowded, 0);
                }
                if siblings > 1 {
                    self.instruments.probe(&SIBLINGS);
                }
                self.table.put(key.clone(), copy, Duration::ZERO);
                self.object(&key)
            }
            Request::Compare(digests) => {
                let leaves = Answer::Leaves {
                    digests: self.differing_leaves(digests),
                    floor: self.table.floor(),
                    is_intact: !self.table.has_lost && !self.may_lack_writes,
                };
                (leaves, 0)
            }
            Request::Fetch { leaf, from, known } => {
                (self.fetch(leaf, from, &known), self.table.last_index)
            }
        }
    }

    fn object(&self, key: &Key) -> (Answer, u64) {
        let (object, age, index) = match self.table.get(key) {
            Some(it) => (it.copy.object.clone(), self.table.age(it), it.index),
            None => Default::default(),
        };
        let floor = self.table.floor();
        (Answer::Object { object, age, floor }, index)
    }

    fn copy(&self, key: &Key, hint: Option<NodeId>) -> Holding {
        let stored = self.table.get(key).map(|entry| entry.copy.clone());
        let mut copy = stored.unwrap_or_default();
        let new_hint = hint.filter(|owner| !copy.hints.contains(owner));
        copy.hints.extend(new_hint);
        copy
    }

    /// Merges `object` into this node's copy, and gives the index of the record that holds it.
    pub(super) fn store(
        &mut self,
        key: Key,
        object: Object,
        age: Duration,
        hint: Option<NodeId>,
    ) -> u64 {
        let (mut copy, theirs) = (self.copy(&key, hint), object.clone());
        copy.object.merge(object, self.config.versions);
        let age = match copy.object.is_tombstone() && copy.object == theirs {
            true => age,
            false => Duration::ZERO,
        };
        match self.table.get(&key) {
            Some(entry) if entry.copy == copy => return entry.index,
            // A peer with a longer grace period offers it at every turn.
            None if age > self.config.tombstone_grace => {
                self.table.raise_floor(copy.object.counter());
            }
            _ => self.table.put(key, copy, age),
        }
        self.table.last_index
    }

    /// Forgets the keys that were deleted more than the grace period ago. A replica that missed
    /// the delete, and comes back later than that, brings the value back.
    pub(super) fn set_time(&mut self, now: Instant) {
        let grace = self.config.tombstone_grace;
        let elapsed = now - self.now.replace(now).unwrap_or(now);
        self.table.pass(elapsed, grace);
        while let Some(key) = self.table.tombstone_older_than(grace) {
            self.instruments.probe(&PURGED);
            self.table.change(Change::Remove(key.clone()));
        }
    }

    fn differing_leaves(&self, digests: Vec<(u8, u64)>) -> Vec<(Leaf, u64)> {
        let mut leaves = Vec::new();
        for (partition, &own) in self.table.partition_digests.iter().enumerate() {
            let found = digests.binary_search_by_key(&(partition as u8), |(it, _)| *it);
            if found.is_ok_and(|position| digests[position].1 != own) {
                let all = (partition * LEAVES_PER_PARTITION..).take(LEAVES_PER_PARTITION);
                let all = all.map(|leaf| (leaf as Leaf, self.table.leaf_digests[leaf]));
                leaves.extend(all.filter(|(_, digest)| *digest != 0));
            }
        }
        leaves
    }

    fn fetch(&self, leaf: Leaf, from: Key, known: &[u64]) -> Answer {
        let (mut objects, mut size, mut next) = (Vec::new(), 0, None);
        for (key, entry) in self.table.leaf(leaf, from) {
            if known.binary_search(&entry.digest).is_ok() {
                continue;
            }
            if size >= self.config.batch_bytes.max(1) {
                next = Some(key.clone());
                break;
            }
            size += key.len() + entry.copy.object.size();
            let age = self.table.age(entry);
            objects.push((key.clone(), entry.copy.object.clone(), age));
        }
        Answer::Objects { objects, next }
    }
}
