//! A disk that waits for a free descriptor instead of failing.
//!
//! A failure would restart the logical node, and lose the lines that it holds from a source which
//! cannot give them again. Waiting only holds that source back.

use std::{path::Path, rc::Rc, time::Duration};

use caplab_env::{Disk, Env, File, Io, backend::FileSystem, lacks_descriptors};

const PAUSE: Duration = Duration::from_millis(100);

/// `env`, with such a disk.
pub(crate) fn patient(env: &Env) -> Env {
    env.with_disk(Disk::new(Rc::new(PatientDisk(env.clone()))))
}

struct PatientDisk(Env);

impl PatientDisk {
    fn insist<T: 'static>(&self, path: &Path, operation: fn(&Disk, &Path) -> Io<T>) -> Io<T> {
        let (env, path) = (self.0.clone(), path.to_owned());
        let first = operation(env.disk(), &path);
        Box::pin(async move {
            let mut outcome = first.await;
            if let Some(error) = outcome.as_ref().err().filter(|it| lacks_descriptors(it)) {
                tracing::warn!("{error}; waiting for one to close");
            }
            while outcome.as_ref().is_err_and(lacks_descriptors) {
                env.sleep(PAUSE).await;
                outcome = operation(env.disk(), &path).await;
            }
            outcome
        })
    }
}

impl FileSystem for PatientDisk {
    fn create_directory(&self, path: &Path) -> Io<()> {
        self.insist(path, |disk, path| disk.create_directory(path))
    }

    fn create(&self, path: &Path) -> Io<File> {
        self.insist(path, |disk, path| disk.create(path))
    }

    fn open(&self, path: &Path) -> Io<File> {
        self.insist(path, |disk, path| disk.open(path))
    }

    fn open_read_only(&self, path: &Path) -> Io<File> {
        self.insist(path, |disk, path| disk.open_read_only(path))
    }

    fn list(&self, directory: &Path) -> Io<Vec<String>> {
        self.insist(directory, |disk, path| disk.list(path))
    }

    fn sync_directory(&self, directory: &Path) -> Io<()> {
        self.insist(directory, |disk, path| disk.sync_directory(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<()> {
        self.0.disk().rename(from, to)
    }

    fn remove(&self, path: &Path) -> Io<()> {
        self.0.disk().remove(path)
    }

    fn remove_directory(&self, path: &Path) -> Io<()> {
        self.0.disk().remove_directory(path)
    }

    fn free_bytes(&self, directory: &Path) -> Io<u64> {
        self.0.disk().free_bytes(directory)
    }

    fn boot(&self) -> Option<u64> {
        self.0.disk().boot()
    }
}
