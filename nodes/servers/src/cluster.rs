//! A cluster on loopback: which process has which ports and files.

use std::{
    fmt,
    fs::File,
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use caplab_agent::{Allow, Control, Operator};
use caplab_broker::{Access, Connector, Console, Protocol};
use caplab_coordinator::{Config, Member};
use caplab_env::{Address, real};
use caplab_kv::{leaderless, primary};
use serde::Serialize;

use crate::{
    ActiveMqXml, AgentToml, AnalyticsToml, Error, KvToml, Launch, ServerProperties, ZooCfg, serve,
    server_properties::brokers_known_to,
};

/// The most hosts in a cluster.
const HOST_LIMIT: u16 = 15;
/// How far one host's ports lie above those of the host before.
const PORT_STRIDE: u16 = 10;

/// What a server process runs. Roles are started in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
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
    pub fn name(self) -> &'static str {
        match self {
            Self::Coordinator => "coordinator",
            Self::Broker => "broker",
            Self::Kv => "kv",
            Self::Stream => "stream",
            Self::Agent => "agent",
            Self::Analytics => "analytics",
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
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL
            .iter()
            .find(|role| role.name().eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|role| role.name()).collect();
            format!("the roles are {}", names.join(", "))
        })
    }
}

/// A port that every host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Port {
    /// The coordinator's clients.
    Coordinator,
    /// A coordinator's followers.
    Quorum,
    /// The coordinators' election.
    Election,
    /// The broker's STOMP clients.
    Stomp,
    /// The broker's OpenWire clients.
    OpenWire,
    /// The broker's web console.
    Console,
    /// The broker's store.
    Replication,
    /// The key-value service's clients.
    Kv,
    /// Its store, or its leaderless peers.
    KvPeer,
    /// The stream's clients and brokers.
    Stream,
}

impl Port {
    /// Its number in the original system.
    fn usual(self) -> u16 {
        match self {
            Self::Coordinator => 2181,
            Self::Quorum => 2888,
            Self::Election => 3888,
            Self::Stomp => 61613,
            Self::OpenWire => 61616,
            Self::Console => 8161,
            Self::Replication => 61619,
            Self::Kv => 6379,
            Self::KvPeer => 16379,
            Self::Stream => 9092,
        }
    }
}

/// The layout of a cluster on 127.0.0.1, under one directory that it keeps locked.
#[derive(Debug)]
pub struct Cluster {
    directory: PathBuf,
    hosts: u16,
    base_port: Option<u16>,
    kv_is_leaderless: bool,
    allow: Allow,
    analytics: Option<caplab_analytics::Config>,
    _lock: File,
}

impl Cluster {
    /// Claims `directory` for `hosts` hosts. Each has ten ports from `base_port` on; without
    /// that, host 1 has the originals' ports and each further host's are ten higher.
    pub fn open(directory: &Path, hosts: u16, base_port: Option<u16>) -> Result<Self, Error> {
        if !(1..=HOST_LIMIT).contains(&hosts) {
            return Err(Error::Usage(format!(
                "a cluster has 1 to {HOST_LIMIT} hosts"
            )));
        }
        let highest = u16::MAX - hosts * PORT_STRIDE;
        if base_port.is_some_and(|port| !(1..=highest).contains(&port)) {
            return Err(Error::Usage(format!(
                "the base port must be from 1 to {highest}"
            )));
        }
        let directory = std::path::absolute(directory).map_err(Error::io("find", directory))?;
        let cluster = Self {
            _lock: serve::lock(&directory)?,
            directory,
            hosts,
            base_port,
            kv_is_leaderless: false,
            allow: Allow::default(),
            analytics: None,
        };
        cluster.keep_size()?;
        Ok(cluster)
    }

    /// Quorums of a different size need not overlap the old ones, and could forget what they held.
    fn keep_size(&self) -> Result<(), Error> {
        let path = self.directory.join("hosts");
        if !path.exists() {
            return write(&path, &format!("{}\n", self.hosts));
        }
        let before = std::fs::read_to_string(&path).map_err(Error::io("read", &path))?;
        let (before, directory) = (before.trim(), self.directory.display());
        if before != self.hosts.to_string() {
            return Err(Error::Usage(format!(
                "{directory} holds a cluster of {before} hosts; give --hosts {before}, or another --dir"
            )));
        }
        Ok(())
    }

    /// Runs the key-value service without a primary.
    pub fn use_leaderless_kv(&mut self) {
        self.kv_is_leaderless = true;
    }

    /// Sets what centrally set flows may touch, besides the cluster's own folder `files`.
    pub fn allow_agents(&mut self, allow: Allow) {
        self.allow = allow;
    }

    /// Readies the cluster for workers with this `window`, and gives each a partition of new topics.
    pub fn use_analytics(&mut self, window: Duration) -> Result<(), Error> {
        if self.kv_is_leaderless {
            return Err(Error::Usage(
                "analytics needs the key-value service in primary mode".into(),
            ));
        }
        let mut config = self.analytics_config();
        config.window = window;
        if let Some((setting, demand)) = config.flaw() {
            return Err(Error::Usage(format!("the {setting} must be {demand}")));
        }
        self.analytics = Some(config);
        Ok(())
    }

    fn analytics_config(&self) -> caplab_analytics::Config {
        let all = |port| self.hosts().map(|it| self.address(it, port)).collect();
        let usual = || caplab_analytics::Config::new(all(Port::Stream), all(Port::Kv));
        self.analytics.clone().unwrap_or_else(usual)
    }

    /// The hosts' numbers, from 1.
    pub fn hosts(&self) -> impl Iterator<Item = u16> + use<> {
        1..=self.hosts
    }

    /// Where `host` listens on `port`.
    pub fn address(&self, host: u16, port: Port) -> Address {
        let first = self
            .base_port
            .map_or(port.usual(), |base| base + port as u16);
        Address::new("127.0.0.1", first + (host - 1) * PORT_STRIDE)
    }

    /// Writes the files of one process, which `caplabd` is to run.
    pub fn prepare(&self, role: Role, host: u16, caplabd: &Path) -> Result<Launch, Error> {
        let name = format!("{role}-{host}");
        let home = self.directory.join(&name);
        let data = home.join("data");
        std::fs::create_dir_all(&data).map_err(Error::io("create", &data))?;
        let (file, text, ports): (_, _, &[_]) = match role {
            Role::Coordinator => {
                write(&data.join("myid"), &format!("{host}\n"))?;
                (
                    "zoo.cfg",
                    self.zoo_cfg(host, &data)?,
                    &[("client", Port::Coordinator)],
                )
            }
            Role::Broker => (
                "activemq.xml",
                self.activemq_xml(host, &data)?,
                &[
                    ("stomp", Port::Stomp),
                    ("openwire", Port::OpenWire),
                    ("console", Port::Console),
                ],
            ),
            Role::Kv => (
                "kv.toml",
                self.kv_toml(host, &data)?,
                &[("client", Port::Kv)],
            ),
            Role::Stream => (
                "server.properties",
                self.server_properties(host, &data)?,
                &[("client", Port::Stream)],
            ),
            Role::Agent => ("agent.toml", self.agent_toml(&name, &data)?, &[]),
            Role::Analytics => (
                "analytics.toml",
                AnalyticsToml::write(&self.analytics_config()),
                &[],
            ),
        };
        let config = home.join(file);
        write(&config, &text)?;
        Ok(Launch {
            name,
            role,
            command: [utf8(caplabd)?, role.name(), "--config", utf8(&config)?]
                .map(String::from)
                .into(),
            listen: ports
                .iter()
                .map(|&(name, port)| (name, self.address(host, port)))
                .collect(),
            log: home.join("log"),
        })
    }

    fn zoo_cfg(&self, host: u16, data: &Path) -> Result<String, Error> {
        let mut config = Config::new(self.address(host, Port::Coordinator), data);
        // Every client comes from the one loopback address.
        config.max_connections_per_address = 0;
        for peer in self.hosts() {
            let [quorum, election] =
                [Port::Quorum, Port::Election].map(|it| self.address(peer, it));
            config
                .members
                .push(Member::new(peer as u8, quorum, election));
        }
        ZooCfg::write(&config)
    }

    fn activemq_xml(&self, host: u16, data: &Path) -> Result<String, Error> {
        let coordinators = self
            .hosts()
            .map(|it| self.address(it, Port::Coordinator))
            .collect();
        let mut store =
            caplab_store::Config::new(data, self.address(host, Port::Replication), coordinators);
        (store.replicas, store.path) = (self.hosts.into(), "/activemq/leveldb-stores".into());
        let mut config = caplab_broker::Config::new(store);
        config.name = format!("broker-{host}");
        let ports = [
            (Protocol::OpenWire, Port::OpenWire),
            (Protocol::Stomp, Port::Stomp),
        ];
        config.connectors = ports
            .map(|(protocol, port)| Connector::new(protocol, self.address(host, port)))
            .into();
        config.console = Some(Console::new(
            self.address(host, Port::Console),
            Access::default(),
        ));
        ActiveMqXml::write(&config)
    }

    fn kv_toml(&self, host: u16, data: &Path) -> Result<String, Error> {
        let all = |port| self.hosts().map(|it| self.address(it, port)).collect();
        let [listen, bind] = [Port::Kv, Port::KvPeer].map(|port| self.address(host, port));
        if self.kv_is_leaderless {
            let node = leaderless::Config::new(host.into(), all(Port::KvPeer), listen, data.into());
            return KvToml::Leaderless(node).write();
        }
        let mut store = caplab_store::Config::new(data, bind, all(Port::Coordinator));
        (store.replicas, store.path) = (self.hosts.into(), "/kv".to_owned());
        KvToml::Primary(primary::Config::new(listen, store)).write()
    }

    fn server_properties(&self, host: u16, data: &Path) -> Result<String, Error> {
        let coordinators = self.hosts().map(|it| self.address(it, Port::Coordinator));
        let listen = self.address(host, Port::Stream);
        let mut config =
            caplab_stream::Config::new(host.into(), data, listen, coordinators.collect());
        // Named, so that no topic is made before its brokers are there.
        config.groups.replicas = self.hosts.min(3).into();
        config.replicas = Some(config.groups.replicas);
        if self.analytics.is_some() {
            config.partitions = self.hosts.into();
        }
        // Short, but not zero: kafka-python can hang if its first join ends before it has metadata.
        config.groups.initial_delay = Duration::from_millis(500);
        ServerProperties::write(&config)
    }

    fn control(&self) -> Control {
        Control::new(
            self.hosts()
                .map(|it| self.address(it, Port::Coordinator))
                .collect(),
        )
    }

    fn agent_toml(&self, name: &str, data: &Path) -> Result<String, Error> {
        let files = self.directory.join("files");
        std::fs::create_dir_all(&files).map_err(Error::io("create", &files))?;
        let files = files.canonicalize().map_err(Error::io("find", &files))?;
        let mut config = caplab_agent::Config::new(name, data);
        (config.control, config.allow) = (Some(self.control()), self.allow.clone());
        config.allow.read.push(files.clone());
        config.allow.write.push(files);
        AgentToml::write(&config)
    }

    fn agents_are_alive(&self) -> bool {
        let control = self.control();
        let table = async move |env| {
            let mut operator = Operator::new(&env, control);
            let table = operator.table().await;
            operator.close().await;
            table.ok()
        };
        // On a thread of its own, since the caller may be in a runtime.
        let rows = std::thread::spawn(|| real::run(table).ok()?).join();
        let rows = rows.ok().flatten().unwrap_or_default();
        let is_alive = |name: String| rows.iter().any(|row| row.agent == name && row.agent_alive);
        self.hosts()
            .all(|host| is_alive(format!("{}-{host}", Role::Agent)))
    }

    /// Whether clients of `role` would be served now.
    pub fn serves(&self, role: Role) -> bool {
        match role {
            Role::Coordinator => self
                .hosts()
                .all(|host| self.answers(host, Port::Coordinator, "srvr", "Mode: ")),
            Role::Broker => {
                let says = |host, word| {
                    self.answers(host, Port::Console, "GET /health HTTP/1.0\r\n\r\n", word)
                };
                self.hosts().all(|host| says(host, "200 OK"))
                    && self.hosts().any(|host| says(host, "\nmaster"))
            }
            Role::Kv => {
                let is = |host, role| self.answers(host, Port::Kv, "INFO\r\nQUIT\r\n", role);
                let roles = ["role:peer", "role:follower", "role:leader"];
                self.hosts()
                    .all(|host| roles.iter().any(|role| is(host, role)))
                    && (self.kv_is_leaderless || self.hosts().any(|host| is(host, "role:leader")))
            }
            Role::Agent => self.agents_are_alive(),
            Role::Analytics => {
                // The first worker to take a partition writes this.
                let config = self.analytics_config();
                let key = caplab_analytics::Keys::new(&config.name).catalog();
                let request = format!("GET {key}\r\nQUIT\r\n");
                let window = format!("\"window_s\":{},", config.window.as_secs());
                self.hosts()
                    .any(|host| self.answers(host, Port::Kv, &request, &window))
            }
            Role::Stream => self.hosts().all(|host| {
                brokers_known_to(&self.address(host, Port::Stream)) == Some(self.hosts.into())
            }),
        }
    }

    /// Whether the reply to `request`, up to the server's close, holds `expected`.
    fn answers(&self, host: u16, port: Port, request: &str, expected: &str) -> bool {
        let ask = || {
            let mut stream = TcpStream::connect(self.address(host, port).to_string())?;
            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
            stream.write_all(request.as_bytes())?;
            std::io::read_to_string(stream.take(1 << 16))
        };
        ask().is_ok_and(|reply| reply.contains(expected))
    }
}

fn write(path: &Path, text: &str) -> Result<(), Error> {
    std::fs::write(path, text).map_err(Error::io("write", path))
}

pub(crate) fn utf8(path: &Path) -> Result<&str, Error> {
    path.to_str()
        .ok_or_else(|| Error::Usage(format!("the path {} is not UTF-8", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_its_number_of_hosts() {
        let directory = tempfile::tempdir().unwrap();
        drop(Cluster::open(directory.path(), 3, None).unwrap());
        let error = Cluster::open(directory.path(), 5, None).unwrap_err();
        assert!(error.to_string().contains("--hosts 3"), "{error}");
    }

    #[test]
    fn ports_stay_in_range() {
        let directory = tempfile::tempdir().unwrap();
        assert!(Cluster::open(directory.path(), 3, Some(65_520)).is_err());
        let cluster = Cluster::open(directory.path(), 3, Some(20_000)).unwrap();
        assert_eq!(cluster.address(3, Port::Quorum).port(), 20_021);
    }
}
