//! `seq-kv`: all requests have one order, which keeps that of each sender but not that of time.
//!
//! A request is tried on a random recent version of the store, no older than the last that its
//! sender used. If it changes nothing there, it has taken place there. That goes for a read, for a
//! refused `cas` and for a write of the value that the key had. Any other is made on the newest.

use std::collections::{BTreeMap, VecDeque};

use caplab_env::Env;
use serde_json::Value;

use super::store::{Command, Full, Json, Store};

/// How many versions a request may lag behind the newest.
const LONGEST_LAG: usize = 31;

#[derive(Default)]
pub(super) struct Sequential {
    newest: Store,
    version: u64,
    /// For each recent version, the key that it may have changed and the value before. Newest first.
    undo: VecDeque<(Json, Option<Json>)>,
    /// The version that each sender used last.
    senders: BTreeMap<String, u64>,
}

impl Sequential {
    pub(super) fn apply(
        &mut self,
        env: &Env,
        sender: &str,
        command: &Command,
    ) -> Result<Value, Full> {
        let used = self.senders.entry(sender.to_owned()).or_default();
        let lag = env.random_below((self.version - *used).min(LONGEST_LAG as u64) + 1);
        let newest = self.newest.get(&command.key);
        let undone = (self.undo.iter().take(lag as usize)).rfind(|it| it.0 == command.key);
        let held = undone.map_or(newest, |it| it.1.as_ref());
        let (reply, written) = command.outcome(held);
        if written.is_none() || written == held {
            *used = self.version - lag;
            return Ok(reply);
        }
        self.undo.push_front((command.key.clone(), newest.cloned()));
        self.undo.truncate(LONGEST_LAG);
        self.version += 1;
        *used = self.version;
        self.newest.apply(command)
    }
}
