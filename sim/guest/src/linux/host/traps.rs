//! Has `rdtsc` and `cpuid` fault in the tracer's thread, as they do in its guests.
//!
//! Otherwise the kernel would reprogram the processor at each switch between the two, which in a
//! virtual machine makes a stop five times as slow. The tracer's thread hardly ever uses either
//! instruction. When it does, a handler lifts the traps until a guest runs again.

use std::{cell::Cell, ffi::c_void, sync::OnceLock};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

pub(crate) const ARCH_SET_CPUID: u64 = 0x1012;

static EARLIER_ACTION: OnceLock<Option<SigAction>> = OnceLock::new();

thread_local! {
    static ARE_SET: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn set() {
    if !ARE_SET.get() && EARLIER_ACTION.get_or_init(handle_faults).is_some() {
        switch(true);
    }
}

pub(super) fn lift() {
    if ARE_SET.get() {
        switch(false);
    }
}

fn switch(on: bool) {
    ARE_SET.set(on);
    let counter = if on {
        libc::PR_TSC_SIGSEGV
    } else {
        libc::PR_TSC_ENABLE
    };
    // SAFETY: these only make the two instructions fault, which `on_fault` deals with.
    unsafe {
        libc::prctl(libc::PR_SET_TSC, counter);
        libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, u64::from(!on));
    }
}

fn handle_faults() -> Option<SigAction> {
    let flags = SaFlags::SA_SIGINFO | SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::SigAction(on_fault), flags, SigSet::empty());
    // SAFETY: the handler only makes system calls, and uses values that need no lock.
    unsafe { sigaction(Signal::SIGSEGV, &action) }.ok()
}

/// The instruction runs again when this returns. If a trap was not the cause, it faults again, and
/// then meets the earlier handler, such as Rust's for a stack that overflowed.
extern "C" fn on_fault(_: i32, _: *mut libc::siginfo_t, _: *mut c_void) {
    if ARE_SET.get() {
        switch(false);
    } else if let Some(Some(earlier)) = EARLIER_ACTION.get() {
        // SAFETY: that action was in force before.
        let _ = unsafe { sigaction(Signal::SIGSEGV, earlier) };
    }
}
