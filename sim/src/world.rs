//! Hosts and their processes: starting, killing and restarting them, and what each fault does.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use caplab_env::{Disk, Env, Instruments, Role};
use caplab_faults::{Fault, Kind, Place, Strike, Topology, stream};
use futures::future::LocalBoxFuture;
use madsim::{runtime::Handle, task::NodeId};
use rand::Rng;

use crate::{
    Monitor, Options, Stage,
    clock::{Clock, HostClock, nanos},
    disk::{Drive, Mount},
    hardware::Hardware,
    network::Network,
    process::Process,
    tasks::Scheduler,
};

/// What a process runs, each time that it starts. When it returns, the process has stopped, and
/// is started again within a second.
pub type Program = Rc<dyn Fn(Env) -> LocalBoxFuture<'static, Result<(), String>>>;

/// The simulated cluster. Cheap to clone.
#[derive(Clone)]
pub struct World(Rc<Shared>);

struct Shared {
    seed: u64,
    plants: Rc<[String]>,
    clock: Rc<Clock>,
    monitor: Rc<Monitor>,
    scheduler: Rc<Scheduler>,
    network: Rc<Network>,
    hosts: Vec<Host>,
    slots: Vec<Slot>,
    /// Runs the clients and the testbed's own tasks, which no fault stops.
    bystanders: NodeId,
}

struct Host {
    clock: Rc<HostClock>,
    drive: Rc<Drive>,
    /// How many faults keep its power off.
    outages: Cell<u32>,
}

/// A process through all its lives.
struct Slot {
    node: NodeId,
    program: RefCell<Option<Program>>,
    running: RefCell<Option<Rc<Process>>>,
    lives: Cell<u32>,
    /// How many faults keep it from running.
    holds: Cell<u32>,
    pauses: Cell<u32>,
}

impl World {
    pub(crate) fn new(options: Options, turns: Arc<AtomicU64>) -> Self {
        let Options { seed, topology, .. } = &options;
        let hardware = options.swarm.map_or(Hardware::USUAL, Hardware::draw);
        let clock = Rc::new(Clock::new());
        let time = clock.clone();
        let monitor = Rc::new(Monitor::new(topology.clone(), options.detail, move || {
            time.now()
        }));
        let host = |number| {
            let mut random = stream(*seed, &format!("disk of host-{number}"));
            let uptime = nanos(Duration::from_secs(random.random_range(100..100_000)));
            Host {
                clock: Rc::new(HostClock::new(clock.clone(), uptime)),
                drive: Rc::new(Drive::new(clock.clone(), monitor.clone(), hardware, random)),
                outages: Cell::new(0),
            }
        };
        let new_node = || Handle::current().create_node().build().id();
        let bystanders = new_node();
        let slot = |place| Slot {
            node: topology.service(place).map_or(bystanders, |_| new_node()),
            program: RefCell::default(),
            running: RefCell::default(),
            lives: Cell::new(0),
            holds: Cell::new(0),
            pauses: Cell::new(0),
        };
        Self(Rc::new(Shared {
            seed: *seed,
            plants: options.plants.as_slice().into(),
            scheduler: Scheduler::install(clock.clone(), monitor.clone(), turns),
            network: Rc::new(Network::new(
                *seed,
                clock.clone(),
                monitor.clone(),
                hardware,
            )),
            hosts: (1..=topology.hosts()).map(host).collect(),
            slots: topology.places().map(slot).collect(),
            bystanders,
            monitor,
            clock,
        }))
    }

    /// What watches this world.
    pub fn monitor(&self) -> Rc<Monitor> {
        self.0.monitor.clone()
    }

    /// Its hosts and services.
    pub fn topology(&self) -> &Topology {
        self.0.monitor.topology()
    }

    /// Starts `program` as the process at `place`.
    pub fn install(&self, place: Place, program: Program) {
        self.slot(place).program.replace(Some(program));
        self.start(place);
    }

    /// The `Env` of client `number`, counted from 0. Its clock is true, and no fault stops it.
    pub fn client(&self, number: usize) -> Env {
        let clock = Rc::new(HostClock::new(self.0.clock.clone(), 0));
        let place = self.topology().client(number);
        self.env(self.process(place, clock, &format!("client {number}")))
    }

    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.0.scheduler
    }

    /// Drops every task, since a finished madsim runtime leaks those that are left.
    pub(crate) async fn tear_down(&self) {
        for slot in &self.0.slots {
            slot.program.take();
            slot.running
                .take()
                .inspect(|process| process.alive.set(false));
            kill_tasks(slot.node);
        }
        self.0.network.tear_down();
        madsim::time::sleep(Duration::from_secs(1)).await;
        self.0.scheduler.uninstall();
    }

    fn slot(&self, place: Place) -> &Slot {
        &self.0.slots[place.index()]
    }

    fn host(&self, number: usize) -> &Host {
        &self.0.hosts[number - 1]
    }

    fn process(&self, place: Place, clock: Rc<HostClock>, name: &str) -> Rc<Process> {
        Rc::new(Process {
            place,
            node: self.slot(place).node,
            alive: Cell::new(true),
            clock,
            random: RefCell::new(stream(self.0.seed, name)),
            network: self.0.network.clone(),
            scheduler: self.0.scheduler.clone(),
            monitor: self.monitor(),
            plants: self.0.plants.clone(),
            stop_handlers: RefCell::default(),
        })
    }

    fn env(&self, process: Rc<Process>) -> Env {
        let drive = self.host(self.topology().host(process.place)).drive.clone();
        let disk = Disk::new(Rc::new(Mount::new(drive, process.place)));
        Env::new(process.clone(), disk, Instruments::new(process))
    }

    /// Starts the process at `place`, unless it runs or a fault holds it down.
    fn start(&self, place: Place) {
        let slot = self.slot(place);
        let Some(program) = slot.program.borrow().clone() else {
            return;
        };
        if slot.holds.get() > 0 || slot.running.borrow().is_some() {
            return;
        }
        slot.lives.update(|it| it + 1);
        let name = format!(
            "{} in life {}",
            self.topology().name(place),
            slot.lives.get()
        );
        let clock = self.host(self.topology().host(place)).clock.clone();
        let process = self.process(place, clock, &name);
        slot.running.replace(Some(process.clone()));
        if slot.pauses.get() > 0 {
            Handle::current().pause(slot.node);
        }
        self.0.monitor.report_role(place, Role::Electing, 0);
        let (world, env) = (self.clone(), self.env(process));
        let life = async move {
            let outcome = program(env.clone()).await;
            let reason = outcome.err().unwrap_or_else(|| "it returned".to_owned());
            tracing::warn!("stopped: {reason}");
            world.0.monitor.note(place, || format!("stopped: {reason}"));
            world.crash(place);
            world.restart_later(place, 200_000_000 + env.random_below(800_000_000));
        };
        self.0
            .scheduler
            .spawn(slot.node, Some(place), Box::pin(life));
    }

    fn restart_later(&self, place: Place, delay: u64) {
        let (world, due) = (self.clone(), self.0.clock.now() + delay);
        let restart = async move {
            world.0.clock.until(due).await;
            world.start(place);
        };
        self.0
            .scheduler
            .spawn(self.0.bystanders, None, Box::pin(restart));
    }

    fn crash(&self, place: Place) {
        let slot = self.slot(place);
        if let Some(process) = slot.running.take() {
            process.alive.set(false);
            self.0.network.abandon(place);
            kill_tasks(slot.node);
            self.0.monitor.report_role(place, Role::Down, 0);
        }
    }

    fn hold(&self, place: Place, on: bool) {
        count(&self.slot(place).holds, on);
        if on {
            self.crash(place)
        } else {
            self.start(place)
        }
    }

    fn pause(&self, place: Place, on: bool) {
        let slot = self.slot(place);
        match count(&slot.pauses, on) {
            0 => Handle::current().resume(slot.node),
            _ => Handle::current().pause(slot.node),
        }
    }

    fn cut_power(&self, number: usize, on: bool) {
        let host = self.host(number);
        self.0
            .network
            .set_dark(number, count(&host.outages, on) > 0);
        for service in 0..self.topology().services().len() {
            self.hold(self.topology().process(service, number), on);
        }
        if on {
            host.drive.lose_power();
        }
    }

    /// Starts a fault, or with `on` false ends it.
    fn switch(&self, fault: &Fault, strike: &Strike, on: bool) {
        let places = strike.places.iter().copied();
        match fault.kind {
            kind if kind.is_network() => self.0.network.switch(fault, strike, on),
            Kind::Crash => places.for_each(|place| self.hold(place, on)),
            Kind::Pause => places.for_each(|place| self.pause(place, on)),
            _ => {
                let mut hosts: Vec<_> = places.map(|it| self.topology().host(it)).collect();
                hosts.dedup();
                for host in hosts {
                    self.switch_on_host(fault, host, on);
                }
            }
        }
    }

    fn switch_on_host(&self, fault: &Fault, number: usize, on: bool) {
        let host = self.host(number);
        match fault.kind {
            Kind::PowerLoss => self.cut_power(number, on),
            Kind::DiskWipe => {
                self.cut_power(number, on);
                if on {
                    host.drive.wipe();
                }
            }
            Kind::ClockSkew if on => host.clock.skew(fault.offset.as_nanos(), fault.drift),
            Kind::ClockSkew => host.clock.skew(-fault.offset.as_nanos(), -fault.drift),
            Kind::SlowDisk => host.drive.slow_down(nanos(fault.delay), on),
            Kind::DiskFull => drop(count(&host.drive.full, on)),
            Kind::DiskError => drop(count(&host.drive.failing, on)),
            Kind::BitRot => host.drive.rot(),
            kind => unreachable!("{kind} does not act on a host"),
        }
    }
}

impl Stage for World {
    fn strike(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault, strike, true);
    }

    fn heal(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault, strike, false);
    }
}

/// Counts a fault in or out, and gives how many are left in force.
fn count(faults: &Cell<u32>, on: bool) -> u32 {
    faults.update(|it| if on { it + 1 } else { it - 1 });
    faults.get()
}

fn kill_tasks(node: NodeId) {
    let handle = Handle::current();
    // madsim would drop paused tasks on the spot, while it holds its own locks.
    handle.resume(node);
    handle.restart(node);
}
