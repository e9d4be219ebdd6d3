//! Why a store stops.

use std::{io, path::PathBuf};

use caplab_journal::identity::Stranger;

/// Why an [`Application`](crate::Application) could not take a record or a checkpoint.
pub type ApplyError = Box<dyn std::error::Error + Send + Sync>;

/// A reason to stop the process. Opening the store again is always safe.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting cannot work.
    #[error("{0}")]
    Config(String),
    /// The replication port could not be opened.
    #[error(transparent)]
    Listen(io::Error),
    /// The disk failed, or the directory is not this release's to use.
    #[error(transparent)]
    Journal(#[from] caplab_journal::Error),
    /// The directory is another cluster's. Nothing in it was changed.
    #[error(transparent)]
    Stranger(Stranger),
    /// The directory may not be used here for another reason. Nothing in it was changed.
    #[error("{0}")]
    Unwelcome(String),
    /// Synced data has changed, and there is no other replica to repair it from.
    #[error(
        "{} is damaged, and there is no other replica: restore the directory from a backup, or \
         empty it to start afresh",
        .0.display()
    )]
    BeyondRepair(PathBuf),
    /// A node under the store's path in the coordinator holds something else.
    #[error("the coordinator's node {path} is not a store's ({cause}): choose another path")]
    ForeignNode {
        /// The node.
        path: String,
        /// What is wrong with its data.
        cause: String,
    },
    /// The application refused intact data.
    #[error("the data at index {index} cannot be applied: {cause}")]
    Application {
        /// The record's or checkpoint's index.
        index: u64,
        /// What the application said.
        cause: ApplyError,
    },
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Listen(cause) => cause,
            Error::Journal(cause) => cause.into(),
            other => Self::other(other),
        }
    }
}
