//! A `[node]` table: a Maelstrom node on every host.
//!
//! A node reads messages on its standard input and writes its own to its standard output, and the
//! runner's post carries them. [`life`] sees to one start of a node, [`network`] checks and sends
//! what it writes, and [`clients`] plays the workload's clients and the services.

mod clients;
mod life;
mod message;
mod network;
#[cfg(feature = "real")]
mod real;

use std::{rc::Rc, sync::Arc, time::Duration};

use caplab_core::{
    Client, Console, Damage, Evidence, Invariant, ScenarioError, Seat, Service, Site, Table,
    Timeout, Tolerance, Workload,
};
use caplab_env::Env;
use caplab_faults::{Happening, Kind};
use caplab_guest::{Command, Guest};
use caplab_history::Check;
use futures::future::{LocalBoxFuture, ready};

pub use self::network::{LOG_OF_RECEIPTS, LOG_OF_SENDS};
use self::network::{Latency, Network};
use crate::{
    command,
    maelstrom::{self, Rules},
    roles::Patterns,
    supervision,
};

/// What chaos draws unless it is told. A node need not keep anything on its disk.
const USUAL_FAULTS: [Kind; 4] = [
    Kind::Partition,
    Kind::Latency,
    Kind::PacketLoss,
    Kind::Pause,
];

const LONGEST_START_NANOS: u64 = 5_000_000;

/// The nodes, as a service and as a workload.
#[derive(Clone)]
pub(crate) struct Nodes(Arc<Settings>);

struct Settings {
    command: Command,
    patterns: Option<Patterns>,
    latency: Latency,
    has_services: bool,
    /// A node that gets more messages from nodes in one second is in a loop, which would take hours
    /// to simulate. It leaves room for each operation's retries to arrive at once after a partition.
    storm: u64,
    clients: usize,
    timeout: Duration,
    rules: Box<dyn Rules>,
}

impl Nodes {
    pub(crate) fn read(top: &Table, rules: Box<dyn Rules>) -> Result<Self, ScenarioError> {
        if let Some(other) = top.keys().find(|it| ["server", "client"].contains(it)) {
            let message = format!("a scenario with `[node]` has no `[{other}]`");
            return Err(top.error(other, message));
        }
        let table = top.table("node")?;
        Ok(Self(Arc::new(Settings {
            command: command::read(&table)?,
            patterns: Patterns::read(&table)?,
            latency: Latency::read(&table)?,
            has_services: table.flag("services", true)?,
            storm: 10_000 + 2 * top.operations()? * top.hosts()? as u64,
            clients: top.clients()?,
            timeout: top.timeout()?,
            rules,
        })))
    }
}

impl Workload for Nodes {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![Arc::new(self.clone())]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let network = |seat: &Seat| Network::new(&self.0, &seat.env, &seat.console);
        clients::start_services(network(&seats[0]));
        maelstrom::clients(&*self.0.rules, seats, |seat, jobs| {
            clients::start(seat, network(seat), jobs);
        })
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        self.0.rules.invariants()
    }

    fn promises(&self, check: Check, faults: &[Kind]) -> bool {
        self.0.rules.promises(check, faults)
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        let mut tolerance = supervision::tolerance(hosts);
        tolerance.kinds = USUAL_FAULTS.to_vec();
        tolerance
    }

    /// A client waits for one request at a time, and a request may pass between many nodes.
    fn timeouts(&self) -> Vec<Timeout> {
        vec![Timeout::new("`workload.timeout`", self.0.timeout).waits(4)]
    }

    fn is_probed(&self) -> bool {
        self.0.rules.is_probed()
    }

    fn settling_time(&self) -> Duration {
        self.0.rules.settling_time()
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        self.0.rules.measures(evidence)
    }
}

impl Service for Nodes {
    fn name(&self) -> &'static str {
        "node"
    }

    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn is_program(&self) -> bool {
        true
    }

    fn is_node(&self) -> bool {
        true
    }

    fn start(&self, _: Env, _: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        Box::pin(ready(Err("a node runs only in a scenario".to_owned())))
    }

    fn start_with(
        &self,
        env: Env,
        site: &Site,
        console: &Console,
    ) -> LocalBoxFuture<'static, Result<(), String>> {
        let network = Network::new(&self.0, &env, console);
        let mut command = self.0.command.clone();
        command.directory = Some(site.directory().to_owned());
        // Programs seed their chance with their process id or the time. On Maelstrom's one machine,
        // neither is the same for two nodes.
        command.process_id = 100 * site.host() as u32;
        Box::pin(async move {
            env.sleep(Duration::from_nanos(env.random_below(LONGEST_START_NANOS)))
                .await;
            life::live(network, Guest::start(&env, &command)).await
        })
    }

    #[cfg(feature = "real")]
    fn start_piped(
        &self,
        env: &Env,
        nodes: Vec<(Site, Console)>,
    ) -> Option<Rc<dyn caplab_sim::Stage>> {
        Some(Rc::new(real::Cluster::start(&self.0, env, nodes)))
    }

    fn has_leader(&self) -> bool {
        self.0.patterns.is_some()
    }

    fn happenings(&self) -> Option<Vec<Happening>> {
        // Most nodes write no file, and a fault that waits for that would never strike.
        let of_roles = self.0.patterns.iter().flat_map(Patterns::happenings);
        Some(of_roles.collect())
    }

    fn recovers_from(&self, damage: &Damage) -> bool {
        supervision::recovers_from(damage)
    }
}
