//! The cluster's state, and the changes that brokers make to it.
//!
//! It is one node in the coordinator, as JSON that `zkCli.sh` can show. Each change is a plain
//! function of the state, written back only if the node's version is still the one that was read.
//! That fences everyone: a deposed controller or leader either sees that it is deposed, or fails.

mod controller;
mod partition;
mod settings;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::{BTreeMap, BTreeSet};

use caplab_env::Address;
use serde::{Deserialize, Serialize};

pub use self::partition::Amendment;
pub use self::partition::Position;
pub(crate) use self::{
    partition::{Offer, Partition, Proposal},
    settings::Settings,
    topics::{Layout, Order, Refusal, check_name},
};
use crate::Config;

pub(crate) const FORMAT: u32 = 2;
/// The topic that holds the consumer groups.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

pub(crate) type BrokerId = i32;
/// Runs of brokers, controllers and leaderships all draw from one rising count.
pub(crate) type Epoch = i32;
/// The names of the brokers' ephemeral nodes.
pub(crate) type Sessions = BTreeSet<String>;

/// Names a partition. A topic that is deleted and created again has other keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    /// The topic's id.
    pub topic: u64,
    /// The partition's number.
    pub partition: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) format: u32,
    pub(crate) id: u64,
    /// The latest epoch that was issued.
    pub(crate) epoch: Epoch,
    pub(crate) controller: Option<Controller>,
    pub(crate) brokers: BTreeMap<BrokerId, Member>,
    pub(crate) topics: BTreeMap<String, Topic>,
    /// See [`Cluster::checked_from`].
    #[serde(default)]
    checked_from: Epoch,
    /// The brokers' directories when the state left format 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inherited: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Controller {
    pub(crate) broker: BrokerId,
    pub(crate) epoch: Epoch,
}

/// The latest run of a broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Where other brokers reach it.
    pub(crate) address: Address,
    /// Where clients reach it, by the name of their listener.
    #[serde(default)]
    pub(crate) listeners: BTreeMap<String, Address>,
    /// Drawn when its data directory was first used.
    pub(crate) directory: u64,
    /// Drawn by the process, which knows its own entry by it.
    pub(crate) run: u64,
    pub(crate) epoch: Epoch,
    /// Whether it has a session, as the controller last saw.
    pub(crate) live: bool,
    /// The most replicas that it can hold open.
    pub(crate) capacity: Option<usize>,
}

impl Member {
    /// Whether it may have so many `replicas`, the last being of `topic`.
    fn can_hold(&self, replicas: usize, topic: &str) -> bool {
        // Without the offsets topic, no group could read the others.
        self.capacity.is_none_or(|most| replicas <= most) || topic == OFFSETS_TOPIC
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: u64,
    pub(crate) created: Epoch,
    /// Whether its partitions gain replicas as brokers join, up to the usual number.
    #[serde(default)]
    pub(crate) grows: bool,
    pub(crate) settings: Settings,
    pub(crate) partitions: Vec<Partition>,
}

impl Topic {
    pub(crate) fn key(&self, partition: i32) -> Key {
        let topic = self.id;
        Key { topic, partition }
    }
}

/// The name of the ephemeral node that shows one run of a broker to be alive.
pub(crate) fn session_name(broker: BrokerId, epoch: Epoch) -> String {
    format!("{broker}-{epoch}")
}

fn issue(latest: &mut Epoch) -> Epoch {
    *latest += 1;
    *latest
}

impl Cluster {
    pub(crate) fn new(id: u64) -> Self {
        Self {
            format: FORMAT,
            id,
            ..Self::default()
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("the state serialises")
    }

    /// The first epoch whose leaders set each batch's latest timestamp by its records. In format 1
    /// they stored what the producer claimed.
    pub(crate) fn checked_from(&self) -> Epoch {
        match self.format {
            FORMAT => self.checked_from,
            _ => self.epoch + 1,
        }
    }

    /// The brokers whose latest run was in format 1, whose logs cannot show that they were cut.
    pub(crate) fn not_upgraded(&self) -> Vec<BrokerId> {
        let old = (self.brokers.iter()).filter(|it| it.1.epoch < self.checked_from());
        old.map(|it| *it.0).collect()
    }

    /// Whether an empty log in `directory` says nothing of what `partition` has held. Format 1
    /// noted no watermarks, so only the directories of that time can tell.
    pub(crate) fn predates(&self, partition: &Partition, directory: u64) -> bool {
        partition.epoch < self.checked_from() && !self.inherited.contains(&directory)
    }

    pub(crate) fn is_live(&self, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|it| it.live)
    }

    pub(crate) fn partition(&self, topic: &str, number: i32) -> Option<(Key, &Partition)> {
        let topic = self.topics.get(topic)?;
        let partition = topic.partitions.get(usize::try_from(number).ok()?)?;
        Some((topic.key(number), partition))
    }

    pub(crate) fn partition_mut(&mut self, topic: &str, key: Key) -> Option<&mut Partition> {
        let topic = self.topics.get_mut(topic).filter(|it| it.id == key.topic)?;
        topic.partitions.get_mut(key.partition as usize)
    }

    /// Every partition, with its topic's name.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (&str, Key, &Partition)> {
        self.topics.iter().flat_map(|(name, topic)| {
            let numbered = topic.partitions.iter().zip(0..);
            numbered.map(|(partition, number)| (name.as_str(), topic.key(number), partition))
        })
    }

    /// Records a new run of the broker of `config`, and gives its epoch. `lost` tells the
    /// partitions in which it may lack batches that it once acknowledged.
    pub(crate) fn enrol(
        &mut self,
        config: &Config,
        mut member: Member,
        lost: impl Fn(Key) -> bool,
    ) -> Epoch {
        if self.format < FORMAT {
            self.inherited = self.brokers.values().map(|it| it.directory).collect();
        }
        (self.checked_from, self.format) = (self.checked_from(), FORMAT);
        let epoch = issue(&mut self.epoch);
        member.epoch = epoch;
        self.brokers.insert(config.id, member);
        self.controller.take_if(|it| it.broker == config.id);
        for topic in self.topics.values_mut() {
            let id = topic.id;
            for (state, partition) in topic.partitions.iter_mut().zip(0..) {
                state.restarted(config.id);
                let key = Key {
                    topic: id,
                    partition,
                };
                if lost(key) {
                    state.distrust(config.id, config.eligible_leaders, epoch);
                }
            }
        }
        epoch
    }

    /// Notes that the watermark has reached `index`, if the leadership of `epoch` still stands.
    pub(crate) fn note_committed(&mut self, topic: &str, key: Key, epoch: Epoch, index: u64) {
        let partition = self.partition_mut(topic, key);
        if let Some(partition) = partition.filter(|it| it.epoch == epoch && it.leader.is_some()) {
            partition.committed = partition.committed.max(index);
        }
    }

    /// Ends the leadership of `epoch`, whose log a follower has found to lack committed records.
    pub(crate) fn depose(&mut self, config: &Config, topic: &str, key: Key, epoch: Epoch) {
        let next = self.epoch + 1;
        if let Some(partition) = self.partition_mut(topic, key)
            && partition.epoch == epoch
            && let Some(leader) = partition.leader.take()
        {
            partition.distrust(leader, config.eligible_leaders, next);
        }
    }

    /// Carries out what a partition's leader asks for, if nothing has changed since it asked.
    pub(crate) fn amend(&mut self, config: &Config, topic: &str, key: Key, proposal: &Proposal) {
        // A follower that has started again since it caught up may have lost what it had.
        let is_current = match proposal.amendment {
            Amendment::Admit(follower, epoch) => {
                (self.brokers.get(&follower)).is_some_and(|it| it.live && it.epoch == epoch)
            }
            _ => true,
        };
        let partition = self.partition_mut(topic, key);
        if let Some(partition) = partition.filter(|it| it.version == proposal.version) {
            // Even a refusal changes the version, which tells the leader that it is final.
            partition.version += 1;
            if is_current {
                partition.amend(&proposal.amendment, config.eligible_leaders);
            }
        }
    }
}

/// What one look at the coordinator found.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) cluster: std::rc::Rc<Cluster>,
    /// Read after the cluster, so a broker that is enrolled there is missing only if it has left.
    pub(crate) sessions: Sessions,
    /// Which look it was. They count from 1.
    pub(crate) look: u64,
    pub(crate) version: i32,
}

/// A replica's directory, such as `orders-0.5f3a9c0e1b2d4c67`. A long topic's name is cut, to fit
/// any file system.
pub fn folder_name(topic: &str, key: Key) -> String {
    format!("{topic:.200}-{}.{:016x}", key.partition, key.topic)
}
