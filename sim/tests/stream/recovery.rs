//! What outlasts failover, restart and retention, and who may lead afterwards.

use std::time::Duration;

use caplab_faults::Kind;
use caplab_kafka::{
    ResponseError::*,
    batch::Sequence,
    messages::{DeleteTopicsRequest, MetadataRequest},
    wire::text,
};
use caplab_stream::{Config, Flush};

use crate::{
    client::{EARLIEST, LATEST, TOPIC, batch, create},
    cluster::run,
};

fn tiny(config: &mut Config) {
    let sizes = &mut config.sizes;
    (sizes.segment_bytes, sizes.index_bytes, sizes.cache_bytes) = (8 << 10, 300, 500);
    (sizes.offsets_slack_bytes, config.retention_check) = (500, Duration::from_secs(1));
}

fn lazy(config: &mut Config) {
    tiny(config);
    config.flush = Flush::Os;
}

fn values(numbers: std::ops::Range<i64>) -> Vec<String> {
    numbers.map(|it| it.to_string()).collect()
}

#[test]
fn a_resend_is_recognised_after_failover_restart_and_retention() {
    run(tiny, async |cluster| {
        let topic = create(TOPIC, (1, 3), &[("retention.ms", "60000")]);
        cluster.client(2).await.create(&topic).await.unwrap();
        let now = cluster.env.wall_clock().as_millis() as i64;
        let sent = |number| batch(now, "once", Some(Sequence::new(5, 0, number)));
        let mut leader = cluster.leader(1).await;
        assert_eq!(leader.produce(sent(0)).await, Ok(0));

        let heal = cluster.strike(Kind::Crash, &[1]);
        cluster.wait(8).await;
        assert_eq!(cluster.leader(2).await.produce(sent(0)).await, Ok(0));
        heal();
        for earliest in [0, 1] {
            cluster.strike(Kind::Crash, &[1, 2, 3])();
            cluster.wait(2).await;
            let mut leader = cluster.leader(1).await;
            assert_eq!(leader.produce(sent(0)).await, Ok(0));
            assert_eq!(leader.offset(EARLIEST).await, Ok(earliest));
            assert_eq!(leader.offset(LATEST).await, Ok(1));
            cluster.wait(60).await;
        }
        assert_eq!(cluster.leader(1).await.produce(sent(1)).await, Ok(1));
    });
}

#[test]
fn an_unknown_producer_starts_anywhere_but_does_not_overtake_its_own_refused_batch() {
    run(tiny, async |cluster| {
        let sent = |producer, number| batch(0, "", Some(Sequence::new(producer, 0, number)));
        let mut broker = cluster.client(1).await;
        assert_eq!(
            broker.produce(sent(5, 7)).await,
            Err(UnknownTopicOrPartition)
        );
        assert_eq!(cluster.partition(1).await.leader_id, 1);
        for (sent, outcome) in [
            (sent(6, 40), Ok(0)),
            (sent(5, 8), Err(OutOfOrderSequenceNumber)),
            (sent(5, 9), Err(OutOfOrderSequenceNumber)),
            (sent(5, 7), Ok(1)),
            (sent(5, 8), Ok(2)),
            (sent(6, 40), Ok(0)),
            (sent(6, 39), Err(OutOfOrderSequenceNumber)),
        ] {
            assert_eq!(broker.produce(sent).await, outcome);
        }
    });
}

#[test]
fn a_leader_that_is_stopped_hands_over_at_once() {
    run(tiny, async |cluster| {
        assert_eq!(cluster.partition(1).await.leader_id, 1);
        let _down = cluster.strike(Kind::Stop, &[1]);
        cluster.env.sleep(Duration::from_millis(100)).await;
        let mut heir = cluster.client(2).await;
        assert_eq!(heir.produce(batch(0, "", None)).await, Ok(0));
    });
}

#[test]
fn retention_by_size_keeps_the_newest_and_a_follower_left_behind_starts_over() {
    let trace = run(tiny, async |cluster| {
        let topic = create(
            TOPIC,
            (1, 3),
            &[("retention.bytes", "2000"), ("retention.ms", "-1")],
        );
        cluster.client(1).await.create(&topic).await.unwrap();
        let mut leader = cluster.leader(1).await;
        let heal = cluster.strike(Kind::Crash, &[3]);
        for number in 0..100 {
            let sent = batch(10 * number, &number.to_string(), None);
            assert_eq!(leader.produce(sent).await, Ok(number));
        }
        cluster.wait(2).await;
        heal();
        cluster.wait(3).await;
        assert!(cluster.agrees());

        // Only the one that started over is left.
        let _down = cluster.strike(Kind::Crash, &[1, 2]);
        cluster.wait(8).await;
        let mut leader = cluster.leader(3).await;
        let earliest = leader.offset(EARLIEST).await.unwrap();
        let kept = (100 - earliest) as usize * batch(0, "99", None).len();
        assert!((2000..2400).contains(&kept), "{kept}");
        assert_eq!(leader.read(earliest - 1).await, Err(OffsetOutOfRange));
        assert_eq!(leader.read(101).await, Err(OffsetOutOfRange));
        assert_eq!(leader.read(earliest).await, Ok(values(earliest..100)));
        for (time, offset) in [(0, earliest), (845, 85), (990, 99), (991, -1)] {
            assert_eq!(leader.offset(time).await, Ok(offset));
        }
        assert_eq!(
            leader.produce(batch(0, "", None)).await,
            Err(NotEnoughReplicas)
        );
    });
    assert_eq!(trace.probes["stream.started-over"], 1);
}

#[test]
fn offsets_outlast_their_coordinator_and_the_rewriting_of_their_log() {
    let trace = run(tiny, async |cluster| {
        cluster.partition(1).await;
        let mut coordinator = cluster.coordinator(1).await;
        for offset in 0..=50 {
            coordinator
                .commit(offset, &format!("at {offset}"))
                .await
                .unwrap();
        }
        let first = coordinator.find_coordinator().await.unwrap();
        let _down = cluster.strike(Kind::Crash, &[first]);
        cluster.wait(8).await;
        let mut coordinator = cluster.coordinator(first % 3 + 1).await;
        assert_eq!(
            coordinator.committed().await,
            Ok(Some((50, "at 50".into())))
        );

        // A topic of the same name is another topic.
        let deletion = DeleteTopicsRequest::default().with_topic_names(vec![text(TOPIC)]);
        assert_eq!(
            coordinator.call(5, &deletion).await.responses[0].error_code,
            0
        );
        let mut leader = cluster.leader(first % 3 + 1).await;
        assert_eq!(coordinator.committed().await, Ok(None));
        let resumed = batch(0, "new", Some(Sequence::new(5, 0, 77)));
        assert_eq!(leader.produce(resumed).await, Ok(0));
    });
    assert!(trace.probes["stream.head-dropped"] > 3);
}

#[test]
fn without_syncs_a_crashed_replica_may_lead_and_one_that_lost_power_may_not() {
    for (kind, is_trusted) in [
        (Kind::Crash, true),
        (Kind::PowerLoss, false),
        (Kind::DiskWipe, false),
    ] {
        run(lazy, async move |cluster| {
            let mut leader = cluster.leader(1).await;
            assert_eq!(leader.produce(batch(0, "0", None)).await, Ok(0));
            let heal = cluster.strike(Kind::Crash, &[2, 3]);
            cluster.strike(kind, &[1])();
            cluster.wait(12).await;
            assert_eq!(
                cluster.partition(1).await.leader_id == 1,
                is_trusted,
                "{kind}"
            );
            heal();
            cluster.wait(3).await;
            assert_eq!(cluster.partition(1).await.isr_nodes.len(), 3);
        });
    }
}

#[test]
fn a_follower_catches_up_after_a_power_loss_that_took_all_that_retention_had_kept() {
    run(lazy, async |cluster| {
        let topic = create(TOPIC, (1, 3), &[("retention.bytes", "200")]);
        cluster.client(1).await.create(&topic).await.unwrap();
        let mut leader = cluster.leader(1).await;
        for _ in 0..5 {
            for _ in 0..20 {
                leader.produce(batch(0, "", None)).await.unwrap();
            }
            cluster.wait(2).await;
            cluster.strike(Kind::PowerLoss, &[3])();
            cluster.wait(6).await;
            assert_eq!(cluster.partition(1).await.isr_nodes.len(), 3);
        }
    });
}

#[test]
fn after_a_power_loss_everywhere_the_partition_waits_for_all_who_were_in_sync() {
    run(lazy, async |cluster| {
        cluster.partition(1).await;
        let heals = [1, 2, 3].map(|host| cluster.strike(Kind::PowerLoss, &[host]));
        for (heal, has_leader) in heals.into_iter().zip([false, false, true]) {
            heal();
            cluster.wait(10).await;
            assert_eq!(cluster.partition(1).await.leader_id != -1, has_leader);
        }
    });
}

#[test]
fn a_broker_that_joins_gets_new_partitions_and_one_that_returns_gets_its_own_back() {
    let tune = |config: &mut Config| config.leader_rebalance = Some(Duration::from_secs(20));
    run(tune, async |cluster| {
        let (mut client, wide) = (cluster.leader(1).await, create("wide", (4, 4), &[]));
        assert_eq!(client.create(&wide).await, Err(InvalidReplicationFactor));
        cluster.install(4, 4);
        cluster.wait(1).await;
        client.create(&wide).await.unwrap();
        let all = client
            .call(9, &MetadataRequest::default().with_topics(None))
            .await;
        let leaders = all.topics[1].partitions.iter().map(|it| it.leader_id.0);
        assert_eq!(
            (all.brokers.len(), leaders.collect()),
            (4, vec![2, 3, 4, 1])
        );

        cluster.strike(Kind::Crash, &[1])();
        cluster.wait(1).await;
        assert_eq!(cluster.partition(4).await.leader_id, 2);
        cluster.wait(25).await;
        assert_eq!(cluster.partition(4).await.leader_id, 1);
    });
}

#[test]
fn a_second_broker_with_an_id_in_use_stops_and_disturbs_nothing() {
    run(tiny, async |cluster| {
        let mut leader = cluster.leader(1).await;
        cluster.install(4, 1);
        cluster.wait(25).await;
        let refusal = "another broker runs with the id 1: give each its own";
        assert_eq!(*cluster.errors.borrow(), [refusal]);
        assert_eq!(leader.produce(batch(0, "0", None)).await, Ok(0));
    });
}
