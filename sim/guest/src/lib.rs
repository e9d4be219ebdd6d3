//! Runs an unmodified Linux program as a process of the simulated world.

mod command;
mod event;

use std::task::{Context, Poll};

use caplab_env::Env;

pub use self::{
    command::{Command, DIRECTORY, address},
    event::{Ending, Event, Output, Refusal},
};

/// Whether this machine can run guests. Call it outside a simulation.
pub fn check() -> Result<(), Refusal> {
    Ok(())
}

/// A running command, with all its processes. Dropping it kills them.
pub struct Guest {}

impl Guest {
    /// Starts `command` as a part of the simulated process that `env` belongs to. It pauses and
    /// crashes with that process, and gets SIGTERM at the fault `stop`.
    pub fn start(_env: &Env, _command: &Command) -> Self {
        Self {}
    }

    /// Adds `bytes` to its standard input.
    pub fn write(&self, _bytes: &[u8]) {}

    /// Takes the next thing that it did. After [`Event::Ended`] this is pending for ever.
    pub fn poll_event(&mut self, _context: &mut Context<'_>) -> Poll<Event> {
        Poll::Pending
    }

    /// Waits for [`poll_event`](Self::poll_event). Cancelling this loses nothing.
    pub async fn event(&mut self) -> Event {
        std::future::poll_fn(|context| self.poll_event(context)).await
    }
}
