//! `lww-kv`: two replicas, of which a random one takes each request by itself.
//!
//! Some time after a write, they merge that key: the value with the later timestamp wins. Their
//! clocks differ a little, so that may not even be the later write.

use std::{collections::BTreeMap, time::Duration};

use caplab_env::{Env, Instant};
use serde_json::Value;

use super::store::{Command, Full, Json, Store};

/// How far the clock of each replica is ahead.
const SKEWS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(10)];
const LONGEST_DIVERGENCE_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct LastWriteWins {
    replicas: [Store; 2],
    /// The keys that have been written since their last merge.
    diverged: BTreeMap<Json, Divergence>,
}

struct Divergence {
    /// When the replicas merge. Nobody can tell before the key's next request, so it is done then.
    end: Instant,
    /// The latest timestamp, and the replica that has it.
    winner: (Instant, usize),
}

impl LastWriteWins {
    pub(super) fn apply(&mut self, env: &Env, command: &Command) -> Result<Value, Full> {
        let (key, now) = (&command.key, env.now());
        self.merge(key, now)?;
        let replica = env.random_below(2) as usize;
        let (reply, written) = command.outcome(self.replicas[replica].get(key));
        if let Some(value) = written {
            self.replicas[replica].put(key, value)?;
            let stamp = (now + SKEWS[replica], replica);
            let divergence = self
                .diverged
                .entry(key.clone())
                .or_insert_with(|| Divergence {
                    end: now + Duration::from_millis(env.random_below(LONGEST_DIVERGENCE_MS)),
                    winner: stamp,
                });
            divergence.winner = divergence.winner.max(stamp);
        }
        Ok(reply)
    }

    fn merge(&mut self, key: &Json, now: Instant) -> Result<(), Full> {
        let Some(divergence) = self.diverged.get(key).filter(|it| it.end <= now) else {
            return Ok(());
        };
        let (_, winner) = divergence.winner;
        self.diverged.remove(key);
        let value = self.replicas[winner].get(key).cloned();
        value.map_or(Ok(()), |it| self.replicas[1 - winner].put(key, &it))
    }
}
