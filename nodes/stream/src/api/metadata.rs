//! Telling clients where things are. Asking for a topic that is missing can create it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use caplab_env::Address;
use caplab_kafka::{
    ResponseError::{self, *},
    messages::{
        self, FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse,
        metadata_response::{
            MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
        },
    },
    wire::text,
};

use super::call::{Call, Pending};
use super::code;
use crate::{
    cluster::{BrokerId, Layout, OFFSETS_TOPIC, Order, Partition, Settings, check_name},
    groups::partition_of,
    node::{Node, Outcome},
};

/// How long an answer waits for the topics that its request creates.
const CREATION: Duration = Duration::from_secs(1);
/// One request creates no more topics than this. The client asks again for the rest.
const MAX_CREATIONS: usize = 100;
const GROUP_KEY: i8 = 0;

fn create(broker: &mut Node, topic: &str) -> Outcome {
    let config = &broker.config;
    let (partitions, replicas) = match topic {
        OFFSETS_TOPIC => (config.groups.partitions, None),
        _ => (config.partitions, config.replicas),
    };
    let order = Order::Create {
        id: (broker.random)(),
        layout: Layout::Spread {
            partitions,
            replicas,
        },
        settings: Settings::default(),
    };
    broker.proposer.order(topic, order)
}

/// Where the client of `call` reaches the broker `id`: at the listener of the same name as the one
/// that it came by. The listeners that brokers use among themselves match whatever their names.
fn address_of(broker: &Node, call: Call, id: BrokerId) -> Option<&Address> {
    let member = broker.cluster().brokers.get(&id)?;
    let listener = call.listener;
    let named = member
        .listeners
        .get(&broker.config.listeners[listener].name);
    named.or((listener == 0).then_some(&member.address))
}

pub(super) fn metadata(broker: &mut Node, call: Call, request: Arc<MetadataRequest>) -> Pending {
    let may_create = broker.config.auto_create_topics && request.allow_auto_topic_creation;
    // In version 0 an empty list means all.
    let named = (request.topics.as_ref()).filter(|it| call.version > 0 || !it.is_empty());
    let names: Vec<String> = match named {
        Some(topics) => (topics.iter())
            .map(|it| it.name.as_ref().map_or("", |it| it.as_str()).to_owned())
            .collect(),
        None => broker.cluster().topics.keys().cloned().collect(),
    };
    let mut topics: BTreeMap<_, Option<Outcome>> = names.into_iter().map(|it| (it, None)).collect();
    let cluster = broker.cluster().clone();
    let is_wanted = |name: &str| may_create && check_name(name).is_ok();
    let missing = (topics.iter_mut()).filter(|it| !cluster.topics.contains_key(it.0));
    for (name, outcome) in missing.filter(|it| is_wanted(it.0)).take(MAX_CREATIONS) {
        *outcome = Some(create(broker, name));
    }

    call.later(broker.now() + CREATION, move |broker, overdue| {
        if !overdue && topics.values().flatten().any(|it| it.get().is_none()) {
            return None;
        }
        let cluster = broker.cluster();
        let live = cluster.brokers.iter().filter(|it| it.1.live);
        let reachable: BTreeMap<_, _> = live
            .filter_map(|(id, _)| Some((*id, address_of(broker, call, *id)?)))
            .collect();
        let describe = |(name, outcome): (&String, &Option<Outcome>)| {
            let answer = MetadataResponseTopic::default()
                .with_name(Some(text(name)))
                .with_is_internal(name == OFFSETS_TOPIC);
            if let Some(topic) = cluster.topics.get(name) {
                let partitions = topic.partitions.iter().zip(0..);
                let described = partitions.map(|(it, number)| partition(&reachable, it, number));
                return answer.with_partitions(described.collect());
            }
            let error = match outcome.as_ref().and_then(|it| it.get()) {
                _ if check_name(name).is_err() => InvalidTopicException,
                Some(Err(refusal)) if refusal.error != TopicAlreadyExists => refusal.error,
                _ if may_create => LeaderNotAvailable,
                _ => UnknownTopicOrPartition,
            };
            answer.with_error_code(error.code())
        };
        let brokers = reachable.iter().map(|(id, address)| {
            MetadataResponseBroker::default()
                .with_node_id((*id).into())
                .with_host(text(address.host()))
                .with_port(address.port().into())
        });
        let response = MetadataResponse::default()
            .with_cluster_id(Some(text(&format!("{:016x}", cluster.id))))
            .with_controller_id(cluster.controller.map_or(-1, |it| it.broker).into())
            .with_brokers(brokers.collect());
        Some(response.with_topics(topics.iter().map(describe).collect()))
    })
}

fn partition(
    reachable: &BTreeMap<BrokerId, &Address>,
    state: &Partition,
    number: i32,
) -> MetadataResponsePartition {
    let ids = |ids: &[BrokerId]| {
        ids.iter()
            .copied()
            .map(messages::BrokerId)
            .collect::<Vec<_>>()
    };
    let mut offline = ids(&state.replicas);
    offline.retain(|it| !reachable.contains_key(&it.0));
    let leader = state.leader.filter(|it| reachable.contains_key(it));
    MetadataResponsePartition::default()
        .with_error_code(code(leader.ok_or(LeaderNotAvailable)))
        .with_partition_index(number)
        .with_leader_id(leader.unwrap_or(-1).into())
        .with_leader_epoch(state.epoch)
        .with_replica_nodes(ids(&state.replicas))
        .with_isr_nodes(ids(&state.in_sync))
        .with_offline_replicas(offline)
}

pub(super) fn find_coordinator(
    broker: &mut Node,
    call: Call,
    request: Arc<FindCoordinatorRequest>,
) -> Pending {
    let refusal = |error: ResponseError, message: &str| {
        FindCoordinatorResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(text(message)))
            .with_node_id((-1).into())
            .with_port(-1)
    };
    // Of the protocol's errors, this is the one on which every client gives up at once.
    if request.key_type != GROUP_KEY {
        let message = "this broker has no transactions: remove transactional.id";
        return call.now(refusal(TransactionalIdAuthorizationFailed, message));
    }
    let is_missing = !broker.cluster().topics.contains_key(OFFSETS_TOPIC);
    let creation = is_missing.then(|| create(broker, OFFSETS_TOPIC));
    call.later(broker.now() + CREATION, move |broker, overdue| {
        if !overdue && creation.as_ref().is_some_and(|it| it.get().is_none()) {
            return None;
        }
        let (cluster, key) = (
            broker.cluster(),
            partition_of(broker.cluster(), &request.key),
        );
        let leader = key.and_then(|key| cluster.partition(OFFSETS_TOPIC, key.partition)?.1.leader);
        let found = leader.and_then(|id| Some((id, address_of(broker, call, id)?)));
        Some(match (found, creation.as_ref().and_then(|it| it.get())) {
            (Some((id, address)), _) => FindCoordinatorResponse::default()
                .with_error_message(None)
                .with_node_id(id.into())
                .with_host(text(address.host()))
                .with_port(address.port().into()),
            (None, Some(Err(it))) if key.is_none() => {
                let message = format!("{OFFSETS_TOPIC} cannot be made: {}", it.message);
                refusal(CoordinatorNotAvailable, &message)
            }
            (None, _) => refusal(
                CoordinatorNotAvailable,
                "the group's partition has no leader",
            ),
        })
    })
}
