//! A partition's follower: it fetches from the leader, and makes its own log agree with the answers.

use std::time::Duration;

use caplab_env::{Backoff, Instant, Instruments};
use caplab_kafka::batch::Batch;

use super::{leader, message::Verdict};
use crate::{
    cluster::{BrokerId, Partition},
    instruments::DEPOSED,
    log::Log,
};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));

pub(crate) struct Follower {
    pub(super) leader: BrokerId,
    /// The number of the fetch that is unanswered, and when it left.
    pub(super) asked: Option<(u64, Instant)>,
    pub(super) retry_at: Instant,
    backoff: Backoff,
    /// Whether it has committed records that the leader should have, and lacks.
    pub(crate) has_more: bool,
}

impl Follower {
    pub(super) fn new(leader: BrokerId) -> Self {
        Self {
            leader,
            asked: None,
            retry_at: Instant::ZERO,
            backoff: BACKOFF,
            has_more: false,
        }
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        (self.asked, self.retry_at) = (None, now + self.backoff.next_pause());
    }

    pub(super) fn take_answer(
        &mut self,
        verdict: Verdict,
        (log, state): (&mut Log, &Partition),
        (now, wall_millis): (Instant, i64),
        instruments: &Instruments,
    ) {
        match verdict {
            Verdict::Batches {
                batches,
                start,
                committed,
            } => {
                for batch in batches {
                    if let Err(error) = Batch::parse(&batch).and_then(Batch::verify_checksum) {
                        tracing::warn!("broker {} sent a bad batch: {error}", self.leader);
                        return self.back_off(now);
                    }
                    // Before each append, since a batch stores the watermark of its time.
                    log.commit(committed);
                    log.append(batch, wall_millis);
                }
                log.commit(committed);
                log.drop_through(start);
            }
            Verdict::Diverged(theirs) => {
                let shared = leader::common_prefix(log.ledger(), theirs);
                let committed = log.ledger().committed();
                // The leader has lost data without noticing, as when it is restored from a backup.
                if shared < committed.index && committed.epoch >= state.unclean_epoch {
                    let (directory, leader) = (log.directory(), self.leader);
                    tracing::warn!("{directory}: deposing {leader}, which lacks committed records");
                    instruments.probe(&DEPOSED);
                    self.has_more = true;
                } else {
                    log.spare_after(shared, state.unclean_epoch);
                    log.cut_after(shared);
                }
            }
            Verdict::StartOver(start) => {
                // Otherwise the leader had these records, and retention has dropped them.
                if log.ledger().end().epoch < state.unclean_epoch {
                    log.spare_after(0, state.unclean_epoch);
                }
                log.start_over(start);
            }
            Verdict::Refused => return self.back_off(now),
        }
        self.backoff.reset();
    }
}
