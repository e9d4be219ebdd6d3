//! Starting, ending, awaiting and signalling threads and processes. The real kernel keeps the
//! family tree and the pending signals; only the waiting is done here.

use std::rc::Rc;

use syscalls::Sysno;

use super::{DONE, PASS, Reply, value};
use crate::platform::{
    NEVER,
    failure::{Failure, Outcome, errno, refuse},
    host::Vdso,
    process::Object,
    signal_source::SignalSource,
    thread::{Answer, Thread, Wake},
};

impl Thread {
    pub(super) fn check_clone(&self, flags: i32) -> Reply {
        let shares_descriptors = flags & libc::CLONE_FILES != 0;
        let escapes = libc::CLONE_UNTRACED | libc::CLONE_NEWUSER | libc::CLONE_PARENT;
        if shares_descriptors != (flags & libc::CLONE_THREAD != 0) || flags & escapes != 0 {
            return refuse(format!(
                "made something that is neither a thread nor a process, by `clone` with the flags {flags:#x}"
            ));
        }
        PASS
    }

    /// Ends this thread alone.
    pub(super) fn exit(&self, status: u64) -> Reply {
        let alive = (self.process.threads.borrow().iter())
            .filter(|it| !it.is_gone.get())
            .count();
        if alive == 1 {
            return self.forward_as(Sysno::exit_group, &[status]).and(DONE);
        }
        if self.tracee() == self.process.leader {
            // A leader's end is not reported before its process's, so it stays stopped until then.
            self.tracee().offer(self.end_futex.get(), 0u32)?;
            self.is_gone.set(true);
            self.wake_joiners();
        }
        self.is_leaving.set(true);
        PASS
    }

    /// `wait4` or `waitid`, whose options are at `options` among the arguments.
    pub(super) async fn wait_for_child(
        &self,
        call: Sysno,
        mut arguments: [u64; 5],
        options: usize,
        usage: u64,
    ) -> Reply {
        let waits = arguments[options] & libc::WNOHANG as u64 == 0;
        arguments[options] |= libc::WNOHANG as u64;
        let info = Some(arguments[2]).filter(|it| call == Sysno::waitid && *it != 0);
        let info = info.unwrap_or(self.process.vdso.get() + Vdso::SCRATCH);
        if call == Sysno::waitid {
            arguments[2] = info;
        }
        let result = self.forward_as(call, &arguments)?;
        if result > 0 || (call == Sysno::waitid && self.tracee().read::<i32>(info)? != 0) {
            self.tracee().offer(usage, [0u64; 18])?;
        } else if waits {
            return self.again_at_news().await;
        } else {
            self.note_empty_poll().await;
        }
        value(result)
    }

    /// For a call that was forwarded without waiting, and found nothing.
    pub(super) async fn again_at_news(&self) -> Reply {
        let (news, seen) = (&self.kernel.news, self.kernel.news.get());
        self.wait(NEVER, || Ok((news.get() != seen).then_some(())))
            .await?;
        Ok(Answer::Again)
    }

    /// Any call that sends a signal: to `thread`, or else to some processes.
    pub(super) fn send_signal(&self, thread: Option<i32>) -> Reply {
        let result = self.forward()?;
        self.kernel.bury_the_killed();
        (self.kernel.processes.borrow().iter()).for_each(|it| it.note_signal(thread));
        value(result)
    }

    /// Waits as [`Thread::wait`] does, under the signal mask at `mask`, if that is not null.
    pub(super) async fn wait_under<T>(
        &self,
        mask: u64,
        deadline: u64,
        ready: impl FnMut() -> Outcome<Option<T>>,
    ) -> Outcome<Option<T>> {
        let bits = (mask != 0).then(|| self.tracee().read(mask)).transpose()?;
        match self.wait_masked(deadline, Wake::AtNews, bits, ready).await {
            // This returns at once, and has the kernel run the handler under that mask.
            Err(Failure::Interrupted) if mask != 0 => self
                .forward_as(Sysno::rt_sigsuspend, &[mask, 8])
                .and(Ok(None)),
            outcome => outcome.map_err(Failure::without_restart),
        }
    }

    pub(super) fn create_signal_descriptor(&self, set: u64) -> Reply {
        let source = SignalSource::new(&self.process, self.tracee().read(set)?);
        self.keep(self.forward()? as i32, Object::Signals(Rc::new(source)))
    }

    pub(super) async fn suspend(&self, mask: u64) -> Reply {
        self.wait_under(mask, NEVER, || Ok(None::<()>))
            .await
            .and(DONE)
    }

    pub(super) async fn take_signal(&self, set: u64, deadline: u64) -> Reply {
        let wanted: u64 = self.tracee().read(set)?;
        let is_pending = || Ok((self.signals()?.pending & wanted != 0).then_some(()));
        let outcome = self
            .wait_masked(deadline, Wake::WhenTold, None, is_pending)
            .await;
        outcome
            .map_err(Failure::without_restart)?
            .map_or(errno(libc::EAGAIN), |()| PASS)
    }
}
