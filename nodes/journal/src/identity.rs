//! Which cluster a data directory belongs to.
//!
//! Epochs and log positions can be compared within one cluster only. A server that brings another
//! cluster's would win an election with them, and its peers would cut their logs to match.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use caplab_env::Env;
use serde::{Deserialize, Serialize};

use crate::Error;

const PREFIX: &str = "cluster-";

/// Names one cluster for all its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterId(pub u64);

impl ClusterId {
    /// The identity of a new cluster.
    pub fn random(env: &Env) -> Self {
        Self(env.random())
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// A server has met a cluster that is not its directory's. Starting it again does not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} belongs to cluster {own}, but {witness} to cluster {met}. Nothing was changed. Give this \
     server its own directory back, or correct {settings}; to join cluster {met}, start it with \
     an empty directory",
    directory.display()
)]
pub struct Stranger {
    /// The server's data directory.
    pub directory: PathBuf,
    /// The directory's cluster.
    pub own: ClusterId,
    /// The other cluster.
    pub met: ClusterId,
    /// Who belongs to the other, with its verb: "its peers belong".
    pub witness: String,
    /// The settings that led there: "zkAddress and zkPath".
    pub settings: &'static str,
}

/// The cluster that `directory` is marked for, if it exists and has a mark. It changes nothing.
pub async fn read(env: &Env, directory: impl AsRef<Path>) -> Result<Option<ClusterId>, Error> {
    let directory = directory.as_ref();
    let failed = Error::at(directory);
    let names = match env.disk().list(directory).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(&failed)?,
    };
    let parse = |name: &String| u64::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok();
    let marks: Vec<_> = names.iter().filter_map(parse).map(ClusterId).collect();
    if let [first, second, ..] = marks[..] {
        let path = directory.to_owned();
        return Err(Error::MixedClusters {
            path,
            first,
            second,
        });
    }
    // A process that crashed before its directory sync left a mark that a power loss could undo.
    sync(env, directory).await?;
    Ok(marks.first().copied())
}

/// Durably marks `directory`, which exists and has no other mark, as `cluster`'s.
///
/// The mark is an empty file such as `cluster-5f0c2d9e81a4b7c3`: a name has no content to rot.
pub async fn write(
    env: &Env,
    directory: impl AsRef<Path>,
    cluster: ClusterId,
) -> Result<(), Error> {
    let directory = directory.as_ref();
    let created = env.disk().create(mark(directory, cluster)).await;
    created.map_err(Error::at(directory))?;
    sync(env, directory).await
}

/// Durably takes `cluster`'s mark off `directory`.
pub async fn remove(env: &Env, directory: &Path, cluster: ClusterId) -> Result<(), Error> {
    let removed = env.disk().remove(mark(directory, cluster)).await;
    removed.map_err(Error::at(directory))?;
    sync(env, directory).await
}

fn mark(directory: &Path, cluster: ClusterId) -> PathBuf {
    directory.join(format!("{PREFIX}{cluster}"))
}

async fn sync(env: &Env, directory: &Path) -> Result<(), Error> {
    let synced = env.disk().sync_directory(directory).await;
    synced.map_err(Error::at(directory))
}
