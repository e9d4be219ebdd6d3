//! What a cluster promises when its settings say nothing.

use caplab_faults::Kind;
use caplab_kafka::ResponseError::*;

use crate::{
    client::{TOPIC, batch, create, metadata},
    cluster::{run, run_with},
};

#[test]
fn what_is_acknowledged_outlasts_a_blackout() {
    run(
        |_| {},
        async |cluster| {
            let mut leader = cluster.leader(1).await;
            let values = Vec::from_iter((0..50).map(|it| it.to_string()));
            for value in &values {
                leader.produce(batch(0, value, None)).await.unwrap();
            }
            cluster.strike(Kind::PowerLoss, &[1, 2, 3])();
            cluster.wait(10).await;
            assert_eq!(cluster.leader(1).await.read(0).await, Ok(values));
        },
    );
}

#[test]
fn topics_and_offsets_from_before_the_other_brokers_started_outlast_the_first_disk() {
    run_with(
        1,
        |_| {},
        async |cluster| {
            let mut first = cluster.leader(1).await;
            assert_eq!(first.produce(batch(0, "early", None)).await, Ok(0));
            cluster.coordinator(1).await.commit(1, "").await.unwrap();
            first.create(&create("single", (1, 1), &[])).await.unwrap();
            (2..=4).for_each(|host| cluster.install(host, host as i32));
            cluster.wait(3).await;
            assert_eq!(cluster.partition(1).await.isr_nodes.len(), 3);
            let single = first.call(9, &metadata("single")).await.topics.remove(0);
            assert_eq!(single.partitions[0].replica_nodes.len(), 1);

            cluster.strike(Kind::DiskWipe, &[1])();
            cluster.wait(10).await;
            let read = cluster.leader(2).await.read(0).await;
            assert_eq!(read, Ok(vec!["early".into()]));
            let committed = cluster.coordinator(2).await.committed().await;
            assert_eq!(committed, Ok(Some((1, String::new()))));
        },
    );
}

#[test]
fn a_topic_made_while_brokers_are_down_has_them_as_replicas_and_needs_a_majority() {
    run(
        |_| {},
        async |cluster| {
            let [second, _third] = [2, 3].map(|host| cluster.strike(Kind::Crash, &[host]));
            cluster.wait(8).await;
            assert_eq!(cluster.partition(1).await.replica_nodes.len(), 3);
            let (mut leader, sent) = (cluster.leader(1).await, batch(0, "", None));
            assert_eq!(leader.produce(sent.clone()).await, Err(NotEnoughReplicas));
            second();
            cluster.wait(3).await;
            assert_eq!(cluster.leader(1).await.produce(sent).await, Ok(0));
        },
    );
}

#[test]
fn no_topic_is_made_with_fewer_replicas_than_must_be_in_sync() {
    run_with(
        1,
        |config| config.min_insync = Some(2),
        async |cluster| {
            let (mut client, topic) = (cluster.client(1).await, create(TOPIC, (1, -1), &[]));
            assert_eq!(client.create(&topic).await, Err(InvalidReplicationFactor));
            assert_eq!(
                client.find_coordinator().await,
                Err(CoordinatorNotAvailable)
            );
            cluster.install(2, 2);
            cluster.wait(2).await;
            assert_eq!(client.create(&topic).await, Ok(()));
        },
    );
}
