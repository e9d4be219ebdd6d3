//! What each of the broker's settings gains and risks comes out of its mechanisms.

use caplab_core::{RunResult, Scenario};
use caplab_history::Check;

fn scenario(name: &str, changes: &str) -> Scenario {
    let changes = changes
        .split_whitespace()
        .map(|change| change.split_once('=').unwrap());
    Scenario::named(name).unwrap().set_all(changes).unwrap()
}

/// A run that kept its promises, and whose checks all reached a finding.
pub(crate) fn run(name: &str, changes: &str, seed: u64) -> RunResult {
    let run = scenario(name, changes).run(seed);
    run.assert_passed();
    assert!(run.result().checks.iter().all(|it| it.result != "unknown"));
    run.result().clone()
}

fn count(result: &RunResult, what: &str) -> u64 {
    result.measures["deliveries"][what].as_u64().unwrap()
}

#[test]
fn which_sync_modes_lose_acknowledged_messages_in_a_failover() {
    for (sync, loses) in [
        ("local_mem", true),
        ("local_disk", true),
        ("quorum_mem", false),
        ("quorum_disk", false),
    ] {
        for seed in 1..=2 {
            let changes = format!("store.sync={sync} duration=26s");
            let result = run("activemq-failover", &changes, seed);
            assert_eq!(result.violated(Check::NoLoss), loses, "{sync}, seed {seed}");
            assert_eq!(result.failovers_ms.len(), 1);
        }
    }
}

/// One disk that happens to keep its unsynced bytes saves them all, so not every seed loses.
#[test]
fn a_blackout_mostly_loses_what_was_only_in_memory_and_never_what_was_synced() {
    let [memory, disk] = ["quorum_mem", "quorum_disk"].map(|sync| {
        let changes = format!("store.sync={sync} duration=18s");
        let loses = |seed: &u64| run("power-outage", &changes, *seed).violated(Check::NoLoss);
        (0..8).filter(loses).count()
    });
    assert!(memory >= 4 && disk == 0, "{memory}, {disk}");
}

#[test]
fn a_stopped_master_hands_over_without_waiting_for_its_session_to_expire() {
    let [stopped, crashed] = ["stop", "crash"].map(|kind| {
        let changes = format!(r#"fault.0.kind={kind} fault.0.targets=["broker:leader"]"#);
        run("activemq-failover", &changes, 1).failovers_ms[0]
    });
    assert!(stopped < 500.0 && crashed > 2000.0, "{stopped}, {crashed}");
}

#[test]
fn a_slow_disk_slows_sends_only_on_the_master_and_causes_no_failover() {
    let [slave, master] = ["20s", "45s"].map(|end| run("slow-disk", &format!("duration={end}"), 1));
    assert!(slave.latency_ms.max < Some(100.0) && master.latency_ms.p99 > Some(300.0));
    assert!(master.failovers_ms.is_empty());
}

#[test]
fn a_master_serves_through_a_coordinator_outage() {
    let result = run("coordinator-outage", "duration=24s", 1);
    assert_eq!(result.ops.ok, result.ops.total());
}

#[test]
fn an_asynchronous_send_is_quicker_and_can_be_lost() {
    let [risky, safe] =
        ["true", "false"].map(|it| run("async-send-loss", &format!("workload.async_send={it}"), 1));
    assert!(count(&risky, "lost") > 0 && count(&safe, "lost") == 0);
    assert!(risky.latency_ms.p50 < safe.latency_ms.p50);
}

#[test]
fn a_small_prefetch_lets_messages_flow_past_a_slow_consumer() {
    let seed = scenario("prefetch-redelivery", "").seed();
    let [large, small] = [1000, 1].map(|it| {
        run(
            "prefetch-redelivery",
            &format!("workload.prefetch={it}"),
            seed,
        )
    });
    let delivered = |result: &RunResult| result.measures["throughput"]["delivered_per_s"].as_f64();
    assert!(large.violated(Check::InOrder) && delivered(&large) < delivered(&small));
}

#[test]
fn batched_acknowledgements_save_messages_and_cost_duplicates() {
    let modes = ["batched", "auto", "confirmed"];
    let changes = |mode| format!("workload.acknowledge={mode} duration=12s");
    let [batched, auto, confirmed] =
        modes.map(|mode| run("batched-ack-duplicates", &changes(mode), 1));
    assert!(
        count(&batched, "duplicated") > count(&auto, "duplicated")
            && batched.messages < auto.messages
    );
    assert_eq!(count(&confirmed, "duplicated"), 0);
}

#[test]
fn a_slow_subscriber_costs_messages_or_availability() {
    let [dropping, waiting] =
        [100, -1].map(|it| run("slow-consumer", &format!("broker.pending_limit={it}"), 1));
    assert!(count(&dropping, "lost") > 0 && dropping.ops.ok == dropping.ops.total());
    assert!(count(&waiting, "lost") == 0 && waiting.ops.ok < waiting.ops.total() / 2);
}

#[test]
fn queues_and_topics_keep_their_promises_in_chaos() {
    let exclusive = "workload.exclusive=true workload.deletes=false workload.expiring=0 \
                     workload.neglected=0";
    assert!(
        scenario("activemq-chaos", exclusive)
            .promises()
            .contains(&Check::InOrder)
    );
    for (name, changes) in [
        ("activemq-chaos", ""),
        ("activemq-chaos", "hosts=1"),
        ("activemq-chaos", "hosts=5"),
        ("activemq-chaos", exclusive),
        ("topic-chaos", ""),
    ] {
        scenario(name, &format!("duration=20s {changes}"))
            .sweep(0..3)
            .assert_passed();
    }
}

#[test]
fn competing_consumers_and_drills_both_notice_a_message_that_loses_its_place() {
    let scenario = scenario("activemq-chaos", "hosts=3 duration=20s workload.rate=10");
    assert!(scenario.promises().contains(&Check::named("queue-order")));
    let planted = scenario.plant("requeue-at-back").unwrap();
    for check in ["queue-order", "drills-pass"] {
        let violates = |seed| planted.run(seed).result().violated(check);
        assert!((0..100).any(violates), "{check}");
    }
}

#[test]
fn neglected_messages_that_fill_the_memory_do_not_pass_for_an_outage() {
    let text = "duration = '2s'\nbroker.memory_bytes = 1\n\
        workload = { kind = 'queue', persistent = false, neglected = 50, rate = 5 }";
    let run = Scenario::parse("neglect", text).unwrap().run(1);
    run.assert_passed();
    assert!(run.result().ops.unknown > 0, "no producer had to wait");
}

#[test]
fn a_backlog_behind_a_small_window_gets_the_time_that_it_needs() {
    let changes = "swarm=false duration=12s hosts=2 hardware.sync_delay=10ms \
        store.batch_bytes=64 store.segment_bytes=2048 store.window_bytes=64 chaos.kinds=latency \
        workload.clients=1 workload.rate=50 workload.transactions=0.5 workload.transaction_length=9";
    let overloaded = scenario("activemq-chaos", changes);
    overloaded.run(1).assert_passed();
    let hurried = overloaded.set("recovery_time", "90s").unwrap().run(1);
    assert!(hurried.result().violated(Check::Recovers));
}
