//! One real thread that is stopped: its registers, its memory and its signals.

use std::{
    ffi::OsString,
    fs,
    io::{IoSlice, IoSliceMut},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
};

use bytemuck::Pod;
use nix::{
    errno::Errno,
    sys::{
        ptrace::{self, Options},
        uio::{RemoteIoVec, process_vm_readv, process_vm_writev},
    },
    unistd::Pid,
};

use crate::platform::failure::{Failure, Outcome, errno};

pub(crate) type Registers = libc::user_regs_struct;

const PAGE: u64 = 4096;

/// A thread, by the id that it has outside its namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tracee(Pid);

/// A stopped thread refuses ptrace only once SIGKILL has woken it.
pub(super) fn traced<T>(outcome: nix::Result<T>) -> Outcome<T> {
    outcome.map_err(|_| Failure::Refused("was killed from outside".to_owned()))
}

impl Tracee {
    pub(super) fn new(id: i32) -> Self {
        Self(Pid::from_raw(id))
    }

    pub(crate) fn id(self) -> i32 {
        self.0.as_raw()
    }

    /// One of its entries in `/proc`.
    pub(crate) fn proc(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// The last word of some lines of its `status`.
    pub(crate) fn status<const N: usize>(self, names: [&str; N]) -> Outcome<[String; N]> {
        let status = fs::read(self.proc("status"))?;
        let status = String::from_utf8_lossy(&status);
        Ok(names.map(|name| {
            let line = status.lines().find_map(|it| it.strip_prefix(name));
            let word = line.and_then(|it| it.split_whitespace().last());
            word.unwrap_or_default().to_owned()
        }))
    }

    pub(crate) fn registers(self) -> Outcome<Registers> {
        traced(ptrace::getregs(self.0))
    }

    pub(crate) fn set_registers(self, registers: Registers) -> Outcome<()> {
        traced(ptrace::setregs(self.0, registers))
    }

    pub(super) fn set_options(self, options: Options) -> Outcome<()> {
        traced(ptrace::setoptions(self.0, options))
    }

    /// The thread that its last stop announced.
    pub(super) fn announced(self) -> Outcome<Self> {
        Ok(Self::new(traced(ptrace::getevent(self.0))? as i32))
    }

    /// Whether the processor, and no program, raised the signal that it has stopped with.
    pub(crate) fn has_faulted(self) -> Outcome<bool> {
        Ok(traced(ptrace::getsiginfo(self.0))?.si_code == libc::SI_KERNEL)
    }

    /// Puts `word` at `address`, even in code, and gives what was there.
    pub(super) fn patch(self, address: u64, word: i64) -> Outcome<i64> {
        let old = traced(ptrace::read(self.0, address as _))?;
        traced(ptrace::write(self.0, address as _, word))?;
        Ok(old)
    }

    /// Lets it run. nix cannot pass a real-time signal on, and threading libraries use those.
    pub(super) fn resume(self, request: u32, signal: i32) -> Outcome<()> {
        // SAFETY: the requests that resume a thread touch no memory of ours.
        let result = unsafe { libc::ptrace(request as _, self.id(), 0usize, signal as usize) };
        traced(Errno::result(result).map(drop))
    }

    /// Gives the mask that it had.
    pub(super) fn set_signal_mask(self, mask: u64) -> Outcome<u64> {
        let mut old = 0u64;
        // SAFETY: each request reads or writes the eight bytes that it is given.
        let results = unsafe {
            [
                libc::ptrace(libc::PTRACE_GETSIGMASK, self.id(), 8usize, &raw mut old),
                libc::ptrace(libc::PTRACE_SETSIGMASK, self.id(), 8usize, &raw const mask),
            ]
        };
        traced(Errno::result(results[0].min(results[1])))?;
        Ok(old)
    }

    /// Sends `signal` to its process.
    pub(crate) fn kill(self, signal: i32) {
        // SAFETY: no memory is involved. The id is still this tracee's, which only we can reap.
        unsafe { libc::kill(self.id(), signal) };
    }

    /// Sends `signal` to this thread of `process`, or with `None` to the process that it leads.
    /// `code` and `details` are those of its `siginfo_t`.
    pub(crate) fn queue(self, process: Option<Self>, signal: i32, code: i32, details: [u64; 2]) {
        let mut info = [0u64; 16];
        info[..4].copy_from_slice(&[signal as u64, code as u32 as u64, details[0], details[1]]);
        // SAFETY: the kernel only reads `info`, which is as long as a `siginfo_t`.
        unsafe {
            match process {
                Some(it) => libc::syscall(
                    libc::SYS_rt_tgsigqueueinfo,
                    it.id(),
                    self.id(),
                    signal,
                    &info,
                ),
                None => libc::syscall(libc::SYS_rt_sigqueueinfo, self.id(), signal, &info),
            }
        };
    }

    pub(crate) fn read_into(self, address: u64, into: &mut [u8]) -> Outcome<()> {
        let (base, len) = (address as usize, into.len());
        let local = &mut [IoSliceMut::new(into)];
        whole(len, || {
            process_vm_readv(self.0, local, &[RemoteIoVec { base, len }])
        })
    }

    pub(crate) fn write_bytes(self, address: u64, bytes: &[u8]) -> Outcome<()> {
        let (base, len) = (address as usize, bytes.len());
        whole(len, || {
            process_vm_writev(self.0, &[IoSlice::new(bytes)], &[RemoteIoVec { base, len }])
        })
    }

    pub(crate) fn read<T: Pod>(self, address: u64) -> Outcome<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    pub(crate) fn read_many<T: Pod>(self, address: u64, count: usize) -> Outcome<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read_into(address, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// What lies from `address` to the end of its page. The next one may not exist.
    pub(crate) fn read_page<T: Pod>(self, address: u64) -> Outcome<Vec<T>> {
        self.read_many(address, (PAGE - address % PAGE) as usize / size_of::<T>())
    }

    pub(crate) fn read_path(self, address: u64) -> Outcome<PathBuf> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            bytes.extend(self.read_page::<u8>(address + bytes.len() as u64)?);
            if let Some(end) = bytes.iter().position(|it| *it == 0) {
                bytes.truncate(end);
                return Ok(OsString::from_vec(bytes).into());
            }
        }
        errno(libc::ENAMETOOLONG)
    }

    pub(crate) fn write<T: Pod>(self, address: u64, value: T) -> Outcome<()> {
        self.write_bytes(address, bytemuck::bytes_of(&value))
    }

    /// For a result that the guest may not want, which it says with a null pointer.
    pub(crate) fn offer<T: Pod>(self, address: u64, value: T) -> Outcome<()> {
        match address {
            0 => Ok(()),
            _ => self.write(address, value),
        }
    }
}

fn whole(length: usize, copy: impl FnOnce() -> nix::Result<usize>) -> Outcome<()> {
    match length == 0 || copy() == Ok(length) {
        true => Ok(()),
        false => errno(libc::EFAULT),
    }
}
