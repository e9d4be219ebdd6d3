//! Files, and the few directory operations that make them durable.
//!
//! Nothing survives a power loss until it is synced: a file's bytes and size by [`File::sync`],
//! its name by [`Disk::sync_directory`]. Poll an operation's future to its end; one that is
//! dropped early may or may not take effect.

use std::{
    io,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use rustix::io::Errno;

use crate::backend::{FileSystem, OpenFile};

/// An I/O operation in progress. It borrows nothing, so a driver can keep it between polls.
pub type Io<T> = LocalBoxFuture<'static, io::Result<T>>;

/// Whether an operation failed only because no more files can be open, and so can be tried again.
pub fn lacks_descriptors(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|it| it.source()?.downcast_ref());
    let number = Errno::from_io_error(cause.unwrap_or(error));
    matches!(number, Some(Errno::MFILE | Errno::NFILE))
}

/// A host's disk. Cheap to clone.
#[derive(Clone)]
pub struct Disk(Rc<dyn FileSystem>);

impl Disk {
    /// Wraps a world's file system.
    pub fn new(file_system: Rc<dyn FileSystem>) -> Self {
        Self(file_system)
    }

    /// Durably creates a directory and its parents, where they are missing.
    pub fn create_directory(&self, path: impl AsRef<Path>) -> Io<()> {
        self.0.create_directory(path.as_ref())
    }

    /// Creates a file, or empties an existing one.
    pub fn create(&self, path: impl AsRef<Path>) -> Io<File> {
        self.0.create(path.as_ref())
    }

    /// Opens an existing file for reading and writing. Bytes that a crashed process left
    /// unsynced are readable and still at risk.
    pub fn open(&self, path: impl AsRef<Path>) -> Io<File> {
        self.0.open(path.as_ref())
    }

    /// Opens a regular file that another process may be writing. [`File::status`] shows its growth.
    pub fn open_read_only(&self, path: impl AsRef<Path>) -> Io<File> {
        self.0.open_read_only(path.as_ref())
    }

    /// Atomically gives a file another name in the same directory, replacing any file there.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Io<()> {
        self.0.rename(from.as_ref(), to.as_ref())
    }

    /// Removes a file. Open handles keep working.
    pub fn remove(&self, path: impl AsRef<Path>) -> Io<()> {
        self.0.remove(path.as_ref())
    }

    /// Removes an empty directory.
    pub fn remove_directory(&self, path: impl AsRef<Path>) -> Io<()> {
        self.0.remove_directory(path.as_ref())
    }

    /// The names of the files and directories in `directory`, sorted.
    pub fn list(&self, directory: impl AsRef<Path>) -> Io<Vec<String>> {
        self.0.list(directory.as_ref())
    }

    /// Makes durable the creations, renames and removals in `directory` that have completed.
    /// Until then a power loss keeps or undoes each on its own.
    pub fn sync_directory(&self, directory: impl AsRef<Path>) -> Io<()> {
        self.0.sync_directory(directory.as_ref())
    }

    /// The space left for files in `directory`. A simulated disk fills without warning, and
    /// always claims to have room.
    pub fn free_bytes(&self, directory: impl AsRef<Path>) -> Io<u64> {
        self.0.free_bytes(directory.as_ref())
    }

    /// A number that changes whenever the host starts, if the system tells it. While it stays the
    /// same, no power loss has taken what an earlier process left unsynced.
    pub fn boot(&self) -> Option<u64> {
        self.0.boot()
    }

    /// `path` with each symbolic link to a directory replaced by its target. It need not exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Io<PathBuf> {
        self.0.resolve(path.as_ref())
    }

    /// This disk, with symbolic links followed only where `permit` agrees. At each operation it gets
    /// the path that was asked for and the one that this leads to, and no link that appears later
    /// changes the outcome. A refusal is [`io::ErrorKind::CrossesDevices`]. A simulated disk has
    /// no links, and never asks.
    #[must_use]
    pub fn confined(&self, permit: impl Fn(&Path, &Path) -> bool + Send + Sync + 'static) -> Self {
        let confined = self.0.confined(Arc::new(permit));
        confined.map_or_else(|| self.clone(), Self)
    }

    /// Reads a whole file.
    pub async fn read(&self, path: impl AsRef<Path>) -> io::Result<Bytes> {
        let file = self.open(path).await?;
        file.read_at(0, file.size() as usize).await
    }
}

/// What the file system knows of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStatus {
    /// Its inode: the same under any name, and free for another file once it is removed.
    pub number: u64,
    /// Its size in bytes.
    pub size: u64,
    /// When it was last written, for comparison with other files of this disk.
    pub modified: Duration,
}

/// An open file. Cheap to clone. Write through one handle or its clones, and keep at most one write
/// or truncation in flight. There are two exceptions: reads and a sync may overlap a write, and
/// calls of [`write_at`](Self::write_at) on different bytes may overlap each other.
#[derive(Clone)]
pub struct File(Rc<dyn OpenFile>);

impl File {
    /// Wraps a world's open file.
    pub fn new(file: Rc<dyn OpenFile>) -> Self {
        Self(file)
    }

    /// The size in bytes, after the writes that have completed.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// Looks at the file again, after which [`size`](Self::size) and reads take in what other
    /// processes have written.
    pub fn status(&self) -> Io<FileStatus> {
        self.0.status()
    }

    /// Reads `length` bytes from `offset`, or fewer where the file ends first.
    pub fn read_at(&self, offset: u64, length: usize) -> Io<Bytes> {
        self.0.read_at(offset, length)
    }

    /// Appends `bytes`. A full disk takes some of them, and then gives
    /// [`io::ErrorKind::StorageFull`].
    pub fn append(&self, bytes: Bytes) -> Io<()> {
        self.0.append(bytes)
    }

    /// Writes `bytes` at `offset`, over what is there. Beyond the end it lengthens the file, and
    /// any gap reads as zeros. Appends go on at the new end.
    ///
    /// Until a [`sync`](Self::sync), a power loss can leave each 512-byte sector of it old, new or
    /// garbled. The bytes around it are safe. A full disk takes what overwrites and some of the
    /// rest, and then gives [`io::ErrorKind::StorageFull`]. In simulation, a write that would end
    /// beyond 2 GiB gives [`io::ErrorKind::FileTooLarge`].
    pub fn write_at(&self, offset: u64, bytes: Bytes) -> Io<()> {
        self.0.write_at(offset, bytes)
    }

    /// Shortens the file to `size`. Sync before appending, or a power loss can mix old and new.
    pub fn truncate(&self, size: u64) -> Io<()> {
        self.0.truncate(size)
    }

    /// Lengthens the file to `size` with zeros, which this handle's appends then overwrite: its
    /// own [`size`](Self::size) stays where they go. Every handle opened later, and
    /// [`status`](Self::status), sees the whole length. It counts as a write.
    pub fn reserve(&self, size: u64) -> Io<()> {
        self.0.reserve(size)
    }

    /// Makes durable the writes that completed before this call.
    ///
    /// After a failure an unknown part is durable, and a later sync reports success without
    /// writing the rest. The node must stop; when it opens the file again it reads what the disk
    /// really holds, as after a power loss.
    pub fn sync(&self) -> Io<()> {
        self.0.sync()
    }

    /// [`append`](Self::append) and then [`sync`](Self::sync), in one trip to the disk's thread.
    pub fn append_and_sync(&self, bytes: Bytes) -> Io<()> {
        self.0.append_and_sync(bytes)
    }
}
