//! A server's settings. Where ZooKeeper has the same one, its name follows in brackets.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use caplab_env::Address;

use crate::wire::DEFAULT_FRAME_LIMIT;

/// A server's number within its ensemble, from 1 (`myid`).
pub type ServerId = u8;

/// One server of an ensemble (`server.N`).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its number.
    pub id: ServerId,
    /// Where its followers connect.
    pub quorum: Address,
    /// Where servers that look for a leader ask it.
    pub election: Address,
    /// Where its clients connect, if `/zookeeper/config` is to say so.
    pub client: Option<Address>,
}

impl Member {
    /// A member with these fields.
    pub fn new(id: ServerId, quorum: Address, election: Address) -> Self {
        Self {
            id,
            quorum,
            election,
            client: None,
        }
    }
}

/// How one server runs.
#[derive(Clone, Debug)]
pub struct Config {
    /// Which of the members this is.
    pub id: ServerId,
    /// The whole ensemble. With fewer than two members the server is standalone.
    pub members: Vec<Member>,
    /// Where clients connect (`clientPortAddress`, `clientPort`).
    pub client_address: Address,
    /// Whether clients can also connect to that port on loopback.
    pub client_loopback: bool,
    /// Whether the peer ports listen on every interface, and not only on this member's host
    /// (`quorumListenOnAllIPs`).
    pub peers_everywhere: bool,
    /// Where the log and the snapshot are kept (`dataDir`).
    pub data_directory: PathBuf,
    /// The unit of all timeouts (`tickTime`).
    pub tick_time: Duration,
    /// The ticks that a follower may take to connect and catch up (`initLimit`).
    pub init_limit: u32,
    /// The ticks that a leader or follower may be silent or stalled (`syncLimit`).
    pub sync_limit: u32,
    /// The shortest session timeout granted; by default 2 ticks (`minSessionTimeout`).
    pub min_session_timeout: Option<Duration>,
    /// The longest session timeout granted; by default 20 ticks (`maxSessionTimeout`).
    pub max_session_timeout: Option<Duration>,
    /// How often emptied containers are deleted (`znode.container.checkIntervalMs`).
    pub container_interval: Duration,
    /// The most client connections (`maxCnxns`).
    pub max_connections: usize,
    /// The most client connections from one address, or 0 for no limit (`maxClientCnxns`).
    pub max_connections_per_address: usize,
    /// The four-letter words that are answered beside `srvr`; by default all
    /// (`4lw.commands.whitelist`).
    pub words: Option<Vec<String>>,
    /// The longest request, in bytes (`jute.maxbuffer`).
    pub max_frame: usize,
    /// A connection with this many bytes of waiting requests, or of unread replies, is not read.
    pub connection_buffer_bytes: usize,
    /// With this many bytes of its clients' writes uncommitted, the server takes no more.
    pub outstanding_bytes: usize,
    /// How many bytes of proposals a follower may have unacknowledged.
    pub window_bytes: u64,
    /// How many bytes of applied transactions stay in memory, to spare a follower a snapshot.
    pub diff_bytes: u64,
    /// A snapshot is due after this many transactions (`snapCount`), once they outweigh the last.
    pub snapshot_count: u64,
    /// A snapshot is also due after this many bytes of transactions (`snapSizeLimitInKb`).
    pub snapshot_bytes: u64,
    /// The size of the pieces in which a snapshot is sent, up to 1 MiB.
    pub chunk_bytes: usize,
    /// The size of the log's files.
    pub segment_bytes: u64,
}

impl Config {
    /// The most that [`max_frame`](Self::max_frame) may be.
    pub const MAX_FRAME: usize = 1 << 30;

    /// A standalone server with the defaults. Set `id` and `members` for an ensemble.
    pub fn new(client_address: Address, data_directory: impl Into<PathBuf>) -> Self {
        Self {
            id: 1,
            members: Vec::new(),
            client_address,
            client_loopback: false,
            peers_everywhere: false,
            data_directory: data_directory.into(),
            tick_time: Duration::from_secs(2),
            init_limit: 5,
            sync_limit: 2,
            min_session_timeout: None,
            max_session_timeout: None,
            container_interval: Duration::from_secs(60),
            max_connections: 10_000,
            max_connections_per_address: 60,
            words: None,
            max_frame: DEFAULT_FRAME_LIMIT,
            connection_buffer_bytes: 1 << 20,
            outstanding_bytes: 4 << 20,
            window_bytes: 4 << 20,
            diff_bytes: 4 << 20,
            snapshot_count: 100_000,
            snapshot_bytes: 64 << 20,
            chunk_bytes: 256 << 10,
            segment_bytes: 16 << 20,
        }
    }

    /// Says what is wrong, if a server cannot run with these settings.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let ids: BTreeSet<_> = self.members.iter().map(|member| member.id).collect();
        let (shortest, longest) = self.session_timeouts();
        let sizes = [
            self.connection_buffer_bytes,
            self.outstanding_bytes,
            self.window_bytes as usize,
        ];
        let mistake = if ids.len() < self.members.len() {
            "two servers of the ensemble have the same id".into()
        } else if !self.is_standalone() && !ids.contains(&self.id) {
            format!("this server's id, {}, is not in the ensemble", self.id)
        } else if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.tick_time)
        {
            "the tick time must be from 1 ms to 1 hour".into()
        } else if self.init_limit == 0 || self.sync_limit == 0 {
            "the init limit and the sync limit must be at least 1 tick".into()
        } else if shortest > longest || shortest.as_millis() == 0 {
            format!("no session timeout lies from {shortest:?} to {longest:?}")
        } else if !(1..=1 << 20).contains(&self.chunk_bytes) {
            "a snapshot's pieces must be from 1 byte to 1 MiB".into()
        } else if !(1 << 10..=Self::MAX_FRAME).contains(&self.max_frame) {
            "the longest request must be from 1 KiB to 1 GiB".into()
        } else if sizes.contains(&0) {
            "a buffer must hold at least 1 byte".into()
        } else {
            return Ok(());
        };
        Err(mistake)
    }

    pub(crate) fn is_standalone(&self) -> bool {
        self.members.len() < 2
    }

    pub(crate) fn ensemble_size(&self) -> usize {
        self.members.len().max(1)
    }

    pub(crate) fn member(&self, id: ServerId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// Where this server listens for its peers: nowhere, if it is standalone.
    pub fn peer_addresses(&self) -> Vec<Address> {
        let own = self.member(self.id).filter(|_| !self.is_standalone());
        let listed = own.into_iter().flat_map(|it| [&it.quorum, &it.election]);
        let bound = listed.map(|address| match self.peers_everywhere {
            true => Address::new("0.0.0.0", address.port()),
            false => address.clone(),
        });
        bound.collect()
    }

    /// What `/zookeeper/config` holds, in ZooKeeper's form. The version counts reconfigurations.
    pub(crate) fn published(&self) -> String {
        if self.is_standalone() {
            return String::new();
        }
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|member| member.id);
        let lines = members.into_iter().map(|member| {
            let (id, quorum, election) = (member.id, &member.quorum, member.election.port());
            let client = member.client.as_ref().map(|it| format!(";{it}"));
            let client = client.unwrap_or_default();
            format!("server.{id}={quorum}:{election}:participant{client}\n")
        });
        lines.collect::<String>() + "version=0"
    }

    /// The other members.
    pub(crate) fn peers(&self) -> impl Iterator<Item = ServerId> {
        let ids = self.members.iter().map(|member| member.id);
        ids.filter(|id| *id != self.id && !self.is_standalone())
    }

    pub(crate) fn init_timeout(&self) -> Duration {
        self.tick_time * self.init_limit
    }

    pub(crate) fn sync_timeout(&self) -> Duration {
        self.tick_time * self.sync_limit
    }

    /// How long a peer may take to answer while there is no leader.
    pub(crate) fn election_timeout(&self) -> Duration {
        self.tick_time.max(self.sync_timeout() / 2)
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.tick_time / 2
    }

    /// The shortest and the longest session timeouts that are granted.
    pub fn session_timeouts(&self) -> (Duration, Duration) {
        (
            self.min_session_timeout
                .unwrap_or(self.tick_time.saturating_mul(2)),
            self.max_session_timeout
                .unwrap_or(self.tick_time.saturating_mul(20)),
        )
    }
}
