//! Finding offsets: a partition's ends, the first record from some time, and an epoch's end.

use std::{collections::BTreeSet, sync::Arc};

use caplab_env::Instant;
use caplab_kafka::{
    ResponseError::{self, *},
    batch::Batch,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
        OffsetForLeaderEpochResponse,
        list_offsets_request::ListOffsetsPartition,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
        offset_for_leader_epoch_request::OffsetForLeaderPartition,
        offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult},
    },
};

use super::call::{Call, Pending};
use crate::node::Node;
use crate::replication::RoleState;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
/// In place of an offset or a timestamp.
const NONE: i64 = -1;

pub(super) fn list(_: &mut Node, call: Call, request: Arc<ListOffsetsRequest>) -> Pending {
    let mut done: Vec<ListOffsetsTopicResponse> = Vec::new();
    let mut answers = Vec::new();
    // How far the search of the partition in hand has come.
    let mut searched = 0;
    // A search can be costly, and a small request could repeat one many thousand times.
    let mut seen = BTreeSet::new();
    call.later(Instant::NEVER, move |broker, _| {
        while let Some(topic) = request.topics.get(done.len()) {
            while let Some(wanted) = topic.partitions.get(answers.len()) {
                let place = (topic.name.clone(), wanted.partition_index);
                let outcome = match seen.contains(&place) {
                    true => Err(InvalidRequest),
                    false => look_up(broker, call, &topic.name, wanted, &mut searched),
                };
                let answer = match outcome {
                    Ok(answer) => answer?,
                    Err(error) => {
                        ListOffsetsPartitionResponse::default().with_error_code(error.code())
                    }
                };
                answers.push(answer.with_partition_index(wanted.partition_index));
                seen.insert(place);
                searched = 0;
            }
            let answer = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
            done.push(answer.with_partitions(std::mem::take(&mut answers)));
        }
        Some(ListOffsetsResponse::default().with_topics(std::mem::take(&mut done)))
    })
}

/// Gives `None` while the disk is read.
fn look_up(
    broker: &mut Node,
    call: Call,
    topic: &str,
    wanted: &ListOffsetsPartition,
    searched: &mut u64,
) -> Result<Option<ListOffsetsPartitionResponse>, ResponseError> {
    let (key, replica) =
        broker
            .replicas
            .led(topic, wanted.partition_index, wanted.current_leader_epoch)?;
    let now_ms = broker.replicas.wall_millis;
    let replica = broker.replicas.still_led(key, replica.state.epoch)?;
    let (log, ledger) = (&replica.log, replica.log.ledger());
    let found = |offset, timestamp| {
        let has_epoch = call.version >= 4 && offset != NONE;
        let epoch = match has_epoch {
            true if offset < ledger.end().offset => ledger.epoch_at(offset),
            true => replica.state.epoch,
            false => -1,
        };
        let answer = ListOffsetsPartitionResponse::default().with_leader_epoch(epoch);
        Ok(Some(answer.with_offset(offset).with_timestamp(timestamp)))
    };
    if wanted.timestamp == EARLIEST {
        return found(ledger.start().offset, NONE);
    }
    if wanted.timestamp != LATEST {
        *searched = ledger.older_than(wanted.timestamp).index.max(*searched);
        while *searched < ledger.committed().index {
            let Some(batch) = log.batch(*searched + 1) else {
                replica.log.load(*searched + 1, 0);
                replica.watchers.insert(call.connection);
                return Ok(None);
            };
            if log.newest(batch, now_ms) >= wanted.timestamp
                && let Some((offset, timestamp)) = first_from(batch, wanted.timestamp)
            {
                return found(offset, timestamp);
            }
            *searched += 1;
        }
    }
    // The end must not go back, which a new leader's watermark could make it do.
    match &replica.role {
        RoleState::Leader(leader) if !leader.knows_watermark(ledger) => Err(match call.version {
            5.. => OffsetNotAvailable,
            _ => LeaderNotAvailable,
        }),
        _ if wanted.timestamp == LATEST => found(ledger.committed().offset, NONE),
        _ => found(NONE, NONE),
    }
}

/// The offset and time of the batch's first record from `timestamp` on.
fn first_from(batch: &[u8], timestamp: i64) -> Option<(i64, i64)> {
    let batch = Batch::parse(batch).ok()?;
    let header = batch.header();
    // Starting too early is better than skipping what only this broker cannot read.
    let plain = header.is_compressed().then(|| batch.decompress());
    let Ok(plain) = plain.transpose() else {
        return Some((header.base_offset(), header.base_timestamp()));
    };
    let plain = plain.as_deref().unwrap_or(batch.bytes());
    let records = Batch::parse(plain).and_then(Batch::records).ok()?;
    let record = records.flatten().find(|it| it.timestamp >= timestamp)?;
    Some((record.offset, record.timestamp))
}

/// Lets a consumer see whether an unclean election has cut records that it had read.
pub(super) fn for_epoch(
    broker: &mut Node,
    call: Call,
    request: Arc<OffsetForLeaderEpochRequest>,
) -> Pending {
    let answer = |topic: &str, wanted: &OffsetForLeaderPartition| {
        let answer = EpochEndOffset::default().with_partition(wanted.partition);
        let replica =
            match broker
                .replicas
                .led(topic, wanted.partition, wanted.current_leader_epoch)
            {
                Ok((_, replica)) => replica,
                Err(error) => return answer.with_error_code(error.code()),
            };
        let (ledger, asked) = (replica.log.ledger(), wanted.leader_epoch);
        let (epoch, offset) = match ledger.end_of(asked) {
            _ if !(0..=replica.state.epoch).contains(&asked) => (-1, NONE),
            Some(end) if asked == replica.state.epoch || end.index == 0 => (asked, end.offset),
            Some(end) => (end.epoch, end.offset),
            None => (asked, ledger.start().offset),
        };
        answer.with_leader_epoch(epoch).with_end_offset(offset)
    };
    let topics = request.topics.iter().map(|topic| {
        let answers = topic.partitions.iter().map(|it| answer(&topic.topic, it));
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(answers.collect())
    });
    call.now(OffsetForLeaderEpochResponse::default().with_topics(topics.collect()))
}
