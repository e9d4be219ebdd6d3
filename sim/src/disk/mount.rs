//! A process's view of its host's drive: the back end of `Disk` and `File`.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    path::{Path, PathBuf},
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use caplab_env::{
    File, FileStatus, Io, Step,
    backend::{FileSystem, OpenFile},
};
use caplab_faults::{Happening, Place};
use rand::Rng;

use super::{
    Drive,
    contents::{Fate, Inode},
    directories::split,
    directory::Directory,
};
use crate::{
    clock::Sleeper,
    descriptors::{Descriptor, Table},
};

/// Files are kept in memory, holes and all, so a stray offset must not be taken at its word.
pub(super) const FURTHEST_WRITE: u64 = 2 << 30;

/// Tells operations apart in the digest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Names,
    Read,
    Append,
    Truncate,
    Sync,
    Reserve,
    Write,
}

#[derive(Clone)]
pub(crate) struct Mount {
    pub(super) drive: Rc<Drive>,
    place: Place,
    descriptors: Rc<Table>,
}

impl Mount {
    pub(crate) fn new(drive: Rc<Drive>, place: Place, descriptors: Rc<Table>) -> Self {
        Self {
            drive,
            place,
            descriptors,
        }
    }

    /// Starts an operation on `bytes`, whose `effect` comes at its completion.
    pub(super) fn start<T>(
        &self,
        operation: Operation,
        bytes: &[u8],
        effect: impl FnOnce(&Self) -> io::Result<T> + 'static,
    ) -> Io<T> {
        let done = self.drive.completion(operation == Operation::Sync);
        let what = (1 + operation as u64) << 32 | self.place.index() as u64;
        self.drive.monitor.hash(done, what, bytes);
        self.drive.clock.effort.disk_operations.update(|it| it + 1);
        let (mount, mut sleeper, mut effect) = (self.clone(), Sleeper::default(), Some(effect));
        Box::pin(poll_fn(move |context| {
            ready!(sleeper.poll_until(&mount.drive.clock, context, done));
            if operation != Operation::Sync {
                mount.drive.roll_for_error(false)?;
            }
            let effect = effect.take().expect("it is not polled after its end");
            Poll::Ready(effect(&mount))
        }))
    }

    /// Starts an operation on the file at `path`, which `effect` finds by its name.
    fn on_file<T>(
        &self,
        path: &Path,
        effect: impl FnOnce(&Self, &mut Directory, &str) -> io::Result<T> + 'static,
    ) -> Io<T> {
        let owned = path.to_owned();
        self.start(Operation::Names, bytes_of(path), move |mount| {
            let mut directories = mount.drive.directories.borrow_mut();
            let found = split(&owned).and_then(|it| Some((directories.get_mut(it.0)?, it.1)));
            let outcome = found
                .ok_or_else(not_found)
                .and_then(|(directory, name)| effect(mount, directory, name));
            outcome.map_err(|error| match caplab_env::lacks_descriptors(&error) {
                true => error,
                false => io::Error::new(error.kind(), format!("{}: {error}", owned.display())),
            })
        })
    }

    pub(super) fn happened(&self, happening: Happening) {
        self.drive.monitor.happened(self.place, happening);
    }

    fn file(&self, inode: Inode, descriptor: Descriptor) -> File {
        inode.borrow_mut().reopen();
        let mount = self.clone();
        let opened = Rc::new(Opened {
            inode,
            position: Cell::new(None),
            _descriptor: descriptor,
        });
        File::new(Rc::new(Handle { mount, opened }))
    }

    /// How many of `wanted` new bytes the disk takes.
    pub(super) fn room(&self, wanted: usize) -> usize {
        match self.drive.full.get() == 0 || wanted == 0 {
            true => wanted,
            false => self.drive.random.borrow_mut().random_range(0..wanted),
        }
    }

    /// Starts a sync, which covers `appended` among the rest.
    pub(super) fn sync_file(&self, inode: Inode, appended: &[u8]) -> Io<()> {
        let (extent, names) = (
            inode.borrow_mut().begin_sync(),
            self.drive.journaled_names(),
        );
        self.happened(Happening::Sync);
        self.start(
            Operation::Sync,
            appended,
            move |Self { drive, place, .. }| {
                let outcome = drive.roll_for_error(true);
                if outcome.is_ok() {
                    drive.complete_sync(&mut inode.borrow_mut(), extent);
                    drive.sync_names(names);
                } else {
                    let random = &mut drive.random.borrow_mut();
                    let fate = Fate::draw(&drive.hardware, random);
                    let mut contents = inode.borrow_mut();
                    contents.fail_sync(extent, fate, random);
                    contents.stays_cached = drive.hardware.lasting_cache && random.random();
                    drive.failed_syncs.update(|it| it + 1);
                    let text =
                        "synced a file, and the sync failed. No later sync writes what it covered";
                    drive.monitor.step(*place, || Step::new(text));
                }
                outcome
            },
        )
    }

    fn append(&self, opened: &Opened, bytes: &[u8]) -> io::Result<()> {
        let room = self.room(bytes.len());
        let end = opened.end();
        let mut contents = opened.inode.borrow_mut();
        contents.modified = self.drive.clock.now();
        contents.write(end, &bytes[..room]);
        opened.position.update(|it| it.map(|_| end + room));
        all_written(room, bytes)
    }

    fn write_at(&self, opened: &Opened, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset.saturating_add(bytes.len() as u64) > FURTHEST_WRITE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (offset, mut contents) = (offset as usize, opened.inode.borrow_mut());
        let in_place = contents.written_from(offset).min(bytes.len());
        let length = in_place + self.room(bytes.len() - in_place);
        if length > 0 {
            contents.modified = self.drive.clock.now();
            contents.write_at(offset, &bytes[..length]);
            (opened.position).update(|it| it.map(|end| end.max(offset + length)));
        }
        all_written(length, bytes)
    }
}

fn all_written(length: usize, bytes: &[u8]) -> io::Result<()> {
    match length == bytes.len() {
        true => Ok(()),
        false => Err(io::ErrorKind::StorageFull.into()),
    }
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn not_found() -> io::Error {
    io::ErrorKind::NotFound.into()
}

impl FileSystem for Mount {
    fn create_directory(&self, path: &Path) -> Io<()> {
        let paths: Vec<PathBuf> = path.ancestors().map(Path::to_owned).collect();
        self.start(Operation::Names, bytes_of(path), move |mount| {
            for path in paths {
                mount.drive.directories.borrow_mut().make(&path);
            }
            Ok(())
        })
    }

    fn create(&self, path: &Path) -> Io<File> {
        self.on_file(path, |mount, directory, name| {
            let descriptor = mount.descriptors.open()?;
            let inode = directory.get(name).unwrap_or_else(|| {
                let inode = mount.drive.new_inode();
                directory.change(inode.clone(), None, Some(name));
                inode
            });
            inode.borrow_mut().truncate(0);
            inode.borrow_mut().modified = mount.drive.clock.now();
            mount.happened(Happening::Create);
            Ok(mount.file(inode, descriptor))
        })
    }

    fn open(&self, path: &Path) -> Io<File> {
        self.on_file(path, |mount, directory, name| {
            let descriptor = mount.descriptors.open()?;
            Ok(mount.file(directory.get(name).ok_or_else(not_found)?, descriptor))
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<()> {
        let beside = split(to).filter(|to| split(from).is_some_and(|from| from.0 == to.0));
        let new_name = beside.map(|it| it.1.to_owned());
        self.on_file(from, move |mount, directory, name| {
            let new_name = new_name.ok_or(io::ErrorKind::CrossesDevices)?;
            let inode = directory.get(name).ok_or_else(not_found)?;
            directory.change(inode, Some(name), Some(&new_name));
            mount.happened(Happening::Rename);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> Io<()> {
        self.on_file(path, |mount, directory, name| {
            directory.change(directory.get(name).ok_or_else(not_found)?, Some(name), None);
            mount.happened(Happening::Remove);
            Ok(())
        })
    }

    fn remove_directory(&self, path: &Path) -> Io<()> {
        let owned = path.to_owned();
        self.start(Operation::Names, bytes_of(path), move |mount| {
            let mut directories = mount.drive.directories.borrow_mut();
            let has_files = directories
                .get(&owned)
                .ok_or_else(not_found)?
                .names()
                .count()
                > 0;
            if has_files || directories.children(&owned).next().is_some() {
                return Err(io::ErrorKind::DirectoryNotEmpty.into());
            }
            directories.remove(&owned);
            mount.drive.removals.update(|it| it + 1);
            Ok(())
        })
    }

    fn boot(&self) -> Option<u64> {
        Some(self.drive.boots.get())
    }

    fn list(&self, directory: &Path) -> Io<Vec<String>> {
        let path = directory.to_owned();
        self.start(Operation::Names, bytes_of(directory), move |mount| {
            mount.descriptors.open()?;
            let directories = mount.drive.directories.borrow();
            let files = directories.get(&path).ok_or_else(not_found)?.names();
            let mut names =
                Vec::from_iter(files.chain(directories.children(&path)).map(str::to_owned));
            names.sort_unstable();
            Ok(names)
        })
    }

    fn sync_directory(&self, directory: &Path) -> Io<()> {
        let path = directory.to_owned();
        let covered = self
            .drive
            .directories
            .borrow()
            .get(&path)
            .map_or(0, Directory::changes);
        self.start(Operation::Sync, bytes_of(directory), move |mount| {
            mount.descriptors.open()?;
            mount.drive.roll_for_error(true)?;
            let mut directories = mount.drive.directories.borrow_mut();
            directories
                .get_mut(&path)
                .ok_or_else(not_found)?
                .sync(covered);
            Ok(())
        })
    }
}

struct Handle {
    mount: Mount,
    opened: Rc<Opened>,
}

struct Opened {
    inode: Inode,
    /// Where appends go, once the handle has reserved room beyond that.
    position: Cell<Option<usize>>,
    _descriptor: Descriptor,
}

impl Opened {
    fn end(&self) -> usize {
        let length = || self.inode.borrow().length();
        self.position.get().unwrap_or_else(length)
    }
}

impl OpenFile for Handle {
    fn size(&self) -> u64 {
        self.opened.end() as u64
    }

    fn status(&self) -> Io<FileStatus> {
        let inode = self.opened.inode.clone();
        self.mount.start(Operation::Names, &[], move |_| {
            let mut contents = inode.borrow_mut();
            contents.reopen();
            Ok(FileStatus {
                number: contents.number,
                size: contents.length() as u64,
                modified: Duration::from_nanos(contents.modified),
            })
        })
    }

    fn read_at(&self, offset: u64, length: usize) -> Io<Bytes> {
        let opened = self.opened.clone();
        self.mount
            .start(Operation::Read, &offset.to_le_bytes(), move |_| {
                let start = offset as usize;
                let end = opened.end().min(start.saturating_add(length));
                Ok(opened.inode.borrow().read(start..end).into())
            })
    }

    fn append(&self, bytes: Bytes) -> Io<()> {
        let (opened, kept) = (self.opened.clone(), bytes.clone());
        self.mount.start(Operation::Append, &bytes, move |mount| {
            mount.append(&opened, &kept)
        })
    }

    fn write_at(&self, offset: u64, bytes: Bytes) -> Io<()> {
        let (opened, drive) = (self.opened.clone(), &self.mount.drive);
        drive.monitor.hash(drive.clock.now(), offset, &bytes);
        self.mount.start(Operation::Write, &[], move |mount| {
            mount.write_at(&opened, offset, &bytes)
        })
    }

    fn truncate(&self, size: u64) -> Io<()> {
        let opened = self.opened.clone();
        self.mount
            .start(Operation::Truncate, &size.to_le_bytes(), move |mount| {
                let size = opened.end().min(size as usize);
                opened.inode.borrow_mut().truncate(size);
                opened.position.update(|it| it.map(|_| size));
                mount.happened(Happening::Truncate);
                Ok(())
            })
    }

    fn reserve(&self, size: u64) -> Io<()> {
        let opened = self.opened.clone();
        self.mount
            .start(Operation::Reserve, &size.to_le_bytes(), move |_| {
                opened.position.set(Some(opened.end()));
                opened.inode.borrow_mut().reserve(size as usize);
                Ok(())
            })
    }

    fn sync(&self) -> Io<()> {
        self.mount.sync_file(self.opened.inode.clone(), &[])
    }

    /// The bytes reach the page cache at once, so that the pair costs one timer.
    fn append_and_sync(&self, bytes: Bytes) -> Io<()> {
        match self.mount.append(&self.opened, &bytes) {
            Ok(()) => self.mount.sync_file(self.opened.inode.clone(), &bytes),
            Err(error) => self.mount.start(Operation::Append, &bytes, |_| Err(error)),
        }
    }
}
