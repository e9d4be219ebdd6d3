//! Appending producers' batches.

use std::sync::Arc;

use caplab_env::Instant;
use caplab_kafka::{
    ResponseError::{self, *},
    batch::{self, Batch, MAX_DECOMPRESSED},
    messages::{
        InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse,
        produce_request::PartitionProduceData,
        produce_response::{PartitionProduceResponse, TopicProduceResponse},
    },
    wire::text,
};

use super::call::{Call, Pending};
use super::millis;
use crate::{
    cluster::OFFSETS_TOPIC,
    instruments::{DUPLICATE, OUT_OF_SEQUENCE, TOO_FEW_IN_SYNC},
    node::Node,
    replication::Gate,
};

const ALL: i16 = -1;
/// Each uncommitted batch takes memory, and with fewer acknowledgements nothing else bounds them.
const MAX_UNCOMMITTED: u64 = 1 << 18;
/// A connection's window does not bound these, since a request that times out leaves it.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;
/// A record from the future holds up retention until its time has come.
const MAX_AHEAD_MS: i64 = 7 * 24 * 3_600_000;

pub(super) fn produce(broker: &mut Node, call: Call, request: Arc<ProduceRequest>) -> Pending {
    let acks = request.acks;
    let mut response = ProduceResponse::default();
    response.responses.reserve_exact(request.topic_data.len());
    // Each gate, with the place of its partition in the response.
    let mut gates = Vec::new();
    let mut allowance = MAX_DECOMPRESSED;
    for (at, topic) in request.topic_data.iter().enumerate() {
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        for data in &topic.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(data.index);
            let outcome = match acks {
                _ if request.transactional_id.is_some() => Err(TransactionalIdAuthorizationFailed),
                ALL..=1 => accept(broker, &topic.name, data, acks, &mut allowance, &mut answer),
                _ => Err(InvalidRequiredAcks),
            };
            match outcome {
                Ok(gate) => gates.push((gate, at, answers.len())),
                Err(error) => {
                    let batch = data.records.as_deref().unwrap_or_default();
                    (broker.refusals).note(&topic.name, data.index, batch, broker.replicas.now);
                    refuse(&mut answer, error);
                }
            }
            answers.push(answer);
        }
        let answers = TopicProduceResponse::default().with_partition_responses(answers);
        response
            .responses
            .push(answers.with_name(text(&topic.name)));
    }

    let mut settle = move |broker: &mut Node, overdue| {
        while let Some(&(gate, topic, partition)) = gates.last() {
            if let Err(error) = broker.replicas.pass(gate, call.connection, overdue)? {
                let answers = &mut response.responses[topic].partition_responses;
                refuse(&mut answers[partition], error);
            }
            gates.pop();
        }
        Some(std::mem::take(&mut response))
    };
    if acks == ALL {
        return call.later(broker.now() + millis(request.timeout_ms), settle);
    }
    // Without a timeout, a slow disk pushes back on the producer.
    if acks != 0 {
        return call.later(Instant::NEVER, settle);
    }
    call.silently(Instant::NEVER, move |broker, responder, _| {
        let Some(response) = settle(broker, false) else {
            return false;
        };
        let mut answers = (response.responses.iter()).flat_map(|it| &it.partition_responses);
        // This is the only way to tell a producer that expects no answers.
        if let Some(error) = answers.find_map(|it| ResponseError::try_from_code(it.error_code)) {
            responder.turn_away(error.to_string());
        }
        true
    })
}

fn refuse(answer: &mut PartitionProduceResponse, error: ResponseError) {
    (answer.error_code, answer.base_offset) = (error.code(), -1);
}

/// Appends one partition's batch, unless the log has it already. A refusal stores nothing.
fn accept(
    broker: &mut Node,
    topic: &str,
    data: &PartitionProduceData,
    acks: i16,
    allowance: &mut usize,
    answer: &mut PartitionProduceResponse,
) -> Result<Gate, ResponseError> {
    if topic == OFFSETS_TOPIC {
        return Err(InvalidTopicException);
    }
    let (key, replica) = broker.replicas.led(topic, data.index, -1)?;
    let (ledger, instruments) = (replica.log.ledger(), &broker.instruments);
    answer.log_start_offset = ledger.start().offset;
    let bytes = data.records.as_deref().unwrap_or_default();
    if bytes.len() > replica.max_batch_bytes {
        return Err(MessageTooLarge);
    }
    let checked = Batch::parse(bytes).and_then(|it| Ok((it.header(), it.validate(allowance)?)));
    let (header, newest) = checked.map_err(|error| error.response())?;
    if header.size() < bytes.len() {
        return Err(InvalidRecord);
    }
    if header.is_transactional() {
        return Err(InvalidTxnState);
    }

    let mut gate = broker.replicas.gate(key);
    gate.committed = acks == ALL;
    if let Some(first) = header.sequence() {
        let follows_refused = broker.refusals.precede(topic, data.index, first);
        let checked = (ledger.producers)
            .check(first, header.record_count(), follows_refused)
            .inspect_err(|_| instruments.probe(&OUT_OF_SEQUENCE));
        if let Some(earlier) = checked? {
            instruments.probe(&DUPLICATE);
            (gate.index, answer.base_offset) = (earlier.index, earlier.base_offset);
            return Ok(gate);
        }
    }
    if newest > broker.replicas.wall_millis.saturating_add(MAX_AHEAD_MS) {
        return Err(InvalidTimestamp);
    }
    let is_stalled = gate.index - ledger.committed().index >= MAX_UNCOMMITTED
        || replica.log.unwritten_bytes() >= MAX_UNWRITTEN_BYTES;
    if is_stalled || gate.committed && !replica.state.can_commit() {
        instruments.probe(&TOO_FEW_IN_SYNC);
        return Err(NotEnoughReplicas);
    }
    (gate.index, answer.base_offset) = (gate.index + 1, ledger.end().offset);
    // The copy also lets go of the connection's buffer, which a small batch would pin.
    let mut copy = bytes.to_vec();
    // Some producers leave it at -1, and lookups and retention go by it.
    if header.max_timestamp() != newest {
        batch::set_max_timestamp(&mut copy, newest);
    }
    broker.replicas.append(key, copy);
    Ok(gate)
}

pub(super) fn init_producer_id(
    broker: &mut Node,
    call: Call,
    request: Arc<InitProducerIdRequest>,
) -> Pending {
    let next = broker.producer_ids.checked_add(1).ok_or(UnknownServerError);
    let count = match request.transactional_id {
        Some(_) => Err(TransactionalIdAuthorizationFailed),
        None => next,
    };
    let response = InitProducerIdResponse::default();
    call.now(match count {
        Ok(count) => {
            broker.producer_ids = count;
            // No other run of any broker has this epoch.
            response.with_producer_id(
                (i64::from(broker.replicas.epoch) << 32 | i64::from(count)).into(),
            )
        }
        Err(error) => response
            .with_producer_epoch(-1)
            .with_error_code(error.code()),
    })
}
