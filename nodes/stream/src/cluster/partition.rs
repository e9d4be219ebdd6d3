//! Who leads a partition, and who may lead it next.
//!
//! The invariant: each replica that is *in sync* or *eligible* holds every committed record.
//! Nothing is committed while fewer than `min_insync` are in sync, so a replica that leaves such a
//! set misses nothing, and stays eligible until the set is large enough again. There are therefore
//! always `min_insync` replicas to choose a leader from, less those that lost their data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BrokerId, Epoch, issue};

/// Names a batch: two logs that have the same position are the same up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Of the leader that appended it.
    pub epoch: Epoch,
    /// Batches are numbered from 1.
    pub index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Partition {
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<BrokerId>,
    pub(crate) leader: Option<BrokerId>,
    /// Of the latest leadership.
    pub(crate) epoch: Epoch,
    /// Rises with each change that a leader's proposal could have overlooked.
    pub(crate) version: u64,
    pub(crate) min_insync: usize,
    /// In the order in which they would be elected, as are the eligible.
    pub(crate) in_sync: Vec<BrokerId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) eligible: Vec<BrokerId>,
    /// The latest epoch whose leader was not known to hold every committed record. What was
    /// committed before it may be missing from the log.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) unclean_epoch: Epoch,
    /// An index that the high watermark has reached. Leaders note it from time to time, so that a
    /// log that has gone back, as from a backup, is known to be short.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) committed: u64,
    /// Where the replicas' logs end, gathered when none of them is trusted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) offers: BTreeMap<BrokerId, Offer>,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

/// What a replica has. The greatest is the best to go on from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Offer {
    #[serde(flatten)]
    pub(crate) end: Position,
    /// If not, the log went on beyond damage, or may have in a directory that is gone.
    #[serde(default)]
    pub(crate) is_intact: bool,
}

/// A change that a leader asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum Amendment {
    /// This run of a follower has caught up.
    Admit(BrokerId, Epoch),
    /// These followers lag.
    Expel(Vec<BrokerId>),
    /// No follower reaches the leader, so let another try.
    Resign,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Proposal {
    /// The only version of the partition that it applies to.
    pub(crate) version: u64,
    pub(crate) amendment: Amendment,
}

fn take(list: &mut Vec<BrokerId>, broker: BrokerId) -> bool {
    let before = list.len();
    list.retain(|it| *it != broker);
    list.len() < before
}

impl Partition {
    pub(crate) fn can_commit(&self) -> bool {
        self.in_sync.len() >= self.min_insync
    }

    /// Whether no replica is known to hold every committed record.
    pub(crate) fn needs_offers(&self) -> bool {
        self.in_sync.is_empty() && self.eligible.is_empty()
    }

    /// Whether `broker` is counted on to hold every committed record.
    pub(crate) fn trusts(&self, broker: BrokerId) -> bool {
        self.in_sync.contains(&broker) || self.eligible.contains(&broker)
    }

    /// The longest log, once every replica has shown its own. Even one that fell out of sync long
    /// ago may have more than the others have kept.
    fn longest(&self) -> Option<(&BrokerId, &Offer)> {
        let all_in = self.replicas.iter().all(|it| self.offers.contains_key(it));
        let longest = self.offers.iter().max_by_key(|(_, offer)| **offer);
        longest.filter(|_| all_in)
    }

    /// Whether every replica has shown that it lacks committed records, or may.
    pub(crate) fn needs_operator(&self) -> bool {
        (self.longest()).is_some_and(|(_, it)| !it.is_intact || it.end.index < self.committed)
    }

    pub(super) fn amend(&mut self, amendment: &Amendment, remember: bool) {
        match amendment {
            Amendment::Admit(follower, _) => self.admit(*follower),
            Amendment::Expel(followers) => self.expel(followers, remember),
            Amendment::Resign => self.expel(&Vec::from_iter(self.leader), remember),
        }
    }

    fn admit(&mut self, broker: BrokerId) {
        take(&mut self.eligible, broker);
        if !self.in_sync.contains(&broker) {
            self.in_sync.push(broker);
        }
        self.changed();
    }

    /// Takes `brokers` out of the in-sync set. Without `remember`, only its last members stay
    /// eligible.
    pub(super) fn expel(&mut self, brokers: &[BrokerId], remember: bool) {
        let leaving: Vec<_> = (self.in_sync.extract_if(.., |it| brokers.contains(it))).collect();
        if leaving.is_empty() {
            return;
        }
        if remember || self.in_sync.is_empty() {
            self.eligible.extend(leaving);
        }
        self.leader.take_if(|it| brokers.contains(it));
        self.changed();
    }

    /// A new process has lost the old one's unwritten batches, so it must not go on in its epoch.
    /// It goes to the back of the line, in case it keeps failing.
    pub(super) fn restarted(&mut self, broker: BrokerId) {
        self.offers.remove(&broker);
        if self.leader.take_if(|it| *it == broker).is_some() {
            take(&mut self.in_sync, broker);
            self.admit(broker);
        }
    }

    /// Stops counting on a replica that may have lost data. Without `remember` there is no record
    /// of who else has the committed records, so the last replica standing keeps its place.
    /// Its next leadership has `epoch` or a later one.
    pub(super) fn distrust(&mut self, broker: BrokerId, remember: bool, epoch: Epoch) {
        let mut trusted = self.in_sync.iter().chain(&self.eligible);
        if !remember && trusted.next() == Some(&broker) && trusted.next().is_none() {
            (self.unclean_epoch, self.committed) = (epoch, 0);
        } else if take(&mut self.in_sync, broker) || take(&mut self.eligible, broker) {
            self.changed();
        }
    }

    /// `None` is a majority.
    pub(super) fn set_min_insync(&mut self, wanted: Option<usize>) {
        let replicas = self.replicas.len();
        let min_insync = wanted.unwrap_or(replicas / 2 + 1).min(replicas);
        if self.min_insync != min_insync {
            self.min_insync = min_insync;
            self.changed();
        }
    }

    /// Finds a leader for a partition without one.
    pub(super) fn elect(&mut self, live: &[BrokerId], unclean: bool, epochs: &mut Epoch) {
        let mut trusted = self.in_sync.iter().chain(&self.eligible);
        if let Some(&broker) = trusted.find(|it| live.contains(it)) {
            return self.appoint(broker, epochs);
        }
        let mut running = self.replicas.iter().filter(|it| live.contains(it));
        let longest = self.longest().map(|it| it.0);
        let choice = longest.filter(|it| live.contains(it) && (unclean || !self.needs_operator()));
        if let Some(&broker) = choice.or(running.next().filter(|_| unclean)) {
            // From here on, what this replica holds is what was committed.
            let held = self.offers.get(&broker).map_or(0, |it| it.end.index);
            self.committed = self.committed.min(held);
            self.in_sync.clear();
            self.eligible.clear();
            self.appoint(broker, epochs);
            self.unclean_epoch = self.epoch;
        }
    }

    pub(super) fn appoint(&mut self, broker: BrokerId, epochs: &mut Epoch) {
        (self.leader, self.epoch) = (Some(broker), issue(epochs));
        self.offers.clear();
        self.admit(broker);
    }

    fn changed(&mut self) {
        self.version += 1;
        if self.can_commit() {
            self.eligible.clear();
        }
    }
}
