//! Lets a task that waits for several things poll only the one that woke it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

/// Stands between one future or stream and the task that polls it.
#[derive(Default)]
pub(super) struct Bell {
    /// From the first poll on.
    wire: Option<(Arc<Wire>, Waker)>,
    /// Whether the last poll was pending, so that a wake will tell of any news.
    is_waiting: bool,
}

struct Wire {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Wire {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.has_rung.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

impl Bell {
    /// Calls `poll`, unless that was pending and has not asked to be called again.
    #[inline]
    pub(super) fn poll<T>(
        &mut self,
        context: &Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let (wire, waker) = match &self.wire {
            Some(wire) if wire.0.task.will_wake(context.waker()) => wire,
            _ => self.wire.insert(connect(context.waker())),
        };
        if self.is_waiting && !wire.has_rung.load(Ordering::Acquire) {
            return Poll::Pending;
        }
        wire.has_rung.swap(false, Ordering::Acquire);
        let outcome = poll(&mut Context::from_waker(waker));
        self.is_waiting = outcome.is_pending();
        outcome
    }
}

/// It starts as rung, since whatever waits still has the waker of another task.
fn connect(task: &Waker) -> (Arc<Wire>, Waker) {
    let wire = Arc::new(Wire {
        has_rung: AtomicBool::new(true),
        task: task.clone(),
    });
    (wire.clone(), wire.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_pending_is_polled_again_only_once_it_has_woken_its_task() {
        let (task, other) = (connect(Waker::noop()), connect(Waker::noop()));
        let mut bell = Bell::default();
        // Gives the waker, if there was a poll.
        let mut poll = |task: &Waker, outcome| {
            let mut waker = None;
            let _: Poll<()> = bell.poll(&Context::from_waker(task), |context| {
                waker = Some(context.waker().clone());
                outcome
            });
            waker
        };
        let waker = poll(&task.1, Poll::Pending).unwrap();
        assert!(poll(&task.1, Poll::Pending).is_none());
        task.0.has_rung.store(false, Ordering::Relaxed);
        waker.wake();
        assert!(task.0.has_rung.load(Ordering::Relaxed));
        assert!(poll(&task.1, Poll::Ready(())).is_some());
        assert!(poll(&task.1, Poll::Pending).is_some());
        assert!(poll(&other.1, Poll::Pending).is_some());
    }
}
