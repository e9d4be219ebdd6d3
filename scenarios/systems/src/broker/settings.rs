//! The messaging workloads' keys under `[workload]`.

use std::time::Duration;

use caplab_broker::Protocol;
use caplab_core::{ScenarioError, Table};

use super::VALUES_PER_OPERATION;

/// The usual number of messages in a transaction, and one that seldom fits a small buffer.
const TRANSACTION_LENGTHS: (i64, i64) = (3, VALUES_PER_OPERATION - 1);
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
        /// So many of the first sends go to a second queue, which is read only after the load.
        neglected: usize,
    },
    Topic {
        /// So many of the first clients subscribe.
        subscribers: usize,
        durable: bool,
        /// Each subscriber has a queue in place of a durable subscription.
        is_virtual: bool,
    },
}

impl Shape {
    /// ActiveMQ's default for this kind of subscription.
    fn usual_prefetch(self) -> u16 {
        match self {
            Shape::Queue { .. }
            | Shape::Topic {
                is_virtual: true, ..
            } => 1_000,
            Shape::Topic { durable: true, .. } => 100,
            Shape::Topic { .. } => 32_767,
        }
    }

    /// Whether every message takes the same way to its consumer, as order needs.
    pub(super) fn has_one_route(self) -> bool {
        match self {
            Shape::Queue {
                deletes,
                expiring,
                neglected,
                ..
            } => !deletes && expiring == 0.0 && neglected == 0,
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
    /// How many messages such a transaction has.
    pub(super) transaction_length: i64,
    /// The share of sends that have a connection to themselves, and half-close it.
    pub(super) one_shots: f64,
    /// Whether a client goes through the features that the load does not use.
    pub(super) drills: bool,
    pub(super) message_bytes: usize,
    pub(super) prefetch: u16,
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
            exclusive: table.vary_within(
                "exclusive",
                false,
                &[false, false, true],
                false..=true,
            )?,
            deletes: table.flag("deletes", false)?,
            expiring: table.number("expiring", 0.0, 0.0..=1.0)?,
            neglected: table.integer("neglected", 0, 0..=100)?,
        };
        Self::read(table, shape)
    }

    pub(super) fn topic(table: &Table) -> Result<Self, ScenarioError> {
        let subscribers = table.integer("subscribers", 2, 1..=100)?;
        let durable = table.flag("durable", true)?;
        let is_virtual = (table.used_if(durable)).vary("virtual_topic", false, &[false, true])?;
        let shape = Shape::Topic {
            subscribers,
            durable,
            is_virtual: is_virtual && durable,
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
        let seconds = Duration::from_secs;
        let silences = Duration::from_millis(300)..=MINUTE / 2;
        // Sends on different connections have no order.
        let may_reorder = !shape.has_one_route();
        let one_shots = (table.used_if(may_reorder)).vary("one_shots", 0.0, &[0.0, 0.05])?;
        let (usual, long) = TRANSACTION_LENGTHS;
        Ok(Self {
            shape,
            one_shots: if may_reorder { one_shots } else { 0.0 },
            transaction_length: table.vary("transaction_length", usual, &[usual, long, long])?,
            protocol: table.choice("protocol", None, protocols)?,
            inactivity: table.vary_within(
                "inactivity",
                seconds(3),
                &[2, 6].map(seconds),
                silences,
            )?,
            persistent: table.flag("persistent", true)?,
            drills: table.flag("drills", false)?,
            async_send: table.flag("async_send", false)?,
            transactions: table.vary_within("transactions", 0.05, &[0.3, 0.6], 0.0..=1.0)?,
            message_bytes: table.integer("message_bytes", 32, 1..=64 << 10)?,
            prefetch: table.vary_within(
                "prefetch",
                shape.usual_prefetch(),
                &[4, 10, 30],
                1..=32_767,
            )?,
            acknowledge: table.choice("acknowledge", Acknowledge::Confirmed, acknowledgements)?,
            lag: table.vary_within(
                "lag",
                seconds(3),
                &[1, 3, 5].map(seconds),
                Duration::ZERO..=60 * MINUTE,
            )?,
            consume_time: table.duration(
                "consume_time",
                Duration::ZERO,
                Duration::ZERO..=MINUTE,
            )?,
            slow_consumers: table.integer("slow_consumers", 1, 0..=100_000)?,
        })
    }
}
