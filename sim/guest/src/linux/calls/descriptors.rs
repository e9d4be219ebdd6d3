//! Copying, closing, locking and configuring descriptors.

use std::rc::Rc;

use rustix::net::sockopt::socket_linger;
use syscalls::Sysno;

use super::{DONE, PASS, Reply, value};
use crate::platform::{
    failure::{Failure, Outcome},
    process::Object,
    thread::Thread,
};

/// No system gives a process fewer, and a server may rightly refuse to start with less.
const FEWEST_DESCRIPTORS: u64 = 256;

impl Thread {
    /// Makes a new descriptor stand for `object`, and gives it to the guest.
    pub(super) fn keep(&self, descriptor: i32, object: Object) -> Reply {
        self.process.objects.borrow_mut().insert(descriptor, object);
        self.note_descriptor(descriptor)
    }

    pub(super) fn note_descriptor(&self, descriptor: i32) -> Reply {
        let count = FEWEST_DESCRIPTORS.max(descriptor as u64 + 1);
        self.kernel.machine.needs_descriptors(count);
        value(descriptor)
    }

    pub(super) fn close(&self, first: i32, last: i32) -> Reply {
        let mut objects = self.process.objects.borrow_mut();
        for (descriptor, object) in objects.extract_if(first..=last.max(first), |_, _| true) {
            if let Object::Socket(socket) = object
                && Rc::strong_count(&socket) == 1
                && socket_linger(self.process.borrow_file(descriptor)?)?
                    .is_some_and(|it| it.is_zero())
            {
                socket.abort();
            }
        }
        // The reader of a pipe, or the next in line for a lock, may be waiting for this.
        self.kernel.stir();
        PASS
    }

    /// Copies a descriptor, over `target` if one is given.
    pub(super) fn duplicate(&self, source: i32, target: Option<i32>) -> Reply {
        let object = self.process.object(source);
        self.kernel.stir();
        if object.is_none() && target.and_then(|it| self.process.object(it)).is_none() {
            return PASS;
        }
        let copy = self.forward()? as i32;
        self.process.objects.borrow_mut().remove(&copy);
        object.map_or(value(copy), |it| self.keep(copy, it))
    }

    pub(super) async fn control_descriptor(
        &self,
        descriptor: i32,
        command: i32,
        argument: u64,
    ) -> Reply {
        let without_waiting = match command {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => return self.duplicate(descriptor, None),
            libc::F_SETLKW => libc::F_SETLK,
            libc::F_OFD_SETLKW => libc::F_OFD_SETLK,
            _ => {
                self.kernel.stir();
                return PASS;
            }
        };
        let arguments = [descriptor as u64, without_waiting as u64, argument];
        self.lock(self.forward_as(Sysno::fcntl, &arguments), true)
            .await
    }

    pub(super) async fn lock_whole_file(&self, descriptor: i32, operation: i32) -> Reply {
        let arguments = [descriptor as u64, (operation | libc::LOCK_NB) as u64];
        let attempt = self.forward_as(Sysno::flock, &arguments);
        self.lock(attempt, operation & libc::LOCK_NB == 0).await
    }

    async fn lock(&self, attempt: Outcome<i64>, waits: bool) -> Reply {
        match attempt {
            Err(Failure::Errno(libc::EAGAIN | libc::EACCES)) if waits => self.again_at_news().await,
            attempt => attempt.inspect(|_| self.kernel.stir()).and(DONE),
        }
    }

    pub(super) fn control_device(&self, descriptor: i32, request: u32, argument: u64) -> Reply {
        match self.process.object(descriptor) {
            Some(Object::Socket(socket)) if request == libc::FIONREAD as u32 => self
                .tracee()
                .write(argument, socket.unread() as i32)
                .and(DONE),
            _ => PASS,
        }
    }
}
