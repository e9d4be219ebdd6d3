//! A journal whose records carry their epoch, and come in units of work.

use caplab_journal::{LogState, Record, Ticket};

use crate::{
    format::{Kind, epoch_of},
    lineage::Lineage,
};

/// What is known of a log without reading it.
#[derive(Default)]
pub(crate) struct Outline {
    pub(crate) lineage: Lineage,
    /// The end of the last whole unit.
    pub(crate) sealed: u64,
}

impl Outline {
    pub(crate) fn note(&mut self, index: u64, record: &Record) {
        self.lineage.note(index, epoch_of(record.tag));
        if Kind::of(record.tag) != Kind::Continued {
            self.sealed = self.sealed.max(index);
        }
    }
}

pub(crate) struct Log {
    pub(crate) journal: LogState,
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
