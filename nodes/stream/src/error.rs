//! Why a broker stops.

use std::{io, path::PathBuf};

use caplab_journal::identity::Stranger;

/// A reason to stop the process. Starting it again is always safe.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting cannot work.
    #[error("{0}")]
    Config(String),
    /// The port could not be opened, or a file handled.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The disk failed, or the directory is not this release's to use.
    #[error(transparent)]
    Journal(#[from] caplab_journal::Error),
    /// Synced data has changed, and there is no other replica to repair it from.
    #[error(
        "{} is damaged, and the partition has no other replica: restore {} from a backup, or \
         remove that directory to start the partition afresh, or set \
         unclean.leader.election.enable=true to go on with the records before the damage",
        file.display(),
        directory.display()
    )]
    BeyondRepair {
        /// The file at fault.
        file: PathBuf,
        /// The partition's directory.
        directory: PathBuf,
    },
    /// The directory was written in another cluster.
    #[error(transparent)]
    Stranger(#[from] Stranger),
    /// The directory was written by another broker, or does not say in which cluster.
    #[error("{} belongs to {owner}: correct the settings, or use another directory", path.display())]
    ForeignDirectory {
        /// The data directory.
        path: PathBuf,
        /// Whose it is.
        owner: String,
    },
    /// Another running broker has the same id.
    #[error("another broker runs with the id {0}: give each its own")]
    IdInUse(i32),
    /// The cluster's node in the coordinator holds something else.
    #[error(
        "the coordinator's node {path} is not this cluster's ({cause}): correct \
         zookeeper.connect, or restore the coordinator's latest data"
    )]
    ForeignNode {
        /// The node.
        path: String,
        /// What is wrong with its data.
        cause: String,
    },
}

impl Error {
    /// Whether the settings or the directory are the wrong ones, so that a restart cannot help.
    pub fn is_misconfiguration(&self) -> bool {
        matches!(
            self,
            Self::Config(_)
                | Self::Stranger(_)
                | Self::ForeignDirectory { .. }
                | Self::ForeignNode { .. }
        )
    }
}
