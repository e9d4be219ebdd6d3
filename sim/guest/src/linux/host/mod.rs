//! The real kernel: starting, confining, stopping and inspecting real processes.
#![expect(
    unsafe_code,
    reason = "ptrace, clone and shared memory have no safe form"
)]

mod filter;
mod injection;
mod jail;
mod mounts;
mod tracee;
mod tracer;
mod traps;
mod vdso;
mod vigil;

pub(super) use self::{
    jail::{Jail, MOST_DESCRIPTORS, Plan},
    mounts::{MOST_DISK_BYTES, SPARE_FILES, USER},
    tracee::{Registers, Tracee},
    tracer::{Resume, Stop, Tracer},
    traps::ARCH_SET_CPUID,
    vdso::Vdso,
};
