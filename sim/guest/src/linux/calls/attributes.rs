//! A file's number, times and mode. The real ones differ between runs, so a guest is told others.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Stat, fstat};

use super::{DONE, NANOSECONDS, Name, Reply, files::link_to, time::split};
use crate::{
    DIRECTORY,
    platform::{SECOND, host::Jail, thread::Thread},
};

/// The start of 2026, where every simulated wall clock begins.
const LONG_AGO: u64 = 1_767_225_600 * SECOND;
/// Of a guest's devices, those from here on number their inodes together with the machine's.
const FIRST_SHARED_DEVICE: usize = 5;
/// A file of the simulated disk keeps its number through restarts, above those of the real files.
const FIRST_STORED_INODE: u64 = 1 << 30;

impl Thread {
    /// Notes that a file or a folder has just changed.
    pub(super) fn touch(&self, status: &Stat) {
        self.set_stamp(status, self.kernel.wall_clock());
    }

    fn set_stamp(&self, status: &Stat, stamp: u64) {
        if let Some(shadow) = self.shadow(status) {
            shadow.stored.set_stamp(stamp);
        } else if self.kernel.devices.contains(&status.st_dev) {
            (self.kernel.stamps.borrow_mut()).insert((status.st_dev, status.st_ino), stamp);
        }
    }

    /// Whether this file of the guest's own has been seen before.
    pub(super) fn is_known(&self, status: &Stat) -> bool {
        let stamps = self.kernel.stamps.borrow();
        self.shadow(status).is_some() || stamps.contains_key(&(status.st_dev, status.st_ino))
    }

    /// `utime` and its relatives. Only a `timespec` can say "now" or "as it is".
    pub(super) fn set_times(&self, name: Name, times: u64, are_timespecs: bool) -> Reply {
        self.forward()?;
        // A link that leads nowhere keeps its time.
        let Ok(file) = self.open_path(name) else {
            return DONE;
        };
        let status = fstat(file)?;
        let wanted = match times {
            0 => libc::UTIME_NOW,
            _ if are_timespecs => self.tracee().read::<[i64; 4]>(times)?[3],
            _ => 0,
        };
        let seconds = u64::try_from(status.st_mtime).unwrap_or_default();
        match wanted {
            libc::UTIME_NOW => self.touch(&status),
            libc::UTIME_OMIT => {}
            _ => self.set_stamp(
                &status,
                seconds
                    .saturating_mul(SECOND)
                    .saturating_add(status.st_mtime_nsec)
                    .max(1),
            ),
        }
        DONE
    }

    pub(super) fn change_mode(&self, file: OwnedFd) -> Reply {
        self.forward()?;
        let status = fstat(&file)?;
        if let Some(shadow) = self.shadow(&status) {
            shadow.stored.set_mode(status.st_mode);
        } else if let Some(volume) = &self.kernel.disk.volume
            && FileType::from_raw_mode(status.st_mode).is_dir()
            && status.st_nlink > 0
            && let Ok(path) = Jail::inside(&link_to(&file))?.strip_prefix(DIRECTORY)
        {
            volume.create_directory(path, Some(status.st_mode));
        }
        DONE
    }

    pub(super) fn file_status(&self, into: u64) -> Reply {
        self.forward()?;
        let kernel = &self.kernel;
        let mut status: [u64; 15] = self.tracee().read(into)?;
        let (head, times) = status.split_at_mut(9);
        let (device, inode, mode) = (head[0], head[1], head[3] as u32);
        let own = kernel.devices.iter().position(|it| *it == device);
        let is_stored =
            [libc::S_IFREG, libc::S_IFDIR, libc::S_IFLNK].contains(&(mode & libc::S_IFMT));
        if own.is_none() && is_stored {
            // One of the machine's files. Others read it too, and its owner depends on who we are.
            times.copy_within(2..4, 0);
            (head[3], head[4]) = (mode.into(), 0);
            return self.tracee().write(into, status).and(DONE);
        }
        let shadow = (own == Some(0))
            .then(|| kernel.disk.shadow(inode))
            .flatten();
        let stamp = match &shadow {
            Some(shadow) => Some(shadow.stored.stamp()).filter(|it| *it != 0),
            None => kernel.stamps.borrow().get(&(device, inode)).copied(),
        };
        times.copy_from_slice([split(stamp.unwrap_or(LONG_AGO), NANOSECONDS); 3].as_flattened());
        head[0] = 0xca00 + own.unwrap_or(kernel.devices.len()) as u64;
        if let Some(shadow) = shadow {
            head[1] = FIRST_STORED_INODE + shadow.stored.number();
        } else if own.is_none_or(|it| it >= FIRST_SHARED_DEVICE) {
            let mut inodes = kernel.inodes.borrow_mut();
            let next = inodes.len() as u64 + 1;
            head[1] = *inodes.entry((device, inode)).or_insert(next);
        }
        self.tracee().write(into, status).and(DONE)
    }
}
