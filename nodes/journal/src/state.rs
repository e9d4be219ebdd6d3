//! A journal without its files: the records as they will be, and the queue of work for the disk.

use std::{collections::VecDeque, mem, path::PathBuf};

use bytes::Bytes;

use crate::{Error, Options, Record, group::count_within};

/// Names a request until its event comes. Tickets rise.
pub type Ticket = u64;

/// Something that a journal has finished.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// [`LogState::written`] or [`LogState::durable`] may have risen.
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

pub(crate) enum Change {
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

pub(crate) struct Read {
    ticket: Ticket,
    pub(crate) from: u64,
    pub(crate) max_bytes: usize,
}

impl Read {
    fn done(&self, records: Vec<Record>) -> Event {
        Event::Read {
            ticket: self.ticket,
            first: self.from,
            records,
        }
    }
}

/// The half of a [`Journal`](crate::Journal) that does no I/O, so a state machine may hold it.
///
/// Changes show at once in [`last_index`](Self::last_index) and [`get`](Self::get), and reach the
/// disk in the order they were made, when its [files](crate::LogFiles) are polled. The queue is not
/// bounded: an owner pushes back by [`unwritten_bytes`](Self::unwritten_bytes).
pub struct LogState {
    pub(crate) options: Options,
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
    /// That index for the change in flight.
    changing: Option<u64>,
    unwritten_bytes: usize,
    /// The buffer of the last append, for the next.
    spare: Vec<Record>,
    reads: VecDeque<Read>,
    /// The read in flight, and the last index that it may still give.
    reading: Option<(Read, u64)>,
    last_ticket: Ticket,
}

impl LogState {
    /// That of a journal whose durable records are those from `first` through `last`.
    pub(crate) fn new(first: u64, last: u64, options: Options) -> Self {
        Self {
            options,
            first,
            last,
            written: last,
            durable: last,
            cache: VecDeque::new(),
            cache_bytes: 0,
            held_from: u64::MAX,
            changes: VecDeque::new(),
            changing: None,
            unwritten_bytes: 0,
            spare: Vec::new(),
            reads: VecDeque::new(),
            reading: None,
            last_ticket: 0,
        }
    }

    /// An empty log with no files, for stepping a state machine in a test. See [`pretend`](Self::pretend).
    pub fn in_memory() -> Self {
        let options = Options {
            cache_bytes: usize::MAX,
            ..Options::default()
        };
        Self::new(1, 0, options)
    }

    /// Takes the next change or read of a log [in memory](Self::in_memory) for done.
    pub fn pretend(&mut self) -> Option<Event> {
        let Some(change) = self.begin_change() else {
            return self.read_from_memory();
        };
        self.end_change(self.options.sync || !matches!(change, Change::Append(_)));
        Some(match change {
            Change::Save(_, _, ticket) | Change::Barrier(ticket) => Event::Done { ticket },
            _ => Event::Progress,
        })
    }

    /// Whether work is queued that its files could begin now.
    #[inline]
    pub fn has_new_work(&self) -> bool {
        (self.changing.is_none() && !self.changes.is_empty())
            || (self.reading.is_none() && !self.reads.is_empty())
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
        self.options.sync = sync;
    }

    /// Changes the settings, for the writes that have not begun.
    pub fn set_options(&mut self, options: Options) {
        self.options = options;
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
    /// [`open`](crate::Journal::open) can show some of them again.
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

    /// Says that what [damage](crate::Recovery::damage) took has been written again. Once every earlier
    /// change is durable, this ends the reports and removes the files that were set aside.
    pub fn mark_repaired(&mut self) {
        self.queue(Change::Settled(false));
    }

    /// Says that nothing can replace what [damage](crate::Recovery::damage) took. Once every earlier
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
            .chain(&mut self.changing)
            .chain(self.reading.as_mut().map(|reading| &mut reading.1));
        limits.for_each(|limit| *limit = index.min(*limit));
    }

    fn evict(&mut self) {
        while let Some(record) = self.cache.front() {
            let index = self.last + 1 - self.cache.len() as u64;
            let surplus = self.cache_bytes > self.options.cache_bytes;
            let needed = index > self.written || index >= self.held_from;
            if index >= self.first && (needed || !surplus) {
                break;
            }
            self.cache_bytes -= record.size();
            self.cache.pop_front();
        }
    }

    pub(crate) fn next_change(&self) -> Option<&Change> {
        self.changes.front().map(|it| &it.0)
    }

    pub(crate) fn begin_change(&mut self) -> Option<Change> {
        let (change, through) = self.changes.pop_front()?;
        self.changing = Some(through);
        if let Change::Append(records) = &change {
            self.unwritten_bytes -= records.iter().map(Record::size).sum::<usize>();
        }
        Some(change)
    }

    /// Begins work of the files' own, which the next change needs.
    pub(crate) fn begin_preparation(&mut self) {
        self.changing = Some(self.written);
    }

    /// Takes back the buffer of an append.
    pub(crate) fn reuse(&mut self, mut records: Vec<Record>) {
        records.clear();
        self.spare = records;
    }

    pub(crate) fn end_change(&mut self, is_synced: bool) {
        self.written = self.changing.take().expect("a change was begun");
        if is_synced {
            self.durable = self.written;
        }
        self.evict();
    }

    pub(crate) fn has_reads(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Answers the next read, unless that takes the disk.
    pub(crate) fn read_from_memory(&mut self) -> Option<Event> {
        let from = self.reads.front()?.from;
        if (self.first..=self.written).contains(&from) && self.get(from).is_none() {
            return None;
        }
        let read = self.reads.pop_front()?;
        let cached = (from..).map_while(|index| self.get(index));
        let count = count_within(cached.clone(), read.max_bytes);
        Some(read.done(cached.take(count).cloned().collect()))
    }

    pub(crate) fn begin_read(&mut self) -> Option<&Read> {
        let read = self.reads.pop_front()?;
        Some(&self.reading.insert((read, self.written)).0)
    }

    pub(crate) fn end_read(&mut self, outcome: Result<Vec<Record>, Error>) -> Result<Event, Error> {
        let (read, limit) = self.reading.take().expect("a read was begun");
        if !(self.first..=limit).contains(&read.from) {
            // Its segment may be gone, which is no damage.
            return Ok(read.done(Vec::new()));
        }
        let mut records = outcome?;
        records.truncate((limit + 1 - read.from) as usize);
        Ok(read.done(records))
    }
}
