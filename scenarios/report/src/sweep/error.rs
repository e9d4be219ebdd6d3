//! Why a sweep cannot start or go on.

use std::{fmt, io, path::Path};

/// A shard that cannot be, or a sweep's folder that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SweepError {
    message: String,
    is_temporary: bool,
}

impl SweepError {
    pub(super) fn new(message: String) -> Self {
        Self {
            message,
            is_temporary: false,
        }
    }

    pub(super) fn about(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("{}: {cause}", path.display()))
    }

    /// A failure to read or write `path`. It is temporary unless the path itself is at fault.
    pub fn io(path: &Path, cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        // The lasting ones are listed, since `EIO` and `EMFILE` have no kind to be listed by.
        let is_lasting = matches!(
            cause.kind(),
            NotFound
                | PermissionDenied
                | ReadOnlyFilesystem
                | AlreadyExists
                | NotADirectory
                | IsADirectory
                | InvalidFilename
                | InvalidInput
                | Unsupported
        );
        Self {
            is_temporary: !is_lasting,
            ..Self::about(path, cause)
        }
    }

    pub(super) fn locked(folder: &Path) -> Self {
        let cause = "another sweep is running in this folder; wait for it, or give each its own";
        Self {
            is_temporary: true,
            ..Self::about(folder, cause)
        }
    }

    /// Whether the same sweep may succeed later, as when its folder is locked or its disk is full.
    pub fn is_temporary(&self) -> bool {
        self.is_temporary
    }
}
