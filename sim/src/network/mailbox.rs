//! A datagram port: what is on its way there, and what waits to be read.
//!
//! No timer delivers a datagram. Whoever is about to change the port or a link first lets it
//! [`settle`](Mailbox::settle), so each datagram meets the state that held when it arrived.

use std::{
    collections::{BTreeMap, VecDeque},
    task::{Context, Poll},
};

use bytes::Bytes;
use caplab_faults::Place;

use super::Network;
use crate::clock::Sleeper;

/// What Linux charges a receive buffer for each datagram beyond its bytes, roughly.
const OVERHEAD: usize = 1 << 10;
const QUEUE_BYTES: usize = 256 << 10;
/// The network's own queues overflow too, so a sender that never pauses takes bounded memory.
const IN_FLIGHT_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Datagram {
    pub(super) bytes: Bytes,
    pub(super) sender: Place,
    pub(super) sender_port: u16,
    /// Its number in the trace, if it is kept there.
    pub(super) message: Option<usize>,
}

impl Datagram {
    fn cost(&self) -> usize {
        self.bytes.len() + OVERHEAD
    }
}

pub(super) struct Mailbox {
    /// A closed port still belongs to its last owner.
    pub(super) owner: Place,
    is_open: bool,
    /// How often it has been opened, which tells the present socket from those of the dead.
    openings: u64,
    /// By time of arrival, and then by order of sending.
    in_flight: BTreeMap<(u64, u64), Datagram>,
    in_flight_bytes: usize,
    posted: u64,
    queue: VecDeque<Datagram>,
    queue_bytes: usize,
    reader: Sleeper,
}

impl Mailbox {
    pub(super) fn new(owner: Place) -> Self {
        Self {
            owner,
            is_open: false,
            openings: 0,
            in_flight: BTreeMap::new(),
            in_flight_bytes: 0,
            posted: 0,
            queue: VecDeque::new(),
            queue_bytes: 0,
            reader: Sleeper::default(),
        }
    }

    /// Gives the port to `owner`, and the number of this opening. `None` if it is taken.
    pub(super) fn open(&mut self, network: &Network, owner: Place) -> Option<u64> {
        if self.is_open {
            return None;
        }
        self.settle(network);
        (self.owner, self.is_open) = (owner, true);
        self.openings += 1;
        Some(self.openings)
    }

    pub(super) fn is_held_by(&self, opening: u64) -> bool {
        self.is_open && self.openings == opening
    }

    pub(super) fn close(&mut self) {
        self.is_open = false;
        (self.queue, self.queue_bytes) = (VecDeque::new(), 0);
        self.reader = Sleeper::default();
    }

    pub(super) fn post(&mut self, network: &Network, arrives: u64, datagram: Datagram) {
        self.settle(network);
        if self.in_flight_bytes + datagram.cost() <= IN_FLIGHT_BYTES {
            self.in_flight_bytes += datagram.cost();
            self.posted += 1;
            self.in_flight.insert((arrives, self.posted), datagram);
            self.alert_reader();
        }
    }

    /// Queues or drops each datagram that has arrived.
    pub(super) fn settle(&mut self, network: &Network) {
        let now = network.clock.now();
        while let Some(next) = self.in_flight.first_entry().filter(|it| it.key().0 <= now) {
            let datagram = next.remove();
            self.in_flight_bytes -= datagram.cost();
            if self.is_open
                && self.queue_bytes + datagram.cost() <= QUEUE_BYTES
                && !network.links.borrow().is_cut(datagram.sender, self.owner)
            {
                self.queue_bytes += datagram.cost();
                self.queue.push_back(datagram);
            }
        }
    }

    pub(super) fn poll_take(
        &mut self,
        network: &Network,
        context: &mut Context<'_>,
    ) -> Poll<Datagram> {
        self.settle(network);
        let Some(datagram) = self.queue.pop_front() else {
            self.reader.set_waker(&network.clock, context.waker());
            self.alert_reader();
            return Poll::Pending;
        };
        self.queue_bytes -= datagram.cost();
        Poll::Ready(datagram)
    }

    fn alert_reader(&mut self) {
        if let Some(((arrives, _), _)) = self.in_flight.first_key_value() {
            self.reader.wake_by(*arrives);
        }
    }
}
