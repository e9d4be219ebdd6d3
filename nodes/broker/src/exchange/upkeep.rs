//! Work that no client asks for: expiring messages that nobody reads, and compacting the journal.
//!
//! The store can delete only the front of its journal, so one forgotten message would keep all that came
//! after it. Such stragglers are read back and written again at the end, a window's worth at a time.

use super::Exchange;
use super::dispatch::Sources;
use crate::delivery::Verdict;
use crate::ledger::Ledger;
use crate::probes;
use crate::record::{self, Location, Record, RecordError};
use crate::reports::Report;

impl Exchange {
    pub(crate) fn expire(&mut self, ledger: &Ledger, wall_millis: u64) {
        self.instruments.state(|| Report::Clock(wall_millis));
        let mut expired = Vec::new();
        for (name, feed) in self
            .feeds
            .all
            .iter_mut()
            .filter(|(_, feed)| feed.may_expire)
        {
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
        self.units.end_own();
    }

    pub(super) fn compact(&mut self, sources: &mut Sources<'_>) -> Result<(), RecordError> {
        let (ledger, slack, state) = (
            sources.ledger,
            self.limits.compaction_bytes,
            &mut self.compaction,
        );
        if !state.reading.is_empty() || self.units.applied < state.batch_ends {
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
            self.units.log(record::encode(
                &Record::Relocate {
                    mailbox: &mailbox,
                    id,
                },
                message,
            ));
            self.compaction.batch_ends = self.units.logged;
        }
    }
}
