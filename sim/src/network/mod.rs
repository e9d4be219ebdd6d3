//! Ordered byte streams and datagrams, over links that can be cut, slowed and made lossy.
//!
//! A partition is silent: connects and reads hang, and what was sent arrives after the heal. Loss
//! shows only as the delay of retransmission. There is no congestion, and a connection times
//! out by itself only when its peer has lost power.
//!
//! Nothing retransmits a datagram, so those are lost, repeated and reordered.

mod connection;
mod crowd;
mod datagram;
mod link;
mod listener;
mod mailbox;
mod pipe;
mod wire;

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
};

use caplab_env::{Address, Listener, Stream};
use caplab_faults::{Place, Strike};
use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::wire::{Door, Wire};
use self::{
    connection::{Connection, End},
    listener::{Backlog, Port},
    mailbox::Mailbox,
};
pub(crate) use self::{crowd::Crowd, link::Links};
use crate::{Monitor, clock::Clock, descriptors::Descriptor, hardware::Hardware};

/// How long Linux waits before it repeats an unanswered first packet.
const CONNECT_RETRY: u64 = 1_000_000_000;
const LONGEST_CONNECT_RETRY: u64 = 64 * CONNECT_RETRY;
const EPHEMERAL_PORTS: std::ops::Range<u16> = 32_768..61_000;

/// A host, and a port of it.
type PortKey = (usize, u16);

pub(crate) struct Network {
    clock: Rc<Clock>,
    monitor: Rc<Monitor>,
    hardware: Hardware,
    links: RefCell<Links>,
    /// The listening ports.
    ports: RefCell<FxHashMap<PortKey, Rc<Backlog>>>,
    /// The ports for datagrams.
    mailboxes: RefCell<FxHashMap<PortKey, Rc<RefCell<Mailbox>>>>,
    /// Every connection of which someone holds an end.
    connections: RefCell<Slab<Rc<RefCell<Connection>>>>,
    /// Which hosts have no power.
    dark: Vec<Cell<bool>>,
    /// `host-1` and so on.
    host_names: Vec<std::sync::Arc<str>>,
    last_ephemeral_port: Cell<u16>,
}

impl Network {
    pub(crate) fn new(
        seed: u64,
        clock: Rc<Clock>,
        monitor: Rc<Monitor>,
        hardware: Hardware,
    ) -> Self {
        let topology = monitor.topology().clone();
        let hosts = 1..=topology.hosts();
        Self {
            dark: hosts.clone().map(|_| Cell::new(false)).collect(),
            host_names: hosts.map(|it| format!("host-{it}").into()).collect(),
            links: RefCell::new(Links::new(seed, topology, hardware)),
            ports: RefCell::default(),
            mailboxes: RefCell::default(),
            connections: RefCell::default(),
            last_ephemeral_port: Cell::new(EPHEMERAL_PORTS.start),
            clock,
            monitor,
            hardware,
        }
    }

    fn host(&self, place: Place) -> usize {
        self.monitor.topology().host(place)
    }

    fn address(&self, place: Place, port: u16) -> Address {
        Address::new(self.host_names[self.host(place) - 1].clone(), port)
    }

    /// The host that `address` means to a process at `place`.
    pub(crate) fn resolve(&self, place: Place, address: &Address) -> Option<usize> {
        match address.host() {
            "localhost" | "127.0.0.1" | "0.0.0.0" => Some(self.host(place)),
            name => {
                let number = (name.strip_prefix("host-")).or(name.strip_prefix("127.1.0."))?;
                (number.parse().ok()).filter(|it| (1..=self.host_names.len()).contains(it))
            }
        }
    }

    /// The host of `address`, for a process at `place` that wants to reach it.
    fn known_host(&self, place: Place, address: &Address) -> io::Result<usize> {
        let unknown = || io::Error::new(io::ErrorKind::NotFound, format!("no host at {address}"));
        self.resolve(place, address).ok_or_else(unknown)
    }

    /// The host of `address`, for a process at `place` that wants to bind it.
    fn own_host(&self, place: Place, address: &Address) -> io::Result<usize> {
        let host = self
            .resolve(place, address)
            .filter(|it| *it == self.host(place));
        host.ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    pub(crate) fn ephemeral_port(&self) -> u16 {
        let next =
            Some(self.last_ephemeral_port.get() + 1).filter(|it| EPHEMERAL_PORTS.contains(it));
        self.last_ephemeral_port
            .set(next.unwrap_or(EPHEMERAL_PORTS.start));
        self.last_ephemeral_port.get()
    }

    /// Clients sit beside a host, not on it, so they keep their power.
    fn is_dark(&self, place: Place) -> bool {
        self.dark[self.host(place) - 1].get() && self.monitor.topology().service(place).is_some()
    }

    pub(crate) fn listen(
        self: &Rc<Self>,
        place: Place,
        descriptor: Descriptor,
        address: &Address,
    ) -> io::Result<Listener> {
        self.own_host(place, address)?;
        let port = match address.port() {
            0 => self.ephemeral_port(),
            port => port,
        };
        let backlog = self.open_backlog(place, port)?;
        Ok(Listener::new(
            Box::new(Port {
                backlog,
                descriptor,
                clock: self.clock.clone(),
            }),
            self.address(place, port),
        ))
    }

    fn open_backlog(&self, place: Place, port: u16) -> io::Result<Rc<Backlog>> {
        let (mut ports, key) = (self.ports.borrow_mut(), (self.host(place), port));
        if ports.get(&key).is_some_and(|it| it.is_open()) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let backlog = Rc::new(Backlog::new(place));
        ports.insert(key, backlog.clone());
        Ok(backlog)
    }

    pub(crate) async fn connect(
        self: Rc<Self>,
        near: Place,
        descriptor: io::Result<Descriptor>,
        address: Address,
    ) -> io::Result<Stream> {
        let descriptor = descriptor?;
        let host = self.known_host(near, &address)?;
        let end = self.shake_hands(near, host, address.port()).await?;
        let peer = Address::new(self.host_names[host - 1].clone(), address.port());
        Ok(Stream::new(end.owned_through(descriptor), peer))
    }

    async fn shake_hands(self: &Rc<Self>, near: Place, host: usize, port: u16) -> io::Result<End> {
        // A closed port still belongs to its last owner, so a partition of that process hides it.
        let backlog = || self.ports.borrow().get(&(host, port)).cloned();
        let owner = || backlog().map_or(self.monitor.topology().process(0, host), |it| it.owner);
        let mut retry = CONNECT_RETRY;
        let far = loop {
            self.travel(near, owner()).await;
            let far = owner();
            let cut = |from, to| self.links.borrow().is_cut(from, to);
            if !(cut(near, far) || cut(far, near) || self.is_dark(far)) {
                break far;
            }
            self.clock.until(self.clock.now() + retry).await;
            if self.hardware.backs_off {
                retry = LONGEST_CONNECT_RETRY.min(2 * retry);
            }
        };
        let open = backlog().filter(|it| it.is_open());
        let end = open.map(|backlog| self.establish(near, &backlog));
        self.travel(far, near).await;
        end.ok_or_else(|| io::ErrorKind::ConnectionRefused.into())
    }

    /// Puts a connection from `near` in `backlog`, and gives the near end.
    fn establish(self: &Rc<Self>, near: Place, backlog: &Backlog) -> End {
        let [near_end, far_end] = End::pair(self, [near, backlog.owner]);
        backlog.push(far_end, self.address(near, self.ephemeral_port()));
        near_end
    }

    /// Waits for one packet of a handshake.
    async fn travel(&self, from: Place, to: Place) {
        let now = self.clock.now();
        self.monitor
            .hash(now, (from.index() << 16 | to.index()) as u64, &[]);
        let delay = self.links.borrow_mut().delay(from, to);
        self.clock.until(now.saturating_add(delay)).await;
    }

    fn for_each_connection(&self, mut visit: impl FnMut(&mut Connection)) {
        for (_, connection) in self.connections.borrow().iter() {
            visit(&mut connection.borrow_mut());
        }
    }

    /// The order is arbitrary, so `visit` must draw no random number and wake no task.
    fn for_each_mailbox(&self, mut visit: impl FnMut(&mut Mailbox)) {
        for mailbox in self.mailboxes.borrow().values() {
            visit(&mut mailbox.borrow_mut());
        }
    }

    pub(crate) fn partition(&self, strike: &Strike, on: bool) {
        self.for_each_mailbox(|it| it.settle(self));
        self.links.borrow_mut().cut(strike, on);
        self.for_each_connection(|it| it.follow_links(self));
    }

    pub(crate) fn slow_down(&self, strike: &Strike, delay: u64, on: bool) {
        self.links.borrow_mut().slow_down(strike, delay, on);
    }

    pub(crate) fn lose_packets(&self, strike: &Strike, share: f64, on: bool) {
        self.links.borrow_mut().lose_packets(strike, share, on);
    }

    pub(crate) fn reset_connections(&self, strike: &Strike) {
        self.for_each_connection(|it| it.reset_if_hit(self, strike));
    }

    /// Closes the sockets of a process that has exited, after what it wrote to them.
    pub(crate) fn release(&self, place: Place) {
        self.for_each_connection(|it| it.release(self, place));
    }

    /// Takes a dead process's ports and connections from it.
    pub(crate) fn abandon(&self, place: Place) {
        self.for_each_connection(|it| it.abandon(self, place));
        self.ports_of(place).iter().for_each(|it| it.close());
        self.for_each_mailbox(|it| {
            if it.owner == place {
                it.close();
            }
        });
    }

    /// The ports that the process at `place` listens on, in order.
    fn ports_of(&self, place: Place) -> Vec<Rc<Backlog>> {
        let ports = self.ports.borrow();
        let owned = ports
            .iter()
            .filter(|(_, it)| it.owner == place && it.is_open());
        let mut owned = Vec::from_iter(owned);
        owned.sort_unstable_by_key(|it| it.0);
        owned.into_iter().map(|it| it.1.clone()).collect()
    }

    pub(crate) fn set_dark(&self, host: usize, dark: bool) {
        self.dark[host - 1].set(dark);
        self.for_each_connection(|it| it.follow_power(self));
    }

    /// Drops the connections that wait to be accepted, which would keep the network alive.
    pub(crate) fn tear_down(&self) {
        self.ports.take().values().for_each(|it| it.close());
        self.for_each_mailbox(Mailbox::close);
    }
}
