//! Runs tasks on madsim, kills and pauses them, and turns a panic or an endless loop into a halt.
//!
//! madsim picks the next task among those that can run. When none can, the last one to run moves
//! the clock on to the next [event](crate::events).

mod carrier;
mod wakeup;

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook},
    rc::Rc,
    sync::{
        Arc, Once,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use caplab_faults::Place;
use futures::future::LocalBoxFuture;
use slab::Slab;

use self::{
    carrier::{Carriers, Job},
    wakeup::{Runnable, Wakeup},
};
use crate::{Effort, Monitor, clock::Clock};

const MOST_TURNS_WITHOUT_REST: u32 = 1_000_000;

thread_local! {
    /// The scheduler of this thread's run.
    static SCHEDULER: RefCell<Option<Rc<Scheduler>>> = const { RefCell::new(None) };
}

/// In a simulation, the time since the load began and the name of the running process.
pub fn log_context() -> Option<(Duration, String)> {
    SCHEDULER.with_borrow(|scheduler| {
        let scheduler = scheduler.as_ref()?;
        Some((
            Duration::from_nanos(scheduler.monitor.now()),
            scheduler.running_name(),
        ))
    })
}

/// Tasks that are paused and killed together: those of one life of a process.
#[derive(Default)]
pub(crate) struct Group {
    /// `None` is the testbed.
    owner: Option<Place>,
    is_paused: Cell<bool>,
    is_killed: Cell<bool>,
}

impl Group {
    pub(crate) fn of(owner: Place) -> Rc<Self> {
        let owner = Some(owner);
        Rc::new(Self {
            owner,
            ..Self::default()
        })
    }

    /// A killed task is dropped a little later, and its destructors must do nothing.
    #[inline]
    pub(crate) fn is_alive(&self) -> bool {
        !self.is_killed.get()
    }
}

struct Task {
    scheduler: Rc<Scheduler>,
    group: Rc<Group>,
    future: Option<LocalBoxFuture<'static, ()>>,
    wakeup: Arc<Wakeup>,
    waker: Waker,
    /// Its place among the scheduler's `tasks`.
    key: usize,
}

impl Job for Task {
    fn poll(&mut self, executor: &Context<'_>) -> Poll<()> {
        let (scheduler, group, future) = (&self.scheduler, &self.group, &mut self.future);
        let poll = |context: &mut Context<'_>| {
            let outcome = match future.as_mut().filter(|_| group.is_alive()) {
                Some(_) if group.is_paused.get() => Poll::Pending,
                Some(future) => future.as_mut().poll(context),
                None => Poll::Ready(()),
            };
            outcome.map(|()| *future = None)
        };
        std::task::ready!(scheduler.run(group.owner, (&self.wakeup, &self.waker), executor, poll));
        // One that has panicked is still there, and may wake others as it goes.
        self.future = None;
        scheduler.tasks.borrow_mut().remove(self.key);
        scheduler.rest();
        Poll::Ready(())
    }
}

pub(crate) struct Scheduler {
    clock: Rc<Clock>,
    monitor: Rc<Monitor>,
    /// Whose turn it is. `None` is the testbed's.
    running: Cell<Option<Place>>,
    runnable: Runnable,
    tasks: RefCell<Slab<(Rc<Group>, Waker)>>,
    carriers: Rc<Carriers<Task>>,
    /// The run is over, and its tasks are being dropped.
    is_over: Cell<bool>,
    turns_without_rest: Cell<u32>,
    /// Shared with the thread that waits for this one.
    turns: Arc<AtomicU64>,
    last_panic: Cell<Option<String>>,
}

impl Scheduler {
    pub(crate) fn install(
        clock: Rc<Clock>,
        monitor: Rc<Monitor>,
        turns: Arc<AtomicU64>,
    ) -> Rc<Self> {
        keep_panics_quiet();
        let scheduler = Rc::new(Self {
            clock,
            monitor,
            running: Cell::new(None),
            runnable: Runnable::default(),
            tasks: RefCell::default(),
            carriers: Carriers::new(),
            is_over: Cell::new(false),
            turns_without_rest: Cell::new(0),
            turns,
            last_panic: Cell::new(None),
        });
        SCHEDULER.set(Some(scheduler.clone()));
        scheduler
    }

    /// Drops every task, since a finished madsim runtime leaks those that are left.
    pub(crate) async fn uninstall(&self) {
        self.is_over.set(true);
        for (_, (group, waker)) in self.tasks.borrow().iter() {
            group.is_killed.set(true);
            waker.wake_by_ref();
        }
        self.carriers.dismiss().await;
        SCHEDULER.set(None);
    }

    pub(crate) fn effort(&self) -> Effort {
        (self.clock.effort).with_turns(self.turns.load(Ordering::Relaxed))
    }

    fn running_name(&self) -> String {
        let name = |place| self.monitor.topology().name(place);
        self.running
            .get()
            .map_or_else(|| "testbed".to_owned(), name)
    }

    pub(crate) fn kill(&self, group: &Rc<Group>) {
        group.is_killed.set(true);
        self.wake_all(group);
    }

    pub(crate) fn pause(&self, group: &Rc<Group>, is_paused: bool) {
        if group.is_paused.replace(is_paused) && !is_paused {
            self.wake_all(group);
        }
    }

    fn wake_all(&self, group: &Rc<Group>) {
        let tasks = self.tasks.borrow();
        let members = tasks.iter().filter(|(_, it)| Rc::ptr_eq(&it.0, group));
        members.for_each(|(_, it)| it.1.wake_by_ref());
    }

    pub(crate) fn spawn(self: &Rc<Self>, group: &Rc<Group>, task: LocalBoxFuture<'static, ()>) {
        if !group.is_alive() || self.is_over.get() {
            return;
        }
        let wakeup = Wakeup::new(&self.runnable);
        let waker = Waker::from(wakeup.clone());
        let key = (self.tasks.borrow_mut()).insert((group.clone(), waker.clone()));
        self.carriers.start(Task {
            scheduler: self.clone(),
            group: group.clone(),
            future: Some(task),
            wakeup,
            waker,
            key,
        });
    }

    /// Runs the testbed's first task, at whose end time stops. `None` if that halted the run.
    pub(crate) async fn run_main<T>(
        &self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        let wakeup = Wakeup::new(&self.runnable);
        let waker = Waker::from(wakeup.clone());
        poll_fn(|context| self.run(None, (&wakeup, &waker), context, &mut poll)).await
    }

    /// Serves a task that madsim has picked. `None` means that it has halted the run.
    fn run<T>(
        &self,
        owner: Option<Place>,
        (wakeup, waker): (&Wakeup, &Waker),
        executor: &Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        self.clock.catch_up();
        loop {
            wakeup.begin_turn(executor.waker());
            if let Poll::Ready(output) = self.turn(owner, || poll(&mut Context::from_waker(waker)))
            {
                wakeup.finish();
                return Poll::Ready(output);
            }
            // If the next event is this task's alone, madsim would have nothing to pick from.
            if !(self.rest() && wakeup.is_alone()) {
                wakeup.end_turn();
                return Poll::Pending;
            }
        }
    }

    /// Moves the clock on until some task can run. Gives whether none could.
    fn rest(&self) -> bool {
        let mut has_rested = false;
        while self.runnable.is_empty() && !self.is_over.get() && self.clock.skip_to_next_event() {
            self.turns_without_rest.set(0);
            has_rested = true;
        }
        has_rested
    }

    fn turn<T>(&self, owner: Option<Place>, poll: impl FnOnce() -> Poll<T>) -> Poll<Option<T>> {
        self.running.set(owner);
        self.turns
            .store(self.turns.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        self.clock.begin_turn();
        self.turns_without_rest.update(|turns| turns + 1);
        let trouble = if self.turns_without_rest.get() > MOST_TURNS_WITHOUT_REST {
            self.turns_without_rest.set(0);
            "spins: it keeps running while time stands still".to_owned()
        } else {
            match catch_unwind(AssertUnwindSafe(poll)) {
                Ok(outcome) => return outcome.map(Some),
                Err(_) => self
                    .last_panic
                    .take()
                    .unwrap_or_else(|| "panicked".to_owned()),
            }
        };
        self.monitor
            .halt(format!("{} {trouble}", self.running_name()));
        Poll::Ready(None)
    }
}

/// A simulated panic belongs in the run's result, not on standard error.
fn keep_panics_quiet() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = take_hook();
        set_hook(Box::new(move |panic| {
            let Some(scheduler) = SCHEDULER.try_with(|it| it.borrow().clone()).ok().flatten()
            else {
                return usual(panic);
            };
            let location = panic
                .location()
                .map_or(String::new(), |it| format!(" at {it}"));
            let message = panic.payload_as_str().unwrap_or("no message");
            scheduler
                .last_panic
                .set(Some(format!("panicked{location}: {message}")));
            if std::env::var_os("RUST_BACKTRACE").is_some_and(|it| it != "0") {
                usual(panic);
            }
        }));
    });
}
