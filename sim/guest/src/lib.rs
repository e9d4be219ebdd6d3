//! Runs an unmodified Linux program as a process of the simulated world.
//!
//! A guest's processes are real, and live in namespaces of their own. A seccomp filter stops each
//! system call that could bring in chance, and ptrace hands it to this crate, which plays the
//! kernel: it keeps the clocks, timers and futexes, connects sockets to the simulated network, and
//! repeats each change of a file on the simulated disk. Only one thread runs at a time, and the
//! seed says which. So what the real kernel still does, such as pipes and memory, repeats too.
//!
//! Threads change places only at system calls, so data races between them are not explored. It is
//! a testbed, and no sandbox for hostile code.

mod command;
mod event;
#[cfg_attr(
    all(target_os = "linux", target_arch = "x86_64"),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "elsewhere.rs"
)]
mod platform;

use std::task::{Context, Poll};

use caplab_env::Env;
use futures::{StreamExt, channel::mpsc};

pub use self::{
    command::{Command, DIRECTORY, address},
    event::{Ending, Event, LONGEST_LINE, Output, Refusal, fatal_signal},
};

/// Whether this machine can run guests. Call it outside a simulation.
pub fn check() -> Result<(), Refusal> {
    platform::check()
}

/// A running command, with all its processes. Dropping it kills them.
pub struct Guest {
    running: Option<platform::Running>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl Guest {
    /// Starts `command` as a part of the simulated process that `env` belongs to. It pauses and
    /// crashes with that process, and gets SIGTERM at the fault `stop`.
    pub fn start(env: &Env, command: &Command) -> Self {
        let (sender, events) = mpsc::unbounded();
        let running = platform::Running::start(env, command, sender.clone()).map_err(|refusal| {
            let refusal = Refusal(format!("could not start: {refusal}"));
            sender.unbounded_send(Event::Ended(Ending::Refused(refusal)))
        });
        let running = running.ok();
        Self { running, events }
    }

    /// Adds `bytes` to its standard input.
    pub fn write(&self, bytes: &[u8]) {
        self.running.iter().for_each(|it| it.write(bytes));
    }

    /// How many bytes of its input wait for room in the pipe.
    pub fn unsent(&self) -> usize {
        self.running.as_ref().map_or(0, |it| it.unsent())
    }

    /// Takes the next thing that it did. After [`Event::Ended`] this is pending for ever.
    pub fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        match self.events.poll_next_unpin(context) {
            Poll::Ready(Some(event)) => Poll::Ready(event),
            _ => Poll::Pending,
        }
    }

    /// Waits for [`poll_event`](Self::poll_event). Cancelling this loses nothing.
    pub async fn event(&mut self) -> Event {
        std::future::poll_fn(|context| self.poll_event(context)).await
    }
}
