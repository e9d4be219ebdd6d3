//! The four-letter words: plain-text questions that take the place of a handshake.

use std::collections::BTreeMap;

use caplab_env::ConnectionId;

use super::{connection::Connection, traffic::Traffic};
use crate::{Config, database::Database};

/// Clients choose features by the number in front, so it names the protocol that we speak.
const VERSION: &str = concat!("3.8.0-caplab-", env!("CARGO_PKG_VERSION"));

/// The server's place in its ensemble.
#[derive(Clone, Copy, Default)]
pub(super) struct Overview {
    pub(super) serving: bool,
    /// For a leader: how many followers are connected, and how many are in step.
    pub(super) followers: Option<(usize, usize)>,
}

/// As a length, four letters would be far over any limit, so they cannot begin a handshake.
pub(super) fn recognise(input: &[u8]) -> Option<[u8; 4]> {
    input
        .first_chunk()
        .copied()
        .filter(|word: &[u8; 4]| word.iter().all(u8::is_ascii_lowercase))
}

/// What the answers are made from.
pub(super) struct Report<'a> {
    pub(super) overview: Overview,
    pub(super) config: &'a Config,
    pub(super) database: &'a Database,
    pub(super) connections: &'a BTreeMap<ConnectionId, Connection>,
    pub(super) watches: usize,
    pub(super) outstanding: usize,
    pub(super) traffic: &'a Traffic,
}

impl Report<'_> {
    pub(super) fn answer(&self, word: [u8; 4]) -> String {
        let lacks = |words: &Vec<String>| words.iter().all(|it| it.as_bytes() != word);
        match &word {
            // ZooKeeper always allows `srvr`, which its own scripts ask.
            _ if &word != b"srvr" && self.config.words.as_ref().is_some_and(lacks) => format!(
                "{} is not executed because it is not in the whitelist.\n",
                word.escape_ascii()
            ),
            b"ruok" => "imok".into(),
            b"envi" => format!("Environment:\nzookeeper.version={VERSION}\n"),
            b"isro" => if self.overview.serving { "rw" } else { "null" }.into(),
            b"srvr" | b"stat" | b"mntr" if !self.overview.serving => {
                "This ZooKeeper instance is not currently serving requests\n".into()
            }
            b"srvr" => self.summary(""),
            b"stat" => self.summary(&self.clients()),
            b"mntr" => self.metrics(),
            _ => format!("{} is unimplemented\n", word.escape_ascii()),
        }
    }

    fn mode(&self) -> &'static str {
        match self.overview.followers {
            _ if self.config.is_standalone() => "standalone",
            Some(_) => "leader",
            None => "follower",
        }
    }

    fn clients(&self) -> String {
        let line = |it: &Connection| {
            format!(
                " /{}[1](queued={},recved={})\n",
                it.peer,
                it.queued(),
                it.received
            )
        };
        format!(
            "Clients:\n{}\n",
            self.connections.values().map(line).collect::<String>()
        )
    }

    fn summary(&self, clients: &str) -> String {
        format!(
            "Zookeeper version: {VERSION}\n{clients}Latency min/avg/max: {}\nReceived: {}\nSent: {}\n\
             Connections: {}\nOutstanding: {}\nZxid: {:#x}\nMode: {}\nNode count: {}\n",
            self.traffic.latency().join("/"),
            self.traffic.received,
            self.traffic.sent,
            self.connections.len(),
            self.outstanding,
            self.database.zxid(),
            self.mode(),
            self.database.node_count(),
        )
    }

    fn metrics(&self) -> String {
        let mut counts = vec![
            ("packets_received", self.traffic.received as usize),
            ("packets_sent", self.traffic.sent as usize),
            ("num_alive_connections", self.connections.len()),
            ("outstanding_requests", self.outstanding),
            ("znode_count", self.database.node_count()),
            ("watch_count", self.watches),
            ("ephemerals_count", self.database.ephemeral_count()),
            ("global_sessions", self.database.sessions().len()),
        ];
        if let Some((connected, synced)) = self
            .overview
            .followers
            .filter(|_| !self.config.is_standalone())
        {
            counts.extend([("learners", connected), ("synced_followers", synced)]);
        }
        let lines: String = counts
            .iter()
            .map(|(name, count)| format!("zk_{name}\t{count}\n"))
            .collect();
        let [least, mean, most] = self.traffic.latency();
        format!(
            "zk_version\t{VERSION}\nzk_server_state\t{}\nzk_avg_latency\t{mean}\n\
             zk_max_latency\t{most}\nzk_min_latency\t{least}\n{lines}",
            self.mode()
        )
    }
}
