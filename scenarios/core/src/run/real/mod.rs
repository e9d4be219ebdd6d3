//! A scenario on real processes, on loopback and without root.
//!
//! The clients, the conductor and the checks are those of the simulation. Crashes and pauses are
//! signals. Every connection goes through a [`proxy`], which can hold, delay and reset it.

mod addresses;
mod nodes;
mod proxy;
mod server;
#[cfg(target_os = "linux")]
mod sockets;
/// Only Linux says who is behind a connection.
#[cfg(not(target_os = "linux"))]
mod sockets {
    pub(super) fn inode(_: std::net::SocketAddr, _: std::net::SocketAddr) -> Option<u64> {
        None
    }

    pub(super) fn is_held_by(_inode: u64, _process: u32) -> bool {
        false
    }
}

use std::{collections::BTreeMap, fmt, io, path::PathBuf, pin::pin, rc::Rc};

use caplab_env::{Env, real};
use caplab_faults::{Fault, Kind, Strike};
use caplab_report::Record;
use caplab_settings::find_name;
use caplab_sim::{Hardware, Monitor, Stage, Trace};
use futures::future::{Either, select, select_all};

use self::{addresses::Addresses, proxy::Proxies, server::Server};
use super::{
    Run,
    conductor::{Venue, conduct},
};
use crate::Scenario;

/// Each place needs a listening socket for each port of each host.
const MOST_HOSTS: usize = 9;

/// Why a scenario did not run on real processes.
#[derive(Debug, thiserror::Error)]
pub enum RealError {
    /// It asks for something that only the simulator can do.
    #[error("{0}")]
    Unsupported(String),
    /// A server would not start.
    #[error("{0}")]
    Server(String),
    /// SIGINT or SIGTERM came.
    #[error("interrupted")]
    Interrupted,
    /// The operating system refused something.
    #[error("cannot set up the real cluster: {0}")]
    Io(#[from] io::Error),
}

/// What to start for each service.
#[derive(Clone, Debug)]
pub struct RealServers {
    caplabd: PathBuf,
    commands: BTreeMap<String, String>,
}

impl RealServers {
    /// The `caplabd` program at this path, for every service.
    pub fn new(caplabd: impl Into<PathBuf>) -> Self {
        Self {
            caplabd: caplabd.into(),
            commands: BTreeMap::new(),
        }
    }

    /// Another implementation of `service`: a shell command that stays in the foreground, in which
    /// `{config}` stands for the path of its configuration file.
    #[must_use]
    pub fn replace(mut self, service: &str, command: &str) -> Self {
        self.commands.insert(service.to_owned(), command.to_owned());
        self
    }
}

/// The part of `fault` that only the simulator can do, if any.
fn beyond_reach(fault: &Fault, has_nodes: bool) -> Option<String> {
    let possible = [
        Kind::Crash,
        Kind::Stop,
        Kind::Pause,
        Kind::Partition,
        Kind::Latency,
        Kind::ConnectionReset,
    ];
    let is_of_the_post = has_nodes && fault.kind().is_network();
    if !possible.contains(&fault.kind()) && !is_of_the_post {
        return Some(fault.kind().to_string());
    }
    let hidden = (fault.on.as_ref()).filter(|cue| cue.happening.is_of_files());
    hidden.map(|cue| format!("a fault on {cue}"))
}

impl Scenario {
    /// Runs the plan of `seed` on real processes, in real time. No two such runs are the same.
    ///
    /// A scripted fault that only the simulator can apply is refused. One that a storm brings is left
    /// out, and named in [`RunResult::skipped`](crate::RunResult::skipped), as is any check that
    /// cannot be made. Servers need Linux, where all of 127.0.0.0/8 is loopback. Nodes run
    /// on any Unix.
    pub fn run_real(&self, seed: u64, servers: &RealServers) -> Result<Run, RealError> {
        let refuse = |what: &dyn fmt::Display| {
            Err(RealError::Unsupported(format!(
                "{what} is possible only in simulation, not with --real"
            )))
        };
        let topology = self.topology();
        let has_nodes = topology.has_nodes();
        let beyond_reach = |fault: &Fault| beyond_reach(fault, has_nodes);
        // With an interval, each kind was asked for by name.
        let by_turns = self.chaos_interval.map(|_| self.plan(seed));
        let asked = by_turns.as_ref().unwrap_or(&self.faults);
        if let Some(what) = asked.iter().find_map(beyond_reach) {
            return refuse(&what);
        } else if !self.plants.is_empty() {
            return refuse(&"planting a bug");
        } else if self.system.has_programs() && !has_nodes {
            return refuse(&"a `[server]` table");
        } else if self.hosts > MOST_HOSTS && !has_nodes {
            return refuse(&format!("a cluster of more than {MOST_HOSTS} hosts"));
        }
        let mut servers = servers.clone();
        for (name, command) in std::mem::take(&mut servers.commands) {
            let name = find_name(
                "service",
                &name,
                topology.services().iter().map(|it| (it, it)),
            );
            let name = name.map_err(|error| RealError::Unsupported(error.to_string()))?;
            servers.commands.insert(name.clone(), command);
        }

        let mut scenario = self.with_shape_of(seed);
        scenario.faults = scenario.plan_for_its_shape(seed);
        (scenario.seed, scenario.chaos) = (seed, None);
        let mut skipped: Vec<_> = scenario.faults.iter().filter_map(beyond_reach).collect();
        skipped.sort();
        skipped.dedup();
        scenario.faults.retain(|it| beyond_reach(it).is_none());
        scenario.is_about_faults = !scenario.faults.is_empty();
        for invariant in self.invariants().iter().filter(|it| it.needs_simulation()) {
            scenario.promises.retain(|it| *it != invariant.check);
            skipped.push(invariant.check.to_string());
        }
        if self.system.hardware != Hardware::USUAL {
            skipped.push("hardware".to_owned());
        }
        let (mut record, trace) = real::run(|env| perform(env, &scenario, &servers))??;
        record.skipped = Some(skipped);
        Ok(Run::new(scenario, record, trace, self.is_unchanged(seed)))
    }
}

async fn perform(
    env: Env,
    scenario: &Scenario,
    commands: &RealServers,
) -> Result<(Record, Trace), RealError> {
    let interrupted = real::terminated()?;
    let directory = tempfile::Builder::new().prefix("caplab-").tempdir()?;
    let (topology, services) = (scenario.topology(), scenario.system.workload.services());
    let clock = env.clone();
    let monitor = Rc::new(Monitor::new(topology.clone(), true, move || {
        clock.now().as_nanos()
    }));
    if topology.has_nodes() {
        let folder = directory.path();
        let record = nodes::perform(env, scenario, monitor.clone(), folder, interrupted).await?;
        return Ok((record, monitor.take_trace()));
    }
    let ports: Vec<_> = services.iter().flat_map(|it| it.ports()).collect();
    let addresses = Rc::new(Addresses::claim(
        topology.clone(),
        &ports,
        directory.path(),
    )?);

    let mut servers = Vec::new();
    for (number, service) in services.iter().enumerate() {
        for place in topology.processes(number) {
            servers.push(Server::prepare(
                service.clone(),
                place,
                addresses.site(place),
                commands,
                monitor.clone(),
            )?);
        }
    }
    let servers: Rc<[Server]> = servers.into();
    let proxies = Proxies::start(&env, &addresses, &services, Rc::downgrade(&servers))?;
    let client = |number| (env.clone(), addresses.site(topology.client(number)));
    let venue = Venue {
        env: env.clone(),
        monitor: monitor.clone(),
        post: None,
        disks: Vec::new(),
        consoles: Vec::new(),
        stage: Rc::new(Cluster {
            servers: servers.clone(),
            proxies: proxies.clone(),
        }),
        clients: (0..scenario.clients).map(client).collect(),
    };
    let supervision = select_all(servers.iter().map(|it| Box::pin(it.supervise(&env))));
    let outcome = match select(
        pin!(conduct(scenario, venue)),
        select(pin!(interrupted), supervision),
    )
    .await
    {
        Either::Left((record, _)) => Ok(record),
        Either::Right((Either::Left(_), _)) => Err(RealError::Interrupted),
        Either::Right((Either::Right(((error, ..), _)), _)) => Err(error),
    };
    let mut trace = monitor.take_trace();
    trace.message_count = proxies.relayed();
    servers.iter().for_each(Server::kill);
    let logs = servers
        .iter()
        .map(Server::whole_log)
        .collect::<io::Result<_>>()?;
    Ok((Record { logs, ..outcome? }, trace))
}

struct Cluster {
    servers: Rc<[Server]>,
    proxies: Rc<Proxies>,
}

impl Cluster {
    fn switch(&self, fault: &Fault, strike: &Strike, on: bool) {
        let hit = self
            .servers
            .iter()
            .filter(|it| strike.places.contains(&it.place));
        match fault.kind() {
            Kind::Crash => hit.for_each(|server| server.hold(on)),
            Kind::Stop => hit.for_each(|server| server.shut_down(on)),
            Kind::Pause => hit.for_each(|server| server.pause(on)),
            _ => self.proxies.switch(fault, strike, on),
        }
    }
}

impl Stage for Cluster {
    fn strike(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault, strike, true);
    }

    fn heal(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault, strike, false);
    }
}
