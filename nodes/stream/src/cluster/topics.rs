//! Creating, growing and deleting topics.
//!
//! The outcome of a write to the coordinator can be unknown. So an [`Order`] is applied to each
//! new state until one shows that it is done.

use std::collections::BTreeSet;

use caplab_kafka::ResponseError::{self, *};

use super::{BrokerId, Cluster, OFFSETS_TOPIC, Partition, Settings, Topic, issue};
use crate::{Config, MAX_PARTITIONS, config::USUAL_REPLICAS};

const MAX_NAME_BYTES: usize = 249;
/// The coordinator takes 1 MiB for a node, and the state grows a little while brokers are down.
const MAX_STATE_BYTES: usize = 640 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub(crate) error: ResponseError,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { error, message }
    }
}

fn demand(holds: bool, error: ResponseError, message: &str) -> Result<(), Refusal> {
    holds
        .then_some(())
        .ok_or_else(|| Refusal::new(error, message))
}

pub(crate) fn check_name(name: &str) -> Result<(), Refusal> {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"._-".contains(&it);
    demand(
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(is_plain)
            && !matches!(name, "." | ".."),
        InvalidTopicException,
        "a topic's name is 1 to 249 ASCII letters, digits, dots, underscores and hyphens",
    )
}

/// Where new partitions go.
#[derive(Clone, Debug)]
pub(crate) enum Layout {
    Spread {
        partitions: usize,
        /// `None` is the usual number, or all the brokers if they are fewer.
        replicas: Option<usize>,
    },
    /// The replicas of each partition.
    Given(Vec<Vec<BrokerId>>),
}

#[derive(Clone, Debug)]
pub(crate) enum Order {
    Create {
        id: u64,
        layout: Layout,
        settings: Settings,
    },
    Grow {
        total: usize,
        given: Option<Vec<Vec<BrokerId>>>,
        tried: bool,
    },
    /// With the topic's id, once it was found.
    Delete(Option<u64>),
}

impl Order {
    pub(crate) fn is_done(&self, name: &str, cluster: &Cluster) -> bool {
        let topic = cluster.topics.get(name);
        match *self {
            Self::Create { id, .. } => topic.is_some_and(|it| it.id == id),
            Self::Grow { total, tried, .. } => {
                tried && topic.is_some_and(|it| it.partitions.len() >= total)
            }
            Self::Delete(id) => id.is_some() && topic.map(|it| it.id) != id,
        }
    }

    /// Carries the order out on the topic `name`. A refusal changes nothing.
    pub(crate) fn apply(
        &mut self,
        name: &str,
        cluster: &mut Cluster,
        config: &Config,
    ) -> Result<(), Refusal> {
        check_name(name)?;
        let found = cluster.topics.get(name);
        let existing = || {
            let message = "the broker itself keeps this topic";
            demand(name != OFFSETS_TOPIC, InvalidTopicException, message)?;
            found.ok_or_else(|| Refusal::new(UnknownTopicOrPartition, "there is no such topic"))
        };
        match self {
            Self::Create {
                id,
                layout,
                settings,
            } => {
                demand(found.is_none(), TopicAlreadyExists, "the topic exists")?;
                let topic = Topic {
                    id: *id,
                    created: cluster.epoch,
                    grows: matches!(layout, Layout::Spread { replicas: None, .. }),
                    settings: settings.clone(),
                    partitions: Vec::new(),
                };
                cluster.extend(name, topic, layout, config)
            }
            Self::Grow {
                total,
                given,
                tried,
            } => {
                let topic = existing()?.clone();
                let partitions = total.saturating_sub(topic.partitions.len());
                let message = "the topic has so many partitions already";
                demand(partitions > 0, InvalidPartitions, message)?;
                let fits = given.as_ref().is_none_or(|it| it.len() == partitions);
                let message = "each new partition needs one assignment";
                demand(fits, InvalidReplicaAssignment, message)?;
                let first = topic.partitions.first().filter(|_| !topic.grows);
                let replicas = first.map(|it| it.replicas.len());
                let spread = Layout::Spread {
                    partitions,
                    replicas,
                };
                *tried = true;
                let layout = given.clone().map_or(spread, Layout::Given);
                cluster.extend(name, topic, &layout, config)
            }
            Self::Delete(id) => {
                let message = "delete.topic.enable is false";
                demand(config.delete_topics, TopicDeletionDisabled, message)?;
                *id = Some(existing()?.id);
                cluster.topics.remove(name);
                Ok(())
            }
        }
    }
}

impl Cluster {
    /// The topics that stay at fewer replicas than a new one would get.
    pub(crate) fn thin_topics(&self, config: &Config) -> Vec<&str> {
        let usual = (config.replicas.unwrap_or(USUAL_REPLICAS)).min(self.brokers.len());
        let is_thin = |it: &Topic| it.partitions.iter().any(|it| it.replicas.len() < usual);
        (self.topics.iter())
            .filter(|(name, topic)| *name != OFFSETS_TOPIC && !topic.grows && is_thin(topic))
            .map(|it| it.0.as_str())
            .collect()
    }

    /// Stores `topic` under `name`, with more partitions.
    fn extend(
        &mut self,
        name: &str,
        mut topic: Topic,
        layout: &Layout,
        config: &Config,
    ) -> Result<(), Refusal> {
        let rules = topic.settings.over(config);
        let mut epoch = self.epoch;
        let usual = match name {
            OFFSETS_TOPIC => config.groups.replicas,
            _ => USUAL_REPLICAS,
        };
        // Until more brokers join, it must not acknowledge with fewer copies than were asked for.
        let least = rules.min_insync.unwrap_or(1);
        let placed = self.place(layout, usual.min(self.brokers.len().max(least)))?;
        let own = topic.settings.own_min_insync().unwrap_or(1);
        demand(
            !topic.partitions.is_empty() || placed.iter().all(|it| it.len() >= own),
            InvalidConfig,
            "min.insync.replicas is more than the topic has replicas",
        )?;
        for (id, member) in &self.brokers {
            let held = self.partitions().filter(|it| it.2.replicas.contains(id));
            let added = placed.iter().filter(|it| it.contains(id)).count();
            let total = held.count() + added;
            let fits = member.can_hold(total, name);
            let message = format!("broker {id} may not open enough files: raise its ulimit -n");
            demand(fits || added == 0, PolicyViolation, &message)?;
        }
        for replicas in placed {
            // An empty log holds all that is committed, so every replica starts in sync.
            let mut partition = Partition {
                in_sync: replicas.clone(),
                leader: replicas.first().copied(),
                epoch: issue(&mut epoch),
                replicas,
                ..Partition::default()
            };
            partition.set_min_insync(rules.min_insync);
            topic.partitions.push(partition);
        }
        let added = serde_json::to_vec(&(name, &topic)).map_or(0, |it| it.len());
        let known = self.topics.get(name);
        let replaced = serde_json::to_vec(&known).map_or(0, |it| it.len());
        demand(
            self.encode().len() + added <= MAX_STATE_BYTES + replaced,
            PolicyViolation,
            "the cluster's state would outgrow its node in the coordinator: delete a topic",
        )?;
        self.epoch = epoch;
        self.topics.insert(name.to_owned(), topic);
        Ok(())
    }

    /// `usual` is the number of replicas where the layout has none.
    fn place(&self, layout: &Layout, usual: usize) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        let existing: usize = self.topics.values().map(|it| it.partitions.len()).sum();
        let count = match layout {
            Layout::Spread { partitions, .. } => *partitions,
            Layout::Given(given) => given.len(),
        };
        demand(
            (1..=MAX_PARTITIONS.saturating_sub(existing)).contains(&count),
            InvalidPartitions,
            "a topic needs a partition, and a cluster has 4,000 at most",
        )?;
        let replicas = match layout {
            Layout::Spread { replicas, .. } => replicas.unwrap_or(usual),
            Layout::Given(given) => {
                let is_valid = |list: &Vec<BrokerId>| {
                    let known = list.iter().filter(|it| self.brokers.contains_key(it));
                    !list.is_empty() && BTreeSet::from_iter(known).len() == list.len()
                };
                let message = "each partition needs different brokers of this cluster";
                let valid = given.iter().all(is_valid);
                return demand(valid, InvalidReplicaAssignment, message).map(|()| given.clone());
            }
        };
        let (live, down): (Vec<_>, Vec<_>) = self.brokers.keys().partition(|it| self.is_live(**it));
        let brokers = self.brokers.len();
        demand(
            (1..=brokers).contains(&replicas) && !live.is_empty(),
            InvalidReplicationFactor,
            &format!(
                "{replicas} replicas are needed, and there can be from 1 to the number of brokers, {brokers}"
            ),
        )?;
        let spread = |turn: usize| {
            let (later, first) = live.split_at(turn % live.len());
            let order = first.iter().chain(later).chain(&down);
            order.take(replicas).copied().collect()
        };
        Ok((existing..existing + count).map(spread).collect())
    }
}
