//! One replica's log: a journal whose records are batches as they were sent, and a ledger of them.
//!
//! A record's tag is the high watermark when it was appended, so the watermark needs no file of its
//! own. The file `start` stands for the batches that retention has dropped.

mod ledger;
mod producers;
mod steps;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    rc::Rc,
};

use bytes::Bytes;
use caplab_env::Instruments;
use caplab_journal::{Event, LogState, Options, Record};
use caplab_kafka::batch::{Batch, Header};

pub(crate) use self::ledger::{Ledger, Start};
use crate::{
    cluster::{Epoch, Key},
    config::{Config, Flush},
    instruments::{COMMITTED_CUT, HEAD_DROPPED, STARTED_OVER, TAIL_CUT},
    reports::Report,
};

pub(crate) const START: &str = "start";
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const MAX_CACHE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub(crate) options: Options,
    pub(crate) index_bytes: u64,
    watermark_batches: u64,
}

impl Sizing {
    /// For one of a broker's `logs`.
    pub(crate) fn new(config: &Config, logs: usize) -> Self {
        let mut options = Options::default();
        (options.sync, options.lazy) = (config.flush == Flush::EveryBatch, true);
        options.cache_bytes = (config.sizes.cache_bytes / logs.max(1)).min(MAX_CACHE_BYTES);
        Self {
            options,
            index_bytes: config.sizes.index_bytes,
            watermark_batches: config.sizes.watermark_batches.max(1),
        }
        .with_segments_of(config.sizes.segment_bytes)
    }

    pub(crate) fn with_segments_of(mut self, bytes: u64) -> Self {
        self.options.segment_bytes = bytes.min(MAX_SEGMENT_BYTES);
        self
    }
}

/// A log may lack batches that it once stored.
struct Damage {
    /// The file at fault.
    path: PathBuf,
    /// Of the last batch that could be read.
    epoch: Epoch,
    /// Whether the files have been made to agree with what could be read.
    is_trimmed: bool,
}

/// The logs that have queued work for the disk. A broker may have too many to ask each.
pub(crate) type Agenda = Rc<RefCell<Vec<Key>>>;

/// What was read from a log's directory.
pub(crate) struct Recovered {
    pub(crate) journal: LogState,
    pub(crate) ledger: Ledger,
    /// The file at fault, if the log may lack batches that it once stored.
    pub(crate) damaged: Option<PathBuf>,
}

pub(crate) struct Log {
    instruments: Instruments,
    key: Key,
    journal: LogState,
    ledger: Ledger,
    sizing: Sizing,
    /// From this epoch on, batches' headers tell the truth about their times.
    checked_from: Epoch,
    damage: Option<Damage>,
    start_path: PathBuf,
    agenda: Agenda,
    /// The indexes that reads were asked for.
    loading: Vec<u64>,
    /// The first index and the batches of the read that has just ended.
    loaded: (u64, Vec<Record>),
    /// The save that completes the emptying of the log, until it is done.
    emptying: Option<caplab_journal::Ticket>,
}

/// The time of a batch's latest record. One without timestamps counts as made at `now_ms`.
pub(crate) fn newest(batch: &[u8], checked_from: Epoch, now_ms: i64) -> i64 {
    let newest = Batch::parse(batch).and_then(|batch| match batch.header() {
        header if header.leader_epoch() >= checked_from => Ok(header.max_timestamp()),
        _ => batch.newest_timestamp(),
    });
    newest.ok().filter(|it| *it >= 0).unwrap_or(now_ms)
}

impl Log {
    /// Call [`trim`](Self::trim) before changing it.
    pub(crate) fn new(
        (key, directory): (Key, &Path),
        Recovered {
            journal,
            ledger,
            damaged,
        }: Recovered,
        sizing: Sizing,
        checked_from: Epoch,
        instruments: Instruments,
    ) -> Self {
        let damage = damaged.map(|path| Damage {
            path,
            epoch: ledger.end().epoch,
            is_trimmed: false,
        });
        instruments.state(|| ledger.report(key));
        let log = Self {
            instruments,
            key,
            journal,
            ledger,
            sizing,
            checked_from,
            damage,
            start_path: directory.join(START),
            agenda: Agenda::default(),
            loading: Vec::new(),
            loaded: (0, Vec::new()),
            emptying: None,
        };
        log.tell(|title, end| format!("recovered {title}, which ends at {end}"));
        log
    }

    pub(crate) fn set_agenda(&mut self, agenda: Agenda) {
        self.agenda = agenda;
    }

    /// Puts the log on the agenda.
    fn note_work(&self) {
        let mut agenda = self.agenda.borrow_mut();
        if agenda.last() != Some(&self.key) {
            agenda.push(self.key);
        }
    }

    /// For its files to work on.
    pub(crate) fn journal(&mut self) -> &mut LogState {
        &mut self.journal
    }

    /// Hears that all of its queued work is durable, and that no event will tell of that.
    pub(crate) fn mark_flushed(&mut self) {
        self.emptying = None;
    }

    /// Takes what its files have finished, and gives whether that was a read.
    pub(crate) fn handle(&mut self, event: Event) -> bool {
        match event {
            Event::Read { first, records, .. } => {
                self.loading.retain(|it| *it != first);
                self.loaded = (first, records);
                return true;
            }
            Event::Done { ticket } => _ = self.emptying.take_if(|it| *it == ticket),
            _ => {}
        }
        false
    }

    /// Lets go of the batches of the last read, once all who waited for them have looked.
    pub(crate) fn forget_read(&mut self) {
        self.loaded.1 = Vec::new();
    }

    /// The file at fault, while the log lacks batches that it once stored.
    pub(crate) fn damage(&self) -> Option<&Path> {
        self.damage.as_ref().map(|it| &*it.path)
    }

    /// Whether the batches before any damage can be used, which needs the log's start.
    pub(crate) fn keeps_a_prefix(&self) -> bool {
        self.journal.last_index() == self.ledger.end().index
    }

    /// Lets a damaged log go on from what could be read. The journal keeps the rest aside.
    pub(crate) fn trim(&mut self) {
        let Some(damage) = self.damage.as_mut().filter(|it| !it.is_trimmed) else {
            return;
        };
        damage.is_trimmed = true;
        if self.keeps_a_prefix() {
            self.save_start();
        } else {
            self.start_over(self.ledger.checkpoint());
        }
    }

    /// Ends the damage of a log that is in sync. What was kept aside is deleted, unless the election
    /// of `unclean_epoch` may have left it the only copy of some records.
    pub(crate) fn end_damage(&mut self, unclean_epoch: Epoch) {
        self.trim();
        match self.damage.take() {
            Some(it) if unclean_epoch > it.epoch => self.journal.mark_unrepairable(),
            Some(_) => self.journal.mark_repaired(),
            None => return,
        }
        self.note_work();
    }

    /// The time of the latest record in one of its batches.
    pub(crate) fn newest(&self, batch: &[u8], now_ms: i64) -> i64 {
        newest(batch, self.checked_from, now_ms)
    }

    pub(crate) fn resize(&mut self, sizing: Sizing) {
        self.journal.set_options(sizing.options);
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The last batch that may be acknowledged.
    pub(crate) fn stored(&self) -> u64 {
        match self.sizing.options.sync {
            true => self.journal.durable(),
            false => self.journal.written(),
        }
    }

    pub(crate) fn unwritten_bytes(&self) -> usize {
        self.journal.unwritten_bytes()
    }

    /// Whether all that the ledger shows is stored.
    pub(crate) fn is_stored(&self) -> bool {
        self.emptying.is_none() && self.stored() == self.ledger.end().index
    }

    /// Adds a batch that parses and is stamped, and gives its index.
    pub(crate) fn append(&mut self, batch: Bytes, now_ms: i64) -> u64 {
        self.instruments.state(|| Report::Appends {
            key: self.key,
            after: self.ledger.end().position(),
            batch: batch.clone(),
        });
        self.ledger.append(&batch, self.newest(&batch, now_ms));
        self.tell_append(&batch);
        self.note_work();
        let committed = self.ledger.committed().index;
        let watermark = committed - committed % self.sizing.watermark_batches;
        self.journal.append(Record::new(watermark, batch))
    }

    pub(crate) fn commit(&mut self, index: u64) {
        self.ledger.commit(index);
    }

    /// Call it before the batches after `index` are given up. Their files are kept aside if they
    /// may be the only copy of committed records, as when the election of `unclean_epoch` lost them.
    pub(crate) fn spare_after(&mut self, index: u64, unclean_epoch: Epoch) {
        let earlier = self.ledger.end_of(unclean_epoch - 1);
        let last = (self.ledger.committed().index).max(earlier.map_or(0, |it| it.index));
        if last > index.max(self.ledger.start().index) {
            let directory = self.directory();
            tracing::warn!("{directory}: keeping aside records that the leader lacks");
            self.journal.spare_segments();
        }
    }

    /// Cuts the batches after `index`, and perhaps more if some of them are committed.
    pub(crate) fn cut_after(&mut self, index: u64) {
        if index >= self.ledger.end().index {
            return;
        }
        if index < self.ledger.committed().index {
            tracing::warn!("{}: cutting committed records", self.directory());
            self.instruments.probe(&COMMITTED_CUT);
        }
        if index < self.ledger.start().index {
            return self.start_over(Start::default());
        }
        self.instruments.probe(&TAIL_CUT);
        self.ledger.cut_after(index);
        self.journal.truncate_after(self.ledger.end().index);
        self.report_cut();
        self.tell(|title, end| format!("cut {title} back to {end}"));
        self.note_work();
    }

    /// Empties the log, which then goes on from `start`. A crash half-way shows as damage.
    pub(crate) fn start_over(&mut self, start: Start) {
        self.instruments.probe(&STARTED_OVER);
        self.journal.reset(start.mark.index);
        self.ledger = Ledger::new(start, self.sizing.index_bytes);
        self.emptying = Some(self.save_start());
        self.report_cut();
        self.tell(|title, end| format!("emptied {title}, to go on from {end}"));
    }

    fn report_cut(&self) {
        let (key, index) = (self.key, self.ledger.end().index);
        self.instruments.state(|| Report::Cuts { key, index });
        self.instruments.state(|| self.ledger.report(key));
    }

    /// Drops committed batches up to about `index`, and never more.
    pub(crate) fn drop_through(&mut self, index: u64) {
        if index > self.ledger.start().index && self.ledger.drop_through(index) {
            self.instruments.probe(&HEAD_DROPPED);
            let (key, index) = (self.key, self.ledger.start().index);
            self.instruments.state(|| Report::Drops { key, index });
            self.save_start();
            self.journal.drop_before(self.ledger.start().index + 1);
        }
    }

    /// Queues a sync of all that is there, which then also comes before any later change.
    pub(crate) fn sync(&mut self) {
        self.journal.barrier();
        self.note_work();
    }

    fn save_start(&mut self) -> caplab_journal::Ticket {
        let content = postcard::to_stdvec(&self.ledger.checkpoint()).expect("a start serialises");
        self.note_work();
        self.journal.save(&self.start_path, content.into())
    }

    pub(crate) fn directory(&self) -> std::path::Display<'_> {
        (self.start_path.parent().unwrap_or(&self.start_path)).display()
    }

    /// The batch at `index`, if it is in memory. Otherwise [`load`](Self::load) it.
    pub(crate) fn batch(&self, index: u64) -> Option<&Bytes> {
        let (first, records) = &self.loaded;
        let loaded = || records.get(usize::try_from(index.checked_sub(*first)?).ok()?);
        Some(&self.journal.get(index).or_else(loaded)?.body)
    }

    /// Starts to read about `bytes` from `index` on. They stay in memory until
    /// [`forget_read`](Self::forget_read).
    pub(crate) fn load(&mut self, index: u64, bytes: usize) {
        if !self.loading.contains(&index) {
            self.loading.push(index);
            let skipped = self.sizing.index_bytes as usize;
            self.journal.read(index, bytes.saturating_add(skipped));
            self.note_work();
        }
    }

    /// The index of the batch with `offset` if that is in memory, or else of one not far before.
    pub(crate) fn seek(&self, offset: i64) -> u64 {
        let earliest = self.ledger.seek(offset);
        let (mut low, mut high) = (earliest, self.ledger.end().index + 1);
        while low < high {
            let middle = low.midpoint(high);
            let header = (self.journal.get(middle)).and_then(|it| Header::parse(&it.body).ok());
            match header {
                Some(it) if it.base_offset() > offset => high = middle,
                Some(it) if it.next_offset() > offset => return middle,
                _ => low = middle + 1,
            }
        }
        earliest
    }
}
