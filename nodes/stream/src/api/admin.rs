//! Creating, growing, describing and deleting topics. Any broker does these, controller or not.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use caplab_kafka::{
    ResponseError::*,
    messages::{
        self, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
        CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse, DescribeConfigsRequest,
        DescribeConfigsResponse, TopicName,
        create_partitions_response::CreatePartitionsTopicResult,
        create_topics_request::CreatableTopic,
        create_topics_response::CreatableTopicResult,
        delete_topics_response::DeletableTopicResult,
        describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult},
    },
    protocol::StrBytes,
    wire::text,
};

use super::call::{Call, Pending, Response};
use super::millis;
use crate::{
    cluster::{BrokerId, Cluster, Layout, OFFSETS_TOPIC, Order, Refusal, Settings},
    node::{Node, Outcome},
};

/// Some clients send a timeout of 0, to mean that they will not wait for leaders.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);
const MAX_TOPICS_IN_A_REQUEST: usize = 1_000;
const TOPIC_RESOURCE: i8 = 2;
const SET_BY_TOPIC: i8 = 1;
const SET_BY_DEFAULT: i8 = 5;

/// A topic's name, and the code and message of what came of its order.
type Report = (TopicName, i16, Option<StrBytes>);

/// Places each topic's order, or only tries it out, and answers when all are over.
fn carry_out<M: Response>(
    broker: &mut Node,
    call: Call,
    orders: Vec<(TopicName, Result<Order, Refusal>)>,
    (timeout_ms, validate_only): (i32, bool),
    answer: impl Fn(&Cluster, Vec<Report>) -> M + 'static,
) -> Pending {
    let is_too_long = orders.len() > MAX_TOPICS_IN_A_REQUEST;
    let mut trial = validate_only.then(|| Cluster::clone(broker.cluster()));
    let mut outcomes = Vec::new();
    for (name, order) in orders {
        let settled = |outcome| Outcome::new(From::from(outcome));
        let outcome = match (order, &mut trial) {
            _ if is_too_long => {
                let message = "one request may name 1,000 topics at most";
                settled(Err(Refusal::new(PolicyViolation, message)))
            }
            (Err(refusal), _) => settled(Err(refusal)),
            (Ok(mut order), Some(trial)) => settled(order.apply(&name, trial, &broker.config)),
            (Ok(order), None) => broker.proposer.order(&name, order),
        };
        outcomes.push((name, outcome));
    }
    let deadline = broker.now() + millis(timeout_ms).max(SHORTEST_WAIT);
    call.later(deadline, move |broker, overdue| {
        let report = |(name, outcome): &(TopicName, Outcome)| match outcome.get() {
            Some(Ok(())) => Some((name.clone(), 0, None)),
            Some(Err(it)) => Some((name.clone(), it.error.code(), Some(text(&it.message)))),
            None => overdue.then(|| (name.clone(), RequestTimedOut.code(), None)),
        };
        let reports = outcomes.iter().map(report).collect::<Option<_>>()?;
        Some(answer(trial.as_ref().unwrap_or(broker.cluster()), reports))
    })
}

fn ids(brokers: &[messages::BrokerId]) -> Vec<BrokerId> {
    brokers.iter().map(|it| it.0).collect()
}

fn creation(broker: &Node, topic: &CreatableTopic) -> Result<Order, Refusal> {
    if topic.name.as_str() == OFFSETS_TOPIC {
        let message = "the broker itself keeps this topic";
        return Err(Refusal::new(InvalidTopicException, message));
    }
    let mut settings = Settings::default();
    for setting in &topic.configs {
        settings.set(&setting.name, setting.value.as_deref().unwrap_or_default())?;
    }
    let count = |count: i32| (count != -1).then(|| count.max(0) as usize);
    let mut given: Vec<_> = topic.assignments.iter().collect();
    given.sort_by_key(|it| it.partition_index);
    if (given.iter().zip(0..)).any(|(it, number)| it.partition_index != number) {
        let message = "the assigned partitions must be numbered from 0";
        return Err(Refusal::new(InvalidReplicaAssignment, message));
    }
    let layout = match given.is_empty() {
        true => Layout::Spread {
            partitions: count(topic.num_partitions).unwrap_or(broker.config.partitions),
            replicas: count(topic.replication_factor.into()).or(broker.config.replicas),
        },
        false => Layout::Given(given.iter().map(|it| ids(&it.broker_ids)).collect()),
    };
    Ok(Order::Create {
        id: (broker.random)(),
        layout,
        settings,
    })
}

pub(super) fn create_topics(
    broker: &mut Node,
    call: Call,
    request: Arc<CreateTopicsRequest>,
) -> Pending {
    let orders = (request.topics.iter()).map(|it| (it.name.clone(), creation(broker, it)));
    let (orders, manner) = (
        orders.collect(),
        (request.timeout_ms, request.validate_only),
    );
    carry_out(broker, call, orders, manner, |cluster, reports| {
        let result = |(name, code, message): Report| {
            let mut result = CreatableTopicResult::default();
            if let Some(topic) = cluster.topics.get(name.as_str()).filter(|_| code == 0) {
                result.num_partitions = topic.partitions.len() as i32;
                let replicas = topic.partitions.first().map_or(0, |it| it.replicas.len());
                result.replication_factor = replicas as i16;
            }
            (result.with_name(name).with_error_code(code)).with_error_message(message)
        };
        CreateTopicsResponse::default().with_topics(reports.into_iter().map(result).collect())
    })
}

pub(super) fn create_partitions(
    broker: &mut Node,
    call: Call,
    request: Arc<CreatePartitionsRequest>,
) -> Pending {
    let orders = request.topics.iter().map(|topic| {
        let given = topic.assignments.as_ref().filter(|it| !it.is_empty());
        let order = Order::Grow {
            total: topic.count.max(0) as usize,
            given: given.map(|all| all.iter().map(|it| ids(&it.broker_ids)).collect()),
            tried: false,
        };
        (topic.name.clone(), Ok(order))
    });
    let manner = (request.timeout_ms, request.validate_only);
    carry_out(broker, call, orders.collect(), manner, |_, reports| {
        let result = |(name, code, message): Report| {
            let result = CreatePartitionsTopicResult::default().with_name(name);
            result.with_error_code(code).with_error_message(message)
        };
        CreatePartitionsResponse::default().with_results(reports.into_iter().map(result).collect())
    })
}

pub(super) fn delete_topics(
    broker: &mut Node,
    call: Call,
    request: Arc<DeleteTopicsRequest>,
) -> Pending {
    let orders = (request.topic_names.iter().cloned()).map(|name| (name, Ok(Order::Delete(None))));
    let manner = (request.timeout_ms, false);
    carry_out(broker, call, orders.collect(), manner, |_, reports| {
        let result = |(name, code, message): Report| {
            let result = DeletableTopicResult::default().with_name(Some(name));
            result.with_error_code(code).with_error_message(message)
        };
        DeleteTopicsResponse::default().with_responses(reports.into_iter().map(result).collect())
    })
}

pub(super) fn describe_configs(
    broker: &mut Node,
    call: Call,
    request: Arc<DescribeConfigsRequest>,
) -> Pending {
    let (mut seen, mut results) = (BTreeSet::new(), Vec::new());
    for resource in &request.resources {
        let (kind, name) = (resource.resource_type, &resource.resource_name);
        if !seen.insert((kind, name.as_str())) {
            continue;
        }
        let mut result = DescribeConfigsResult::default().with_error_message(None);
        match broker.cluster().topics.get(name.as_str()) {
            _ if kind != TOPIC_RESOURCE => {
                result.error_code = InvalidRequest.code();
                result.error_message = Some(text("only topics' settings can be described"));
            }
            None => result.error_code = UnknownTopicOrPartition.code(),
            Some(topic) => {
                let keys = resource.configuration_keys.as_deref().unwrap_or_default();
                let min_insync = topic.partitions.first().map_or(1, |it| it.min_insync);
                for (key, value, is_own) in topic.settings.describe(&broker.config, min_insync) {
                    if keys.is_empty() || keys.iter().any(|it| it == key) {
                        let setting = DescribeConfigsResourceResult::default()
                            .with_name(key.into())
                            .with_value(Some(value.into()))
                            .with_config_source(if is_own { SET_BY_TOPIC } else { SET_BY_DEFAULT });
                        result.configs.push(setting);
                    }
                }
            }
        }
        results.push((result.with_resource_type(kind)).with_resource_name(name.clone()));
    }
    call.now(DescribeConfigsResponse::default().with_results(results))
}
