//! The settings that say how long a system waits.

use std::time::Duration;

/// A setting that makes a server or a client wait. The runner allows for it in recovery, and
/// refuses it if it is too short to work.
///
/// ```
/// # use std::time::Duration;
/// # use caplab_core::Timeout;
/// // A failover waits for two leases at most, and a lease is renewed in four steps.
/// let lease = Timeout::new("`pair.lease`", Duration::from_secs(30)).waits(2).spans(4);
/// ```
#[derive(Clone, Debug)]
pub struct Timeout {
    pub(crate) name: &'static str,
    pub(crate) length: Duration,
    pub(crate) waits: u32,
    pub(crate) steps: u32,
    /// How many round trips between regions must fit into it. There is one in each step at least.
    pub(crate) round_trips: u32,
    /// Another setting that it must outlast, besides its steps.
    pub(crate) inner: Option<(&'static str, Duration)>,
}

impl Timeout {
    /// `name` is what a refusal calls it: its dotted keys, each in backquotes.
    pub fn new(name: &'static str, length: Duration) -> Self {
        Self {
            name,
            length,
            waits: 1,
            steps: 0,
            round_trips: 0,
            inner: None,
        }
    }

    /// One recovery may have to wait for it so many times. The default is once.
    #[must_use]
    pub fn waits(self, waits: u32) -> Self {
        Self { waits, ..self }
    }

    /// So many steps must fit into it. A step is a round trip between two hosts and a disk sync.
    #[must_use]
    pub fn spans(self, steps: u32) -> Self {
        Self { steps, ..self }
    }

    /// So many round trips between the two farthest regions must fit into it. The default is one
    /// for each step. Give more if the system allows one exchange only a fraction of this timeout.
    #[must_use]
    pub fn round_trips(self, round_trips: u32) -> Self {
        Self {
            round_trips,
            ..self
        }
    }

    /// The wait that the setting `name` causes must fit into it too.
    #[must_use]
    pub fn outlasts(self, name: &'static str, length: Duration) -> Self {
        let inner = Some((name, length));
        Self { inner, ..self }
    }
}
