//! The master's half of the broker: who is connected, who holds which message, and what awaits the store.
//!
//! This is a state machine that knows no wire protocol. Sessions call it with requests; it answers with
//! units of work for the store, and with [`Output`]s for clients. A persistent change takes effect, and
//! its receipt leaves, only when its records come back committed through [`Exchange::applied`].
//!
//! An exchange lives for one term as master. It is built from the ledger and dropped at demotion, so
//! whatever was delivered and not acknowledged is simply waiting again in the next one.

mod choose;
mod dispatch;
mod feed;
mod inspect;
mod send;
mod settle;
mod subscribe;
mod temporary;
mod upkeep;
mod virtual_topics;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant, Instruments};

use self::dispatch::Parcel;
pub(crate) use self::dispatch::Sources;
use self::feed::{Feed, Memory};
pub(crate) use self::inspect::{Content, Standing, Summary, TopicSummary};
use self::send::{Pending, Shortage, Unit};
pub(crate) use self::settle::Reach;
pub use self::settle::Verdict;
use self::settle::{Removals, Transaction};
use self::subscribe::Consumer;
pub(crate) use self::subscribe::{Mode, Subscription};
use self::upkeep::Compaction;
use crate::address::{self, DEAD_LETTERS, Routes};
use crate::config::Limits;
use crate::ledger::Ledger;
use crate::message::Envelope;
use crate::probes;
use crate::record::Location;
use crate::refusal::Refusal;
use crate::reports::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerId(pub(crate) u64);

/// A reply that a session has encoded, to be sent once its request has taken effect.
#[derive(Debug)]
pub(crate) struct Answer {
    /// What reports call it.
    pub(crate) name: &'static str,
    pub(crate) bytes: Bytes,
    /// The connection closes after it.
    pub(crate) last: bool,
}

#[derive(Debug)]
pub(crate) enum Output {
    Answer(Answer),
    Delivery(Delivery),
    /// A browser has seen the whole queue, or a pull has found nothing.
    Exhausted(ConsumerId),
    Temporary {
        address: Rc<str>,
        exists: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Delivery {
    pub(crate) consumer: ConsumerId,
    /// An encoded [`Message`](crate::message::Message).
    pub(crate) message: Bytes,
    /// Rises with every delivery.
    pub(crate) number: u64,
    pub(crate) redeliveries: u32,
    /// The queue that it comes from, if that is not where it was sent.
    pub(crate) moved_to: Option<Rc<str>>,
}

impl Delivery {
    /// The message's destination and expiry as its consumer sees them. A dead letter never expires.
    pub(crate) fn destination_and_expiry<'a>(&'a self, sent: &Envelope<'a>) -> (&'a str, u64) {
        match self.moved_to.as_deref() {
            Some(DEAD_LETTERS) => (DEAD_LETTERS, 0),
            queue => (queue.unwrap_or(sent.destination), sent.expires),
        }
    }
}

#[derive(Default)]
struct Client {
    name: Option<Rc<str>>,
    /// Its own name for the connection, which it keeps when it reconnects.
    identity: Option<Box<str>>,
    consumers: BTreeSet<ConsumerId>,
    temporaries: BTreeSet<Rc<str>>,
    transactions: BTreeMap<Box<str>, Transaction>,
    transaction_bytes: usize,
    /// The weight of its requests that wait for the store.
    unconfirmed: usize,
    /// The bytes of its answers that have not been handed to its socket.
    answered: usize,
    /// Set while it is made to wait: why, what it has sent since, and the receipts held back.
    throttled: Option<Shortage>,
    overdraft: usize,
    withheld: Vec<Answer>,
    /// Deliveries in order, of which the first waits for its body.
    parcels: VecDeque<Parcel>,
    parcel_bytes: usize,
    unsent_bytes: usize,
    /// Its socket did not take all that it was last offered.
    socket_full: bool,
    /// Its input has ended, so it is handed nothing more.
    leaving: bool,
    /// A delivery was held back because its window was full.
    starved: bool,
}

pub(crate) struct Exchange {
    limits: Limits,
    instruments: Instruments,
    clients: BTreeMap<ConnectionId, Client>,
    client_names: BTreeSet<Rc<str>>,
    consumers: BTreeMap<ConsumerId, Consumer>,
    feeds: BTreeMap<Rc<str>, Feed>,
    /// The feeds that subscribe to topics.
    topics: Routes<Rc<str>>,
    /// Consumers of queue wildcards, which also join queues that appear later.
    roaming: Vec<(Rc<str>, ConsumerId)>,
    temporaries: BTreeMap<Rc<str>, ConnectionId>,
    /// Clients that hear of temporary destinations.
    watchers: BTreeSet<ConnectionId>,
    /// Consumers that have asked for one message, and until when they wait.
    pulls: BTreeMap<ConsumerId, Instant>,
    published: BTreeMap<Rc<str>, u64>,
    /// The disk is nearly full, and what is left is kept for acknowledgements.
    disk_short: bool,
    /// Feeds that may have something to deliver.
    stirred: Vec<Rc<str>>,
    /// Clients that wait for a body, once for each parcel.
    reading: BTreeMap<Location, Vec<ConnectionId>>,
    throttled: BTreeSet<ConnectionId>,
    memory: Memory,
    /// Dead letters that are not stored. Nobody may ever read them, so they must not make producers wait.
    dead_memory: Memory,
    backlog: u64,
    compaction: Compaction,
    unit: Unit,
    removals: Removals,
    /// Records that the store has yet to take, and how many of them make each unit.
    unwritten: VecDeque<Bytes>,
    unit_lengths: VecDeque<usize>,
    /// Counts of this term's records. They come back in order, so the counts tell which have committed.
    logged: u64,
    applied: u64,
    pending: VecDeque<Pending>,
    /// The source of consumer ids, message orders and delivery numbers.
    counter: u64,
    outputs: VecDeque<(ConnectionId, Output)>,
}

impl Exchange {
    pub(crate) fn new(ledger: &Ledger, limits: Limits, instruments: Instruments) -> Self {
        let mut exchange = Exchange {
            limits,
            instruments,
            clients: BTreeMap::new(),
            client_names: BTreeSet::new(),
            consumers: BTreeMap::new(),
            feeds: BTreeMap::new(),
            topics: Routes::default(),
            roaming: Vec::new(),
            temporaries: BTreeMap::new(),
            watchers: BTreeSet::new(),
            pulls: BTreeMap::new(),
            published: BTreeMap::new(),
            disk_short: false,
            stirred: Vec::new(),
            reading: BTreeMap::new(),
            throttled: BTreeSet::new(),
            memory: Memory::default(),
            dead_memory: Memory::default(),
            backlog: ledger.backlog(),
            compaction: Compaction::default(),
            unit: Unit::default(),
            removals: Removals::default(),
            unwritten: VecDeque::new(),
            unit_lengths: VecDeque::new(),
            logged: 0,
            applied: 0,
            pending: VecDeque::new(),
            counter: 0,
            outputs: VecDeque::new(),
        };
        for (name, mailbox) in ledger.mailboxes() {
            exchange.restore_feed(name, mailbox);
        }
        exchange
    }

    /// Admits an authenticated connection. `name` is its JMS client id.
    pub(crate) fn connect(&mut self, id: ConnectionId, name: Option<&str>) -> Result<(), Refusal> {
        let name: Option<Rc<str>> = name.map(Rc::from);
        if let Some(name) = &name {
            address::check_name("bytes in a client id", name)?;
            if !self.client_names.insert(name.clone()) {
                return Err(Refusal::DuplicateClient(name.to_string()));
            }
        }
        let client = self.clients.entry(id).or_default();
        // An OpenWire client may connect again on the same socket, also among its last requests.
        if let Some(name) = name.as_ref().filter(|_| client.leaving) {
            self.client_names.remove(name);
        }
        client.name = name;
        Ok(())
    }

    /// Notes that `id` is the client's connection `identity`. If that is a reconnection, the earlier
    /// socket may look alive for a while yet; it is forgotten at once, and returned to be closed.
    pub(crate) fn take_over(&mut self, id: ConnectionId, identity: &str) -> Option<ConnectionId> {
        let mut others = self.clients.iter().filter(|(other, _)| **other != id);
        let earlier = others
            .find(|(_, it)| it.identity.as_deref() == Some(identity))
            .map(|(other, _)| *other);
        self.clients.entry(id).or_default().identity = Some(identity.into());
        earlier.inspect(|earlier| self.disconnect(*earlier))
    }

    /// Gives up all that a client has, but lets it wait for its answers.
    pub(crate) fn sign_off(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        let (transactions, consumers) = (
            std::mem::take(&mut client.transactions),
            client.consumers.clone(),
        );
        let temporaries = client.temporaries.clone();
        (client.transaction_bytes, client.identity) = (0, None);
        if let Some(name) = client.name.take().filter(|_| !client.leaving) {
            self.client_names.remove(&name);
        }
        self.watchers.remove(&id);
        for transaction in transactions.into_values() {
            self.instruments.probe(&probes::TRANSACTION_ABANDONED);
            self.roll_back(transaction);
        }
        for consumer in consumers {
            self.unsubscribe(consumer, u64::MAX);
        }
        for temporary in temporaries {
            self.drop_temporary(id, &temporary);
        }
    }

    /// Notes that a client's input has ended. It keeps what it holds, since acknowledgements may be among
    /// the requests still to be read, but its id is free for its successor.
    pub(crate) fn note_leaving(&mut self, id: ConnectionId) {
        self.instruments.state(|| Report::Leaving(id));
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        client.leaving = true;
        if let Some(name) = &client.name {
            self.client_names.remove(name);
        }
        for consumer in client.consumers.clone() {
            self.recall_parcels(id, consumer);
        }
    }

    /// Ends a client whose last request has been read. Its connection closes after the answers that it is owed.
    pub(crate) fn hang_up(&mut self, id: ConnectionId) {
        self.sign_off(id);
        let end = Answer {
            name: "end",
            bytes: Bytes::new(),
            last: true,
        };
        self.finish(id, Some(end));
    }

    /// Forgets a connection. What it already sent or acknowledged still takes effect.
    pub(crate) fn disconnect(&mut self, id: ConnectionId) {
        self.sign_off(id);
        self.throttled.remove(&id);
        self.clients.remove(&id);
    }

    pub(crate) fn set_disk_short(&mut self, short: bool) {
        self.disk_short = short;
    }

    pub(crate) fn next_output(&mut self) -> Option<(ConnectionId, Output)> {
        self.outputs.pop_front()
    }

    /// Whether some request has been neither confirmed nor refused.
    pub(crate) fn in_doubt(&self) -> bool {
        !self.pending.is_empty()
    }

    fn client(&mut self, id: ConnectionId) -> &mut Client {
        self.clients
            .get_mut(&id)
            .expect("sessions connect before they make requests")
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}
