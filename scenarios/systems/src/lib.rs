//! The bundled systems under test, a folder for each: its service, workloads, checks and scenarios.
//!
//! They use only what `caplab` offers any user. Linking this crate adds them to `Catalog::new`.

mod agent;
mod broker;
mod coordinator;
mod kv;
mod pipeline;
mod recovery;
#[cfg(test)]
mod staged;
mod store;
mod stream;
mod strikes;

use std::time::Duration;

use caplab_core::{Bundle, Catalog, Timeout};
use caplab_faults::Happening;

/// The name and the text of each file in a system's `scenarios/`.
const SCENARIOS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scenarios.rs"));

/// How long a request that is no part of the load may take, before it is given up or sent again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How many round trips a session's timeout must hold. A client gives a server only a part of that
/// time, and has to connect to it and be answered.
const SESSION_ROUND_TRIPS: u32 = 10;

/// Our clients give up a connection that is not open after a second, and no setting changes that.
/// It rules out regions that are too far apart for the `round_trips` that opening one takes.
fn connection_timeout(round_trips: u32) -> Timeout {
    let name = "the fixed time that a client waits for a connection";
    Timeout::new(name, Duration::from_secs(1))
        .waits(0)
        .spans(round_trips)
}

inventory::submit!(Bundle(bundled));

fn bundled(catalog: Catalog) -> Catalog {
    let catalog = catalog
        .with("queue", broker::Messaging::queue)
        .with("topic", broker::Messaging::topic)
        .with("znode", coordinator::Znode::read)
        .with("lock", coordinator::Lock::read)
        .with("register", kv::Register::read)
        .with("set", kv::Set::read)
        .with("stream", stream::Streaming::read)
        .with("events", agent::Events::read)
        .with("pipeline", pipeline::Pipeline::read);
    let with =
        |catalog: Catalog, &(name, text): &(_, &'static str)| catalog.with_scenario(name, text);
    SCENARIOS.iter().fold(catalog, with)
}

/// Lets swarm testing draw some fields of `$sizes`, each as the key of that name in `$table`.
macro_rules! vary {
    ($table:expr, $sizes:expr, { $($field:ident: $alternatives:expr,)* }) => {
        $($sizes.$field = $table.vary(stringify!($field), $sizes.$field, &$alternatives)?;)*
    };
}
use vary;

/// What a fault can wait for in a service, for `Service::happenings`. The journal never cuts a file
/// short, and starts a new segment instead.
fn happenings_but(missing: &[Happening]) -> Option<Vec<Happening>> {
    let comes = |it: &Happening| *it != Happening::Truncate && !missing.contains(it);
    Some(Happening::ALL.iter().copied().filter(comes).collect())
}
