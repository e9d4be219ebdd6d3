//! Hosts and their processes. [`lives`] starts and ends them, and [`stage`] applies faults.

mod lives;
mod stage;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use caplab_env::{Disk, DiskView, Env, Instruments};
use caplab_faults::{Place, Topology, stream};
use futures::future::LocalBoxFuture;
use rand::Rng;

use crate::{
    DiskImage, Monitor, Options,
    clock::{Clock, HostClock, nanos},
    descriptors::{Limit, Table},
    disk::{Drive, Inspector, Mount},
    network::{Crowd, Network},
    process::Process,
    tasks::{Group, Scheduler},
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
    foreign_disks: Vec<DiskImage>,
    slots: Vec<Slot>,
    /// The testbed's own tasks, which no fault stops.
    bystanders: Rc<Group>,
}

struct Host {
    clock: Rc<HostClock>,
    drive: Rc<Drive>,
    /// How many faults keep its power off.
    outages: Cell<u32>,
    /// How many keep another cluster's disk in it.
    swaps: Cell<u32>,
}

/// A process through all its lives.
struct Slot {
    program: RefCell<Option<Program>>,
    running: RefCell<Option<Rc<Process>>>,
    lives: Cell<u32>,
    /// How many faults keep it from running.
    holds: Cell<u32>,
    pauses: Cell<u32>,
    descriptor_limit: Rc<Limit>,
    /// The idle clients at its ports.
    crowd: RefCell<Option<Rc<RefCell<Crowd>>>>,
}

impl World {
    pub(crate) fn new(options: Options, turns: Arc<AtomicU64>) -> Self {
        let Options { seed, topology, .. } = &options;
        let hardware = options.hardware;
        let clock = Rc::new(Clock::new());
        let time = clock.clone();
        let monitor = Rc::new(Monitor::new(topology.clone(), options.detail, move || {
            time.now()
        }));
        if options.coverage {
            monitor.cover();
        }
        let host = |number| {
            let mut random = stream(*seed, &format!("disk of host-{number}"));
            let uptime = nanos(Duration::from_secs(random.random_range(100..100_000)));
            Host {
                clock: Rc::new(HostClock::new(clock.clone(), uptime)),
                drive: Rc::new(Drive::new(clock.clone(), monitor.clone(), hardware, random)),
                outages: Cell::new(0),
                swaps: Cell::new(0),
            }
        };
        let slot = |_| Slot {
            program: RefCell::default(),
            running: RefCell::default(),
            lives: Cell::new(0),
            holds: Cell::new(0),
            pauses: Cell::new(0),
            descriptor_limit: Rc::default(),
            crowd: RefCell::default(),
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
            foreign_disks: options.foreign_disks,
            bystanders: Rc::default(),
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

    /// A copy of each host's disk.
    pub fn disks(&self) -> Vec<DiskImage> {
        self.0.hosts.iter().map(|it| it.drive.image()).collect()
    }

    /// What each host's disk would keep, for as long as this world lasts.
    pub fn disk_views(&self) -> Vec<DiskView> {
        let view = |host: &Host| DiskView::new(Rc::new(Inspector(Rc::downgrade(&host.drive))));
        self.0.hosts.iter().map(view).collect()
    }

    /// Leaves the disk of `host` as the worst power loss would. Its processes should be down.
    pub fn lose_unsynced(&self, host: usize) {
        self.host(host).drive.lose_unsynced();
    }

    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.0.scheduler
    }

    /// Drops every task, and all else that would keep the world in memory.
    pub(crate) async fn tear_down(&self) {
        for slot in &self.0.slots {
            slot.program.take();
            slot.crowd.take();
            if let Some(process) = slot.running.take() {
                self.0.scheduler.kill(&process.tasks);
            }
        }
        self.0.network.tear_down();
        self.0.scheduler.uninstall().await;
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
            tasks: Group::of(place),
            clock,
            random: RefCell::new(stream(self.0.seed, name)),
            descriptors: Table::new(self.slot(place).descriptor_limit.clone()),
            drive: self.host(self.topology().host(place)).drive.clone(),
            network: self.0.network.clone(),
            scheduler: self.0.scheduler.clone(),
            monitor: self.monitor(),
            plants: self.0.plants.clone(),
            is_stopping: Cell::new(false),
            stop_handlers: RefCell::default(),
            last_rites: RefCell::default(),
        })
    }

    fn env(&self, process: Rc<Process>) -> Env {
        let disk = Disk::new(Rc::new(Mount::new(
            process.drive.clone(),
            process.place,
            process.descriptors.clone(),
        )));
        Env::new(process.clone(), disk, Instruments::new(process))
    }
}

/// Counts a fault in or out, and gives how many are left in force.
fn count(faults: &Cell<u32>, on: bool) -> u32 {
    faults.update(|it| if on { it + 1 } else { it - 1 });
    faults.get()
}
