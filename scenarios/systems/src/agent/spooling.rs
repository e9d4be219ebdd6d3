//! `spooled-first`: a line is acknowledged only once a spool would keep it through a power loss, or,
//! if it is stored on failure, once a collector has it.
//!
//! End-to-end, an event also leaves only from there, and a spool's bookmark, which holds the place in
//! a followed file, is exactly behind its last event. A file's line is read only once it is durable,
//! and no identity is given to two lines.

use std::{collections::BTreeMap, path::Path};

use caplab_agent::{
    Batch, EventId, Reliability,
    reports::{Report, Spooled, Step},
};
use caplab_core::Change;
use caplab_faults::Kind;

use super::{
    number_in,
    numbers::{EventMap, NumberSet},
    spools::{News, Node, first_of},
};

#[derive(Clone, Default)]
pub(super) struct Spooling {
    /// The numbers that may be acknowledged.
    safe: NumberSet,
    /// The numbers that are known to be durable in a followed file.
    logged: NumberSet,
    /// The number that has left under each identity.
    named: EventMap<Option<u64>>,
    /// For each origin of end-to-end events, how many of them have been durable in its spool.
    spooled: BTreeMap<u64, u64>,
}

impl Spooling {
    pub(super) fn note_logged(&mut self, number: u64) {
        self.logged.insert(number);
    }

    pub(super) fn judge_acknowledgement(&mut self, host: usize, number: u64) -> Result<(), String> {
        match self.safe.remove(number) {
            true => Ok(()),
            false => Err(format!(
                "agent-{host} acknowledged {number} before it was safe."
            )),
        }
    }

    pub(super) fn see(
        &mut self,
        change: &Change<Report>,
        node: &Node,
        step: &Step,
        news: &News,
    ) -> Result<(), String> {
        let outcome = match step {
            Step::Accepted(batch) if node.is_trusted_with(batch) => {
                self.safe.extend(numbers(batch));
                Ok(())
            }
            _ if node.is_collector => Ok(()),
            Step::Accepted(batch) if node.follows_a_file => self.judge_read(change, batch),
            Step::Opened | Step::Synced | Step::Stopped => self.judge_records(news),
            Step::Sending(batches) => batches.iter().try_for_each(|it| self.judge_sending(it)),
            Step::Accepted(_) | Step::Sent(_) => Ok(()),
        };
        outcome.map_err(|flaw| format!("{node} {flaw}."))
    }

    fn judge_records(&mut self, news: &News) -> Result<(), String> {
        for Spooled { batch, next, .. } in &news.records {
            self.safe.extend(batch.iter().flat_map(numbers));
            let batch = batch
                .as_ref()
                .filter(|it| it.reliability() == Reliability::EndToEnd);
            for EventId { origin, sequence } in
                batch.into_iter().flat_map(Batch::events).map(|it| it.id)
            {
                let count = self.spooled.entry(origin).or_default();
                if std::mem::replace(count, sequence + 1) != sequence || next.is_none() {
                    let id = EventId::new(origin, sequence);
                    return Err(format!(
                        "has spooled {id} out of turn, or without a bookmark"
                    ));
                }
            }
            if let Some(next) = next
                && let Some(&count) = self.spooled.get(&next.origin)
                && count != next.sequence
            {
                return Err(format!(
                    "has saved its place at {next}, with {count} of that origin's events spooled"
                ));
            }
        }
        Ok(())
    }

    fn judge_sending(&mut self, batch: &Batch) -> Result<(), String> {
        for event in batch.events() {
            let number = number_in(event.body);
            if self
                .named
                .insert(event.id, number)
                .is_some_and(|it| it != number)
            {
                return Err(format!(
                    "sends another line as {} than it did before",
                    event.id
                ));
            }
        }
        let is_spooled = |id: &EventId| self.spooled.get(&id.origin) > Some(&id.sequence);
        match first_of(batch).filter(|it| !is_spooled(it)) {
            Some(id) if batch.reliability() == Reliability::EndToEnd => {
                Err(format!("sends {id}, which its spool would not keep"))
            }
            _ => Ok(()),
        }
    }

    fn judge_read(&mut self, change: &Change<Report>, batch: &Batch) -> Result<(), String> {
        // After the writer's sync has failed, no other sync makes its lines durable.
        let has_failed = || (change.faults().iter()).any(|it| it.fault.kind() == Kind::DiskError);
        let (disk, folder) = (change.disk(change.host), format!("/logs-{}", change.host));
        for number in numbers(batch).filter(|it| !self.logged.contains(*it)) {
            let mut files = (disk.list(&folder).into_iter())
                .filter_map(|name| disk.read(Path::new(&folder).join(name)));
            let has_it = |text: Vec<u8>| {
                (text.split(|it| *it == b'\n')).any(|line| number_in(line) == Some(number))
            };
            if !has_failed() && !files.any(has_it) {
                return Err(format!(
                    "has read {number} from a file, from which a power loss would take it"
                ));
            }
        }
        Ok(())
    }
}

fn numbers(batch: &Batch) -> impl Iterator<Item = u64> {
    batch.events().filter_map(|it| number_in(it.body))
}
