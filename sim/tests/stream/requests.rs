//! Single requests, good and bad.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use caplab_faults::stream;
use caplab_kafka::{
    ResponseError::*,
    messages::{
        create_partitions_request::CreatePartitionsTopic,
        describe_configs_request::DescribeConfigsResource,
        join_group_request::JoinGroupRequestProtocol,
        leave_group_request::MemberIdentity,
        offset_fetch_request::OffsetFetchRequestTopic,
        offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
        sync_group_request::SyncGroupRequestAssignment,
        *,
    },
    wire::{self, check, text},
};
use caplab_stream::Config;
use rand::Rng;

use crate::{
    client::{Client, GROUP, LATEST, TOPIC, batch, commit, create, fetch, list, metadata, produce},
    cluster::{Cluster, run},
};

/// Topics have one replica, on broker 1, and so do groups.
async fn alone(cluster: &Cluster) -> Client {
    let _down = cluster.strike(caplab_faults::Kind::Crash, &[2, 3]);
    cluster.wait(8).await;
    cluster.coordinator(1).await;
    cluster.leader(1).await
}

fn single(config: &mut Config) {
    (config.replicas, config.groups.replicas) = (Some(1), 1);
    (config.max_batch_bytes, config.max_request_bytes) = (1_000, 10_000);
}

fn join(member: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(text(GROUP))
        .with_member_id(text(member))
        .with_session_timeout_ms(10_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![
            JoinGroupRequestProtocol::default().with_name(text("range")),
        ])
}

#[test]
fn every_advertised_version_of_every_request_does_its_work() {
    run(single, async |cluster| {
        let mut client = alone(cluster).await;
        let apis = client
            .call(0, &ApiVersionsRequest::default())
            .await
            .api_keys;
        let mut used = std::collections::BTreeSet::new();
        for round in 0..=apis.iter().map(|it| it.max_version).max().unwrap() {
            let mut version = |api: ApiKey| {
                let range = apis.iter().find(|it| it.api_key == api as i16).unwrap();
                used.insert(range.api_key);
                let oldest = if api == ApiKey::Produce {
                    3
                } else {
                    range.min_version
                };
                round.clamp(oldest, range.max_version)
            };
            topics(&mut client, &mut version).await;
            records(&mut client, &mut version, round.into()).await;
            groups(&mut client, &mut version).await;
        }
        assert_eq!(used.len(), apis.len());
    });
}

type Version<'a> = &'a mut dyn FnMut(ApiKey) -> i16;

async fn topics(client: &mut Client, version: Version<'_>) {
    let request = ApiVersionsRequest::default();
    assert_eq!(
        client
            .call(version(ApiKey::ApiVersions), &request)
            .await
            .error_code,
        0
    );
    let request = create("extra", (1, 1), &[("retention.ms", "5")]);
    for expected in [Ok(()), Err(TopicAlreadyExists)] {
        let response = client.call(version(ApiKey::CreateTopics), &request).await;
        assert_eq!(check(response.topics[0].error_code), expected);
    }
    let grown = CreatePartitionsTopic::default().with_name(text("extra"));
    let request = CreatePartitionsRequest::default().with_topics(vec![grown.with_count(2)]);
    client
        .call(version(ApiKey::CreatePartitions), &request)
        .await;
    let response = client
        .call(version(ApiKey::Metadata), &metadata("extra"))
        .await;
    assert_eq!(response.topics[0].partitions.len(), 2);
    let topic = DescribeConfigsResource::default().with_resource_type(2);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![topic.with_resource_name(text("extra"))]);
    let response = client
        .call(version(ApiKey::DescribeConfigs), &request)
        .await;
    assert_eq!(response.results[0].configs[0].value, Some(text("5")));
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text("extra")]);
    for expected in [Ok(()), Err(UnknownTopicOrPartition)] {
        let response = client.call(version(ApiKey::DeleteTopics), &request).await;
        assert_eq!(check(response.responses[0].error_code), expected);
    }
}

async fn records(client: &mut Client, version: Version<'_>, offset: i64) {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let producer = client.call(version(ApiKey::InitProducerId), &request).await;
    let first = caplab_kafka::batch::Sequence::new(producer.producer_id.0, 0, 0);
    let sent = batch(offset, "value", Some(first));
    let response = client
        .call(version(ApiKey::Produce), &produce(-1, sent.clone()))
        .await;
    assert_eq!(
        response.responses[0].partition_responses[0].base_offset,
        offset
    );
    let response = client.call(version(ApiKey::Fetch), &fetch(offset, 1)).await;
    let fetched = response.responses[0].partitions[0].records.clone().unwrap();
    assert_eq!(
        fetched[16..],
        sent[16..],
        "only its offset and epoch change"
    );
    let response = client
        .call(version(ApiKey::ListOffsets), &list(offset))
        .await;
    assert_eq!(response.topics[0].partitions[0].offset, offset);
    let epoch = caplab_kafka::batch::Header::parse(&fetched)
        .unwrap()
        .leader_epoch();
    let part = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(text(TOPIC));
    let request =
        OffsetForLeaderEpochRequest::default().with_topics(vec![topic.with_partitions(vec![part])]);
    let response = client
        .call(version(ApiKey::OffsetForLeaderEpoch), &request)
        .await;
    assert_eq!(response.topics[0].partitions[0].end_offset, offset + 1);
}

async fn groups(client: &mut Client, version: Version<'_>) {
    let request = FindCoordinatorRequest::default().with_key(text(GROUP));
    assert_eq!(
        client
            .call(version(ApiKey::FindCoordinator), &request)
            .await
            .node_id,
        1
    );
    let mut joined = client.call(version(ApiKey::JoinGroup), &join("")).await;
    if check(joined.error_code) == Err(MemberIdRequired) {
        joined = client
            .call(version(ApiKey::JoinGroup), &join(&joined.member_id))
            .await;
    }
    let (id, generation) = (joined.member_id, joined.generation_id);
    let share = SyncGroupRequestAssignment::default().with_member_id(id.clone());
    let request = SyncGroupRequest::default()
        .with_group_id(text(GROUP))
        .with_member_id(id.clone())
        .with_generation_id(generation)
        .with_assignments(vec![share.with_assignment("all".into())]);
    assert_eq!(
        client
            .call(version(ApiKey::SyncGroup), &request)
            .await
            .assignment,
        "all"
    );
    let request = HeartbeatRequest::default().with_group_id(text(GROUP));
    let request = request
        .with_member_id(id.clone())
        .with_generation_id(generation);
    assert_eq!(
        client
            .call(version(ApiKey::Heartbeat), &request)
            .await
            .error_code,
        0
    );
    for (offset, generation) in [(7, generation), (8, generation + 1)] {
        let request = commit(offset, "note").with_member_id(id.clone());
        let request = request.with_generation_id_or_member_epoch(generation);
        client.call(version(ApiKey::OffsetCommit), &request).await;
    }
    let topic = OffsetFetchRequestTopic::default().with_name(text(TOPIC));
    let request = OffsetFetchRequest::default().with_group_id(text(GROUP));
    let request = request.with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
    let response = client.call(version(ApiKey::OffsetFetch), &request).await;
    assert_eq!(response.topics[0].partitions[0].committed_offset, 7);
    let response = client
        .call(version(ApiKey::ListGroups), &ListGroupsRequest::default())
        .await;
    assert_eq!(response.groups[0].group_id.as_str(), GROUP);
    let request = DescribeGroupsRequest::default().with_groups(vec![text(GROUP)]);
    let response = client.call(version(ApiKey::DescribeGroups), &request).await;
    assert_eq!(response.groups[0].members[0].client_id.as_str(), "test");

    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![text(GROUP)]);
    let response = client.call(version(ApiKey::DeleteGroups), &deletion).await;
    assert_eq!(check(response.results[0].error_code), Err(NonEmptyGroup));
    let request = LeaveGroupRequest::default().with_group_id(text(GROUP));
    let request = match version(ApiKey::LeaveGroup) {
        ..3 => request.with_member_id(id),
        _ => request.with_members(vec![MemberIdentity::default().with_member_id(id)]),
    };
    client.call(version(ApiKey::LeaveGroup), &request).await;
    client.call(version(ApiKey::DeleteGroups), &deletion).await;
    assert_eq!(client.committed().await, Ok(None));
}

#[test]
fn what_is_refused_gets_its_error_and_stores_nothing() {
    run(single, async |cluster| {
        let mut client = alone(cluster).await;
        let good = batch(0, "good", None);
        let mut flipped = good.to_vec();
        *flipped.last_mut().unwrap() ^= 1;
        for (sent, error) in [
            (flipped.into(), CorruptMessage),
            (good.slice(..good.len() - 1), CorruptMessage),
            (Bytes::new(), CorruptMessage),
            (batch(i64::MAX, "", None), InvalidTimestamp),
            (good.repeat(2).into(), InvalidRecord),
            (batch(0, &"x".repeat(1_000), None), MessageTooLarge),
        ] {
            assert_eq!(client.produce(sent).await, Err(error));
        }
        let in_transaction = produce(-1, good.clone()).with_transactional_id(Some(text("t")));
        for (request, error) in [
            (produce(2, good), InvalidRequiredAcks),
            (in_transaction, TransactionalIdAuthorizationFailed),
        ] {
            client.send(9, &request).await;
            assert_eq!(client.produced().await, Err(error));
        }
        assert_eq!(client.offset(LATEST).await, Ok(0));
        assert_eq!(
            client.commit(1, &"x".repeat(4_097)).await,
            Err(OffsetMetadataTooLarge)
        );
        assert_eq!(client.committed().await, Ok(None));

        for (request, error) in [
            (
                create("a", (1, 1), &[("cleanup.policy", "compact")]),
                InvalidConfig,
            ),
            (
                create("a", (1, 1), &[("retention.ms", "soon")]),
                InvalidConfig,
            ),
            (
                create("a", (1, 1), &[("min.insync.replicas", "2")]),
                InvalidConfig,
            ),
            (create("../a", (1, 1), &[]), InvalidTopicException),
            (create("a", (0, 1), &[]), InvalidPartitions),
            (create("a", (i32::MAX, 1), &[]), InvalidPartitions),
            (create("a", (1, 0), &[]), InvalidReplicationFactor),
        ] {
            assert_eq!(client.create(&request).await, Err(error));
        }
        client
            .create(&create("a", (1, 1), &[]).with_validate_only(true))
            .await
            .unwrap();
        let response = client
            .call(9, &metadata("a").with_allow_auto_topic_creation(false))
            .await;
        assert_eq!(
            check(response.topics[0].error_code),
            Err(UnknownTopicOrPartition)
        );
    });
}

#[test]
fn produce_requests_are_pipelined_and_a_waiting_fetch_is_answered_at_once() {
    run(
        |_| {},
        async |cluster| {
            let (mut producer, mut consumer) = (cluster.leader(1).await, cluster.leader(1).await);
            let waiting = fetch(0, 1).with_min_bytes(1).with_max_wait_ms(30_000);
            consumer.send(12, &waiting).await;
            cluster.wait(5).await;
            let start = cluster.env.now();
            for _ in 0..200 {
                producer.send(9, &produce(-1, batch(0, "", None))).await;
            }
            for offset in 0..200 {
                assert_eq!(producer.produced().await, Ok(offset));
            }
            let response = consumer.receive::<FetchRequest>(12).await;
            assert!(response.responses[0].partitions[0].high_watermark > 0);
            // One at a time they would take 60 ms of round trips to the followers alone.
            assert!(cluster.env.now() - start < Duration::from_millis(20));
        },
    );
}

#[test]
fn a_fetch_ends_when_what_it_reads_from_several_disks_does_not_fit() {
    let tune = |config: &mut Config| {
        single(config);
        (config.partitions, config.sizes.cache_bytes) = (3, 0);
    };
    run(tune, async |cluster| {
        let (mut client, mut wanted) = (alone(cluster).await, fetch(0, 100));
        let (sent, parts) = (
            batch(0, &"x".repeat(500), None),
            &mut wanted.topics[0].partitions,
        );
        *parts = Vec::from_iter((0..3).map(|it| parts[0].clone().with_partition(it)));
        for partition in 0..3 {
            let mut request = produce(-1, sent.clone());
            request.topic_data[0].partition_data[0].index = partition;
            client.send(9, &request).await;
            assert_eq!(client.produced().await, Ok(0));
        }
        let answers = client
            .call(12, &wanted)
            .await
            .responses
            .remove(0)
            .partitions;
        let sizes = answers.iter().map(|it| it.records.as_ref().unwrap().len());
        assert_eq!(sizes.sum::<usize>(), sent.len());
    });
}

#[test]
fn a_client_cannot_fill_a_broker_with_groups_or_repeat_a_search() {
    let tune = |config: &mut Config| (config.replicas, config.groups.replicas) = (Some(1), 1);
    run(tune, async |cluster| {
        let (mut client, mut codes) = (alone(cluster).await, Vec::new());
        for name in ["a", "b", "c", "d"] {
            let mut request = join("")
                .with_group_id(text(name))
                .with_session_timeout_ms(600_000);
            request.protocols[0].metadata = vec![0; 11 << 20].into();
            codes.push(check(client.call(3, &request).await.error_code));
        }
        assert_eq!(codes, [Ok(()), Ok(()), Ok(()), Err(PolicyViolation)]);

        let mut twice = list(0);
        twice.topics.push(twice.topics[0].clone());
        let topics = client.call(6, &twice).await.topics;
        let codes = [0, 1].map(|it| check(topics[it].partitions[0].error_code));
        assert_eq!(codes, [Ok(()), Err(InvalidRequest)]);
    });
}

#[test]
fn mangled_requests_never_stop_a_broker() {
    run(single, async |cluster| {
        let mut bystander = alone(cluster).await;
        let mut frames = vec![BytesMut::new(); 6];
        let name = &text("test");
        let sent = produce(1, batch(0, "value", None));
        wire::put_request(&mut frames[0], 0, name, 7, &sent).unwrap();
        wire::put_request(&mut frames[1], 0, name, 11, &fetch(0, 100)).unwrap();
        wire::put_request(&mut frames[2], 0, name, 5, &list(5)).unwrap();
        wire::put_request(&mut frames[3], 0, name, 3, &join("")).unwrap();
        wire::put_request(&mut frames[4], 0, name, 8, &commit(1, "note")).unwrap();
        wire::put_request(&mut frames[5], 0, name, 4, &create("a", (1, 1), &[])).unwrap();
        let (mut random, mut answered) = (stream(1, "mangling"), 0);
        for original in frames.iter().cycle().take(600) {
            let mut frame = original.clone();
            let at = random.random_range(4..frame.len());
            frame[at] = [0, 0x7f, 0x80, 0xff][random.random_range(0..4)];
            let mut client = cluster.client(1).await;
            client.stream.write_all(&frame).await.unwrap();
            let answer = cluster
                .env
                .timeout(Duration::from_millis(50), client.frame());
            answered += usize::from(matches!(answer.await, Ok(Some(_))));
        }
        assert!((100..550).contains(&answered), "{answered}");

        let mut client = cluster.client(1).await;
        client
            .stream
            .write_all(&10_001u32.to_be_bytes())
            .await
            .unwrap();
        assert_eq!(client.frame().await, None);
        assert!(bystander.produce(batch(0, "still", None)).await.is_ok());
        assert!(cluster.errors.borrow().is_empty());
    });
}
