//! Connections: too many of them, and those whose client has said all that it has to say.

use caplab_faults::Kind;
use caplab_kafka::messages::{FetchRequest, MetadataRequest};

use crate::{
    client::{batch, fetch, produce},
    cluster::run,
};

#[test]
fn followers_reach_a_leader_that_turns_clients_away() {
    run(
        |config| config.max_connections = 5,
        async |cluster| {
            let mut leader = cluster.leader(1).await;
            let heal = cluster.strike(Kind::Crash, &[2, 3]);
            cluster.wait(1).await;
            let mut crowd = Vec::new();
            for _ in 0..30 {
                crowd.push(cluster.client(1).await);
            }
            let mut late = cluster.client(1).await;
            late.send(9, &MetadataRequest::default()).await;
            assert_eq!(late.frame().await, None);
            heal();
            cluster.wait(3).await;
            assert_eq!(leader.produce(batch(0, "", None)).await, Ok(0));
            crowd[3].call(9, &MetadataRequest::default()).await;
            for surplus in &mut crowd[4..] {
                assert_eq!(surplus.frame().await, None);
            }
        },
    );
}

#[test]
fn a_client_that_closes_its_side_gets_all_its_answers() {
    run(
        |config| config.sizes.window_bytes = 1_000,
        async |cluster| {
            let mut client = cluster.leader(1).await;
            for acks in [0, -1].repeat(100) {
                client.send(9, &produce(acks, batch(0, "", None))).await;
            }
            let endless = fetch(200, 1).with_min_bytes(1).with_max_wait_ms(i32::MAX);
            client.send(12, &endless).await;
            client.stream.shutdown();
            for offset in (1..200).step_by(2) {
                assert_eq!(client.produced().await, Ok(offset));
            }
            let response = client.receive::<FetchRequest>(12).await;
            assert_eq!(response.responses[0].partitions[0].high_watermark, 200);
            assert_eq!(client.frame().await, None);
        },
    );
}
