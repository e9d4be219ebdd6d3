//! The handle of a spawned task.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{AbortHandle, LocalBoxFuture, abortable},
};

/// A task that [`Env::spawn`](crate::Env::spawn) started. Await it for the task's output. If it is
/// dropped, the task runs on.
#[derive(Debug)]
pub struct JoinHandle<T> {
    output: oneshot::Receiver<T>,
    abort: AbortHandle,
}

/// What a [`JoinHandle`] gives when its task was aborted, or ended with its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the task was aborted")]
pub struct Aborted;

impl From<Aborted> for io::Error {
    fn from(aborted: Aborted) -> Self {
        Self::other(aborted)
    }
}

impl<T: 'static> JoinHandle<T> {
    /// The handle of `task`, and what a world must run for it.
    pub(crate) fn of(
        task: impl Future<Output = T> + 'static,
    ) -> (Self, LocalBoxFuture<'static, ()>) {
        let (sender, output) = oneshot::channel();
        let (task, abort) = abortable(task);
        // An async block would hold the task twice, and double its size.
        let task = task.map(|outcome| {
            if let Ok(value) = outcome {
                drop(sender.send(value));
            }
        });
        (Self { output, abort }, Box::pin(task))
    }

    /// Drops the task in place of its next turn. Await the handle to know that it is gone, with all
    /// that it held. A task that has already ended keeps its output.
    pub fn abort(&self) {
        self.abort.abort();
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, Aborted>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.output.poll_unpin(context).map_err(|_| Aborted)
    }
}
