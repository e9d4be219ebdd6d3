//! The connections: what each has open, what is on its way to it, and whether it must wait.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use caplab_env::ConnectionId;

use super::consumers::Held;
use super::slot::{Facts, OVERHEAD, Slot};
use super::units::Shortage;
use crate::delivery::{Answer, ConsumerId, Output, Verdict};
use crate::record::Location;

pub(crate) struct Parcel {
    pub(crate) consumer: ConsumerId,
    /// `None` marks the end of a browse, or of a pull.
    pub(crate) cargo: Option<Cargo>,
}

pub(crate) struct Cargo {
    /// `None` for a browser's copy.
    pub(crate) feed: Option<Rc<str>>,
    pub(crate) slot: Slot,
    pub(crate) facts: Facts,
    pub(crate) message: Option<Bytes>,
}

impl Parcel {
    /// The message that it took out of a feed, if any.
    pub(crate) fn taken(&self) -> Option<(&Rc<str>, &Slot)> {
        let cargo = self.cargo.as_ref()?;
        Some((cargo.feed.as_ref()?, &cargo.slot))
    }

    pub(crate) fn weight(&self) -> usize {
        self.cargo
            .as_ref()
            .map_or(0, |cargo| cargo.facts.size + OVERHEAD)
    }
}

#[derive(Default)]
pub(crate) struct Transaction {
    pub(crate) sends: Vec<Bytes>,
    pub(crate) settled: Vec<(ConsumerId, Held, Verdict)>,
    pub(crate) bytes: usize,
    /// A part was refused. The client may have sent its commit already, and must not get half.
    pub(crate) doomed: bool,
}

impl Transaction {
    pub(crate) fn held(&self) -> impl Iterator<Item = &Held> {
        self.settled.iter().map(|(_, held, _)| held)
    }
}

#[derive(Default)]
pub(crate) struct Client {
    pub(crate) name: Option<Rc<str>>,
    /// Its own name for the connection, which it keeps when it reconnects.
    pub(crate) identity: Option<Box<str>>,
    pub(crate) consumers: BTreeSet<ConsumerId>,
    pub(crate) temporaries: BTreeSet<Rc<str>>,
    pub(crate) transactions: BTreeMap<Box<str>, Transaction>,
    pub(crate) transaction_bytes: usize,
    /// The weight of its requests that wait for the store.
    pub(crate) unconfirmed: usize,
    /// The bytes of its answers that have not been handed to its socket.
    pub(crate) answered: usize,
    /// Set while it is made to wait: why, what it has sent since, and the receipts held back.
    pub(crate) throttled: Option<Shortage>,
    pub(crate) overdraft: usize,
    pub(crate) withheld: Vec<Answer>,
    /// Deliveries in order, of which the first waits for its body.
    pub(crate) parcels: VecDeque<Parcel>,
    pub(crate) parcel_bytes: usize,
    pub(crate) unsent_bytes: usize,
    /// Its socket did not take all that it was last offered.
    pub(crate) socket_full: bool,
    /// Its input has ended, so it is handed nothing more.
    pub(crate) leaving: bool,
    /// A delivery was held back because its window was full.
    pub(crate) starved: bool,
}

#[derive(Default)]
pub(crate) struct Clients {
    pub(crate) all: BTreeMap<ConnectionId, Client>,
    /// The JMS client ids that are in use.
    pub(crate) names: BTreeSet<Rc<str>>,
    /// Those that wait for a body from the disk, once for each parcel.
    pub(crate) reading: BTreeMap<Location, Vec<ConnectionId>>,
    throttled: BTreeSet<ConnectionId>,
    pub(crate) outputs: VecDeque<(ConnectionId, Output)>,
}

impl Clients {
    pub(crate) fn get(&mut self, id: ConnectionId) -> &mut Client {
        (self.all.get_mut(&id)).expect("sessions connect before they make requests")
    }

    pub(crate) fn remove(&mut self, id: ConnectionId) {
        self.throttled.remove(&id);
        self.all.remove(&id);
    }

    /// Makes a producer wait, by holding back the receipt of a request of this `weight`.
    pub(crate) fn throttle(
        &mut self,
        id: ConnectionId,
        why: Shortage,
        weight: usize,
        receipt: Option<Answer>,
    ) {
        self.throttled.insert(id);
        let client = self.get(id);
        client.throttled = Some(why);
        client.overdraft += weight;
        client.withheld.extend(receipt);
    }

    /// Those that wait, though their shortage has passed.
    pub(crate) fn relieved(&self, is_short: impl Fn(Shortage) -> bool) -> Vec<ConnectionId> {
        let is_relieved = |id: &ConnectionId| !self.all[id].throttled.is_some_and(&is_short);
        self.throttled.iter().copied().filter(is_relieved).collect()
    }

    /// Sends the receipts that were held back.
    pub(crate) fn release(&mut self, id: ConnectionId) {
        self.throttled.remove(&id);
        let client = self.get(id);
        (client.throttled, client.overdraft) = (None, 0);
        let receipts = take(&mut client.withheld).into_iter();
        self.outputs
            .extend(receipts.map(|it| (id, Output::Answer(it))));
    }
}
