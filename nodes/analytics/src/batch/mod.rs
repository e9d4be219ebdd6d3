//! Turns one partition's records into counts. What a record counts as depends on the records
//! before it alone, and not on how they are cut into batches or on who reads them. The reader's
//! clock matters only for events that are over a day ahead of it.

use std::time::Duration;

use caplab_agent::{EventId, Flaw, Seen};
use caplab_kafka::batch::Record;

use crate::{
    Config,
    counts::Counts,
    event::{Event, Rejection},
    time,
};

const MOST_DEAD_LETTERS: usize = 2_000;
/// An event from further beyond its record's own time would make all others late, and displace
/// their windows.
const BELIEVABLE_LEAD_S: i64 = 24 * 3_600;

/// All that is remembered of a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The first record that is not counted yet.
    pub(crate) offset: i64,
    /// The highest event time so far, in seconds since 1970.
    pub(crate) newest: i64,
    /// The records below this are being read again, since the log became shorter than `offset`.
    pub(crate) replay_end: i64,
    pub(crate) seen: Seen,
}

pub(crate) struct DeadLetter<'a> {
    pub(crate) offset: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) line: &'a [u8],
    pub(crate) rejection: Rejection,
}

#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(crate) counts: Counts,
    pub(crate) dead_letters: Vec<DeadLetter<'a>>,
}

impl<'a> Batch<'a> {
    /// Takes at least one of `records`, and then as many as fit a transaction.
    pub(crate) fn read(
        records: &mut impl Iterator<Item = Record<'a>>,
        progress: &mut Progress,
        config: &Config,
        wall_clock: Duration,
    ) -> Self {
        let mut batch = Self::default();
        batch.counts.latest = wall_clock.as_secs() as i64 + BELIEVABLE_LEAD_S;
        for record in records {
            batch.add(record, progress, config);
            if batch.counts.bytes >= config.batch_bytes
                || batch.dead_letters.len() >= MOST_DEAD_LETTERS
            {
                break;
            }
        }
        batch
    }

    /// The records up to `end`, which cannot be told apart, get one dead letter between them.
    pub(crate) fn unreadable(
        start: i64,
        end: i64,
        cause: impl ToString,
        progress: &mut Progress,
    ) -> Self {
        let (mut batch, rejection) = (Self::default(), Rejection::new("unreadable", cause));
        batch.counts.missed = progress.advance(start, end);
        batch.counts.add_dead(rejection.reason, end.abs_diff(start));
        batch.dead_letters.push(DeadLetter {
            offset: start,
            key: None,
            line: b"",
            rejection,
        });
        batch
    }

    fn add(&mut self, record: Record<'a>, progress: &mut Progress, config: &Config) {
        self.counts.missed += progress.advance(record.offset, record.offset + 1);
        let id = record.key.and_then(EventId::from_key);
        let is_replay = record.offset < progress.replay_end;
        if !id.map_or(!is_replay, |id| progress.seen.insert(id)) {
            self.counts.duplicates += u64::from(!is_replay);
            return;
        }
        let line = record.value.unwrap_or_default();
        let parsed = match record.header(Flaw::HEADER).and_then(Flaw::from_name) {
            Some(flaw) => Err(flaw.into()),
            None => Event::parse(line, config.keep_case),
        };
        match parsed.and_then(|event| believable(event, record)) {
            Ok(None) => {}
            Ok(Some(event)) => {
                let [length, lateness] =
                    [config.window, config.lateness].map(|it| it.as_secs() as i64);
                let window = event.when - event.when % length;
                let is_late = progress.newest >= window + length + lateness;
                if event.when <= self.counts.latest {
                    progress.newest = progress.newest.max(event.when);
                }
                self.counts.add(event, window, is_late);
            }
            Err(rejection) => {
                self.counts.add_dead(rejection.reason, 1);
                let (offset, key) = (record.offset, record.key);
                self.dead_letters.push(DeadLetter {
                    offset,
                    key,
                    line,
                    rejection,
                });
            }
        }
    }
}

fn believable<'a>(
    event: Option<Event<'a>>,
    record: Record<'_>,
) -> Result<Option<Event<'a>>, Rejection> {
    let sent = record.timestamp / 1_000;
    match event {
        Some(event) if sent > 0 && event.when > sent + BELIEVABLE_LEAD_S => {
            let (when, sent) = (time::label(event.when), time::label(sent));
            let detail = format!("`when` is {when}, over a day after it was sent at {sent}");
            Err(Rejection::new("future-time", detail))
        }
        event => Ok(event),
    }
}

impl Progress {
    /// The log has lost its tail, and now ends at `end`. What took the place of that tail can be
    /// told from what was counted only by its identity, so nothing else counts again.
    pub(crate) fn replay(&mut self, end: i64) {
        self.replay_end = self.offset.max(self.replay_end).min(end);
    }

    /// Moves past the records from `start` to `end`, and gives how many before them were skipped.
    fn advance(&mut self, start: i64, end: i64) -> u64 {
        let skipped = start.saturating_sub(self.offset).max(0);
        self.offset = end;
        skipped as u64
    }
}

#[cfg(test)]
mod tests;
