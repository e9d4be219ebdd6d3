//! A guest's TCP or UDP socket, on the simulated network. Nothing here waits.

mod readiness;
mod traffic;

use std::{
    cell::{Cell, RefCell},
    net::{Ipv4Addr, SocketAddrV4},
    rc::Rc,
};

use bytes::{Bytes, BytesMut};
use caplab_env::{Address, Io, UdpSocket};
use caplab_sim::machine::{Door, Wire};

use super::{
    failure::{Outcome, errno},
    kernel::Kernel,
};
use crate::{Event, address};

const UNBOUND: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

enum State {
    Idle,
    Connecting(Io<Wire>),
    /// Sockets on several addresses of one port share its door. The count is of those who wait.
    Listening(Rc<Door>, usize),
    Connected(Connection),
    /// Its connect has failed.
    Failed,
    /// With the datagram that is next to be read.
    Datagrams(UdpSocket, Option<(Bytes, SocketAddrV4)>),
}

struct Connection {
    wire: Wire,
    inbox: BytesMut,
    /// Nothing more will arrive.
    is_drained: bool,
    is_shut: bool,
    is_broken: bool,
    is_full: bool,
}

impl Connection {
    /// Beyond this, bytes stay in the simulated connection, whose sender must then wait.
    const INBOX_BYTES: usize = 64 << 10;

    fn new(wire: Wire) -> Self {
        Self {
            wire,
            inbox: BytesMut::new(),
            is_drained: false,
            is_shut: false,
            is_broken: false,
            is_full: false,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.inbox.is_empty() {
            self.wire.abort();
        }
    }
}

pub(super) struct Socket {
    pub(super) is_stream: bool,
    state: RefCell<State>,
    pub(super) local: Cell<SocketAddrV4>,
    peer: Cell<Option<SocketAddrV4>>,
    /// What `SO_ERROR` gives next.
    pub(super) error: Cell<i32>,
    edges: Cell<u64>,
}

impl Kernel {
    /// The host behind an address. No other address exists.
    fn host_at(&self, ip: Ipv4Addr) -> Outcome<usize> {
        match ip.octets() {
            [127, 1, 0, host] if (1..=self.machine.hosts()).contains(&host.into()) => {
                Ok(host.into())
            }
            [127, 0, _, _] | [0, 0, 0, 0] => Ok(self.machine.host()),
            _ => errno(libc::ENETUNREACH),
        }
    }

    fn socket_address(&self, simulated: &Address) -> SocketAddrV4 {
        let host = self.machine.host_of(simulated);
        SocketAddrV4::new(
            host.map_or(Ipv4Addr::UNSPECIFIED, address),
            simulated.port(),
        )
    }
}

impl Socket {
    pub(super) fn new(kernel: &Kernel, is_stream: bool) -> Rc<Self> {
        let socket = Rc::new(Self {
            is_stream,
            state: RefCell::new(State::Idle),
            local: Cell::new(UNBOUND),
            peer: Cell::new(None),
            error: Cell::new(0),
            edges: Cell::new(0),
        });
        kernel.sockets.borrow_mut().push(Rc::downgrade(&socket));
        socket
    }

    pub(super) fn bind(&self, kernel: &Kernel, mut local: SocketAddrV4) -> Outcome<()> {
        if self.local.get().port() != 0 {
            return errno(libc::EINVAL);
        } else if kernel.host_at(*local.ip()).ok() != Some(kernel.machine.host()) {
            return errno(libc::EADDRNOTAVAIL);
        }
        if !self.is_stream {
            let socket = kernel.machine.bind(local.port())?;
            if local.port() != 0 {
                kernel.tell(Event::Listening(local.port()));
            }
            local.set_port(socket.address().port());
            self.state.replace(State::Datagrams(socket, None));
            self.refresh(kernel);
        } else if local.port() == 0 {
            local.set_port(kernel.machine.free_port());
        }
        self.local.set(local);
        Ok(())
    }

    fn bind_if_unbound(&self, kernel: &Kernel) -> Outcome<()> {
        match self.local.get().port() {
            0 => self.bind(kernel, UNBOUND),
            _ => Ok(()),
        }
    }

    pub(super) fn listen(&self, kernel: &Kernel, reuses_port: bool) -> Outcome<()> {
        match &*self.state.borrow() {
            _ if !self.is_stream => return errno(libc::EOPNOTSUPP),
            State::Idle => {}
            State::Listening(..) => return Ok(()),
            _ => return errno(libc::EINVAL),
        }
        self.bind_if_unbound(kernel)?;
        let own = self.local.get();
        let shared = kernel.sockets.borrow().iter().find_map(|other| {
            let other = other.upgrade()?;
            let local = other.local.get();
            match &*other.state.borrow() {
                State::Listening(door, _)
                    if local.port() == own.port() && (local != own || reuses_port) =>
                {
                    Some(door.clone())
                }
                _ => None,
            }
        });
        let door = shared.map_or_else(|| kernel.machine.listen(own.port()).map(Rc::new), Ok)?;
        self.state.replace(State::Listening(door, 0));
        self.refresh(kernel);
        kernel.tell(Event::Listening(own.port()));
        Ok(())
    }

    pub(super) fn is_listening(&self) -> bool {
        matches!(*self.state.borrow(), State::Listening(..))
    }

    pub(super) fn accept(&self, kernel: &Kernel) -> Option<Rc<Self>> {
        let State::Listening(door, waiting) = &mut *self.state.borrow_mut() else {
            return None;
        };
        *waiting = waiting.saturating_sub(1);
        let (wire, caller) = door.accept()?;
        let accepted = Self::new(kernel, true);
        accepted
            .state
            .replace(State::Connected(Connection::new(wire)));
        accepted.local.set(self.local.get());
        accepted.aim_at(kernel, kernel.socket_address(&caller));
        accepted.refresh(kernel);
        Some(accepted)
    }

    fn aim_at(&self, kernel: &Kernel, peer: SocketAddrV4) {
        self.peer.set(Some(peer));
        if self.local.get().ip().is_unspecified() {
            let ip = match peer.ip().octets() {
                [127, 1, ..] => address(kernel.machine.host()),
                _ => Ipv4Addr::LOCALHOST,
            };
            self.local.update(|it| SocketAddrV4::new(ip, it.port()));
        }
    }

    /// Begins to connect.
    pub(super) fn connect(&self, kernel: &Kernel, peer: SocketAddrV4) -> Outcome<()> {
        match &mut *self.state.borrow_mut() {
            State::Idle | State::Datagrams(..) => {}
            State::Connecting(_) => return errno(libc::EALREADY),
            State::Connected(_) | State::Listening(..) => return errno(libc::EISCONN),
            state @ State::Failed => {
                *state = State::Idle;
                return self.take_error().and(errno(libc::ECONNABORTED));
            }
        }
        let host = kernel.host_at(*peer.ip())?;
        self.bind_if_unbound(kernel)?;
        self.aim_at(kernel, peer);
        if self.is_stream {
            let connecting = Box::pin(kernel.machine.connect(host, peer.port()));
            self.state.replace(State::Connecting(connecting));
            self.refresh(kernel);
        }
        Ok(())
    }

    pub(super) fn is_connecting(&self) -> bool {
        matches!(*self.state.borrow(), State::Connecting(_))
    }

    pub(super) fn disconnect(&self) {
        self.peer.update(|it| it.filter(|_| self.is_stream));
    }

    /// Whom it is or was connected to.
    pub(super) fn aim(&self) -> Option<SocketAddrV4> {
        self.peer.get()
    }

    pub(super) fn peer(&self) -> Outcome<SocketAddrV4> {
        let is_connected = match &*self.state.borrow() {
            State::Connected(it) => !it.is_broken,
            _ => !self.is_stream,
        };
        (self.peer.get().filter(|_| is_connected)).map_or(errno(libc::ENOTCONN), Ok)
    }

    pub(super) fn shut_down(&self, kernel: &Kernel, how: i32) -> Outcome<()> {
        match &mut *self.state.borrow_mut() {
            State::Connected(it) if !it.is_broken => {
                it.is_drained |= how != libc::SHUT_WR;
                if how != libc::SHUT_RD {
                    it.is_shut = true;
                    it.wire.shutdown();
                }
            }
            state @ (State::Listening(..) | State::Connecting(_)) => *state = State::Failed,
            _ => return errno(libc::ENOTCONN),
        }
        self.edges.update(|it| it + 1);
        kernel.stir();
        Ok(())
    }

    /// Makes its close a reset.
    pub(super) fn abort(&self) {
        if let State::Connected(it) = &mut *self.state.borrow_mut() {
            it.wire.abort();
        }
    }

    /// How many bytes the next read can give.
    pub(super) fn unread(&self) -> usize {
        match &*self.state.borrow() {
            State::Connected(it) => it.inbox.len(),
            State::Datagrams(_, next) => next.as_ref().map_or(0, |it| it.0.len()),
            _ => 0,
        }
    }

    pub(super) fn take_error(&self) -> Outcome<()> {
        match self.error.take() {
            0 => Ok(()),
            error => errno(error),
        }
    }
}
