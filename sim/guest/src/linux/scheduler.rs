//! The one simulated task of a guest, which runs its threads one at a time.
//!
//! In a turn the guest may get a few microseconds ahead of the simulation; the seed says how many.
//! At that horizon the running thread gives way, and the seed draws the next. Time jumps when
//! every thread waits.

use std::{
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll, ready},
};

use caplab_env::Instant;
use futures::{FutureExt, future::LocalBoxFuture};

use super::{NEVER, failure::Outcome, kernel::Kernel, thread::Thread};
use crate::{Ending, Event};

/// Less than any message takes, so that no guest hears from the future.
const LONGEST_LEAD: u64 = 16_000;

struct Scheduler {
    kernel: Rc<Kernel>,
    threads: Vec<(Rc<Thread>, LocalBoxFuture<'static, ()>)>,
    /// The positions of those that may be able to run.
    candidates: Vec<usize>,
    stop: Option<LocalBoxFuture<'static, ()>>,
    descriptor_limit: Option<u64>,
    /// When the next turn is due. Only a pause makes it late.
    due: u64,
}

pub(super) async fn run(kernel: Rc<Kernel>, stop: Option<LocalBoxFuture<'static, ()>>) {
    let mut timer = kernel.env.timer();
    let mut scheduler = Scheduler {
        kernel,
        threads: Vec::new(),
        candidates: Vec::new(),
        stop,
        descriptor_limit: None,
        due: NEVER,
    };
    poll_fn(|context| {
        while !scheduler.kernel.is_dead() {
            match scheduler.turn(context) {
                Ok(next) => {
                    scheduler.due = next;
                    ready!(timer.poll_until(context, Instant::from_nanos(next)));
                }
                Err(failure) => scheduler.kernel.end(Ending::Refused(failure.into())),
            }
        }
        Poll::Ready(())
    })
    .await;
}

impl Scheduler {
    /// Runs threads for as long as it may, and gives the time of the next turn.
    fn turn(&mut self, context: &mut Context<'_>) -> Outcome<u64> {
        self.look_outside(context)?;
        let kernel = &*self.kernel;
        (self.threads.iter()).for_each(|(thread, _)| thread.note_new_turn());
        while !kernel.is_dead() {
            let now = kernel.now();
            if now > kernel.horizon.get() {
                return Ok(now);
            }
            let newborn = kernel.newborn.take().into_iter();
            self.threads
                .extend(newborn.map(|it| (it.clone(), it.live().boxed_local())));
            self.threads.retain(|(thread, _)| !thread.is_gone.get());
            if kernel.console.feed() {
                kernel.stir();
            }
            let mut next = kernel.fire_timers();
            self.candidates.clear();
            for (position, (thread, _)) in self.threads.iter().enumerate() {
                match thread.due() {
                    due if due <= now => self.candidates.push(position),
                    due => next = next.min(due),
                }
            }
            let drawn = match self.candidates.len() {
                0 => {
                    kernel.stops_without_rest.set(0);
                    return Ok(next);
                }
                1 => 0,
                count => kernel.env.random_below(count as u64) as usize,
            };
            let _ = self.threads[self.candidates[drawn]].1.poll_unpin(context);
        }
        Ok(0)
    }

    /// Takes in what the simulated world has done since the last turn.
    fn look_outside(&mut self, context: &mut Context<'_>) -> Outcome<()> {
        let (kernel, env) = (&self.kernel, &self.kernel.env);
        kernel.waker.borrow_mut().clone_from(context.waker());
        let now = env.now().as_nanos();
        kernel.vdso.advance_to(now);
        kernel.disk.note_hold_up(self.due, now);
        (kernel.vdso).set_wall_offset((env.wall_clock().as_nanos() as u64).wrapping_sub(now));
        kernel.horizon.set(now + env.random_below(LONGEST_LEAD));
        kernel.sockets.borrow_mut().retain(|socket| {
            (socket.upgrade())
                .inspect(|it| it.refresh(kernel))
                .is_some()
        });
        kernel.disk.show_harm()?;
        let limit = kernel.machine.descriptor_limit();
        if std::mem::replace(&mut self.descriptor_limit, limit) != limit {
            (kernel.processes.borrow().iter()).for_each(|it| it.limit_descriptors(limit));
        }
        if (self.stop.take_if(|it| it.poll_unpin(context).is_ready())).is_some() {
            kernel.is_stopping.set(true);
            kernel.tell(Event::Remark("sends it SIGTERM".to_owned()));
            for process in &*kernel.processes.borrow() {
                process.leader.kill(libc::SIGTERM);
                process.note_signal(None);
            }
        }
        Ok(())
    }
}
