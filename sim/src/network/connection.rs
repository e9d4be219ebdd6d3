//! A connection's two pipes, and what closing, crashes, power and partitions do to them.

use std::{
    cell::RefCell,
    fmt::Display,
    io,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use caplab_env::backend::{Descriptors, Socket};
use caplab_faults::{Place, Strike};
use rand::{Rng, RngCore};

use super::{
    Network,
    link::{RETRANSMISSION_TIMEOUT, next_retransmission},
    pipe::{Load, Pipe},
};
use crate::{
    clock::{NEVER, Sleeper},
    descriptors::Descriptor,
};

/// How long keepalive takes to give up on a peer that has vanished, as real sockets have it set.
const KEEPALIVE: u64 = 120_000_000_000;

struct Side {
    place: Place,
    /// What this side sends.
    pipe: Pipe,
    /// Its task, while the pipe is full.
    writer: Sleeper,
    /// It was closed, or its process died.
    gone: bool,
    /// It has sent its last byte.
    shut: bool,
    /// Whether a partition holds what it sends.
    cut: bool,
    /// When it sent the first packet that a partition holds.
    held_since: Option<u64>,
    /// When keepalive ends the connection for it.
    expires: u64,
}

pub(super) struct Connection {
    key: usize,
    sides: [Side; 2],
    /// How many [`End`]s exist.
    ends: u8,
}

impl Connection {
    fn route(&self, side: usize) -> (Place, Place) {
        (self.sides[side].place, self.sides[1 - side].place)
    }

    /// When a packet that `side` sends at `time` arrives.
    fn arrival(&mut self, network: &Network, side: usize, time: u64) -> u64 {
        let (from, to) = self.route(side);
        let delay = network.links.borrow_mut().delay(from, to);
        if self.sides[side].cut {
            self.sides[side].held_since.get_or_insert(time);
            NEVER
        } else {
            time.saturating_add(delay)
        }
    }

    /// Sends a close or a reset. Nothing follows a reset.
    fn signal(&mut self, network: &Network, side: usize, time: u64, load: Load) {
        if self.sides[side].pipe.reset_time().is_none() {
            let arrives = self.arrival(network, side, time);
            self.sides[side].pipe.push(arrives, load);
            self.alert(network, side);
        }
    }

    fn shut(&mut self, network: &Network, side: usize) {
        if !std::mem::replace(&mut self.sides[side].shut, true) {
            self.signal(network, side, network.clock.now(), Load::Close);
        }
    }

    /// Closes `side`'s socket. Unread input makes that a reset, which overtakes what is unsent.
    fn close(&mut self, network: &Network, side: usize) {
        let now = network.clock.now();
        if self.sides[1 - side].pipe.has_data(now) {
            self.abort(network, side);
        } else {
            self.sides[side].gone = true;
            self.shut(network, side);
            self.answer_strays(network, side);
        }
    }

    fn abort(&mut self, network: &Network, side: usize) {
        if !std::mem::replace(&mut self.sides[side].gone, true) {
            self.lose_unsent(network, side);
            self.signal(network, side, network.clock.now(), Load::Reset);
        }
    }

    /// Sees that the other side learns of what `side` has sent.
    fn alert(&mut self, network: &Network, side: usize) {
        self.sides[side].pipe.alert_reader(&network.clock);
        if let Some(time) = self.sides[side].pipe.reset_time() {
            self.sides[1 - side].writer.wake_by(time);
        }
    }

    /// Data that reaches a side which is gone is answered with a reset, if its host has power.
    fn answer_strays(&mut self, network: &Network, side: usize) {
        if !self.sides[side].gone || network.is_dark(self.sides[side].place) {
            return;
        }
        if let Some(stray) = self.sides[1 - side].pipe.packets.front()
            && stray.arrives != NEVER
        {
            let time = stray.arrives.max(network.clock.now());
            self.signal(network, side, time, Load::Reset);
        }
    }

    /// Loses what `side` has not got onto the wire: all that is held, and some that is not.
    fn lose_unsent(&mut self, network: &Network, side: usize) {
        let (from, to) = self.route(side);
        let pipe = &mut self.sides[side].pipe;
        let at_risk = pipe.arrived_by(network.clock.now())..=pipe.unheld();
        pipe.lose(
            network
                .links
                .borrow_mut()
                .random(from, to)
                .random_range(at_risk),
        );
    }

    /// Holds or releases packets after a partition starts or heals.
    pub(super) fn follow_links(&mut self, network: &Network) {
        let now = network.clock.now();
        for side in 0..2 {
            let (from, to) = self.route(side);
            let cut = network.links.borrow().is_cut(from, to);
            if std::mem::replace(&mut self.sides[side].cut, cut) == cut {
                continue;
            }
            let held_since = self.sides[side].held_since.take();
            let pipe = &self.sides[side].pipe;
            if pipe.arrived_by(now) == pipe.packets.len() {
                continue;
            }
            let resent = match held_since.filter(|_| network.hardware.backs_off) {
                Some(sent) => next_retransmission(sent, now),
                None if cut => now,
                None => {
                    let mut links = network.links.borrow_mut();
                    now + links
                        .random(from, to)
                        .random_range(0..2 * RETRANSMISSION_TIMEOUT)
                }
            };
            let arrives = self.arrival(network, side, resent);
            let pipe = &mut self.sides[side].pipe;
            pipe.postpone(pipe.arrived_by(now), arrives);
            self.alert(network, side);
        }
        (0..2).for_each(|side| self.answer_strays(network, side));
    }

    pub(super) fn follow_power(&mut self, network: &Network) {
        for side in 0..2 {
            if network.is_dark(self.sides[side].place) {
                self.sides[side].gone = true;
                self.lose_unsent(network, side);
                let expires = self.sides[1 - side]
                    .expires
                    .min(network.clock.now() + KEEPALIVE);
                self.sides[1 - side].expires = expires;
                self.sides[side].pipe.reader.wake_by(expires);
            }
            self.answer_strays(network, side);
        }
    }

    /// The process at `place` has crashed.
    pub(super) fn abandon(&mut self, network: &Network, place: Place) {
        for side in 0..2 {
            if self.sides[side].place == place {
                self.abort(network, side);
            }
        }
    }

    /// The process at `place` has exited, and the kernel closes its sockets.
    pub(super) fn release(&mut self, network: &Network, place: Place) {
        for side in 0..2 {
            if self.sides[side].place == place && !self.sides[side].gone {
                self.close(network, side);
            }
        }
    }

    pub(super) fn reset_if_hit(&mut self, network: &Network, strike: &Strike) {
        let (near, far) = self.route(0);
        if strike.lies_between(near, far) {
            for side in 0..2 {
                self.lose_unsent(network, side);
                self.signal(network, side, network.clock.now(), Load::Reset);
            }
        }
    }

    /// Sends the packets for `bytes`. Gives the pipe that is to hold them, unless they go nowhere.
    fn write(&mut self, network: &Network, side: usize, bytes: &[u8]) -> Option<&mut Pipe> {
        if bytes.is_empty() || self.sides[side].gone {
            return None;
        }
        let now = network.clock.now();
        let (from, to) = self.route(side);
        network
            .monitor
            .hash(now, (from.index() << 16 | to.index()) as u64, bytes);
        if self.sides[side].pipe.reset_time().is_some() {
            return None;
        }
        let bits = network.links.borrow_mut().random(from, to).next_u32();
        let split = match bits % 256 < network.hardware.split_chance {
            true => (bits >> 8) as usize % bytes.len(),
            false => 0,
        };
        let (head, tail) = bytes.split_at(split);
        for part in [head, tail].into_iter().filter(|it| !it.is_empty()) {
            // A byte takes a nanosecond on the wire.
            let arrives = self.arrival(network, side, now + part.len() as u64);
            self.sides[side].pipe.push(arrives, Load::Data(part.len()));
        }
        self.sides[side].pipe.alert_reader(&network.clock);
        self.answer_strays(network, 1 - side);
        Some(&mut self.sides[side].pipe)
    }

    /// How many bytes `side` may write now.
    fn poll_room(
        &mut self,
        network: &Network,
        side: usize,
        context: &Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let reset = self.sides[1 - side].pipe.reset_time().unwrap_or(NEVER);
        if reset <= network.clock.now() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        let (from, to) = self.route(side);
        let own = &mut self.sides[side];
        if own.shut {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let room = network.links.borrow().window(from, to) - own.pipe.unread();
        if room == 0 {
            own.writer.set_waker(&network.clock, context.waker());
            own.writer.wake_by(reset);
            return Poll::Pending;
        }
        Poll::Ready(Ok(room))
    }

    /// Whether nothing has come for `side`. If so, its task is woken when something does.
    fn awaits_input(&mut self, network: &Network, side: usize, context: &Context<'_>) -> bool {
        let (expires, pipe) = (self.sides[side].expires, &mut self.sides[1 - side].pipe);
        let next = (pipe.packets.front()).map_or(expires, |it| it.arrives.min(expires));
        let is_later = next > network.clock.now();
        if is_later {
            pipe.reader.set_waker(&network.clock, context.waker());
            pipe.reader.wake_by(next);
        }
        is_later
    }
}

/// One side's socket.
pub(super) struct End {
    network: Rc<Network>,
    connection: Rc<RefCell<Connection>>,
    side: usize,
    /// A connection that waits to be accepted has none yet.
    descriptor: Option<Descriptor>,
}

impl End {
    pub(super) fn owned_through(mut self, descriptor: Descriptor) -> Box<Self> {
        self.descriptor = Some(descriptor);
        Box::new(self)
    }

    pub(super) fn abort(&self) {
        (self.connection.borrow_mut()).abort(&self.network, self.side);
    }

    /// Whether the other side has closed or died, though this one may not have heard yet.
    pub(super) fn is_deserted(&self) -> bool {
        let other = &self.connection.borrow().sides[1 - self.side];
        other.gone || other.shut
    }

    pub(super) fn pair(network: &Rc<Network>, places: [Place; 2]) -> [Self; 2] {
        let mut connections = network.connections.borrow_mut();
        let side = |place| Side {
            place,
            pipe: Pipe::default(),
            writer: Sleeper::default(),
            gone: false,
            shut: false,
            cut: false,
            held_since: None,
            expires: NEVER,
        };
        let connection = Rc::new(RefCell::new(Connection {
            key: connections.vacant_key(),
            sides: places.map(side),
            ends: 2,
        }));
        connections.insert(connection.clone());
        [0, 1].map(|side| Self {
            network: network.clone(),
            connection: connection.clone(),
            side,
            descriptor: None,
        })
    }
}

impl Socket for End {
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        into: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        let (network, connection) = (&*self.network, &mut *self.connection.borrow_mut());
        network.clock.effort.count_poll();
        if connection.awaits_input(network, self.side, context) {
            return Poll::Pending;
        }
        let (now, sender) = (network.clock.now(), &mut connection.sides[1 - self.side]);
        let length = sender.pipe.read(now, into);
        if length > 0 {
            while let Some(number) = sender.pipe.take_received() {
                network.monitor.received(number);
            }
            sender.writer.wake();
            return Poll::Ready(Ok(length));
        }
        Poll::Ready(
            match sender.pipe.packets.front().filter(|it| it.arrives <= now) {
                Some(packet) if packet.load == Load::Close => Ok(0),
                Some(_) => Err(io::ErrorKind::ConnectionReset.into()),
                None => Err(io::ErrorKind::TimedOut.into()),
            },
        )
    }

    fn awaits_input(&mut self, context: &mut Context<'_>) -> bool {
        (self.connection.borrow_mut()).awaits_input(&self.network, self.side, context)
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (network, connection) = (&*self.network, &mut *self.connection.borrow_mut());
        let room = ready!(connection.poll_room(network, self.side, context))?;
        let bytes = &bytes[..bytes.len().min(room)];
        if let Some(pipe) = connection.write(network, self.side, bytes) {
            pipe.copy_in(bytes);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_hand_over(
        &mut self,
        context: &mut Context<'_>,
        bytes: &mut BytesMut,
    ) -> Poll<io::Result<()>> {
        let (network, connection) = (&*self.network, &mut *self.connection.borrow_mut());
        let room = ready!(connection.poll_room(network, self.side, context))?;
        let length = bytes.len().min(room);
        match connection.write(network, self.side, &bytes[..length]) {
            Some(pipe) if length == bytes.len() => pipe.move_in(bytes),
            Some(pipe) => {
                pipe.copy_in(&bytes[..length]);
                bytes.advance(length);
            }
            None => bytes.advance(length),
        }
        Poll::Ready(Ok(()))
    }

    fn shutdown(&mut self) {
        let (network, side) = (&*self.network, self.side);
        let connection = &mut *self.connection.borrow_mut();
        if !connection.sides[side].gone {
            connection.shut(network, side);
            connection.answer_strays(network, 1 - side);
        }
    }

    fn descriptors(&self) -> Option<Descriptors> {
        self.descriptor.as_ref()?.table().usage()
    }

    fn label(&mut self, name: &'static str, summary: Option<&dyn Display>) {
        let summary = self.network.monitor.summarize(summary);
        let connection = &mut *self.connection.borrow_mut();
        let (from, to) = connection.route(self.side);
        if let Some(number) = self.network.monitor.sent(name, summary, from, to) {
            connection.sides[self.side].pipe.label(number);
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let (network, side) = (&*self.network, self.side);
        let connection = &mut *self.connection.borrow_mut();
        connection.sides[1 - side].pipe.reader = Sleeper::default();
        connection.sides[side].writer = Sleeper::default();
        if !connection.sides[side].gone {
            connection.close(network, side);
        }
        connection.ends -= 1;
        if connection.ends == 0 {
            network.connections.borrow_mut().remove(connection.key);
        }
    }
}
