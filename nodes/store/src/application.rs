//! What a store and its owner see of each other.

use bytes::Bytes;
use caplab_env::{Address, Role};

use crate::error::ApplyError;

/// The replicated state: a pure function of the committed records.
pub trait Application {
    /// What its servers are called, such as `broker`. Two kinds never share a cluster.
    fn kind(&self) -> &'static str {
        "store"
    }

    /// What gives a record's [summary](caplab_env::summary), so that reports can say what each
    /// message between replicas carries. It must take any bytes.
    fn summarizer(&self) -> fn(&Bytes) -> String {
        |_| String::new()
    }

    /// Takes the next committed record. Indexes rise, with gaps for the store's own records.
    fn apply(&mut self, index: u64, record: &Bytes) -> Result<(), ApplyError>;

    /// The whole state, less the records that it refers to by index.
    fn checkpoint(&self) -> Vec<u8>;

    /// Replaces the state with a checkpoint, which may be another replica's, or an older one.
    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), ApplyError>;

    /// The oldest record that the state refers to. It and all later ones stay
    /// [readable](crate::StorePart::read). It must never fall.
    fn oldest_needed(&self) -> Option<u64> {
        None
    }

    /// About how many bytes of records the state refers to. A large fall brings a checkpoint
    /// forward, so that disk space comes back even if little is written.
    fn needed_bytes(&self) -> u64 {
        0
    }
}

/// What a [`Store`](crate::Store) has to tell, in the order in which it happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// This replica is master, and has applied all that came before. Until `Demoted`, exactly the
    /// records that it appends are applied, in order.
    Promoted {
        /// No other replica is ever master in it.
        epoch: u64,
    },
    /// It is master no more. What it appended and has not applied may or may not survive, and
    /// open reads and confirmations get no answer.
    Demoted,
    /// More records were applied, on a master or a slave.
    Committed {
        /// The last of them.
        index: u64,
    },
    /// No later master was serving when [`confirm`](crate::StorePart::confirm) gave this round, or an earlier one.
    Confirmed {
        /// The latest such round.
        round: u64,
    },
    /// A record that [`read`](crate::StorePart::read) did not have at hand.
    Read {
        /// Its index.
        index: u64,
        /// Its content.
        record: Bytes,
    },
}

/// A replica's view of itself.
#[derive(Clone, Debug)]
pub struct Status {
    /// What it is to its peers.
    pub role: Role,
    /// The latest epoch that it has promised.
    pub epoch: u64,
    /// The replication address of the master that it is or follows.
    pub master: Option<Address>,
    /// The last index that it has applied.
    pub applied: u64,
    /// The last index in its journal.
    pub last: u64,
}

/// A master's view of a slave.
#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    /// Its [`name`](crate::Config::name).
    pub name: String,
    /// Its replication address.
    pub address: Address,
    /// How many of the master's records it has not stored.
    pub lag: u64,
    /// Whether it is taking a whole new copy.
    pub copying: bool,
}
