//! A broker's settings. Each names its counterpart in Kafka's `server.properties`.

use std::{path::PathBuf, time::Duration};

use caplab_env::Address;

use crate::Error;

/// The most partitions in a cluster, whose whole state is one node in the coordinator.
pub const MAX_PARTITIONS: usize = 4_000;
/// The longest request, and so the longest batch.
pub const MAX_REQUEST_BYTES: usize = 256 << 20;
/// How many replicas a topic gets where nobody says, if there are so many brokers.
pub(crate) const USUAL_REPLICAS: usize = 3;

/// When a replica counts a batch as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Once the operating system has it, which outlasts a crash but not a power loss. This is
    /// what Kafka does: `log.flush.interval.messages=9223372036854775807`.
    Os,
    /// Once it is synced: `log.flush.interval.messages=1`.
    EveryBatch,
}

/// A port. A client is told the brokers' addresses under the name of the listener that it came by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// Such as `PLAINTEXT`.
    pub name: String,
    /// Its entry in `listeners`.
    pub listen: Address,
    /// Whether the port takes connections on 127.0.0.1 as well.
    pub also_on_loopback: bool,
    /// Its entry in `advertised.listeners`. By default the address that is listened on.
    pub advertised: Option<Address>,
}

impl Listener {
    /// A listener that advertises the address that it listens on.
    pub fn new(name: impl Into<String>, listen: Address) -> Self {
        Self {
            name: name.into(),
            listen,
            also_on_loopback: false,
            advertised: None,
        }
    }
}

/// One broker's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// `broker.id`: 0 or more, and unique in the cluster.
    pub id: i32,
    /// `log.dirs`.
    pub directory: PathBuf,
    /// `listeners`. Other brokers use the first: `inter.broker.listener.name`.
    pub listeners: Vec<Listener>,
    /// The servers of `zookeeper.connect`.
    pub coordinators: Vec<Address>,
    /// Which of them to try first; by default a random one.
    pub first_coordinator: Option<usize>,
    /// The path at the end of `zookeeper.connect`. The cluster's nodes lie under it.
    pub path: String,
    /// `zookeeper.session.timeout.ms`: how long a silent broker keeps its partitions.
    pub session_timeout: Duration,
    /// `replica.lag.time.max.ms`: how long a follower that is behind stays in sync.
    pub replica_lag: Duration,
    /// `min.insync.replicas`. A partition with fewer replicas needs them all. `None` is a majority
    /// of each partition's replicas.
    pub min_insync: Option<usize>,
    /// `unclean.leader.election.enable`: whether a replica that may lack committed records leads
    /// when no other can.
    pub unclean_election: bool,
    /// `eligible.leader.replicas.version`, as 0 or 1: whether replicas that left the in-sync set
    /// with every committed record are remembered. If not, its last member is trusted even after
    /// it has lost data.
    pub eligible_leaders: bool,
    /// `leader.imbalance.check.interval.seconds`: how often partitions go back to their first
    /// replica. `None` is `auto.leader.rebalance.enable=false`.
    pub leader_rebalance: Option<Duration>,
    /// When a batch counts as stored.
    pub flush: Flush,
    /// `auto.create.topics.enable`.
    pub auto_create_topics: bool,
    /// `delete.topic.enable`.
    pub delete_topics: bool,
    /// `num.partitions`.
    pub partitions: usize,
    /// `default.replication.factor`. `None` is three, or all the brokers if they are fewer; such a
    /// topic gains replicas as brokers join.
    pub replicas: Option<usize>,
    /// `log.retention.ms`; `None` keeps records for ever.
    pub retention_time: Option<Duration>,
    /// `log.retention.bytes`, for each partition.
    pub retention_bytes: Option<u64>,
    /// `log.retention.check.interval.ms`.
    pub retention_check: Duration,
    /// `message.max.bytes`: the longest batch.
    pub max_batch_bytes: usize,
    /// `socket.request.max.bytes`.
    pub max_request_bytes: usize,
    /// `max.connections`.
    pub max_connections: usize,
    /// `connections.max.idle.ms`.
    pub idle_timeout: Duration,
    /// The settings of consumer groups.
    pub groups: GroupSettings,
    /// Sizes that change speed and memory, and no outcome.
    pub sizes: Sizes,
}

/// The settings of consumer groups and their committed offsets.
#[derive(Clone, Debug)]
pub struct GroupSettings {
    /// `offsets.topic.num.partitions`.
    pub partitions: usize,
    /// `offsets.topic.replication.factor`. With fewer brokers, replicas are added as they join.
    pub replicas: usize,
    /// `group.initial.rebalance.delay.ms`: how long a new group waits for more members.
    pub initial_delay: Duration,
    /// `group.min.session.timeout.ms`.
    pub min_session_timeout: Duration,
    /// `group.max.session.timeout.ms`.
    pub max_session_timeout: Duration,
    /// `group.max.size`.
    pub max_members: usize,
    /// `offset.metadata.max.bytes`.
    pub max_metadata_bytes: usize,
    /// `offsets.commit.timeout.ms`.
    pub commit_timeout: Duration,
    /// `offsets.retention.minutes`: how long an empty group keeps its offsets.
    pub retention: Duration,
}

/// Sizes that change speed and memory, and no outcome.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// `log.segment.bytes`. More than 1 GiB counts as that.
    pub segment_bytes: u64,
    /// `log.index.interval.bytes`: the distance between the places that the index knows.
    pub index_bytes: u64,
    /// The high watermark is stored in steps of so many batches, and is as stale after a restart.
    /// Kafka's is up to `replica.high.watermark.checkpoint.interval.ms` old.
    pub watermark_batches: u64,
    /// `replica.fetch.max.bytes`: how much a follower is sent at once.
    pub replica_fetch_bytes: usize,
    /// How much of the newest batches stays in memory, over all partitions.
    pub cache_bytes: usize,
    /// How much a connection may have sent and not yet been answered for.
    pub window_bytes: usize,
    /// A partition of the offsets topic is rewritten once this much of it is outdated.
    pub offsets_slack_bytes: u64,
}

impl Config {
    /// Kafka's defaults, but for syncing, replication, shorter timeouts and fewer partitions of the
    /// offsets topic.
    pub fn new(
        id: i32,
        directory: impl Into<PathBuf>,
        listen: Address,
        coordinators: Vec<Address>,
    ) -> Self {
        let (seconds, week) = (Duration::from_secs, Duration::from_hours(7 * 24));
        Self {
            id,
            directory: directory.into(),
            listeners: vec![Listener::new("PLAINTEXT", listen)],
            coordinators,
            first_coordinator: None,
            path: "/stream".into(),
            session_timeout: seconds(6),
            replica_lag: seconds(10),
            min_insync: None,
            unclean_election: false,
            eligible_leaders: true,
            leader_rebalance: Some(seconds(300)),
            flush: Flush::EveryBatch,
            auto_create_topics: true,
            delete_topics: true,
            partitions: 1,
            replicas: None,
            retention_time: Some(week),
            retention_bytes: None,
            retention_check: seconds(300),
            max_batch_bytes: 1_048_588,
            max_request_bytes: 100 << 20,
            max_connections: 10_000,
            idle_timeout: seconds(600),
            groups: GroupSettings {
                partitions: 3,
                replicas: USUAL_REPLICAS,
                initial_delay: seconds(3),
                min_session_timeout: seconds(6),
                max_session_timeout: seconds(1_800),
                max_members: 10_000,
                max_metadata_bytes: 4_096,
                commit_timeout: seconds(5),
                retention: week,
            },
            sizes: Sizes {
                segment_bytes: 256 << 20,
                index_bytes: 32 << 10,
                watermark_batches: 1,
                replica_fetch_bytes: 1 << 20,
                cache_bytes: 32 << 20,
                window_bytes: 8 << 20,
                offsets_slack_bytes: 1 << 20,
            },
        }
    }

    /// The most clients and replicas that the limit on open files allows. A replica has one file
    /// open, and up to three while it is busy.
    pub(crate) fn capacity(&self, descriptor_limit: Option<u64>) -> (usize, Option<usize>) {
        let limit = descriptor_limit.and_then(|it| it.try_into().ok());
        let spare = limit.map(|it: usize| it.saturating_sub(64));
        let connections = spare.map_or(usize::MAX, |it| it / 2);
        (
            connections.min(self.max_connections),
            spare.map(|it| it / 5),
        )
    }

    /// Refuses settings that cannot work. [`run`](crate::run) does this too.
    pub fn validate(&self) -> Result<(), Error> {
        let partitions = |count| (1..=MAX_PARTITIONS).contains(&count);
        let shortest = (self.session_timeout.min(self.replica_lag))
            .min(self.retention_check)
            .min(self.leader_rebalance.unwrap_or(Duration::MAX));
        let mut names = self.path.trim_end_matches('/').split('/');
        let is_path = names.next() == Some("") && names.all(|it| !matches!(it, "" | "." | ".."));
        let rules = [
            (self.id >= 0, "the broker's id must be 0 or more"),
            (!self.listeners.is_empty(), "there is no listener"),
            (!self.coordinators.is_empty(), "no coordinator is named"),
            (is_path, "the coordinator's path must look like /stream"),
            (
                partitions(self.partitions) && partitions(self.groups.partitions),
                "a topic has 1 to 4,000 partitions",
            ),
            (
                ![self.replicas, Some(self.groups.replicas), self.min_insync].contains(&Some(0)),
                "a count of replicas must be 1 or more",
            ),
            (
                shortest >= Duration::from_millis(10),
                "timeouts and intervals must be 10 ms or more",
            ),
            (
                self.max_request_bytes <= MAX_REQUEST_BYTES,
                "the limit on a request's size may be 256 MiB at most",
            ),
            (
                self.groups.min_session_timeout <= self.groups.max_session_timeout,
                "a group's shortest session timeout is above its longest",
            ),
        ];
        match rules.into_iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::Config(rule.into())),
            None => Ok(()),
        }
    }
}
