//! One replica's log: a journal whose records are batches as they were sent, and a ledger of them.
//!
//! A record's tag is the high watermark when it was appended, so the watermark needs no file of its
//! own. The file `start` stands for the batches that retention has dropped.

mod ledger;
mod producers;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use caplab_env::Env;
use caplab_journal::{
    Error, Event, Journal, Options, Record,
    files::{self, Stored},
};
use caplab_kafka::batch::{Batch, Header};

pub use self::ledger::Position;
pub(crate) use self::ledger::{Ledger, Start};
use crate::{
    Config, Flush,
    cluster::{Epoch, Key},
    instruments::{COMMITTED_CUT, HEAD_DROPPED, STARTED_OVER, TAIL_CUT},
    reports::Report,
};

const START: &str = "start";
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const MAX_CACHE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    options: Options,
    index_bytes: u64,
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

pub(crate) struct Log {
    env: Env,
    key: Key,
    journal: Journal,
    ledger: Ledger,
    sizing: Sizing,
    /// From this epoch on, batches' headers tell the truth about their times.
    checked_from: Epoch,
    damage: Option<Damage>,
    start_path: PathBuf,
    /// Tells the owner that there is work to poll for.
    waker: Waker,
    /// The indexes that reads were asked for.
    loading: Vec<u64>,
    /// The first index and the batches of the read that has just ended.
    loaded: (u64, Vec<Record>),
    /// The save that completes the emptying of the log, until it is done.
    emptying: Option<caplab_journal::Ticket>,
}

pub(crate) fn wall_millis(env: &Env) -> i64 {
    env.wall_clock().as_millis() as i64
}

/// The time of a batch's latest record. One without timestamps counts as made at `now_ms`.
fn newest(batch: &[u8], checked_from: Epoch, now_ms: i64) -> i64 {
    let newest = Batch::parse(batch).and_then(|batch| match batch.header() {
        header if header.leader_epoch() >= checked_from => Ok(header.max_timestamp()),
        _ => batch.newest_timestamp(),
    });
    newest.ok().filter(|it| *it >= 0).unwrap_or(now_ms)
}

impl Log {
    /// `must_exist` if the log was in use before. Call [`trim`](Self::trim) before changing it.
    pub(crate) async fn open(
        env: &Env,
        key: Key,
        directory: &Path,
        sizing: Sizing,
        checked_from: Epoch,
        must_exist: bool,
    ) -> Result<Self, Error> {
        let start_path = directory.join(START);
        let start = match files::read(env, &start_path).await? {
            Stored::Missing => Some(Start::default()),
            Stored::Intact(bytes) => postcard::from_bytes(&bytes).ok(),
            Stored::Damaged => None,
        };
        let has_start = start.is_some();
        let mut ledger = Ledger::new(start.unwrap_or_default(), sizing.index_bytes);
        let now_ms = wall_millis(env);
        let visit = |index, record: &Record| {
            if index == ledger.end().index + 1 && Header::parse(&record.body).is_ok() {
                ledger.commit(record.tag);
                ledger.append(&record.body, newest(&record.body, checked_from, now_ms));
            }
        };
        let (journal, recovery) = Journal::open(env, directory, sizing.options, visit).await?;
        let is_whole = has_start && journal.last_index() == ledger.end().index;
        let at_fault = match recovery.damage {
            Some(damage) => Some(damage.path),
            None if must_exist && recovery.fresh => Some(directory.to_owned()),
            None => (!is_whole).then(|| start_path.clone()),
        };
        let damage = at_fault.map(|path| Damage {
            path,
            epoch: ledger.end().epoch,
            is_trimmed: false,
        });
        let (end, is_whole) = (ledger.end().position(), must_exist && damage.is_none());
        (env.instruments()).state(|| Report::Opens { key, end, is_whole });
        env.instruments().state(|| ledger.report(key));
        Ok(Self {
            env: env.clone(),
            key,
            journal,
            ledger,
            sizing,
            checked_from,
            damage,
            start_path,
            waker: Waker::noop().clone(),
            loading: Vec::new(),
            loaded: (0, Vec::new()),
            emptying: None,
        })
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
        self.waker.wake_by_ref();
    }

    /// The time of the latest record in one of its batches.
    pub(crate) fn newest(&self, batch: &[u8]) -> i64 {
        newest(batch, self.checked_from, wall_millis(&self.env))
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Error> {
        self.journal.flush().await?;
        // A flush takes the event that would have told of this.
        self.emptying = None;
        Ok(())
    }

    pub(crate) fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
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
    pub(crate) fn append(&mut self, batch: Bytes) -> u64 {
        self.env.instruments().state(|| Report::Appends {
            key: self.key,
            after: self.ledger.end().position(),
            batch: batch.clone(),
        });
        self.ledger.append(&batch, self.newest(&batch));
        self.waker.wake_by_ref();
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
            self.env.instruments().probe(&COMMITTED_CUT);
        }
        if index < self.ledger.start().index {
            return self.start_over(Start::default());
        }
        self.env.instruments().probe(&TAIL_CUT);
        self.ledger.cut_after(index);
        self.journal.truncate_after(self.ledger.end().index);
        self.report_cut();
        self.waker.wake_by_ref();
    }

    /// Empties the log, which then goes on from `start`. A crash half-way shows as damage.
    pub(crate) fn start_over(&mut self, start: Start) {
        self.env.instruments().probe(&STARTED_OVER);
        self.journal.reset(start.mark.index);
        self.ledger = Ledger::new(start, self.sizing.index_bytes);
        self.emptying = Some(self.save_start());
        self.report_cut();
    }

    fn report_cut(&self) {
        let (key, index) = (self.key, self.ledger.end().index);
        self.env.instruments().state(|| Report::Cuts { key, index });
        self.env.instruments().state(|| self.ledger.report(key));
    }

    /// Drops committed batches up to about `index`, and never more.
    pub(crate) fn drop_through(&mut self, index: u64) {
        if index > self.ledger.start().index && self.ledger.drop_through(index) {
            self.env.instruments().probe(&HEAD_DROPPED);
            let (key, index) = (self.key, self.ledger.start().index);
            (self.env.instruments()).state(|| Report::Drops { key, index });
            self.save_start();
            self.journal.drop_before(self.ledger.start().index + 1);
        }
    }

    /// Queues a sync of all that is there, which then also comes before any later change.
    pub(crate) fn sync(&mut self) {
        self.journal.barrier();
        self.waker.wake_by_ref();
    }

    fn save_start(&mut self) -> caplab_journal::Ticket {
        let content = postcard::to_stdvec(&self.ledger.checkpoint()).expect("a start serialises");
        self.waker.wake_by_ref();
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

    /// Starts to read about `bytes` from `index` on. They stay in memory from the end of one poll
    /// to the next.
    pub(crate) fn load(&mut self, index: u64, bytes: usize) {
        if !self.loading.contains(&index) {
            self.loading.push(index);
            let skipped = self.sizing.index_bytes as usize;
            self.journal.read(index, bytes.saturating_add(skipped));
            self.waker.wake_by_ref();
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

    /// Does queued work. Ready when something has ended, with whether that was a read.
    pub(crate) fn poll(&mut self) -> Poll<Result<bool, Error>> {
        self.loaded.1 = Vec::new();
        let event = self.journal.poll(&mut Context::from_waker(&self.waker));
        event.map_ok(|event| match event {
            Event::Read { first, records, .. } => {
                self.loading.retain(|it| *it != first);
                self.loaded = (first, records);
                true
            }
            Event::Done { ticket } => {
                self.emptying.take_if(|it| *it == ticket);
                false
            }
            _ => false,
        })
    }
}
