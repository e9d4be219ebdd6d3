//! What is known of a log without reading it: a sparse index, its epochs and its producers.
//!
//! Batches are numbered from 1, and replicas speak of those indexes. A [`Mark`] is the state of the
//! log after one of them. There is a mark for each uncommitted batch, and one for every so many
//! bytes of the committed.

use std::collections::VecDeque;

use caplab_kafka::batch::{HEADER_SIZE, Header};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::producers::{Producers, Receipt};
use crate::{
    cluster::{Epoch, Key, Position},
    reports::Report,
};

/// The log up to and with one batch. Stored in postcard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) index: u64,
    pub(crate) epoch: Epoch,
    /// Of the record that comes next.
    pub(crate) offset: i64,
    pub(crate) bytes: u64,
    pub(crate) digest: u64,
    /// The latest timestamp since the mark before.
    newest: i64,
}

impl Mark {
    pub(crate) fn position(&self) -> Position {
        let (epoch, index) = (self.epoch, self.index);
        Position { epoch, index }
    }
}

/// All that is kept of the batches that were dropped. Stored in postcard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) mark: Mark,
    producers: Producers,
}

pub(crate) struct Ledger {
    spacing: u64,
    /// From the start up to the committed batch, which has a mark only by chance.
    marks: VecDeque<Mark>,
    committed: Mark,
    tail: VecDeque<Mark>,
    /// The last batch of each epoch but the latest.
    epoch_ends: Vec<Mark>,
    pub(crate) producers: Producers,
}

impl Ledger {
    pub(crate) fn new(start: Start, spacing: u64) -> Self {
        Self {
            spacing,
            marks: [start.mark].into(),
            committed: start.mark,
            tail: VecDeque::new(),
            epoch_ends: Vec::new(),
            producers: start.producers,
        }
    }

    /// The last batch that was dropped.
    pub(crate) fn start(&self) -> &Mark {
        &self.marks[0]
    }

    /// The high watermark.
    pub(crate) fn committed(&self) -> &Mark {
        &self.committed
    }

    pub(crate) fn end(&self) -> &Mark {
        self.tail.back().unwrap_or(&self.committed)
    }

    /// Notes a batch that parses, with the time of its `newest` record.
    pub(crate) fn append(&mut self, batch: &[u8], newest: i64) {
        let header = Header::parse(batch).expect("batches are checked before they are appended");
        let before = *self.end();
        if header.leader_epoch() != before.epoch {
            self.epoch_ends.push(before);
        }
        let index = before.index + 1;
        self.tail.push_back(Mark {
            index,
            epoch: header.leader_epoch(),
            offset: header.next_offset(),
            bytes: before.bytes + batch.len() as u64,
            // The header holds the checksum of the rest.
            digest: xxh3_64_with_seed(&batch[..HEADER_SIZE], before.digest),
            newest,
        });
        if let Some(first) = header.sequence() {
            let receipt = Receipt::new(index, header.base_offset(), first, header.record_count());
            (self.producers).record(first.producer_id, receipt, self.committed.index);
        }
    }

    /// Raises the high watermark to `index`, or to the end if that comes first.
    pub(crate) fn commit(&mut self, index: u64) {
        while let Some(mut mark) = self.tail.pop_front_if(|it| it.index <= index) {
            let marked = self.marks[self.marks.len() - 1];
            if self.committed.index > marked.index {
                mark.newest = mark.newest.max(self.committed.newest);
            }
            self.committed = mark;
            if mark.bytes - marked.bytes >= self.spacing {
                self.marks.push_back(mark);
            }
        }
    }

    /// Forgets the batches after `index`, which must not lie before the start. Among committed
    /// batches it goes back to a mark.
    pub(crate) fn cut_after(&mut self, index: u64) {
        if index < self.committed.index {
            (self.marks).truncate(self.marks.partition_point(|it| it.index <= index));
            self.committed = self.marks[self.marks.len() - 1];
        }
        self.tail.retain(|it| it.index <= index);
        let end = self.end().index;
        self.epoch_ends.retain(|it| it.index < end);
        self.producers.cut_after(end);
    }

    /// Forgets committed batches up to `index`, as far as there is a mark. Gives whether it did.
    pub(crate) fn drop_through(&mut self, index: u64) -> bool {
        let marked = self.marks[self.marks.len() - 1].index;
        if index >= self.committed.index && self.committed.index > marked {
            self.marks.push_back(self.committed);
        }
        let passed = self.marks.partition_point(|it| it.index <= index);
        if passed > 1 {
            self.marks.drain(..passed - 1);
            let start = self.start().index;
            self.epoch_ends.retain(|it| it.index >= start);
        }
        passed > 1
    }

    pub(crate) fn report(&self, key: Key) -> Report {
        Report::Recalls {
            key,
            start: self.start().index,
            end: self.end().position(),
            epoch_ends: self.epoch_ends.iter().map(Mark::position).collect(),
            producers: self.producers.latest(),
        }
    }

    /// What a log needs to go on from this one's start.
    pub(crate) fn checkpoint(&self) -> Start {
        let (mark, mut producers) = (*self.start(), self.producers.clone());
        producers.cut_after(mark.index);
        Start { mark, producers }
    }

    /// The last batch of `epoch`, or of the latest epoch before it. `None` if that was dropped.
    pub(crate) fn end_of(&self, epoch: Epoch) -> Option<&Mark> {
        let mut ends = self.epoch_ends.iter().chain([self.end()]);
        ends.rfind(|it| it.epoch <= epoch)
    }

    /// The epoch of the record at `offset`, or the latest if there is none yet.
    pub(crate) fn epoch_at(&self, offset: i64) -> Epoch {
        let ended = self.epoch_ends.iter().find(|it| it.offset > offset);
        ended.unwrap_or(self.end()).epoch
    }

    /// The index of a batch that is not far before the one with `offset`, or is that one.
    pub(crate) fn seek(&self, offset: i64) -> u64 {
        if offset >= self.committed.offset {
            let passed = self.tail.partition_point(|it| it.offset <= offset);
            return self.committed.index + passed as u64 + 1;
        }
        let passed = self.marks.partition_point(|it| it.offset <= offset);
        self.marks[passed.saturating_sub(1)].index + 1
    }

    /// The last mark before which every record is older than `timestamp`.
    pub(crate) fn older_than(&self, timestamp: i64) -> &Mark {
        let later = self.marks.iter().skip(1).chain([&self.committed]);
        let older = later.take_while(|it| it.newest < timestamp);
        older.last().unwrap_or(self.start())
    }

    /// The last mark after which at least `bytes` are committed.
    pub(crate) fn leaving(&self, bytes: u64) -> &Mark {
        let enough = |it: &Mark| self.committed.bytes - it.bytes >= bytes;
        &self.marks[self.marks.partition_point(enough).saturating_sub(1)]
    }
}
