//! Whom a fault hits.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{UnknownName, find_name};

/// Processes or hosts, named outright or by what they are when the fault starts. A host stands
/// for its processes and the clients beside it. Hosts count from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// `all`: every host.
    All,
    /// `clients`: every client, and no server.
    Clients,
    /// `host-2`.
    Host(usize),
    /// `region:west`: every host of a region.
    Region(String),
    /// `broker-2`: a service's process on one host.
    Process(String, usize),
    /// `broker:leader`: a service's processes of some rank.
    Ranked(String, Rank),
    /// `broker:leader:host`: their hosts.
    RankedHost(String, Rank),
    /// `trigger`: the process whose event started the fault.
    Trigger,
    /// `trigger:host`: its host.
    TriggerHost,
}

/// Which of a service's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rank {
    /// The one that leads in the highest epoch.
    Leader,
    /// The follower on the lowest-numbered host.
    Follower,
    /// Every running process but the leader.
    Followers,
    /// All of them.
    All,
}

impl Rank {
    const ALL: [Self; 4] = [Self::Leader, Self::Follower, Self::Followers, Self::All];

    fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Followers => "followers",
            Self::All => "all",
        }
    }
}

impl Target {
    /// Reads a target of a cluster of `hosts` that each run `services`.
    pub fn parse(text: &str, hosts: usize, services: &[&str]) -> Result<Self, UnknownName> {
        let mut valid = vec![Self::All, Self::Clients];
        valid.extend((1..=hosts).map(Self::Host));
        for &service in services {
            valid.extend((1..=hosts).map(|host| Self::Process(service.into(), host)));
            for rank in Rank::ALL {
                valid.push(Self::Ranked(service.into(), rank));
                valid.push(Self::RankedHost(service.into(), rank));
            }
        }
        valid.extend([Self::Trigger, Self::TriggerHost]);
        find_name(
            "target",
            text,
            valid.into_iter().map(|it| (it.to_string(), it)),
        )
    }

    /// Whether what it stands for depends on what happens in the run.
    pub fn is_by_role(&self) -> bool {
        match self {
            Self::Ranked(_, rank) | Self::RankedHost(_, rank) => *rank != Rank::All,
            _ => self.needs_cue(),
        }
    }

    /// Whether it has a meaning only in a fault that starts on an event.
    pub fn needs_cue(&self) -> bool {
        matches!(self, Self::Trigger | Self::TriggerHost)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => out.write_str("all"),
            Self::Clients => out.write_str("clients"),
            Self::Host(host) => write!(out, "host-{host}"),
            Self::Region(name) => write!(out, "region:{name}"),
            Self::Process(service, host) => write!(out, "{service}-{host}"),
            Self::Ranked(service, rank) => write!(out, "{service}:{}", rank.name()),
            Self::RankedHost(service, rank) => write!(out, "{service}:{}:host", rank.name()),
            Self::Trigger => out.write_str("trigger"),
            Self::TriggerHost => out.write_str("trigger:host"),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
