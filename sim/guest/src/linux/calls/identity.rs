//! What a guest may ask about its machine, with all that differs between runs fixed.

use super::{
    DONE, Reply,
    time::{MICROSECONDS, split},
    value,
};
use crate::platform::{
    SECOND, failure::errno, host::MOST_DISK_BYTES, surroundings::MEMORY_BYTES, thread::Thread,
};

const MOST_RANDOM_BYTES: u64 = 32 << 20;
const TICKS_PER_SECOND: u64 = 100;

impl Thread {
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
