//! Unmodified programs in scenario files: the tables `[server.NAME]` and `[client]`.
//!
//! `server` makes a service of a command, alone or in the place of another service. `maelstrom`
//! has the requests, replies and checks of Maelstrom's workloads, and knows no process. `client`
//! is the process that carries those requests. Linking this crate adds all of it to `caplab-core`.

mod client;
mod command;
mod maelstrom;
mod server;
mod workload;

use std::sync::OnceLock;

use caplab_core::{Catalog, Programs};

use self::{
    maelstrom::{GSet, LinKv},
    workload::Database,
};

inventory::submit!(Programs {
    workloads,
    replace: server::replace,
    check,
});

fn workloads(catalog: Catalog) -> Catalog {
    catalog
        .with("lin-kv", |top| Database::read(top, LinKv::read(top)?))
        .with("g-set", |top| Database::read(top, GSet::read(top)?))
}

fn check() -> Result<(), String> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    let check = || caplab_guest::check().map_err(|it| it.to_string());
    OUTCOME.get_or_init(check).clone()
}
