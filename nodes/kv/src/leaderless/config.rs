//! A leaderless node's settings.

use std::{fmt, path::PathBuf, time::Duration};

use caplab_env::{Address, Probe};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    message::Layout,
    ring::{NodeId, PARTITIONS, Ring},
};
use crate::{Error, instruments};

const DAY: Duration = Duration::from_secs(24 * 3_600);

/// How replicas tell which of two writes is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Versions {
    /// The later reading of a wall clock wins.
    WallClock,
    /// A write first reads a quorum, and takes the next counter. The greater counter wins.
    Logical,
    /// A write replaces only what its client had read. Concurrent writes stay, as siblings.
    Vector,
}

impl Versions {
    /// Each value, with its name in settings.
    pub const NAMES: &[(&str, Self)] = &[
        ("wall-clock", Self::WallClock),
        ("logical", Self::Logical),
        ("vector", Self::Vector),
    ];
}

impl fmt::Display for Versions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(Self::NAMES[*self as usize].0)
    }
}

/// What a read does about the stale copies that it meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadRepair {
    /// Nothing.
    Off,
    /// It answers, and then updates them.
    Background,
    /// It answers only once `w` replicas hold its result.
    Blocking,
}

impl ReadRepair {
    /// Each value, with its name in settings.
    pub const NAMES: &[(&str, Self)] = &[
        ("off", Self::Off),
        ("background", Self::Background),
        ("blocking", Self::Blocking),
    ];
}

/// A leaderless node's settings. Every node must have the same `members`, `n` and `versions`.
#[derive(Clone, Debug)]
pub struct Config {
    /// This node's place in `members`, from 1.
    pub id: usize,
    /// Where each node's peers reach it.
    pub members: Vec<Address>,
    /// Where it listens for peers, if not at its address in `members`.
    pub bind: Option<Address>,
    /// Where it listens for clients.
    pub listen: Address,
    /// Whether it takes clients on 127.0.0.1 as well.
    pub also_on_loopback: bool,
    /// Its data directory.
    pub directory: PathBuf,
    /// The owners of each key.
    pub n: usize,
    /// The replicas that a read waits for.
    pub r: usize,
    /// The replicas that a write waits for.
    pub w: usize,
    /// Whether other nodes stand in for owners that do not answer.
    pub sloppy: bool,
    /// How writes are ordered.
    pub versions: Versions,
    /// What a read does about stale copies.
    pub read_repair: ReadRepair,
    /// How long a delete is remembered, in running time. It must be longer than any replica's
    /// absence.
    pub tombstone_grace: Duration,
    /// How often the node compares its data with one peer's, and tries to hand hints over.
    pub anti_entropy: Duration,
    /// How long a replica may be silent before others are tried.
    pub patience: Duration,
    /// How long a command may wait for its quorums.
    pub timeout: Duration,
    /// The most client connections.
    pub max_clients: usize,
    /// The size of a journal segment.
    pub segment_bytes: u64,
    /// About the most data in one step of anti-entropy, handoff or compaction.
    pub batch_bytes: usize,
}

impl Config {
    /// Three owners where there are that many nodes, strict majorities, logical versions and
    /// blocking read repair: linearizable reads and writes.
    pub fn new(id: usize, members: Vec<Address>, listen: Address, directory: PathBuf) -> Self {
        let n = members.len().min(3);
        Self {
            id,
            members,
            bind: None,
            listen,
            also_on_loopback: false,
            directory,
            n,
            r: n / 2 + 1,
            w: n / 2 + 1,
            sloppy: false,
            versions: Versions::Logical,
            read_repair: ReadRepair::Blocking,
            tombstone_grace: 10 * DAY,
            anti_entropy: Duration::from_secs(1),
            patience: Duration::from_millis(250),
            timeout: Duration::from_secs(2),
            max_clients: 1000,
            segment_bytes: 32 << 20,
            batch_bytes: 256 << 10,
        }
    }

    /// Refuses settings that no cluster can run with.
    pub fn validate(&self) -> Result<(), Error> {
        let (nodes, n) = (self.members.len(), self.n);
        for (name, value, most, what) in [
            ("the number of members", nodes, PARTITIONS, "partitions"),
            ("id", self.id, nodes, "members"),
            ("n", n, nodes, "members"),
            ("r", self.r, n, "owners (n)"),
            ("w", self.w, n, "owners (n)"),
        ] {
            if !(1..=most).contains(&value) {
                return Err(Error::Config(format!(
                    "{name} is {value}, but must be from 1 to {most}, the number of {what}"
                )));
            }
        }
        let mut members = self.members.iter().enumerate();
        if let Some((_, twice)) = members.find(|(at, it)| self.members[..*at].contains(it)) {
            return Err(Error::Config(format!("{twice} is in members twice")));
        }
        if self.anti_entropy.min(self.patience) < Duration::from_millis(1) {
            let cause = "anti_entropy and patience must be at least 1ms";
            return Err(Error::Config(cause.to_owned()));
        }
        Ok(())
    }

    /// Whether every read's quorum has a replica in common with every write's.
    pub fn quorums_overlap(&self) -> bool {
        !self.has_stand_ins() && self.r + self.w > self.n
    }

    /// The members, itself included, that must share a starting node's identity before it serves.
    /// Fewer nodes than this with another cluster's directories never do.
    ///
    /// It is the larger quorum, so a node waits for no more peers than its commands would.
    pub fn witnesses(&self) -> usize {
        let least = if self.quorums_overlap() { 2 } else { 1 };
        (self.r.max(self.w).max(least)).min(self.members.len() / 2 + 1)
    }

    /// The rare paths that these settings can reach within a day. The journal has its own.
    pub fn probes(&self) -> Vec<&'static Probe> {
        let probes = [
            (&instruments::COMPACTED, true),
            (&instruments::ANTI_ENTROPY, self.n > 1),
            (&instruments::STAND_IN, self.has_stand_ins()),
            (&instruments::HANDED_OFF, self.has_stand_ins()),
            (&instruments::STAND_IN_PEEKED, self.has_stand_ins()),
            (&instruments::CLOCK_LEAPT, true),
            (&instruments::BACKLOG_DROPPED, self.members.len() > 1),
            (
                &instruments::READ_REPAIR,
                self.read_repair != ReadRepair::Off,
            ),
            (
                &instruments::WRITE_BACK,
                self.read_repair == ReadRepair::Blocking,
            ),
            (&instruments::SIBLINGS, self.versions == Versions::Vector),
            (&instruments::PURGED, self.tombstone_grace < DAY),
            (&instruments::REFILLED, self.quorums_overlap() && self.w > 1),
        ];
        let reachable = probes.into_iter().filter(|(_, is_reachable)| *is_reachable);
        reachable.map(|(probe, _)| probe).collect()
    }

    pub(super) fn has_stand_ins(&self) -> bool {
        self.sloppy && self.members.len() > self.n
    }

    pub(super) fn me(&self) -> NodeId {
        (self.id - 1) as NodeId
    }

    pub(super) fn peer_address(&self) -> &Address {
        self.bind.as_ref().unwrap_or(&self.members[self.id - 1])
    }

    pub(super) fn members_digest(&self) -> u64 {
        let members = self.members.iter().map(Address::to_string);
        members.fold(0, |digest, it| xxh3_64_with_seed(it.as_bytes(), digest))
    }

    pub(super) fn ring(&self) -> Ring {
        let (nodes, n) = (self.members.len(), self.n);
        Ring { nodes, n }
    }

    pub(super) fn layout(&self) -> Layout {
        Layout {
            nodes: self.members.len(),
            n: self.n,
            versions: self.versions,
        }
    }
}
