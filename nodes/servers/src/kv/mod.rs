//! The key-value server's configuration file, in TOML. Its keys are those of a scenario's `[kv]`
//! and `[store]` tables, and the addresses and the directory that a scenario leaves to the runner.

mod port;
mod serve;
#[cfg(test)]
mod tests;
mod write;

use std::{num::NonZeroUsize, path::Path, time::Duration};

use caplab_env::Address;
use caplab_kv::{
    leaderless::{self, ReadRepair, Versions},
    primary::{self, Reads},
};
use caplab_store::SyncMode;
use serde::Deserialize;
use toml::Spanned;

use self::port::{Port, loopback, one_interface};
use crate::{
    Remark,
    files::{
        Loaded, Source, expand_home,
        toml::{Reader, Text},
    },
};

const CLIENT_PORT: u16 = 6379;
const PEER_PORT: u16 = 16379;
const COORDINATOR_PORT: u16 = 2181;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    mode: Text,
    directory: Spanned<String>,
    listen: Option<Port>,
    bind: Option<Port>,
    max_clients: Option<NonZeroUsize>,
    reads: Text,
    #[serde(default)]
    store: StoreTable,
    id: Option<usize>,
    members: Option<Vec<Address>>,
    n: Option<usize>,
    r: Option<usize>,
    w: Option<usize>,
    sloppy: Option<bool>,
    versions: Text,
    read_repair: Text,
    tombstone_grace: Text,
    anti_entropy: Text,
    patience: Text,
    timeout: Text,
}

impl File {
    fn listen(&self) -> Port {
        self.listen.clone().unwrap_or(Port::Number(CLIENT_PORT))
    }

    /// The warning for a file that holds settings of the mode that it does not run in, if these
    /// show that its writer expects something else.
    fn misplaced(&self, is_primary: bool) -> Option<&'static str> {
        match is_primary {
            true if self.mode.is_none() && self.members.is_some() => {
                Some("`members` has no effect, since `mode` is left out and so is \"primary\"")
            }
            false if self.store.security_token.is_some() => {
                Some("`store.security_token` has no effect: leaderless peers are not authenticated")
            }
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoreTable {
    coordinators: Option<Vec<Address>>,
    replicas: Option<usize>,
    sync: Text,
    session_timeout: Text,
    path: Option<String>,
    hostname: Option<String>,
    weight: Option<u32>,
    security_token: Option<String>,
    coordinator_password: Option<String>,
}

/// A key-value server's settings.
#[derive(Debug)]
pub enum KvToml {
    /// One replica of the primary mode.
    Primary(primary::Config),
    /// One leaderless node.
    Leaderless(leaderless::Config),
}

impl KvToml {
    /// Reads the file at `path`. A relative `directory` in it is taken from the file's folder.
    pub(crate) fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let source = Source::read(path)?;
        let reader = Reader(&source);
        let file: File = reader.file()?;
        let directory = expand_home(file.directory.get_ref())
            .map_err(|cause| reader.remark(Some(file.directory.span().start), cause))?;
        let directory = path.parent().unwrap_or(Path::new("")).join(directory);
        // Both are read, so that a mistake in the other mode's keys does not lie in wait.
        let primary = reader.primary(&file, &directory)?;
        let leaderless = reader.leaderless(&file, &directory)?;
        let mut warnings = Vec::new();
        let modes = [("primary", true), ("leaderless", false)];
        let is_primary = reader.choice(&file.mode, "mode", true, modes)?;
        warnings.extend(file.misplaced(is_primary).map(|it| reader.remark(None, it)));
        let config = if is_primary {
            let store = &primary.store;
            if store.sync.durable_copies(store.replicas) <= store.replicas / 2 {
                let risk = format!(
                    "with sync = \"{}\", acknowledged writes can be lost",
                    store.sync
                );
                warnings.push(reader.remark(file.store.sync.map(|it| it.span().start), risk));
            }
            Self::Primary(primary)
        } else {
            if file.id.is_none() && leaderless.members.len() > 1 {
                return Err(reader.remark(
                    None,
                    "`id` is missing: give this node's place in `members`, from 1",
                ));
            }
            let valid = leaderless.validate();
            valid.map_err(|error| reader.remark(None, error.to_string()))?;
            Self::Leaderless(leaderless)
        };
        Ok(Loaded { config, warnings })
    }
}

impl Reader<'_> {
    fn primary(&self, file: &File, directory: &Path) -> Result<primary::Config, Remark> {
        let table = &file.store;
        let coordinators = table.coordinators.clone();
        let coordinators = coordinators.unwrap_or_else(|| vec![loopback(COORDINATOR_PORT)]);
        let hostname = table.hostname.as_deref();
        let bind = file.bind.clone().unwrap_or(Port::Number(PEER_PORT));
        let (bind, also_on_loopback) = bind.place(hostname);
        let mut store = caplab_store::Config::new(directory, bind, coordinators);
        store.also_on_loopback = also_on_loopback;
        let modes = SyncMode::ALL.iter().map(|mode| (mode.name(), *mode));
        store.sync = self.choice(&table.sync, "sync", store.sync, modes)?;
        store.session_timeout = self.duration(&table.session_timeout, Duration::from_secs(4))?;
        store.replicas = table.replicas.unwrap_or(store.replicas);
        store.weight = table.weight.unwrap_or(store.weight);
        store.path = table.path.clone().unwrap_or("/kv".to_owned());
        store.security_token = table.security_token.clone().unwrap_or_default();
        store.coordinator_password = table.coordinator_password.clone();
        store.hostname = table.hostname.clone();
        let own_host = one_interface(&store.bind).or(hostname);
        let (listen, also_on_loopback) = file.listen().place(own_host);
        // Clients cannot be redirected to 0.0.0.0.
        let host = hostname.or(one_interface(&listen));
        let host = host.unwrap_or(store.bind.host());
        store.name = Some(Address::new(host, listen.port()).to_string());
        let mut config = primary::Config::new(listen, store);
        config.also_on_loopback = also_on_loopback;
        config.reads = self.choice(&file.reads, "reads", config.reads, Reads::NAMES.to_vec())?;
        config.max_clients = file.max_clients.map_or(config.max_clients, usize::from);
        Ok(config)
    }

    fn leaderless(&self, file: &File, directory: &Path) -> Result<leaderless::Config, Remark> {
        let id = file.id.unwrap_or(1);
        let member = file
            .members
            .as_ref()
            .and_then(|it| it.get(id.wrapping_sub(1)));
        let member_host = member.and_then(one_interface);
        let bind = file.bind.clone().map(|it| it.place(member_host).0);
        let own_host = bind.as_ref().and_then(one_interface).or(member_host);
        let (listen, also_on_loopback) = file.listen().place(own_host);
        let alone = || vec![bind.clone().unwrap_or(loopback(PEER_PORT))];
        let members = file.members.clone().unwrap_or_else(alone);
        let mut config = leaderless::Config::new(id, members, listen, directory.to_owned());
        (config.bind, config.also_on_loopback) = (bind, also_on_loopback);
        config.max_clients = file.max_clients.map_or(config.max_clients, usize::from);
        config.n = file.n.unwrap_or(config.n);
        config.r = file.r.unwrap_or(config.n / 2 + 1);
        config.w = file.w.unwrap_or(config.n / 2 + 1);
        config.sloppy = file.sloppy.unwrap_or(config.sloppy);
        let (versions, repairs) = (Versions::NAMES.to_vec(), ReadRepair::NAMES.to_vec());
        config.versions = self.choice(&file.versions, "versions", config.versions, versions)?;
        config.read_repair = self.choice(
            &file.read_repair,
            "read_repair",
            config.read_repair,
            repairs,
        )?;
        for (text, setting) in [
            (&file.tombstone_grace, &mut config.tombstone_grace),
            (&file.anti_entropy, &mut config.anti_entropy),
            (&file.patience, &mut config.patience),
            (&file.timeout, &mut config.timeout),
        ] {
            *setting = self.duration(text, *setting)?;
        }
        Ok(config)
    }
}
