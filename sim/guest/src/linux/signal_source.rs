//! A signalfd. The real one is read, but only its own process could tell when it is ready.

use std::rc::{Rc, Weak};

use super::{epoll::Pollable, process::Process};

pub(super) struct SignalSource {
    process: Weak<Process>,
    pub(super) wanted: u64,
}

impl SignalSource {
    pub(super) fn new(process: &Rc<Process>, wanted: u64) -> Self {
        let process = Rc::downgrade(process);
        Self { process, wanted }
    }
}

impl Pollable for SignalSource {
    fn events(&self) -> u32 {
        let leader = (self.process.upgrade()).and_then(|it| it.threads.borrow().first().cloned());
        let pending = leader
            .and_then(|it| it.signals().ok())
            .map_or(0, |it| it.pending);
        if pending & self.wanted == 0 {
            0
        } else {
            libc::EPOLLIN as u32
        }
    }

    fn edges(&self) -> Option<u64> {
        None
    }
}
