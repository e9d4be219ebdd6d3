//! A task's waker. It stands before madsim's, to count the tasks that can run.
//!
//! A waker must be fit to share among threads, but a run has only one. So plain loads and stores do.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

const WAITING: u8 = 0;
/// It is in madsim's queue.
const QUEUED: u8 = 1;
const RUNNING: u8 = 2;
/// It was woken during its turn, and madsim has not been told.
const WOKEN: u8 = 3;
const FINISHED: u8 = 4;

/// How many tasks are queued or woken.
#[derive(Clone, Default)]
pub(super) struct Runnable(Arc<AtomicUsize>);

impl Runnable {
    pub(super) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

pub(super) struct Wakeup {
    state: AtomicU8,
    executor: OnceLock<Waker>,
    runnable: Runnable,
}

impl Wakeup {
    /// That of a task which madsim is about to queue.
    pub(super) fn new(runnable: &Runnable) -> Arc<Self> {
        let wakeup = Arc::new(Self {
            state: AtomicU8::new(WAITING),
            executor: OnceLock::new(),
            runnable: runnable.clone(),
        });
        wakeup.enter(QUEUED);
        wakeup
    }

    #[inline]
    fn enter(&self, state: u8) {
        let can_run = |state| usize::from(matches!(state, QUEUED | WOKEN));
        let count = self.runnable.0.load(Relaxed) + can_run(state);
        (self.runnable.0).store(count - can_run(self.state.load(Relaxed)), Relaxed);
        self.state.store(state, Relaxed);
    }

    #[inline]
    pub(super) fn begin_turn(&self, executor: &Waker) {
        self.executor.get_or_init(|| executor.clone());
        self.enter(RUNNING);
    }

    /// Whether it has been woken since its turn began, and no other task can run.
    #[inline]
    pub(super) fn is_alone(&self) -> bool {
        self.state.load(Relaxed) == WOKEN && self.runnable.0.load(Relaxed) == 1
    }

    #[inline]
    pub(super) fn end_turn(&self) {
        match self.state.load(Relaxed) {
            WOKEN => self.queue(),
            _ => self.enter(WAITING),
        }
    }

    pub(super) fn finish(&self) {
        self.enter(FINISHED);
    }

    #[inline]
    fn queue(&self) {
        self.enter(QUEUED);
        self.executor
            .get()
            .expect("it has had a turn")
            .wake_by_ref();
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match self.state.load(Relaxed) {
            WAITING => self.queue(),
            RUNNING => self.enter(WOKEN),
            _ => {}
        }
    }
}
