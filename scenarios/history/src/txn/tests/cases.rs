//! One small history for each anomaly, and for each thing that only looks like one.

use super::judge;
use crate::txn::Consistency::{self, *};
use crate::txn::{list_append, rw_register};
use crate::{Completion, Finding, History, Value, Witness, read_value};

fn steps(text: &str) -> Value {
    read_value(&format!("[[:{}]]", text.trim().replace(", ", "] [:"))).unwrap()
}

/// Transactions split by `;` run one after another, and those split by `|` overlap. Each is
/// `CLIENT OUTCOME STEPS`.
pub(super) fn history(text: &str) -> History {
    let mut history = History::new();
    for group in text.split(';') {
        let open = Vec::from_iter(group.split('|').map(|it| {
            let words: Vec<_> = it.trim().splitn(3, ' ').collect();
            let ticket = history.invoke(0, words[0].parse().unwrap(), "txn", (), steps(words[2]));
            (ticket, words[1])
        }));
        for (ticket, outcome) in open {
            let completion = match outcome {
                "ok" => Completion::ok(),
                "fail" => Completion::fail("aborted"),
                _ => Completion::info("timeout"),
            };
            history.complete(ticket, 0, completion);
        }
    }
    history
}

pub(super) fn finding(text: &str, model: Consistency) -> Finding {
    judge(&history(text), !text.contains(" w "), model)
}

pub(super) fn anomalies(text: &str, model: Consistency) -> String {
    match finding(text, model) {
        Finding::Violated(witness) => witness.anomalies.join(" "),
        other => other.name().to_owned(),
    }
}

const WRITE_SKEW: &str = "0 ok r 1 [], a 2 7 | 1 ok r 2 [], a 1 8";
const LONG_FORK: &str = "0 ok a 1 1 | 1 ok a 2 1 | 2 ok r 1 [1], r 2 [] | 3 ok r 1 [], r 2 [1]";

#[test]
#[rustfmt::skip]
fn each_anomaly_is_named_where_it_is_forbidden_and_allowed_below() {
    for (name, forbidding, allowing, text) in [
        ("garbage-read", ReadUncommitted, None, "0 ok r 1 [9]"),
        ("garbage-read", ReadUncommitted, None, "0 ok w 2 9, r 1 9"),
        ("duplicate-elements", ReadUncommitted, None, "0 ok a 1 1; 1 ok r 1 [1 1]"),
        ("G0", ReadUncommitted, None, "0 ok a 1 1, a 2 1 | 1 ok a 1 2, a 2 2; 2 ok r 1 [1 2], r 2 [2 1]"),
        ("G0", ReadUncommitted, None, "0 ok w 1 1, r 2 2, w 2 1 | 1 ok w 2 2, r 1 1, w 1 2"),
        ("cyclic-versions", ReadUncommitted, None, "0 ok r 1 2, w 1 1 | 1 ok r 1 1, w 1 2"),
        ("G1a", ReadCommitted, Some(ReadUncommitted), "0 fail w 1 1; 1 ok r 1 1"),
        ("G1a dirty-update", ReadCommitted, Some(ReadUncommitted), "0 fail a 1 1; 1 ok a 1 2; 2 ok r 1 [1 2]"),
        ("G1b", ReadCommitted, Some(ReadUncommitted), "0 ok w 1 1, w 1 2 | 1 ok r 1 1"),
        ("G1c", ReadCommitted, Some(ReadUncommitted), "0 ok w 1 1, r 2 1 | 1 ok w 2 1, r 1 1"),
        ("future-read", ReadCommitted, Some(ReadUncommitted), "0 ok r 1 [1], a 1 1"),
        ("incompatible-order", ReadCommitted, Some(ReadUncommitted), "0 ok a 1 1 | 1 ok a 1 2; 0 ok r 1 [1] | 1 ok r 1 [2]"),
        ("incompatible-order", ReadCommitted, Some(ReadUncommitted), "0 ok a 1 1, a 1 2; 1 ok r 1 [2]"),
        ("internal", ReadAtomic, Some(MonotonicAtomicView), "0 ok w 1 1, r 1 nil"),
        ("lost-update", CursorStability, Some(ReadAtomic), "0 ok r 1 nil, w 1 1 | 1 ok r 1 nil, w 1 2"),
        ("G-single", MonotonicAtomicView, Some(ReadCommitted), "0 ok w 1 1, w 2 1 | 1 ok r 1 1, r 2 nil"),
        ("G-single", ReadAtomic, Some(MonotonicAtomicView), "0 ok a 1 1, a 2 1 | 1 ok r 2 [], r 1 [1]"),
        ("G-single", ConsistentView, Some(ReadAtomic), "0 ok a 1 1 | 1 ok r 1 [1], a 2 1 | 2 ok r 2 [1], r 1 []"),
        ("G-nonadjacent", SnapshotIsolation, Some(ParallelSnapshotIsolation), LONG_FORK),
        ("G2-item", RepeatableRead, Some(StrongSnapshotIsolation), WRITE_SKEW),
        ("G0-process", StrongSessionReadUncommitted, Some(Serializable), "0 ok a 1 1; 0 ok a 1 2; 1 ok r 1 [2 1]"),
        ("G1c-realtime", StrongReadCommitted, Some(StrongSessionSerializable), "0 ok r 1 1; 1 ok w 1 1"),
        ("G-single-process", StrongSessionSerializable, Some(StrongReadCommitted), "0 ok a 1 1; 0 ok r 1 []"),
        ("G-single-realtime", StrictSerializable, Some(StrongSessionSerializable), "0 ok w 1 1; 1 ok w 1 2; 2 ok r 1 1"),
        ("cyclic-versions", StrictSerializable, Some(Serializable), "0 ok w 1 1 | 1 ok w 1 2; 2 ok r 1 1; 3 ok r 1 2"),
    ] {
        assert_eq!(anomalies(text, forbidding), name, "{text}");
        if let Some(model) = allowing {
            assert_eq!(anomalies(text, model), "held", "{text}");
        }
    }
}

#[test]
fn a_transaction_in_doubt_counts_only_if_it_must_have_committed() {
    let late = "0 info a 1 1, r 2 [9]; 1 ok r 1 []; 1 ok r 1 [1]";
    assert_eq!(anomalies(late, StrictSerializable), "held");
    let in_part = "0 info a 1 1, a 2 1; 1 ok r 1 [1], r 2 []";
    assert_eq!(anomalies(in_part, Serializable), "G-single");
    // It may have aborted, which only read-committed holds against the read.
    let crossed = "0 info a 1 1, a 2 1 | 1 ok a 1 2, a 2 2; 2 ok r 1 [1 2], r 2 [2 1]";
    assert_eq!(anomalies(crossed, ReadUncommitted), "held");
    assert_eq!(anomalies(crossed, ReadCommitted), "G0");
}

#[test]
fn a_session_is_a_client_until_it_times_out() {
    for (text, expected) in [
        ("0 ok a 1 1 | 0 ok r 1 []", "held"),
        // The read gets the process number of the second, not that of the append.
        ("0 ok a 1 1 | 0 ok a 2 1; 0 ok r 1 []", "G-single-process"),
        ("0 ok a 1 1; 0 fail a 2 1; 0 ok r 1 []", "G-single-process"),
        ("0 ok a 1 1; 0 info a 2 1; 0 ok r 1 []", "held"),
    ] {
        assert_eq!(
            anomalies(text, StrongSessionSerializable),
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_value_that_was_written_twice_proves_nothing() {
    for (text, expected) in [
        ("0 ok a 1 1; 0 ok a 1 1; 0 ok r 1 [1 1]", "unknown"),
        ("0 ok w 1 1; 0 ok w 1 2; 0 ok w 1 1; 0 ok r 1 1", "unknown"),
        ("0 ok w 1 1; 0 ok w 1 nil; 0 ok r 1 nil", "unknown"),
        ("0 ok w 1 1; 0 ok w 1 1; 0 ok w 1 2; 0 ok r 1 2", "held"),
        (
            "0 fail a 1 1; 0 ok a 1 1; 0 fail a 1 1; 0 ok r 1 [1]",
            "held",
        ),
        (
            "0 ok a 1 1, a 1 1, a 2 1; 0 ok r 1 [1 1], r 2 []",
            "G-single-realtime",
        ),
    ] {
        assert_eq!(anomalies(text, StrictSerializable), expected, "{text}");
    }
}

#[test]
fn several_models_are_each_applied() {
    let history = history(&format!("{WRITE_SKEW}; 2 ok r 3 [1]; 3 ok a 3 1"));
    let names = |models| {
        list_append(&history, models)
            .witness()
            .unwrap()
            .anomalies
            .join(" ")
    };
    assert_eq!(names(&[ReadCommitted, Serializable]), "G2-item");
    assert_eq!(
        names(&[StrongReadCommitted, Serializable, RepeatableRead]),
        "G1c-realtime G2-item"
    );
    assert_eq!(names(&[]), "G2-item G1c-realtime");
}

#[test]
fn what_cannot_be_judged_is_unknown() {
    assert_eq!(
        anomalies("0 info a 1 1; 0 fail a 1 2", Serializable),
        "unknown"
    );
    let Finding::Unknown(reason) = rw_register(&history(WRITE_SKEW), &[]) else {
        panic!("lists were judged as registers");
    };
    assert!(reason.contains("try the list-append model"), "{reason}");
}

/// Forks of all `pairs` make one ring, in which every other link is a missed write.
fn ring(pairs: usize) -> String {
    let pair = |it| {
        format!(
            "{it} ok a {it} 1 | {it} ok r {it} [1], r {} []",
            (it + 1) % pairs
        )
    };
    Vec::from_iter((0..pairs).map(pair)).join(" | ")
}

#[test]
fn a_long_cycle_is_found_and_told_briefly() {
    let finding = finding(&ring(20_000), SnapshotIsolation);
    let witness = finding.witness().unwrap();
    assert_eq!(
        (witness.anomalies.join(" "), witness.cycle.len()),
        ("G-nonadjacent".into(), 40_000)
    );
    assert!(witness.to_string().len() < 5_000);
}

#[test]
fn a_search_that_runs_out_of_steps_never_says_held() {
    // Each of many readers misses the head of one long chain, which never leads back to it.
    let tangle = |size: usize| {
        let chain = (0..size).map(|it| format!("0 ok r {it} [1], a {} 1;", it + 1));
        let (chain, readers) = (
            String::from_iter(chain),
            ";1 ok r 0 [], r -1 [1]".repeat(size),
        );
        format!("0 ok a 0 1; {chain} 0 ok r {size} [1], r -1 []; 1 ok a -1 1 {readers}")
    };
    assert_eq!(anomalies(&tangle(50), ConsistentView), "held");
    assert_eq!(anomalies(&tangle(5_000), ConsistentView), "unknown");
    assert_eq!(
        anomalies(&tangle(5_000), SnapshotIsolation),
        "G-nonadjacent"
    );
    let burst =
        |from| Vec::from_iter((from..from + 1_100).map(|it| format!("{it} ok w 1 {it}"))).join("|");
    let bursts = format!("{}; {}", burst(0), burst(2_000));
    assert_eq!(anomalies(&bursts, StrictSerializable), "held");
}

#[test]
fn the_witness_tells_and_draws_the_cycle() {
    let finding = finding("0 ok w 1 1; 1 ok w 1 2; 2 ok r 1 1", StrictSerializable);
    let witness = finding.witness().unwrap();
    assert_eq!(
        witness.to_string(),
        "The history has G-single-realtime, which strict-serializable forbids: a cycle in which one transaction \
         missed a write, given the order in real time. T1 must come before T2, because T1 finished before T2 began. \
         T2 must come before T1, because T2 read key 1 as 1, and missed the later 2 that T1 wrote (a write of 1 \
         finished before a write of 2 began). So T1 would have to come before itself.
  ┌─> T1  client 1: txn [w 1 2], from event 2 to event 3, ok
  │   ↓   realtime: T1 finished before T2 began
  │   T2  client 2: txn [r 1 1], from event 4 to event 5, ok
  └───┘   rw on key 1: T2 missed T1's write
  client 0: txn [w 1 1], from event 0 to event 1, ok"
    );
    let stored = serde_json::to_string(witness).unwrap();
    assert_eq!(serde_json::from_str::<Witness>(&stored).unwrap(), *witness);
}

#[test]
fn another_witness_is_stored_without_the_fields_of_transactions() {
    let (stored, witness) = (
        r#"{"summary":"Lost.","time":1,"operations":[]}"#,
        Witness::new(1, "Lost."),
    );
    assert_eq!(serde_json::to_string(&witness).unwrap(), stored);
    assert_eq!(serde_json::from_str::<Witness>(stored).unwrap(), witness);
}

#[test]
fn models_are_read_by_any_of_elles_names() {
    assert_eq!(":Strong_Serializable".parse(), Ok(StrictSerializable));
    assert_eq!("SI".parse(), Ok(SnapshotIsolation));
    assert_eq!("PL-2.99".parse(), Ok(RepeatableRead));
    for (name, nearest) in [
        ("serialisable", "serializable"),
        ("linearizable", "strict-serializable"),
    ] {
        let error = name.parse::<Consistency>().unwrap_err().to_string();
        assert!(
            error.contains(&format!("did you mean `{nearest}`")),
            "{error}"
        );
    }
}
