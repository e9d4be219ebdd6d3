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
    maelstrom::{Audience, WORKLOADS},
    workload::Database,
};

inventory::submit!(Programs {
    workloads,
    replace: server::replace,
    check,
});

fn workloads(catalog: Catalog) -> Catalog {
    WORKLOADS.iter().fold(catalog, |catalog, &(kind, rules)| {
        catalog.with(kind, move |top| {
            Database::read(top, rules(top, Audience::Clients)?)
        })
    })
}

fn check() -> Result<(), String> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    let check = || caplab_guest::check().map_err(|it| it.to_string());
    OUTCOME.get_or_init(check).clone()
}
