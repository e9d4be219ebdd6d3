//! Why a journal stops, and what it found damaged.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::identity::ClusterId;

/// A reason not to go on using a journal or a data directory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The disk failed or is full. Never retry: after a failed sync a second one reports success
    /// for data that it did not write. Opening the journal again is safe.
    #[error("disk failure in {}: {cause}", path.display())]
    Io {
        /// The file or directory in use.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A read met damage. The journal can still be written, and its other records read.
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// A later release wrote the directory. Nothing in it was changed.
    #[error(
        "{} has format {found}, and this release reads only up to {supported}: run a newer release",
        path.display()
    )]
    NewerFormat {
        /// The data directory.
        path: PathBuf,
        /// Its format version.
        found: u64,
        /// The newest version that this release reads.
        supported: u32,
    },
    /// The directory belongs to another kind of server. Nothing in it was changed.
    #[error("{} holds a {found}'s data: give the {wanted} its own directory", path.display())]
    OtherRole {
        /// The data directory.
        path: PathBuf,
        /// Whose it is.
        found: String,
        /// Who asked for it.
        wanted: String,
    },
    /// One cluster's directory was copied over another's. Nothing in it was changed.
    #[error(
        "{} holds files of both cluster {first} and cluster {second}: empty it, and restore one \
         backup into it or let its peers fill it",
        path.display()
    )]
    MixedClusters {
        /// The data directory.
        path: PathBuf,
        /// One of the clusters.
        first: ClusterId,
        /// The other.
        second: ClusterId,
    },
}

impl Error {
    /// Turns a failure of the disk into one that names `path`.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        move |cause| Self::Io {
            path: path.to_owned(),
            cause,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io { cause, .. } => cause.kind(),
            _ => io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// Data that was synced is no longer as it was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged or missing: records from {index} on may be lost", path.display())]
#[non_exhaustive]
pub struct Damage {
    /// The file at fault, or the journal's directory if an earlier run found the damage.
    pub path: PathBuf,
    /// The first record that could not be read.
    pub index: u64,
}
