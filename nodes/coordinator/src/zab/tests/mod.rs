//! The protocol's main stories as transcripts, in `snapshots/`, and its races one by one.

mod ensemble;

use insta::assert_snapshot;
use proptest::{collection::vec, prelude::*};

use self::ensemble::Ensemble;
use super::Message;
use crate::wire::tests::seeded;

fn defaults(_: &mut crate::Config) {}

#[test]
fn a_new_ensemble_elects_and_commits() {
    let mut ensemble = Ensemble::new(defaults);
    ensemble.wait(0);
    ensemble.submit(1);
    assert_snapshot!(ensemble.transcript());
}

#[test]
fn the_freshest_survivor_takes_over() {
    let mut ensemble = Ensemble::running(defaults);
    ensemble.crash(2);
    ensemble.submit(3);
    ensemble.crash(3);
    ensemble.start(2);
    ensemble.wait(1);
    assert_snapshot!(ensemble.transcript());
}

#[test]
fn a_deposed_leader_cuts_its_orphan() {
    let mut ensemble = Ensemble::running(defaults);
    ensemble.isolate(Some(3));
    ensemble.submit(3);
    ensemble.wait(5);
    ensemble.submit(2);
    ensemble.isolate(None);
    ensemble.wait(3);
    assert_snapshot!(ensemble.transcript());
}

#[test]
fn a_follower_far_behind_gets_a_snapshot() {
    let mut ensemble = Ensemble::running(|config| config.diff_bytes = 0);
    ensemble.crash(1);
    ensemble.submit(3);
    ensemble.start(1);
    ensemble.wait(0);
    assert_snapshot!(ensemble.transcript());
}

#[test]
fn a_wiped_server_votes_again_after_a_fresh_commit() {
    let mut ensemble = Ensemble::running(defaults);
    ensemble.wipe(1);
    ensemble.start(1);
    ensemble.wait(0);
    assert_snapshot!(ensemble.transcript());
}

/// Were 1 and 2 to elect each other, the transaction that only 3 still has would be lost.
#[test]
fn a_wiped_server_and_a_stale_one_wait_for_the_third() {
    let mut ensemble = Ensemble::running(defaults);
    ensemble.crash(2);
    ensemble.submit(3);
    let committed = ensemble.server(3).database().zxid();
    ensemble.crash(3);
    ensemble.wipe(1);
    (1..=2).for_each(|id| ensemble.start(id));
    ensemble.wait(30);
    assert!((1..=2).all(|id| ensemble.server(id).serving().is_none()));
    ensemble.start(3);
    ensemble.wait(3);
    assert!((1..=3).all(|id| ensemble.server(id).database().zxid() >= committed));
}

/// Server 1 may have promised a later epoch to 2 before the wipe.
#[test]
fn a_wiped_server_does_not_complete_a_leaders_majority() {
    let mut ensemble = Ensemble::running(defaults);
    let committed = ensemble.server(3).database().zxid();
    ensemble.isolate(Some(2));
    ensemble.wipe(1);
    ensemble.start(1);
    ensemble.wait(1);
    assert!(ensemble.server(1).serving().is_some());
    ensemble.submit(1);
    assert_eq!(ensemble.server(3).database().zxid(), committed);
}

#[test]
fn a_commit_waits_for_a_majority_of_disks() {
    let mut ensemble = Ensemble::running(defaults);
    let before = ensemble.server(3).database().zxid();
    (2..=3).for_each(|id| ensemble.stall_disk(id, true));
    ensemble.submit(3);
    ensemble.wait(3);
    assert_eq!(ensemble.server(3).database().zxid(), before);
    ensemble.stall_disk(2, false);
    ensemble.wait(0);
    assert_eq!(ensemble.server(3).database().zxid(), before + 1);
}

/// Stops the naming after each number of messages, and crashes each set of servers there. One of
/// them comes back late, so that the other two go on without it if they can.
#[test]
fn an_ensemble_gets_one_identity_wherever_its_naming_is_cut_short() {
    let crashes = [
        &[1][..],
        &[2],
        &[3],
        &[1, 3],
        &[2, 3],
        &[3, 2],
        &[1, 2, 3],
        &[3, 1, 2],
    ];
    for (is_new, fuel) in [true, false]
        .into_iter()
        .flat_map(|it| (0..80).map(move |n| (it, n)))
    {
        for victims in crashes {
            let mut ensemble = Ensemble::new(defaults);
            if !is_new {
                ensemble = Ensemble::running(defaults);
                (1..=3).for_each(|id| ensemble.unname(id));
                (1..=3).for_each(|id| ensemble.start(id));
            }
            ensemble.fuel = fuel;
            ensemble.wait(0);
            let mut marks = ensemble.marks();
            victims.iter().for_each(|id| ensemble.crash(*id));
            ensemble.fuel = usize::MAX;
            let (late, prompt) = victims.split_last().unwrap();
            prompt.iter().for_each(|id| ensemble.start(*id));
            ensemble.wait(3);
            marks.extend(ensemble.marks());
            ensemble.start(*late);
            ensemble.wait(3);
            let story = ensemble.transcript();
            assert_eq!(ensemble.marks().len(), 3, "{story}");
            marks.extend(ensemble.marks());
            assert!(marks.iter().all(|it| *it == marks[0]), "{marks:?}\n{story}");
        }
    }
}

#[test]
fn a_late_offer_to_follow_does_not_depose_the_leader() {
    let mut ensemble = Ensemble::running(defaults);
    ensemble.crash(1);
    ensemble.wait(0);
    let term = ensemble.server(3).serving();
    ensemble.join_late(2, 3);
    assert!(term.is_some() && ensemble.server(3).serving() == term);
}

fn message() -> impl Strategy<Value = Message> {
    let byte = prop_oneof![3 => 0..16u8, 1 => any::<u8>()];
    vec(byte, 1..24).prop_filter_map("not a message", |bytes| postcard::from_bytes(&bytes).ok())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_ensemble_outlives_messages_decoded_from_noise(from in 1..=3u8, messages in vec(message(), 1..4)) {
        let mut ensemble = Ensemble::running(defaults);
        messages.iter().for_each(|message| ensemble.inject(from, message));
        ensemble.wait(2);
        prop_assert!((1..=3).all(|id| ensemble.server(id).serving().is_some()));
    }
}
