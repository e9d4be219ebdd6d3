//! Why a server does not start, or stops.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// Something to say about a place in a configuration file: a mistake or a warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The file.
    pub(crate) path: PathBuf,
    /// The line, from 1, unless it is about the whole file.
    pub(crate) line: Option<usize>,
    /// The cause, and what to do about it.
    pub(crate) message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.path.display())?;
        if let Some(line) = self.line {
            write!(out, ":{line}")?;
        }
        write!(out, ": {}", self.message)
    }
}

/// Why a server or a cluster does not start, or stops.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A configuration file is wrong.
    #[error("{0}")]
    Config(Remark),
    /// The arguments ask for something impossible.
    #[error("{0}")]
    Usage(String),
    /// The data directory is another cluster's. The text says whose, and what to do.
    #[error("{0}")]
    Stranger(String),
    /// Another server has the data directory.
    #[error("the data directory {} is in use by another process", .0.display())]
    Locked(PathBuf),
    /// The operating system refused.
    #[error("cannot {action}: {source}")]
    Io {
        /// What was being done, such as "create /data".
        action: String,
        /// The refusal.
        source: io::Error,
    },
    /// A node, or a process of a cluster, stopped by itself.
    #[error("{0}")]
    Stopped(String),
}

impl Error {
    /// The exit status for it: 2 for bad usage or input, otherwise 1.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Config(_) | Self::Usage(_) | Self::Stranger(_) => 2,
            _ => 1,
        }
    }

    /// For `map_err`: the failure to `verb` the file at `path`.
    pub fn io(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let action = format!("{verb} {}", path.display());
        |source| Self::Io { action, source }
    }
}

impl From<caplab_store::Error> for Error {
    fn from(error: caplab_store::Error) -> Self {
        use caplab_store::Error::{Config, ForeignNode, Stranger, Unwelcome};
        match error {
            Stranger(_) | Unwelcome(_) => Self::Stranger(error.to_string()),
            Config(_) | ForeignNode { .. } => Self::Usage(error.to_string()),
            _ => Self::Stopped(error.to_string()),
        }
    }
}

impl From<Remark> for Error {
    fn from(remark: Remark) -> Self {
        Self::Config(remark)
    }
}
