//! The keys of the leaderless mode.

use std::{ops::RangeInclusive, path::Path, time::Duration};

use caplab_kv::leaderless::{Config, ReadRepair, Versions};
use caplab_settings::{Error, Table};

use super::port::{PEER_PORT, Port, loopback, one_interface};
use crate::files::toml::{read_addresses, read_count};

pub(super) fn read(top: &Table, directory: &Path) -> Result<Config, Error> {
    let id = read_count(top, "id", 1, 0)?;
    let members = read_addresses(top, "members")?;
    let member = members.as_ref().and_then(|it| it.get(id.wrapping_sub(1)));
    let member_host = member.and_then(one_interface);
    let bind = top.get::<Port>("bind")?.map(|it| it.place(member_host).0);
    let own_host = bind.as_ref().and_then(one_interface).or(member_host);
    let (listen, also_on_loopback) = Port::for_clients(top)?.place(own_host);
    let members = members.unwrap_or_else(|| vec![bind.clone().unwrap_or(loopback(PEER_PORT))]);
    let mut config = Config::new(id, members, listen, directory.to_owned());
    (config.bind, config.also_on_loopback) = (bind, also_on_loopback);
    config.max_clients = read_count(top, "max_clients", config.max_clients, 1)?;
    config.n = read_count(top, "n", config.n, 0)?;
    config.r = read_count(top, "r", config.n / 2 + 1, 0)?;
    config.w = read_count(top, "w", config.n / 2 + 1, 0)?;
    read_replication(top, &mut config, Duration::ZERO..=Duration::MAX)?;
    Ok(config)
}

/// How replicas behave, in the keys that `kv.toml` and a scenario's `[kv]` share. Each duration must
/// be within `times`.
pub fn read_replication(
    table: &Table,
    config: &mut Config,
    times: RangeInclusive<Duration>,
) -> Result<(), Error> {
    config.sloppy = table.flag("sloppy", config.sloppy)?;
    config.versions = table.choice("versions", config.versions, Versions::NAMES.iter().copied())?;
    let repairs = ReadRepair::NAMES.iter().copied();
    config.read_repair = table.choice("read_repair", config.read_repair, repairs)?;
    for (key, setting) in [
        ("tombstone_grace", &mut config.tombstone_grace),
        ("anti_entropy", &mut config.anti_entropy),
        ("patience", &mut config.patience),
        ("timeout", &mut config.timeout),
    ] {
        *setting = table.duration(key, *setting, times.clone())?;
    }
    Ok(())
}

/// What must hold only if the server runs in this mode.
pub(super) fn check(config: &Config, top: &Table, path: &Path) -> Result<(), Error> {
    if !top.has("id") && config.members.len() > 1 {
        let cause = "`id` is missing: give this node's place in `members`, from 1";
        return Err(top.error("id", cause));
    }
    config
        .validate()
        .map_err(|cause| Error::new(path.display(), cause))
}
