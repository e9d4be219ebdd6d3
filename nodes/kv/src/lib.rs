//! A key-value service with the two ends of the CAP trade-off behind one protocol.
//!
//! [`primary`] orders every write in the replicated store's log, and stops where it has no
//! majority. [`leaderless`] lets any node take any write, and mends the differences afterwards.
//! Both speak RESP, so Redis's tools work for the commands offered, and so does [`Client`].
//!
//! An error reply's first word says what became of the command: after `UNKNOWN` it may have
//! taken effect, and after any other it has not.

mod batch;
mod client;
mod command;
mod front;
mod instruments;
pub mod leaderless;
pub mod primary;
mod request;
mod resp;
mod session;
mod settings;
mod summary;
mod transaction;

use std::{io, path::PathBuf};

pub use client::{Answer, Client, ClientError, Siblings};
pub use command::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub use transaction::{MAX_TRANSACTION_BYTES, Transaction};

/// Why a server stops.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings are impossible, or do not fit the data directory.
    #[error("{0}")]
    Config(String),
    /// A record passed its checksum, and is still not one of ours.
    #[error("{} holds records that this release cannot read", .0.display())]
    Unreadable(PathBuf),
    /// A port could not be opened.
    #[error(transparent)]
    Network(#[from] io::Error),
    /// The leaderless mode's journal failed.
    #[error(transparent)]
    Journal(#[from] caplab_journal::Error),
    /// The primary mode's store failed.
    #[error(transparent)]
    Store(#[from] caplab_store::Error),
}
