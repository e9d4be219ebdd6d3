//! Tells when the master's disk is nearly full.
//!
//! A store whose disk fills must stop. Consuming needs space too, for acknowledgements and a checkpoint,
//! so a broker that took messages to the last byte could never give any back.

use std::task::{Context, Poll};
use std::time::Duration;

use caplab_env::{Env, Instant, Io};

use crate::config::Config;
use crate::ledger::Ledger;

/// Free space is looked up this often, and whenever a sixteenth of it has been written.
const PERIOD: Duration = Duration::from_secs(2);
/// Covers what may already be on its way to the disk.
const SMALLEST_RESERVE: u64 = 8 << 20;

#[derive(Default)]
pub(crate) struct SpaceWatch {
    lookup: Option<Io<u64>>,
    due: Instant,
    due_at_volume: u64,
}

impl SpaceWatch {
    /// When the next lookup is due, unless one is under way.
    pub(crate) fn deadline(&self) -> Instant {
        self.lookup.as_ref().map_or(self.due, |_| Instant::NEVER)
    }

    /// Whether space is short, each time that is found out.
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        env: &Env,
        config: &Config,
        now: Instant,
        ledger: &Ledger,
    ) -> Option<bool> {
        if self.lookup.is_none() && (self.due <= now || self.due_at_volume < ledger.volume()) {
            self.lookup = Some(env.disk().free_bytes(&config.store.directory));
        }
        let Poll::Ready(free) = self.lookup.as_mut()?.as_mut().poll(context) else {
            return None;
        };
        let free = free.unwrap_or(u64::MAX);
        (self.lookup, self.due, self.due_at_volume) =
            (None, now + PERIOD, ledger.volume() + free / 16);
        Some(
            free < (ledger.backlog() / 3)
                .max(SMALLEST_RESERVE)
                .min(config.limits.disk_reserve_bytes),
        )
    }
}
