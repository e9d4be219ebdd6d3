//! How a logical node is doing. It is judged from outside, so a node that hangs cannot hide it.

use std::{cell::Cell, fmt, io, rc::Rc, time::Duration};

use caplab_env::Instant;
use serde::{Deserialize, Serialize};

/// A logical node's health in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Its agent is up, and has not yet taken up its latest settings.
    #[default]
    Pending,
    /// It has nothing to do, or is getting it done.
    Running,
    /// Events are waiting, and none has been delivered for too long; or its disk hangs.
    Stuck,
    /// Its source or its disk fails, or a link leads out of what it may touch. It keeps trying.
    Failing,
    /// Its source has ended, and everything is delivered.
    Finished,
    /// An operator stopped it.
    Stopped,
    /// Its agent does not allow or understand its settings.
    Refused,
    /// Its agent has no session with the coordinator, and may or may not be running.
    Unreachable,
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stuck => "stuck",
            Self::Failing => "failing",
            Self::Finished => "finished",
            Self::Stopped => "stopped",
            Self::Refused => "refused",
            Self::Unreachable => "unreachable",
        })
    }
}

/// What an agent reports of one logical node. Counts are since the agent started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    /// Its health.
    pub state: State,
    /// Events taken from the source.
    pub accepted: u64,
    /// Those of them that were too long or not UTF-8.
    pub flawed: u64,
    /// Events that the sink took.
    pub delivered: u64,
    /// Best-effort events that were given up.
    pub dropped: u64,
    /// Events that wait in memory or in the spool.
    pub lag: u64,
    /// What a followed file held beyond the last read.
    pub unread_bytes: u64,
    /// For how many seconds events have waited with none delivered.
    pub stalled_s: u64,
    /// What is going wrong, or else the last sign that events may have been lost.
    pub error: Option<String>,
}

/// Since when the node has been opening its spool, or looking at a followed file. Either can hang
/// with no event waiting.
pub(crate) type DiskWait = Rc<Cell<Option<Instant>>>;

/// What a node notes as it works.
#[derive(Debug, Default)]
pub(crate) struct Health {
    pub(crate) counts: NodeStatus,
    /// Of the source or the disk.
    pub(crate) fault: Option<String>,
    pub(crate) source_ended: bool,
    pub(crate) disk_wait: DiskWait,
    /// The last sign that events may have been lost. It stays, since no later success undoes that.
    loss: Option<String>,
    sink_error: Option<io::Error>,
    stalled_since: Option<Instant>,
    last_waiting: Instant,
}

/// A failing node that gives its events up or back has no lag between them. Gaps shorter than
/// this do not end its stall.
const LULL: Duration = Duration::from_secs(5);

impl Health {
    pub(crate) fn set_lag(&mut self, lag: u64, now: Instant) {
        if self.is_idle(now) {
            (self.stalled_since, self.sink_error) = (None, None);
        }
        if lag > 0 {
            self.stalled_since.get_or_insert(now);
        }
        if lag > 0 || self.counts.lag > 0 {
            self.last_waiting = now;
        }
        self.counts.lag = lag;
    }

    pub(crate) fn delivered(&mut self, events: u64) {
        self.counts.delivered += events;
        (self.stalled_since, self.sink_error) = (None, None);
    }

    /// Gives whether this is news.
    pub(crate) fn sink_failed(&mut self, error: io::Error) -> bool {
        self.sink_error.replace(error).is_none()
    }

    pub(crate) fn may_have_lost(&mut self, cause: String) {
        tracing::error!("{cause}");
        self.loss = Some(cause);
    }

    pub(crate) fn status(&self, now: Instant, stuck_after: Duration) -> NodeStatus {
        let is_busy = !self.is_idle(now);
        let stalled = self
            .stalled_since
            .filter(|_| is_busy)
            .map_or(Duration::ZERO, |since| now - since);
        let stalled = stalled.max(
            self.disk_wait
                .get()
                .map_or(Duration::ZERO, |since| now - since),
        );
        let sink_error = self.sink_error.as_ref().filter(|_| is_busy);
        let is_out_of_bounds =
            sink_error.is_some_and(|it| it.kind() == io::ErrorKind::CrossesDevices);
        let state = match () {
            () if is_out_of_bounds => State::Failing,
            () if stalled >= stuck_after => State::Stuck,
            () if self.fault.is_some() => State::Failing,
            () if self.source_ended && self.counts.lag == 0 => State::Finished,
            () => State::Running,
        };
        NodeStatus {
            state,
            stalled_s: stalled.as_secs(),
            error: self
                .fault
                .clone()
                .or(sink_error.map(|it| format!("sink: {it}")))
                .or(self.loss.clone()),
            ..self.counts.clone()
        }
    }

    fn is_idle(&self, now: Instant) -> bool {
        self.counts.lag == 0 && now - self.last_waiting > LULL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Instant {
        Instant::ZERO + Duration::from_secs(second)
    }

    fn state(health: &Health, second: u64) -> State {
        health.status(at(second), Duration::from_secs(10)).state
    }

    #[test]
    fn only_waiting_without_delivery_is_stuck() {
        let mut health = Health::default();
        assert_eq!(state(&health, 100), State::Running);
        health.set_lag(5, at(100));
        assert_eq!(
            (state(&health, 109), state(&health, 110)),
            (State::Running, State::Stuck)
        );
        health.delivered(2);
        health.set_lag(3, at(111));
        assert_eq!(
            (state(&health, 120), state(&health, 121)),
            (State::Running, State::Stuck)
        );
    }

    #[test]
    fn a_disk_that_hangs_is_stuck_with_no_lag() {
        let health = Health::default();
        health.disk_wait.set(Some(at(100)));
        assert_eq!(
            (state(&health, 109), state(&health, 110)),
            (State::Running, State::Stuck)
        );
    }

    #[test]
    fn dropping_everything_is_stuck_until_nothing_more_comes() {
        let mut health = Health::default();
        for second in 100..=110 {
            health.set_lag(1, at(second));
            health.sink_failed(io::ErrorKind::ConnectionRefused.into());
            health.set_lag(0, at(second));
        }
        assert_eq!(
            (state(&health, 110), state(&health, 116)),
            (State::Stuck, State::Running)
        );
    }
}
