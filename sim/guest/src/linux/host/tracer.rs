//! The thread of a run, as the tracer of all its guests: it resumes one thread, and waits for it.

use std::{
    cell::{Cell, OnceCell, RefCell},
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    rc::Rc,
    time::Duration,
};

use nix::{
    errno::Errno,
    sched::{CloneFlags, unshare},
    sys::{
        signal::{
            SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
        },
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
    unistd::gettid,
};
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use syscalls::Sysno;

use super::{Registers, Tracee, traps};
use crate::platform::failure::{Failure, Outcome, refuse};

/// How often a wait is interrupted, to look at a thread that has not stopped.
const TICK: Duration = Duration::from_millis(200);
/// A thread that sleeps through so many ticks waits for something that will never come.
const MOST_SLEEPY_TICKS: u32 = 15;
/// It is ignored by default, so a handler that does nothing changes little for the program.
const TICK_SIGNAL: Signal = Signal::SIGURG;
const SYSCALL_INSTRUCTION: i64 = 0x050f;

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The filter has caught a system call.
    Call,
    /// It enters or leaves a system call, after [`Resume::ToBoundary`].
    Boundary,
    Signal(i32),
    /// It has started this thread or process.
    Spawned(Tracee),
    /// It has replaced its program, and now leads its process.
    Executed,
    /// With this status, as `wait` gives it.
    Ended(i32),
}

#[derive(Clone, Copy)]
pub(crate) enum Resume {
    Freely,
    /// With this signal. It may end the process.
    Signalled(i32),
    /// Into a call that ends the other threads of its process.
    Fatally,
    ToBoundary,
}

pub(crate) struct Tracer {
    /// What threads reported while another was waited for.
    reports: RefCell<FxHashMap<Tracee, i32>>,
    _ticks: Timer,
    _core: Option<UnixDatagram>,
}

thread_local! {
    static TRACER: OnceCell<Rc<Tracer>> = const { OnceCell::new() };
}

impl Tracer {
    pub(crate) fn of_this_thread() -> Outcome<Rc<Self>> {
        if let Some(tracer) = TRACER.with(|it| it.get().cloned()) {
            return Ok(tracer);
        }
        // Otherwise a child of another thread would for a moment hold the descriptors that this
        // one borrows, and a guest's pipe would close late.
        unshare(CloneFlags::CLONE_FILES).map_err(io::Error::from)?;
        let tracer = Rc::new(Self {
            reports: RefCell::default(),
            _ticks: start_ticking().map_err(io::Error::from)?,
            _core: claim_a_core(),
        });
        Ok(TRACER.with(|it| it.get_or_init(|| tracer).clone()))
    }

    /// Lets `tracee` run to its next stop, unless it computes for longer than `patience`.
    pub(crate) fn run(&self, tracee: Tracee, how: Resume, patience: Duration) -> Outcome<Stop> {
        let (request, signal, mut takes_any) = match how {
            Resume::Freely => (libc::PTRACE_CONT, 0, false),
            Resume::Signalled(signal) => (libc::PTRACE_CONT, signal, true),
            Resume::Fatally => (libc::PTRACE_CONT, 0, true),
            Resume::ToBoundary => (libc::PTRACE_SYSCALL, 0, false),
        };
        traps::set();
        tracee.resume(request, signal)?;
        let mut vigil = Vigil::default();
        loop {
            match self.next_report(tracee, takes_any) {
                Some(status) => return decode(tracee, status),
                None => vigil.look_at(tracee, patience)?,
            }
            takes_any = true;
        }
    }

    /// Waits for the stop of a thread that has just started, or the end of one that is dying.
    pub(crate) fn wait(&self, tracee: Tracee) -> Stop {
        // Only a wait for this one alone fails if it is no longer there.
        let mut manners = [true, false].into_iter().cycle();
        let status = manners.find_map(|takes_any| self.next_report(tracee, takes_any));
        let stop = status.and_then(|it| decode(tracee, it).ok());
        stop.unwrap_or(Stop::Ended(libc::SIGKILL))
    }

    /// Waits for the end of a thread that is dying, and gives its status.
    pub(crate) fn reap(&self, tracee: Tracee) -> i32 {
        loop {
            if let Stop::Ended(status) = self.wait(tracee) {
                return status;
            }
        }
    }

    /// Drops the reports that nobody asked for, before the kernel uses their ids again.
    pub(crate) fn forget_the_dead(&self) {
        self.reports.borrow_mut().clear();
    }

    /// `None` if a tick comes first. A leader reports its end only once the other threads of its
    /// process are reaped, so where those may end this must take any report.
    fn next_report(&self, tracee: Tracee, takes_any: bool) -> Option<i32> {
        let mut reports = self.reports.borrow_mut();
        if let Some(status) = reports.remove(&tracee) {
            return Some(status);
        }
        let (whom, mut status) = (if takes_any { -1 } else { tracee.id() }, 0);
        loop {
            // SAFETY: it writes only `status`. nix cannot decode a real-time signal.
            let id = unsafe { libc::waitpid(whom, &mut status, libc::__WALL | libc::__WNOTHREAD) };
            match Errno::result(id) {
                Ok(id) if id == tracee.id() || status >> 16 == libc::PTRACE_EVENT_EXEC => {
                    return Some(status);
                }
                Ok(id) => drop(reports.insert(Tracee::new(id), status)),
                Err(Errno::EINTR) => return None,
                Err(_) => return Some(libc::SIGKILL),
            }
        }
    }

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

fn decode(tracee: Tracee, status: i32) -> Outcome<Stop> {
    if !libc::WIFSTOPPED(status) {
        return Ok(Stop::Ended(status));
    }
    Ok(match (status >> 16, libc::WSTOPSIG(status)) {
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Call,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Boundary,
        (0, signal) => Stop::Signal(signal),
        _ => Stop::Spawned(tracee.announced()?),
    })
}

fn start_ticking() -> nix::Result<Timer> {
    extern "C" fn ignore(_: i32) {}

    let action = SigAction::new(
        SigHandler::Handler(ignore),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler does nothing.
    unsafe { sigaction(TICK_SIGNAL, &action) }?;
    SigSet::from(TICK_SIGNAL).thread_unblock()?;
    let event = SigEvent::new(SigevNotify::SigevThreadId {
        signal: TICK_SIGNAL,
        thread_id: gettid().as_raw(),
        si_value: 0,
    });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    timer.set(
        Expiration::Interval(TICK.into()),
        TimerSetTimeFlags::empty(),
    )?;
    Ok(timer)
}

/// A stop costs several times less if the tracer and its guests share a core. The name of a socket
/// keeps other runs off it, in any process. Without a free core, the kernel places this run.
fn claim_a_core() -> Option<UnixDatagram> {
    let (allowed, here) = (sched_getaffinity(None).ok()?, sched_getcpu());
    let cores = (here..CpuSet::MAX_CPU).chain(0..here);
    cores.filter(|it| allowed.is_set(*it)).find_map(|core| {
        let name = SocketAddr::from_abstract_name(format!("caplab-core-{core}")).ok()?;
        let (claim, mut only) = (UnixDatagram::bind_addr(&name).ok()?, CpuSet::new());
        only.set(core);
        sched_setaffinity(None, &only).ok().and(Some(claim))
    })
}

/// The watch over a thread that has not stopped. It goes by CPU time, so that a busy machine gives
/// the same verdict as an idle one.
#[derive(Default)]
struct Vigil {
    first: Option<Duration>,
    sleepy_ticks: u32,
}

impl Vigil {
    fn look_at(&mut self, tracee: Tracee, patience: Duration) -> Outcome<()> {
        let Ok(stat) = procfs::process::Process::new(tracee.id()).and_then(|it| it.stat()) else {
            return Ok(());
        };
        let used = Duration::from_secs(stat.utime + stat.stime) / procfs::ticks_per_second() as u32;
        self.sleepy_ticks = if stat.state == 'S' {
            self.sleepy_ticks + 1
        } else {
            0
        };
        if used.saturating_sub(*self.first.get_or_insert(used)) >= patience {
            refuse(format!(
                "has a thread that computed for {patience:?} without a system call. Only one thread \
                 runs at a time, so one that spins until another acts never ends"
            ))
        } else if self.sleepy_ticks == MOST_SLEEPY_TICKS {
            let call = std::fs::read_to_string(tracee.proc("syscall"))?;
            let call = call
                .split(' ')
                .next()
                .and_then(|it| Sysno::new(it.parse().ok()?));
            refuse(format!(
                "waits in the system call `{}` in a way that caplab cannot put on simulated time",
                call.map_or("unknown", |it| it.name())
            ))
        } else {
            Ok(())
        }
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
