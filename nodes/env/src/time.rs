//! Monotonic time and timers.

use std::{
    future::poll_fn,
    io,
    ops::{Add, AddAssign, Sub},
    task::{Context, Poll},
    time::Duration,
};

use crate::backend::Alarm;

/// A reading of one process's monotonic clock. Readings of different hosts cannot be compared:
/// their clocks drift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// Earlier than, or equal to, every reading.
    pub const ZERO: Self = Self(0);
    /// A deadline that never comes.
    pub const NEVER: Self = Self(u64::MAX);

    /// The reading `nanos` after the clock's origin.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock's origin.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Saturates at [`Instant::NEVER`].
    #[inline]
    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

impl AddAssign<Duration> for Instant {
    #[inline]
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// What [`Env::timeout`](crate::Env::timeout) gives when time runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out")]
pub struct TimedOut;

/// So that `env.timeout(limit, operation).await??` works.
impl From<TimedOut> for io::Error {
    fn from(timed_out: TimedOut) -> Self {
        Self::new(io::ErrorKind::TimedOut, timed_out)
    }
}

/// One task's alarm clock. Moving its deadline later costs nothing, so a driver keeps one and
/// polls it with its earliest deadline, instead of making a timeout per request.
pub struct Timer(pub(crate) Box<dyn Alarm>);

impl Timer {
    /// Ready once `deadline` has come. Otherwise the task is woken at `deadline` or before it.
    #[inline]
    pub fn poll_until(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if deadline == Instant::NEVER {
            return Poll::Pending;
        }
        self.0.poll_until(context, deadline)
    }

    /// Waits until `deadline`.
    pub async fn until(&mut self, deadline: Instant) {
        poll_fn(|context| self.poll_until(context, deadline)).await;
    }
}
