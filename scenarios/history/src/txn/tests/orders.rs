//! Violations that show only when the writes are put in every order.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::cases::{anomalies, finding, history};
use crate::txn::Consistency::{self, *};
use crate::txn::check;
use crate::{Finding, Model, Witness};

const READ_SKEW: &str = "0 ok w 1 50, w 2 50; 1 ok w 1 10, w 2 90 | 2 ok r 1 50, r 2 90";

#[test]
fn read_skew_is_found_wherever_it_is_forbidden() {
    for model in [
        ReadAtomic,
        ParallelSnapshotIsolation,
        SnapshotIsolation,
        Serializable,
        StrongSessionSerializable,
    ] {
        assert_eq!(anomalies(READ_SKEW, model), "G-single", "{model}");
    }
    for model in [ReadUncommitted, StrongReadCommitted, MonotonicAtomicView] {
        assert_eq!(anomalies(READ_SKEW, model), "held", "{model}");
    }
    let both_ways = format!("{READ_SKEW}; 3 ok r 1 10, r 2 50");
    assert_eq!(anomalies(&both_ways, MonotonicAtomicView), "G-single");
}

#[test]
fn appends_that_nobody_read_must_still_have_an_order() {
    let skew = "0 ok r 1 [], a 2 1, a 3 1 | 1 ok r 2 [], a 1 1, a 3 2";
    assert_eq!(anomalies(skew, SnapshotIsolation), "G-single");
    assert_eq!(anomalies(skew, ConsistentView), "G-single");
    assert_eq!(anomalies(skew, ReadAtomic), "held");
}

#[test]
fn the_witness_goes_through_the_cases() {
    let told = "a cycle in which one transaction missed a write. The reads do not show which of some transactions \
        wrote first, but every order has a forbidden cycle. Two transactions must write all their keys in the same \
        order, or that is a G0. Case 1: if T3 wrote before T1, there is a G-single. T1 must come before T2, because \
        T1 wrote 90 to key 2, and T2 read it. T2 must come before T1, because T2 read key 1 as 50, and missed the \
        later 10 that T1 wrote (in this case, T3 wrote before T1). So T1 would have to come before itself. Case 2: \
        if T1 wrote before T3, there is a G-single. T3 must come before T2, because T3 wrote 50 to key 1, and T2 \
        read it. T2 must come before T3, because T2 read key 2 as 90, and missed the later 50 that T3 wrote (in this \
        case, T1 wrote before T3). So T3 would have to come before itself.
  ┌─> T1  client 1: txn [w 1 10, w 2 90], from event 2 to event 4, ok
  │   ↓   wr on key 2: T2 read T1's write
  │   T2  client 2: txn [r 1 50, r 2 90], from event 3 to event 5, ok
  └───┘   rw on key 1: T2 missed T1's write, if T3 wrote before T1
      T3  client 0: txn [w 1 50, w 2 50], from event 0 to event 1, ok";
    let [atomic, serial] = [ReadAtomic, Serializable].map(|it| finding(READ_SKEW, it));
    let witness = serial.witness().unwrap();
    assert_eq!(
        witness.to_string(),
        format!("The history has G-single, which serializable forbids: {told}")
    );
    let cases = told.split_once(". ").unwrap().1;
    assert!(atomic.witness().unwrap().to_string().ends_with(cases));
    let stored = serde_json::to_string(witness).unwrap();
    assert_eq!(serde_json::from_str::<Witness>(&stored).unwrap(), *witness);
}

/// A group, and one of its options.
type Pick = (usize, usize);

/// A history that is valid if an option can be picked from each group, with no two that `clash`.
///
/// Each option is a key with two writers, and is picked if 2 is written before 1. Further keys make
/// one cycle of a group with no pick, and another of two picks that clash.
fn puzzle(groups: usize, options: usize, clash: impl Fn(Pick, Pick) -> bool) -> String {
    let all = || (0..groups).flat_map(|group| (0..options).map(move |it| (group, it)));
    let key = |pick: Pick| 3 * (pick.0 * options + pick.1);
    let transactions = all().map(|pick| {
        let (own, next) = (key(pick), key((pick.0, (pick.1 + 1) % options)));
        let rivals = all().filter(|it| it.0 != pick.0 && clash(pick.min(*it), pick.max(*it)));
        let rivals = String::from_iter(rivals.map(|it| format!(", r {} 1", key(it) + 1)));
        format!(
            "0 ok w {own} 1, w {} 1; 0 ok w {own} 2, w {} 1; 0 ok r {own} 1, r {} 1; 0 ok r {own} 2{rivals}",
            own + 1,
            own + 2,
            next + 2
        )
    });
    Vec::from_iter(transactions).join(";")
}

fn can_pick(picks: &[Pick], size: Pick, clash: &impl Fn(Pick, Pick) -> bool) -> bool {
    picks.len() == size.0
        || (0..size.1).map(|it| (picks.len(), it)).any(|next| {
            !picks.iter().any(|it| clash(*it, next))
                && can_pick(&[picks, &[next]].concat(), size, clash)
        })
}

#[test]
fn histories_that_need_backtracking_get_the_verdict_of_their_puzzle() {
    const ROUNDS: usize = 300;
    let (mut random, mut solvable) = (TestRng::deterministic_rng(RngAlgorithm::XorShift), 0);
    for _ in 0..ROUNDS {
        let (groups, options) = (random.random_range(4..9), 3);
        let size = groups * options;
        let clashes = Vec::from_iter((0..size * size).map(|_| random.random_bool(0.35)));
        let number = |pick: Pick| pick.0 * options + pick.1;
        let clash = |one, other| clashes[number(one) * size + number(other)];
        let is_solvable = can_pick(&[], (groups, options), &clash);
        let text = puzzle(groups, options, clash);
        for model in [SnapshotIsolation, Serializable] {
            let expected = if is_solvable { "held" } else { "G-nonadjacent" };
            assert_eq!(anomalies(&text, model), expected, "{model}: {text}");
        }
        // Each of its cycles has several missed writes.
        assert_eq!(anomalies(&text, ConsistentView), "held", "{text}");
        solvable += usize::from(is_solvable);
    }
    assert!(
        (ROUNDS / 5..ROUNDS * 4 / 5).contains(&solvable),
        "{solvable}"
    );
}

/// One pigeon more than there are holes. No search by cases refutes that quickly.
fn pigeons(holes: usize) -> String {
    puzzle(holes + 1, holes, |one, other| one.1 == other.1)
}

#[test]
fn many_cases_are_told_briefly() {
    let finding = finding(&pigeons(4), Serializable);
    let summary = &finding.witness().unwrap().summary;
    assert!(summary.ends_with("The other cases end in forbidden cycles too."));
    assert!(summary.contains("Case 1.1: if T") && summary.len() < 10_000);
    assert!(!summary.contains("  "), "a name is missing: {summary}");
}

#[test]
fn a_search_that_runs_out_of_steps_says_so() {
    let judge = |text: &str, models: &[Consistency]| {
        let verdict = check(&history(text), Model::RwRegister, models);
        (verdict.finding, verdict.is_order_open)
    };
    let hard = pigeons(12);
    assert_eq!(
        judge(&hard, &[Serializable, ReadAtomic]),
        (Finding::Held, true)
    );
    // What is forced comes first, so the hard part hides no plain violation.
    let skew = "0 ok w -1 1, w -2 1; 0 ok w -1 2, w -2 2; 0 ok r -1 1, r -2 2";
    let (finding, is_open) = judge(&format!("{hard}; {skew}"), &[Serializable]);
    assert!(finding.is_violated() && !is_open);
}
