//! The CAP trade-offs come out of the key-value service's mechanisms.

use caplab_core::{RunResult, Scenario};
use caplab_history::Check;

fn scenario(name: &str, changes: &str) -> Scenario {
    let changes = changes.split_whitespace();
    let changes = changes.map(|change| change.split_once('=').unwrap());
    Scenario::named(name).unwrap().set_all(changes).unwrap()
}

/// A run that kept its promises.
fn run(name: &str, changes: &str, seed: u64) -> RunResult {
    let run = scenario(name, changes).run(seed);
    run.assert_passed();
    run.result().clone()
}

fn held(result: &RunResult, check: Check) -> bool {
    let mut checks = result.checks.iter();
    checks.any(|it| it.name == check && it.result == "held")
}

#[test]
fn a_partitioned_primary_is_linearizable_and_its_minority_unavailable() {
    for seed in 1..=3 {
        let result = run("cap-partition", "", seed);
        assert!(held(&result, Check::Linearizable));
        assert_eq!(result.availability.minority, Some(0.0));
        assert!(result.availability.majority.unwrap() > 0.6, "{result:?}");
    }
}

#[test]
fn sloppy_quorums_of_one_are_available_on_both_sides_not_linearizable_and_converge() {
    for seed in 1..=3 {
        let result = run("cap-partition", "kv.mode=leaderless", seed);
        assert!(result.availability.minority.unwrap() >= 0.99, "{result:?}");
        assert!(result.availability.majority.unwrap() >= 0.99, "{result:?}");
        assert!(result.violated(Check::Linearizable));
        assert!(held(&result, Check::Converges));
    }
}

#[test]
fn strict_quorums_with_logical_versions_and_blocking_repair_are_linearizable() {
    let strict = "kv.mode=leaderless kv.sloppy=false kv.r=2 kv.w=2 kv.versions=logical \
                  kv.read_repair=blocking";
    for seed in 1..=3 {
        let result = run("cap-partition", strict, seed);
        assert!(held(&result, Check::Linearizable));
        assert!(
            result.availability.during_faults.unwrap() < 0.8,
            "{result:?}"
        );
    }
}

#[test]
fn chaos_finds_the_anomaly_of_a_weaker_quorum() {
    for change in ["kv.versions=wall-clock", "kv.sloppy=true", "kv.r=1"] {
        let changes = format!("hosts=5 duration=20s workload.rate=50 {change}");
        let scenario = scenario("kv-leaderless-chaos", &changes);
        assert!(!scenario.promises().contains(&Check::Linearizable));
        let violates = |seed| scenario.run(seed).result().violated(Check::Linearizable);
        assert!((0..200).any(violates), "{change}");
    }
}

#[test]
fn wall_clocks_lose_adds_at_any_quorum_and_vectors_lose_none() {
    for (r, w) in (1..=3).flat_map(|r| (1..=3).map(move |w| (r, w))) {
        let quorums = format!("duration=20s workload.rate=25 kv.r={r} kv.w={w}");
        let lost = run("last-write-wins", &quorums, 1);
        assert!(lost.violated(Check::NoLoss), "{quorums}");
        let kept = run(
            "last-write-wins",
            &format!("{quorums} kv.versions=vector"),
            1,
        );
        assert!(held(&kept, Check::NoLoss), "{quorums}");
    }
}

#[test]
fn each_anomaly_goes_with_the_setting_that_causes_it() {
    for (name, cure) in [
        ("stale-read", "kv.reads=linearizable"),
        ("last-write-wins", "kv.mode=primary"),
        ("sloppy-quorum", "kv.sloppy=false"),
        ("tombstone-resurrection", "kv.tombstone_grace=10days"),
    ] {
        let anomaly = Scenario::named(name).unwrap().demonstrates()[0];
        assert!(run(name, "", 1).violated(anomaly), "{name}");
        assert!(held(&run(name, cure, 1), anomaly), "{name}");
    }
}

#[test]
fn reads_from_a_cut_off_replica_are_as_stale_as_the_partition_is_old() {
    let age = |changes| run("stale-read", changes, 1).measures["staleness"]["max_ms"].as_f64();
    assert!((13_000.0..17_000.0).contains(&age("").unwrap()));
    assert_eq!(age("kv.reads=linearizable"), Some(0.0));
}

#[test]
fn a_larger_quorum_waits_for_a_slower_replica() {
    let median = |size| {
        let quorums = format!("duration=10s kv.r={size} kv.w={size}");
        run("quorum-latency", &quorums, 1).latency_ms.p50.unwrap()
    };
    let [one, two, three] = [1, 2, 3].map(median);
    assert!(
        one < two && two < three && three > 40.0,
        "{one} {two} {three}"
    );
}

#[test]
fn chaos_keeps_the_promises() {
    for name in ["kv-primary-chaos", "kv-leaderless-chaos", "kv-sloppy-chaos"] {
        scenario(name, "duration=30s").sweep(0..16).assert_passed();
    }
}

#[test]
fn a_foreign_disk_voids_promises_only_where_a_node_may_serve_alone() {
    let text = r#"
        format = 1
        duration = "12s"
        workload = { kind = "register", read_share = 0.9, keys = 2 }
        kv = { mode = "leaderless", r = 1, w = 3 }
        fault = [
            { kind = "partition", at = "2s", for = "8s", targets = ["host-1"] },
            { kind = "foreign-disk", at = "3s", for = "6s", targets = ["host-1"] },
        ]
    "#;
    let overlapping = Scenario::parse("cut-off-stranger", text).unwrap();
    assert!(overlapping.promises().contains(&Check::Linearizable));
    overlapping.run(1).assert_passed();

    let adds = "format = 1\nworkload = { kind = \"set\" }\n\
                kv = { mode = \"leaderless\", versions = \"vector\", r = 1 }\n\
                fault = [{ kind = \"foreign-disk\", at = \"1s\", targets = [\"host-1\"] }]";
    for (w, is_kept) in [(1, false), (2, true)] {
        let scenario = Scenario::parse("adds", adds).unwrap();
        let scenario = scenario.set("kv.w", w).unwrap();
        for check in [Check::NoLoss, Check::NoPhantom] {
            assert_eq!(scenario.promises().contains(&check), is_kept);
        }
    }
}

#[test]
fn a_stand_in_that_drops_a_newer_copy_is_caught_at_the_hand_off() {
    let scenario = scenario("kv-sloppy-chaos", "hosts=5 duration=20s workload.rate=50");
    let planted = scenario.plant("drop-newer-hint").unwrap();
    assert!((0..200).any(|seed| planted.run(seed).result().violated("hints-handed-over")));
}
