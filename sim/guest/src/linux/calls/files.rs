//! Writing, sizing, mapping and syncing the files of a guest's directory.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    rc::Rc,
};

use caplab_sim::machine::{Entry, StoredFile};
use procfs::process::{MMPermissions, MemoryMap};
use rustix::{
    fs::{FileType, OFlags, SeekFrom, Stat, fcntl_getfl, fstat, ftruncate, makedev, seek, tell},
    io::Errno,
};

use super::{DONE, PASS, Reply, Transfer, value};
use crate::{
    DIRECTORY,
    platform::{
        disk::Shadow,
        failure::{Outcome, errno, refuse},
        host::{Jail, MOST_DISK_BYTES},
        thread::Thread,
    },
};

/// The real file may take this much for one byte, so its own limit covers a gap up to here.
const SMALL_GAP: u64 = 4_096;

/// The link in `/proc` to a descriptor of the tracer.
pub(super) fn link_to(file: &OwnedFd) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd()).into()
}

pub(super) fn outgrown<T>() -> Outcome<T> {
    refuse(format!(
        "has more in its directory than the limit of {} MiB",
        MOST_DISK_BYTES >> 20
    ))
}

impl Thread {
    /// The simulated disk's copy of a file, if it has one.
    pub(super) fn shadow(&self, status: &Stat) -> Option<Rc<Shadow>> {
        let is_on_disk = status.st_dev == self.kernel.devices[0];
        self.kernel
            .disk
            .shadow(is_on_disk.then_some(status.st_ino)?)
    }

    /// Waits for an operation of the simulated disk.
    async fn on_disk(&self, operation: impl Future<Output = io::Result<()>>) -> Outcome<()> {
        let (kernel, start) = (&self.kernel, self.kernel.now());
        let outcome = self.complete(operation).await;
        kernel.disk.note_hold_up(start, kernel.now());
        Ok(outcome.inspect_err(|_| kernel.disk.note_error(kernel.now()))?)
    }

    /// Takes the time of an operation that needs no sync, and fails as one would.
    pub(super) async fn take_disk_time(&self, subject: &[u8]) -> Outcome<()> {
        match &self.kernel.disk.volume {
            Some(volume) => self.on_disk(volume.delay(subject)).await,
            None => Ok(()),
        }
    }

    /// How far towards `end` a file can grow.
    fn room(&self, stored: &StoredFile, start: usize, end: u64) -> Outcome<usize> {
        if end > StoredFile::LONGEST {
            return refuse(format!(
                "made a file longer than the limit of {} MiB",
                StoredFile::LONGEST >> 20
            ));
        }
        let (end, disk) = (end as usize, &self.kernel.disk);
        let wanted = end - stored.length().clamp(start, end);
        let granted = disk.volume.as_ref().map_or(wanted, |it| it.room(wanted));
        if granted < wanted {
            disk.note_error(self.kernel.now());
        }
        Ok(end - (wanted - granted))
    }

    pub(super) async fn write_file(
        &self,
        file: &OwnedFd,
        shadow: &Shadow,
        transfer: &Transfer,
    ) -> Reply {
        let (bytes, flags) = (self.gather(transfer)?, fcntl_getfl(file)?);
        if bytes.is_empty() {
            return PASS;
        }
        self.take_disk_time(&bytes).await?;
        let start = match transfer.offset {
            _ if flags.contains(OFlags::APPEND) => shadow.stored.length() as u64,
            Some(offset) => offset,
            None => tell(file)?,
        };
        let end = self.room(
            &shadow.stored,
            start as usize,
            start.saturating_add(bytes.len() as u64),
        )?;
        let bytes = &bytes[..end - start as usize];
        // The real file has a hole before a far write, but the simulated one holds its zeros.
        let gap = start.saturating_sub(shadow.stored.inspect(<[u8]>::len) as u64);
        if gap > SMALL_GAP
            && bytes.iter().any(|it| *it != 0)
            && gap + self.kernel.disk.bytes() > MOST_DISK_BYTES
        {
            return outgrown();
        }
        match rustix::io::pwrite(file, bytes, start) {
            Ok(0) => return errno(libc::ENOSPC),
            Ok(length) if length == bytes.len() => {}
            Ok(_) | Err(Errno::NOSPC) => return outgrown(),
            Err(error) => return Err(error.into()),
        }
        if transfer.offset.is_none() {
            seek(file, SeekFrom::Start(end as u64))?;
        }
        shadow.stored.write_at(start as usize, bytes);
        shadow.stored.set_stamp(self.kernel.wall_clock());
        if flags.bits() & libc::O_DSYNC as u32 != 0 {
            self.on_disk(shadow.stored.sync()).await?;
        }
        value(bytes.len())
    }

    pub(super) async fn truncate(&self, file: OwnedFd, length: u64) -> Reply {
        let status = fstat(file)?;
        let Some(shadow) = self.shadow(&status).filter(|_| length as i64 >= 0) else {
            self.touch(&status);
            return PASS;
        };
        self.take_disk_time(&length.to_le_bytes()).await?;
        // A hole takes no room, so only the limit applies.
        self.room(&shadow.stored, length as usize, length)?;
        self.forward()?;
        self.resize(&shadow, length as usize);
        DONE
    }

    pub(super) fn resize(&self, shadow: &Shadow, length: usize) {
        shadow.stored.set_length(length);
        shadow.stored.set_stamp(self.kernel.wall_clock());
    }

    /// The real file gets a hole, since to fill tens of megabytes would take longer than the run.
    pub(super) async fn allocate(&self, descriptor: i32, mode: i32, end: u64) -> Reply {
        let file = self.process.borrow_file(descriptor)?;
        let Some(shadow) = self.shadow(&fstat(&file)?) else {
            return PASS;
        };
        if mode & !libc::FALLOC_FL_KEEP_SIZE != 0 {
            return errno(libc::EOPNOTSUPP);
        }
        self.take_disk_time(&end.to_le_bytes()).await?;
        if self.room(&shadow.stored, 0, end)? < end as usize {
            return errno(libc::ENOSPC);
        } else if mode == 0 && shadow.stored.length() < end as usize {
            ftruncate(file, end)?;
            self.resize(&shadow, end as usize);
        }
        DONE
    }

    pub(super) async fn sync_descriptor(&self, descriptor: i32) -> Reply {
        let file = self.process.borrow_file(descriptor)?;
        let status = fstat(&file)?;
        if let Some(shadow) = self.shadow(&status) {
            let is_written = |it: &MemoryMap| {
                it.inode == status.st_ino && it.perms.contains(MMPermissions::WRITE)
            };
            if shadow.was_mapped_to_write.get()
                || (shadow.mapped.borrow().is_some()
                    && self.shared_mappings()?.any(|it| is_written(&it)))
            {
                shadow.absorb_mapping();
            }
            return self.on_disk(shadow.stored.sync()).await.and(DONE);
        }
        match (
            FileType::from_raw_mode(status.st_mode),
            &self.kernel.disk.volume,
        ) {
            (FileType::Directory, Some(volume)) => {
                if let Ok(path) = Jail::inside(&link_to(&file))?.strip_prefix(DIRECTORY) {
                    self.on_disk(volume.sync_directory(path)).await?;
                }
                DONE
            }
            (FileType::Directory | FileType::RegularFile, _) => DONE,
            _ => errno(libc::EINVAL),
        }
    }

    pub(super) async fn sync_everything(&self) -> Reply {
        let disk = &self.kernel.disk;
        disk.absorb_all_mappings();
        for shadow in disk.shadows() {
            self.on_disk(shadow.stored.sync()).await?;
        }
        if let Some(volume) = &disk.volume {
            for (path, _) in volume
                .entries()
                .iter()
                .filter(|it| matches!(it.1, Entry::Directory(_)))
            {
                self.on_disk(volume.sync_directory(Path::new(path))).await?;
            }
        }
        DONE
    }

    pub(super) fn map_shared(&self, descriptor: i32, access: i32) -> Reply {
        let file = self.process.borrow_file(descriptor)?;
        if let Some(shadow) = self.shadow(&fstat(&file)?)
            && fcntl_getfl(&file)?.contains(OFlags::RDWR)
        {
            // Opened anew, since a copy of the guest's descriptor would keep its locks.
            shadow.mapped.replace(Some(File::open(link_to(&file))?));
            (shadow.was_mapped_to_write).update(|it| it || access & libc::PROT_WRITE != 0);
        }
        PASS
    }

    /// Syncs the whole of each file that is mapped in the range.
    pub(super) async fn sync_mapping(&self, start: u64, length: u64, flags: i32) -> Reply {
        let is_meant = |it: &MemoryMap| {
            flags & libc::MS_SYNC != 0
                && it.address.0 < start.saturating_add(length)
                && start < it.address.1
        };
        for mapping in self.shared_mappings()?.filter(is_meant) {
            if let Some(shadow) = self.kernel.disk.shadow(mapping.inode) {
                shadow.absorb_mapping();
                self.on_disk(shadow.stored.sync()).await?;
            }
        }
        PASS
    }

    fn shared_mappings(&self) -> Outcome<impl Iterator<Item = MemoryMap> + use<>> {
        let process = procfs::process::Process::new(self.tracee().id());
        let mappings = process.and_then(|it| it.maps()).map_err(io::Error::other)?;
        let disk = self.kernel.devices[0];
        Ok(mappings.into_iter().filter(move |it| {
            it.perms.contains(MMPermissions::SHARED)
                && makedev(it.dev.0 as u32, it.dev.1 as u32) == disk
        }))
    }
}
