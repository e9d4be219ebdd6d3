//! What a guest may ask about its machine and its files, with all that differs between runs fixed.

use super::{
    DONE, NANOSECONDS, Reply,
    time::{MICROSECONDS, split},
    value,
};
use crate::platform::{
    SECOND, failure::errno, host::MOST_DISK_BYTES, surroundings::MEMORY_BYTES, thread::Thread,
};

/// The start of 2026, where every simulated wall clock begins.
const LONG_AGO: u64 = 1_767_225_600 * SECOND;
const MOST_RANDOM_BYTES: u64 = 32 << 20;
const TICKS_PER_SECOND: u64 = 100;

impl Thread {
    pub(super) fn file_status(&self, into: u64) -> Reply {
        self.forward()?;
        let kernel = &self.kernel;
        let mut status: [u64; 15] = self.tracee().read(into)?;
        let [
            device,
            inode,
            _,
            mode_and_user,
            group,
            _,
            _,
            _,
            _,
            times @ ..,
        ] = &mut status;
        let own = kernel.devices.iter().position(|it| it == device);
        let is_stored = [libc::S_IFREG, libc::S_IFDIR, libc::S_IFLNK]
            .contains(&(*mode_and_user as u32 & libc::S_IFMT));
        if own.is_none() && is_stored {
            // One of the machine's files. Others read it too, and its owner depends on who we are.
            (times[0], times[1]) = (times[2], times[3]);
            (*mode_and_user, *group) = (*mode_and_user & 0xffff_ffff, 0);
        } else {
            let shadow = (own == Some(0))
                .then(|| kernel.disk.shadow(*inode))
                .flatten();
            let time = split(shadow.map_or(LONG_AGO, |it| it.modified.get()), NANOSECONDS);
            *times = bytemuck::cast([time; 3]);
            // The inodes of its own file systems are counted apart from the machine's.
            if own.is_none_or(|it| it == kernel.devices.len() - 1) {
                let mut inodes = kernel.inodes.borrow_mut();
                let next = inodes.len() as u64 + 1;
                *inode = *inodes.entry((*device, *inode)).or_insert(next);
            }
            *device = 0xca00 + own.unwrap_or(kernel.devices.len()) as u64;
        }
        self.tracee().write(into, status).and(DONE)
    }

    /// Every file system is an empty ext4. A simulated disk fills without warning.
    pub(super) fn file_system_status(&self, into: u64) -> Reply {
        self.forward()?;
        let (kind, block) = (libc::EXT4_SUPER_MAGIC as u64, 4096);
        let (blocks, files) = (256 * MOST_DISK_BYTES / block, 1 << 20);
        let status = [
            kind, block, blocks, blocks, blocks, files, files, 0, 255, block, 0,
        ];
        self.tracee().write(into, status).and(DONE)
    }

    pub(super) fn random_bytes(&self, into: u64, length: u64) -> Reply {
        let bytes = self.kernel.entropy(length.min(MOST_RANDOM_BYTES) as usize);
        self.tracee().write_bytes(into, &bytes)?;
        value(bytes.len())
    }

    pub(super) fn system_status(&self, into: u64) -> Reply {
        let mut status = [0u64; 14];
        (status[0], status[4], status[5]) =
            (self.kernel.now() / SECOND, MEMORY_BYTES, MEMORY_BYTES);
        // One process, and sizes in bytes.
        (status[10], status[13]) = (1, 1);
        self.tracee().write(into, status).and(DONE)
    }

    pub(super) fn usage(&self, into: u64) -> Reply {
        let mut usage = [[0u64; 2]; 9];
        usage[0] = split(self.kernel.cpu_time.get(), MICROSECONDS);
        self.tracee().write(into, usage).and(DONE)
    }

    pub(super) fn times(&self, into: u64) -> Reply {
        let ticks = |nanos| nanos / (SECOND / TICKS_PER_SECOND);
        self.tracee()
            .offer(into, [ticks(self.kernel.cpu_time.get()), 0, 0, 0])?;
        value(ticks(self.kernel.now()))
    }

    /// It has one core.
    pub(super) fn affinity(&self, into: u64, room: u64) -> Reply {
        if room < 8 {
            return errno(libc::EINVAL);
        }
        self.tracee().write(into, 1u64).and(value(8))
    }

    /// A guest cannot raise its way out of the fault `descriptor-limit`.
    pub(super) fn set_limit(&self) -> Reply {
        let Some(limit) = self.kernel.machine.descriptor_limit() else {
            return super::PASS;
        };
        self.forward()?;
        self.process.limit_descriptors(Some(limit));
        DONE
    }
}
