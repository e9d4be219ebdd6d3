//! The keys of the primary mode.

use std::{path::Path, time::Duration};

use caplab_env::Address;
use caplab_kv::primary::{Config, Reads};
use caplab_settings::{Error, Table};
use caplab_store::SyncMode;

use super::port::{PEER_PORT, Port, loopback, one_interface};
use crate::files::toml::{read_addresses, read_count, read_durations};

const COORDINATOR_PORT: u16 = 2181;

pub(super) fn read(top: &Table, directory: &Path) -> Result<Config, Error> {
    let mut store = read_store(top, directory)?;
    let hostname = store.hostname.as_deref();
    let own_host = one_interface(&store.bind).or(hostname);
    let (listen, also_on_loopback) = Port::for_clients(top)?.place(own_host);
    // Clients cannot be redirected to 0.0.0.0.
    let host = hostname.or(one_interface(&listen));
    let host = host.unwrap_or(store.bind.host());
    store.name = Some(Address::new(host, listen.port()).to_string());
    let mut config = Config::new(listen, store);
    config.also_on_loopback = also_on_loopback;
    config.reads = top.choice("reads", config.reads, Reads::NAMES.iter().copied())?;
    config.max_clients = read_count(top, "max_clients", config.max_clients, 1)?;
    Ok(config)
}

fn read_store(top: &Table, directory: &Path) -> Result<caplab_store::Config, Error> {
    let table = top.table("store")?;
    let text = |key| table.text(key).map(|it| it.map(str::to_owned));
    let coordinators = read_addresses(&table, "coordinators")?;
    let coordinators = coordinators.unwrap_or_else(|| vec![loopback(COORDINATOR_PORT)]);
    let hostname = text("hostname")?;
    let bind = top.get("bind")?.unwrap_or(Port::Number(PEER_PORT));
    let (bind, also_on_loopback) = bind.place(hostname.as_deref());
    let mut store = caplab_store::Config::new(directory, bind, coordinators);
    (store.hostname, store.also_on_loopback) = (hostname, also_on_loopback);
    let modes = SyncMode::ALL.iter().map(|mode| (mode.name(), *mode));
    store.sync = table.choice("sync", store.sync, modes)?;
    store.session_timeout = Duration::from_secs(4);
    read_durations(&table, [("session_timeout", &mut store.session_timeout)])?;
    store.replicas = read_count(&table, "replicas", store.replicas, 0)?;
    store.weight = table.integer("weight", store.weight, 0..=u32::MAX)?;
    store.path = text("path")?.unwrap_or("/kv".to_owned());
    store.security_token = text("security_token")?.unwrap_or_default();
    store.coordinator_password = text("coordinator_password")?;
    Ok(store)
}

/// The warning for a store that can lose what it has acknowledged.
pub(super) fn risk(top: &Table, Config { store, .. }: &Config) -> Result<Option<Error>, Error> {
    if store.sync.durable_copies(store.replicas) > store.replicas / 2 {
        return Ok(None);
    }
    let risk = format!(
        "with sync = \"{}\", acknowledged writes can be lost",
        store.sync
    );
    Ok(Some(top.table("store")?.error("sync", risk)))
}
