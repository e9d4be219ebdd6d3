//! Which interfaces a port listens on. None is authenticated, so only the file can open one to all.

use std::net::IpAddr;

use caplab_env::Address;
use caplab_settings::{Error, Table};
use serde::Deserialize;
use toml::Value;

use crate::files::toml::text;

const CLIENT_PORT: u16 = 6379;
pub(super) const PEER_PORT: u16 = 16379;
const LOOPBACK: &str = "127.0.0.1";

/// A port as the file gives it.
#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "write \"HOST:PORT\", or a port up to 65535 alone"
)]
pub(super) enum Port {
    Number(u16),
    Address(Address),
}

impl Port {
    pub(super) fn for_clients(top: &Table) -> Result<Self, Error> {
        Ok(top.get("listen")?.unwrap_or(Self::Number(CLIENT_PORT)))
    }

    /// Where to listen on a server that is at `own_host`, and whether on loopback too.
    pub(super) fn place(self, own_host: Option<&str>) -> (Address, bool) {
        match self {
            Self::Number(port) => (Address::new(own_host.unwrap_or(LOOPBACK), port), true),
            Self::Address(address) => (address, false),
        }
    }

    /// The value that [`place`](Self::place) turns into these.
    pub(super) fn write(address: &Address, also_on_loopback: bool) -> Value {
        match also_on_loopback {
            true => i64::from(address.port()).into(),
            false => text(address),
        }
    }
}

pub(super) fn loopback(port: u16) -> Address {
    Address::new(LOOPBACK, port)
}

/// The host of `address`, unless that stands for every interface.
pub(super) fn one_interface(address: &Address) -> Option<&str> {
    let is_anywhere = |host: &str| host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    Some(address.host()).filter(|host| !is_anywhere(host))
}

/// Says how to widen the port `key`, if the file names no interface for it.
pub(super) fn announce(key: &str, address: &Address, names_no_interface: bool) {
    if names_no_interface {
        let port = address.port();
        let others = match address.host() {
            LOOPBACK => String::new(),
            host => format!(" and {host}"),
        };
        tracing::info!(
            "port {port} listens only on loopback{others}; for every interface, write \
             {key} = \"0.0.0.0:{port}\""
        );
    }
}
