//! Kafka's broker settings: those that are read, and what it costs to run without each of the
//! others.

use crate::files::dialect::{Dialect, Entry, OFF};

pub(super) const KAFKA: Dialect = Dialect {
    implemented: IMPLEMENTED,
    servers: None,
    optional_prefix: "",
    vital: VITAL,
    harmless: HARMLESS,
};

const IMPLEMENTED: &[&str] = &[
    "advertised.listeners",
    "auto.create.topics.enable",
    "auto.leader.rebalance.enable",
    "broker.id",
    "connections.max.idle.ms",
    "default.replication.factor",
    "delete.topic.enable",
    "eligible.leader.replicas.version",
    "group.initial.rebalance.delay.ms",
    "group.max.session.timeout.ms",
    "group.max.size",
    "group.min.session.timeout.ms",
    "inter.broker.listener.name",
    "leader.imbalance.check.interval.seconds",
    "listener.security.protocol.map",
    "listeners",
    "log.dirs",
    "log.dir",
    "log.flush.interval.messages",
    "log.flush.interval.ms",
    "log.index.interval.bytes",
    "log.retention.bytes",
    "log.retention.check.interval.ms",
    "log.retention.hours",
    "log.retention.minutes",
    "log.retention.ms",
    "log.segment.bytes",
    "max.connections",
    "message.max.bytes",
    "min.insync.replicas",
    "node.id",
    "num.partitions",
    "offset.metadata.max.bytes",
    "offsets.commit.timeout.ms",
    "offsets.retention.minutes",
    "offsets.topic.num.partitions",
    "offsets.topic.replication.factor",
    "replica.fetch.max.bytes",
    "replica.lag.time.max.ms",
    "socket.request.max.bytes",
    "unclean.leader.election.enable",
    "zookeeper.connect",
    "zookeeper.session.timeout.ms",
];

const CLEAR: &str = "traffic would not be encrypted";
const ANY_CLIENT: &str = "any client could read and write every topic";
const NO_KRAFT: &str = "the brokers elect their controller through the servers of \
                        zookeeper.connect, not by KRaft";
const NO_POLICY: &str = "any client could create any topic";
const OLD_TIMES: &str = "a record that comes with an old time would be taken, and then deleted by \
                         retention";
const NO_LIMIT: &[&str] = &["9223372036854775807"];

const VITAL: &[Entry] = &[
    ("ssl.", &[], CLEAR),
    ("security.inter.broker.protocol", &["PLAINTEXT"], CLEAR),
    ("zookeeper.ssl.", OFF, CLEAR),
    (
        "sasl.",
        &[],
        "clients would be served without that authentication",
    ),
    (
        "listener.name.",
        &[],
        "the listener would be plain and open",
    ),
    ("authorizer.class.name", &[""], ANY_CLIENT),
    ("allow.everyone.if.no.acl.found", &["true"], ANY_CLIENT),
    (
        "zookeeper.set.acl",
        OFF,
        "anyone could change the cluster's nodes in the coordinator",
    ),
    ("create.topic.policy.class.name", &[""], NO_POLICY),
    ("process.roles", &[""], NO_KRAFT),
    ("controller.quorum.", &[], NO_KRAFT),
    (
        "log.cleanup.policy",
        &["delete"],
        "retention would delete the last record of a key",
    ),
    (
        "remote.log.storage.system.enable",
        OFF,
        "retention would delete what was never copied",
    ),
    (
        "broker.rack",
        &[""],
        "all of a partition's replicas could be in one rack",
    ),
    (
        "host.name",
        &[""],
        "the broker would listen where `listeners` says",
    ),
    (
        "max.connections.per.ip.overrides",
        &[""],
        "every host could connect alike",
    ),
    ("log.message.timestamp.type", &["CreateTime"], OLD_TIMES),
    ("log.message.timestamp.before.max.ms", NO_LIMIT, OLD_TIMES),
    (
        "log.message.timestamp.difference.max.ms",
        NO_LIMIT,
        OLD_TIMES,
    ),
];

const ONE_THREAD: &str = "one thread serves all connections";
const SYSTEM_BUFFERS: &str = "the operating system sizes the buffers";

const HARMLESS: &[Entry] = &[
    ("num.network.threads", &[], ONE_THREAD),
    ("num.io.threads", &[], ONE_THREAD),
    ("socket.send.buffer.bytes", &["-1"], SYSTEM_BUFFERS),
    ("socket.receive.buffer.bytes", &["-1"], SYSTEM_BUFFERS),
    ("transaction.", &[], "there are no transactions"),
    ("log.cleaner.enable", OFF, "there is no compaction"),
    ("log.cleaner.", &[], "there is no compaction"),
    (
        "compression.type",
        &["producer"],
        "batches are kept as they were sent",
    ),
    (
        "zookeeper.connection.timeout.ms",
        &[],
        "the broker waits for a coordinator for ever",
    ),
    ("port", &[], "the port is that of `listeners`"),
    (
        "advertised.host.name",
        &[],
        "the name is that of `advertised.listeners`",
    ),
];
