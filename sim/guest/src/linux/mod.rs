//! Guests on Linux on x86-64.
//!
//! [`host`] is all that touches the real kernel in ways that need `unsafe`. A [`kernel`] holds one
//! guest's state, and the [`scheduler`] runs its threads. Each [`thread`] is a future that resumes
//! its real thread, and hands the next system call to [`calls`].

mod calls;
mod console;
mod disk;
mod epoll;
mod failure;
mod host;
mod image;
mod kernel;
mod process;
mod scheduler;
mod signal_source;
mod socket;
mod surroundings;
mod thread;
mod timer;

use std::rc::Rc;

use caplab_env::Env;
use futures::channel::mpsc::UnboundedSender;

use self::{host::Jail, kernel::Kernel};
use crate::{Command, Event, Refusal};

/// A time that never comes. Times are nanoseconds on the host's monotonic clock.
const NEVER: u64 = u64::MAX;
const SECOND: u64 = 1_000_000_000;

pub(crate) fn check() -> Result<(), Refusal> {
    // A tracer changes its thread for good.
    let trial = std::thread::spawn(|| {
        let plan = surroundings::plan(&Command::new("", "/"), 1, 1);
        Jail::launch(&plan).map(drop)
    });
    Ok(trial.join().expect("a launch does not panic")?)
}

pub(crate) struct Running(Rc<Kernel>);

impl Running {
    pub(crate) fn start(
        env: &Env,
        command: &Command,
        events: UnboundedSender<Event>,
    ) -> Result<Self, Refusal> {
        let kernel = Kernel::boot(env, command, events)?;
        let weak = Rc::downgrade(&kernel);
        (kernel.machine).at_death(move || weak.upgrade().iter().for_each(|it| it.kill()));
        env.spawn(scheduler::run(kernel.clone(), env.terminated().ok()));
        Ok(Self(kernel))
    }

    pub(crate) fn write(&self, bytes: &[u8]) {
        self.0.console.queue_input(bytes);
        self.0.wake();
    }

    pub(crate) fn unsent(&self) -> usize {
        self.0.console.unsent()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill();
    }
}
