//! Futexes, on which every lock and condition variable waits.

use std::rc::Rc;

use super::{DONE, NANOSECONDS, Reply, value};
use crate::platform::{
    NEVER,
    failure::{errno, refuse},
    thread::{Thread, Wake},
};

/// A thread that waits on a futex. It is woken by being taken off the list.
pub(crate) struct Sleeper {
    thread: Rc<Thread>,
    address: u64,
    bits: u32,
    is_shared: bool,
}

impl Thread {
    pub(super) async fn futex(self: &Rc<Self>, arguments: [u64; 6]) -> Reply {
        let [address, operation, count, timeout, _, last] = arguments;
        let (operation, count) = (operation as i32, count as u32);
        let is_shared = operation & libc::FUTEX_PRIVATE_FLAG == 0;
        let clock = match operation & libc::FUTEX_CLOCK_REALTIME {
            0 => libc::CLOCK_MONOTONIC,
            _ => libc::CLOCK_REALTIME,
        };
        let wake = |count, bits| value(self.wake_futex(address, count, bits, is_shared));
        let (deadline, bits) = match operation & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT => (self.after(timeout, NANOSECONDS)?, u32::MAX),
            libc::FUTEX_WAIT_BITSET => (self.at(clock, timeout)?, last as u32),
            libc::FUTEX_WAKE => return wake(count, u32::MAX),
            libc::FUTEX_WAKE_BITSET => return wake(count, last as u32),
            // A waiter must cope with waking early, so those that would be moved are woken too.
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => return wake(u32::MAX, u32::MAX),
            // With this a library knows that mutexes cannot inherit priority.
            libc::FUTEX_UNLOCK_PI => return errno(libc::ENOSYS),
            other => return refuse(format!("used futex operation {other}, which caplab lacks")),
        };
        if self.tracee().read::<u32>(address)? != count {
            return errno(libc::EAGAIN);
        } else if deadline <= self.kernel.now() {
            self.note_empty_poll().await;
            return errno(libc::ETIMEDOUT);
        }
        let sleepers = &self.kernel.sleepers;
        sleepers.borrow_mut().push(Sleeper {
            thread: self.clone(),
            address,
            bits,
            is_shared,
        });
        let is_this = |it: &Sleeper| Rc::ptr_eq(&it.thread, self);
        let is_woken = || Ok((!sleepers.borrow().iter().any(is_this)).then_some(()));
        self.note_progress();
        let outcome = self
            .wait_masked(deadline, Wake::WhenTold, None, is_woken)
            .await;
        sleepers
            .borrow_mut()
            .retain(|it| !is_this(it) && !it.thread.is_gone.get());
        match outcome {
            Ok(Some(())) => DONE,
            Ok(None) => errno(libc::ETIMEDOUT),
            Err(failure) if deadline == NEVER => Err(failure),
            Err(failure) => Err(failure.without_restart()),
        }
    }

    /// Gives how many it woke.
    fn wake_futex(&self, address: u64, most: u32, bits: u32, is_shared: bool) -> u32 {
        let mut woken = 0;
        self.kernel.sleepers.borrow_mut().retain(|it| {
            let is_meant = match Rc::ptr_eq(&it.thread.process, &self.process) {
                true => it.address == address && woken < most && !it.thread.is_gone.get(),
                // Another process may have the page elsewhere. If it was not meant, it waits again.
                false => is_shared && it.is_shared && it.address % 4096 == address % 4096,
            };
            if is_meant && it.bits & bits != 0 {
                woken += u32::from(it.address == address);
                it.thread.wake();
                return false;
            }
            true
        });
        woken.min(most)
    }

    pub(crate) fn wake_joiners(&self) {
        self.wake_futex(self.end_futex.get(), u32::MAX, u32::MAX, false);
    }

    pub(super) async fn yield_now(&self) -> Reply {
        self.park(0, Wake::WhenTold).await;
        self.note_empty_poll().await;
        DONE
    }
}
