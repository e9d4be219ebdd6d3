//! Work that no client asks for: expiring messages that nobody reads, and compacting the journal.
//!
//! The store can delete only the front of its journal, so one forgotten message would keep all that came
//! after it. Such stragglers are read back and written again at the end, a window's worth at a time.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::rc::Rc;

use super::dispatch::Sources;
use super::{Exchange, Verdict};
use crate::ledger::Ledger;
use crate::probes;
use crate::record::{self, Location, Record, RecordError};
use crate::reports::Report;

#[derive(Default)]
pub(super) struct Compaction {
    /// The ledger's volume at the last search for stragglers.
    searched_at: u64,
    waiting: VecDeque<(Rc<str>, Location)>,
    /// The mailboxes and ids whose body is being read from each location.
    reading: BTreeMap<Location, Vec<(Rc<str>, Location)>>,
    /// The count of records after which the last batch has committed.
    batch_ends: u64,
}

impl Exchange {
    pub(crate) fn expire(&mut self, ledger: &Ledger, wall_millis: u64) {
        self.instruments.state(|| Report::Clock(wall_millis));
        let mut expired = Vec::new();
        for (name, feed) in self.feeds.iter_mut().filter(|(_, feed)| feed.may_expire) {
            feed.may_expire = false;
            feed.ready.retain(|slot| match slot.facts(name, ledger) {
                Some(facts) if facts.expired(wall_millis) => {
                    expired.push((name.clone(), slot.clone()));
                    false
                }
                facts => {
                    feed.may_expire |= facts.is_some_and(|facts| facts.expired(u64::MAX));
                    true
                }
            });
        }
        for (name, slot) in expired {
            self.dispose(&name, &slot, Verdict::Expired);
        }
        self.seal_own();
    }

    pub(super) fn compact(&mut self, sources: &mut Sources<'_>) -> Result<(), RecordError> {
        let (ledger, slack, state) = (
            sources.ledger,
            self.limits.compaction_bytes,
            &mut self.compaction,
        );
        if !state.reading.is_empty() || self.applied < state.batch_ends {
            return Ok(());
        }
        if state.waiting.is_empty() && ledger.volume() - state.searched_at >= slack / 2 {
            state.searched_at = ledger.volume();
            state.waiting = ledger
                .stragglers(slack)
                .map(|(name, entry)| (name.clone(), entry.id))
                .collect();
        }
        let mut batch_bytes = 0;
        while batch_bytes < self.limits.window_bytes
            && let Some((mailbox, id)) = self.compaction.waiting.pop_front()
        {
            let Some(entry) = ledger.entry(&mailbox, id) else {
                continue;
            };
            batch_bytes += entry.size as usize;
            self.compaction
                .reading
                .entry(entry.location)
                .or_default()
                .push((mailbox, id));
            if let Some(message) = self.fetch(entry.location, None, sources)? {
                self.relocate(entry.location, &message);
            }
        }
        Ok(())
    }

    pub(super) fn relocate(&mut self, location: Location, message: &[u8]) {
        for (mailbox, id) in self
            .compaction
            .reading
            .remove(&location)
            .unwrap_or_default()
        {
            self.instruments.probe(&probes::RELOCATION);
            self.log(record::encode(
                &Record::Relocate {
                    mailbox: &mailbox,
                    id,
                },
                message,
            ));
            self.compaction.batch_ends = self.logged;
        }
    }

    /// Ends the broker's own records. Each stands alone, so however many there are, no unit is too large.
    pub(super) fn seal_own(&mut self) {
        self.log_removals();
        self.unit_lengths
            .extend(std::iter::repeat_n(1, take(&mut self.unit).records));
    }
}
