//! A logical node's disk: the events that it must not lose, and its place in its source.
//!
//! The spool is one journal, divided into *logs*. Events join the newest log until a closing marker
//! ends it, which happens when it is long enough or the sink wants it. A log is one write to the
//! sink, and is retired once the sink has taken it up to its marker.
//!
//! A record of events carries the bookmark that follows them, so a crash keeps both or neither.

mod rescue;

use std::{
    collections::VecDeque,
    path::Path,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use caplab_env::{Env, Instant, Step};
use caplab_journal::{Damage, Error, Event, Journal, Options, Record};
use serde::{Deserialize, Serialize};

use crate::{
    Batch, EventId,
    instruments::{LOG_LEFT_OPEN, UNCLOSED_LOG},
};

/// How much one write to a sink holds, give or take a batch.
pub(crate) const WRITE_BYTES: usize = 512 << 10;
/// What a record can cost on disk beyond its own size, when it has a write to itself.
const RECORD_OVERHEAD: u64 = 1 << 10;

/// Where a node takes up its source again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub(crate) next: EventId,
    /// The source's own account of its place.
    pub(crate) cursor: Option<Bytes>,
    /// The places in its last few other sources, for when it is changed back to one.
    pub(crate) earlier: Vec<Bytes>,
    /// No event from `next` on can have left, so those identities are free for any events.
    pub(crate) is_exact: bool,
}

/// A record of the journal. Its tag is the number of its log.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    Events(Batch, Option<Bookmark>),
    Close,
    /// Logs numbered below the tag are retired.
    Progress(Option<Bookmark>),
}

struct Log {
    number: u64,
    /// The indexes of its first and last records.
    first: u64,
    last: u64,
    events: u64,
    bytes: u64,
    is_closed: bool,
    opened: Instant,
}

/// The reading of the oldest log.
struct Loading {
    next: u64,
    is_asked: bool,
    batches: Vec<Batch>,
}

/// What the records add up to.
#[derive(Default)]
struct Ledger {
    logs: VecDeque<Log>,
    bookmark: Option<Bookmark>,
    events: u64,
    bytes: u64,
}

impl Ledger {
    /// For the story of a simulated run, at a start.
    fn describe(&self, directory: &Path) -> String {
        let (directory, events) = (directory.display(), self.events);
        let open = self.logs.iter().find(|it| !it.is_closed);
        let remark = open.map(|it| format!(". Its log {} had no closing marker", it.number));
        format!(
            "opened the spool in {directory}, with {events} to send{}",
            remark.unwrap_or_default()
        )
    }

    fn apply(&mut self, index: u64, number: u64, entry: &Entry, now: Instant) {
        if let Entry::Events(_, Some(bookmark)) | Entry::Progress(Some(bookmark)) = entry {
            self.bookmark = Some(bookmark.clone());
        }
        let (events, bytes) = match entry {
            Entry::Events(batch, _) => (batch.count(), batch.size() as u64 + RECORD_OVERHEAD),
            Entry::Close => (0, 0),
            Entry::Progress(_) => {
                while self.logs.front().is_some_and(|log| log.number < number) {
                    self.forget_oldest();
                }
                return;
            }
        };
        if self.logs.back().is_none_or(|log| log.number != number) {
            self.logs.push_back(Log {
                number,
                first: index,
                last: index,
                events: 0,
                bytes: 0,
                is_closed: false,
                opened: now,
            });
        }
        let log = self.logs.back_mut().expect("the log was just made");
        (log.last, log.is_closed) = (index, matches!(entry, Entry::Close));
        (log.events, log.bytes) = (log.events + events, log.bytes + bytes);
        (self.events, self.bytes) = (self.events + events, self.bytes + bytes);
    }

    fn forget_oldest(&mut self) -> Log {
        let log = self.logs.pop_front().expect("there is a log");
        (self.events, self.bytes) = (self.events - log.events, self.bytes - log.bytes);
        log
    }
}

pub(crate) struct Spool {
    env: Env,
    journal: Journal,
    ledger: Ledger,
    /// The number of the log that takes new events.
    writing: u64,
    loading: Option<Loading>,
    /// The size of the logs retired since progress was last noted.
    retired_bytes: u64,
    has_unnoted_progress: bool,
    /// What opening it found, until the owner takes it.
    pub(crate) damage: Option<Damage>,
}

impl Spool {
    pub(crate) async fn open(env: &Env, directory: &Path, limit: u64) -> Result<Self, Error> {
        let mut options = Options::default();
        options.segment_bytes = (limit / 8).clamp(16 << 10, 16 << 20);
        options.cache_bytes = (limit / 8).min(4 << 20) as usize;
        let (mut ledger, mut newest, mut held) = (Ledger::default(), 0, Vec::new());
        let replay = |index, record: &Record| {
            newest = record.tag.max(newest);
            if let Ok(entry) = postcard::from_bytes(&record.body) {
                ledger.apply(index, record.tag, &entry, Instant::ZERO);
                if let Entry::Events(batch, _) = &entry {
                    held.push(rescue::fingerprint(batch));
                }
            }
        };
        let (journal, recovery) = Journal::open(env, directory, options, replay).await?;
        let mut spool = Self {
            env: env.clone(),
            journal,
            ledger,
            writing: newest,
            loading: None,
            retired_bytes: 0,
            has_unnoted_progress: false,
            damage: None,
        };
        env.instruments()
            .step(|| Step::new(spool.ledger.describe(directory)));
        if !env.instruments().planted(&UNCLOSED_LOG) && spool.close_log() {
            env.instruments().probe(&LOG_LEFT_OPEN);
        }
        spool.writing += 1;
        if let Some(damage) = recovery.damage {
            spool.rescue(directory, held.into_iter().collect()).await?;
            spool.damage = Some(damage);
        }
        Ok(spool)
    }

    pub(crate) fn bookmark(&self) -> Option<&Bookmark> {
        self.ledger.bookmark.as_ref()
    }

    /// Moves the bookmark past events that need no keeping, as of the next note of progress.
    pub(crate) fn set_bookmark(&mut self, bookmark: Bookmark) {
        // Without a cursor there is nothing to take up again.
        self.has_unnoted_progress |= bookmark.cursor.is_some();
        self.ledger.bookmark = Some(bookmark);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ledger.logs.is_empty()
    }

    pub(crate) fn events(&self) -> u64 {
        self.ledger.events
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.ledger.bytes
    }

    pub(crate) fn is_behind_on_writes(&self) -> bool {
        self.journal.unwritten_bytes() > 2 * WRITE_BYTES
    }

    pub(crate) fn is_durable(&self, index: u64) -> bool {
        self.journal.durable() >= index
    }

    /// Logs `batch`, and gives the index that must be durable for it to be safe.
    pub(crate) fn append(&mut self, batch: Batch, bookmark: Option<Bookmark>) -> u64 {
        let is_full = |log: &Log| log.bytes >= WRITE_BYTES as u64;
        if self.ledger.logs.back().is_some_and(is_full) {
            self.close_log();
        }
        self.write(self.writing, &Entry::Events(batch, bookmark))
    }

    /// Logs a write that is already on its way to the sink, as one log. The spool must be empty.
    pub(crate) fn adopt(
        &mut self,
        batches: impl Iterator<Item = (Batch, Option<Bookmark>)>,
    ) -> u64 {
        for (batch, bookmark) in batches {
            self.write(self.writing, &Entry::Events(batch, bookmark));
        }
        self.close_log();
        self.journal.last_index()
    }

    /// Gives whether a log was open.
    pub(crate) fn close_log(&mut self) -> bool {
        let is_open = self
            .ledger
            .logs
            .back()
            .is_some_and(|log| log.number == self.writing);
        let is_open = is_open && self.ledger.logs.back().is_some_and(|log| !log.is_closed);
        if is_open {
            self.write(self.writing, &Entry::Close);
            self.writing += 1;
        }
        is_open
    }

    /// When the oldest log began, if it still takes events.
    pub(crate) fn open_since(&self) -> Option<Instant> {
        let oldest = self.ledger.logs.front()?;
        (oldest.number == self.writing).then_some(oldest.opened)
    }

    /// The events of the oldest log, once it is complete, durable and read back.
    pub(crate) fn take_oldest(&mut self) -> Option<Vec<Batch>> {
        let log = self
            .ledger
            .logs
            .front()
            .filter(|log| log.number != self.writing)?;
        if !self.is_durable(log.last) {
            return None;
        }
        let loading = self.loading.get_or_insert_with(|| Loading {
            next: log.first,
            is_asked: false,
            batches: Vec::new(),
        });
        if loading.next > log.last {
            return self.loading.take().map(|it| it.batches);
        }
        if !std::mem::replace(&mut loading.is_asked, true) {
            self.journal.read(loading.next, log.bytes as usize);
        }
        None
    }

    /// The sink has taken what the oldest log holds. Gives whether that was the end of it.
    pub(crate) fn retire_oldest(&mut self) -> bool {
        let is_complete = self.ledger.logs.front().is_some_and(|log| log.is_closed);
        if is_complete {
            self.retired_bytes += self.ledger.forget_oldest().bytes;
            self.has_unnoted_progress = true;
            if self.retired_bytes >= WRITE_BYTES as u64 {
                self.note_progress();
            }
        }
        is_complete
    }

    pub(crate) fn has_unnoted_progress(&self) -> bool {
        self.has_unnoted_progress
    }

    /// Logs the bookmark and what is retired, frees the room, and gives the note's index.
    pub(crate) fn note_progress(&mut self) -> u64 {
        let oldest = self.ledger.logs.front().map(|log| (log.number, log.first));
        let entry = Entry::Progress(self.ledger.bookmark.clone());
        let index = self.write(oldest.map_or(self.writing, |it| it.0), &entry);
        // The journal does this after the note is durable, so a bookmark always remains.
        self.journal.drop_before(oldest.map_or(index, |it| it.1));
        (self.retired_bytes, self.has_unnoted_progress) = (0, false);
        index
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Error> {
        self.journal.flush().await
    }

    /// Ready when the disk has done something. After an error, open the spool again.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Event::Read { records, .. } = ready!(self.journal.poll(context))? {
            self.load(&records);
        }
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, number: u64, entry: &Entry) -> u64 {
        let size = postcard::experimental::serialized_size(entry).unwrap_or_default();
        let body = postcard::to_io(entry, Vec::with_capacity(size)).expect("entries serialise");
        let index = self.journal.append(Record::new(number, body));
        self.ledger.apply(index, number, entry, self.env.now());
        index
    }

    fn load(&mut self, records: &[Record]) {
        let (Some(loading), Some(log)) = (&mut self.loading, self.ledger.logs.front()) else {
            return;
        };
        assert!(
            !records.is_empty(),
            "the journal keeps a log until it is retired"
        );
        for record in records.iter().take((log.last + 1 - loading.next) as usize) {
            if let Ok(Entry::Events(batch, _)) = postcard::from_bytes(&record.body) {
                loading.batches.push(batch);
            }
            loading.next += 1;
        }
        loading.is_asked = false;
    }
}
