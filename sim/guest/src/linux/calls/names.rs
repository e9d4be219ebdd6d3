//! Opening, creating, renaming and removing. The real kernel does each, and what it did in the
//! guest's directory is then repeated on the simulated disk.

use std::{
    fs,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use caplab_sim::machine::Volume;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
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

    pub(super) fn open_path(&self, name: Name) -> Outcome<OwnedFd> {
        self.open_inside(&self.path_of(name)?)
    }

    /// The path of `name` in the volume, if it lies there.
    fn in_volume(&self, name: Name) -> Outcome<Option<(&Volume, PathBuf)>> {
        let Some(volume) = &self.kernel.disk.volume else {
            return Ok(None);
        };
        let path = self.path_of(name)?;
        let (Some(Ok(parent)), Some(last)) = (
            path.parent().map(|it| self.open_inside(it)),
            path.file_name(),
        ) else {
            return Ok(None);
        };
        let parent = Jail::inside(&link_to(&parent))?;
        let within = parent.strip_prefix(DIRECTORY).ok();
        within
            .map(|it| Ok((volume, storable(it.join(last))?)))
            .transpose()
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
        let Some(volume) = self
            .kernel
            .disk
            .volume
            .as_ref()
            .filter(|_| is_on_disk || changes)
        else {
            return PASS;
        };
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
        if changes && is_empty_file && status.st_dev == self.kernel.devices[0] {
            if let Some(shadow) = self.shadow(&status) {
                self.resize(&shadow, 0);
            } else if let Ok(path) = Jail::inside(&link_to(&file))?.strip_prefix(DIRECTORY) {
                let stored = volume.create(&storable(path.to_owned())?, status.st_mode);
                (self.kernel.disk).track(status.st_ino, stored, self.kernel.wall_clock());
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

    /// Forwards a call that gives, takes or replaces the name `path`.
    async fn change_name(&self, path: &Path) -> Outcome<()> {
        self.take_disk_time(path.as_os_str().as_bytes()).await?;
        let (disk, real) = (&self.kernel.disk, self.kernel.disk.folder.join(path));
        let before = fs::symlink_metadata(&real).ok();
        self.within_limits(self.forward())?;
        let after = fs::symlink_metadata(&real).ok().map(|it| it.ino());
        if let Some(lost) = before.filter(|it| it.nlink() == 1 && Some(it.ino()) != after) {
            disk.shadow(lost.ino()).inspect(|it| it.absorb_mapping());
            disk.untrack(lost.ino());
        }
        Ok(())
    }

    pub(super) async fn make_directory(&self, name: Name) -> Reply {
        let Some((volume, path)) = self.in_volume(name)? else {
            return PASS;
        };
        self.change_name(&path).await?;
        volume.create_directory(&path);
        DONE
    }

    pub(super) async fn remove(&self, name: Name) -> Reply {
        let Some((volume, path)) = self.in_volume(name)? else {
            return PASS;
        };
        self.change_name(&path).await?;
        volume.remove(&path);
        DONE
    }

    pub(super) async fn rename(&self, from: Name, to: Name) -> Reply {
        // The directory is a file system of its own, so no rename leaves or enters it.
        let (Some((volume, from)), Some((_, to))) = (self.in_volume(from)?, self.in_volume(to)?)
        else {
            return PASS;
        };
        self.change_name(&to).await?;
        if fs::symlink_metadata(self.kernel.disk.folder.join(&from)).is_err() {
            volume.rename(&from, &to);
        }
        DONE
    }

    /// Makes a hard or a symbolic link.
    pub(super) async fn add_link(&self, name: Name) -> Reply {
        let Some((volume, path)) = self.in_volume(name)? else {
            return PASS;
        };
        self.change_name(&path).await?;
        let (disk, real) = (&self.kernel.disk, self.kernel.disk.folder.join(&path));
        let status = fs::symlink_metadata(&real)?;
        if let Some(shadow) = disk.shadow(status.ino()) {
            volume.link(&path, &shadow.stored);
        } else if status.is_symlink() {
            let stored =
                volume.create_symbolic_link(&path, fs::read_link(real)?.as_os_str().as_bytes());
            disk.track(status.ino(), stored, self.kernel.wall_clock());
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
