//! The `persistenceAdapter`: a replicated store, or in KahaDB's place a standalone one.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use caplab_env::Address;
use caplab_store::{Config, SyncMode};

use super::{
    Reader,
    document::Element,
    values::{self, Uri, number},
};
use crate::{Remark, files::expand_home};

const LOOPBACK: &str = "127.0.0.1";
const REPLICATION_PORT: u16 = 61619;

impl Reader {
    /// The store of the broker that is called `name`.
    pub(super) fn store(&mut self, broker: Element<'_, '_>, name: &str) -> Result<Config, Remark> {
        let data = broker
            .get("dataDirectory", expand_home)?
            .unwrap_or_else(|| "activemq-data".into());
        let replicated = broker.one(&["persistenceAdapter", "replicatedLevelDB"])?;
        let single = broker.one(&["persistenceAdapter", "kahaDB"])?;
        let kaha_directory = data.join(folder_name(name)).join("KahaDB");
        let (mut config, place) = match (replicated, single) {
            (Some(store), None) => (self.replicated(store, &data)?, store),
            (None, Some(store)) => {
                let mut config = Config::standalone(directory(store)?.unwrap_or(kaha_directory));
                let segment = store.get("journalMaxFileLength", values::size)?;
                config.sizes.segment_bytes = segment.unwrap_or(config.sizes.segment_bytes);
                (config, store)
            }
            (Some(_), Some(second)) => return Err(second.remark("a broker has one store")),
            (None, None) => match broker.one(&["persistenceAdapter"])? {
                None => (Config::standalone(kaha_directory), broker),
                Some(other) => {
                    return Err(other.remark(
                        "the only stores are <kahaDB> for a single broker, and <replicatedLevelDB>",
                    ));
                }
            },
        };
        if let Some((format, file)) = foreign_data(&config.directory) {
            let cause = format!(
                "{} holds ActiveMQ's {format} data, such as {file}, which this broker cannot read. \
                 Nothing was changed. Consume its messages with ActiveMQ, and give this broker \
                 another directory",
                config.directory.display()
            );
            return Err(place.remark_on("directory", cause));
        }
        config.group = Some(name.to_owned());
        Ok(config)
    }

    fn replicated(&mut self, store: Element<'_, '_>, data: &Path) -> Result<Config, Remark> {
        let coordinators = store.get("zkAddress", values::coordinators)?;
        let mut config = Config::new(
            directory(store)?.unwrap_or_else(|| data.join("leveldb")),
            Address::new("0.0.0.0", REPLICATION_PORT),
            coordinators.unwrap_or_else(|| vec![Address::new(LOOPBACK, 2181)]),
        );
        config.replicas = store
            .get("replicas", number(1..=255))?
            .unwrap_or(config.replicas);
        config.sync = store.get("sync", values::sync)?.unwrap_or(config.sync);
        config.weight = store
            .get("weight", number(0..=u32::MAX))?
            .unwrap_or(config.weight);
        config.hostname = store.get("hostname", values::text)?;
        config.path = store.get("zkPath", values::text)?.unwrap_or(config.path);
        config.security_token = store.verbatim("securityToken")?.unwrap_or_default();
        config.coordinator_password = store.verbatim("zkPassword")?.filter(|it| !it.is_empty());
        // The second is its spelling before ActiveMQ 5.11, which guides still copy.
        let timeout = store
            .get("zkSessionTimeout", values::timeout)?
            .or(store.get("zkSessionTmeout", values::timeout)?);
        config.session_timeout = timeout.unwrap_or(config.session_timeout);
        let segment = store.get("logSize", values::size)?;
        config.sizes.segment_bytes = segment.unwrap_or(config.sizes.segment_bytes);
        self.replication_port(store, &mut config)?;

        if !config.path.starts_with('/') {
            return Err(store.remark_on("zkPath", "zkPath must start with /"));
        }
        if let Some(risk) = risk(config.sync, config.replicas) {
            let message = format!(
                "sync is {}: acknowledged messages can be lost {risk}; sync=\"quorum_disk\" loses none",
                config.sync
            );
            self.warnings.push(store.remark_on("sync", message));
        }
        Ok(config)
    }

    fn replication_port(
        &mut self,
        store: Element<'_, '_>,
        config: &mut Config,
    ) -> Result<(), Remark> {
        let bind = store.get("bind", |text| match values::uri(text)? {
            Uri {
                scheme, address, ..
            } if scheme == "tcp" => Ok(address),
            _ => Err("only tcp:// is implemented".into()),
        })?;
        let host = config
            .hostname
            .as_deref()
            .or(bind.as_ref().map(Address::host));
        let host = host.filter(|it| !it.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()));
        if config.replicas > 1 && host.is_none() {
            return Err(store.remark_on(
                "hostname",
                "set hostname to the name by which the other brokers reach this one",
            ));
        }
        let own = Address::new(host.unwrap_or(LOOPBACK), REPLICATION_PORT);
        let mut purpose = "the replication port";
        match bind {
            Some(bind) => config.bind = bind,
            // Whoever reaches the port can otherwise copy every message.
            None if config.security_token.is_empty() => {
                self.notices.push(format!(
                    "the replication port has no securityToken, so it listens only on {own} and \
                     loopback; bind=\"tcp://0.0.0.0:{REPLICATION_PORT}\" opens it on every interface"
                ));
                (config.bind, config.also_on_loopback) = (own, true);
                purpose = "the replication port (at hostname, since there is no bind)";
            }
            None => {}
        }
        let place = store.remark_on("bind", purpose);
        self.ports.push((config.bind.clone(), place));
        Ok(())
    }
}

fn directory(store: Element<'_, '_>) -> Result<Option<PathBuf>, Remark> {
    store.get("directory", |text| expand_home(&values::text(text)?))
}

/// The folder in which ActiveMQ keeps a broker's data, so that data which is there is noticed.
fn folder_name(broker: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-.:".contains(it);
    broker.replace(|it| !is_plain(it), "_")
}

/// The format and the name of a file of ActiveMQ's own. Starting empty beside it would look as
/// if its messages were gone.
fn foreign_data(directory: &Path) -> Option<(&'static str, String)> {
    // Whoever opens the directory reports why it cannot be read.
    directory.read_dir().ok()?.find_map(|entry| {
        let name = entry.ok()?.file_name().into_string().ok()?;
        let log = name.strip_suffix(".log").unwrap_or_default();
        let is_number = |text, radix| u64::from_str_radix(text, radix).is_ok();
        if name == "db.data" || log.strip_prefix("db-").is_some_and(|it| is_number(it, 10)) {
            Some(("KahaDB", name))
        } else if name == "dirty.index" || log.len() == 16 && is_number(log, 16) {
            Some(("LevelDB", name))
        } else {
            None
        }
    })
}

/// When a mode loses what it has acknowledged, if ever.
fn risk(sync: SyncMode, replicas: usize) -> Option<&'static str> {
    match (
        sync.slaves_needed(replicas) == replicas / 2,
        sync.durable_copies(replicas) > replicas / 2,
    ) {
        (true, true) => None,
        (true, false) => Some("if the hosts that hold them lose power"),
        (false, _) => Some("in any failover"),
    }
}
