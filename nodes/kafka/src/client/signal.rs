//! State that tasks of one thread share and wait on.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll, Waker},
};

/// A value whose changes wake those who wait for it.
#[derive(Default)]
pub(super) struct Watched<T> {
    value: RefCell<T>,
    waiting: Wakers,
    /// Those that do other work [`unless`](Self::unless) the value stops them.
    working: Wakers,
}

#[derive(Default)]
struct Wakers(RefCell<Vec<Waker>>);

impl Wakers {
    fn add(&self, waker: &Waker) {
        let mut all = self.0.borrow_mut();
        if !all.iter().any(|it| it.will_wake(waker)) {
            all.push(waker.clone());
        }
    }

    fn wake(&self) {
        self.0.borrow_mut().drain(..).for_each(Waker::wake);
    }
}

impl<T> Watched<T> {
    /// Reads the value, or changes it in a way that nobody waits for.
    pub(super) fn quietly<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut self.value.borrow_mut())
    }

    pub(super) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = self.advance(change);
        self.working.wake();
        result
    }

    /// Makes a change that some may wait for, but that stops nobody's work.
    pub(super) fn advance<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = self.quietly(change);
        self.waiting.wake();
        result
    }

    pub(super) fn poll<R>(
        &self,
        context: &Context<'_>,
        ready: impl FnOnce(&mut T) -> Option<R>,
    ) -> Poll<R> {
        if let Some(result) = self.quietly(ready) {
            return Poll::Ready(result);
        }
        self.waiting.add(context.waker());
        Poll::Pending
    }

    /// Waits until `ready` gives something. What it changes wakes nobody.
    pub(super) async fn when<R>(&self, mut ready: impl FnMut(&mut T) -> Option<R>) -> R {
        poll_fn(|context| self.poll(context, &mut ready)).await
    }

    /// Runs `work`, but drops it as soon as `stop` holds.
    pub(super) async fn unless<R>(
        &self,
        stop: impl Fn(&T) -> bool,
        work: impl Future<Output = R>,
    ) -> Option<R> {
        let mut work = pin!(work);
        poll_fn(|context| {
            if self.quietly(|it| stop(it)) {
                return Poll::Ready(None);
            }
            self.working.add(context.waker());
            work.as_mut().poll(context).map(Some)
        })
        .await
    }
}
