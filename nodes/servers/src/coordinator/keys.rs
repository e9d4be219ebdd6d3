//! ZooKeeper's settings: those that are read, and what it costs to run without each of the others.

use crate::files::dialect::{Dialect, Entry, OFF, ON};

pub(super) const SERVER: &str = "server.";

pub(super) const ZOOKEEPER: Dialect = Dialect {
    implemented: IMPLEMENTED,
    servers: Some(SERVER),
    // ZooKeeper's manual gives many settings by the name of their Java property.
    optional_prefix: "zookeeper.",
    vital: VITAL,
    harmless: HARMLESS,
};

/// Every key that is read, apart from `server.N`.
const IMPLEMENTED: &[&str] = &[
    "4lw.commands.whitelist",
    "clientPort",
    "clientPortAddress",
    "dataDir",
    "dataLogDir",
    "initLimit",
    "jute.maxbuffer",
    "maxClientCnxns",
    "maxCnxns",
    "maxSessionTimeout",
    "minSessionTimeout",
    "quorumListenOnAllIPs",
    "snapCount",
    "snapSizeLimitInKb",
    "syncLimit",
    "tickTime",
    "znode.container.checkIntervalMs",
];

const CLEAR_CLIENTS: &str = "clients' traffic would not be encrypted";
const CLEAR_PEERS: &str = "traffic between the servers would not be encrypted";
const ANY_CLIENT: &str = "clients would be served without that authentication";
const OTHER_QUORUM: &str = "quorums would be plain majorities of all the listed servers";

const VITAL: &[Entry] = &[
    ("secureClientPort", &[], CLEAR_CLIENTS),
    ("secureClientPortAddress", &[], CLEAR_CLIENTS),
    ("client.portUnification", OFF, CLEAR_CLIENTS),
    ("ssl.quorum.", &[], CLEAR_PEERS),
    ("ssl.", &[], CLEAR_CLIENTS),
    ("sslQuorum", OFF, CLEAR_PEERS),
    ("portUnification", OFF, CLEAR_PEERS),
    (
        "quorum.auth.",
        OFF,
        "servers would not authenticate each other",
    ),
    ("authProvider.", &[], ANY_CLIENT),
    ("requireClientAuthScheme", &[], ANY_CLIENT),
    ("sessionRequireClientSASLAuth", OFF, ANY_CLIENT),
    ("allowSaslFailedClients", ON, ANY_CLIENT),
    ("enforce.auth.", OFF, ANY_CLIENT),
    (
        "DigestAuthenticationProvider.enabled",
        ON,
        "digest passwords would still be accepted",
    ),
    (
        "DigestAuthenticationProvider.digestAlg",
        &["SHA1"],
        "passwords would be hashed with SHA-1",
    ),
    ("audit.enable", OFF, "no audit log would be kept"),
    ("enforceQuota", OFF, "writes beyond a quota would succeed"),
    ("group.", &[], OTHER_QUORUM),
    ("weight.", &[], OTHER_QUORUM),
    ("oraclePath", &[], OTHER_QUORUM),
    ("peerType", &["participant"], "this server would vote"),
    (
        "dynamicConfigFile",
        &[],
        "the servers listed there would be left out of the quorum (copy their lines into this file)",
    ),
];

const HARMLESS: &[Entry] = &[
    ("admin.enableServer", OFF, "there is no admin server"),
    ("admin.", &[], "there is no admin server"),
    ("autopurge.", &[], "the log is purged after each snapshot"),
    ("forceSync", ON, "every write is synced"),
    ("skipACL", OFF, "access lists are enforced"),
    (
        "DigestAuthenticationProvider.superDigest",
        &[],
        "there is no super user",
    ),
    ("extendedTypesEnabled", OFF, "there are no TTL nodes"),
    (
        "readonlymode.enabled",
        OFF,
        "a server without a quorum serves nobody",
    ),
    (
        "reconfigEnabled",
        OFF,
        "the ensemble cannot change while it runs",
    ),
    ("localSessionsEnabled", OFF, "every session is replicated"),
    ("metricsProvider.", &[], "the word mntr gives the metrics"),
];
