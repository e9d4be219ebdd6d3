//! The protocol's main stories as transcripts, in `snapshots/`.

mod bench;
mod world;

use caplab_env::Role;
use insta::assert_snapshot;

use self::bench::Bench;
use crate::Sizes;

#[test]
fn an_election_and_a_first_commit() {
    let mut bench = Bench::new(Sizes::default());
    bench.narrate("three replicas start with empty logs");
    bench.wait(100);
    assert_eq!(bench.masters(), [1]);
    bench.append(1, "a");
    assert_eq!(bench.states(), ["a"; 3]);
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_candidate_hands_over_to_the_better_log() {
    let mut bench = Bench::running(Sizes::default());
    bench.cut_off(2);
    bench.append(1, "b");
    assert_eq!(bench.states(), ["ab", "a", "ab"]);
    bench.heal();
    bench.crash(1);
    bench.wait(3_000);
    assert_eq!(bench.masters(), [3]);
    assert_eq!(bench.states(), ["ab"; 2]);
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_deposed_master_cuts_its_diverged_tail() {
    let mut bench = Bench::running(Sizes::default());
    bench.isolate(1);
    bench.append(1, "x");
    bench.wait(3_000);
    assert_eq!(bench.masters(), [2]);
    bench.append(2, "b");
    bench.heal();
    bench.wait(1_000);
    assert_eq!(bench.states(), ["ab"; 3]);
    assert_eq!(bench.log_slot(1), 0, "it needed no copy");
    assert_snapshot!(bench.transcript());
}

/// Replica 3 misses two records, and comes back after the master has given up on it.
fn absence(sizes: Sizes) -> Bench {
    let mut bench = Bench::running(sizes);
    bench.cut_off(3);
    bench.wait(3_000);
    bench.append(1, "b");
    bench.append(1, "c");
    assert_eq!(bench.states(), ["abc", "abc", "a"]);
    bench.heal();
    bench.wait(1_000);
    assert_eq!(bench.states(), ["abc"; 3]);
    assert_eq!(bench.status(3).role, Role::Follower);
    bench
}

#[test]
fn a_slave_catches_up_by_records() {
    let bench = absence(Sizes::default());
    assert_eq!(bench.log_slot(3), 0, "it needed no copy");
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_slave_far_behind_takes_a_whole_copy() {
    let bench = absence(Sizes {
        checkpoint_bytes: 1,
        ..Sizes::default()
    });
    assert_eq!(bench.log_slot(3), 1, "it took one copy");
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_master_without_slaves_steps_down() {
    let mut bench = Bench::running(Sizes::default());
    bench.cut_off(1);
    bench.narrate("its session lives, so nobody else can claim until it gives up");
    bench.append(1, "x");
    bench.wait(1_500);
    assert_eq!(bench.masters(), [1]);
    bench.wait(1_500);
    assert_eq!(bench.masters(), [2]);
    assert_eq!(bench.states(), ["a"; 3]);
    assert_snapshot!(bench.transcript());
}

#[test]
fn a_read_waits_until_a_quorum_confirms_the_master() {
    let mut bench = Bench::running(Sizes::default());
    bench.narrate("round 1 went out before the read comes, so its answers prove nothing");
    bench.show_rounds(true);
    let first = bench.confirm(1);
    assert_eq!(bench.confirmed(1), first);
    bench.show_rounds(false);

    bench.isolate(1);
    bench.wait(2_000);
    bench.append(2, "b");
    bench.narrate("1 still takes itself for the master, and would answer without b");
    assert_eq!(bench.masters(), [1, 2]);
    assert_eq!(bench.states(), ["a", "ab", "ab"]);
    bench.show_rounds(true);
    let second = bench.confirm(1);
    bench.show_rounds(false);
    bench.wait(1_000);
    bench.narrate("no quorum has confirmed that round, so the read gets no answer");
    assert!(bench.confirmed(1) < second);
    assert_eq!(bench.masters(), [2]);
    assert_snapshot!(bench.transcript());
}
