//! Unmodified programs in scenario files: the tables `[server.NAME]`, `[client]` and `[node]`.
//!
//! `server` makes a service of a command, alone or in the place of another service. `maelstrom`
//! has the requests, replies and checks of Maelstrom's workloads, and knows no process. `client`
//! is the process that carries those requests to servers, and `node` is a system that takes them
//! itself. Linking this crate adds all of it to `caplab-core`.

mod client;
mod command;
mod database;
mod maelstrom;
mod names;
mod node;
mod roles;
mod server;
mod supervision;

use std::sync::{Arc, OnceLock};

use caplab_core::{Catalog, Programs, Workload};

pub use self::node::{LOG_OF_RECEIPTS, LOG_OF_SENDS};
use self::{
    database::Database,
    maelstrom::{Audience, WORKLOADS},
    node::Nodes,
};

inventory::submit!(Programs {
    workloads,
    replace: server::replace,
    check,
});

/// The names of Maelstrom's workloads.
pub fn workload_names() -> Vec<&'static str> {
    WORKLOADS.iter().map(|it| it.0).collect()
}

fn workloads(catalog: Catalog) -> Catalog {
    WORKLOADS.iter().fold(catalog, |catalog, &(kind, rules)| {
        catalog.with_any(kind, move |top| -> Result<Arc<dyn Workload>, _> {
            Ok(match top.keys().any(|it| it == "node") {
                true => Arc::new(Nodes::read(top, rules(top, Audience::Nodes)?)?),
                false => Arc::new(Database::read(top, rules(top, Audience::Clients)?)?),
            })
        })
    })
}

fn check() -> Result<(), String> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    let check = || caplab_guest::check().map_err(|it| it.to_string());
    OUTCOME.get_or_init(check).clone()
}
