//! One thread of a guest, as a future that runs it from stop to stop.

mod cost;
mod waiting;

use std::{cell::Cell, rc::Rc};

use syscalls::Sysno;

pub(super) use self::waiting::Wake;
use super::{
    failure::{Failure, Outcome, refuse},
    host::{Registers, Resume, Stop, Tracee},
    kernel::Kernel,
    process::Process,
};
use crate::Ending;

/// The kernel's own result for a call that starts again if the handler has `SA_RESTART`.
const ERESTARTSYS: i64 = 512;

/// What becomes of a system call.
pub(super) enum Answer {
    /// The guest gets this result.
    Value(i64),
    /// The real kernel carries it out.
    Pass,
    /// The same, for a call that ends the other threads of the process.
    PassFatally,
    /// The guest makes it again.
    Again,
}

pub(super) struct Thread {
    pub(super) kernel: Rc<Kernel>,
    pub(super) process: Rc<Process>,
    tracee: Cell<Tracee>,
    /// As the guest knows it.
    pub(super) id: Cell<i32>,
    pub(super) is_gone: Cell<bool>,
    /// Whether it has asked to end alone.
    pub(super) is_leaving: Cell<bool>,
    /// The futex on which others wait for its end.
    pub(super) end_futex: Cell<u64>,
    /// As they were at the start of the present call.
    registers: Cell<Option<Registers>>,
    /// Whether the real kernel has been through the present call.
    has_forwarded: Cell<bool>,
    /// How many lookups it has made in a row.
    lookups: Cell<u32>,
    waiting: waiting::State,
}

impl Thread {
    pub(super) fn new(kernel: Rc<Kernel>, process: Rc<Process>, tracee: Tracee, id: i32) -> Self {
        Self {
            kernel,
            process,
            tracee: Cell::new(tracee),
            id: Cell::new(id),
            is_gone: Cell::new(false),
            is_leaving: Cell::new(false),
            end_futex: Cell::new(0),
            registers: Cell::new(None),
            has_forwarded: Cell::new(false),
            lookups: Cell::new(0),
            waiting: waiting::State::default(),
        }
    }

    pub(super) fn tracee(&self) -> Tracee {
        self.tracee.get()
    }

    pub(super) async fn live(self: Rc<Self>) {
        match self.serve().await {
            Ok(()) => {}
            Err(Failure::Gone(status)) => self.end(status),
            Err(failure) => self.kernel.end(Ending::Refused(failure.into())),
        }
    }

    async fn serve(self: &Rc<Self>) -> Outcome<()> {
        let (mut how, mut interrupted) = (Resume::Freely, None);
        while !self.is_gone.get() {
            let stop = self.run(std::mem::replace(&mut how, Resume::Freely))?;
            let interrupted_call = interrupted.take();
            match stop {
                Stop::Call => {
                    let registers = self.tracee().registers()?;
                    self.registers.set(Some(registers));
                    self.has_forwarded.set(false);
                    self.pay_for_call(registers.orig_rax).await;
                    let result = match self.call(registers.orig_rax, arguments(&registers)).await {
                        _ if self.is_gone.get() => break,
                        Ok(Answer::Pass) => continue,
                        Ok(Answer::PassFatally) => {
                            how = Resume::Fatally;
                            continue;
                        }
                        Ok(Answer::Again) => None,
                        Ok(Answer::Value(value)) => Some(value),
                        Err(Failure::Errno(number)) => Some(-i64::from(number)),
                        Err(Failure::Interrupted) => {
                            interrupted = Some(registers);
                            Some(-i64::from(libc::EINTR))
                        }
                        Err(failure) => return Err(failure),
                    };
                    self.answer(registers, result)?;
                }
                Stop::Signal(libc::SIGSEGV) if self.emulate_instruction()? => {
                    self.pay_for_stop().await;
                }
                Stop::Signal(libc::SIGSTOP) => {
                    return refuse("stopped a process with SIGSTOP; use the fault `pause`");
                }
                Stop::Signal(signal) => {
                    // Only the kernel knows what the handler wants, so it decides on a restart.
                    if let Some(registers) = interrupted_call {
                        let rax = -ERESTARTSYS as u64;
                        self.tracee()
                            .set_registers(Registers { rax, ..registers })?;
                    }
                    how = Resume::Signalled(signal);
                    self.pay_for_stop().await;
                }
                Stop::Spawned(child) => self.take_up(child).await?,
                Stop::Executed => self.begin_anew()?,
                Stop::Boundary | Stop::Ended(_) => {}
            }
        }
        Ok(())
    }

    /// Lets the real thread run to its next stop.
    fn run(&self, how: Resume) -> Outcome<Stop> {
        let kernel = &self.kernel;
        kernel.vdso.allow_readings();
        match kernel.tracer.run(self.tracee(), how, kernel.patience)? {
            Stop::Ended(status) => Err(Failure::Gone(status)),
            stop => Ok(stop),
        }
    }

    /// Ends the present call with `result`, or with `None` sets the thread back to before it.
    fn answer(&self, mut registers: Registers, result: Option<i64>) -> Outcome<()> {
        match result {
            Some(result) => registers.rax = result as u64,
            None => (registers.rax, registers.rip) = (registers.orig_rax, registers.rip - 2),
        }
        if !self.has_forwarded.get() || result.is_none() {
            // No system call has this number, so the kernel skips it.
            registers.orig_rax = u64::MAX;
        }
        self.tracee().set_registers(registers)
    }

    /// Has the real kernel carry out the present call, which must not wait, and gives its result.
    /// A call can be forwarded once.
    pub(super) fn forward(&self) -> Outcome<i64> {
        self.has_forwarded.set(true);
        self.run(Resume::ToBoundary)?;
        match self.tracee().registers()?.rax as i64 {
            error @ -4095..0 => Err(Failure::Errno(-error as i32)),
            value => Ok(value),
        }
    }

    /// Like [`forward`](Self::forward), with another call or other arguments.
    pub(super) fn forward_as(&self, call: Sysno, arguments: &[u64]) -> Outcome<i64> {
        let mut set = self.registers.get().expect("it is in a call");
        let mut all = [0; 6];
        all[..arguments.len()].copy_from_slice(arguments);
        [set.rdi, set.rsi, set.rdx, set.r10, set.r8, set.r9] = all;
        set.orig_rax = call.id() as u64;
        self.tracee().set_registers(set)?;
        self.forward()
    }

    /// Takes up the thread or the process that this one has just started.
    async fn take_up(&self, child: Tracee) -> Outcome<()> {
        let registers = self.tracee().registers()?;
        let flags = match registers.orig_rax as i64 {
            libc::SYS_clone => registers.rdi as i32,
            libc::SYS_vfork => libc::CLONE_VFORK,
            _ => 0,
        };
        self.kernel.tracer.wait(child);
        let thread = match flags & libc::CLONE_THREAD {
            0 => Process::adopt(&self.kernel, child, Some(&self.process))?,
            _ => self.process.add_thread(&self.kernel, child)?,
        };
        if flags & libc::CLONE_CHILD_CLEARTID != 0 {
            thread.end_futex.set(registers.r10);
        }
        while flags & libc::CLONE_VFORK != 0 && !thread.process.has_left_home.get() {
            self.park(super::NEVER, Wake::AtNews).await;
        }
        Ok(())
    }

    /// Follows `execve`, which leaves this thread alone in its process, as its leader.
    fn begin_anew(&self) -> Outcome<()> {
        let process = &self.process;
        self.tracee.set(process.leader);
        self.id.set(process.id);
        self.end_futex.set(0);
        process.threads.borrow_mut().retain(|it| {
            it.is_gone.set(!std::ptr::eq(&**it, self));
            !it.is_gone.get()
        });
        self.kernel.tracer.forget_the_dead();
        (process.objects.borrow_mut()).retain(|it, _| process.borrow_file(*it).is_ok());
        process.timers.borrow_mut().retain(|id, _| *id < 0);
        process.has_left_home.set(true);
        self.kernel.stir();
        self.run(Resume::ToBoundary)?;
        self.prepare_image()
    }

    fn end(&self, status: i32) {
        if self.is_leaving.get() {
            self.is_gone.set(true);
            (self.process.threads.borrow_mut()).retain(|it| !std::ptr::eq(&**it, self));
            self.wake_joiners();
        } else {
            (self.process).bury(&self.kernel, Some((self.tracee(), status)));
        }
        self.kernel.bury_the_killed();
    }
}

fn arguments(set: &Registers) -> [u64; 6] {
    [set.rdi, set.rsi, set.rdx, set.r10, set.r8, set.r9]
}
