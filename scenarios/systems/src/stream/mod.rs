//! The `stream` workload: clients send unique numbers to the partitions of one topic, and a
//! consumer group follows some seconds behind. At the end each partition is read from its start,
//! which shows the loss of a record that the group had already seen.

mod consumer;
mod invariants;
mod producer;
mod raw;
pub(crate) mod service;

use std::{cell::Cell, io::Write, rc::Rc, sync::Arc, time::Duration};

use caplab_core::{
    Client, Evidence, Invariant, ScenarioError, Seat, Service, Table, Timeout, Tolerance, Workload,
};
use caplab_env::{Address, Probe};
use caplab_faults::Kind;
use caplab_history::{Check, Finding, Text, Value, stream};
use caplab_kafka::client::{self, Acks, Fetched};

use self::producer::Producer;
use crate::{
    coordinator::service::Coordinator,
    stream::service::{CLIENT_PORT, Stream},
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
    /// They do not lag after all. Only at the very end of the log could they read what is not yet
    /// committed.
    keep_up: bool,
    poll_bytes: i32,
    /// Whether [`raw`] clients run beside the others.
    raw_clients: bool,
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
            linger: workload.vary_within(
                "linger",
                millis(5),
                &[Duration::ZERO, millis(200)],
                Duration::ZERO..=seconds(10),
            )?,
            message_bytes: workload.integer("message_bytes", 32, 1..=64 << 10)?,
            consumers: workload.integer("consumers", 3, 1..=1_000)?,
            lag: workload.duration("lag", seconds(3), Duration::ZERO..=seconds(20))?,
            keep_up: workload.vary("consumers_keep_up", false, &[false, false, true])?,
            poll_bytes: workload.vary("poll_bytes", 1 << 20, &[700, 8 << 10])?,
            raw_clients: workload.vary_within(
                "raw_clients",
                false,
                &[false, true],
                false..=true,
            )?,
        };
        let mut stream = Stream::read(top)?;
        stream.has_retention = settings.raw_clients;
        Ok(Self {
            settings,
            stream,
            coordinator: Coordinator::read(top)?,
        })
    }

    fn commits_last(&self, faults: &[Kind]) -> bool {
        faults.is_empty() || self.stream.is_durable(faults)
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
        let hosts = seats.first().map_or(0, |it| it.site.hosts());
        let shared = Rc::new(Shared {
            settings: self.settings,
            positions: vec![Cell::new(0); self.stream.partitions],
            brokers: Vec::from_iter((1..=hosts).map(|host| format!("stream-{host}").into())),
            is_draining: Cell::new(false),
            group_is_done: Cell::new(false),
        });
        let client = |seat| Rc::new(Producer::new(seat, shared.clone())) as Rc<dyn Client>;
        seats.into_iter().map(client).collect()
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        let Settings {
            acks, idempotent, ..
        } = self.settings;
        let (calm, commits_last) = (faults.is_empty(), self.commits_last(faults));
        let acks_last = calm || (commits_last && acks == Acks::All);
        let is_fenced = acks_last && idempotent && acks == Acks::All;
        vec![
            Invariant::of_history(Check::NoLoss, |it| stream::no_loss(it.history, it.finished))
                .promised(acks_last),
            Invariant::of_history(Check::NoPhantom, |it| stream::no_phantom(it.history)),
            Invariant::of_history(Check::NoDuplicates, |it| stream::no_duplicates(it.history))
                .promised(calm || (acks_last && idempotent)),
            Invariant::of_history(Check::InOrder, move |it| {
                stream::in_order(it.history).and_then(|| match is_fenced {
                    true => stream::no_late_arrivals(it.history),
                    false => Finding::Held,
                })
            })
            .promised(acks_last),
            Invariant::of_history(Check::MonotonicReads, |it| {
                stream::monotonic_reads(it.history)
            })
            .promised(commits_last),
            Invariant::of_history(Check::MutualExclusion, |it| {
                stream::mutual_exclusion(it.history)
            })
            .promised(commits_last),
        ]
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
        check != Check::ReplicasAgree || self.commits_last(faults)
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        self.stream.tolerance(hosts)
    }

    /// A group waits for a member that is gone, and a member's session is longer than its lag.
    fn timeouts(&self) -> Vec<Timeout> {
        vec![Timeout::new("`workload.lag`", self.settings.lag).waits(2)]
    }

    fn probes(&self) -> Vec<&'static Probe> {
        vec![&consumer::LATECOMERS]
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
    /// The name of each host's broker.
    brokers: Vec<Text>,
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
fn broker_at(seat: &Seat, shared: &Shared, address: &Address) -> Text {
    match seat.site.host_of(address) {
        Some(host) => shared.brokers[host - 1].clone(),
        None => address.to_string().into(),
    }
}

/// A record's value is its number as text, padded with spaces.
fn encode(number: u64, length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length);
    write!(bytes, "{number}").expect("a vector takes any bytes");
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
pub(crate) async fn agreed_end(seat: &Seat, topic: &str, partition: i32) -> Option<i64> {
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
