//! A replica's settings.

use std::{fmt, net::IpAddr, path::PathBuf, str::FromStr, time::Duration};

use caplab_env::Address;
use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

/// The longest record.
pub const MAX_RECORD_BYTES: usize = 256 << 20;
pub(crate) const MAX_BATCH_BYTES: usize = 16 << 20;
pub(crate) const MAX_REPLICAS: usize = 255;
/// Beginning a segment costs more with each one that exists, so small ones must not pile up.
const MAX_SEGMENTS_PER_CHECKPOINT: u64 = 64;
/// For the name and the token, which travel before a peer is trusted.
const MAX_TEXT_BYTES: usize = 1024;

/// Where a record must be before it counts as committed: ActiveMQ's `sync` attribute.
///
/// "In memory" means handed to the operating system, which outlasts a crash of the process but
/// not a power loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncMode {
    /// In the master's memory.
    LocalMem,
    /// On the master's disk.
    LocalDisk,
    /// In the memory of the master and of `replicas / 2` slaves.
    RemoteMem,
    /// In the master's memory, and on the disks of `replicas / 2` slaves.
    RemoteDisk,
    /// The same as `RemoteMem`.
    QuorumMem,
    /// On the disks of the master and of `replicas / 2` slaves.
    #[default]
    QuorumDisk,
}

impl SyncMode {
    /// Every mode.
    pub const ALL: &[Self] = &[
        Self::LocalMem,
        Self::LocalDisk,
        Self::RemoteMem,
        Self::RemoteDisk,
        Self::QuorumMem,
        Self::QuorumDisk,
    ];

    /// The name in configuration files, such as `quorum_disk`.
    pub fn name(self) -> &'static str {
        match self {
            Self::LocalMem => "local_mem",
            Self::LocalDisk => "local_disk",
            Self::RemoteMem => "remote_mem",
            Self::RemoteDisk => "remote_disk",
            Self::QuorumMem => "quorum_mem",
            Self::QuorumDisk => "quorum_disk",
        }
    }

    /// Whether the master syncs a record before it commits.
    pub fn master_syncs(self) -> bool {
        matches!(self, Self::LocalDisk | Self::QuorumDisk)
    }

    /// Whether a slave syncs a record before it acknowledges.
    pub fn slaves_sync(self) -> bool {
        matches!(self, Self::RemoteDisk | Self::QuorumDisk)
    }

    /// How many slaves a commit waits for.
    pub fn slaves_needed(self, replicas: usize) -> usize {
        match self {
            Self::LocalMem | Self::LocalDisk => 0,
            _ => replicas / 2,
        }
    }

    /// How many disks hold a record when it commits.
    pub fn durable_copies(self, replicas: usize) -> usize {
        usize::from(self.master_syncs())
            + usize::from(self.slaves_sync()) * self.slaves_needed(replicas)
    }
}

impl fmt::Display for SyncMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// Text that names no [`SyncMode`].
#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a sync mode: write local_mem, local_disk, remote_mem, remote_disk, quorum_mem \
     or quorum_disk"
)]
pub struct UnknownSyncMode(String);

impl FromStr for SyncMode {
    type Err = UnknownSyncMode;

    /// Ignores letter case, and takes `-` for `_`.
    fn from_str(text: &str) -> Result<Self, UnknownSyncMode> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let found = Self::ALL.iter().find(|mode| mode.name() == name);
        found.copied().ok_or_else(|| UnknownSyncMode(text.into()))
    }
}

/// Sizes that trade memory and disk space for speed. Any value works.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The length of a journal segment, the unit of clean-up.
    pub segment_bytes: u64,
    /// A checkpoint follows this many bytes of journal, 64 segments at most, or the last one's
    /// size if that is more.
    pub checkpoint_bytes: u64,
    /// How much of the newest records stays in memory.
    pub cache_bytes: usize,
    /// How much is sent to a slave, or read from disk, at once.
    pub batch_bytes: usize,
    /// How much may be uncommitted, or on its way to one slave.
    pub window_bytes: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            segment_bytes: 32 << 20,
            checkpoint_bytes: 32 << 20,
            cache_bytes: 8 << 20,
            batch_bytes: 256 << 10,
            window_bytes: 4 << 20,
        }
    }
}

impl Sizes {
    /// How much to read for this replica's own use. Less would cost as much, and come oftener.
    pub(crate) fn read_bytes(&self) -> usize {
        self.batch_bytes.max(16 << 10)
    }

    pub(crate) fn usable(self) -> Self {
        let most = MAX_SEGMENTS_PER_CHECKPOINT.saturating_mul(self.segment_bytes);
        Self {
            batch_bytes: self.batch_bytes.clamp(1, MAX_BATCH_BYTES),
            window_bytes: self.window_bytes.max(1),
            checkpoint_bytes: self.checkpoint_bytes.min(most).max(1),
            ..self
        }
    }
}

/// A replica's settings. The names in brackets are ActiveMQ's.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where its data lives (`directory`).
    pub directory: PathBuf,
    /// Where it listens for other replicas (`bind`). Port 0 picks a free one.
    pub bind: Address,
    /// Whether it listens on that port of 127.0.0.1 as well.
    pub also_on_loopback: bool,
    /// The host at which they reach it (`hostname`); by default that of `bind`.
    pub hostname: Option<String>,
    /// What they call it, such as its address for clients; by default its replication address.
    pub name: Option<String>,
    /// A name that all replicas may share (`brokerName`). If they do, an empty directory under
    /// another name is taken for another cluster's.
    pub group: Option<String>,
    /// How many replicas there are (`replicas`). All must agree.
    pub replicas: usize,
    /// When a record commits (`sync`). The master's value applies.
    pub sync: SyncMode,
    /// Among equal logs the highest weight leads (`weight`).
    pub weight: u32,
    /// What a slave must show the master (`securityToken`). It travels in the clear.
    pub security_token: String,
    /// The coordinators' client addresses (`zkAddress`). A single replica may have none: see
    /// [`standalone`](Self::standalone).
    pub coordinators: Vec<Address>,
    /// Which of them to try first; by default a random one.
    pub first_coordinator: Option<usize>,
    /// The node under which the replicas meet (`zkPath`).
    pub path: String,
    /// A digest identity, which then alone may use the election's nodes (`zkPassword`).
    pub coordinator_password: Option<String>,
    /// How long the coordinator, and other replicas, bear its silence (`zkSessionTimeout`).
    pub session_timeout: Duration,
    /// Buffer and file sizes.
    pub sizes: Sizes,
}

impl Config {
    /// One of three replicas on `quorum_disk`, with ActiveMQ's other defaults.
    pub fn new(directory: impl Into<PathBuf>, bind: Address, coordinators: Vec<Address>) -> Self {
        Self {
            directory: directory.into(),
            bind,
            also_on_loopback: false,
            hostname: None,
            name: None,
            group: None,
            replicas: 3,
            sync: SyncMode::default(),
            weight: 1,
            security_token: String::new(),
            coordinators,
            first_coordinator: None,
            path: "/default".into(),
            coordinator_password: None,
            session_timeout: Duration::from_secs(2),
            sizes: Sizes::default(),
        }
    }

    /// The only replica, with no coordinator and no replication port.
    pub fn standalone(directory: impl Into<PathBuf>) -> Self {
        Self {
            replicas: 1,
            ..Self::new(directory, Address::new("127.0.0.1", 0), Vec::new())
        }
    }

    /// Whether it runs [on its own](Self::standalone).
    pub fn is_standalone(&self) -> bool {
        self.coordinators.is_empty() && self.replicas == 1
    }

    pub(crate) fn host(&self) -> &str {
        self.hostname.as_deref().unwrap_or(self.bind.host())
    }

    /// What keeps a replica from being counted twice. Unlike a number in its directory this
    /// outlasts a wipe and is not copied with a cloned machine, and unlike its address it is the
    /// same at each start on port 0.
    pub(crate) fn identity(&self) -> u64 {
        let (host, port, directory) = (self.host(), self.bind.port(), self.directory.display());
        let place = match port {
            0 => format!("{host} {directory}"),
            _ => format!("{host}:{port}"),
        };
        xxh3_64(place.as_bytes())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let anywhere = self
            .host()
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_unspecified());
        let name = self.name.as_deref().unwrap_or_default();
        let group = self.group.as_deref().unwrap_or_default();
        let texts = [name, group, self.host(), &self.security_token];
        let mut steps = self.path.trim_end_matches('/').split('/');
        let problem = if !(1..=MAX_REPLICAS).contains(&self.replicas) {
            format!("replicas is {}: give 1 to {MAX_REPLICAS}", self.replicas)
        } else if self.coordinators.is_empty() && !self.is_standalone() {
            "no coordinator is named: give at least one address".into()
        } else if self.session_timeout < Duration::from_millis(10) {
            "the session timeout is under 10 ms".into()
        } else if anywhere && self.replicas > 1 {
            format!("other replicas cannot dial {}: set hostname", self.host())
        } else if texts.iter().any(|text| text.len() > MAX_TEXT_BYTES) {
            format!(
                "names, the hostname and the security token are limited to {MAX_TEXT_BYTES} bytes"
            )
        } else if steps.next() != Some("") || steps.any(|step| matches!(step, "" | "." | "..")) {
            format!(
                "`{}` is not a coordinator path such as /stores/a",
                self.path
            )
        } else {
            return Ok(());
        };
        Err(Error::Config(problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config() -> Config {
        let coordinators = vec![Address::new("host-1", 2181)];
        Config::new("data", Address::new("host-1", 61619), coordinators)
    }

    #[test]
    fn modes_follow_the_table_of_the_original() {
        let row = |mode: &SyncMode| (mode.slaves_needed(5), mode.durable_copies(5));
        let table: Vec<_> = SyncMode::ALL.iter().map(row).collect();
        assert_eq!(table, [(0, 0), (0, 1), (2, 0), (2, 2), (2, 0), (2, 3)]);
        assert_eq!(" QUORUM-disk".parse().ok(), Some(SyncMode::QuorumDisk));
        assert!("quorum".parse::<SyncMode>().is_err());
    }

    #[test]
    fn a_setting_that_cannot_work_is_named() {
        let refusal = |change: fn(&mut Config)| {
            let mut config = config();
            change(&mut config);
            config.check().unwrap_err().to_string()
        };
        assert!(config().check().is_ok());
        assert!(refusal(|it| it.replicas = 0).contains("replicas is 0"));
        assert!(refusal(|it| it.coordinators.clear()).contains("no coordinator"));
        assert!(refusal(|it| it.bind = Address::new("0.0.0.0", 1)).contains("set hostname"));
        assert!(refusal(|it| it.path = "stores".into()).contains("`stores`"));
        assert!(refusal(|it| it.path = "/a//b".into()).contains("`/a//b`"));
        assert!(refusal(|it| it.security_token = "x".repeat(2000)).contains("1024 bytes"));
    }
}
