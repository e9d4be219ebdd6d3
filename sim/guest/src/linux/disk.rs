//! A guest's directory. Its files are real and in memory, so that reads, locks and `mmap` just work:
//! they are the page cache. Each change is repeated in a [`Volume`] of the simulated disk, which
//! knows what is synced, and from which the next life's files are made.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    rc::Rc,
};

use caplab_sim::machine::{Entry, Loss, StoredFile, Volume};
use rustix::fs::{SeekFrom, seek};

use super::{
    SECOND,
    failure::{Failure, Outcome},
};

const SECTOR: usize = 512;
/// A guest that runs on for longer after an error has not stopped on it.
const TIME_TO_STOP: u64 = 5 * SECOND;

/// The simulated disk's copy of one real file.
pub(super) struct Shadow {
    pub(super) stored: StoredFile,
    harms_shown: Cell<u32>,
    /// The real file, once it has been mapped, and so may change without a system call.
    pub(super) mapped: RefCell<Option<File>>,
    /// Whether a mapping was made for writing. Another may have been changed to that.
    pub(super) was_mapped_to_write: Cell<bool>,
}

pub(super) struct Disk {
    /// `None` for a guest whose directory is on no disk.
    pub(super) volume: Option<Volume>,
    /// The tracer's path to the directory.
    pub(super) folder: PathBuf,
    /// By the inode of the real file.
    shadows: RefCell<BTreeMap<u64, Rc<Shadow>>>,
    harms_shown: Cell<u32>,
    /// Until when the last error that a fault gave is a reason to stop.
    excused_until: Cell<u64>,
}

impl Disk {
    /// Fills `folder` with what the disk holds.
    pub(super) fn mount(
        volume: Option<Volume>,
        folder: PathBuf,
        provided: &[(PathBuf, String)],
    ) -> Outcome<Self> {
        let disk = Self {
            harms_shown: Cell::new(volume.as_ref().map_or(0, Volume::harms)),
            volume,
            folder,
            shadows: RefCell::default(),
            excused_until: Cell::new(0),
        };
        disk.fill(provided).map_err(unusable)?;
        Ok(disk)
    }

    fn fill(&self, provided: &[(PathBuf, String)]) -> io::Result<()> {
        // Some servers refuse a data directory that others can read.
        let make_folder = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        let (mut first_names, mut modes) = (BTreeMap::new(), Vec::new());
        for (path, entry) in self.volume.iter().flat_map(Volume::entries) {
            let path = self.folder.join(path);
            let stored = match entry {
                Entry::File(stored) => stored,
                Entry::Directory(mode) => {
                    make_folder(&path)?;
                    modes.extend(mode.map(|it| (path, Permissions::from_mode(it))));
                    continue;
                }
            };
            if let Some(first) = first_names.insert(stored.number(), path.clone()) {
                fs::hard_link(first, path)?;
                continue;
            }
            if stored.mode() & libc::S_IFMT == libc::S_IFLNK {
                stored.inspect(|target| symlink(OsStr::from_bytes(target), &path))?;
            } else {
                copy_out(&stored, &File::create_new(&path)?)?;
            }
            self.track(fs::symlink_metadata(path)?.ino(), stored);
        }
        for (path, text) in provided {
            if let (Some(volume), Some(parent)) = (&self.volume, path.parent()) {
                parent
                    .ancestors()
                    .for_each(|it| volume.create_directory(it, None));
            }
            let path = self.folder.join(path);
            if fs::symlink_metadata(&path).is_err() {
                make_folder(path.parent().unwrap_or(&self.folder))?;
                fs::write(path, text)?;
            }
        }
        // Last, and from the inside out, since one may forbid writing.
        (modes.into_iter().rev()).try_for_each(|(path, mode)| fs::set_permissions(path, mode))
    }

    /// What power losses have done since the last start, a clause for each file.
    pub(super) fn losses(&self) -> impl Iterator<Item = String> {
        self.volume.iter().flat_map(Volume::take_losses).map(|(path, loss)| {
            let path = path.display();
            match loss {
                Loss::Name => format!("a power loss undid the creation or rename of {path}, whose folder was not synced"),
                Loss::Writes { may_be_garbled: false } => format!("a power loss may have taken unsynced writes to {path}"),
                Loss::Writes { may_be_garbled: true } => format!("a power loss may have taken or garbled unsynced writes to {path}"),
            }
        })
    }

    pub(super) fn track(&self, inode: u64, stored: StoredFile) {
        let shadow = Shadow {
            harms_shown: Cell::new(stored.harms()),
            mapped: RefCell::default(),
            was_mapped_to_write: Cell::new(false),
            stored,
        };
        self.shadows.borrow_mut().insert(inode, Rc::new(shadow));
    }

    /// For a file that has lost its last name, which no later life can see.
    pub(super) fn untrack(&self, inode: u64) {
        self.shadows.borrow_mut().remove(&inode);
    }

    pub(super) fn shadow(&self, inode: u64) -> Option<Rc<Shadow>> {
        self.shadows.borrow().get(&inode).cloned()
    }

    pub(super) fn shadows(&self) -> Vec<Rc<Shadow>> {
        self.shadows.borrow().values().cloned().collect()
    }

    /// What the simulated disk holds for it, without room that is only reserved.
    pub(super) fn bytes(&self) -> u64 {
        let shadows = self.shadows.borrow();
        shadows
            .values()
            .map(|it| it.stored.inspect(<[u8]>::len) as u64)
            .sum()
    }

    pub(super) fn note_error(&self, now: u64) {
        self.excused_until.set(now + TIME_TO_STOP);
    }

    /// The guest has been held up from `start` to `end`, and so may take that much longer to stop.
    pub(super) fn note_hold_up(&self, start: u64, end: u64) {
        if start < self.excused_until.get() {
            self.excused_until
                .update(|it| (it + end.saturating_sub(start)).min(end + TIME_TO_STOP));
        }
    }

    /// Whether a fault has given the guest a reason to stop.
    pub(super) fn excuses_a_stop(&self, now: u64) -> bool {
        now < self.excused_until.get() || self.volume.as_ref().is_some_and(|it| it.harms() > 0)
    }

    /// Lets a running guest see what `bit-rot` and `file-truncate` have done.
    pub(super) fn show_harm(&self) -> Outcome<()> {
        let is_new = |it: &&Volume| self.harms_shown.replace(it.harms()) != it.harms();
        for (path, _) in self.volume.iter().filter(is_new).flat_map(Volume::entries) {
            let path = self.folder.join(path);
            let real = fs::symlink_metadata(&path).ok().filter(|it| it.is_file());
            if let Some(shadow) = real.and_then(|it| self.shadow(it.ino()))
                && shadow.harms_shown.replace(shadow.stored.harms()) != shadow.stored.harms()
            {
                let opened = fs::set_permissions(&path, Permissions::from_mode(0o600))
                    .and_then(|()| File::options().write(true).open(&path));
                (opened.and_then(|it| copy_out(&shadow.stored, &it))).map_err(unusable)?;
            }
        }
        Ok(())
    }

    /// A crash leaves in the page cache what was written through a mapping.
    pub(super) fn absorb_all_mappings(&self) {
        self.shadows
            .borrow()
            .values()
            .for_each(|it| it.absorb_mapping());
    }
}

fn unusable(error: io::Error) -> Failure {
    Failure::Refused(format!("has a directory that could not be filled: {error}"))
}

fn copy_out(stored: &StoredFile, real: &File) -> io::Result<()> {
    stored.inspect(|bytes| real.write_all_at(bytes, 0))?;
    real.set_len(stored.length() as u64)?;
    real.set_permissions(Permissions::from_mode(stored.mode()))
}

impl Shadow {
    /// Repeats on the simulated disk each sector that was changed through a mapping. Holes are
    /// skipped, so room that is only reserved costs nothing.
    pub(super) fn absorb_mapping(&self) {
        let Some(real) = &*self.mapped.borrow() else {
            return;
        };
        let mut end = 0;
        while let Ok(start) = seek(real, SeekFrom::Data(end))
            && let Ok(hole) = seek(real, SeekFrom::Hole(start))
        {
            end = hole;
            let mut bytes = vec![0; (end - start) as usize];
            real.read_exact_at(&mut bytes, start)
                .expect("a file in memory can be read");
            for (offset, sector) in (start as usize..).step_by(SECTOR).zip(bytes.chunks(SECTOR)) {
                let is_same = self.stored.inspect(|stored| {
                    let stored = stored.get(offset..).unwrap_or_default();
                    let (known, beyond) = sector.split_at(sector.len().min(stored.len()));
                    stored.starts_with(known) && beyond.iter().all(|it| *it == 0)
                });
                if !is_same {
                    self.stored.write_at(offset, sector);
                }
            }
        }
    }
}
