//! Sets a scenario's cluster up in the simulator.

use std::{rc::Rc, sync::Arc, time::Duration};

use caplab_env::{Env, Role};
use caplab_faults::{Cue, Fault, Happening, Kind, Rank, Start, Target, stream};
use caplab_report::Record;
use caplab_sim::{DiskImage, Incident, Options, Post, Trace, World};
use rand::Rng;

use super::conductor::{Venue, conduct};
use crate::{Console, Programs, Scenario, Site};

const MOST_RESTARTS: u32 = 12;
/// About how long the twin cluster runs between two restarts.
const TWIN_LIFE: Duration = Duration::from_millis(500);

/// What a run records besides its verdict. None of it changes the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Verdict,
    /// What a report draws.
    Detail,
    /// What guides a hunt.
    States,
}

/// Simulates a scenario that has been [drawn](Scenario::drawn).
pub(crate) fn simulate(scenario: &Scenario, keep: Keep) -> (Record, Trace) {
    let programs = Programs::linked().filter(|_| scenario.system.has_programs());
    if let Some(Err(summary)) = programs.map(|it| (it.check)()) {
        let summary = match scenario.topology().has_nodes() {
            true => format!("{summary}. Add --real to run the nodes in real time instead"),
            false => summary,
        };
        let trace = Trace {
            halt: Some(Incident { time: 0, summary }),
            is_refused: true,
            ..Trace::default()
        };
        return (Record::default(), trace);
    }
    let mut options = Options::new(scenario.seed, scenario.topology());
    options.hardware = scenario.system.hardware;
    options.plants.clone_from(&scenario.plants);
    options.detail = keep == Keep::Detail;
    options.coverage = keep == Keep::States;
    if (scenario.faults.iter()).any(|it| it.kind() == Kind::ForeignDisk) {
        options.foreign_disks = twin_disks(scenario);
    }
    let scenario = scenario.clone();
    let (record, trace) = caplab_sim::simulate(options, async move |world| {
        conduct(&scenario, venue(&scenario, world)).await
    });
    (record.unwrap_or_default(), trace)
}

/// The disks of another cluster with the same settings, after a short life of its own. It is
/// restarted over and over, since the stranger that does harm is the one with the later epoch.
fn twin_disks(scenario: &Scenario) -> Vec<DiskImage> {
    let mut twin = scenario.clone();
    let services = scenario.topology().services().to_vec();
    let is_swap = |it: &&Fault| it.kind() == Kind::ForeignDisk;
    let last_swap = scenario.faults.iter().filter(is_swap).map(|it| it.at).max();
    let earlier = scenario.faults.iter().filter(|it| Some(it.at) <= last_swap);
    let restarts = (earlier.count() as u32 + 2).min(MOST_RESTARTS);
    let everyone = services
        .iter()
        .map(|it| Target::Ranked(it.clone(), Rank::All));
    let crash = Fault::new(Kind::Crash, Start::At(TWIN_LIFE), everyone.collect());
    let crash = crash.lasting(TWIN_LIFE / 10);
    let last_to_serve = scenario.led_services().pop();
    let again = |skip| {
        let mut crash = crash.clone();
        crash.on = Some(Cue::new(last_to_serve.as_ref()?, Happening::Leading));
        (crash.skip, crash.after) = (skip, TWIN_LIFE / 2);
        Some(crash)
    };
    twin.faults = (0..restarts)
        .filter_map(again)
        .chain([crash.clone()])
        .collect();
    twin.duration = 2 * TWIN_LIFE * (restarts + 2);
    twin.operations = 10 * u64::from(restarts);
    twin.seed = stream(scenario.seed, "twin").random();

    let mut options = Options::new(twin.seed, twin.topology());
    options.hardware = twin.system.hardware;
    let (disks, _) = caplab_sim::simulate(options, async move |world| {
        conduct(&twin, venue(&twin, world.clone())).await;
        world.disks()
    });
    disks.unwrap_or_default()
}

fn venue(scenario: &Scenario, world: World) -> Venue {
    // A program needs no resolver for an address.
    let prefix = match scenario.system.has_programs() {
        true => "127.1.0.",
        false => "host-",
    };
    let host_names: Arc<[Arc<str>]> = (1..=scenario.hosts)
        .map(|it| format!("{prefix}{it}").into())
        .collect();
    let site = |host: usize, name: &str| Site {
        host,
        host_names: host_names.clone(),
        bind_name: host_names[host - 1].clone(),
        directory: format!("/{name}").into(),
    };
    let (topology, monitor) = (world.topology(), world.monitor());
    let (env, hardware) = (world.client(scenario.clients), scenario.system.hardware);
    let post = || Post::start(&env, scenario.seed, monitor.clone(), hardware);
    let post = topology.has_nodes().then(post);
    let console = |place| Console::new(&monitor, post.as_ref(), place, topology.name(place));
    let consoles = Vec::from_iter(topology.places().map(console));
    for (number, service) in scenario.system.services.iter().enumerate() {
        let serves_at_once = !service.has_leader() && !service.is_program();
        for place in topology.processes(number) {
            let (service, site) = (service.clone(), site(topology.host(place), service.name()));
            let console = consoles[place.index()].clone();
            let program = move |env: Env| {
                if serves_at_once {
                    env.instruments().role(Role::Peer, 0);
                }
                service.start_with(env, &site, &console)
            };
            world.install(place, Rc::new(program));
        }
    }
    let client = |number| {
        (
            world.client(number),
            site(topology.host(topology.client(number)), "clients"),
        )
    };
    Venue {
        env,
        monitor,
        post,
        consoles,
        disks: world.disk_views(),
        clients: (0..scenario.clients).map(client).collect(),
        stage: Rc::new(world.clone()),
    }
}
