//! The `stream` workload: clients send unique numbers to the partitions of one topic, and a
//! consumer group follows some seconds behind. At the end each partition is read from its start,
//! which shows the loss of a record that the group had already seen.

mod consumer;
mod producer;

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use caplab_env::Address;
use caplab_faults::Kind;
use caplab_history::{Check, Finding, Text, Value, stream};
use caplab_kafka::client::{self, Acks, Fetched};

use self::producer::Producer;
use crate::{
    Client, Evidence, ScenarioError, Seat, Service, Table, Timeout, Tolerance, Workload,
    services::{
        coordinator::Coordinator,
        stream::{CLIENT_PORT, Stream},
    },
};

const TOPIC: &str = "events";

/// Whether a client has one send in flight, or many.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sending {
    /// It sends a record once the one before has its outcome.
    Synchronous,
    /// It hands each record to the producer at once, which sends them in batches.
    Asynchronous,
}

#[derive(Clone, Copy)]
struct Settings {
    acks: Acks,
    idempotent: bool,
    /// `None` lets clients alternate.
    sending: Option<Sending>,
    linger: Duration,
    message_bytes: usize,
    /// So many of the first clients are members of the group.
    consumers: usize,
    lag: Duration,
}

pub(crate) struct Streaming {
    settings: Settings,
    stream: Stream,
    coordinator: Coordinator,
}

impl Streaming {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let (workload, stream) = (top.table("workload")?, top.table("stream")?);
        let acks = [
            ("all", Acks::All),
            ("leader", Acks::Leader),
            ("none", Acks::None),
        ];
        let sendings = [
            ("mixed", None),
            ("sync", Some(Sending::Synchronous)),
            ("async", Some(Sending::Asynchronous)),
        ];
        let (millis, seconds) = (Duration::from_millis, Duration::from_secs);
        let settings = Settings {
            acks: stream.choice("acks", Acks::All, acks)?,
            idempotent: stream.flag("idempotent", true)?,
            sending: workload.choice("producers", None, sendings)?,
            linger: workload.duration("linger", millis(5), Duration::ZERO..=seconds(10))?,
            message_bytes: workload.integer("message_bytes", 32, 1..=64 << 10)?,
            consumers: workload.integer("consumers", 3, 1..=1_000)?,
            lag: workload.duration("lag", seconds(3), Duration::ZERO..=seconds(20))?,
        };
        Ok(Self {
            settings,
            stream: Stream::read(top)?,
            coordinator: Coordinator::read(top)?,
        })
    }
}

impl Workload for Streaming {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![
            Arc::new(self.coordinator.clone()),
            Arc::new(self.stream.clone()),
        ]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let shared = Rc::new(Shared {
            settings: self.settings,
            positions: vec![Cell::new(0); self.stream.partitions],
            is_draining: Cell::new(false),
            group_is_done: Cell::new(false),
        });
        let client = |seat| Rc::new(Producer::new(seat, shared.clone())) as Rc<dyn Client>;
        seats.into_iter().map(client).collect()
    }

    fn checks(&self) -> Vec<Check> {
        vec![
            Check::NoLoss,
            Check::NoPhantom,
            Check::NoDuplicates,
            Check::InOrder,
            Check::MonotonicReads,
            Check::MutualExclusion,
        ]
    }

    fn judge(&self, check: Check, evidence: &Evidence<'_>) -> Finding {
        let history = evidence.history;
        match check {
            Check::NoLoss => stream::no_loss(history, evidence.finished),
            Check::NoPhantom => stream::no_phantom(history),
            Check::NoDuplicates => stream::no_duplicates(history),
            Check::InOrder => stream::in_order(history),
            Check::MonotonicReads => stream::monotonic_reads(history),
            Check::MutualExclusion => stream::mutual_exclusion(history),
            other => unreachable!("{other} is not one of this workload's checks"),
        }
    }

    /// A process has one role, so the other partitions' leaders are not followed.
    fn measures(&self, _: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        let scope = (
            "leaders",
            serde_json::json!({ "shown_for": "partition 0 only" }),
        );
        Vec::from_iter((self.stream.partitions > 1).then_some(scope))
    }

    fn promises(&self, check: Check, faults: &[Kind]) -> bool {
        let Settings {
            acks, idempotent, ..
        } = self.settings;
        let commits_last = self.stream.is_durable(faults);
        let acks_last = commits_last && acks == Acks::All;
        faults.is_empty()
            || match check {
                Check::NoLoss | Check::InOrder => acks_last,
                Check::NoDuplicates => acks_last && idempotent,
                Check::MonotonicReads | Check::MutualExclusion | Check::ReplicasAgree => {
                    commits_last
                }
                _ => true,
            }
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        self.stream.tolerance(hosts)
    }

    /// A group waits for a member that is gone, and a member's session is longer than its lag.
    fn timeouts(&self) -> Vec<Timeout> {
        vec![Timeout::new("`workload.lag`", self.settings.lag).waits(2)]
    }

    fn operation_bytes(&self) -> usize {
        self.settings.message_bytes
    }
}

/// What the clients of one run have in common.
struct Shared {
    settings: Settings,
    /// How far the group has come in each partition.
    positions: Vec<Cell<i64>>,
    /// Consumers stop lagging.
    is_draining: Cell<bool>,
    /// Consumers take no more records, so that the last read covers every poll.
    group_is_done: Cell<bool>,
}

/// A client of the cluster for `seat`, which asks the broker beside it first.
fn connect(seat: &Seat) -> client::Client {
    let mut brokers = seat.site.addresses(CLIENT_PORT);
    brokers.rotate_left(seat.site.host() - 1);
    client::Client::new(&seat.env, client::Options::new(brokers))
}

/// What the history calls the broker at `address`.
fn broker_at(seat: &Seat, address: &Address) -> Text {
    match seat.site.host_of(address) {
        Some(host) => format!("stream-{host}").into(),
        None => address.to_string().into(),
    }
}

/// A record's value is its number as text, padded with spaces.
fn encode(number: u64, length: usize) -> Vec<u8> {
    let mut bytes = number.to_string().into_bytes();
    bytes.resize(length.max(bytes.len()), b' ');
    bytes
}

/// Each record as `[offset, value]`. What cannot be read has the value -1, which nobody sent.
fn decode(fetched: &Fetched) -> impl Iterator<Item = Value> {
    let number = |bytes: &[u8]| str::from_utf8(bytes.trim_ascii_end()).ok()?.parse().ok();
    let unreadable = fetched.unreadable.map(|_| (fetched.offset, None));
    (fetched.records())
        .map(move |record| (record.offset, record.value.and_then(number)))
        .chain(unreadable)
        .map(|(offset, number)| Value::pair(offset, number.unwrap_or(-1_i64)))
}

/// Where a partition ends, once every running broker leads a client to the same answer. A deposed
/// leader serves its old log until it hears of its successor, and a final read must not trust it.
pub(super) async fn agreed_end(seat: &Seat, topic: &str, partition: i32) -> Option<i64> {
    let mut ends = Vec::new();
    for address in seat.site.addresses(CLIENT_PORT) {
        let client = client::Client::new(&seat.env, client::Options::new(vec![address]));
        let mut reader = client::Reader::new(&client, topic, partition);
        match reader.offset(client::Position::Latest).await {
            Ok(end) => ends.push(end),
            Err(client::Error::NotSent(_)) => {}
            Err(_) => return None,
        }
    }
    ends.dedup();
    ends.pop().filter(|_| ends.is_empty())
}
