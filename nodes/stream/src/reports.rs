//! What a broker tells a simulation's invariants. A real server makes none of these reports.
//!
//! Each says what the broker does, at the one place where it does so. Times are by its own clock.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant};

pub use crate::cluster::{Amendment, Key, OFFSETS_TOPIC, Position, folder_name};
use crate::{
    cluster::{Cluster, Sessions, session_name},
    offsets::{self, Entry},
};

/// One thing that a broker does.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant speaks for its fields")]
pub enum Report {
    /// The process has started, and has read no file yet.
    Starts { now: Instant },
    /// It has read this from the coordinator.
    Sees(Arc<View>),
    /// It asks the coordinator to put `next` in place of the state that it saw last.
    Writes { next: Arc<State>, now: Instant },
    /// It has read a log. `is_whole` if that was in use before, and shows no damage.
    Opens {
        key: Key,
        end: Position,
        is_whole: bool,
    },
    /// It begins to lead, with a log that ends at `end`.
    Leads {
        key: Key,
        epoch: i32,
        end: Position,
        now: Instant,
    },
    /// It adds a batch to a log, as leader or as follower.
    Appends {
        key: Key,
        after: Position,
        batch: Bytes,
    },
    /// It gives up the batches after `index`.
    Cuts { key: Key, index: u64 },
    /// It gives up the batches up to and with `index`.
    Drops { key: Key, index: u64 },
    /// What it knows of a log that it has just read, cut or begun to lead.
    Recalls {
        key: Key,
        /// The last batch that was dropped.
        start: u64,
        end: Position,
        /// The last batch of each epoch but the latest.
        epoch_ends: Vec<Position>,
        /// The index of each idempotent producer's last batch.
        producers: BTreeMap<i64, u64>,
    },
    /// Its high watermark has moved, as leader or as follower.
    Commits { key: Key, watermark: Position },
    /// It sends its leader a fetch, which acknowledges the log up to `end`.
    Fetches { key: Key, end: Position },
    /// It counts a fetch, which the run `follower_epoch` of `follower` meant for the leader of
    /// `epoch`.
    Counts {
        key: Key,
        epoch: i32,
        follower: i32,
        follower_epoch: i32,
        end: Position,
        now: Instant,
    },
    /// It tells a follower whose log has diverged that its own has the batch `at`.
    Corrects { key: Key, at: Position },
    /// As leader it wants a change to that `version` of its partition.
    Proposes {
        key: Key,
        version: u64,
        amendment: Amendment,
        now: Instant,
    },
    /// It has looked for followers and members whose time is up.
    Reviews { now: Instant },
    /// It takes a client's request.
    Takes { request: Message, now: Instant },
    /// It answers one.
    Answers(Message),
    /// A group has taken a step, for a request or for a timer.
    Steps {
        group: String,
        generation: i32,
        /// By Kafka's name, such as `Stable`.
        state: &'static str,
        members: Vec<String>,
        now: Instant,
    },
}

/// A request or a response of Kafka's protocol.
#[derive(Clone, Debug)]
pub struct Message {
    /// The client's connection.
    pub connection: ConnectionId,
    /// The number that a response shares with its request.
    pub correlation: i32,
    body: Arc<dyn Any + Send + Sync>,
}

impl Message {
    /// A message with these fields, and this content.
    pub fn new(connection: ConnectionId, correlation: i32, body: impl Any + Send + Sync) -> Self {
        Self::shared(connection, correlation, Arc::new(body))
    }

    pub(crate) fn shared(
        connection: ConnectionId,
        correlation: i32,
        body: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self {
            connection,
            correlation,
            body,
        }
    }

    /// Its content, if it is an `M`.
    pub fn get<M: Any>(&self) -> Option<&M> {
        self.body.downcast_ref()
    }
}

/// What one look at the coordinator found.
#[derive(Debug, Default)]
pub struct View {
    /// How often the state had been written.
    pub version: i32,
    /// The cluster's state.
    pub state: State,
    /// The brokers whose latest runs had sessions.
    pub sessions: BTreeSet<i32>,
}

/// The cluster's state, as far as safety depends on it.
#[derive(Debug, Default, PartialEq)]
pub struct State {
    /// The cluster's id.
    pub id: u64,
    /// The latest epoch that was issued.
    pub epoch: i32,
    /// The latest run of each broker.
    pub runs: BTreeMap<i32, Run>,
    /// The id of each topic.
    pub topics: BTreeMap<String, u64>,
    /// Each partition.
    pub partitions: BTreeMap<Key, Placement>,
}

/// One process of a broker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    /// Drawn by the process.
    pub id: u64,
    /// Issued when it entered the state.
    pub epoch: i32,
}

/// Who holds and who leads one partition.
#[derive(Debug, PartialEq)]
pub struct Placement {
    /// The first is the preferred leader.
    pub replicas: Vec<i32>,
    /// Its leader.
    pub leader: Option<i32>,
    /// Of the latest leadership.
    pub epoch: i32,
    /// A leader's proposal applies to one version only.
    pub version: u64,
    /// The in-sync set.
    pub in_sync: BTreeSet<i32>,
    /// Those that left it with every committed record.
    pub eligible: BTreeSet<i32>,
    /// Of the latest unclean election, or 0.
    pub unclean_epoch: i32,
    /// The index that leaders have noted as committed.
    pub noted: u64,
}

impl View {
    pub(crate) fn new(version: i32, cluster: &Cluster, sessions: &Sessions) -> Self {
        let brokers = cluster.brokers.iter();
        let present = brokers.filter(|(id, it)| sessions.contains(&session_name(**id, it.epoch)));
        Self {
            version,
            state: State::new(cluster),
            sessions: present.map(|it| *it.0).collect(),
        }
    }
}

impl State {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let runs = cluster.brokers.iter().map(|(broker, member)| {
            let (id, epoch) = (member.run, member.epoch);
            (*broker, Run { id, epoch })
        });
        let partitions = cluster.partitions().map(|(_, key, it)| {
            let placement = Placement {
                replicas: it.replicas.clone(),
                leader: it.leader,
                epoch: it.epoch,
                version: it.version,
                in_sync: it.in_sync.iter().copied().collect(),
                eligible: it.eligible.iter().copied().collect(),
                unclean_epoch: it.unclean_epoch,
                noted: it.committed,
            };
            (key, placement)
        });
        let topics = cluster.topics.iter();
        Self {
            id: cluster.id,
            epoch: cluster.epoch,
            runs: runs.collect(),
            topics: topics.map(|(name, it)| (name.clone(), it.id)).collect(),
            partitions: partitions.collect(),
        }
    }
}

/// What a batch of the offsets topic says of a group.
#[derive(Debug, PartialEq)]
pub enum GroupEntry {
    /// It has committed these offsets.
    Offsets(BTreeMap<Key, i64>),
    /// A generation's number, and each member's assignment.
    Generation(i32, BTreeMap<String, Bytes>),
    /// It is gone, with its offsets.
    Deleted,
}

impl GroupEntry {
    /// The group's name and the entry in `batch`.
    pub fn decode(batch: &[u8]) -> Option<(&str, Self)> {
        let (group, entry, _) = offsets::decode(batch)?;
        let entry = match entry {
            Entry::Offsets(all) => {
                Self::Offsets(all.into_iter().map(|(key, it)| (key, it.offset)).collect())
            }
            Entry::Generation(it) => {
                let shares = it.members.into_iter().map(|(id, it)| (id, it.assignment));
                Self::Generation(it.number, shares.collect())
            }
            Entry::Deleted => Self::Deleted,
        };
        Some((group, entry))
    }
}
