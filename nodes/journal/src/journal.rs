//! A journal's files, which carry out the work that its state has queued.

use std::{
    future::poll_fn,
    ops::{Deref, DerefMut},
    path::Path,
    task::{Context, Poll, ready},
};

use caplab_env::{Env, File, Io};

use crate::{
    Error, Event, LogState, Options, Record, Recovery, Ticket,
    reader::{self, Reading},
    recovery::recover,
    state::Change,
    writer::Writer,
};

/// A log of records. See the [crate's documentation](crate). Most of its methods are those of
/// [`LogState`].
pub struct Journal {
    state: LogState,
    files: LogFiles,
}

impl Deref for Journal {
    type Target = LogState;

    #[inline]
    fn deref(&self) -> &LogState {
        &self.state
    }
}

impl DerefMut for Journal {
    #[inline]
    fn deref_mut(&mut self) -> &mut LogState {
        &mut self.state
    }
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
        let first = (writer.segments.first()).map_or(writer.next, |it| it.entry.first);
        let state = LogState::new(first, writer.next - 1, options);
        let files = LogFiles {
            writer,
            work: None,
            reading: None,
        };
        Ok((Self { state, files }, recovery))
    }

    /// Its two halves: one for a state machine, and one for that machine's driver.
    pub fn split(self) -> (LogState, LogFiles) {
        (self.state, self.files)
    }

    /// Does queued work, and gives the next event. Call it until it is `Pending`, and again after
    /// queueing more. After any error but [`Error::Damaged`], drop the journal.
    #[inline]
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        self.files.poll(&mut self.state, context)
    }

    /// Waits until every change is durable, for an owner with nothing else to do. The events of
    /// saves and barriers that are still queued are not given.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.files.flush(&mut self.state).await
    }
}

/// The change in flight.
struct Work {
    step: Step,
    /// Whether all that was written is durable after it.
    syncs: bool,
    ticket: Option<Ticket>,
}

enum Step {
    Write(Io<()>),
    NewSegment(Io<File>),
    /// Should the owner poll again, nothing more is written or reported as durable.
    Failed,
}

/// The half of a [`Journal`] that does the I/O. Always give it the state that it was split from.
pub struct LogFiles {
    writer: Writer,
    work: Option<Work>,
    reading: Option<Reading>,
}

impl LogFiles {
    /// As [`Journal::poll`].
    #[inline]
    pub fn poll(
        &mut self,
        state: &mut LogState,
        context: &mut Context<'_>,
    ) -> Poll<Result<Event, Error>> {
        if (self.work.is_some() || state.next_change().is_some())
            && let done @ Poll::Ready(_) = self.poll_changes(state, context)
        {
            return done;
        }
        if self.reading.is_none() && !state.has_reads() {
            return Poll::Pending;
        }
        let event = self.poll_reads(state, context);
        if !state.has_reads() {
            // A process may have many journals, and few descriptors.
            self.writer.last_read = None;
        }
        event
    }

    /// As [`Journal::flush`].
    pub async fn flush(&mut self, state: &mut LogState) -> Result<(), Error> {
        let barrier = state.barrier();
        loop {
            let event = poll_fn(|context| self.poll_changes(state, context)).await?;
            if matches!(event, Event::Done { ticket } if ticket == barrier) {
                return Ok(());
            }
        }
    }

    fn poll_changes(
        &mut self,
        state: &mut LogState,
        context: &mut Context<'_>,
    ) -> Poll<Result<Event, Error>> {
        if self.work.is_none() {
            self.work = self.begin_change(state);
        }
        let Some(work) = &mut self.work else {
            return Poll::Pending;
        };
        let outcome = match &mut work.step {
            Step::Write(io) => ready!(io.as_mut().poll(context)),
            Step::NewSegment(io) => {
                ready!(io.as_mut().poll(context)).map(|file| self.writer.file = Some(file))
            }
            Step::Failed => return Poll::Pending,
        };
        if let Err(cause) = outcome {
            work.step = Step::Failed;
            return Poll::Ready(Err(self.writer.failure(cause)));
        }
        state.end_change(work.syncs);
        let event = (work.ticket).map_or(Event::Progress, |ticket| Event::Done { ticket });
        self.work = None;
        Poll::Ready(Ok(event))
    }

    fn begin_change(&mut self, state: &mut LogState) -> Option<Work> {
        let writer = &mut self.writer;
        writer.options = state.options;
        let (mut syncs, mut ticket) = (!writer.options.is_lazy(), None);
        let needs_segment = match state.next_change()? {
            Change::Append(_) => writer.needs_segment(),
            Change::DropBefore(_) | Change::Settled(_) => writer.file.is_none(),
            _ => false,
        };
        let change = match needs_segment {
            true => {
                state.begin_preparation();
                Change::Cut(writer.next)
            }
            false => state.begin_change()?,
        };
        let step = match change {
            Change::Append(records) => {
                syncs = writer.options.sync;
                let io = writer.append(&records);
                state.reuse(records);
                Step::Write(io)
            }
            Change::Cut(next) => Step::NewSegment(writer.begin_segment(next, &[])),
            Change::Reset(next) => {
                writer.release(0..writer.segments.len());
                Step::NewSegment(writer.begin_segment(next, &[]))
            }
            Change::DropBefore(index) => Step::Write(writer.drop_before(index)),
            Change::Save(path, content, save) => {
                ticket = Some(save);
                Step::Write(writer.save(path, content))
            }
            Change::Barrier(barrier) => {
                (syncs, ticket) = (true, Some(barrier));
                Step::Write(writer.sync())
            }
            Change::Settled(keep) => Step::Write(writer.settle_damage(keep)),
            Change::Spare => Step::Write(writer.spare_for_good()),
        };
        Some(Work {
            step,
            syncs,
            ticket,
        })
    }

    fn poll_reads(
        &mut self,
        state: &mut LogState,
        context: &mut Context<'_>,
    ) -> Poll<Result<Event, Error>> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None if let Some(event) = state.read_from_memory() => return Poll::Ready(Ok(event)),
            None => {
                let written = state.written();
                let read = state.begin_read().expect("one is queued");
                let reading = reader::read(&mut self.writer, read.from, written, read.max_bytes);
                self.reading.insert(reading)
            }
        };
        let outcome = ready!(reading.as_mut().poll(context));
        self.reading = None;
        Poll::Ready(state.end_read(outcome))
    }
}
