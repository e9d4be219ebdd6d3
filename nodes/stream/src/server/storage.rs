//! The data directory: whose it is, and which partitions it holds.
//!
//! Each replica has a directory, and beside it an empty file whose name ends in `.held`. That mark
//! is made before the log is first used, and tells a log that was lost from one that the broker
//! had not yet come to create.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    rc::Rc,
};

use caplab_env::Env;
use caplab_journal::{
    files::{self, Stored},
    identity::{self, ClusterId},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    cluster::{BrokerId, Key},
    error::Error,
};

const FORMAT: u32 = 1;
const IDENTITY: &str = "identity";
const MARK: &str = ".held";
/// Left by a run that met a disk error while it held unsynced batches.
const FAILED: &str = "failed";
/// How far each log was durable when the latest run without syncs began. Stored in postcard.
const SYNCED: &str = "synced";

/// Stored in postcard, so fields cannot be added or moved within a format version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) broker: BrokerId,
    pub(crate) cluster: u64,
    pub(crate) directory: u64,
    /// Whether the last run may have acknowledged batches that it never synced.
    pub(crate) unsynced: bool,
    /// The host's boot during that run.
    pub(crate) boot: Option<u64>,
}

/// What a directory was found to hold.
pub(crate) struct Contents {
    /// Missing if the directory is new, was wiped, or the file is damaged.
    pub(crate) identity: Option<Identity>,
    /// The cluster that the directory is marked for.
    pub(crate) mark: Option<ClusterId>,
    /// Whether batches that were acknowledged and never synced may be gone.
    pub(crate) lost_unsynced: bool,
    /// If so, the index in each log up to which they cannot be.
    pub(crate) synced: BTreeMap<Key, u64>,
    /// Each replica, with the name of its directory and whether it is marked as held.
    pub(crate) replicas: BTreeMap<Key, (String, bool)>,
}

impl Contents {
    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        self.mark.or(self.identity.map(|it| ClusterId(it.cluster)))
    }
}

#[derive(Clone)]
pub(crate) struct Storage {
    env: Env,
    root: Rc<Path>,
}

fn key_of(folder: &str) -> Option<Key> {
    let (name, id) = folder.rsplit_once('.').filter(|it| it.1.len() == 16)?;
    Some(Key {
        topic: u64::from_str_radix(id, 16).ok()?,
        partition: name.rsplit_once('-')?.1.parse().ok()?,
    })
}

fn unless_missing<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        outcome => outcome,
    }
}

/// The content of a small file, unless it is missing or damaged.
async fn load<T: DeserializeOwned>(env: &Env, path: PathBuf) -> Result<Option<T>, Error> {
    Ok(match files::read(env, path).await? {
        Stored::Intact(bytes) => postcard::from_bytes(&bytes).ok(),
        Stored::Missing | Stored::Damaged => None,
    })
}

impl Storage {
    /// Changes nothing in a directory that a broker has used before.
    pub(crate) async fn open(
        env: &Env,
        root: &Path,
        broker: BrokerId,
    ) -> Result<(Self, Contents), Error> {
        caplab_journal::claim_directory(env, root, "stream", FORMAT).await?;
        let mark = identity::read(env, root).await?;
        let identity: Option<Identity> = load(env, root.join(IDENTITY)).await?;
        if let Some(other) = identity.filter(|it| it.broker != broker) {
            let (path, owner) = (root.to_owned(), format!("broker {}", other.broker));
            return Err(Error::ForeignDirectory { path, owner });
        }
        let storage = Self {
            env: env.clone(),
            root: root.into(),
        };
        let names = env.disk().list(root).await?;
        let mut replicas = BTreeMap::new();
        for name in &names {
            let folder = name.strip_suffix(MARK).unwrap_or(name);
            if let Some(key) = key_of(folder) {
                let held = replicas.entry(key).or_insert((folder.to_owned(), false));
                held.1 |= folder != name;
            }
        }
        let boot = env.disk().boot();
        let has_failed = names.iter().any(|it| it == FAILED);
        let is_exposed = |it: Identity| has_failed || boot.is_none() || it.boot != boot;
        let contents = Contents {
            identity,
            mark,
            synced: load(env, root.join(SYNCED)).await?.unwrap_or_default(),
            lost_unsynced: identity.is_some_and(|it| it.unsynced && is_exposed(it)),
            replicas,
        };
        Ok((storage, contents))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Call it only once the cluster knows of any loss, which this forgets.
    pub(crate) async fn save(&self, identity: &Identity) -> Result<(), Error> {
        unless_missing(self.env.disk().remove(self.path(FAILED)).await)?;
        let content = postcard::to_stdvec(identity).expect("an identity serialises");
        Ok(files::write(&self.env, self.path(IDENTITY), content.into()).await?)
    }

    pub(crate) async fn save_synced(&self, synced: &BTreeMap<Key, u64>) -> Result<(), Error> {
        let content = postcard::to_stdvec(synced).expect("indexes serialise");
        Ok(files::write(&self.env, self.path(SYNCED), content.into()).await?)
    }

    /// Gives `error` back. If it may have cost unsynced batches although the host stayed up, the
    /// next run is told, as far as the disk still allows.
    pub(crate) async fn fail(&self, error: Error, identity: Option<Identity>) -> Error {
        if let Error::Journal(caplab_journal::Error::Io { cause, .. }) = &error
            && cause.kind() != io::ErrorKind::StorageFull
            && identity.is_some_and(|it| it.unsynced)
            && let Err(error) = self.env.disk().create(self.path(FAILED)).await
        {
            tracing::warn!("cannot record the disk's failure: {error}");
        }
        error
    }

    pub(crate) async fn is_empty(&self, folder: &str) -> io::Result<bool> {
        Ok(unless_missing(self.env.disk().list(self.path(folder)).await)?.is_empty())
    }

    pub(crate) async fn mark(&self, folder: &str) -> io::Result<()> {
        let disk = self.env.disk();
        disk.create(self.path(&format!("{folder}{MARK}"))).await?;
        disk.sync_directory(&self.root).await
    }

    pub(crate) async fn delete(&self, folder: &str) -> io::Result<()> {
        let (disk, path) = (self.env.disk(), self.path(folder));
        for name in unless_missing(disk.list(&path).await)? {
            unless_missing(disk.remove(path.join(name)).await)?;
        }
        unless_missing(disk.remove_directory(&path).await)?;
        unless_missing(disk.remove(self.path(&format!("{folder}{MARK}"))).await)
    }
}
