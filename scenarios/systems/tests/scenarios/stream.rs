//! What each of the stream's settings gains and risks comes out of its mechanisms.

use caplab_core::Scenario;
use caplab_history::Check;

use crate::broker::run;

#[test]
fn with_the_leader_cut_off_only_acks_from_all_replicas_are_kept() {
    for (acks, loses) in [("none", true), ("leader", true), ("all", false)] {
        for seed in 1..=2 {
            let changes = format!("stream.acks={acks} stream.min_insync=2");
            let result = run("acks-leader-loss", &changes, seed);
            assert_eq!(result.violated(Check::NoLoss), loses, "{acks}, seed {seed}");
            assert_eq!(result.failovers_ms.len(), 1);
        }
    }
}

#[test]
fn an_unclean_election_trades_loss_for_availability() {
    let [unclean, clean] = [true, false].map(|it| {
        run(
            "unclean-election",
            &format!("stream.unclean_election={it}"),
            1,
        )
    });
    assert!(unclean.violated(Check::NoLoss) && !clean.violated(Check::NoLoss));
    assert!(
        unclean.ops.ok * 2 > clean.ops.ok * 3,
        "{:?} {:?}",
        unclean.ops,
        clean.ops
    );
}

#[test]
fn idempotence_removes_the_duplicates_of_retries() {
    for seed in 1..=3 {
        let [plain, idempotent] = [false, true]
            .map(|it| run("retry-duplicates", &format!("stream.idempotent={it}"), seed));
        assert!(plain.violated(Check::NoDuplicates) && !idempotent.violated(Check::NoDuplicates));
        assert_eq!(idempotent.ops.unknown, 0, "every retry is answered");
    }
}

#[test]
fn eligible_leaders_or_syncing_save_what_the_last_replica_loses() {
    for (change, loses) in [
        ("", true),
        ("stream.eligible_leaders=true", false),
        ("stream.flush=every-batch", false),
    ] {
        let result = run("last-replica-standing", change, 1);
        assert_eq!(result.violated(Check::NoLoss), loses, "{change}");
    }
}

#[test]
fn each_plant_breaks_the_rule_that_names_it() {
    let chaos = Scenario::named("kafka-chaos").unwrap();
    for bug in caplab_stream::BUGS {
        let (planted, check) = (
            chaos.plant(bug.name).unwrap(),
            Check::named(bug.check.unwrap()),
        );
        let is_found = |seed| planted.run(seed).result().violated(check);
        assert!((0..200).any(is_found), "{}", bug.name);
    }
}

#[test]
fn the_invariants_demand_nothing_that_the_settings_do_not_promise() {
    for scenario in [
        "acks-leader-loss",
        "unclean-election",
        "last-replica-standing",
    ] {
        let result = run(scenario, "workload.raw_clients=true", 1);
        let own = result
            .checks
            .iter()
            .filter(|it| matches!(it.name, Check::Own(_)));
        for check in own {
            assert_eq!(check.result, "held", "{scenario}: {}", check.name);
        }
        assert!(result.probes["stream.stale-commit"] > 0, "{scenario}");
    }
}
