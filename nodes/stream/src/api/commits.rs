//! Committing, fetching and deleting a group's offsets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use caplab_kafka::{
    ResponseError::{self, *},
    messages::{
        DeleteGroupsRequest, DeleteGroupsResponse, OffsetCommitRequest, OffsetCommitResponse,
        OffsetFetchRequest, OffsetFetchResponse,
        delete_groups_response::DeletableGroupResult,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic},
    },
    wire::text,
};

use super::call::{Call, Pending};
use super::code;
use crate::{
    groups::Caller,
    instruments::STALE_COMMIT,
    node::Node,
    offsets::{Commit, Entry},
    replication::Gate,
};

/// [`Replicas::pass`](crate::replication::Replicas::pass), with the errors that a group's client knows.
pub(super) fn pass(
    broker: &mut Node,
    gate: Gate,
    call: Call,
    overdue: bool,
) -> Option<Result<(), ResponseError>> {
    let outcome = broker.replicas.pass(gate, call.connection, overdue)?;
    Some(outcome.map_err(|error| match error {
        NotLeaderOrFollower => NotCoordinator,
        _ => CoordinatorNotAvailable,
    }))
}

/// The same, for a request that may have been refused before it came to a gate.
fn pass_unless_refused(
    broker: &mut Node,
    gate: Result<Gate, ResponseError>,
    call: Call,
    overdue: bool,
) -> Option<Result<(), ResponseError>> {
    match gate {
        Ok(gate) => pass(broker, gate, call, overdue),
        Err(error) => Some(Err(error)),
    }
}

/// Appends an entry that a client asks for, unless it could not be committed.
fn store(broker: &mut Node, group: &str, entry: Entry) -> Result<Gate, ResponseError> {
    let key = broker.groups.shard_of(group, &broker.replicas)?;
    if !broker.replicas.all[&key].state.can_commit() {
        return Err(CoordinatorNotAvailable);
    }
    broker
        .groups
        .record(key, group, entry, &mut broker.replicas);
    Ok(broker.replicas.gate(key))
}

pub(super) fn commit(broker: &mut Node, call: Call, request: Arc<OffsetCommitRequest>) -> Pending {
    let (mut response, mut offsets) = (OffsetCommitResponse::default(), BTreeMap::new());
    for topic in &request.topics {
        let mut answers = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
        for wanted in &topic.partitions {
            let metadata = wanted.committed_metadata.as_deref().unwrap_or_default();
            let key = match broker
                .cluster()
                .partition(&topic.name, wanted.partition_index)
            {
                None => Err(UnknownTopicOrPartition),
                _ if metadata.len() > broker.config.groups.max_metadata_bytes => {
                    Err(OffsetMetadataTooLarge)
                }
                Some((key, _)) => Ok(key),
            };
            if let Ok(key) = key {
                let commit = Commit {
                    offset: wanted.committed_offset,
                    leader_epoch: wanted.committed_leader_epoch,
                    metadata: metadata.to_owned(),
                };
                offsets.insert(key, commit);
            }
            let answer = OffsetCommitResponsePartition::default().with_error_code(code(key));
            (answers.partitions).push(answer.with_partition_index(wanted.partition_index));
        }
        response.topics.push(answers);
    }

    let caller = Caller {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let (group, now) = (&request.group_id, broker.now());
    let allowed = broker
        .groups
        .step(group, &mut broker.replicas, |members, _| {
            members.may_commit(caller, now)
        });
    if matches!(allowed, Err(UnknownMemberId | IllegalGeneration)) {
        broker.instruments.probe(&STALE_COMMIT);
    }
    let room = broker.groups.check_room(group, &broker.replicas, |group| {
        offsets.iter().any(|(key, commit)| {
            let known = group.offsets.get(key);
            known.is_none_or(|it| it.metadata.len() < commit.metadata.len())
        })
    });
    let entry = Entry::Offsets(offsets.into_iter().collect());
    let gate = allowed.and(room).and_then(|()| store(broker, group, entry));
    let deadline = now + broker.config.groups.commit_timeout;
    call.later(deadline, move |broker, overdue| {
        let outcome = pass_unless_refused(broker, gate, call, overdue)?;
        let answers = response.topics.iter_mut().flat_map(|it| &mut it.partitions);
        for answer in answers.filter(|it| it.error_code == 0) {
            answer.error_code = code(outcome);
        }
        Some(std::mem::take(&mut response))
    })
}

pub(super) fn fetch(broker: &mut Node, call: Call, request: Arc<OffsetFetchRequest>) -> Pending {
    let (cluster, name) = (broker.cluster(), &request.group_id);
    let offsets = broker
        .groups
        .group(name, &broker.replicas)
        .ok()
        .flatten()
        .map(|it| &it.offsets);
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        let numbers = wanted.entry(&topic.name).or_default();
        numbers.extend(&topic.partition_indexes);
    }
    if let (None, Some(offsets)) = (&request.topics, offsets) {
        for (topic, key, _) in (cluster.partitions()).filter(|it| offsets.contains_key(&it.1)) {
            wanted.entry(topic).or_default().insert(key.partition);
        }
    }
    let unknown = OffsetFetchResponsePartition::default().with_committed_offset(-1);
    let mut response = OffsetFetchResponse::default();
    for (topic, numbers) in wanted {
        let answers = numbers.into_iter().map(|number| {
            let answer = unknown.clone().with_partition_index(number);
            let partition = cluster.partition(topic, number);
            match partition.and_then(|(key, _)| offsets?.get(&key)) {
                None => answer,
                Some(commit) => answer
                    .with_committed_offset(commit.offset)
                    .with_committed_leader_epoch(commit.leader_epoch)
                    .with_metadata(Some(text(&commit.metadata))),
            }
        });
        let answers = OffsetFetchResponseTopic::default().with_partitions(answers.collect());
        response.topics.push(answers.with_name(text(topic)));
    }

    let gate = broker
        .groups
        .shard_of(name, &broker.replicas)
        .map(|key| broker.replicas.gate(key));
    let deadline = broker.now() + broker.config.groups.commit_timeout;
    call.later(deadline, move |broker, overdue| {
        if let Err(error) = pass_unless_refused(broker, gate, call, overdue)? {
            // Clients retry on this one, while some give up on the other.
            let error = match error {
                CoordinatorNotAvailable => CoordinatorLoadInProgress,
                error => error,
            };
            for answer in response.topics.iter_mut().flat_map(|it| &mut it.partitions) {
                let blank = unknown.clone().with_error_code(error.code());
                *answer = blank.with_partition_index(answer.partition_index);
            }
            response.error_code = if call.version >= 2 { error.code() } else { 0 };
        }
        Some(std::mem::take(&mut response))
    })
}

pub(super) fn delete_groups(
    broker: &mut Node,
    call: Call,
    request: Arc<DeleteGroupsRequest>,
) -> Pending {
    let mut delete = |name: &str| match broker.groups.group(name, &broker.replicas)? {
        None => Err(GroupIdNotFound),
        Some(group) if !group.membership.is_empty() => Err(NonEmptyGroup),
        Some(_) => store(broker, name, Entry::Deleted),
    };
    let gates: Vec<_> = request.groups_names.iter().map(|it| delete(it)).collect();
    let deadline = broker.now() + broker.config.groups.commit_timeout;
    call.later(deadline, move |broker, overdue| {
        let mut response = DeleteGroupsResponse::default();
        for (name, gate) in request.groups_names.iter().zip(&gates) {
            let outcome = pass_unless_refused(broker, *gate, call, overdue)?;
            let result = DeletableGroupResult::default().with_group_id(name.clone());
            response.results.push(result.with_error_code(code(outcome)));
        }
        Some(response)
    })
}
