//! The running of a logical node: what waits where, and what is written next.

use std::{
    collections::VecDeque,
    io, mem,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use caplab_env::{Backoff, Instant, Timer};
use caplab_journal::Error;
use futures::{StreamExt, future::LocalBoxFuture, stream::LocalBoxStream};

use super::{LONGEST_PAUSE, LogicalNode, bell::Bell, numbering::Numbering};
use crate::{
    Batch, Intake, Reliability, Sink,
    instruments::{DROPPED, RESENT, SPILLED, SPOOL_FULL},
    reports::Step,
    source::{Content, Receipt},
    spool::{Bookmark, Spool, WRITE_BYTES},
};

const MEMORY_BYTES: usize = 4 * WRITE_BYTES;
/// A write that takes longer is a failure to store on, and a stop waits no longer for the sink.
const PATIENCE: Duration = Duration::from_secs(1);
/// A node that stops reads on from a fleeting source until that has been silent so long.
const LAST_LINES: Duration = Duration::from_millis(200);
/// How much of a slow flow a crash makes it send again.
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// After so many steps the process's other tasks get their turn.
const STEPS_PER_TURN: usize = 64;

/// Events that are in memory only.
struct Waiting {
    batch: Batch,
    events: u64,
    since: Instant,
    /// These two are due once the events are with the sink or in the spool.
    receipt: Option<Receipt>,
    bookmark: Option<Bookmark>,
    /// The record of the spool that must be durable before they leave.
    after: u64,
}

impl Waiting {
    fn is_to_be_stored(&self) -> bool {
        self.batch.reliability() == Reliability::StoreOnFailure
    }
}

fn confirm(receipt: Option<Receipt>) {
    receipt.into_iter().for_each(Receipt::confirm);
}

/// A write to the sink.
struct Flight<'a> {
    write: LocalBoxFuture<'a, (Box<dyn Sink>, io::Result<()>)>,
    from_memory: Vec<Waiting>,
    has_oldest_log: bool,
    events: u64,
    overdue_at: Instant,
}

pub(super) struct Pump<'a> {
    node: &'a LogicalNode,
    timer: Timer,
    /// Until the source ends.
    intakes: Option<LocalBoxStream<'a, Intake>>,
    source_bell: Bell,
    numbering: Numbering,
    spool: Spool,
    /// Events to be stored on failure are here only while the spool is empty, which keeps them in
    /// order, and their bookmarks too.
    memory: VecDeque<Waiting>,
    memory_bytes: usize,
    /// Those in `memory`, and those that the flight took from it.
    unspooled_events: u64,
    /// Each is due when the record at its index is durable.
    receipts: VecDeque<(u64, Receipt)>,
    /// The flight has it meanwhile.
    sink: Option<Box<dyn Sink>>,
    flight: Option<Flight<'a>>,
    /// A flight ends by being ready, or with the pump, so the next one is polled at once.
    sink_bell: Bell,
    backoff: Backoff,
    retry_at: Instant,
    note_at: Instant,
    stop_at: Instant,
    /// While it stops and still reads, when the source will count as silent.
    silent_at: Option<Instant>,
}

impl<'a> Pump<'a> {
    pub(super) fn new(
        node: &'a LogicalNode,
        intakes: LocalBoxStream<'a, Intake>,
        numbering: Numbering,
        spool: Spool,
        sink: Box<dyn Sink>,
    ) -> Self {
        Self {
            node,
            timer: node.env.timer(),
            intakes: Some(intakes),
            source_bell: Bell::default(),
            numbering,
            spool,
            memory: VecDeque::new(),
            memory_bytes: 0,
            unspooled_events: 0,
            receipts: VecDeque::new(),
            sink: Some(sink),
            flight: None,
            sink_bell: Bell::default(),
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
            retry_at: Instant::ZERO,
            note_at: Instant::NEVER,
            stop_at: Instant::NEVER,
            silent_at: None,
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop_at != Instant::NEVER
    }

    /// With `drains`, it first takes what the source has at hand.
    pub(super) fn begin_to_stop(&mut self, drains: bool) {
        let now = self.node.env.now();
        self.stop_at = now + PATIENCE;
        self.silent_at = drains.then_some(now + LAST_LINES);
    }

    /// Ready when it is time to [`shut_down`](Self::shut_down).
    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        for _ in 0..STEPS_PER_TURN {
            let now = self.node.env.now();
            let mut moved = self.poll_sink(context, now) | self.poll_source(context, now);
            let write_at = self.start_write(now);
            moved |= write_at.is_none();
            if self.spool.has_unnoted_progress() {
                self.note_at = self.note_at.min(now + PROGRESS_PERIOD);
            }
            if now >= self.note_at {
                self.note_at = Instant::NEVER;
                self.spool.note_progress();
            }
            if self.spool.poll(context)?.is_ready() {
                self.node.report(|| Step::Synced);
                moved = true;
            }
            self.confirm_durable();
            self.note_health(now);
            if self.is_over(now) {
                return Poll::Ready(Ok(()));
            }
            if !moved {
                let overdue_at = self.flight.as_ref().map(|it| it.overdue_at);
                let silent_at = self.silent_at.filter(|it| *it > now);
                let deadlines = [write_at, overdue_at, silent_at].into_iter().flatten();
                let deadline = deadlines.fold(self.note_at.min(self.stop_at), Instant::min);
                ready!(self.timer.poll_until(context, deadline));
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    pub(super) async fn shut_down(mut self) -> io::Result<()> {
        self.spill();
        self.give_up_flight();
        let rest = mem::take(&mut self.memory);
        self.give_up(rest);
        self.spool.close_log();
        self.spool.note_progress();
        self.spool.flush().await?;
        self.node.report(|| Step::Stopped);
        self.confirm_durable();
        self.note_health(self.node.env.now());
        Ok(())
    }

    fn is_over(&self, now: Instant) -> bool {
        let is_at_rest = self.memory.is_empty() && self.flight.is_none();
        match self.is_stopping() {
            true => (is_at_rest && self.silent_at <= Some(now)) || now >= self.stop_at,
            false => is_at_rest && self.intakes.is_none() && self.spool.is_empty(),
        }
    }

    fn note_health(&mut self, now: Instant) {
        let health = &mut *self.node.health.borrow_mut();
        health.source_ended = self.intakes.is_none();
        health.set_lag(self.unspooled_events + self.spool.events(), now);
    }

    fn confirm_durable(&mut self) {
        while let Some((_, receipt)) = self.receipts.pop_front_if(|it| self.spool.is_durable(it.0))
        {
            receipt.confirm();
        }
    }

    fn is_spool_full(&self) -> bool {
        self.spool.bytes() >= self.node.options.spool_bytes
    }

    fn poll_source(&mut self, context: &mut Context<'_>, now: Instant) -> bool {
        let is_full = self.memory_bytes >= MEMORY_BYTES || self.is_spool_full();
        // Whatever is read joins a spool that is not empty, so a quick source would keep it so.
        let is_leaving_spool = self.node.options.reliability == Reliability::StoreOnFailure
            && (1..=MEMORY_BYTES as u64).contains(&self.spool.bytes())
            && !self.is_sink_in_trouble()
            && !self.is_stopping();
        let is_held = is_full || is_leaving_spool || self.spool.is_behind_on_writes();
        let may_read = !is_held && (!self.is_stopping() || self.silent_at.is_some());
        let intakes = self.intakes.as_mut().filter(|_| may_read);
        let read = intakes.map(|it| {
            self.source_bell
                .poll(context, |context| it.poll_next_unpin(context))
        });
        if is_held || matches!(read, Some(Poll::Ready(_))) {
            self.silent_at = self.silent_at.and(Some(now + LAST_LINES));
        }
        match read {
            Some(Poll::Ready(Some(intake))) => self.accept(intake, now),
            Some(Poll::Ready(None)) => self.intakes = None,
            _ => return false,
        }
        true
    }

    fn accept(&mut self, intake: Intake, now: Instant) {
        let (mut receipt, repeatable) = (intake.receipt, intake.repeatable);
        let (batch, mut bookmark) = match intake.content {
            Content::Relayed(batch) => (batch, None),
            Content::Lines(lines) => {
                let batch = self.numbering.number(lines, intake.cursor, repeatable);
                (batch, Some(self.numbering.bookmark().clone()))
            }
        };
        self.node.report(|| Step::Accepted(batch.clone()));
        self.node.tell("took in", [&batch]);
        let (events, is_own, mut after) = (batch.count(), bookmark.is_some(), 0);
        {
            let counts = &mut self.node.health.borrow_mut().counts;
            counts.accepted += events;
            counts.flawed += batch.flawed();
            counts.unread_bytes = intake.unread_bytes;
        }
        let is_for_disk = match batch.reliability() {
            Reliability::EndToEnd => is_own,
            Reliability::StoreOnFailure => {
                confirm(receipt.take_if(|_| !is_own));
                !repeatable || !self.spool.is_empty() || self.is_sink_in_trouble()
            }
            Reliability::BestEffort => {
                confirm(receipt.take());
                if let Some(bookmark) = bookmark.take() {
                    self.spool.set_bookmark(bookmark);
                }
                if !repeatable {
                    after = self.spool.note_progress();
                }
                false
            }
        };
        let waiting = Waiting {
            batch,
            events,
            since: now,
            receipt,
            bookmark,
            after,
        };
        if is_for_disk {
            self.spill();
            self.store(waiting);
        } else {
            self.memory_bytes += waiting.batch.size();
            self.unspooled_events += events;
            self.memory.push_back(waiting);
        }
    }

    fn is_sink_in_trouble(&self) -> bool {
        self.backoff.failures() > 0
            || self
                .flight
                .as_ref()
                .is_some_and(|it| it.overdue_at == Instant::NEVER)
    }

    fn store(&mut self, waiting: Waiting) {
        let index = self.spool.append(waiting.batch, waiting.bookmark);
        self.receipts.extend(waiting.receipt.map(|it| (index, it)));
        if self.is_spool_full() {
            self.node.env.instruments().probe(&SPOOL_FULL);
        }
    }

    /// Moves to the spool all that is to be stored on failure.
    fn spill(&mut self) {
        if !self.spool.is_empty() {
            return;
        }
        if let Some(flight) = &mut self.flight {
            let sent: Vec<_> = flight
                .from_memory
                .extract_if(.., |it| it.is_to_be_stored())
                .collect();
            // As a log of their own, so that the write's success still retires them.
            flight.has_oldest_log = !sent.is_empty();
            let index = self.spool.adopt(
                sent.iter()
                    .map(|it| (it.batch.clone(), it.bookmark.clone())),
            );
            for waiting in sent {
                self.unspooled_events -= waiting.events;
                self.receipts.extend(waiting.receipt.map(|it| (index, it)));
            }
        }
        for waiting in self.take_from_memory(Waiting::is_to_be_stored) {
            self.unspooled_events -= waiting.events;
            self.store(waiting);
        }
        if !self.spool.is_empty() {
            self.node.env.instruments().probe(&SPILLED);
        }
    }

    fn take_from_memory(&mut self, wanted: impl Fn(&Waiting) -> bool) -> VecDeque<Waiting> {
        let (taken, kept): (VecDeque<_>, _) = self.memory.drain(..).partition(wanted);
        self.memory = kept;
        self.memory_bytes -= taken.iter().map(|it| it.batch.size()).sum::<usize>();
        taken
    }

    /// Drops events with their receipts, which tells an agent that sent them to try elsewhere.
    fn give_up(&mut self, all: impl IntoIterator<Item = Waiting>) {
        for waiting in all {
            self.unspooled_events -= waiting.events;
            if waiting.batch.reliability() == Reliability::BestEffort {
                self.node.health.borrow_mut().counts.dropped += waiting.events;
                self.node.env.instruments().probe(&DROPPED);
            }
        }
    }

    fn give_up_flight(&mut self) {
        let flight = self.flight.take();
        self.give_up(flight.into_iter().flat_map(|it| it.from_memory));
    }

    /// Starts a write if one is due. If not, gives when to ask again.
    fn start_write(&mut self, now: Instant) -> Option<Instant> {
        if self.flight.is_some() {
            return Some(Instant::NEVER);
        } else if now < self.retry_at {
            return Some(self.retry_at);
        }
        let is_ending = self.is_stopping() || self.intakes.is_none();
        let linger = if is_ending {
            Duration::ZERO
        } else {
            self.node.options.linger
        };
        let mut due = self
            .spool
            .open_since()
            .map_or(Instant::NEVER, |it| it + linger);
        if due <= now || (due != Instant::NEVER && self.is_spool_full()) {
            self.spool.close_log();
            due = Instant::NEVER;
        }
        if !self.is_stopping()
            && let Some(batches) = self.spool.take_oldest()
        {
            self.fly(batches, Vec::new(), now);
            return None;
        }
        let Some(oldest) = self
            .memory
            .front()
            .filter(|it| self.spool.is_durable(it.after))
        else {
            return Some(due);
        };
        if now < oldest.since + linger && self.memory_bytes < WRITE_BYTES {
            return Some(due.min(oldest.since + linger));
        }
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while bytes < WRITE_BYTES
            && let Some(next) = self
                .memory
                .pop_front_if(|it| self.spool.is_durable(it.after))
        {
            bytes += next.batch.size();
            taken.push(next);
        }
        self.memory_bytes -= bytes;
        self.fly(
            taken.iter().map(|it| it.batch.clone()).collect(),
            taken,
            now,
        );
        None
    }

    fn fly(&mut self, batches: Vec<Batch>, from_memory: Vec<Waiting>, now: Instant) {
        let mut sink = self.sink.take().expect("no write is in flight");
        let (node, events) = (self.node, batches.iter().map(Batch::count).sum());
        let batches = Rc::new(batches);
        node.report(|| Step::Sending(batches.clone()));
        self.flight = Some(Flight {
            events,
            has_oldest_log: from_memory.is_empty(),
            from_memory,
            overdue_at: now + PATIENCE,
            write: Box::pin(async move {
                let outcome = if events > 0 {
                    sink.write(&batches).await
                } else {
                    Ok(())
                };
                if outcome.is_ok() {
                    node.tell("passed on", batches.iter());
                    node.report(|| Step::Sent(batches));
                }
                (sink, outcome)
            }),
        });
    }

    fn poll_sink(&mut self, context: &mut Context<'_>, now: Instant) -> bool {
        let Some(flight) = &mut self.flight else {
            return false;
        };
        let written = self
            .sink_bell
            .poll(context, |it| flight.write.as_mut().poll(it));
        let Poll::Ready((sink, outcome)) = written else {
            if now >= flight.overdue_at {
                flight.overdue_at = Instant::NEVER;
                self.spill();
            }
            return false;
        };
        self.sink = Some(sink);
        if let Err(error) = outcome.and_then(|()| self.land()) {
            self.fail(error, now);
        }
        true
    }

    fn land(&mut self) -> io::Result<()> {
        let flight = self.flight.take().expect("a write has ended");
        for waiting in flight.from_memory {
            self.unspooled_events -= waiting.events;
            confirm(waiting.receipt);
            if let Some(bookmark) = waiting.bookmark {
                self.spool.set_bookmark(bookmark);
            }
        }
        if flight.has_oldest_log && !self.spool.retire_oldest() {
            return Err(io::Error::other("the end of a log was not acknowledged"));
        }
        self.backoff.reset();
        self.node.health.borrow_mut().delivered(flight.events);
        Ok(())
    }

    fn fail(&mut self, error: io::Error, now: Instant) {
        let cause = error.to_string();
        if self.node.health.borrow_mut().sink_failed(error) {
            tracing::warn!("{}: sink: {cause}", self.node.directory.display());
        }
        self.retry_at = now + self.backoff.next_pause();
        self.spill();
        if self.flight.as_ref().is_some_and(|it| it.has_oldest_log) {
            self.node.env.instruments().probe(&RESENT);
        }
        self.give_up_flight();
        let relayed = self.take_from_memory(|it| it.batch.reliability() == Reliability::EndToEnd);
        self.give_up(relayed);
    }
}
