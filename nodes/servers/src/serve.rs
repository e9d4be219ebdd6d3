//! Running one node as this process.

use std::{
    fmt::Display,
    fs::{File, TryLockError},
    path::Path,
    pin::pin,
};

use caplab_env::{Env, real};
use futures::future::{Either, LocalBoxFuture, select};

use crate::Error;

/// Creates and locks `directory`, then runs `node` until it fails or SIGTERM or SIGINT arrives.
///
/// Stopping needs no cooperation from the node, which must survive `kill -9` anyway.
pub(crate) fn serve<F, E>(directory: &Path, node: impl FnOnce(Env) -> F) -> Result<(), Error>
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    serve_until_stopped(directory, async |env, stop| {
        match select(stop, pin!(node(env))).await {
            Either::Left(_) => Ok(()),
            Either::Right((outcome, _)) => {
                outcome.map_err(|error| Error::Stopped(error.to_string()))
            }
        }
    })
}

/// Like [`serve`], for a node that has something to do when the signal arrives.
pub(crate) fn serve_until_stopped(
    directory: &Path,
    node: impl AsyncFnOnce(Env, LocalBoxFuture<'static, ()>) -> Result<(), Error>,
) -> Result<(), Error> {
    let _lock = lock(directory)?;
    serve_without_disk(node)
}

/// Like [`serve_until_stopped`], for a node with no data directory.
pub(crate) fn serve_without_disk(
    node: impl AsyncFnOnce(Env, LocalBoxFuture<'static, ()>) -> Result<(), Error>,
) -> Result<(), Error> {
    caplab_process::join_launcher();
    let outcome = real::run(|env| async { Ok(node(env, Box::pin(real::terminated()?)).await) });
    let action = "start the runtime".into();
    outcome
        .flatten()
        .map_err(|source| Error::Io { action, source })??;
    tracing::info!("stopped");
    Ok(())
}

/// Locks the directory itself, so that one which is then refused has not been touched. The lock
/// ends with the process, however that ends.
pub(crate) fn lock(directory: &Path) -> Result<File, Error> {
    create_durably(directory).map_err(Error::io("create", directory))?;
    let handle = File::open(directory).map_err(Error::io("open", directory))?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => Err(Error::Locked(directory.to_owned())),
        Err(TryLockError::Error(error)) => Err(Error::io("lock", directory)(error)),
    }
}

/// A new directory outlasts a power loss only once its parent is synced.
fn create_durably(directory: &Path) -> std::io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let missing = directory.ancestors().take_while(|it| !it.exists()).count();
    std::fs::create_dir_all(&directory)?;
    let mut parents = directory.ancestors().skip(1).take(missing);
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_has_one_holder_and_gains_no_file() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("a/b");
        let _held = lock(&directory).unwrap();
        assert!(matches!(lock(&directory), Err(Error::Locked(_))));
        assert_eq!(directory.read_dir().unwrap().count(), 0);
    }
}
