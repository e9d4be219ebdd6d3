//! Notices a thread that has been resumed, and will never stop by itself.

use std::time::Duration;

use nix::{
    sys::{
        signal::{
            SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
        },
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
    unistd::gettid,
};
use syscalls::Sysno;

use super::Tracee;
use crate::platform::failure::{Outcome, refuse};

/// How often a wait is interrupted, to look at a thread that has not stopped.
const TICK: Duration = Duration::from_millis(200);
/// A thread that sleeps through so many ticks waits for something that will never come.
const MOST_SLEEPY_TICKS: u32 = 15;
/// It is ignored by default, so a handler that does nothing changes little for the program.
const TICK_SIGNAL: Signal = Signal::SIGURG;

pub(super) fn start_ticking() -> nix::Result<Timer> {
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

/// The watch over a thread that has not stopped. It goes by CPU time, so that a busy machine gives
/// the same verdict as an idle one.
#[derive(Default)]
pub(super) struct Vigil {
    first: Option<Duration>,
    sleepy_ticks: u32,
}

impl Vigil {
    pub(super) fn look_at(&mut self, tracee: Tracee, patience: Duration) -> Outcome<()> {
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
