//! A database under test: `[server]` tables, a `[client]`, and one of Maelstrom's workloads.

use std::{rc::Rc, sync::Arc, time::Duration};

use caplab_core::{
    Client, Evidence, Invariant, ScenarioError, Seat, Service, Table, Timeout, Tolerance, Workload,
};
use caplab_faults::Kind;
use caplab_guest::Command;

use crate::{
    client, command,
    maelstrom::{self, Rules},
    server, supervision,
};

pub(crate) struct Database {
    servers: Vec<Arc<dyn Service>>,
    client: Command,
    rules: Box<dyn Rules>,
    timeout: Duration,
}

impl Database {
    pub(crate) fn read(top: &Table, rules: Box<dyn Rules>) -> Result<Self, ScenarioError> {
        if !top.keys().any(|it| ["server", "client"].contains(&it)) {
            let example = "a [node] table with a `command`, or else [server.NAME] and [client]";
            return Err(top.missing("node", example));
        }
        let servers = server::read_all(top)?;
        if !top.has("client") {
            return Err(top.missing("client", "a [client] table with a `command`"));
        }
        Ok(Self {
            servers,
            client: command::read(&top.table("client")?)?,
            rules,
            timeout: top.timeout()?,
        })
    }
}

impl Workload for Database {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        self.servers.clone()
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        maelstrom::clients(&*self.rules, seats, |seat, jobs| {
            let carrier = client::carry(seat.clone(), self.client.clone(), jobs);
            seat.env.spawn(carrier);
        })
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        self.rules.invariants()
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        supervision::tolerance(hosts)
    }

    /// A client that hangs on a dead connection takes no other request.
    fn timeouts(&self) -> Vec<Timeout> {
        vec![Timeout::new("`workload.timeout`", self.timeout).waits(4)]
    }

    fn settling_time(&self) -> Duration {
        self.rules.settling_time()
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        self.rules.measures(evidence)
    }
}
