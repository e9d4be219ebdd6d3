//! The main stories of replication and of groups as transcripts, in `snapshots/`.

mod bench;
mod broker;
mod clients;
mod coordinator;
mod world;

use std::time::Duration;

use caplab_kafka::ResponseError::*;
use insta::assert_snapshot;

use self::{
    bench::{Bench, TOPIC},
    clients::{Consumer, GROUP},
};
use crate::cluster::OFFSETS_TOPIC;

/// Three brokers, whose one partition holds the committed record `a`.
fn three_brokers() -> Bench {
    let mut bench = Bench::new(3, &[(TOPIC, 1)]);
    bench.produce(1, 0, "a");
    bench.wait(1);
    assert_eq!(bench.logs(), ["a|"; 3]);
    bench.world.transcript.clear();
    let epoch = bench.partition().epoch;
    bench.narrate(&format!(
        "{epoch}.1 is the batch of leader epoch {epoch} at index 1, and -x a message that is lost"
    ));
    bench.narrate("epochs have gaps, since brokers and controllers draw from the same count");
    bench.narrate("1 leads and is the controller; all three are in sync, and two must be");
    bench.narrate(&format!(
        "every log ends at {epoch}.1, which holds a; the followers' fetches wait at 1"
    ));
    bench
}

#[test]
fn a_batch_is_committed_through_the_in_sync_set() {
    let mut bench = three_brokers();
    bench.stall_disk(3, true);
    let reply = bench.produce(1, 1, "b");
    bench.narrate("a majority has b, but a commit takes the whole in-sync set");
    bench.wait(1);
    assert_eq!(reply.get(), None);
    assert_eq!(bench.logs(), ["a|b"; 3]);
    bench.stall_disk(3, false);
    bench.wait(1);
    assert_eq!(reply.get(), Some(&Ok(1)));
    assert_eq!(bench.logs(), ["ab|"; 3]);
    assert_snapshot!(bench.transcript());
}

#[test]
fn the_in_sync_set_shrinks_and_commits_stop_below_the_minimum() {
    let mut bench = three_brokers();
    bench.cut_off(3);
    let reply = bench.produce(1, 1, "b");
    bench.wait(10);
    assert_eq!(reply.get(), None);
    bench.narrate("3 has lagged for as long as replica.lag.time.max.ms allows");
    bench.wait(1);
    assert_eq!(reply.get(), Some(&Ok(1)));
    assert_eq!(bench.partition().in_sync, [1, 2]);

    bench.cut_off(2);
    let reply = bench.produce(1, 2, "c");
    bench.narrate("10.5 seconds pass");
    bench.run(Duration::from_millis(10_500));
    assert_eq!(reply.get(), Some(&Err(NotEnoughReplicasAfterAppend)));
    assert_eq!(
        bench.produce(1, 3, "d").get(),
        Some(&Err(NotEnoughReplicas))
    );
    assert_eq!(bench.partition().in_sync, [1]);
    assert_eq!(bench.logs()[0], "ab|c");
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_follower_catches_up_and_rejoins_the_set() {
    let mut bench = three_brokers();
    bench.cut_off(3);
    bench.wait(11);
    assert_eq!(bench.partition().in_sync, [1, 2]);
    bench.produce(1, 1, "b");
    bench.produce(1, 2, "c");
    bench.heal();
    bench.wait(1);
    assert_eq!(bench.partition().in_sync, [1, 2, 3]);
    assert_eq!(bench.logs(), ["abc|"; 3]);
    assert_snapshot!(bench.transcript());
}

#[test]
fn the_controller_elects_a_leader_from_the_set() {
    let mut bench = three_brokers();
    assert_eq!(bench.produce(1, 1, "b").get(), Some(&Ok(1)));
    bench.crash(1);
    assert_eq!(bench.logs(), ["a|b"; 2]);
    bench.narrate("2 and 3 hold b, though neither has heard that it is committed");
    bench.wait(7);
    assert_eq!(bench.partition().leader, Some(2));
    bench.narrate("had the producer missed its answer, it would send b again: that stores nothing");
    assert_eq!(bench.produce(2, 1, "b").get(), Some(&Ok(1)));
    assert_eq!(bench.produce(2, 2, "c").get(), Some(&Ok(2)));
    bench.wait(1);
    assert_eq!(bench.logs(), ["abc|"; 2]);
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_diverged_tail_is_cut_by_leader_epoch() {
    let mut bench = three_brokers();
    bench.isolate(1);
    let orphan = bench.produce(1, 1, "x");
    bench.wait(7);
    bench.produce(2, 1, "b");
    bench.wait(1);
    assert_eq!(bench.logs(), ["a|x", "ab|", "ab|"]);
    bench
        .narrate("the logs of 1 and 2 are equally long, and only the epochs show that they differ");
    bench.heal();
    bench.wait(1);
    assert_eq!(orphan.get(), Some(&Err(NotLeaderOrFollower)));
    assert_eq!(bench.logs(), ["ab|"; 3]);
    assert_eq!(bench.partition().in_sync, [2, 3, 1]);
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_group_rebalances_and_fences_the_member_that_it_removed() {
    let mut bench = Bench::new(1, &[(TOPIC, 2), (OFFSETS_TOPIC, 1)]);
    let (mut a, mut b) = (Consumer::new("a"), Consumer::new("b"));
    bench.narrate("the consumers a and b share two partitions; 1 keeps their group in a log");
    a.join(&mut bench);
    bench.narrate("a new group waits a while for more members");
    bench.wait(3);
    a.sync(&mut bench, &[(&a, "partitions 0 and 1")]);

    bench.narrate("a second member comes, which a learns from its next heartbeat");
    b.join(&mut bench);
    assert_eq!(b.generation(), None);
    assert_eq!(a.heartbeat(&mut bench), Err(RebalanceInProgress));
    a.join(&mut bench);
    let share = b.sync(&mut bench, &[]);
    assert_eq!(share.get(), None);
    a.sync(&mut bench, &[(&a, "partition 0"), (&b, "partition 1")]);
    assert_eq!(share.get(), Some(&Ok("partition 1".into())));

    bench.narrate("b falls silent for its whole session of 10 seconds, while a sends heartbeats");
    for expected in [Ok(()), Err(RebalanceInProgress)] {
        bench.run(Duration::from_secs(5));
        assert_eq!(a.heartbeat(&mut bench), expected);
    }
    a.join(&mut bench);
    assert_eq!(a.generation(), Some(3));
    a.sync(&mut bench, &[(&a, "partitions 0 and 1")]);
    assert_eq!(a.commit(&mut bench, 1, 9), Ok(()));

    bench.narrate("b wakes up, and its commit would set the partition back");
    assert_eq!(b.commit(&mut bench, 1, 4), Err(UnknownMemberId));
    let node = bench.node(1);
    let group = node.groups.group(GROUP, &node.replicas).unwrap().unwrap();
    assert!(group.offsets.values().map(|it| it.offset).eq([9]));
    assert_snapshot!(bench.transcript());
}
