//! The `queue` and `topic` workloads: clients send unique numbers, and consumers take them some
//! seconds later.
//!
//! The lag keeps a backlog in the broker at all times; the loss of a message that was already
//! consumed would go unseen. A topic is judged as one queue for each subscriber: a send is recorded
//! once under each subscriber's key.

mod book;
mod consumer;
mod dispatch;
mod drill;
mod evidence;
mod one_shot;
mod operator;
mod producer;
mod receipts;
mod service;
mod settings;

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use caplab_broker::{Protocol, client, reports::Report};
use caplab_core::{
    Change, Client, Evidence, Invariant, ScenarioError, Seat, Service, Table, Timeout, Tolerance,
    Workload,
};
use caplab_env::{Address, Env, Instant};
use caplab_faults::Kind;
use caplab_history::{Check, Text, queue};

use self::{
    book::Book,
    dispatch::Dispatch,
    producer::Producer,
    receipts::Receipts,
    settings::{Acknowledge, Settings, Shape},
};
use crate::{
    broker::service::{Broker, OPENWIRE_PORT, STOMP_PORT},
    coordinator::service::Coordinator,
};

/// A message's value is its operation's number times this, plus its place in the transaction.
const VALUES_PER_OPERATION: i64 = 10;
const DEAD_LETTERS: &str = "/queue/ActiveMQ.DLQ";
/// Its messages grow old, so the broker must copy them forward to free its journal.
const NEGLECTED: &str = "/queue/neglected";
/// More than a broker needs for a message in memory, beyond its body.
const MESSAGE_OVERHEAD: usize = 512;
/// How long consumers keep their backlog once the load has ended. A fault that starts then should
/// have something to lose, but a probe may be waiting for the room.
const LAG_IN_RECOVERY: Duration = Duration::from_secs(5);

pub(crate) struct Messaging {
    settings: Settings,
    broker: Broker,
    coordinator: Coordinator,
}

impl Messaging {
    pub(crate) fn queue(top: &Table) -> Result<Self, ScenarioError> {
        Self::read(top, Settings::queue(&top.table("workload")?)?)
    }

    pub(crate) fn topic(top: &Table) -> Result<Self, ScenarioError> {
        Self::read(top, Settings::topic(&top.table("workload")?)?)
    }

    fn read(top: &Table, settings: Settings) -> Result<Self, ScenarioError> {
        let is_durable = matches!(settings.shape, Shape::Topic { durable: true, .. });
        let is_unstored =
            !settings.persistent || matches!(settings.shape, Shape::Topic { durable: false, .. });
        // It holds up drills alone.
        let memories: &[usize] = if settings.drills && !is_unstored {
            &[drill::SMALL_MEMORY]
        } else {
            &[]
        };
        let mut broker = Broker::read(top, is_durable, memories)?;
        if is_unstored {
            // Each client also sends a probe.
            let sends = top.operations()? + top.clients()? as u64;
            let each = settings.longest_send() * (settings.message_bytes + MESSAGE_OVERHEAD);
            broker.unstored_bytes = sends * each as u64;
        }
        Ok(Self {
            settings,
            broker,
            coordinator: Coordinator::read(top)?,
        })
    }
}

/// These follow messages through the store's log, so they need a log that no failover undoes.
fn of_stored_messages(
    transaction_length: i64,
    prefetch: u16,
    one_consumer: bool,
) -> [Invariant; 3] {
    let (mut book, mut receipts) = (Book::default(), Receipts::new(transaction_length));
    let mut dispatch = Dispatch::new(prefetch, one_consumer);
    let names = ["stored-first", "queue-order", "held-once"];
    let [stored, order, custody] = Invariant::panel(names, move |it: &Change<Report>| {
        let committed = book.see(it);
        if book.is_void {
            return [Ok(()), Ok(()), Ok(())];
        }
        let [order, custody] = dispatch.see(it, &book, committed);
        [receipts.see(it, &book, committed), order, custody]
    });
    [
        stored.demands("A receipt comes only after the store has committed what it confirms"),
        order.demands("Each consumer gets the oldest message that waits, given back or not"),
        custody.demands("A message has one holder, within its prefetch, and goes only with cause"),
    ]
}

impl Workload for Messaging {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![
            Arc::new(self.coordinator.clone()),
            Arc::new(self.broker.clone()),
        ]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let shared = Rc::new(Shared::new(self.settings, &seats));
        let client = |seat| Rc::new(Producer::new(seat, shared.clone())) as Rc<dyn Client>;
        seats.into_iter().map(client).collect()
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        let Settings {
            shape,
            persistent,
            async_send,
            acknowledge,
            transaction_length,
            prefetch,
            ..
        } = self.settings;
        let (kept, one_consumer) = match shape {
            Shape::Queue { exclusive, .. } => (true, exclusive),
            Shape::Topic { durable, .. } => (durable, true),
        };
        let calm = faults.is_empty();
        let stored = persistent && kept && self.broker.store.is_durable(faults);
        // A broker that is out of memory refuses a send, and an asynchronous one is not told.
        let may_refuse = async_send && self.broker.may_fill_memory();
        let may_drop = !kept && self.broker.pending_limit.is_some();
        let loses_nothing = (calm && !may_refuse && !may_drop) || (stored && !async_send);
        let keeps_order = calm || (stored && one_consumer && !async_send);
        let mut invariants = vec![
            Invariant::of_history(Check::NoLoss, move |it| evidence::no_loss(it, shape))
                .promised(loses_nothing),
            Invariant::of_history("whole-transactions", evidence::whole_transactions)
                .demands("A transaction whose outcome is unknown arrives whole or not at all")
                .promised(loses_nothing),
            Invariant::of_history(Check::NoPhantom, |it| queue::no_phantom(it.history)),
            Invariant::of_history(Check::NoDuplicates, |it| queue::no_duplicates(it.history))
                .promised(calm || (stored && acknowledge == Acknowledge::Confirmed)),
        ];
        // The history has two queues under one key then, and their messages have no common order.
        if !matches!(shape, Shape::Queue { neglected: 1.., .. }) {
            let in_order = Invariant::of_history(Check::InOrder, |it| queue::in_order(it.history));
            invariants.push(in_order.promised(shape.has_one_route() && keeps_order));
        }
        if stored {
            invariants.extend(of_stored_messages(
                transaction_length,
                prefetch,
                one_consumer,
            ));
        }
        invariants.extend(self.settings.drills.then(drill::invariant));
        invariants
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        self.broker.store.tolerance(hosts)
    }

    fn timeouts(&self) -> Vec<Timeout> {
        let Settings {
            inactivity,
            consume_time,
            ..
        } = self.settings;
        vec![
            Timeout::new("`workload.inactivity`", inactivity)
                .waits(2)
                .round_trips(2),
            Timeout::new("`workload.consume_time`", consume_time),
        ]
    }

    fn settling_time(&self) -> Duration {
        self.settings.quiet_time()
    }

    fn operation_steps(&self) -> u32 {
        // A record adds each message, and another removes it.
        self.broker.store.steps(2 * self.settings.longest_send())
    }

    fn operation_bytes(&self) -> usize {
        self.settings.longest_send() * self.settings.message_bytes
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        evidence::measures(evidence)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Load,
    /// Slow consumers speed up, so that flow control does not pass for an outage.
    Recovery,
    /// Consumers take all that there is.
    Drain,
}

/// What the clients of one run have in common.
struct Shared {
    settings: Settings,
    destination: Rc<str>,
    /// What the history calls the queue, or each subscription.
    keys: Vec<Text>,
    /// What it calls each host's broker.
    brokers: Vec<Text>,
    /// One clock for all, by which a message's age is told.
    clock: Env,
    phase: Cell<Phase>,
    /// When consumers stop lagging.
    lag_ends: Cell<Instant>,
    /// When a consumer last did anything, and how many are at work now.
    last_activity: Cell<Instant>,
    working: Cell<usize>,
    /// How many sends have gone to [`NEGLECTED`].
    neglected: Cell<usize>,
}

impl Shared {
    fn new(settings: Settings, seats: &[Seat]) -> Self {
        let (destination, keys) = match settings.shape {
            Shape::Queue { .. } => ("/queue/orders", vec!["orders".into()]),
            Shape::Topic {
                subscribers,
                is_virtual,
                ..
            } => {
                let keys =
                    (0..subscribers.min(seats.len())).map(|it| format!("subscriber-{it}").into());
                let topic = if is_virtual {
                    "/topic/VirtualTopic.prices"
                } else {
                    "/topic/prices.all"
                };
                (topic, keys.collect())
            }
        };
        Self {
            settings,
            destination: destination.into(),
            keys,
            brokers: (1..=seats[0].site.hosts())
                .map(|host| format!("broker-{host}").into())
                .collect(),
            clock: seats[0].env.clone(),
            phase: Cell::new(Phase::Load),
            lag_ends: Cell::new(Instant::NEVER),
            last_activity: Cell::default(),
            working: Cell::new(0),
            neglected: Cell::new(0),
        }
    }

    fn enter(&self, phase: Phase) {
        self.phase.update(|before| before.max(phase));
        let rest = match phase {
            Phase::Load => return,
            Phase::Recovery => LAG_IN_RECOVERY,
            Phase::Drain => Duration::ZERO,
        };
        self.lag_ends.update(|it| it.min(self.clock.now() + rest));
    }

    fn broker_at(&self, seat: &Seat, address: &Address) -> Text {
        self.brokers[seat
            .site
            .host_of(address)
            .expect("clients know only these brokers")
            - 1]
        .clone()
    }

    /// A connection for `seat`, which tries the broker beside it first.
    fn connect(&self, seat: &Seat, client_id: Option<String>) -> client::Client {
        let alternating = [Protocol::Stomp, Protocol::OpenWire][seat.number % 2];
        let protocol = self.settings.protocol.unwrap_or(alternating);
        let mut brokers = seat.site.addresses(if protocol == Protocol::Stomp {
            STOMP_PORT
        } else {
            OPENWIRE_PORT
        });
        brokers.rotate_left(seat.site.host() - 1);
        let mut options = client::Options::new(protocol, brokers);
        (options.client_id, options.inactivity) = (client_id, self.settings.inactivity);
        client::Client::new(&seat.env, options)
    }
}

/// A message's body: its value and when it was sent, as text, padded with spaces.
struct Body {
    value: i64,
    sent: Instant,
}

impl Body {
    fn encode(&self, length: usize) -> bytes::Bytes {
        let mut bytes = Vec::with_capacity(length);
        std::io::Write::write_fmt(
            &mut bytes,
            format_args!("{} {}", self.value, self.sent.as_nanos()),
        )
        .expect("a vector grows as needed");
        bytes.resize(length.max(bytes.len()), b' ');
        bytes.into()
    }

    /// A body that cannot be read has the value -1, which nobody sent.
    fn decode(bytes: &[u8]) -> Self {
        let read = || {
            let (value, sent) = str::from_utf8(bytes.trim_ascii_end())
                .ok()?
                .split_once(' ')?;
            Some(Self {
                value: value.parse().ok()?,
                sent: Instant::from_nanos(sent.parse().ok()?),
            })
        };
        read().unwrap_or(Self {
            value: -1,
            sent: Instant::ZERO,
        })
    }
}

#[cfg(test)]
mod tests {
    use caplab_broker::reports::Entry;
    use caplab_env::ConnectionId;

    use super::*;

    fn violations(reports: fn() -> Vec<Report>) -> Vec<String> {
        let invariants = of_stored_messages(3, 10, false);
        crate::staged::violations("broker", invariants, async move |env, _| {
            for report in reports() {
                env.instruments().state(|| report);
            }
        })
    }

    /// A master with two consumers, and the messages 10 and 20 at the indexes 1 and 2.
    fn after_two_sends(rest: impl IntoIterator<Item = Report>) -> Vec<Report> {
        let stored = [1, 2].map(|index| {
            let entry = Entry::Publish {
                destination: "/queue/orders".into(),
                sender: ("producer".into(), index),
                expires: 0,
                body: format!("{index}0 0").into(),
            };
            Report::Applied(index, entry.into())
        });
        let join = |it| Report::Joined(it, ConnectionId::new(it), vec!["/queue/orders".into()]);
        let start = [Report::Opened(0), join(7), join(8)];
        start.into_iter().chain(stored).chain(rest).collect()
    }

    #[test]
    fn a_message_that_was_given_back_goes_first() {
        use Report::{Assigned, Left};
        let right = || after_two_sends([Assigned(7, Some(1)), Left(7), Assigned(8, Some(1))]);
        let wrong = || after_two_sends([Assigned(7, Some(1)), Left(7), Assigned(8, Some(2))]);
        assert_eq!(violations(right), [""; 0]);
        assert_eq!(violations(wrong), ["queue-order"]);
    }

    #[test]
    fn a_message_has_one_holder() {
        let twice = || after_two_sends([7, 8].map(|it| Report::Assigned(it, Some(1))));
        assert_eq!(violations(twice), ["held-once"]);
    }

    #[test]
    fn a_receipt_needs_its_record() {
        assert_eq!(violations(|| after_two_sends([Report::Sent(20)])), [""; 0]);
        assert_eq!(
            violations(|| after_two_sends([Report::Sent(30)])),
            ["stored-first"]
        );
        let removed = || after_two_sends([Report::Removed("/queue/orders".into(), 10)]);
        assert_eq!(violations(removed), ["stored-first"]);
    }
}
