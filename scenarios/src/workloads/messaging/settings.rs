//! The messaging workloads' keys under `[workload]`.

use std::time::Duration;

use caplab_broker::Protocol;

use super::VALUES_PER_OPERATION;
use crate::{ScenarioError, Table};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Queue {
        /// One consumer at a time gets every message.
        exclusive: bool,
        /// An operator deletes waiting messages through the console.
        deletes: bool,
        /// The share of sends that expire before they are due, and end in the dead-letter queue.
        expiring: f64,
    },
    Topic {
        /// So many of the first clients subscribe.
        subscribers: usize,
        durable: bool,
    },
}

impl Shape {
    /// Whether every message takes the same way to its consumer, as order needs.
    pub(super) fn has_one_route(self) -> bool {
        match self {
            Shape::Queue {
                deletes, expiring, ..
            } => !deletes && expiring == 0.0,
            Shape::Topic { .. } => true,
        }
    }
}

/// When a consumer acknowledges, and so what counts as a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Acknowledge {
    /// Like a transacted session: a message counts once the broker has confirmed its acknowledgement.
    Confirmed,
    /// JMS's auto-acknowledge: it counts on arrival, and is acknowledged without waiting.
    Auto,
    /// `optimizeAcknowledge`: the same, with one acknowledgement for many.
    Batched,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) shape: Shape,
    /// `None` lets clients alternate.
    pub(super) protocol: Option<Protocol>,
    pub(super) inactivity: Duration,
    pub(super) persistent: bool,
    pub(super) async_send: bool,
    /// The share of operations that send several messages in a transaction.
    pub(super) transactions: f64,
    pub(super) message_bytes: usize,
    /// `None` is ActiveMQ's default for the kind of subscription.
    pub(super) prefetch: Option<u16>,
    pub(super) acknowledge: Acknowledge,
    pub(super) lag: Duration,
    /// What the first `slow_consumers` take for each message.
    pub(super) consume_time: Duration,
    pub(super) slow_consumers: usize,
}

impl Settings {
    /// The most messages that one operation sends.
    pub(super) fn longest_send(&self) -> usize {
        if self.transactions > 0.0 {
            VALUES_PER_OPERATION as usize - 1
        } else {
            1
        }
    }

    /// Longer than the master takes to give up on a dead consumer.
    pub(super) fn quiet_time(&self) -> Duration {
        self.inactivity + Duration::from_secs(1)
    }

    pub(super) fn queue(table: &Table) -> Result<Self, ScenarioError> {
        let shape = Shape::Queue {
            exclusive: table.flag("exclusive", false)?,
            deletes: table.flag("deletes", false)?,
            expiring: table.number("expiring", 0.0, 0.0..=1.0)?,
        };
        Self::read(table, shape)
    }

    pub(super) fn topic(table: &Table) -> Result<Self, ScenarioError> {
        let shape = Shape::Topic {
            subscribers: table.integer("subscribers", 2, 1..=100)?,
            durable: table.flag("durable", true)?,
        };
        Self::read(table, shape)
    }

    fn read(table: &Table, shape: Shape) -> Result<Self, ScenarioError> {
        let protocols = [
            ("mixed", None),
            ("stomp", Some(Protocol::Stomp)),
            ("openwire", Some(Protocol::OpenWire)),
        ];
        let acknowledgements = [
            ("confirmed", Acknowledge::Confirmed),
            ("auto", Acknowledge::Auto),
            ("batched", Acknowledge::Batched),
        ];
        let silences = Duration::from_millis(300)..=MINUTE / 2;
        Ok(Self {
            shape,
            protocol: table.choice("protocol", None, protocols)?,
            inactivity: table.duration("inactivity", Duration::from_secs(3), silences)?,
            persistent: table.flag("persistent", true)?,
            async_send: table.flag("async_send", false)?,
            transactions: table.number("transactions", 0.05, 0.0..=1.0)?,
            message_bytes: table.integer("message_bytes", 32, 1..=64 << 10)?,
            prefetch: Some(table.integer("prefetch", 0, 1..=32_767)?).filter(|it| *it > 0),
            acknowledge: table.choice("acknowledge", Acknowledge::Confirmed, acknowledgements)?,
            lag: table.duration("lag", Duration::from_secs(3), Duration::ZERO..=60 * MINUTE)?,
            consume_time: table.duration(
                "consume_time",
                Duration::ZERO,
                Duration::ZERO..=MINUTE,
            )?,
            slow_consumers: table.integer("slow_consumers", 1, 0..=100_000)?,
        })
    }
}
