//! The kinds of fault.

use std::{fmt, str::FromStr};

use serde::Serialize;

use crate::{UnknownName, find_name};

/// The name of an [`Effect`](crate::Effect), without its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Traffic stops, silently.
    Partition,
    /// Traffic is delayed.
    Latency,
    /// A share of packets needs retransmission.
    PacketLoss,
    /// Open connections are reset, once.
    ConnectionReset,
    /// Processes die, and start again at the end.
    Crash,
    /// Processes shut down cleanly, and start again at the end.
    Stop,
    /// Processes stand still.
    Pause,
    /// Hosts go dark, and lose what they had not synced.
    PowerLoss,
    /// Disk operations are delayed.
    SlowDisk,
    /// Appends fail part-way.
    DiskFull,
    /// Syncs, and sometimes other disk operations, fail.
    DiskError,
    /// Clocks step and drift.
    ClockSkew,
    /// Hosts go dark, and come back with empty disks.
    DiskWipe,
    /// A bit of synced data flips in each data directory, once.
    BitRot,
    /// A synced file loses its tail in each data directory, once.
    FileTruncate,
    /// Hosts restart with another cluster's disk, and get their own back at the end.
    ForeignDisk,
    /// Processes may open only so many more files and sockets, and idle clients crowd their ports.
    DescriptorLimit,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Partition,
        Self::Latency,
        Self::PacketLoss,
        Self::ConnectionReset,
        Self::Crash,
        Self::Stop,
        Self::Pause,
        Self::PowerLoss,
        Self::SlowDisk,
        Self::DiskFull,
        Self::DiskError,
        Self::ClockSkew,
        Self::DiskWipe,
        Self::BitRot,
        Self::FileTruncate,
        Self::ForeignDisk,
        Self::DescriptorLimit,
    ];

    /// The name in scenario files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Partition => "partition",
            Self::Latency => "latency",
            Self::PacketLoss => "packet-loss",
            Self::ConnectionReset => "connection-reset",
            Self::Crash => "crash",
            Self::Stop => "stop",
            Self::Pause => "pause",
            Self::PowerLoss => "power-loss",
            Self::SlowDisk => "slow-disk",
            Self::DiskFull => "disk-full",
            Self::DiskError => "disk-error",
            Self::ClockSkew => "clock-skew",
            Self::DiskWipe => "disk-wipe",
            Self::BitRot => "bit-rot",
            Self::FileTruncate => "file-truncate",
            Self::ForeignDisk => "foreign-disk",
            Self::DescriptorLimit => "descriptor-limit",
        }
    }

    fn reach(self) -> Reach {
        match self {
            Self::Partition | Self::Latency | Self::PacketLoss | Self::ConnectionReset => {
                Reach::Links
            }
            Self::Crash | Self::Stop | Self::Pause | Self::DescriptorLimit => Reach::Process,
            Self::PowerLoss
            | Self::SlowDisk
            | Self::DiskFull
            | Self::DiskError
            | Self::ClockSkew => Reach::Host,
            Self::DiskWipe | Self::BitRot | Self::FileTruncate | Self::ForeignDisk => {
                Reach::SyncedData
            }
        }
    }

    /// Whether it acts on the links between its targets and others.
    pub fn is_network(self) -> bool {
        self.reach() == Reach::Links
    }

    /// Whether it reaches the whole host of a process that it targets.
    pub(crate) fn is_host_wide(self) -> bool {
        matches!(self.reach(), Reach::Host | Reach::SyncedData)
    }

    /// Whether it takes away data that was synced.
    pub fn is_destructive(self) -> bool {
        self.reach() == Reach::SyncedData
    }

    /// Whether it does nothing to a system that keeps no files, beyond what a crash does.
    pub fn acts_on_disks_alone(self) -> bool {
        self.is_destructive() || matches!(self, Self::SlowDisk | Self::DiskFull | Self::DiskError)
    }

    /// Whether it happens once, and so has no length.
    pub fn is_instant(self) -> bool {
        matches!(
            self,
            Self::ConnectionReset | Self::BitRot | Self::FileTruncate
        )
    }

    /// Whether it ends the processes that it hits.
    pub fn ends_processes(self) -> bool {
        matches!(
            self,
            Self::Crash | Self::Stop | Self::PowerLoss | Self::DiskWipe | Self::ForeignDisk
        )
    }
}

/// What a kind acts on.
#[derive(PartialEq, Eq)]
enum Reach {
    Links,
    Process,
    Host,
    SyncedData,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        // Jepsen's word for it.
        if text.trim().eq_ignore_ascii_case("kill") {
            return Ok(Self::Crash);
        }
        find_name(
            "fault kind",
            text,
            Self::ALL.iter().map(|it| (it.name(), *it)),
        )
    }
}
