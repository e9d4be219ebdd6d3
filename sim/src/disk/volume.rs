//! One folder of a drive, as the record of a guest's real files.
//!
//! The guest reads and writes real files, and each change is repeated here. So the drive knows
//! what is unsynced, and the guest's next life starts from what the drive then holds.

use std::{
    io,
    path::{Path, PathBuf},
    rc::Rc,
};

use caplab_env::{Io, backend::FileSystem};
use caplab_faults::Happening;

use super::{
    Mount,
    contents::Inode,
    directory::{Directory, Loss},
    mount::{FURTHEST_WRITE, Operation},
};

/// The mode of a symbolic link.
const SYMBOLIC_LINK: u32 = 0o120_777;

/// A folder of a host's disk. Paths are relative to it, and changes take effect at once.
pub struct Volume {
    mount: Mount,
    root: PathBuf,
}

/// What a name stands for.
pub enum Entry {
    /// A folder, with its permissions if it was given any.
    Directory(Option<u32>),
    /// A file, or a symbolic link whose bytes are its target.
    File(StoredFile),
}

impl Volume {
    pub(crate) fn new(mount: Mount, root: &Path) -> Self {
        let mut directories = mount.drive.directories.borrow_mut();
        for path in root.ancestors() {
            directories.make(path);
        }
        drop(directories);
        let root = root.to_owned();
        Self { mount, root }
    }

    /// Everything in it, sorted, so that a folder comes before what it holds.
    pub fn entries(&self) -> Vec<(PathBuf, Entry)> {
        let mut entries = Vec::new();
        for (path, directory) in self.mount.drive.directories.borrow().iter() {
            if let Ok(path) = path.strip_prefix(&self.root) {
                entries.push((path.to_owned(), Entry::Directory(directory.mode)));
                let file = |(name, inode): (&Rc<str>, &Inode)| {
                    inode.borrow_mut().reopen();
                    (path.join(&**name), Entry::File(self.stored(inode.clone())))
                };
                entries.extend(directory.entries().map(file));
            }
        }
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        entries
    }

    /// What power losses have done to its files since this was last asked.
    pub fn take_losses(&self) -> Vec<(PathBuf, Loss)> {
        let mut losses = self.mount.drive.losses.borrow_mut();
        let own = losses.extract_if(.., |path, _| path.starts_with(&self.root));
        let relative = |(path, loss): (PathBuf, _)| {
            Some((path.strip_prefix(&self.root).ok()?.to_owned(), loss))
        };
        own.filter_map(relative).collect()
    }

    /// Takes the time of an operation that the page cache serves, and fails as one would.
    /// `subject` goes into the digest.
    pub fn delay(&self, subject: &[u8]) -> Io<()> {
        self.mount.start(Operation::Write, subject, |_| Ok(()))
    }

    /// How many of `wanted` new bytes the disk has room for.
    pub fn room(&self, wanted: usize) -> usize {
        self.mount.room(wanted)
    }

    /// Rises whenever a fault takes or changes synced data, and is 0 until one has.
    pub fn harms(&self) -> u32 {
        self.mount.drive.harms.get()
    }

    /// Makes an empty file with the type and the permissions of `mode`.
    pub fn create(&self, path: &Path, mode: u32) -> StoredFile {
        let file = self.stored(self.mount.drive.new_inode());
        file.set_mode(mode);
        file.touch();
        self.link(path, &file);
        file
    }

    /// Makes a symbolic link. Its target is as durable as its name.
    pub fn create_symbolic_link(&self, path: &Path, target: &[u8]) -> StoredFile {
        let link = self.create(path, SYMBOLIC_LINK);
        link.inode.borrow_mut().write_durably(target);
        link
    }

    /// Gives `file` a further name.
    pub fn link(&self, path: &Path, file: &StoredFile) {
        self.in_parent(path, |directory, name| {
            directory.change(file.inode.clone(), None, Some(name));
        });
        self.mount.happened(Happening::Create);
    }

    /// Makes a folder if it is missing, and sets any `mode`. Both are durable.
    pub fn create_directory(&self, path: &Path, mode: Option<u32>) {
        let mut directories = self.mount.drive.directories.borrow_mut();
        let directory = directories.make(&self.root.join(path));
        directory.mode = mode.or(directory.mode);
    }

    /// Removes a file, or durably an empty folder.
    pub fn remove(&self, path: &Path) {
        (self.mount.drive.directories.borrow_mut()).remove(&self.root.join(path));
        if self.unlink(path).is_some() {
            self.mount.happened(Happening::Remove);
        }
    }

    /// Renames a file or a folder. Only a file's rename within one folder waits for a sync.
    pub fn rename(&self, from: &Path, to: &Path) {
        let (old, new) = (self.root.join(from), self.root.join(to));
        (self.mount.drive.directories.borrow_mut()).rename(&old, &new);
        if from.parent() == to.parent() {
            let new_name = to.file_name().unwrap_or_default().to_string_lossy();
            self.in_parent(from, |directory, name| {
                if let Some(inode) = directory.get(name) {
                    directory.change(inode, Some(name), Some(&new_name));
                }
            });
        } else if let Some(inode) = self.unlink(from) {
            self.in_parent(to, |it, name| it.change(inode, None, Some(name)));
            // Each folder meets its own fate, which must not leave the file with no name.
            for path in [from, to] {
                self.in_parent(path, |it, _| it.sync(it.changes()));
            }
        }
        self.mount.happened(Happening::Rename);
    }

    /// Makes the names in a folder durable.
    pub fn sync_directory(&self, path: &Path) -> Io<()> {
        self.mount.sync_directory(&self.root.join(path))
    }

    fn stored(&self, inode: Inode) -> StoredFile {
        let mount = self.mount.clone();
        StoredFile { mount, inode }
    }

    fn unlink(&self, path: &Path) -> Option<Inode> {
        self.in_parent(path, |directory, name| {
            let inode = directory.get(name)?;
            directory.change(inode.clone(), Some(name), None);
            Some(inode)
        })
    }

    fn in_parent<T>(&self, path: &Path, change: impl FnOnce(&mut Directory, &str) -> T) -> T {
        let parent = self.root.join(path.parent().unwrap_or(path));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut directories = self.mount.drive.directories.borrow_mut();
        change(directories.make(&parent), &name)
    }
}

/// A file of a [`Volume`], under any name or none. Cheap to clone.
#[derive(Clone)]
pub struct StoredFile {
    mount: Mount,
    inode: Inode,
}

impl StoredFile {
    /// The longest that a file can be.
    pub const LONGEST: u64 = FURTHEST_WRITE;

    /// The same for all its names.
    pub fn number(&self) -> u64 {
        self.inode.borrow().number
    }

    /// Its type and permissions.
    pub fn mode(&self) -> u32 {
        self.inode.borrow().mode
    }

    /// Changes them, durably.
    pub fn set_mode(&self, mode: u32) {
        self.inode.borrow_mut().mode = mode;
    }

    /// The time of its last change, as a guest has last set it.
    pub fn stamp(&self) -> u64 {
        self.inode.borrow().stamp
    }

    /// Sets that time, durably.
    pub fn set_stamp(&self, stamp: u64) {
        self.inode.borrow_mut().stamp = stamp;
    }

    /// How often a fault has changed its synced bytes.
    pub fn harms(&self) -> u32 {
        self.inode.borrow().harms
    }

    /// Its length, with the room that is reserved.
    pub fn length(&self) -> usize {
        self.inode.borrow().length()
    }

    /// Shows `look` its bytes, up to the zeros of the reserved room.
    pub fn inspect<T>(&self, look: impl FnOnce(&[u8]) -> T) -> T {
        look(&self.inode.borrow().written())
    }

    /// Writes anywhere.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) {
        let mut contents = self.inode.borrow_mut();
        // Some programs reserve tens of megabytes by writing a zero at the far end.
        if contents.written_from(offset) == 0 && bytes.iter().all(|it| *it == 0) {
            contents.reserve(offset + bytes.len());
        } else {
            contents.write_at(offset, bytes);
        }
        drop(contents);
        self.touch();
    }

    /// Shortens it, or lengthens it with zeros.
    pub fn set_length(&self, length: usize) {
        if length < self.length() {
            self.inode.borrow_mut().truncate(length);
            self.mount.happened(Happening::Truncate);
        }
        self.inode.borrow_mut().reserve(length);
        self.touch();
    }

    /// Makes durable what was written before this call.
    pub fn sync(&self) -> impl Future<Output = io::Result<()>> + use<> {
        self.mount.sync_file(self.inode.clone(), &[])
    }

    fn touch(&self) {
        self.inode.borrow_mut().modified = self.mount.drive.clock.now();
    }
}
