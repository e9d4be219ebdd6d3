//! Consumers' fetches, which gather committed batches until they have enough or their time is up.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use caplab_kafka::{
    ResponseError::{self, *},
    batch::Header,
    messages::{
        FetchRequest, FetchResponse,
        fetch_request::FetchPartition,
        fetch_response::{FetchableTopicResponse, PartitionData},
    },
};

use super::call::{Call, Pending};
use super::millis;
use crate::{
    cluster::{Epoch, Key},
    node::Node,
};

/// The most that one answer holds, but for a first batch that is larger.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// How long the coordinator may take to confirm that this broker still leads.
const CONFIRMATION: Duration = Duration::from_secs(1);

/// The reading of one partition.
struct Cursor {
    key: Key,
    epoch: Epoch,
    offset: i64,
    /// The batch to look at next.
    index: u64,
    room: usize,
    batches: Vec<Bytes>,
    /// Whether the next batch did not fit, so that reading it again would be in vain.
    is_full: bool,
    /// For an offset beyond the log, the look after which that is believed. A deposed leader would
    /// otherwise make a consumer that has read from its successor start again.
    doubt: Option<u64>,
}

struct Part {
    cursor: Result<Cursor, ResponseError>,
    answer: PartitionData,
}

/// The state of the whole answer, during one pass over its parts.
#[derive(Default)]
struct Tally {
    gathered: usize,
    room: usize,
    /// Room that is kept for what is being read from disk.
    reserved: usize,
    /// Some part has an error, or has left batches behind.
    is_ready: bool,
    /// Some part needs the disk or the coordinator first.
    is_waiting: bool,
}

pub(super) fn fetch(broker: &mut Node, call: Call, request: Arc<FetchRequest>) -> Pending {
    // Sessions are never granted, so every fetch names all of its partitions.
    if request.session_id != 0 {
        let error = FetchSessionIdNotFound.code();
        return call.now(FetchResponse::default().with_error_code(error));
    }
    let size = |bytes: i32| bytes.max(0) as usize;
    let mut wait = millis(request.max_wait_ms);
    let mut topics = Vec::with_capacity(request.topics.len());
    for topic in &request.topics {
        let mut parts = Vec::with_capacity(topic.partitions.len());
        for wanted in &topic.partitions {
            let cursor = Cursor::open(broker, &topic.topic, wanted);
            if cursor.as_ref().is_ok_and(|it| it.doubt.is_some()) {
                wait = wait.max(CONFIRMATION);
            }
            let answer = PartitionData::default()
                .with_partition_index(wanted.partition)
                .with_high_watermark(-1);
            parts.push(Part { cursor, answer });
        }
        let name = topic.topic.clone();
        topics.push((FetchableTopicResponse::default().with_topic(name), parts));
    }

    let room = size(request.max_bytes).min(MAX_ANSWER_BYTES);
    let (enough, mut gathered) = (size(request.min_bytes), 0);
    call.later(broker.now() + wait, move |broker, overdue| {
        let mut tally = Tally {
            gathered,
            room,
            ..Tally::default()
        };
        for part in topics.iter_mut().flat_map(|it| &mut it.1) {
            if let Ok(cursor) = &mut part.cursor
                && let Err(error) = cursor.read(broker, call, &mut part.answer, &mut tally, overdue)
            {
                part.cursor = Err(error);
            }
            tally.is_ready |= part.cursor.is_err();
        }
        gathered = tally.gathered;
        let is_due = overdue || tally.is_ready || gathered >= enough;
        (is_due && !tally.is_waiting).then(|| {
            let finish = |(topic, parts): (FetchableTopicResponse, Vec<Part>)| {
                topic.with_partitions(parts.into_iter().map(Part::finish).collect())
            };
            FetchResponse::default().with_responses(topics.drain(..).map(finish).collect())
        })
    })
}

impl Cursor {
    fn open(
        broker: &mut Node,
        topic: &str,
        wanted: &FetchPartition,
    ) -> Result<Self, ResponseError> {
        let (key, replica) =
            broker
                .replicas
                .led(topic, wanted.partition, wanted.current_leader_epoch)?;
        let offset = wanted.fetch_offset;
        let is_beyond = offset > replica.log.ledger().end().offset;
        Ok(Self {
            key,
            epoch: replica.state.epoch,
            offset,
            index: replica.log.seek(offset),
            room: wanted.partition_max_bytes.max(0) as usize,
            batches: Vec::new(),
            is_full: false,
            doubt: is_beyond.then(|| broker.proposer.refresh()),
        })
    }

    fn read(
        &mut self,
        broker: &mut Node,
        call: Call,
        answer: &mut PartitionData,
        tally: &mut Tally,
        overdue: bool,
    ) -> Result<(), ResponseError> {
        let is_confirmed = self.doubt.map(|look| broker.proposer.has_seen(look));
        let replica = broker.replicas.still_led(self.key, self.epoch)?;
        let log = &mut replica.log;
        let (start, committed) = (*log.ledger().start(), *log.ledger().committed());
        answer.log_start_offset = start.offset;
        (answer.high_watermark, answer.last_stable_offset) = (committed.offset, committed.offset);
        match is_confirmed {
            Some(true) => return Err(OffsetOutOfRange),
            Some(false) if overdue => return Err(NotLeaderOrFollower),
            Some(false) => {
                tally.is_waiting = true;
                return Ok(());
            }
            None if self.offset < start.offset => return Err(OffsetOutOfRange),
            None => {}
        }
        replica.watchers.insert(call.connection);

        self.index = self.index.max(start.index + 1);
        while self.index <= committed.index {
            let room = self.room.min(tally.room.saturating_sub(tally.gathered));
            let Some(batch) = log.batch(self.index) else {
                let room = room.min(tally.room.saturating_sub(tally.gathered + tally.reserved));
                let is_first = tally.gathered == 0 && !tally.is_waiting;
                if self.batches.is_empty() && !self.is_full && (room > 0 || is_first) {
                    log.load(self.index, room);
                    tally.reserved += room;
                    tally.is_waiting = true;
                }
                break;
            };
            let next = Header::parse(batch).map_or(self.offset, Header::next_offset);
            if next > self.offset {
                // The first batch always goes, or a consumer could be stuck before a large one.
                if batch.len() > room && tally.gathered > 0 {
                    self.is_full = true;
                    break;
                }
                self.room = self.room.saturating_sub(batch.len());
                tally.gathered += batch.len();
                self.batches.push(batch.clone());
                self.offset = next;
            }
            self.index += 1;
        }
        tally.is_ready |= self.index <= committed.index;
        Ok(())
    }
}

impl Part {
    fn finish(self) -> PartitionData {
        let (error, records) = match self.cursor {
            Ok(mut cursor) if cursor.batches.len() == 1 => (0, cursor.batches.remove(0)),
            Ok(cursor) => (0, cursor.batches.concat().into()),
            Err(error) => (error.code(), Bytes::new()),
        };
        (self.answer.with_error_code(error)).with_records(Some(records))
    }
}
