//! Real files. Each call blocks a pool thread, never the node's.

mod confined;

use std::{
    any::Any,
    fs,
    io::{self, Seek, SeekFrom, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use rustix::fs::{Mode, OFlags};

use crate::{
    File, FileStatus, Io,
    backend::{FileSystem, OpenFile, Permit},
};

fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Io<T> {
    // tokio's task is much code, which is compiled anew for each type of closure and of output.
    type Work = Box<dyn FnOnce() -> io::Result<Box<dyn Any + Send>> + Send>;
    let work: Work = Box::new(|| Ok(Box::new(work()?)));
    let task = tokio::task::spawn_blocking(work);
    Box::pin(async move { Ok(*task.await??.downcast().expect("the work gave this type")) })
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
struct PathError {
    path: PathBuf,
    source: io::Error,
}

/// Runs `work` on `path`, and names the path in its error.
fn on_path<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Io<T> {
    let path = path.to_owned();
    blocking(move || {
        work(&path).map_err(|source| io::Error::new(source.kind(), PathError { path, source }))
    })
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    fs::File::open(directory)?.sync_all()
}

fn open(path: &Path, create: bool) -> Io<File> {
    open_with(path, move |path| {
        let mut options = fs::OpenOptions::new();
        let file = options.read(true).append(true).create(create).open(path)?;
        if create { emptied(file) } else { Ok(file) }
    })
}

fn emptied(file: fs::File) -> io::Result<fs::File> {
    // ext4 writes a file out on closing if it was ever cut to nothing, even from nothing.
    if file.metadata()?.len() > 0 {
        file.set_len(0)?;
    }
    Ok(file)
}

fn regular(file: fs::File) -> io::Result<fs::File> {
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "not a regular file",
        )),
    }
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let directory = path.ancestors().find(|it| it.is_dir()).unwrap_or(&path);
    let rest = path.iter().skip(directory.iter().count());
    let mut real = fs::canonicalize(directory)?;
    real.extend(rest);
    Ok(real)
}

fn open_with(
    path: &Path,
    open: impl FnOnce(&Path) -> io::Result<fs::File> + Send + 'static,
) -> Io<File> {
    let opening = on_path(path, move |path| {
        let file = open(path)?;
        let size = file.metadata()?.len().into();
        Ok(RealFile(Arc::new(Shared {
            file,
            size,
            has_reserved: false.into(),
            has_written_at: false.into(),
        })))
    });
    Box::pin(async move { Ok(File::new(Rc::new(opening.await?))) })
}

pub(super) struct RealDisk;

impl FileSystem for RealDisk {
    fn create_directory(&self, path: &Path) -> Io<()> {
        on_path(path, |path| {
            let path = std::path::absolute(path)?;
            let missing = path.ancestors().take_while(|it| !it.exists()).count();
            fs::create_dir_all(&path)?;
            path.ancestors()
                .skip(1)
                .take(missing)
                .try_for_each(sync_directory)
        })
    }

    fn free_bytes(&self, directory: &Path) -> Io<u64> {
        on_path(directory, |directory| {
            let volume = rustix::fs::statvfs(directory)?;
            Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
        })
    }

    fn create(&self, path: &Path) -> Io<File> {
        open(path, true)
    }

    fn open(&self, path: &Path) -> Io<File> {
        open(path, false)
    }

    fn open_read_only(&self, path: &Path) -> Io<File> {
        open_with(path, |path| {
            // Opening a named pipe would otherwise hold a pool thread until someone writes to it.
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            regular(rustix::fs::open(path, flags, Mode::empty())?.into())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<()> {
        let to = to.to_owned();
        on_path(from, move |from| fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> Io<()> {
        on_path(path, |path| fs::remove_file(path))
    }

    fn remove_directory(&self, path: &Path) -> Io<()> {
        on_path(path, |path| fs::remove_dir(path))
    }

    fn boot(&self) -> Option<u64> {
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        u64::from_str_radix(id.replace('-', "").get(..16)?, 16).ok()
    }

    fn list(&self, directory: &Path) -> Io<Vec<String>> {
        on_path(directory, |directory| {
            let mut names = fs::read_dir(directory)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            Ok(names)
        })
    }

    fn sync_directory(&self, directory: &Path) -> Io<()> {
        on_path(directory, sync_directory)
    }

    fn resolve(&self, path: &Path) -> Io<PathBuf> {
        on_path(path, resolve)
    }

    fn confined(&self, permit: Permit) -> Option<Rc<dyn FileSystem>> {
        Some(Rc::new(confined::ConfinedDisk(permit)))
    }
}

struct RealFile(Arc<Shared>);

struct Shared {
    file: fs::File,
    size: AtomicU64,
    /// Appends go to the descriptor's position, since the end of the file lies beyond it.
    has_reserved: AtomicBool,
    /// `O_APPEND` is off, and the descriptor's position may lag behind `size`.
    has_written_at: AtomicBool,
}

impl Shared {
    fn sync(&self) -> io::Result<()> {
        let outcome = self.file.sync_data();
        // Linux marks the pages that it failed to write as clean. Left in the cache, they would
        // look durable to the restarted node.
        #[cfg(target_os = "linux")]
        if outcome.is_err() {
            rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        outcome
    }

    fn write_at(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        // Under `O_APPEND` Linux ignores the offset. The flag is set second, so that a write on
        // another thread cannot slip in between.
        if !self.has_written_at.load(Ordering::Acquire) {
            rustix::fs::fcntl_setfl(&self.file, OFlags::empty())?;
            self.has_written_at.store(true, Ordering::Release);
        }
        // Not `write_all_at`, since the size must count the part that a full disk took.
        while !bytes.is_empty() {
            let written =
                rustix::io::retry_on_intr(|| rustix::io::pwrite(&self.file, bytes, offset))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            (offset, bytes) = (offset + written as u64, &bytes[written..]);
            self.size.fetch_max(offset, Ordering::AcqRel);
        }
        Ok(())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        if self.has_written_at.load(Ordering::Acquire) {
            (&self.file).seek(SeekFrom::Start(self.size.load(Ordering::Acquire)))?;
        }
        if let Err(error) = (&self.file).write_all(bytes) {
            let end = match self.has_reserved.load(Ordering::Acquire) {
                true => (&self.file).stream_position()?,
                false => self.file.metadata()?.len(),
            };
            self.size.store(end, Ordering::Release);
            return Err(error);
        }
        self.size.fetch_add(bytes.len() as u64, Ordering::Release);
        Ok(())
    }
}

impl RealFile {
    fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> io::Result<T> + Send + 'static,
    ) -> Io<T> {
        let shared = self.0.clone();
        blocking(move || work(&shared))
    }
}

impl OpenFile for RealFile {
    fn size(&self) -> u64 {
        self.0.size.load(Ordering::Acquire)
    }

    fn status(&self) -> Io<FileStatus> {
        self.with(|shared| {
            let found = shared.file.metadata()?;
            if !shared.has_reserved.load(Ordering::Acquire) {
                shared.size.store(found.len(), Ordering::Release);
            }
            let modified = found.modified()?.duration_since(std::time::UNIX_EPOCH);
            Ok(FileStatus {
                number: found.ino(),
                size: found.len(),
                modified: modified.unwrap_or_default(),
            })
        })
    }

    fn read_at(&self, offset: u64, length: usize) -> Io<Bytes> {
        let length = self.size().saturating_sub(offset).min(length as u64);
        self.with(move |shared| {
            let mut bytes = vec![0; length as usize];
            shared.file.read_exact_at(&mut bytes, offset)?;
            Ok(bytes.into())
        })
    }

    fn append(&self, bytes: Bytes) -> Io<()> {
        self.with(move |shared| shared.append(&bytes))
    }

    fn write_at(&self, offset: u64, bytes: Bytes) -> Io<()> {
        self.with(move |shared| shared.write_at(offset, &bytes))
    }

    fn truncate(&self, size: u64) -> Io<()> {
        let size = size.min(self.size());
        self.with(move |shared| {
            shared.file.set_len(size)?;
            (&shared.file).seek(SeekFrom::Start(size))?;
            shared.size.store(size, Ordering::Release);
            Ok(())
        })
    }

    fn reserve(&self, size: u64) -> Io<()> {
        let end = self.size();
        self.with(move |shared| {
            if !shared.has_reserved.swap(true, Ordering::AcqRel) {
                rustix::fs::fcntl_setfl(&shared.file, OFlags::empty())?;
                (&shared.file).seek(SeekFrom::Start(end))?;
            }
            let length = shared.file.metadata()?.len();
            shared.file.set_len(size.max(length))
        })
    }

    fn sync(&self) -> Io<()> {
        self.with(Shared::sync)
    }

    fn append_and_sync(&self, bytes: Bytes) -> Io<()> {
        self.with(move |shared| {
            shared.append(&bytes)?;
            shared.sync()
        })
    }
}
