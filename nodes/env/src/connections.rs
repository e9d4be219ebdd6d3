//! All of a process's sockets behind one poll, so that one task can drive its state machines.

mod connection;

use std::{
    collections::VecDeque,
    fmt::Display,
    io,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::BytesMut;
use rustc_hash::FxHashMap;
use serde::Serialize;

use self::connection::{Connection, Link};
use crate::{Address, Env, Listener, Stream, frame, network::ACCEPT_RETRY, ready::ReadyList};

/// How long a closed connection may take to hand over its last bytes.
const LINGER: Duration = Duration::from_secs(10);
const LOOPBACK: &str = "127.0.0.1";
/// Marks a key on the ready list as the end of its connection's linger.
const EXPIRED: u64 = 1 << 63;

/// Names a connection. Ids rise and are never reused, so a stale one is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u64);

impl ConnectionId {
    /// The id with this number, for stepping a state machine in a test.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The id's number.
    pub const fn number(self) -> u64 {
        self.0
    }
}

/// Names a listening port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListenerId(u64);

/// Something that happened on the network.
#[derive(Debug)]
pub enum NetworkEvent {
    /// A peer connected to one of our ports.
    Accepted(ListenerId, ConnectionId),
    /// Our [`Connections::connect`] succeeded.
    Connected(ConnectionId),
    /// More bytes are in the connection's [`inbox`](Connections::inbox).
    Received(ConnectionId),
    /// A [`backlog`](Connections::backlog) that the socket had pushed back on is now written.
    Drained(ConnectionId),
    /// The peer of a connection that [may half-close](Connections::allow_half_close) has sent its
    /// last byte. The inbox stays, and what is sent may still be read.
    Ended(ConnectionId),
    /// The attempt failed, or the peer closed or reset the connection. It is gone.
    Closed(ConnectionId, io::Error),
}

struct Port {
    listener: Listener,
    waker: Waker,
    room: usize,
    owner: usize,
}

/// A set of listeners and buffered connections.
///
/// The owner bounds the buffers: it empties each inbox or stops reading, and watches the backlog
/// of what it sends. Calls about a connection that is gone do nothing.
pub struct Connections {
    env: Env,
    ports: FxHashMap<u64, Port>,
    connections: FxHashMap<u64, Connection>,
    last_key: u64,
    ready: ReadyList,
    /// The keys that are left of this round.
    round: VecDeque<u64>,
    unflushed: Vec<u64>,
    /// Which of a [`Reactor`](crate::Reactor)'s sources the next socket is opened for.
    pub(crate) owner: usize,
}

impl Connections {
    /// An empty hub.
    pub fn new(env: &Env) -> Self {
        Self {
            env: env.clone(),
            ports: FxHashMap::default(),
            connections: FxHashMap::default(),
            last_key: 0,
            ready: ReadyList::default(),
            round: VecDeque::new(),
            unflushed: Vec::new(),
            owner: 0,
        }
    }

    /// Listens on `address`. Beyond `limit` open connections, new ones are closed at once.
    pub fn listen(&mut self, address: &Address, limit: usize) -> io::Result<ListenerId> {
        let listener = self.bind(address)?;
        Ok(self.add_port(listener, limit))
    }

    /// Like [`listen`](Self::listen), for a port that only [peers](Listener::for_peers) use.
    pub fn listen_for_peers(&mut self, address: &Address, limit: usize) -> io::Result<ListenerId> {
        let listener = self.bind(address)?.for_peers();
        Ok(self.add_port(listener, limit))
    }

    /// Makes a port take connections on 127.0.0.1 too, under the same limit, unless it does.
    pub fn add_loopback(&mut self, listener: ListenerId) -> io::Result<()> {
        let is_covered = |it: &&Address| matches!(it.host(), LOOPBACK | "0.0.0.0" | "::");
        let Some(own) = self.local_address(listener).filter(|it| !is_covered(it)) else {
            return Ok(());
        };
        let loopback = self.bind(&Address::new(LOOPBACK, own.port()))?;
        let port = self.ports.get_mut(&listener.0).expect("it has an address");
        port.listener.also(loopback);
        port.waker.wake_by_ref();
        Ok(())
    }

    fn bind(&self, address: &Address) -> io::Result<Listener> {
        self.env.listen(address).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })
    }

    fn add_port(&mut self, listener: Listener, limit: usize) -> ListenerId {
        let (key, waker) = self.new_source();
        let port = Port {
            listener,
            waker,
            room: limit,
            owner: self.owner,
        };
        self.ports.insert(key, port);
        ListenerId(key)
    }

    /// The address that `listener` is bound to.
    pub fn local_address(&self, listener: ListenerId) -> Option<&Address> {
        Some(self.ports.get(&listener.0)?.listener.address())
    }

    /// Closes a port. Its connections stay open.
    pub fn stop_listening(&mut self, listener: ListenerId) {
        self.ports.remove(&listener.0);
    }

    /// Starts to connect. What is sent meanwhile waits. The attempt can hang: close it when late.
    pub fn connect(&mut self, address: &Address) -> ConnectionId {
        self.add(
            Link::Connecting(self.env.connect(address)),
            None,
            self.owner,
        )
    }

    /// The other end of an open connection.
    pub fn peer(&self, id: ConnectionId) -> Option<&Address> {
        match &self.connections.get(&id.0)?.link {
            Link::Open(stream) => Some(stream.peer()),
            Link::Connecting(_) => None,
        }
    }

    /// The bytes received and not yet taken out.
    #[inline]
    pub fn inbox(&mut self, id: ConnectionId) -> Option<&mut BytesMut> {
        let connection = self.connections.get_mut(&id.0)?;
        (!connection.closing).then_some(&mut connection.inbox)
    }

    /// Takes the next whole [`frame`] of at most `limit` bytes out of the inbox.
    pub fn receive_frame<T: serde::de::DeserializeOwned>(
        &mut self,
        id: ConnectionId,
        limit: usize,
    ) -> Result<Option<T>, frame::FrameError> {
        self.inbox(id)
            .map_or(Ok(None), |inbox| frame::decode(inbox, limit))
    }

    /// Queues the message that `encode` appends, which reports call `name`.
    #[inline]
    pub fn send(
        &mut self,
        id: ConnectionId,
        name: &'static str,
        encode: impl FnOnce(&mut BytesMut),
    ) {
        self.queue(id, |stream| stream.label(name), encode);
    }

    /// Like [`send`](Self::send), with a [summary](Stream::label_with) for reports.
    #[inline]
    pub fn send_with<S: Display>(
        &mut self,
        id: ConnectionId,
        name: &'static str,
        encode: impl FnOnce(&mut BytesMut),
        summary: impl FnOnce() -> S,
    ) {
        self.queue(id, |stream| stream.label_with(name, summary), encode);
    }

    #[inline]
    fn queue(
        &mut self,
        id: ConnectionId,
        label: impl FnOnce(&mut Stream),
        encode: impl FnOnce(&mut BytesMut),
    ) {
        let Some(connection) = self.connections.get_mut(&id.0).filter(|it| !it.closing) else {
            return;
        };
        if connection.outbox.is_empty() {
            self.unflushed.push(id.0);
        }
        if let Link::Open(stream) = &mut connection.link {
            label(stream);
        }
        encode(&mut connection.outbox);
    }

    /// Queues `message` as one [`frame`].
    pub fn send_frame<T: Serialize>(&mut self, id: ConnectionId, name: &'static str, message: &T) {
        self.send(id, name, |out| frame::encode(out, message));
    }

    /// Like [`send_frame`](Self::send_frame), with a [summary](Stream::label_with) for reports.
    pub fn send_frame_with<T: Serialize, S: Display>(
        &mut self,
        id: ConnectionId,
        name: &'static str,
        message: &T,
        summary: impl FnOnce() -> S,
    ) {
        self.send_with(id, name, |out| frame::encode(out, message), summary);
    }

    /// The bytes queued and not yet taken by the socket. An owner that stops sending because of
    /// this should [`flush`](Self::flush) and look again: `Drained` follows only a backlog that
    /// a flush left behind.
    #[inline]
    pub fn backlog(&self, id: ConnectionId) -> usize {
        self.connections.get(&id.0).map_or(0, |it| it.outbox.len())
    }

    /// Stops or resumes reading, which pushes back on the peer.
    pub fn set_reading(&mut self, id: ConnectionId, reading: bool) {
        if let Some(connection) = self.connections.get_mut(&id.0).filter(|it| !it.closing) {
            if reading && !connection.reading {
                connection.waker.wake_by_ref();
            }
            connection.reading = reading;
        }
    }

    /// Lets the owner finish what the peer has sent. However the peer's input ends, also by a
    /// reset, the event is then [`Ended`](NetworkEvent::Ended) and never `Closed`, and the owner
    /// must close the connection itself. Once the peer is gone, what is sent to it is dropped.
    pub fn allow_half_close(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id.0) {
            connection.may_half_close = true;
        }
    }

    /// Closes a connection and drops its backlog. No event about it follows.
    pub fn close(&mut self, id: ConnectionId) {
        let accepted_by = self.connections.remove(&id.0).and_then(|it| it.accepted_by);
        if let Some(port) = accepted_by.and_then(|listener| self.ports.get_mut(&listener.0)) {
            port.room += 1;
        }
    }

    /// Closes a connection once its backlog is written and the peer has closed too, or after ten
    /// seconds. Input is dropped meanwhile, since closing on unread input would reset the
    /// connection and could take the last answer with it. No event follows.
    pub fn close_after_flush(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id.0).filter(|it| !it.closing) else {
            return;
        };
        connection.closing = true;
        if connection.linger() {
            return self.close(id);
        }
        self.wake_after(LINGER, id.0 | EXPIRED);
    }

    pub(crate) fn close_all_of_owner(&mut self) {
        self.ports.retain(|_, it| it.owner != self.owner);
        self.connections.retain(|_, it| it.owner != self.owner);
    }

    /// Hands what was sent to the sockets. [`poll_event`](Self::poll_event) does this before it
    /// returns `Pending`, so a driver that polls the hub last in each turn need not.
    #[inline]
    pub fn flush(&mut self) {
        if !self.unflushed.is_empty() {
            self.write_unflushed();
        }
    }

    fn write_unflushed(&mut self) {
        for key in self.unflushed.drain(..) {
            if let Some(connection) = self.connections.get_mut(&key) {
                connection.write();
            }
        }
    }

    /// The next event. Call it until it is `Pending`.
    pub fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<NetworkEvent> {
        loop {
            while let Some(key) = self.next_key() {
                if let Some((_, event)) = self.step(key) {
                    return Poll::Ready(event);
                }
            }
            self.flush();
            if !self.begin_round(context.waker()) {
                return Poll::Pending;
            }
        }
    }

    /// Gives whether any key is ready. If none is, the next one wakes `task`.
    #[inline]
    pub(crate) fn begin_round(&mut self, task: &Waker) -> bool {
        if self.round.is_empty() {
            self.ready.take(&mut self.round, task);
        }
        !self.round.is_empty()
    }

    #[inline]
    pub(crate) fn next_key(&mut self) -> Option<u64> {
        self.round.pop_front()
    }

    /// Polls the socket of `key`, if there is one, and gives its owner with its news.
    pub(crate) fn step(&mut self, key: u64) -> Option<(usize, NetworkEvent)> {
        let id = ConnectionId(key & !EXPIRED);
        let Some(connection) = self.connections.get_mut(&id.0) else {
            return self.accept(key);
        };
        if connection.closing {
            if key & EXPIRED != 0 || connection.linger() {
                self.close(id);
            }
            return None;
        }
        let (owner, event) = (connection.owner, connection.step(id)?);
        match event {
            NetworkEvent::Closed(..) => self.close(id),
            NetworkEvent::Received(_) if connection.awaits_input() => {}
            // It may have more to say, but only after the others, and after a flush: a peer that
            // never pauses must not hold back everyone's replies.
            _ => connection.waker.wake_by_ref(),
        }
        Some((owner, event))
    }

    fn accept(&mut self, key: u64) -> Option<(usize, NetworkEvent)> {
        let port = self.ports.get_mut(&key)?;
        let mut context = Context::from_waker(&port.waker);
        let Poll::Ready(outcome) = port.listener.poll_accept(&mut context) else {
            return None;
        };
        let Ok(stream) = outcome.inspect_err(|error| tracing::warn!("cannot accept: {error}"))
        else {
            self.wake_after(ACCEPT_RETRY, key);
            return None;
        };
        port.waker.wake_by_ref();
        if port.room == 0 {
            tracing::warn!("refused {}: too many connections", stream.peer());
            return None;
        }
        port.room -= 1;
        let (listener, owner) = (ListenerId(key), port.owner);
        let id = self.add(Link::Open(stream), Some(listener), owner);
        Some((owner, NetworkEvent::Accepted(listener, id)))
    }

    fn add(&mut self, link: Link, accepted_by: Option<ListenerId>, owner: usize) -> ConnectionId {
        let (key, waker) = self.new_source();
        self.connections
            .insert(key, Connection::new(link, waker, accepted_by, owner));
        ConnectionId(key)
    }

    /// A fresh key, and the waker that puts it on the ready list.
    pub(crate) fn new_key(&mut self) -> (u64, Waker) {
        self.last_key += 1;
        (self.last_key, self.ready.waker(self.last_key))
    }

    /// The same, already on the list so that its socket gets a first poll.
    fn new_source(&mut self) -> (u64, Waker) {
        let (key, waker) = self.new_key();
        waker.wake_by_ref();
        (key, waker)
    }

    fn wake_after(&self, delay: Duration, key: u64) {
        let (env, waker) = (self.env.clone(), self.ready.waker(key));
        self.env.spawn(async move {
            env.sleep(delay).await;
            waker.wake();
        });
    }
}
