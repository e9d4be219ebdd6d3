//! The simulated world below `Env`, as an operating system sees it. `caplab-guest` builds on this.

use std::{any::Any, io, path::Path, rc::Rc};

use caplab_env::{Address, Env, UdpSocket};

use crate::{descriptors::Table, disk::Mount, process::Process};
pub use crate::{
    disk::{Entry, Loss, StoredFile, Volume},
    network::{Door, Wire},
};

/// The host of one life of a simulated process. Cheap to clone.
///
/// What it opens counts against no limit, since a guest has real descriptors for that.
#[derive(Clone)]
pub struct Machine(Rc<Process>);

impl Machine {
    /// `None` unless `env` is simulated.
    pub fn of(env: &Env) -> Option<Self> {
        let backend: Rc<dyn Any> = env.backend();
        backend.downcast().ok().map(Self)
    }

    /// The number of this host.
    pub fn host(&self) -> usize {
        self.0.monitor.topology().host(self.0.place)
    }

    /// How many hosts there are.
    pub fn hosts(&self) -> usize {
        self.0.monitor.topology().hosts()
    }

    /// Calls `action` when the process is killed, before a power loss reaches the disk.
    pub fn at_death(&self, action: impl FnOnce() + 'static) {
        self.0.last_rites.borrow_mut().push(Box::new(action));
    }

    /// Listens on `port` of this host.
    pub fn listen(&self, port: u16) -> io::Result<Door> {
        self.0.network.open_door(self.0.place, port)
    }

    /// Connects to `port` of `host`. Across a partition this hangs.
    pub fn connect(
        &self,
        host: usize,
        port: u16,
    ) -> impl Future<Output = io::Result<Wire>> + use<> {
        self.0.network.clone().dial(self.0.place, host, port)
    }

    /// Binds `port` of this host for datagrams.
    pub fn bind(&self, port: u16) -> io::Result<UdpSocket> {
        let (descriptor, address) = (unlimited().open()?, Address::new("localhost", port));
        self.0.network.bind(self.0.place, descriptor, &address)
    }

    /// A port for a socket that names none.
    pub fn free_port(&self) -> u16 {
        self.0.network.ephemeral_port()
    }

    /// The host of an address that a socket gave.
    pub fn host_of(&self, address: &Address) -> Option<usize> {
        self.0.network.resolve(self.0.place, address)
    }

    /// The folder `root` of this host's disk, which is made if it is missing.
    pub fn volume(&self, root: &Path) -> Volume {
        let mount = Mount::new(self.0.drive.clone(), self.0.place, unlimited());
        Volume::new(mount, root)
    }

    /// What the fault `descriptor-limit` allows now.
    pub fn descriptor_limit(&self) -> Option<u64> {
        Some(self.0.descriptors.usage()?.limit)
    }

    /// Tells that fault how many descriptors the process needs in peace.
    pub fn needs_descriptors(&self, count: u64) {
        self.0.descriptors.needs(count);
    }
}

fn unlimited() -> Rc<Table> {
    Table::new(Rc::default())
}
