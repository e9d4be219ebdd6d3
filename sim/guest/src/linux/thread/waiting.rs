//! How a thread waits: for a time, a descriptor, the simulated world or a signal.

use std::{cell::Cell, pin::pin, task::Poll};

use super::Thread;
use crate::platform::{
    NEVER,
    failure::{Failure, Outcome},
};

/// A thread may find nothing to do this often in a row before it is taken to be polling.
const FREE_POLLS: u32 = 16;
const POLLS_PER_DOUBLING: u32 = 4;
/// How late a polling thread can be for a time that it watches.
const LONGEST_NAP: u64 = 4_000_000;

/// What has a waiting thread look again, besides its deadline and a signal.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Wake {
    #[default]
    WhenTold,
    AtNews,
    EachTurn,
}

#[derive(Default)]
pub(super) struct State {
    deadline: Cell<u64>,
    wake: Cell<Wake>,
    news_seen: Cell<u64>,
    /// Whether a signal may be pending for it.
    is_signalled: Cell<bool>,
    empty_polls: Cell<u32>,
}

/// The signals that are waiting for a thread, and what it does with them, as bits.
pub(crate) struct Signals {
    pub(crate) pending: u64,
    blocked: u64,
    unheeded: u64,
}

impl Thread {
    /// When the scheduler should next poll it.
    pub(crate) fn due(&self) -> u64 {
        let state = &self.waiting;
        match state.wake.get() == Wake::AtNews && state.news_seen.get() != self.kernel.news.get() {
            true => 0,
            false => state.deadline.get(),
        }
    }

    pub(crate) fn wake(&self) {
        self.waiting.deadline.set(0);
    }

    pub(crate) fn note_new_turn(&self) {
        if self.waiting.wake.get() == Wake::EachTurn {
            self.wake();
        }
    }

    pub(crate) fn note_signal(&self) {
        self.waiting.is_signalled.set(true);
        self.wake();
    }

    /// Lets the others run. It may return early.
    pub(crate) async fn park(&self, deadline: u64, wake: Wake) {
        self.waiting.deadline.set(deadline);
        self.waiting.wake.set(wake);
        self.waiting.news_seen.set(self.kernel.news.get());
        let mut has_parked = false;
        std::future::poll_fn(|_| match std::mem::replace(&mut has_parked, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    /// Waits until `ready` gives something, or gives `None` at the deadline. A signal ends the wait
    /// unless the thread blocks it, or `mask` does in place of that.
    pub(crate) async fn wait_masked<T>(
        &self,
        deadline: u64,
        wake: Wake,
        mask: Option<u64>,
        mut ready: impl FnMut() -> Outcome<Option<T>>,
    ) -> Outcome<Option<T>> {
        if mask.is_some() {
            self.waiting.is_signalled.set(true);
        }
        loop {
            if let Some(value) = ready()? {
                return Ok(Some(value));
            }
            if self.waiting.is_signalled.take() {
                let signals = self.signals()?;
                if signals.pending & !signals.unheeded & !mask.unwrap_or(signals.blocked) != 0 {
                    return Err(Failure::Interrupted);
                }
            }
            if self.kernel.now() >= deadline {
                return Ok(None);
            }
            self.park(deadline, wake).await;
        }
    }

    /// Waits for something that a descriptor or another process brings about.
    pub(crate) async fn wait<T>(
        &self,
        deadline: u64,
        ready: impl FnMut() -> Outcome<Option<T>>,
    ) -> Outcome<Option<T>> {
        self.note_progress();
        self.wait_masked(deadline, Wake::AtNews, None, ready).await
    }

    /// Waits for an operation of the simulated disk, which no signal interrupts.
    pub(crate) async fn complete<T>(&self, operation: impl Future<Output = T>) -> T {
        let mut operation = pin!(operation);
        self.note_progress();
        loop {
            match self.kernel.poll(|context| operation.as_mut().poll(context)) {
                Poll::Ready(output) => return output,
                Poll::Pending => self.park(NEVER, Wake::EachTurn).await,
            }
        }
    }

    pub(crate) fn signals(&self) -> Outcome<Signals> {
        let names = ["SigPnd:", "ShdPnd:", "SigBlk:", "SigIgn:", "SigCgt:"];
        let sets = self.tracee().status(names)?;
        let [own, shared, blocked, ignored, caught] =
            sets.map(|it| u64::from_str_radix(&it, 16).unwrap_or_default());
        let harmless = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
        let harmless: u64 = harmless.iter().map(|it| 1 << (it - 1)).sum();
        Ok(Signals {
            pending: own | shared,
            blocked,
            unheeded: ignored | (harmless & !caught),
        })
    }

    /// The thread has moved data, or asked to wait.
    pub(crate) fn note_progress(&self) {
        self.waiting.empty_polls.set(0);
    }

    /// The thread has looked for work, found none, and not waited. If it keeps on, it is made to
    /// wait for ever longer, or until there is news. So busy polling costs little real time.
    pub(crate) async fn note_empty_poll(&self) {
        self.waiting.empty_polls.update(|it| it.saturating_add(1));
        if let Some(excess) = self.waiting.empty_polls.get().checked_sub(FREE_POLLS) {
            let nap = LONGEST_NAP.min(1_000 << (excess / POLLS_PER_DOUBLING).min(20));
            self.park(self.kernel.now() + nap, Wake::AtNews).await;
        }
    }
}
