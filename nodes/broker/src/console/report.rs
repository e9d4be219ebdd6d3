//! What the console shows, as data. Pages, JSON and metrics are all made from this.

use std::fmt::Write as _;

use caplab_env::Role;
use serde::{Serialize, Serializer};

use super::{View, master::MasterConsole};
use crate::address;
use crate::exchange::{Standing, Summary, TopicSummary};
use crate::message::Message;
use crate::openwire::body::{self, Shape};
use crate::record::RecordError;

#[derive(Serialize)]
pub(super) struct Overview {
    pub(super) broker: String,
    pub(super) role: &'static str,
    pub(super) epoch: u64,
    /// The master's replication address.
    pub(super) master: Option<String>,
    /// In JSON its URL, if a visitor can reach it.
    #[serde(serialize_with = "as_url")]
    pub(super) master_console: Option<MasterConsole>,
    pub(super) sync: &'static str,
    pub(super) applied: u64,
    pub(super) connections: usize,
    pub(super) stored_bytes: u64,
    pub(super) memory_bytes: usize,
    pub(super) replicas: Vec<Replica>,
    pub(super) queues: Vec<Summary>,
    pub(super) topics: Vec<TopicSummary>,
    pub(super) subscriptions: Vec<Summary>,
}

fn as_url<S: Serializer>(console: &Option<MasterConsole>, out: S) -> Result<S::Ok, S::Error> {
    console.as_ref().and_then(MasterConsole::url).serialize(out)
}

#[derive(Serialize)]
pub(super) struct Replica {
    pub(super) address: String,
    /// In records.
    pub(super) lag: u64,
    pub(super) copying: bool,
}

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::Leader => "master",
        Role::Follower => "slave",
        Role::CatchingUp => "catching up",
        Role::Preparing => "becoming master",
        _ => "electing",
    }
}

impl Overview {
    pub(super) fn new(view: &View<'_>) -> Self {
        let (status, exchange) = (view.store.status(), view.exchange.as_deref());
        let stored = || {
            let summaries = view.ledger.mailboxes().map(|(name, mailbox)| Summary {
                name: name.clone(),
                topic: mailbox.topic.clone(),
                pending: mailbox.entries.len(),
                ..Summary::default()
            });
            summaries.collect()
        };
        let feeds: Vec<_> =
            exchange.map_or_else(stored, |exchange| exchange.summaries(view.ledger));
        let (queues, subscriptions) = feeds
            .into_iter()
            .partition(|feed| address::split(&feed.name).is_some());
        let replicas = view.store.replicas().into_iter();
        Overview {
            broker: view.config.name.clone(),
            role: role_name(status.role),
            epoch: status.epoch,
            master: status.master.map(|address| address.to_string()),
            master_console: MasterConsole::new(view),
            sync: view.config.store.sync.name(),
            applied: status.applied,
            connections: view.connections,
            stored_bytes: view.ledger.backlog(),
            memory_bytes: exchange.map_or(0, |exchange| exchange.memory_used()),
            replicas: replicas
                .map(|it| Replica {
                    address: it.address.to_string(),
                    lag: it.lag,
                    copying: it.copying,
                })
                .collect(),
            queues,
            topics: exchange
                .map(|exchange| exchange.topic_summaries())
                .unwrap_or_default(),
            subscriptions,
        }
    }

    pub(super) fn is_master(&self) -> bool {
        self.role == role_name(Role::Leader)
    }

    /// In Prometheus's text format.
    pub(super) fn metrics(&self) -> String {
        let mut out = Metrics::default();
        out.single(
            "master",
            "Whether this broker is the master.",
            self.is_master().into(),
        );
        out.single("epoch", "The epoch of the latest election.", self.epoch);
        out.single("applied_index", "The last record applied.", self.applied);
        out.single(
            "connections",
            "Open client connections.",
            self.connections as u64,
        );
        out.single(
            "stored_bytes",
            "Bytes of pending persistent messages.",
            self.stored_bytes,
        );
        out.single(
            "memory_bytes",
            "Bytes of messages held in memory only.",
            self.memory_bytes as u64,
        );
        let lags = self.replicas.iter().map(|it| (&*it.address, it.lag));
        out.family(
            "replica_lag_records",
            "Records that a slave lacks.",
            "replica",
            lags,
        );
        let published = self.topics.iter().map(|it| (&*it.name, it.published));
        out.family(
            "published_total",
            "Messages sent to a topic in this term.",
            "topic",
            published,
        );
        let mut per_feed = |name, help, value: fn(&Summary) -> u64| {
            let feeds = self.queues.iter().chain(&self.subscriptions);
            out.family(
                name,
                help,
                "destination",
                feeds.map(|it| (&*it.name, value(it))),
            );
        };
        per_feed("pending_messages", "Messages not yet acknowledged.", |it| {
            it.pending as u64
        });
        per_feed(
            "in_flight_messages",
            "Messages that consumers hold.",
            |it| it.in_flight as u64,
        );
        per_feed("consumers", "Connected consumers.", |it| {
            it.consumers as u64
        });
        per_feed("enqueued_total", "Messages added in this term.", |it| {
            it.counts.enqueued
        });
        per_feed("dequeued_total", "Messages consumed in this term.", |it| {
            it.counts.dequeued
        });
        per_feed(
            "discarded_total",
            "Messages expired, rejected, deleted or dropped.",
            |it| it.counts.discarded,
        );
        out.0
    }
}

#[derive(Default)]
struct Metrics(String);

impl Metrics {
    fn line(&mut self, text: std::fmt::Arguments<'_>) {
        writeln!(self.0, "{text}").expect("a string grows as needed");
    }

    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.line(format_args!(
            "# HELP caplab_broker_{name} {help}\n# TYPE caplab_broker_{name} {kind}"
        ));
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.describe(name, help);
        self.line(format_args!("caplab_broker_{name} {value}"));
    }

    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl Iterator<Item = (&'a str, u64)>,
    ) {
        self.describe(name, help);
        for (key, value) in samples {
            let key = key
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n");
            self.line(format_args!(
                "caplab_broker_{name}{{{label}=\"{key}\"}} {value}"
            ));
        }
    }
}

/// Some pending messages of one queue or subscription, oldest first.
#[derive(Serialize)]
pub(super) struct Listing {
    pub(super) name: String,
    /// A message's `order` names it only in this epoch.
    pub(super) epoch: u64,
    pub(super) messages: Vec<Shown>,
    /// The `from` of the page that the visitor is on, or came from to look at one message.
    #[serde(skip)]
    pub(super) page: u64,
    /// The `from` of the next page, if there is one.
    pub(super) next: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Shown {
    #[serde(flatten)]
    pub(super) standing: Standing,
    pub(super) id: String,
    pub(super) destination: String,
    pub(super) persistent: bool,
    pub(super) timestamp: u64,
    pub(super) expires: u64,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body_bytes: usize,
    /// `None` for a body that only Java reads.
    pub(super) body: Option<String>,
    pub(super) cut_short: bool,
}

impl Shown {
    /// Keeps at most `limit` bytes of the body, and of each header.
    pub(super) fn new(
        standing: Standing,
        encoded: &[u8],
        limit: usize,
    ) -> Result<Self, RecordError> {
        let message = Message::decode(encoded)?;
        let Message {
            envelope, details, ..
        } = &message;
        let start =
            |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into_owned();
        let standard = [
            ("correlation-id", details.correlation),
            ("reply-to", details.reply_to),
            ("type", details.type_name),
        ];
        let standard = standard
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?.to_owned())));
        let headers = standard.chain(
            details
                .properties
                .iter()
                .map(|(name, value)| (*name, value.to_string())),
        );
        let (shape, body) = body::plain(&message);
        let body = (shape.is_text() || shape == Shape::Bytes).then_some(body);
        let body_bytes = body.as_ref().map_or(message.body.len(), |body| body.len());
        Ok(Shown {
            standing,
            id: format!("{}:{}", envelope.producer, envelope.sequence),
            destination: envelope.destination.into(),
            persistent: envelope.persistent,
            timestamp: details.timestamp,
            expires: envelope.expires,
            headers: headers
                .map(|(name, value)| (start(name.as_bytes()), start(value.as_bytes())))
                .collect(),
            body_bytes,
            cut_short: body.is_some() && body_bytes > limit,
            body: body.map(|body| start(&body)),
        })
    }
}
