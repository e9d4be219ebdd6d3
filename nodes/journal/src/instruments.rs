//! The journal's rare paths, and the bugs that can be planted in it.

use caplab_env::{Bug, Probe};

pub(crate) static TORN_TAIL: Probe = Probe::new("journal.torn-tail", "cut a torn write");
pub(crate) static MENDED: Probe = Probe::new("journal.mended", "mended its last write from parity");
pub(crate) static DAMAGE: Probe = Probe::new("journal.damage", "found damage in synced data");
pub(crate) static HEAD_DROPPED: Probe =
    Probe::new("journal.head-dropped", "removed old journal segments");
pub(crate) static DISK_READ: Probe =
    Probe::new("journal.disk-read", "read old records back from disk");

/// The journal's probes.
pub static PROBES: &[&Probe] = &[&TORN_TAIL, &MENDED, &DAMAGE, &HEAD_DROPPED, &DISK_READ];

pub(crate) static RETRY_FAILED_SYNC: Bug = Bug::new(
    "retry-failed-sync",
    "PostgreSQL's fsync errors, 2018",
    "activemq-chaos",
    "A failed sync is retried and believed.",
)
.caught_by("store-voters-hold");
pub(crate) static TRUST_CACHED_TAIL: Bug = Bug::new(
    "trust-cached-tail",
    "Can Applications Recover from fsync Failures?, ATC 2020",
    "kv-primary-chaos",
    "A restart syncs the log's tail where it lies, though a failed sync left it only in the cache.",
)
.caught_by("store-voters-hold");
pub(crate) static DAMAGE_AS_TORN_TAIL: Bug = Bug::new(
    "damage-as-torn-tail",
    "Protocol-Aware Recovery, FAST 2018",
    "activemq-chaos",
    "Damage in synced data is cut like a torn tail, and the node still votes.",
)
.caught_by("store-voters-hold");
pub(crate) static SKIP_DIRECTORY_SYNC: Bug = Bug::new(
    "skip-directory-sync",
    "generic",
    "activemq-chaos",
    "A file is renamed into place, and its directory is not synced.",
)
.caught_by("store-promises-hold");
pub(crate) static UNNOTICED_TRUNCATION: Bug = Bug::new(
    "unnoticed-truncation",
    "generic",
    "kv-primary-chaos",
    "A log that has lost its synced tail passes for whole, and its node may lead.",
)
.caught_by("store-voters-hold");

/// The bugs that can be planted in the journal, and so in every role.
pub static BUGS: &[&Bug] = &[
    &RETRY_FAILED_SYNC,
    &TRUST_CACHED_TAIL,
    &DAMAGE_AS_TORN_TAIL,
    &SKIP_DIRECTORY_SYNC,
    &UNNOTICED_TRUNCATION,
];
