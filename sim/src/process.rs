//! One life of a process: the back end of its `Env`.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    time::Duration,
};

use caplab_env::{
    Address, Bug, Instant, Io, Listener, Probe, Role, Stream, UdpSocket,
    backend::{Alarm, Backend, Observer, State},
};
use caplab_faults::{Place, Random};
use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};
use rand::RngCore;

use crate::{
    Monitor,
    clock::{HostAlarm, HostClock},
    descriptors::Table,
    disk::Drive,
    network::Network,
    tasks::{Group, Scheduler},
};

pub(crate) struct Process {
    pub(crate) place: Place,
    pub(crate) tasks: Rc<Group>,
    pub(crate) clock: Rc<HostClock>,
    pub(crate) random: RefCell<Random>,
    pub(crate) descriptors: Rc<Table>,
    pub(crate) drive: Rc<Drive>,
    pub(crate) network: Rc<Network>,
    pub(crate) scheduler: Rc<Scheduler>,
    pub(crate) monitor: Rc<Monitor>,
    pub(crate) plants: Rc<[String]>,
    pub(crate) is_stopping: Cell<bool>,
    /// Those who wait to hear that it should stop.
    pub(crate) stop_handlers: RefCell<Vec<oneshot::Sender<()>>>,
    /// What must happen at the very moment of its death.
    pub(crate) last_rites: RefCell<Vec<Box<dyn FnOnce()>>>,
}

impl Backend for Process {
    fn now(&self) -> Instant {
        Instant::from_nanos(self.clock.now())
    }

    fn wall_clock(&self) -> Duration {
        self.clock.wall_clock()
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().next_u64()
    }

    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        self.scheduler.spawn(&self.tasks, task);
    }

    fn alarm(&self) -> Box<dyn Alarm> {
        Box::new(HostAlarm::new(self.clock.clone()))
    }

    fn listen(&self, address: &Address) -> io::Result<Listener> {
        self.network
            .listen(self.place, self.descriptors.open()?, address)
    }

    fn connect(&self, address: &Address) -> Io<Stream> {
        let (network, descriptor) = (self.network.clone(), self.descriptors.open());
        Box::pin(network.connect(self.place, descriptor, address.clone()))
    }

    fn bind(&self, address: &Address) -> io::Result<UdpSocket> {
        self.network
            .bind(self.place, self.descriptors.open()?, address)
    }

    fn terminated(&self) -> io::Result<LocalBoxFuture<'static, ()>> {
        let (handler, signal) = oneshot::channel();
        self.stop_handlers.borrow_mut().push(handler);
        Ok(Box::pin(signal.map(drop)))
    }

    fn descriptor_limit(&self) -> Option<u64> {
        Some(self.descriptors.usage()?.limit)
    }
}

impl Observer for Process {
    fn role(&self, role: Role, epoch: u64) {
        if self.tasks.is_alive() {
            if !self.monitor.has_role(self.place, role, epoch) {
                tracing::info!("now {role} in epoch {epoch}");
            }
            self.monitor.report_role(self.place, role, epoch);
        }
    }

    fn applied(&self, index: u64, digest: u64, settled: bool) {
        if self.tasks.is_alive() {
            self.monitor
                .report_applied(self.place, index, digest, settled);
        }
    }

    fn promised(&self, epoch: u64) {
        if self.tasks.is_alive() {
            self.monitor.report_promise(self.place, epoch);
        }
    }

    fn remembers(&self, promise: Option<u64>) {
        if self.tasks.is_alive() {
            self.monitor.report_memory(self.place, promise);
        }
    }

    fn keeps_summaries(&self) -> bool {
        self.monitor.keeps_summaries()
    }

    fn wants_state(&self) -> bool {
        self.tasks.is_alive() && self.monitor.wants_state()
    }

    fn state(&self, state: Rc<dyn State>) {
        self.monitor.report_state(self.place, state);
    }

    fn probe(&self, probe: &'static Probe) {
        if self.tasks.is_alive() {
            tracing::debug!("{}", probe.description);
            self.monitor.report_probe(self.place, probe);
        }
    }

    fn planted(&self, bug: &Bug) -> bool {
        self.plants.iter().any(|name| name == bug.name)
    }
}
