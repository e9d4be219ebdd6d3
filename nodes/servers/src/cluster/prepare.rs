//! The configuration file of each process.

use std::{path::Path, time::Duration};

use caplab_broker::{Access, Connector, Console, Protocol};
use caplab_coordinator::{Config, Member};
use caplab_kv::{leaderless, primary};

use super::{Cluster, Launch, Port, write};
use crate::{
    ActiveMqXml, AgentToml, AnalyticsToml, Error, KvToml, Role, ServerProperties, ZooCfg,
    files::utf8,
};

impl Cluster {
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
        let coordinators = self.addresses(Port::Coordinator);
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
        let [listen, bind] = [Port::Kv, Port::KvPeer].map(|port| self.address(host, port));
        if self.kv_is_leaderless {
            let node = leaderless::Config::new(
                host.into(),
                self.addresses(Port::KvPeer),
                listen,
                data.into(),
            );
            return KvToml::Leaderless(node).write();
        }
        let mut store = caplab_store::Config::new(data, bind, self.addresses(Port::Coordinator));
        (store.replicas, store.path) = (self.hosts.into(), "/kv".to_owned());
        KvToml::Primary(primary::Config::new(listen, store)).write()
    }

    fn server_properties(&self, host: u16, data: &Path) -> Result<String, Error> {
        let coordinators = self.addresses(Port::Coordinator);
        let listen = self.address(host, Port::Stream);
        let mut config = caplab_stream::Config::new(host.into(), data, listen, coordinators);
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
}
