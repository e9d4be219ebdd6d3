//! Clocks, sleeps and timers.

use std::rc::Rc;

use syscalls::Sysno;

use super::{DONE, Reply, value};
use crate::platform::{
    NEVER, SECOND,
    failure::{Failure, Outcome, errno},
    process::Object,
    thread::{Thread, Wake},
    timer::{Expiry, Timer},
};

/// The unit of a `timespec`'s fraction.
pub(super) const NANOSECONDS: u64 = 1;
/// The unit of a `timeval`'s fraction.
pub(super) const MICROSECONDS: u64 = 1_000;
/// Linux lets every wait run this much over.
const TIMER_SLACK: u64 = 50_000;
/// The key of the timer that `alarm` and `setitimer` share.
const ALARM: i32 = -1;

pub(super) fn split(nanos: u64, unit: u64) -> [u64; 2] {
    [nanos / SECOND, nanos % SECOND / unit]
}

fn join([seconds, fraction]: [u64; 2], unit: u64) -> Outcome<u64> {
    match (seconds as i64) < 0 || (fraction as i64) < 0 {
        true => errno(libc::EINVAL),
        false => Ok(seconds
            .saturating_mul(SECOND)
            .saturating_add(fraction.saturating_mul(unit))),
    }
}

impl Thread {
    fn clock(&self, clock: i32) -> u64 {
        match clock {
            libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE | libc::CLOCK_TAI => {
                self.kernel.wall_clock()
            }
            ..0 | libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID => {
                self.kernel.cpu_time.get()
            }
            _ => self.kernel.now(),
        }
    }

    /// The deadline of a wait that lasts `span`.
    fn deadline(&self, span: u64) -> u64 {
        let slack = if span == 0 { 0 } else { TIMER_SLACK };
        self.kernel.now().saturating_add(span).saturating_add(slack)
    }

    /// The deadline for the span at `address`. A null pointer means none.
    pub(super) fn after(&self, address: u64, unit: u64) -> Outcome<u64> {
        match address {
            0 => Ok(NEVER),
            _ => Ok(self.deadline(join(self.tracee().read(address)?, unit)?)),
        }
    }

    pub(super) fn after_milliseconds(&self, count: u64) -> u64 {
        u64::try_from(count as i32).map_or(NEVER, |it| self.deadline(it * 1_000_000))
    }

    /// The deadline for the time on `clock` at `address`.
    pub(super) fn at(&self, clock: i32, address: u64) -> Outcome<u64> {
        if address == 0 {
            return Ok(NEVER);
        }
        let time = join(self.tracee().read(address)?, NANOSECONDS)?;
        Ok(self.deadline(time.saturating_sub(self.clock(clock))))
    }

    /// The vDSO serves most readings, so a thread that comes here often is watching the clock.
    pub(super) async fn read_clock(&self, clock: i32, into: u64, unit: u64) -> Reply {
        self.note_empty_poll().await;
        self.tracee().offer(into, split(self.clock(clock), unit))?;
        DONE
    }

    pub(super) async fn read_seconds(&self, into: u64) -> Reply {
        self.note_empty_poll().await;
        let seconds = self.kernel.wall_clock() / SECOND;
        self.tracee().offer(into, seconds)?;
        value(seconds)
    }

    pub(super) async fn sleep(&self, deadline: u64, left: u64) -> Reply {
        if deadline <= self.kernel.now() {
            return self.yield_now().await;
        }
        self.note_progress();
        let slept = self
            .wait_masked(deadline, Wake::WhenTold, None, || Ok(None::<()>))
            .await;
        if slept.is_err() {
            let rest = deadline.saturating_sub(self.kernel.now() + TIMER_SLACK);
            self.tracee().offer(left, split(rest, NANOSECONDS))?;
        }
        slept.map_err(Failure::without_restart).and(DONE)
    }

    fn signal_timer(
        &self,
        clock: i32,
        thread: Option<i32>,
        signal: i32,
        details: [u64; 2],
    ) -> Rc<Timer> {
        let expiry = match clock {
            // Computing takes no simulated time, so a timer on it never fires.
            ..0 | libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID => Expiry::Nothing,
            _ if signal == 0 => Expiry::Nothing,
            _ => Expiry::Signal {
                process: Rc::downgrade(&self.process),
                thread,
                signal,
                details,
            },
        };
        Timer::new(&self.kernel, clock, expiry)
    }

    pub(super) fn interval_timer(&self, which: i32) -> Rc<Timer> {
        let clock = match which {
            libc::ITIMER_REAL => libc::CLOCK_MONOTONIC,
            _ => libc::CLOCK_PROCESS_CPUTIME_ID,
        };
        let mut timers = self.process.timers.borrow_mut();
        let timer = timers.entry(ALARM - which.clamp(0, 2));
        (timer.or_insert_with(|| self.signal_timer(clock, None, libc::SIGALRM, [0; 2]))).clone()
    }

    pub(super) fn alarm(&self, seconds: u64) -> Reply {
        let (timer, now) = (self.interval_timer(libc::ITIMER_REAL), self.kernel.now());
        let [_, left] = timer.setting(now);
        let span = u64::from(seconds as u32) * SECOND;
        timer.set(if span == 0 { NEVER } else { now + span }, 0);
        value(left.div_ceil(SECOND))
    }

    pub(super) fn create_timer(&self, clock: i32, event: u64, id_into: u64) -> Reply {
        let mut timers = self.process.timers.borrow_mut();
        let id = timers.keys().next_back().map_or(0, |it| (it + 1).max(0));
        let [low, high, signal, notify, thread]: [i32; 5] = match event {
            0 => [id, 0, libc::SIGALRM, libc::SIGEV_SIGNAL, 0],
            _ => self.tracee().read(event)?,
        };
        let signal = if notify == libc::SIGEV_NONE {
            0
        } else {
            signal
        };
        let thread = (notify == libc::SIGEV_THREAD_ID).then_some(thread);
        let details = [id as u64, bytemuck::cast([low, high])];
        self.tracee().write(id_into, id)?;
        timers.insert(id, self.signal_timer(clock, thread, signal, details));
        DONE
    }

    pub(super) fn timer(&self, id: i32) -> Outcome<Rc<Timer>> {
        let timer = self.process.timers.borrow().get(&id).cloned();
        timer.filter(|_| id >= 0).map_or(errno(libc::EINVAL), Ok)
    }

    pub(super) fn delete_timer(&self, id: i32) -> Reply {
        self.timer(id)?;
        self.process.timers.borrow_mut().remove(&id);
        DONE
    }

    /// An eventfd reads and polls as a timerfd does, and takes the same flags.
    pub(super) fn create_timer_descriptor(&self, clock: i32, flags: u64) -> Reply {
        let descriptor = self.forward_as(Sysno::eventfd2, &[0, flags])? as i32;
        let expiry = Expiry::Count(self.process.borrow_file(descriptor)?);
        self.keep(
            descriptor,
            Object::Timer(Timer::new(&self.kernel, clock, expiry)),
        )
    }

    pub(super) fn timer_of(&self, descriptor: i32) -> Outcome<Rc<Timer>> {
        match self.process.object(descriptor) {
            Some(Object::Timer(timer)) => Ok(timer),
            _ => errno(libc::EINVAL),
        }
    }

    pub(super) fn get_timer(&self, timer: &Rc<Timer>, into: u64, unit: u64) -> Reply {
        let setting = timer.setting(self.kernel.now());
        self.tracee()
            .offer(into, setting.map(|it| split(it, unit)))?;
        DONE
    }

    pub(super) fn set_timer(
        &self,
        timer: Rc<Timer>,
        new: u64,
        old: u64,
        unit: u64,
        is_absolute: bool,
    ) -> Reply {
        let [interval, first]: [[u64; 2]; 2] = self.tracee().read(new)?;
        let (interval, first) = (join(interval, unit)?, join(first, unit)?);
        self.get_timer(&timer, old, unit)?;
        let origin = if is_absolute {
            self.clock(timer.clock)
        } else {
            0
        };
        let due = self
            .kernel
            .now()
            .saturating_add(first.saturating_sub(origin));
        timer.set(if first == 0 { NEVER } else { due }, interval);
        DONE
    }
}
