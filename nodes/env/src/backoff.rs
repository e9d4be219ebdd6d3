//! Exponential back-off.

use std::time::Duration;

/// Pauses that double with each failure in a row, up to a limit. It neither sleeps nor adds
/// jitter, so a state machine can hold one.
///
/// ```
/// # use std::time::Duration;
/// let mut backoff = caplab_env::Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
/// assert_eq!([(); 4].map(|()| backoff.next_pause().as_secs()), [1, 2, 4, 5]);
/// backoff.reset();
/// assert_eq!(backoff.next_pause().as_secs(), 1);
/// ```
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    /// Pauses from `first` up to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            failures: 0,
        }
    }

    /// Counts a failure, and gives the pause that follows it.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.pause(self.failures);
        self.failures = self.failures.saturating_add(1);
        pause
    }

    /// The first pause after so many `doublings`, for an owner that does its own counting.
    pub fn pause(&self, doublings: u32) -> Duration {
        let factor = 2u32.saturating_pow(doublings);
        self.first.saturating_mul(factor).min(self.longest)
    }

    /// How many failures there have been since the last [`reset`](Self::reset).
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Starts again from the first pause, after a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_of_failures_overflows() {
        let hour = Duration::from_secs(3_600);
        for first in [Duration::from_millis(1), Duration::MAX] {
            let pauses = [32, 64, u32::MAX].map(|it| Backoff::new(first, hour).pause(it));
            assert_eq!(pauses, [hour; 3]);
        }
    }
}
