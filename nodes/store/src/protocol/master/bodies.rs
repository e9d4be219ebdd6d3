//! Reads old records back for the application.
//!
//! A backlog is drained in order, so each read takes a batch. The last few batches are kept, one
//! for each of a few queues that drain at different places.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use caplab_journal::{Record, Ticket};

use crate::{application::Event, protocol::replica::Replica};

const BATCHES_KEPT: usize = 16;

#[derive(Default)]
pub(crate) struct Bodies {
    wanted: BTreeSet<u64>,
    reading: Option<Ticket>,
    /// Each with its first index, newest first.
    batches: VecDeque<(u64, Vec<Record>)>,
}

impl Bodies {
    pub(crate) fn read(&mut self, index: u64, replica: &mut Replica) -> Option<Bytes> {
        let journal = &replica.log.journal;
        let mut batches = self.batches.iter();
        let found = journal.get(index).or_else(|| {
            batches.find_map(|(first, records)| records.get(index.checked_sub(*first)? as usize))
        });
        if let Some(record) = found {
            return Some(record.body.clone());
        }
        self.wanted.insert(index);
        self.read_next(replica);
        None
    }

    pub(crate) fn oldest_wanted(&self) -> Option<u64> {
        self.wanted.first().copied()
    }

    fn read_next(&mut self, replica: &mut Replica) {
        if let (None, Some(index)) = (self.reading, self.oldest_wanted()) {
            self.reading = Some(replica.log.read(index, replica.sizes.read_bytes()));
        }
    }

    /// Takes the result of a read, if it was the application's.
    pub(crate) fn take_read(
        &mut self,
        ticket: Ticket,
        first: u64,
        records: Vec<Record>,
        replica: &mut Replica,
        events: &mut VecDeque<Event>,
    ) {
        if self.reading.take_if(|it| *it == ticket).is_none() {
            return;
        }
        for (index, record) in (first..).zip(&records) {
            if self.wanted.remove(&index) {
                let record = record.body.clone();
                events.push_back(Event::Read { index, record });
            }
        }
        // One long record must not multiply what is kept.
        let bytes: usize = records.iter().map(Record::size).sum();
        if bytes <= 2 * replica.sizes.read_bytes() {
            self.batches.truncate(BATCHES_KEPT - 1);
            self.batches.push_front((first, records));
        }
        self.read_next(replica);
    }
}
