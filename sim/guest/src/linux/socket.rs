//! A guest's TCP or UDP socket, on the simulated network. Nothing here waits.

use std::{
    cell::{Cell, RefCell},
    fmt,
    net::{Ipv4Addr, SocketAddrV4},
    rc::Rc,
    task::Poll,
};

use bytes::{Buf, Bytes, BytesMut};
use caplab_env::{Address, Io, UdpSocket};
use caplab_sim::machine::{Door, Wire};
use libc::{EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP};

use super::{
    epoll::Pollable,
    failure::{Outcome, errno, number},
    kernel::Kernel,
};
use crate::{Event, address};

const UNBOUND: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
/// How much of a message a report shows.
const SHOWN_BYTES: usize = 80;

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

    /// Takes in what the network has for it, and sees that the scheduler is woken for more.
    pub(super) fn refresh(&self, kernel: &Kernel) {
        let state = &mut *self.state.borrow_mut();
        while self.take_one_change(kernel, state) {
            self.edges.update(|it| it + 1);
            kernel.stir();
        }
    }

    fn take_one_change(&self, kernel: &Kernel, state: &mut State) -> bool {
        kernel.poll(|context| match state {
            State::Idle | State::Failed => false,
            State::Connecting(connecting) => {
                *state = match connecting.as_mut().poll(context) {
                    Poll::Pending => return false,
                    Poll::Ready(Ok(wire)) => State::Connected(Connection::new(wire)),
                    Poll::Ready(Err(error)) => {
                        self.error.set(number(&error));
                        State::Failed
                    }
                };
                true
            }
            State::Listening(door, waiting) => {
                std::mem::replace(waiting, door.waiting(context)) < *waiting
            }
            State::Connected(it) => {
                if it.is_full && it.wire.poll_write(context, &[]).is_ready() {
                    it.is_full = false;
                    return true;
                }
                if it.is_drained || it.inbox.len() >= Connection::INBOX_BYTES {
                    return false;
                }
                match it.wire.poll_read(context, &mut it.inbox) {
                    Poll::Pending => return false,
                    Poll::Ready(Ok(length)) => it.is_drained = length == 0,
                    Poll::Ready(Err(error)) => {
                        self.error.set(number(&error));
                        (it.is_drained, it.is_broken) = (true, true);
                    }
                }
                true
            }
            State::Datagrams(socket, next) => {
                while next.is_none()
                    && let Poll::Ready(Ok((bytes, sender))) = socket.poll_receive_from(context)
                {
                    let sender = kernel.socket_address(&sender);
                    let is_it = |it: SocketAddrV4| {
                        it.port() == sender.port()
                            && kernel.host_at(*it.ip()).ok().map(address) == Some(*sender.ip())
                    };
                    if self.peer.get().is_none_or(is_it) {
                        *next = Some((bytes, self.peer.get().unwrap_or(sender)));
                        return true;
                    }
                }
                false
            }
        })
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

    /// Gives up to `most` bytes of a stream, or a whole datagram with its sender. `None` if the
    /// caller must wait.
    pub(super) fn receive(
        &self,
        kernel: &Kernel,
        most: usize,
        peeks: bool,
    ) -> Outcome<Option<(Bytes, Option<SocketAddrV4>)>> {
        let received = match &mut *self.state.borrow_mut() {
            State::Connected(it) if it.inbox.is_empty() && most > 0 => {
                self.take_error()?;
                return Ok(it.is_drained.then(|| (Bytes::new(), None)));
            }
            State::Connected(it) => {
                let bytes = Bytes::copy_from_slice(&it.inbox[..most.min(it.inbox.len())]);
                it.inbox.advance(if peeks { 0 } else { bytes.len() });
                Some((bytes, None))
            }
            State::Datagrams(_, next) => {
                let datagram = if peeks { next.clone() } else { next.take() };
                datagram.map(|(bytes, sender)| (bytes, Some(sender)))
            }
            State::Connecting(_) => None,
            _ if self.is_stream => return self.take_error().and(errno(libc::ENOTCONN)),
            _ => None,
        };
        self.refresh(kernel);
        Ok(received)
    }

    /// Gives how many of `bytes` it took. `None` if the caller must wait.
    pub(super) fn send(
        &self,
        kernel: &Kernel,
        bytes: &[u8],
        to: Option<SocketAddrV4>,
    ) -> Outcome<Option<usize>> {
        if !self.is_stream {
            return self.send_datagram(kernel, bytes, to).map(Some);
        }
        let state = &mut *self.state.borrow_mut();
        let it = match state {
            State::Connecting(_) => return Ok(None),
            State::Connected(it) if !it.is_broken && !it.is_shut => it,
            _ => return self.take_error().and(errno(libc::EPIPE)),
        };
        let written = kernel.poll(|context| {
            std::task::ready!(it.wire.poll_write(context, &[]))?;
            if !bytes.is_empty() {
                it.wire.label("tcp", &self.summary(bytes, self.peer.get()));
            }
            it.wire.poll_write(context, bytes)
        });
        let written = match written {
            Poll::Ready(Ok(length)) => Some(length),
            Poll::Pending => None,
            Poll::Ready(Err(error)) => {
                it.is_broken = true;
                return errno(if it.is_drained {
                    libc::EPIPE
                } else {
                    number(&error)
                });
            }
        };
        it.is_full = written != Some(bytes.len());
        if it.is_full {
            // A short write has not yet asked to be woken.
            let _ = kernel.poll(|context| it.wire.poll_write(context, &[]));
        }
        Ok(written)
    }

    fn send_datagram(
        &self,
        kernel: &Kernel,
        bytes: &[u8],
        to: Option<SocketAddrV4>,
    ) -> Outcome<usize> {
        let Some(to) = to.or(self.peer.get()) else {
            return errno(libc::EDESTADDRREQ);
        };
        let target = Address::new(format!("host-{}", kernel.host_at(*to.ip())?), to.port());
        if bytes.len() > UdpSocket::MAX_BYTES {
            return errno(libc::EMSGSIZE);
        }
        self.bind_if_unbound(kernel)?;
        if let State::Datagrams(socket, _) = &*self.state.borrow() {
            socket.label_with("udp", || self.summary(bytes, Some(to)));
            let _ = kernel.poll(|context| socket.poll_send_to(context, bytes, &target))?;
        }
        Ok(bytes.len())
    }

    fn summary(&self, bytes: &[u8], to: Option<SocketAddrV4>) -> impl fmt::Display {
        let (from, to) = (self.local.get().port(), to.unwrap_or(UNBOUND).port());
        let shown = bytes[..bytes.len().min(SHOWN_BYTES)].escape_ascii();
        fmt::from_fn(move |out| write!(out, "port {from} to {to}, {} bytes: {shown}", bytes.len()))
    }
}

impl Pollable for Socket {
    fn events(&self) -> u32 {
        let when = |is_so: bool, events: i32| if is_so { events } else { 0 };
        let events = match &*self.state.borrow() {
            State::Idle => EPOLLOUT | when(self.is_stream, EPOLLHUP),
            State::Connecting(_) => 0,
            State::Failed => EPOLLIN | EPOLLOUT | EPOLLHUP | EPOLLRDHUP,
            State::Listening(_, waiting) => when(*waiting > 0, EPOLLIN),
            State::Datagrams(_, next) => EPOLLOUT | when(next.is_some(), EPOLLIN),
            State::Connected(it) => {
                when(!it.inbox.is_empty(), EPOLLIN)
                    | when(it.is_drained, EPOLLIN | EPOLLRDHUP)
                    | when(!it.is_full || it.is_shut || it.is_broken, EPOLLOUT)
                    | when(it.is_broken || (it.is_drained && it.is_shut), EPOLLHUP)
            }
        };
        (events | when(self.error.get() != 0, EPOLLERR)) as u32
    }

    fn edges(&self) -> Option<u64> {
        Some(self.edges.get())
    }
}
