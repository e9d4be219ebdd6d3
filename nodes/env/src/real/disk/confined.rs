//! Real files, reached only where their owner permits.
//!
//! Each operation resolves its path, asks whether the result is permitted, and then walks to it one
//! name at a time without following any link. A link that appears in between fails the walk.
//! `RESOLVE_BENEATH` would not do, since it refuses absolute links and links between two roots.

use std::{
    ffi::OsStr,
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags},
    io::Errno,
};

use super::{emptied, on_path, open_with, regular, resolve};
use crate::{
    File, Io,
    backend::{FileSystem, Permit},
};

/// As many in a row as Linux follows.
const MOST_LINKS: usize = 40;
/// Passing through a directory needs no right to read it.
#[cfg(target_os = "linux")]
const PASS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
#[cfg(not(target_os = "linux"))]
const PASS: OFlags = OFlags::DIRECTORY;

#[derive(Clone)]
pub(super) struct ConfinedDisk(pub(super) Permit);

fn open_in(directory: &OwnedFd, name: impl AsRef<OsStr>, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(directory, name.as_ref(), flags, Mode::from_raw_mode(0o666))
}

/// Where `path` leads, even if nothing is there yet.
fn follow(path: &Path) -> io::Result<PathBuf> {
    let mut path = resolve(path)?;
    for _ in 0..MOST_LINKS {
        let Some(link) = path.ancestors().find(|it| it.is_symlink()) else {
            return Ok(path);
        };
        let mut target = link.with_file_name(fs::read_link(link)?);
        target.extend(path.iter().skip(link.iter().count()));
        path = resolve(&target)?;
    }
    Err(Errno::LOOP.into())
}

/// Opens `directory`, which must have no link in it. What is missing is made if it `creates`.
fn walk(directory: &Path, creates: bool) -> io::Result<OwnedFd> {
    let mut reached = rustix::fs::open("/", PASS | OFlags::CLOEXEC, Mode::empty())?;
    for name in directory.iter().skip(1) {
        reached = match open_in(&reached, name, PASS) {
            Err(Errno::NOENT) if creates => {
                match rustix::fs::mkdirat(&reached, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
                rustix::fs::fsync(open_in(&reached, ".", OFlags::RDONLY)?)?;
                open_in(&reached, name, PASS)?
            }
            outcome => outcome?,
        };
    }
    Ok(reached)
}

impl ConfinedDisk {
    /// `real`, if the owner permits that `asked` leads there.
    fn permitted(&self, asked: &Path, real: PathBuf) -> io::Result<PathBuf> {
        // What is not resolved lies below a missing directory, and must not climb out of it.
        match self.0(asked, &real) && real.iter().all(|name| name != "..") {
            true => Ok(real),
            false => Err(io::Error::new(
                io::ErrorKind::CrossesDevices,
                "a symbolic link leads out of what is allowed",
            )),
        }
    }

    /// The directory that holds `real`, and its name there.
    fn entry(real: &Path) -> io::Result<(OwnedFd, &OsStr)> {
        let directory = walk(real.parent().unwrap_or(real), false)?;
        Ok((directory, real.file_name().unwrap_or(OsStr::new("."))))
    }

    fn reach(&self, path: &Path, flags: OFlags) -> io::Result<fs::File> {
        let real = self.permitted(path, follow(path)?)?;
        let (directory, name) = Self::entry(&real)?;
        // Opening a named pipe would otherwise hold a pool thread until someone writes to it.
        Ok(open_in(&directory, name, flags | OFlags::NONBLOCK)?.into())
    }

    fn open_file(&self, path: &Path, flags: OFlags) -> Io<File> {
        let disk = self.clone();
        open_with(path, move |path| {
            let file = regular(disk.reach(path, flags)?)?;
            match flags.contains(OFlags::CREATE) {
                true => emptied(file),
                false => Ok(file),
            }
        })
    }

    fn unlink(&self, path: &Path, flags: AtFlags) -> Io<()> {
        let disk = self.clone();
        on_path(path, move |path| {
            let real = disk.permitted(path, resolve(path)?)?;
            let (directory, name) = Self::entry(&real)?;
            Ok(rustix::fs::unlinkat(directory, name, flags)?)
        })
    }
}

impl FileSystem for ConfinedDisk {
    fn create_directory(&self, path: &Path) -> Io<()> {
        let disk = self.clone();
        on_path(path, move |path| {
            walk(&disk.permitted(path, follow(path)?)?, true).map(drop)
        })
    }

    fn create(&self, path: &Path) -> Io<File> {
        self.open_file(path, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)
    }

    fn open(&self, path: &Path) -> Io<File> {
        self.open_file(path, OFlags::RDWR | OFlags::APPEND)
    }

    fn open_read_only(&self, path: &Path) -> Io<File> {
        self.open_file(path, OFlags::RDONLY)
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<()> {
        let (disk, to) = (self.clone(), to.to_owned());
        on_path(from, move |from| {
            let from = disk.permitted(from, resolve(from)?)?;
            let to = disk.permitted(&to, resolve(&to)?)?;
            let (from, to) = (Self::entry(&from)?, Self::entry(&to)?);
            Ok(rustix::fs::renameat(from.0, from.1, to.0, to.1)?)
        })
    }

    fn remove(&self, path: &Path) -> Io<()> {
        self.unlink(path, AtFlags::empty())
    }

    fn remove_directory(&self, path: &Path) -> Io<()> {
        self.unlink(path, AtFlags::REMOVEDIR)
    }

    fn list(&self, directory: &Path) -> Io<Vec<String>> {
        let disk = self.clone();
        on_path(directory, move |directory| {
            let mut names = Dir::new(disk.reach(directory, OFlags::DIRECTORY)?)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<Vec<_>>>()?;
            names.retain(|name| name != "." && name != "..");
            names.sort_unstable();
            Ok(names)
        })
    }

    fn sync_directory(&self, directory: &Path) -> Io<()> {
        let disk = self.clone();
        on_path(directory, move |directory| {
            disk.reach(directory, OFlags::DIRECTORY)?.sync_all()
        })
    }

    fn confined(&self, permit: Permit) -> Option<Rc<dyn FileSystem>> {
        let outer = self.0.clone();
        let both = move |asked: &Path, real: &Path| outer(asked, real) && permit(asked, real);
        Some(Rc::new(Self(Arc::new(both))))
    }
}
