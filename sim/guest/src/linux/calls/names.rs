//! Opening, creating, renaming and removing. The real kernel does each, and what it did in the
//! guest's directory is then repeated on the simulated disk.

use std::{
    fs,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use caplab_sim::machine::Volume;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat, fstat, lstat, openat2};
use syscalls::Sysno;

use super::{
    DONE, PASS, Reply,
    files::{link_to, outgrown},
    value,
};
use crate::{
    DIRECTORY,
    platform::{
        failure::{Failure, Outcome, errno, refuse},
        host::{Jail, SPARE_FILES, Vdso},
        surroundings::Found,
        thread::Thread,
    },
};

/// A path in a guest's memory, and the descriptor of the folder that it starts from.
#[derive(Clone, Copy)]
pub(super) struct Name {
    folder: i32,
    path: u64,
}

/// Where a name lies.
struct Location<'a> {
    folder: Stat,
    /// Its path on the simulated disk, if it is there.
    stored: Option<(&'a Volume, PathBuf)>,
}

impl Name {
    pub(super) fn new(folder: u64, path: u64) -> Self {
        let folder = folder as i32;
        Self { folder, path }
    }
}

impl Thread {
    pub(super) fn absolute(&self, folder: i32, path: &Path) -> Outcome<PathBuf> {
        let link = match folder {
            _ if path.is_absolute() => return Ok(path.to_owned()),
            libc::AT_FDCWD => "cwd".to_owned(),
            _ => format!("fd/{folder}"),
        };
        Ok(Jail::inside(&self.tracee().proc(&link))
            .or(errno(libc::EBADF))?
            .join(path))
    }

    fn path_of(&self, name: Name) -> Outcome<PathBuf> {
        self.absolute(name.folder, &self.tracee().read_path(name.path)?)
    }

    /// Finds what the guest would at `path`, through any symbolic links.
    pub(super) fn open_inside(&self, path: &Path) -> Outcome<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        loop {
            match openat2(
                &self.kernel.root.0,
                path,
                flags,
                Mode::empty(),
                ResolveFlags::IN_ROOT,
            ) {
                // Any rename or mount on the machine can make a walk through `..` start again.
                Err(rustix::io::Errno::AGAIN) => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    /// With a null path, a name stands for its descriptor.
    pub(super) fn open_path(&self, name: Name) -> Outcome<OwnedFd> {
        match name.path {
            0 => self.process.borrow_file(name.folder),
            _ => self.open_inside(&self.path_of(name)?),
        }
    }

    /// `None` unless `path` is in a folder of the guest's own.
    fn locate(&self, path: &Path) -> Outcome<Option<Location<'_>>> {
        let parent = path.parent().map(|it| self.open_inside(it));
        let (Some(Ok(parent)), Some(last)) = (parent, path.file_name()) else {
            return Ok(None);
        };
        let folder = fstat(&parent)?;
        let mut stored = None;
        if let Some(volume) = &self.kernel.disk.volume
            && folder.st_dev == self.kernel.devices[0]
            && let Ok(within) = Jail::inside(&link_to(&parent))?.strip_prefix(DIRECTORY)
        {
            stored = Some((volume, storable(within.join(last))?));
        }
        let is_own = self.kernel.devices.contains(&folder.st_dev);
        Ok(is_own.then_some(Location { folder, stored }))
    }

    pub(super) async fn open(&self, name: Name, flags: i32, mode: u64) -> Reply {
        let path = self.path_of(name)?;
        match self.look_up(&path) {
            Found::Real => {}
            Found::Nothing => return errno(libc::ENOENT),
            Found::Text(_) if flags & libc::O_ACCMODE != libc::O_RDONLY => {
                return errno(libc::EROFS);
            }
            Found::Text(text) => return self.open_text(text, flags),
        }
        let is_on_disk = path.starts_with(DIRECTORY);
        let changes = flags & (libc::O_CREAT | libc::O_TRUNC) != 0;
        if !is_on_disk && !changes {
            return PASS;
        }
        if flags & libc::O_TMPFILE == libc::O_TMPFILE {
            return errno(libc::EOPNOTSUPP);
        } else if is_on_disk {
            self.take_disk_time(path.as_os_str().as_bytes()).await?;
        }
        // A file in memory may refuse it, and it promises no durability.
        let arguments = [
            name.folder as u64,
            name.path,
            (flags & !libc::O_DIRECT) as u64,
            mode,
        ];
        let descriptor = self.within_limits(self.forward_as(Sysno::openat, &arguments))? as i32;
        let file = self.process.borrow_file(descriptor)?;
        let status = fstat(&file)?;
        let is_empty_file =
            FileType::from_raw_mode(status.st_mode).is_file() && status.st_size == 0;
        let is_new = !self.is_known(&status);
        if changes && is_empty_file && (is_new || flags & libc::O_TRUNC != 0) {
            if let Some(shadow) = self.shadow(&status) {
                self.resize(&shadow, 0);
            } else if let Some(location) = self.locate(&Jail::inside(&link_to(&file))?)? {
                if let Some((volume, path)) = &location.stored {
                    (self.kernel.disk).track(status.st_ino, volume.create(path, status.st_mode));
                }
                self.touch(&status);
                if is_new {
                    self.touch(&location.folder);
                }
            }
        }
        self.note_descriptor(descriptor)
    }

    /// Opens a file that holds `text`, in place of the one that was asked for.
    fn open_text(&self, text: String, flags: i32) -> Reply {
        let mut texts = self.kernel.texts.borrow_mut();
        if !texts.contains_key(&text) {
            let path = format!("{SPARE_FILES}/{}", texts.len());
            fs::write(self.kernel.root.1.join(&path[1..]), &text)?;
            texts.insert(text.clone(), path + "\0");
        }
        let path = self.process.vdso.get() + Vdso::SCRATCH;
        self.tracee().write_bytes(path, texts[&text].as_bytes())?;
        value(self.forward_as(Sysno::open, &[path, flags as u64])?)
    }

    /// The real files are never full by a fault, only by our limit.
    fn within_limits(&self, outcome: Outcome<i64>) -> Outcome<i64> {
        match outcome {
            Err(Failure::Errno(libc::ENOSPC)) => outgrown(),
            outcome => outcome,
        }
    }

    /// Forwards a call that gives, takes or replaces `name`. Gives the name's path in the volume, if
    /// it lies there, and what it then stands for.
    async fn change_name(&self, name: Name) -> Outcome<Option<(&Volume, PathBuf, Option<Stat>)>> {
        let Some(Location { folder, stored }) = self.locate(&self.path_of(name)?)? else {
            return self.forward().and(Ok(None));
        };
        let disk = &self.kernel.disk;
        let look = |path: &Path| lstat(disk.folder.join(path)).ok();
        if let Some((_, path)) = &stored {
            self.take_disk_time(path.as_os_str().as_bytes()).await?;
        }
        let before = stored.as_ref().and_then(|it| look(&it.1));
        self.within_limits(self.forward())?;
        self.touch(&folder);
        let after = stored.as_ref().and_then(|it| look(&it.1));
        let is_lost = |it: &Stat| it.st_nlink == 1 && Some(it.st_ino) != after.map(|it| it.st_ino);
        if let Some(lost) = before.filter(is_lost) {
            disk.shadow(lost.st_ino).inspect(|it| it.absorb_mapping());
            disk.untrack(lost.st_ino);
        }
        Ok(stored.map(|(volume, path)| (volume, path, after)))
    }

    pub(super) async fn make_directory(&self, name: Name) -> Reply {
        if let Some((volume, path, made)) = self.change_name(name).await? {
            volume.create_directory(&path, made.map(|it| it.st_mode));
        }
        self.touch(&fstat(self.open_path(name)?)?);
        DONE
    }

    pub(super) async fn remove(&self, name: Name) -> Reply {
        if let Some((volume, path, _)) = self.change_name(name).await? {
            volume.remove(&path);
        }
        DONE
    }

    /// The directory is a file system of its own, so no rename leaves or enters it.
    pub(super) async fn rename(&self, from: Name, to: Name) -> Reply {
        let source = self.locate(&self.path_of(from)?)?;
        let target = self.change_name(to).await?;
        source.iter().for_each(|it| self.touch(&it.folder));
        if let (Some((volume, from)), Some((_, to, _))) = (source.and_then(|it| it.stored), target)
            // A rename between two names of one file does nothing.
            && lstat(self.kernel.disk.folder.join(&from)).is_err()
        {
            volume.rename(&from, &to);
        }
        DONE
    }

    /// Makes a hard or a symbolic link.
    pub(super) async fn add_link(&self, name: Name) -> Reply {
        let Some((volume, path, Some(status))) = self.change_name(name).await? else {
            return DONE;
        };
        if let Some(shadow) = self.shadow(&status) {
            volume.link(&path, &shadow.stored);
        } else if let Ok(target) = fs::read_link(self.kernel.disk.folder.join(&path)) {
            let stored = volume.create_symbolic_link(&path, target.as_os_str().as_bytes());
            self.kernel.disk.track(status.st_ino, stored);
        }
        DONE
    }
}

fn storable(path: PathBuf) -> Outcome<PathBuf> {
    match path.to_str() {
        Some(_) => Ok(path),
        None => refuse(format!(
            "used the name {path:?}, and the simulated disk needs UTF-8"
        )),
    }
}
