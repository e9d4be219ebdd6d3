//! The store's invariants see a broken rule when it breaks, and demand only what the settings
//! promise.

use caplab_core::{RunResult, Scenario};
use caplab_store::SyncMode;

/// Ten seconds of registers on three hosts, with these top-level `keys`.
fn registers(keys: &str) -> Scenario {
    let text = format!(
        "format = 1\nduration = \"10s\"\nworkload = {{ kind = \"register\", rate = 20 }}\n{keys}"
    );
    Scenario::parse("store", &text).unwrap()
}

fn assert_no_alarm(result: &RunResult) {
    let is_ours = |name: &str| name.starts_with("store-") || name == "reads-confirmed";
    let checks = result.checks.iter().filter(|it| is_ours(it.name.name()));
    assert!(checks.clone().count() >= 5);
    for check in checks {
        assert_eq!(check.result, "held", "seed {}: {check:?}", result.seed);
    }
}

/// The check that `plant` names sees it under `faults`, though no client does.
fn assert_seen(plant: &str, faults: &str, witness: &str) {
    assert_seen_with("", plant, faults, witness);
}

fn assert_seen_with(sizes: &str, plant: &str, faults: &str, witness: &str) {
    let scenario = registers(&format!("{sizes}\nfault = [{faults}]"));
    assert_no_alarm(scenario.run(1).result());
    let mut bugs = caplab_store::BUGS.iter().chain(caplab_journal::BUGS);
    let name = bugs.find(|it| it.name == plant).unwrap().check.unwrap();
    let run = scenario.plant(plant).unwrap().run(1);
    let check = run.result().checks.iter().find(|it| it.name.name() == name);
    let found = check.unwrap().witness.as_ref().map(|it| &it.summary);
    assert!(
        found.is_some_and(|it| it.contains(witness)),
        "{plant}: {found:?}"
    );
    assert!(!run.result().violated("linearizable"), "{plant}");
}

#[test]
fn some_mistakes_show_with_no_fault_at_all() {
    assert_seen(
        "acknowledge-before-sync",
        "",
        "but a power loss would leave it",
    );
    assert_seen("forget-promise", "", "an earlier promise");
    assert_seen("skip-directory-sync", "", "an earlier promise");
    assert_seen("stale-confirmation", "", "since the read came");
}

#[test]
fn a_commit_of_an_earlier_epoch_shows_at_the_first_failover_that_leaves_one_in_doubt() {
    let faults = r#"{ kind = "partition", at = "1s", for = "8s", targets = ["kv:followers"], from = ["kv:leader"], one_way = true }"#;
    assert_seen(
        "commit-by-counting",
        faults,
        "behind one of the master's own",
    );
}

#[test]
fn a_vote_that_returns_too_early_shows_with_one_wipe() {
    let faults = r#"{ kind = "disk-wipe", at = "3s", for = "1s", targets = ["kv:follower:host"] }"#;
    // The records must come in several steps, or they are there before the vote is.
    let sizes = "store = { batch_bytes = 64, window_bytes = 64 }";
    assert_seen_with(
        sizes,
        "vote-before-catch-up",
        faults,
        "the cluster relies on it",
    );
}

#[test]
fn a_master_that_stays_shows_before_the_fault_heals() {
    let faults = r#"{ kind = "crash", at = "1s", for = "7s", targets = ["kv:followers"] }"#;
    assert_seen("never-step-down", faults, "heard from no majority");
}

#[test]
fn a_checkpoint_with_the_state_of_another_index_shows_without_a_restart() {
    let faults =
        r#"{ kind = "latency", at = "1s", for = "8s", targets = ["kv:all"], delay = "100ms" }"#;
    let sizes = "store.checkpoint_bytes = 4096";
    assert_seen_with(sizes, "checkpoint-ahead", faults, "that of another index");
}

#[test]
fn a_longer_log_of_an_earlier_epoch_must_not_win() {
    // The first master writes alone. It is back for the election that follows its successor's
    // crash.
    let faults = r#"
        { kind = "partition", at = "1s", for = "7s", targets = ["kv:leader"], from = ["kv:all"] },
        { kind = "crash", at = "1s", on = "kv:leading", for = "8s", targets = ["trigger"] },
    "#;
    let scenario = registers(&format!("fault = [{faults}]"))
        .set("duration", "16s")
        .unwrap();
    assert_no_alarm(scenario.run(1).result());
    let run = scenario.plant("rank-by-position").unwrap().run(1);
    assert!(run.result().violated("store-commits-survive"));
}

#[test]
fn no_mode_is_held_to_more_than_it_promises() {
    let faults = r#"fault = [
        { kind = "partition", at = "1s", for = "6s", targets = ["kv:leader:host"] },
        { kind = "power-loss", at = "8s", for = "1s", targets = ["all"] },
    ]"#;
    for mode in SyncMode::ALL {
        let scenario = registers(faults).set("store.sync", mode).unwrap();
        assert_no_alarm(scenario.run(1).result());
        let chaos = Scenario::named("kv-primary-chaos").unwrap();
        let chaos = chaos
            .set("store.sync", mode)
            .unwrap()
            .set("duration", "12s")
            .unwrap();
        (0..3).for_each(|seed| assert_no_alarm(chaos.run(seed).result()));
    }
}

#[test]
fn nothing_is_demanded_once_most_disks_are_lost() {
    let faults = r#"fault = [{ kind = "disk-wipe", at = "3s", for = "1s", targets = ["all"] }]"#;
    assert_no_alarm(registers(faults).run(1).result());
}

#[test]
fn a_swap_with_watch_succeeds_unless_its_key_has_changed() {
    let changes = [
        ("workload.watch_share", "1"),
        ("workload.cas_share", "0.5"),
        ("workload.keys", "1"),
    ];
    let run = registers("").set_all(changes).unwrap().run(1);
    run.assert_passed();
    let swaps = Vec::from_iter(run.history().operations().filter(|it| it.f() == "cas"));
    assert!(swaps.iter().any(|it| it.is_ok()) && swaps.iter().any(|it| !it.is_ok()));
}
