//! A vDSO of our own, so that a guest reads the simulated clock without a stop.
//!
//! It is two pages of one file, which the tracer and every process of a guest map. The first is a
//! small ELF library. The second holds the time, which the tracer sets before it resumes a thread.
//! Each reading moves that time on a little, and a thread that only reads the clock is stopped
//! after a while, so that a loop which waits for the time ends.

use std::{
    arch::global_asm,
    fs::File,
    io::{self, Write},
    path::Path,
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const PAGE: usize = 4096;
const READING_NANOS: u64 = 40;
const READINGS_WITHOUT_A_STOP: u64 = 2_000;

global_asm!(
    include_str!("vdso.s"),
    page = const PAGE,
    reading_nanos = const READING_NANOS,
    options(att_syntax)
);

// SAFETY: `vdso.s` defines it as one page that nothing changes.
unsafe extern "C" {
    safe static caplab_vdso: [u8; PAGE];
}

/// The start of the second page, as `vdso.s` reads it.
#[repr(C)]
struct Shared {
    monotonic: AtomicU64,
    /// What makes that the time since 1970.
    wall_offset: AtomicU64,
    readings_left: AtomicU64,
}

pub(crate) struct Vdso(NonNull<Shared>);

impl Vdso {
    pub(crate) const BYTES: u64 = 2 * PAGE as u64;
    /// From here on the tracer may put the arguments of a call that it has changed.
    pub(crate) const SCRATCH: u64 = PAGE as u64 + 64;

    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create_new(path)?;
        file.write_all(&caplab_vdso)?;
        file.write_all(&[0; PAGE])?;
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, where the kernel chooses, of a page that the file has.
        let page = unsafe { mmap(anywhere, PAGE, access, MapFlags::SHARED, file, PAGE as u64) }?;
        Ok(Self(
            NonNull::new(page.cast()).expect("the kernel never chooses 0"),
        ))
    }

    fn shared(&self) -> &Shared {
        // SAFETY: the page is mapped until `self` is dropped, and any bits are valid atomics.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn now(&self) -> u64 {
        self.shared().monotonic.load(Relaxed)
    }

    /// The clock never goes back.
    pub(crate) fn advance_to(&self, time: u64) {
        self.shared().monotonic.store(time.max(self.now()), Relaxed);
    }

    pub(crate) fn allow_readings(&self) {
        (self.shared().readings_left).store(READINGS_WITHOUT_A_STOP, Relaxed);
    }

    pub(crate) fn wall_offset(&self) -> u64 {
        self.shared().wall_offset.load(Relaxed)
    }

    pub(crate) fn set_wall_offset(&self, offset: u64) {
        self.shared().wall_offset.store(offset, Relaxed);
    }
}

impl Drop for Vdso {
    fn drop(&mut self) {
        // SAFETY: `create` mapped it, and no reference to it is left.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), PAGE) };
    }
}
