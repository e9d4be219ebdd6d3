use super::*;
use crate::script::script;

/// Client 0 has stored 7 and 8 at offsets 0 and 1.
const SENT: &str = "0 invoke send 7; 0 ok send [0,7]; 0 invoke send 8; 0 ok send [1,8]";
const POLLED: &str = "1 does poll [[0,7],[1,8]]";
const READ: &str = "2 invoke read 0; 2 ok read [[0,7],[1,8]]";

type Checker = fn(&History) -> Finding;
const NO_LOSS: Checker = |history| no_loss(history, true);

#[track_caller]
fn rejects(check: Checker, steps: &[&str], words: &str) {
    let finding = check(&script(&steps.join(";")));
    let summary = &finding.witness().expect("a violation").summary;
    assert!(summary.contains(words), "{summary}");
}

#[track_caller]
fn accepts(check: Checker, steps: &[&str]) {
    assert_eq!(check(&script(&steps.join(";"))), Finding::Held);
}

#[test]
fn a_rebalance_may_repeat_what_was_not_committed() {
    let again = "1 does commit [1,1]; 3 does assign [1,[[null,1]]]; 3 does poll [[1,8]]";
    for check in [
        NO_LOSS,
        no_phantom,
        no_duplicates,
        in_order,
        monotonic_reads,
    ] {
        accepts(check, &[SENT, POLLED, again, READ]);
    }
}

#[test]
fn what_was_acknowledged_or_polled_must_stay() {
    let short = "2 invoke read 0; 2 ok read [[0,7]]";
    rejects(NO_LOSS, &[SENT, POLLED, short], "Record 8 was acknowledged");
    let in_doubt = "0 invoke send 9; 0 info send 9";
    accepts(NO_LOSS, &[SENT, POLLED, in_doubt, READ]);
    let polled = "1 does poll [[2,9]]";
    rejects(
        NO_LOSS,
        &[SENT, POLLED, in_doubt, polled, READ],
        "9 was polled",
    );
    let unplaced = "0 invoke send 9; 0 ok send [null,9]";
    rejects(
        NO_LOSS,
        &[SENT, POLLED, unplaced, READ],
        "9 was acknowledged",
    );
    rejects(
        NO_LOSS,
        &[SENT, POLLED, "2 invoke read 1; 2 ok read [[1,8]]"],
        "Record 7",
    );
    assert_eq!(no_loss(&script(SENT), false).name(), "unknown");
}

#[test]
fn an_acknowledged_record_must_reach_the_group() {
    rejects(
        NO_LOSS,
        &[SENT, "1 does poll [[0,7]]", READ],
        "never saw it",
    );
}

#[test]
fn an_offset_holds_one_value() {
    let swapped = "1 does poll [[0,8],[1,7]]";
    rejects(NO_LOSS, &[SENT, swapped, READ], "held both 7 and 8");
    rejects(|it| no_loss(it, false), &[SENT, swapped], "held both");
    accepts(
        NO_LOSS,
        &[SENT, POLLED, READ, "2 invoke read 0 5; 2 ok read [[0,9]] 5"],
    );
}

#[test]
fn a_value_has_one_offset() {
    rejects(
        no_duplicates,
        &[SENT, "1 does poll [[2,8]]"],
        "offsets 1 and 2",
    );
}

#[test]
fn phantoms_are_unsent_failed_or_early() {
    rejects(no_phantom, &[POLLED], "nobody sent it");
    rejects(
        no_phantom,
        &[SENT, "1 does poll [[0,7]] 5"],
        "nobody sent it there",
    );
    rejects(
        no_phantom,
        &["0 invoke send 7; 0 fail send 7", READ],
        "the send failed",
    );
    rejects(no_phantom, &[POLLED, SENT], "not been sent yet");
    accepts(
        no_phantom,
        &["0 invoke send 7; 0 info send 7; 1 does poll [[0,7]]"],
    );
}

#[test]
fn a_producers_records_keep_their_order() {
    let swapped = "1 does poll [[0,8],[1,7]]";
    rejects(in_order, &[SENT, swapped], "sent 7 before 8");
    accepts(in_order, &[SENT, "1 does poll [[0,7],[1,8],[2,7]]"]);
    let reversed = "2 invoke read 0; 2 ok read [[0,8],[1,7]]";
    rejects(in_order, &[SENT, POLLED, reversed], "sent 7 before 8");
    accepts(
        in_order,
        &[
            SENT,
            "1 does poll [[5,7]]; 2 invoke read 0; 2 ok read [[1,8]]",
        ],
    );
    let two = "0 invoke send 7; 0 ok send [1,7]; 3 invoke send 8; 3 ok send [0,8]";
    accepts(in_order, &[two, swapped]);
}

#[test]
fn polls_neither_skip_nor_go_back() {
    let assigned = "0 does commit [1,4]; 1 does assign [1,[[null,4]]]";
    for (check, steps, words) in [
        (
            in_order as Checker,
            &["1 does poll [[0,7],[2,9]]"][..],
            "offset 1 was next",
        ),
        (in_order, &[POLLED, "1 does poll [[3,9]]"], "skipped ahead"),
        (
            in_order,
            &[assigned, "1 does poll [[5,9]]"],
            "offset 4 was next",
        ),
        (
            monotonic_reads,
            &[POLLED, "1 does poll [[1,8]]"],
            "went back",
        ),
        (
            monotonic_reads,
            &[assigned, "1 does poll [[3,9]]"],
            "went back",
        ),
    ] {
        rejects(check, steps, words);
    }
    accepts(
        monotonic_reads,
        &[POLLED, "1 does assign [1,[[null,null]]]", POLLED],
    );
}

#[test]
fn an_assignment_resumes_at_the_last_commit() {
    let (commits, stale) = (
        "1 does commit [1,1]; 1 does commit [1,2]",
        "3 does assign [1,[[null,1]]]",
    );
    rejects(monotonic_reads, &[commits, stale], "a commit of 2");
    rejects(
        monotonic_reads,
        &[commits, "3 does assign [1,[[null,null]]]"],
        "with no offset",
    );
    rejects(monotonic_reads, &[stale, commits], "nobody had committed");
    rejects(
        monotonic_reads,
        &["1 invoke commit [1,1]; 1 fail commit [1,1]", stale],
        "nobody",
    );
    accepts(
        monotonic_reads,
        &[
            "1 invoke commit [1,1]; 1 info commit [1,1]; 2 does commit [1,2]",
            stale,
        ],
    );
    accepts(
        monotonic_reads,
        &["3 invoke assign", commits, "3 ok assign [1,[[null,1]]]"],
    );
}

#[test]
fn a_generation_has_one_owner_for_each_partition_and_fences_off_the_last() {
    let first = "1 does assign [1,[[0,null]]]";
    rejects(
        mutual_exclusion,
        &[first, "2 does assign [1,[[0,null]]]"],
        "both given",
    );
    accepts(
        mutual_exclusion,
        &[first, first, "2 does assign [1,[[1,null]]]"],
    );
    let (second, commit) = ("2 does assign [2,[[0,null]]]", "1 does commit [1,5] 0");
    rejects(
        mutual_exclusion,
        &[first, second, commit],
        "generation had ended",
    );
    accepts(mutual_exclusion, &[first, commit, second]);
    accepts(
        mutual_exclusion,
        &[first, second, "1 invoke commit [1,5]; 1 fail commit [1,5]"],
    );
}

#[test]
fn the_harm_counts_every_record_that_the_log_or_the_group_lost() {
    let send = |it: u8| format!("0 invoke send {it} 0; 0 ok send [{it},{it}] 0");
    let sends = [send(0), send(1), send(2)].join(";");
    for (polled, kept, lost, expected) in [
        ("[[0,0]]", "[[0,0]]", 2, "2 acknowledged records were lost"),
        (
            "[[0,0],[1,1]]",
            "[[0,0],[1,1],[2,2]]",
            1,
            "1 acknowledged record was lost between the log and the group",
        ),
        (
            "[[0,0],[3,3]]",
            "[[0,0],[1,1]]",
            3,
            "3 records that had been acknowledged or polled were lost, \
             1 of them between the log and the group",
        ),
    ] {
        let history = script(&format!(
            "{sends}; 1 does poll {polled} 0; 2 does read {kept} 0"
        ));
        let finding = no_loss(&history, true);
        assert_eq!(finding.witness().unwrap().harm.as_deref(), Some(expected));
        assert_eq!(harm(&history, true), Harm::new(Some(lost), 0));
        assert_eq!(harm(&history, false).lost, None);
    }
}

#[test]
fn the_harm_counts_each_duplicated_record_once() {
    let history = script("2 does read [[0,7],[1,7],[2,7],[3,8],[4,8]] 0");
    assert_eq!(harm(&history, true).duplicated, 2);
    assert_eq!(
        no_duplicates(&history).witness().unwrap().harm.as_deref(),
        Some("2 records were stored more than once")
    );
}

#[test]
fn an_unanswered_send_may_land_only_before_the_next_acknowledged_one() {
    let sends = "0 invoke send 7; 0 info send 7; 0 invoke send 8; 0 ok send [0,8]";
    let late = "2 invoke read 0; 2 ok read [[0,8],[1,7]]";
    accepts(no_late_arrivals, &[sends, READ]);
    accepts(in_order, &[sends, late]);
    rejects(no_late_arrivals, &[sends, late], "sent 7 before 8");
}

#[test]
fn an_unanswered_commit_may_land_only_until_the_next_generation() {
    let in_doubt = "1 invoke commit [1,5]; 1 info commit [1,5]";
    let resumed = "4 does assign [3,[[null,5]]]";
    accepts(monotonic_reads, &[in_doubt, "3 does commit [1,9]", resumed]);
    let next = "3 does assign [2,[[null,null]]]; 3 does commit [2,9]";
    rejects(monotonic_reads, &[in_doubt, next, resumed], "a commit of 9");
}
