//! The thread of a run, as the tracer of all its guests: it resumes one thread, and waits for it.

use std::{
    cell::{OnceCell, RefCell},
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
    sys::timer::Timer,
};
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::{
    Tracee, traps,
    vigil::{Vigil, start_ticking},
};
use crate::platform::failure::Outcome;

/// Beyond this, the kernel places a run.
const MOST_RUNS_ON_A_CORE: usize = 16;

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

/// A stop costs several times less if the tracer and its guests share a core. The name of a socket
/// keeps other runs off it, in any process. Where more runs than cores go on, they are dealt out.
fn claim_a_core() -> Option<UnixDatagram> {
    let (allowed, here) = (sched_getaffinity(None).ok()?, sched_getcpu());
    let cores = (here..CpuSet::MAX_CPU)
        .chain(0..here)
        .filter(|it| allowed.is_set(*it));
    let mut seats =
        (0..MOST_RUNS_ON_A_CORE).flat_map(|seat| cores.clone().map(move |core| (core, seat)));
    seats.find_map(|(core, seat)| {
        let name = SocketAddr::from_abstract_name(format!("caplab-core-{core}-{seat}")).ok()?;
        let (claim, mut only) = (UnixDatagram::bind_addr(&name).ok()?, CpuSet::new());
        only.set(core);
        sched_setaffinity(None, &only).ok().and(Some(claim))
    })
}
