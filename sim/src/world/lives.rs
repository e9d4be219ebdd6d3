//! The lives of a process: how one starts and ends, and what a supervisor does about it.

use std::{rc::Rc, time::Duration};

use caplab_env::Role;
use caplab_faults::Place;

use super::{World, count};
use crate::{clock::nanos, descriptors, process::Process};

/// How long a process may take over a clean stop before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

impl World {
    /// Starts the process at `place`, unless it runs or a fault holds it down.
    pub(super) fn start(&self, place: Place) {
        let slot = self.slot(place);
        let Some(program) = slot.program.borrow().clone() else {
            return;
        };
        if slot.holds.get() > 0 || slot.running.borrow().is_some() {
            return;
        }
        slot.lives.update(|it| it + 1);
        let name = format!(
            "{} in life {}",
            self.topology().name(place),
            slot.lives.get()
        );
        let clock = self.host(self.topology().host(place)).clock.clone();
        let process = self.process(place, clock, &name);
        slot.running.replace(Some(process.clone()));
        let tasks = process.tasks.clone();
        self.0.scheduler.pause(&tasks, slot.pauses.get() > 0);
        self.0.monitor.report_role(place, Role::Electing, 0);
        let (world, env) = (self.clone(), self.env(process.clone()));
        let life = async move {
            let outcome = program(env.clone()).await;
            world.end_life(&process, outcome);
            let delay = Duration::from_nanos(200_000_000 + env.random_below(800_000_000));
            world.later(delay, move |world| world.start(place));
        };
        self.0.scheduler.spawn(&tasks, Box::pin(life));
    }

    /// The program of `process` has returned.
    fn end_life(&self, process: &Process, outcome: Result<(), String>) {
        let (place, monitor) = (process.place, &self.0.monitor);
        if outcome.is_ok() && process.is_stopping.get() {
            return self.exit(place);
        }
        let reason = outcome.err().unwrap_or_else(|| "it returned".to_owned());
        tracing::warn!("stopped: {reason}");
        monitor.note(place, || format!("stopped: {reason}"));
        // A restart would hide it, and any client that can connect could do it again.
        if reason.contains(&descriptors::refusal().to_string()) {
            let name = self.topology().name(place);
            monitor.halt(format!(
                "{name} died of idle clients that took its descriptors: {reason}"
            ));
        }
        self.crash(place);
    }

    pub(super) fn later(&self, delay: Duration, action: impl FnOnce(&Self) + 'static) {
        let (world, due) = (self.clone(), self.0.clock.now() + nanos(delay));
        let task = async move {
            world.0.clock.until(due).await;
            action(&world);
        };
        self.0.scheduler.spawn(&self.0.bystanders, Box::pin(task));
    }

    fn exit(&self, place: Place) {
        self.0.network.release(place);
        self.crash(place);
    }

    fn crash(&self, place: Place) {
        let slot = self.slot(place);
        if let Some(process) = slot.running.take() {
            self.0.scheduler.kill(&process.tasks);
            self.0.network.abandon(place);
            process.last_rites.take().into_iter().for_each(|it| it());
            self.0.monitor.report_role(place, Role::Down, 0);
        }
    }

    /// Kills the process and keeps it down, or lets it start again.
    pub(super) fn hold(&self, place: Place, on: bool) {
        count(&self.slot(place).holds, on);
        if on {
            self.crash(place)
        } else {
            self.start(place)
        }
    }

    /// Like [`hold`](Self::hold), but it asks the process to stop.
    pub(super) fn shut_down(&self, place: Place, on: bool) {
        let slot = self.slot(place);
        count(&slot.holds, on);
        if !on {
            return self.start(place);
        }
        let running = slot.running.borrow().clone();
        let Some(process) = running.filter(|it| !it.is_stopping.replace(true)) else {
            return;
        };
        let handlers = process.stop_handlers.take();
        if handlers.is_empty() {
            return self.exit(place);
        }
        for handler in handlers {
            // As with a real signal, a process that has ceased to listen ignores it.
            let _ = handler.send(());
        }
        let process = Rc::downgrade(&process);
        self.later(STOP_TIMEOUT, move |world| {
            if process.upgrade().is_some_and(|it| it.tasks.is_alive()) {
                world
                    .0
                    .monitor
                    .note(place, || "was killed, since it did not stop".to_owned());
                world.crash(place);
                world.start(place);
            }
        });
    }

    pub(super) fn pause(&self, place: Place, on: bool) {
        let slot = self.slot(place);
        let is_paused = count(&slot.pauses, on) > 0;
        if let Some(process) = &*slot.running.borrow() {
            self.0.scheduler.pause(&process.tasks, is_paused);
        }
    }
}
