//! True time, and each host's distorted view of it. Times are in nanoseconds.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use caplab_env::{Instant, backend::Alarm};
use madsim::time::TimeHandle;

pub(crate) use crate::events::NEVER;
use crate::{Effort, events::Events};

/// How long after its event a task runs. Or else one that sleeps a nanosecond at a time would crawl.
const WAKING: u64 = 50;

/// A task that reads the clock this often without yielding is in an endless loop.
const MOST_READINGS_IN_A_TURN: u32 = 50_000_000;

pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(NEVER)
}

/// madsim's clock, and the events that wait for it.
pub(crate) struct Clock {
    handle: TimeHandle,
    /// Time stands still during a task's turn, so it is read from madsim once a turn.
    now: Cell<u64>,
    readings: Cell<u32>,
    events: RefCell<Events>,
    pub(crate) effort: Counters,
}

/// An [`Effort`] that is being counted.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) polls: Cell<u64>,
    pub(crate) disk_operations: Cell<u64>,
}

impl Counters {
    #[inline]
    pub(crate) fn count_poll(&self) {
        self.polls.update(|it| it + 1);
    }

    pub(crate) fn with_turns(&self, turns: u64) -> Effort {
        Effort {
            turns,
            polls: self.polls.get(),
            disk_operations: self.disk_operations.get(),
        }
    }
}

impl Clock {
    pub(crate) fn new() -> Self {
        let handle = TimeHandle::current();
        Self {
            now: Cell::new(nanos(handle.elapsed())),
            readings: Cell::new(0),
            events: RefCell::default(),
            effort: Counters::default(),
            handle,
        }
    }

    /// Catches up with madsim, which charges each turn 50 to 100 ns, and wakes those who are due.
    pub(crate) fn catch_up(&self) {
        self.now.set(nanos(self.handle.elapsed()));
        self.wake_due();
    }

    /// Moves on to the next event and wakes its waiter. False if there is none.
    pub(crate) fn skip_to_next_event(&self) -> bool {
        let Some(time) = self.events.borrow_mut().wake_next(NEVER) else {
            return false;
        };
        let step = time.saturating_sub(self.now.get()).saturating_add(WAKING);
        self.handle.advance(Duration::from_nanos(step));
        self.now.update(|it| it.saturating_add(step));
        self.wake_due();
        true
    }

    #[inline]
    fn wake_due(&self) {
        let (mut events, now) = (self.events.borrow_mut(), self.now.get());
        while events.has_any_by(now) && events.wake_next(now).is_some() {}
    }

    pub(crate) fn begin_turn(&self) {
        self.readings.set(0);
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        let readings = self.readings.replace(self.readings.get().wrapping_add(1));
        assert!(
            readings != MOST_READINGS_IN_A_TURN,
            "it loops without ever yielding"
        );
        self.now.get()
    }

    pub(crate) async fn until(self: &Rc<Self>, time: u64) {
        let mut sleeper = Sleeper::default();
        poll_fn(|context| sleeper.poll_until(self, context, time)).await;
    }
}

/// A waiting task's place among the events. Dropping it cancels what was due.
#[derive(Default)]
pub(crate) struct Sleeper(Option<(Rc<Clock>, usize)>);

impl Sleeper {
    #[inline]
    pub(crate) fn set_waker(&mut self, clock: &Rc<Clock>, waker: &Waker) {
        let mut events = clock.events.borrow_mut();
        match &self.0 {
            Some((_, key)) => events.waker(*key).clone_from(waker),
            None => self.0 = Some((clock.clone(), events.add(waker.clone()))),
        }
    }

    /// Ready from `time` on. Otherwise the task is woken then, and not when it asked before.
    #[inline]
    pub(crate) fn poll_until(
        &mut self,
        clock: &Rc<Clock>,
        context: &Context<'_>,
        time: u64,
    ) -> Poll<()> {
        clock.effort.count_poll();
        if clock.now() >= time {
            return Poll::Ready(());
        }
        self.set_waker(clock, context.waker());
        if let Some((_, key)) = self.0 {
            clock.events.borrow_mut().set_due(key, time);
        }
        Poll::Pending
    }

    /// Sees that the task is woken at `time` or before.
    #[inline]
    pub(crate) fn wake_by(&mut self, time: u64) {
        if let Some((clock, key)) = self.0.as_ref().filter(|_| time != NEVER) {
            let mut events = clock.events.borrow_mut();
            let due = events.due(*key).min(time);
            events.set_due(*key, due);
        }
    }

    /// Wakes the task now, and forgets it.
    #[inline]
    pub(crate) fn wake(&mut self) {
        if let Some(waker) = self.take_waker() {
            waker.wake();
        }
    }

    #[inline]
    fn take_waker(&mut self) -> Option<Waker> {
        let (clock, key) = self.0.take()?;
        Some(clock.events.borrow_mut().remove(key))
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.take_waker();
    }
}

/// The start of 2026, where every wall clock begins.
const WALL_CLOCK_START: Duration = Duration::from_secs(1_767_225_600);
const MILLION: i64 = 1_000_000;

/// One host's clocks. Both drift; only the wall clock steps.
pub(crate) struct HostClock {
    clock: Rc<Clock>,
    /// The monotonic reading at time 0. It differs between hosts, as uptime does.
    uptime: u64,
    /// The true time and the reading at the last change of drift.
    anchor: Cell<(u64, u64)>,
    drift_per_million: Cell<i64>,
    step: Cell<i64>,
}

impl HostClock {
    pub(crate) fn new(clock: Rc<Clock>, uptime: u64) -> Self {
        Self {
            clock,
            uptime,
            anchor: Cell::new((0, uptime)),
            drift_per_million: Cell::new(0),
            step: Cell::new(0),
        }
    }

    /// Overlapping drifts add up, but never stop the clock.
    fn rate(&self) -> u128 {
        (MILLION + self.drift_per_million.get()).max(MILLION / 100) as u128
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        let (then, reading) = self.anchor.get();
        let passed = self.clock.now() - then;
        match self.drift_per_million.get() {
            0 => reading + passed,
            _ => reading + (u128::from(passed) * self.rate() / MILLION as u128) as u64,
        }
    }

    pub(crate) fn wall_clock(&self) -> Duration {
        let unstepped = nanos(WALL_CLOCK_START) + (self.now() - self.uptime);
        Duration::from_nanos(unstepped.saturating_add_signed(self.step.get()))
    }

    /// The true time in which this clock advances by `span`.
    fn true_span(&self, span: u64) -> u64 {
        match self.drift_per_million.get() {
            0 => span,
            _ => u64::try_from((u128::from(span) * MILLION as u128).div_ceil(self.rate()))
                .unwrap_or(NEVER),
        }
    }

    /// Adds a step and a drift; their negatives undo them.
    pub(crate) fn skew(&self, step: i64, drift: f64) {
        self.anchor.set((self.clock.now(), self.now()));
        self.step.update(|it| it.wrapping_add(step));
        self.drift_per_million
            .update(|it| it + (drift * MILLION as f64) as i64);
    }
}

pub(crate) struct HostAlarm {
    clock: Rc<HostClock>,
    sleeper: Sleeper,
}

impl HostAlarm {
    pub(crate) fn new(clock: Rc<HostClock>) -> Self {
        let sleeper = Sleeper::default();
        Self { clock, sleeper }
    }
}

impl Alarm for HostAlarm {
    fn poll_until(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let left = deadline.as_nanos().saturating_sub(self.clock.now());
        let truth = &self.clock.clock;
        let due = truth.now().saturating_add(self.clock.true_span(left));
        self.sleeper.poll_until(truth, context, due)
    }
}
