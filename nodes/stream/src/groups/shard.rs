//! The groups of one partition of the offsets topic, as its log has them.

use std::collections::BTreeMap;

use caplab_env::Instant;

use super::membership::Membership;
use crate::{
    cluster::Key,
    offsets::{Commit, Entry, Generation, decode},
};

/// The limits of one shard.
const MAX_GROUPS: usize = 20_000;
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) membership: Membership,
    pub(crate) offsets: BTreeMap<Key, Commit>,
    /// The latest generation in the log.
    saved: Option<Generation>,
    /// The timestamp of its latest entry.
    pub(crate) changed_ms: i64,
}

impl Group {
    /// Entries that bring a reader from any state to this one, short of forgetting offsets.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        let offsets = self.offsets.iter().map(|(key, it)| (*key, it.clone()));
        let generation = self.saved.clone().map(Entry::Generation);
        generation
            .into_iter()
            .chain([Entry::Offsets(offsets.collect())])
    }
}

/// The groups of one partition of the offsets topic.
pub(crate) struct Shard {
    pub(crate) groups: BTreeMap<String, Group>,
    /// The last batch that was replayed, until all are.
    pub(crate) replayed: Option<u64>,
    /// No member or rebalance times out before this.
    pub(crate) deadline: Instant,
    /// The last batches before and of a rewrite that is not yet committed.
    pub(crate) rewrite: Option<(u64, u64)>,
    /// The size of the log just after the last rewrite took effect.
    pub(crate) kept_bytes: u64,
    /// The size of all groups' members and invitations.
    pub(crate) member_bytes: usize,
}

impl Shard {
    /// For a log whose batches come after `start`.
    pub(crate) fn new(start: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            replayed: Some(start),
            deadline: Instant::NEVER,
            rewrite: None,
            kept_bytes: 0,
            member_bytes: 0,
        }
    }

    /// Whether groups must stop growing. Offsets are measured at each rewrite, and may double
    /// between two.
    pub(crate) fn is_full(&self) -> bool {
        self.groups.len() >= MAX_GROUPS || self.member_bytes + self.kept_bytes as usize >= MAX_BYTES
    }

    pub(crate) fn apply(&mut self, name: &str, entry: Entry, timestamp: i64) {
        let group = self.groups.entry(name.to_owned()).or_default();
        group.changed_ms = timestamp;
        match entry {
            Entry::Offsets(offsets) => group.offsets.extend(offsets),
            Entry::Generation(generation) => group.saved = Some(generation),
            Entry::Deleted => drop(self.groups.remove(name)),
        }
    }

    /// Applies a batch of the log, unless it holds something else than an entry.
    pub(crate) fn replay(&mut self, batch: &[u8]) -> Option<()> {
        let (name, entry, timestamp) = decode(batch)?;
        self.apply(name, entry, timestamp);
        Some(())
    }

    /// Ends the replay. The members of each saved generation go on as if nothing had happened.
    pub(crate) fn open(&mut self, now: Instant) {
        self.replayed = None;
        for group in self.groups.values_mut() {
            if let Some(saved) = &group.saved {
                group.membership = Membership::restore(saved.clone(), now);
                self.member_bytes += group.membership.size();
                self.deadline = self.deadline.min(group.membership.deadline());
            }
        }
    }
}
