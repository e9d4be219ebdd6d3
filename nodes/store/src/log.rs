//! A journal whose records carry their epoch, and come in units of work.

use bytes::Bytes;
use caplab_journal::{Journal, Record, Ticket};

use crate::lineage::Lineage;

/// What a record is. Its tag holds this in two bits, under the epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The application's, and the last of its unit.
    Closing = 0,
    /// The application's, with more of its unit to come.
    Continued = 1,
    /// A master's first record, which is empty.
    Accession = 2,
}

impl Kind {
    pub(crate) fn record(self, epoch: u64, body: Bytes) -> Record {
        Record::new(epoch << 2 | self as u64, body)
    }

    pub(crate) fn of(record: &Record) -> Self {
        match record.tag & 3 {
            0 => Self::Closing,
            1 => Self::Continued,
            _ => Self::Accession,
        }
    }
}

/// The epoch of the master that wrote `record`.
pub(crate) fn epoch_of(record: &Record) -> u64 {
    record.tag >> 2
}

/// What is known of a log without reading it.
#[derive(Default)]
pub(crate) struct Outline {
    pub(crate) lineage: Lineage,
    /// The end of the last whole unit.
    pub(crate) sealed: u64,
}

impl Outline {
    pub(crate) fn note(&mut self, index: u64, record: &Record) {
        self.lineage.note(index, epoch_of(record));
        if Kind::of(record) != Kind::Continued {
            self.sealed = self.sealed.max(index);
        }
    }
}

pub(crate) struct Log {
    pub(crate) journal: Journal,
    pub(crate) outline: Outline,
}

impl Log {
    pub(crate) fn last(&self) -> u64 {
        self.journal.last_index()
    }

    /// The epoch and the index of its last record, by which logs are ranked.
    pub(crate) fn reach(&self) -> (u64, u64) {
        (self.outline.lineage.last_epoch(), self.last())
    }

    /// Asks for the records from `index` on. A read of one that is gone would be repeated for ever.
    pub(crate) fn read(&mut self, index: u64, max_bytes: usize) -> Ticket {
        let kept = self.journal.first_index()..=self.last();
        assert!(
            kept.contains(&index),
            "record {index} is needed, but the journal has {kept:?}"
        );
        self.journal.read(index, max_bytes)
    }

    pub(crate) fn append(&mut self, record: Record) -> u64 {
        self.outline.note(self.last() + 1, &record);
        self.journal.append(record)
    }

    /// Cuts what follows `index`, which ends a unit. Says whether there was anything.
    pub(crate) fn truncate_after(&mut self, index: u64) -> bool {
        let longer = self.last() > index;
        if longer {
            self.journal.truncate_after(index);
            self.outline.lineage.truncate_after(index);
            self.outline.sealed = index;
        }
        longer
    }

    /// Empties the log, so that its next record is `index + 1`.
    pub(crate) fn reset(&mut self, index: u64) {
        self.journal.reset(index);
        self.journal.mark_repaired();
        self.outline = Outline::default();
    }
}
