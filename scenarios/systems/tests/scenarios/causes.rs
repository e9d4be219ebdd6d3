//! A report follows the witness's value: who had it, from when, and what removed it or hid it.

use caplab_core::{Run, Scenario};

fn built_in(name: &str) -> Run {
    let scenario = Scenario::named(name).unwrap();
    scenario.run(scenario.seed())
}

/// Each of `phrases` is in a sentence of the cause, and in this order.
#[track_caller]
fn assert_leads_through(run: &Run, phrases: &[&str]) {
    let causes = run.causes();
    let mut sentences = causes.iter();
    for phrase in phrases {
        assert!(
            sentences.any(|it| it.contains(phrase)),
            "{phrase}: {causes:#?}"
        );
    }
}

#[test]
fn a_lost_message_is_followed_from_its_only_replica_to_the_copy_that_replaces_it() {
    let run = built_in("async-replication-loss");
    let phrases = [
        "was cut off",
        "No other replica got it",
        "without message",
        "No replica had it any more",
        "violated no-loss",
    ];
    assert_leads_through(&run, &phrases);

    // The witness is dated by the acknowledgement, and the page opens at the takeover.
    let page = run.report().html();
    let (_, data) = page.split_once(r#"id="data">"#).unwrap();
    let data: serde_json::Value =
        serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap();
    let story = data["story"].as_array().unwrap();
    let hides = |it: &&serde_json::Value| it["text"].as_str().unwrap().contains("without message");
    assert_eq!(story[0]["part"], "cause");
    assert_eq!(story.iter().find(hides).unwrap()["time"], data["focus"]);
}

#[test]
fn a_record_is_followed_through_a_power_loss_and_the_cuts_that_its_leader_forces() {
    let phrases = [
        "had it too",
        "lost power",
        "recovered events-0",
        "without record",
        "No replica had it any more",
    ];
    assert_leads_through(&built_in("last-replica-standing"), &phrases);
}

#[test]
fn a_stale_read_is_traced_to_a_server_that_lacked_the_value() {
    let phrases = ["stored", "were cut off", "It had not got the value"];
    assert_leads_through(&built_in("sloppy-quorum"), &phrases);
}

#[test]
fn a_deleted_value_is_followed_back_past_its_tombstone() {
    let phrases = ["crashed", "dropped the tombstone", "stored", "violated"];
    assert_leads_through(&built_in("tombstone-resurrection"), &phrases);

    // This witness has a delete, and then a read that shows the old value.
    let scenario = Scenario::named("tombstone-resurrection").unwrap();
    let run = scenario
        .set("promises", "['read-your-writes']")
        .unwrap()
        .run(1);
    assert_leads_through(&run, &["violated read-your-writes"]);
    assert!(!run.causes().concat().contains("did not show"), "{run}");
}

#[test]
fn a_duplicate_and_a_drop_are_each_told_where_they_happen() {
    assert_leads_through(
        &built_in("retry-duplicates"),
        &["were reset", "again, at batch"],
    );
    assert_leads_through(&built_in("slow-consumer"), &["too far behind"]);
}

#[test]
fn a_run_without_a_violation_has_no_cause() {
    assert_eq!(built_in("activemq-failover").causes(), [""; 0]);
}
