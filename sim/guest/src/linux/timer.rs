//! The timers of `alarm`, `timer_create` and `timerfd_create`, on simulated time.

use std::{
    cell::Cell,
    os::fd::OwnedFd,
    rc::{Rc, Weak},
};

use super::{NEVER, kernel::Kernel, process::Process};

const SHORTEST_INTERVAL: u64 = 50_000;

pub(super) enum Expiry {
    /// Adds to the eventfd that stands in for a timerfd.
    Count(OwnedFd),
    Signal {
        process: Weak<Process>,
        thread: Option<i32>,
        signal: i32,
        /// The timer's id and value, as a handler gets them.
        details: [u64; 2],
    },
    Nothing,
}

pub(super) struct Timer {
    /// The clock that an absolute time is on.
    pub(super) clock: i32,
    due: Cell<u64>,
    interval: Cell<u64>,
    expiry: Expiry,
}

impl Timer {
    pub(super) fn new(kernel: &Kernel, clock: i32, expiry: Expiry) -> Rc<Self> {
        let timer = Rc::new(Self {
            clock,
            due: Cell::new(NEVER),
            interval: Cell::new(0),
            expiry,
        });
        kernel.timers.borrow_mut().push(Rc::downgrade(&timer));
        timer
    }

    /// Its interval, and the time until it is due, which is 0 if it is not set.
    pub(super) fn setting(&self, now: u64) -> [u64; 2] {
        let left = match self.due.get() {
            NEVER => 0,
            due => due.saturating_sub(now).max(1),
        };
        [self.interval.get(), left]
    }

    pub(super) fn set(&self, due: u64, interval: u64) {
        self.due.set(due);
        self.interval.set(interval);
        if let Expiry::Count(counter) = &self.expiry
            && super::calls::real_events(counter, libc::POLLIN) != 0
        {
            let _ = rustix::io::read(counter, &mut [0; 8]);
        }
    }

    fn fire(&self, kernel: &Kernel) {
        let (due, interval) = (self.due.get(), self.interval.get());
        let count = (kernel.now() - due).checked_div(interval).map(|it| it + 1);
        (self.due).set(count.map_or(NEVER, |it| due.saturating_add(it.saturating_mul(interval))));
        match &self.expiry {
            Expiry::Count(counter) => {
                let _ = rustix::io::write(counter, &count.unwrap_or(1).to_ne_bytes());
                kernel.stir();
            }
            Expiry::Signal {
                process,
                thread,
                signal,
                details,
            } => {
                if let Some(process) = process.upgrade() {
                    process.raise(*thread, *signal, libc::SI_TIMER, *details);
                }
            }
            Expiry::Nothing => {}
        }
    }
}

impl Kernel {
    /// Fires those that are due, and gives the time of the next.
    pub(super) fn fire_timers(&self) -> u64 {
        let mut next = NEVER;
        self.timers.borrow_mut().retain(|timer| {
            let Some(timer) = timer.upgrade() else {
                return false;
            };
            if timer.due.get() <= self.now() {
                timer.fire(self);
            }
            // A timer with a tiny interval counts its expiries, and costs no turn for each.
            next = next.min(timer.due.get().max(self.now() + SHORTEST_INTERVAL));
            true
        });
        next
    }
}
