//! What a server tells the story of a simulated run.

use bytes::Bytes;
use caplab_env::Step;

use super::{Memory, Replica};
use crate::{
    summary,
    wire::{SessionId, Zxid},
};

impl Replica {
    /// Tells a step, in a clause that `text` makes of the last zxid in the log.
    pub(super) fn tell(&self, text: impl FnOnce(&str) -> String) {
        self.instruments.step(|| {
            let end = format!("{:#x}", self.log.last_zxid());
            Step::new(text(&end)).ending_at(end)
        });
    }

    pub(super) fn tell_start(&self) {
        let standing = match self.epochs.memory {
            Memory::Intact => "as a voter",
            Memory::Lost | Memory::Blank => "without a vote",
        };
        self.tell(|end| format!("recovered a log that ends at {end}, and started {standing}"));
    }

    pub(super) fn tell_append(&self, zxid: Zxid, body: &Bytes) {
        (self.instruments).step(|| Step::logged(format!("{zxid:#x}"), summary::transaction(body)));
    }

    pub(super) fn tell_heartbeat(&self, sessions: &[SessionId]) {
        if !sessions.is_empty() {
            self.instruments.step(|| {
                let names = Vec::from_iter(sessions.iter().map(|it| format!("«session {it:#x}»")))
                    .join(", ");
                Step::routine(format!(
                    "heard from a follower that these were alive: {names}"
                ))
            });
        }
    }

    pub(super) fn tell_snapshot(&self, through: Zxid) {
        (self.instruments)
            .step(|| Step::routine(format!("took a snapshot through «{through:#x}»")));
    }
}
