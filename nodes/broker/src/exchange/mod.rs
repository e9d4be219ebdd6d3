//! The master's half of the broker, as a state machine without I/O: who is connected, who holds which
//! message, and what awaits the store.
//!
//! Sessions call it with requests, in no particular wire protocol. It answers with units of work for the
//! store, and with [`Output`]s for clients. A *unit of work* is a list of records that commit together. A
//! *feed* is a queue, or one subscription to a topic. A persistent message goes this way:
//!
//! | Step | In | What happens |
//! |---|---|---|
//! | Send | [`send`] | It is logged. Nobody can see it yet, and its producer has no receipt |
//! | Commit | [`send`] | The store applies the record. The message waits in a feed, and the receipt leaves |
//! | Dispatch | [`dispatch`] | A consumer with room in its *prefetch* gets it, and *holds* it |
//! | Acknowledge | [`settle`] | Its removal is logged, and confirmed once that has committed too |
//!
//! Until it is acknowledged, a message in a feed either waits or has one holder. If the holder leaves, the
//! message returns to its old place and is *redelivered*. That is at-least-once delivery: only a committed
//! removal is final. Automatic acknowledgement instead removes a message as it is sent, so it can be lost.
//!
//! An exchange lives for one term as master. It is built from the ledger and dropped at demotion, so
//! whatever was delivered and not acknowledged is simply waiting again in the next one.
//!
//! [`state`] holds the exchange's data. Each other module does one job, such as sending or dispatch. The
//! main stories are transcripts in the crate's `src/tests/snapshots`.

mod choose;
mod connect;
mod dispatch;
mod inspect;
mod send;
mod settle;
mod state;
mod steps;
mod subscribe;
mod temporary;
mod upkeep;
mod virtual_topics;

use caplab_env::{ConnectionId, Instruments};

pub(crate) use self::dispatch::Sources;
pub(crate) use self::inspect::{Content, Standing, Summary, TopicSummary};
use self::state::{Clients, Compaction, Consumers, Feeds, Memory, Temporaries, Units};
pub(crate) use self::subscribe::{Mode, Subscription};
use crate::config::Limits;
use crate::delivery::Output;
use crate::ledger::Ledger;

/// What producers can run short of.
#[derive(Default)]
struct Usage {
    memory: Memory,
    /// Dead letters that are not stored. Nobody may ever read them, so they must not make producers wait.
    dead_memory: Memory,
    backlog: u64,
    /// The disk is nearly full, and what is left is kept for acknowledgements.
    disk_short: bool,
}

pub(crate) struct Exchange {
    limits: Limits,
    instruments: Instruments,
    clients: Clients,
    consumers: Consumers,
    feeds: Feeds,
    temporaries: Temporaries,
    units: Units,
    usage: Usage,
    compaction: Compaction,
}

impl Exchange {
    pub(crate) fn new(ledger: &Ledger, limits: Limits, instruments: Instruments) -> Self {
        let mut feeds = Feeds::default();
        for (name, mailbox) in ledger.mailboxes() {
            feeds.restore(name, mailbox);
        }
        Exchange {
            limits,
            instruments,
            clients: Clients::default(),
            consumers: Consumers::default(),
            feeds,
            temporaries: Temporaries::default(),
            units: Units::default(),
            usage: Usage {
                backlog: ledger.backlog(),
                ..Usage::default()
            },
            compaction: Compaction::default(),
        }
    }

    pub(crate) fn set_disk_short(&mut self, short: bool) {
        self.usage.disk_short = short;
    }

    pub(crate) fn next_output(&mut self) -> Option<(ConnectionId, Output)> {
        self.clients.outputs.pop_front()
    }

    /// Whether some request has been neither confirmed nor refused.
    pub(crate) fn in_doubt(&self) -> bool {
        self.units.oldest_client().is_some()
    }
}
