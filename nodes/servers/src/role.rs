//! The systems that a server process can run.

use std::{fmt, path::Path, str::FromStr};

use caplab_settings::{UnknownName, find_name};
use serde::Serialize;

use crate::{ActiveMqXml, AgentToml, AnalyticsToml, Error, KvToml, ServerProperties, ZooCfg};

/// What a server process runs. Roles are started in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The ZooKeeper-style coordinator.
    Coordinator,
    /// The ActiveMQ-style broker.
    Broker,
    /// The key-value service.
    Kv,
    /// The Kafka-style stream.
    Stream,
    /// The Flume-style agent.
    Agent,
    /// The worker that counts events.
    Analytics,
}

impl Role {
    const ALL: &[Self] = &[
        Self::Coordinator,
        Self::Broker,
        Self::Kv,
        Self::Stream,
        Self::Agent,
        Self::Analytics,
    ];

    /// Its subcommand of `caplabd`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Coordinator => "coordinator",
            Self::Broker => "broker",
            Self::Kv => "kv",
            Self::Stream => "stream",
            Self::Agent => "agent",
            Self::Analytics => "analytics",
        }
    }

    /// Runs it as this process, from the file `config`, until it fails or is told to stop.
    pub fn serve(self, config: &Path) -> Result<(), Error> {
        match self {
            Self::Coordinator => ZooCfg::read(config)?.logged().serve(),
            Self::Broker => ActiveMqXml::read(config)?.logged().serve(),
            Self::Kv => KvToml::read(config)?.logged().serve(),
            Self::Stream => ServerProperties::read(config)?.logged().serve(),
            Self::Agent => AgentToml::read(config)?.logged().serve(),
            Self::Analytics => AnalyticsToml::read(config)?.serve(),
        }
    }

    /// The roles that must run beside it.
    pub fn needs(self) -> &'static [Self] {
        match self {
            Self::Analytics => &[Self::Coordinator, Self::Kv, Self::Stream],
            _ => &[Self::Coordinator],
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Role {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        find_name(
            "role",
            text,
            Self::ALL.iter().map(|role| (role.name(), *role)),
        )
    }
}
