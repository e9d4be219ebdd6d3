//! Listening ports. The kernel completes a handshake even while the process is paused.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use caplab_env::{Address, Stream, backend::Acceptor};
use caplab_faults::Place;

use super::connection::End;
use crate::{clock::Clock, descriptors::Descriptor};

/// The connections that wait to be accepted.
pub(super) struct Backlog {
    pub(super) owner: Place,
    open: Cell<bool>,
    waiting: RefCell<VecDeque<(End, Address)>>,
    acceptor: Cell<Option<Waker>>,
}

impl Backlog {
    pub(super) fn new(owner: Place) -> Self {
        Self {
            owner,
            open: Cell::new(true),
            waiting: RefCell::default(),
            acceptor: Cell::new(None),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.get()
    }

    pub(super) fn push(&self, end: End, caller: Address) {
        self.waiting.borrow_mut().push_back((end, caller));
        if let Some(waker) = self.acceptor.take() {
            waker.wake();
        }
    }

    /// How many wait. The task is woken when another comes.
    pub(super) fn watch(&self, context: &mut Context<'_>) -> usize {
        self.acceptor.set(Some(context.waker().clone()));
        self.waiting.borrow().len()
    }

    pub(super) fn pop(&self) -> Option<(End, Address)> {
        self.waiting.borrow_mut().pop_front()
    }

    pub(super) fn close(&self) {
        self.open.set(false);
        self.acceptor.take();
        self.waiting.take();
    }
}

pub(super) struct Port {
    pub(super) backlog: Rc<Backlog>,
    pub(super) descriptor: Descriptor,
    pub(super) clock: Rc<Clock>,
}

impl Acceptor for Port {
    fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        self.clock.effort.count_poll();
        let mut waiting = self.backlog.waiting.borrow_mut();
        if waiting.is_empty() {
            self.backlog.acceptor.set(Some(context.waker().clone()));
            return Poll::Pending;
        }
        let descriptor = self.descriptor.table().open()?;
        let (end, caller) = waiting.pop_front().expect("one waits");
        Poll::Ready(Ok(Stream::new(end.owned_through(descriptor), caller)))
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.backlog.close();
    }
}
