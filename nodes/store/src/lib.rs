//! A master/slave replicated journal, after ActiveMQ's replicated LevelDB.
//!
//! The owner supplies an [`Application`], a state machine that every replica feeds the same
//! records. It then polls a [`Store`], or puts a [`StorePart`] on its own
//! [`Reactor`](caplab_env::Reactor).
//!
//! The module `protocol` explains how replicas elect a master and commit, and does no I/O. The module
//! `driver` connects it to the disk, the peers and the coordinator.
//!
//! Left out: changing the number of replicas while running, and encrypted links.

mod application;
mod config;
mod driver;
mod error;
mod format;
mod instruments;
mod kept;
mod lineage;
mod protocol;
mod registry;
mod report;

pub use application::{Application, Event, ReplicaStatus, Status};
pub use config::{Config, MAX_RECORD_BYTES, Sizes, SyncMode, UnknownSyncMode};
pub use driver::{Source, Store, StorePart};
pub use error::{ApplyError, Error};
pub use format::Standing;
pub use instruments::{BUGS, PROBES};
pub use kept::{KeptCheckpoint, KeptReplica};
pub use lineage::Position;
pub use report::{Reader, Report};
