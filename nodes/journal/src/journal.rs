//! The journal as its owner sees it: the records as they will be, and a queue of changes.

use std::{
    collections::VecDeque,
    mem,
    path::{Path, PathBuf},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use caplab_env::{Env, File, Io};

use crate::{
    Error, Options, Record, Recovery,
    reader::{self, Reading},
    recovery::recover,
    writer::{Writer, count_within},
};

/// Names a request until its event comes. Tickets rise.
pub type Ticket = u64;

/// Something that a [`Journal`] has finished.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// [`Journal::written`] or [`Journal::durable`] may have risen.
    Progress,
    /// A save or a barrier is durable, and so is all that was queued before it.
    Done {
        /// What the request gave.
        ticket: Ticket,
    },
    /// A read is over.
    Read {
        /// What the request gave.
        ticket: Ticket,
        /// The index asked for.
        first: u64,
        /// Consecutive records, as the journal has them now. None if `first` is not in the
        /// journal, or was cut while it was being read.
        records: Vec<Record>,
    },
}

enum Change {
    Append(Vec<Record>),
    /// The next record gets this index, and those from it on go.
    Cut(u64),
    /// The next record gets this index, and all go.
    Reset(u64),
    DropBefore(u64),
    Save(PathBuf, Bytes, Ticket),
    Barrier(Ticket),
    /// Damage is no longer reported. With whether what was set aside stays for good.
    Settled(bool),
    Spare,
}

enum Work {
    /// With whether it syncs.
    Append(Io<()>, bool),
    Segment(Io<File>),
    Sync(Io<()>, Option<Ticket>),
    Barrier(Io<()>, Ticket),
}

struct Read {
    ticket: Ticket,
    from: u64,
    max_bytes: usize,
}

/// A log of records. See the [crate's documentation](crate).
///
/// Changes show at once in [`last_index`](Self::last_index) and [`get`](Self::get), and reach the
/// disk in the order they were made, when the journal is polled. The queue is not bounded: an
/// owner pushes back by [`unwritten_bytes`](Self::unwritten_bytes).
pub struct Journal {
    writer: Writer,
    first: u64,
    last: u64,
    written: u64,
    durable: u64,
    /// The newest records, ending at `last`.
    cache: VecDeque<Record>,
    cache_bytes: usize,
    held_from: u64,
    /// Each change, with the last index that is on disk once it is done. A cut lowers those
    /// indexes, as they would otherwise speak for the records that take the cut ones' place.
    changes: VecDeque<(Change, u64)>,
    work: Option<(Work, u64)>,
    /// Whether the journal was lazy when `work` began.
    is_work_lazy: bool,
    unwritten_bytes: usize,
    /// The buffer of the last append, for the next.
    spare: Vec<Record>,
    reads: VecDeque<Read>,
    /// The read in flight, and the last index that it may still give.
    reading: Option<(Read, Reading, u64)>,
    last_ticket: Ticket,
}

impl Journal {
    /// Opens or creates the journal in `directory`, and shows `visit` every record in order. All
    /// of them are durable when this returns. Other files may share the directory.
    pub async fn open(
        env: &Env,
        directory: impl AsRef<Path>,
        options: Options,
        mut visit: impl FnMut(u64, &Record),
    ) -> Result<(Self, Recovery), Error> {
        let mut writer = Writer::new(env, directory.as_ref(), options);
        let recovery = recover(&mut writer, &mut visit).await?;
        let oldest = writer.segments.first();
        let last = writer.next - 1;
        let journal = Self {
            first: oldest.map_or(writer.next, |segment| segment.entry.first),
            last,
            written: last,
            durable: last,
            writer,
            cache: VecDeque::new(),
            cache_bytes: 0,
            held_from: u64::MAX,
            changes: VecDeque::new(),
            work: None,
            is_work_lazy: false,
            unwritten_bytes: 0,
            spare: Vec::new(),
            reads: VecDeque::new(),
            reading: None,
            last_ticket: 0,
        };
        Ok((journal, recovery))
    }

    /// The index of the oldest record; one past [`last_index`](Self::last_index) if there is none.
    #[inline]
    pub fn first_index(&self) -> u64 {
        self.first
    }

    /// The index of the newest record, on disk or not.
    #[inline]
    pub fn last_index(&self) -> u64 {
        self.last
    }

    /// Records through this index would survive a crash of the process.
    #[inline]
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Records through this index would survive a power loss.
    #[inline]
    pub fn durable(&self) -> u64 {
        self.durable
    }

    /// The size of the records that wait behind the write in flight.
    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes
    }

    /// Changes [`Options::sync`] for the writes that have not begun.
    pub fn set_sync(&mut self, sync: bool) {
        self.writer.options.sync = sync;
    }

    /// Changes the settings, for the writes that have not begun.
    pub fn set_options(&mut self, options: Options) {
        self.writer.options = options;
        self.evict();
    }

    /// Keeps the cached records from `index` on in memory, whatever their size, because the owner
    /// is about to use them. `u64::MAX` holds none.
    #[inline]
    pub fn hold_from(&mut self, index: u64) {
        self.held_from = index;
    }

    /// Adds a record, and gives its index.
    pub fn append(&mut self, record: Record) -> u64 {
        assert!(record.body.len() < 1 << 31, "a record is under 2 GiB");
        self.last += 1;
        self.unwritten_bytes += record.size();
        self.cache_bytes += record.size();
        self.cache.push_back(record.clone());
        match self.changes.back_mut() {
            Some((Change::Append(records), through)) => {
                records.push(record);
                *through = self.last;
            }
            _ => {
                let mut records = mem::take(&mut self.spare);
                records.push(record);
                self.queue(Change::Append(records));
            }
        }
        self.last
    }

    /// Cuts the records after `index`.
    ///
    /// # Panics
    /// If records after `index` were already dropped: use [`reset`](Self::reset).
    pub fn truncate_after(&mut self, index: u64) {
        if index < self.last {
            assert!(index + 1 >= self.first, "the cut is within the journal");
            self.forget_after(index);
            self.queue(Change::Cut(index + 1));
        }
    }

    /// Puts the next record in a new segment, so that [`drop_before`](Self::drop_before) can
    /// remove all before it.
    pub fn begin_segment(&mut self) {
        self.queue(Change::Cut(self.last + 1));
    }

    /// Discards every record; the next one gets `index + 1`. Until that is on disk,
    /// [`written`](Self::written) and [`durable`](Self::durable) are 0.
    pub fn reset(&mut self, index: u64) {
        self.forget_after(0);
        (self.first, self.last) = (index + 1, index);
        self.queue(Change::Reset(index + 1));
    }

    /// Gives up the records before `index`. Only whole segments are removed, so a later
    /// [`open`](Self::open) can show some of them again.
    pub fn drop_before(&mut self, index: u64) {
        let index = index.min(self.last + 1);
        if index > self.first {
            self.first = index;
            self.evict();
            self.queue(Change::DropBefore(index));
        }
    }

    /// Replaces a file as [`files::write`](crate::files::write) does, once every earlier change is
    /// durable. Later changes wait for it. `path` is used as given, so it can lie anywhere.
    pub fn save(&mut self, path: impl Into<PathBuf>, content: Bytes) -> Ticket {
        self.last_ticket += 1;
        self.queue(Change::Save(path.into(), content, self.last_ticket));
        self.last_ticket
    }

    /// Asks for [`Event::Done`] once every earlier change is durable.
    pub fn barrier(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.queue(Change::Barrier(self.last_ticket));
        self.last_ticket
    }

    /// Says that what [damage](Recovery::damage) took has been written again. Once every earlier
    /// change is durable, this ends the reports and removes the files that were set aside.
    pub fn mark_repaired(&mut self) {
        self.queue(Change::Settled(false));
    }

    /// Says that nothing can replace what [damage](Recovery::damage) took. Once every earlier
    /// change is durable, this ends the reports. The files that were set aside stay for good.
    pub fn mark_unrepairable(&mut self) {
        self.queue(Change::Settled(true));
    }

    /// Call it before a cut or a reset that may take the only copy of some records. The segments
    /// that are there by then are set aside for good when the journal lets go of them.
    pub fn spare_segments(&mut self) {
        self.queue(Change::Spare);
    }

    /// The record at `index`, if it is in memory. Those after it then are too.
    #[inline]
    pub fn get(&self, index: u64) -> Option<&Record> {
        let newer = usize::try_from(self.last.checked_sub(index)?).ok()?;
        self.cache
            .get(self.cache.len().checked_sub(newer)?.checked_sub(1)?)
    }

    /// Asks for [`Event::Read`] with the record at `from`, and more up to about `max_bytes`.
    /// Reads are served in order, and do not wait for changes.
    pub fn read(&mut self, from: u64, max_bytes: usize) -> Ticket {
        self.last_ticket += 1;
        self.reads.push_back(Read {
            ticket: self.last_ticket,
            from,
            max_bytes,
        });
        self.last_ticket
    }

    /// Does queued work, and gives the next event. Call it until it is `Pending`, and again after
    /// queueing more. After any error but [`Error::Damaged`], drop the journal.
    #[inline]
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        if (self.work.is_some() || !self.changes.is_empty())
            && let done @ Poll::Ready(_) = self.poll_changes(context)
        {
            return done;
        }
        if self.reading.is_none() && self.reads.is_empty() {
            return Poll::Pending;
        }
        let event = self.poll_reads(context);
        if self.reads.is_empty() {
            // A process may have many journals, and few descriptors.
            self.writer.last_read = None;
        }
        event
    }

    /// Waits until every change is durable, for an owner with nothing else to do. The events of
    /// saves and barriers that are still queued are not given.
    pub async fn flush(&mut self) -> Result<(), Error> {
        let barrier = self.barrier();
        loop {
            let event = std::future::poll_fn(|context| self.poll_changes(context)).await?;
            if matches!(event, Event::Done { ticket } if ticket == barrier) {
                return Ok(());
            }
        }
    }

    fn queue(&mut self, change: Change) {
        self.changes.push_back((change, self.last));
    }

    fn forget_after(&mut self, index: u64) {
        let kept = self
            .cache
            .len()
            .saturating_sub((self.last - index) as usize);
        let cut: usize = self.cache.drain(kept..).map(|record| record.size()).sum();
        self.cache_bytes -= cut;
        let limits = [&mut self.last, &mut self.written, &mut self.durable]
            .into_iter()
            .chain(self.changes.iter_mut().map(|change| &mut change.1))
            .chain(self.work.as_mut().map(|work| &mut work.1))
            .chain(self.reading.as_mut().map(|reading| &mut reading.2));
        limits.for_each(|limit| *limit = index.min(*limit));
    }

    fn evict(&mut self) {
        while let Some(record) = self.cache.front() {
            let index = self.last + 1 - self.cache.len() as u64;
            let surplus = self.cache_bytes > self.writer.options.cache_bytes;
            let needed = index > self.written || index >= self.held_from;
            if index >= self.first && (needed || !surplus) {
                break;
            }
            self.cache_bytes -= record.size();
            self.cache.pop_front();
        }
    }

    fn poll_changes(&mut self, context: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        if self.work.is_none() {
            self.work = self.start_change();
            self.is_work_lazy = self.writer.options.is_lazy();
        }
        let Some((work, through)) = &mut self.work else {
            return Poll::Pending;
        };
        let (mut synced, mut event) = (!self.is_work_lazy, Event::Progress);
        let outcome = match work {
            Work::Append(io, syncs) => {
                synced = *syncs;
                ready!(io.as_mut().poll(context))
            }
            Work::Segment(io) => {
                ready!(io.as_mut().poll(context)).map(|file| self.writer.file = Some(file))
            }
            Work::Barrier(io, ticket) => {
                (synced, event) = (true, Event::Done { ticket: *ticket });
                ready!(io.as_mut().poll(context))
            }
            Work::Sync(io, ticket) => {
                event = ticket.map_or(event, |ticket| Event::Done { ticket });
                ready!(io.as_mut().poll(context))
            }
        };
        if let Err(cause) = outcome {
            // Should the owner poll again, nothing more is written or reported as durable.
            *work = Work::Append(Box::pin(std::future::pending()), false);
            return Poll::Ready(Err(self.writer.failure(cause)));
        }
        self.written = *through;
        if synced {
            self.durable = *through;
        }
        self.work = None;
        self.evict();
        Poll::Ready(Ok(event))
    }

    fn start_change(&mut self) -> Option<(Work, u64)> {
        let writer = &mut self.writer;
        let needs_segment = match self.changes.front()?.0 {
            Change::Append(_) => writer.needs_segment(),
            Change::DropBefore(_) | Change::Settled(_) => writer.file.is_none(),
            _ => false,
        };
        if needs_segment {
            let work = Work::Segment(writer.begin_segment(writer.next, &[]));
            return Some((work, self.written));
        }
        let (change, through) = self.changes.pop_front()?;
        let work = match change {
            Change::Append(mut records) => {
                let io = writer.append(&records);
                self.unwritten_bytes -= records.drain(..).map(|it| it.size()).sum::<usize>();
                self.spare = records;
                Work::Append(io, writer.options.sync)
            }
            Change::Cut(next) => Work::Segment(writer.begin_segment(next, &[])),
            Change::Reset(next) => {
                writer.segments.clear();
                Work::Segment(writer.begin_segment(next, &[]))
            }
            Change::DropBefore(index) => Work::Sync(writer.drop_before(index), None),
            Change::Save(path, content, ticket) => {
                Work::Sync(writer.save(path, content), Some(ticket))
            }
            Change::Barrier(ticket) => Work::Barrier(writer.sync(), ticket),
            Change::Settled(keep) => Work::Sync(writer.settle_damage(keep), None),
            Change::Spare => Work::Sync(writer.spare_for_good(), None),
        };
        Some((work, through))
    }

    fn poll_reads(&mut self, context: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        let done = |read: &Read, records| Event::Read {
            ticket: read.ticket,
            first: read.from,
            records,
        };
        if self.reading.is_none() {
            let Some(read) = self.reads.pop_front() else {
                return Poll::Pending;
            };
            if read.from < self.first || read.from > self.written || self.get(read.from).is_some() {
                let cached = (read.from..).map_while(|index| self.get(index));
                let count = count_within(cached.clone(), read.max_bytes);
                return Poll::Ready(Ok(done(&read, cached.take(count).cloned().collect())));
            }
            let io = reader::read(&mut self.writer, read.from, self.written, read.max_bytes);
            self.reading = Some((read, io, self.written));
        }
        let (read, io, limit) = self.reading.as_mut().expect("a read was started");
        let outcome = ready!(io.as_mut().poll(context));
        let event = if (self.first..=*limit).contains(&read.from) {
            outcome.map(|mut records| {
                records.truncate((*limit + 1 - read.from) as usize);
                done(read, records)
            })
        } else {
            // Its segment may be gone, which is no damage.
            Ok(done(read, Vec::new()))
        };
        self.reading = None;
        Poll::Ready(event)
    }
}
