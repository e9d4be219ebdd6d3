//! Has a stopped thread make system calls of the tracer's choosing.

use std::{cell::Cell, time::Duration};

use syscalls::Sysno;

use super::{Registers, Resume, Stop, Tracee, Tracer};
use crate::platform::failure::{Failure, Outcome};

const SYSCALL_INSTRUCTION: i64 = 0x050f;

impl Tracer {
    /// Prepares to make system calls in `tracee`, which must be between two calls of its own.
    pub(crate) fn inject_into(&self, tracee: Tracee) -> Outcome<Injection<'_>> {
        let registers = tracee.registers()?;
        Ok(Injection {
            tracer: self,
            mask: tracee.set_signal_mask(u64::MAX)?,
            code: tracee.patch(registers.rip, SYSCALL_INSTRUCTION)?,
            child: Cell::new(None),
            tracee,
            registers,
        })
    }
}

/// A thread that makes system calls for the tracer, with its signals held back.
pub(crate) struct Injection<'a> {
    tracer: &'a Tracer,
    tracee: Tracee,
    registers: Registers,
    code: i64,
    mask: u64,
    child: Cell<Option<Tracee>>,
}

impl Injection<'_> {
    /// Puts a few bytes below the stack, which a program that has just started does not use.
    pub(crate) fn stage(&self, bytes: &[u8]) -> Outcome<u64> {
        let address = self.registers.rsp - 512;
        self.tracee.write_bytes(address, bytes)?;
        Ok(address)
    }

    pub(crate) fn call(&self, call: Sysno, arguments: [u64; 6]) -> Outcome<i64> {
        let mut set = self.registers;
        [set.rdi, set.rsi, set.rdx, set.r10, set.r8, set.r9] = arguments;
        set.rax = call.id() as u64;
        self.tracee.set_registers(set)?;
        let mut boundaries = 0;
        while boundaries < 2 {
            match (self.tracer).run(self.tracee, Resume::ToBoundary, Duration::MAX)? {
                Stop::Boundary => boundaries += 1,
                Stop::Spawned(child) => self.child.set(Some(child)),
                Stop::Ended(status) => return Err(Failure::Gone(status)),
                _ => {}
            }
        }
        Ok(self.tracee.registers()?.rax as i64)
    }

    pub(super) fn child(&self) -> Option<Tracee> {
        self.child.get()
    }

    /// Leaves no trace in the thread, or in a copy that it forked.
    pub(crate) fn restore(&self, tracee: Tracee) -> Outcome<()> {
        tracee.patch(self.registers.rip, self.code)?;
        tracee.set_signal_mask(self.mask)?;
        tracee.set_registers(self.registers)
    }
}
