//! A run waits as long as its settings need, and promises recovery where they keep it.

use caplab_core::{Scenario, Verdict};
use caplab_history::Check;

/// The slowest hardware that swarm testing draws.
const SLOW: &str = "hardware.network_delay=3ms hardware.sync_delay=10ms hardware.network_spikes=0.02 \
    hardware.disk_spikes=0.02 hardware.socket_buffer_bytes=1024 hardware.tcp_backoff=true";

/// Settings with spaces between them, and faults.
fn read(settings: &str, faults: &str) -> Result<Scenario, String> {
    let load = "duration = '6s'\nworkload = {kind = 'queue', rate = 10}";
    let text = format!("{load}\nfault = [{faults}]");
    let changes = settings
        .split_whitespace()
        .map(|it| it.split_once('=').unwrap());
    let scenario = Scenario::parse("waits", &text).unwrap().set_all(changes);
    scenario.map_err(|error| error.to_string())
}

fn assert_recovers(settings: &str, faults: &str) {
    let scenario = read(settings, faults).unwrap();
    assert!(scenario.promises().contains(&Check::Recovers), "{settings}");
    scenario.run(1).assert_passed();
}

/// A fault that hits `hosts` at 2 s.
fn early(kind: &str, hosts: &str) -> String {
    format!("{{kind = '{kind}', at = '2s', for = '1s', targets = '{hosts}'}},")
}

/// A fault that lasts through recovery.
fn lasting(kind: &str, hosts: &str) -> String {
    format!("{{kind = '{kind}', at = 'recovery', targets = '{hosts}'}},")
}

#[test]
fn no_timeout_of_the_load_reaches_the_probes_or_the_final_reads() {
    let kinds = "queue topic znode lock register set stream events pipeline";
    for kind in kinds.split(' ') {
        for timeout in ["1ms", "1h"] {
            let settings = format!("workload.kind={kind} workload.timeout={timeout} {SLOW}");
            let run = read(&settings, &lasting("power-loss", "host-1"))
                .unwrap()
                .run(1);
            let checks = &run.result().checks;
            assert!(
                checks.iter().all(|it| it.result == "held" || !it.promised),
                "{run}"
            );
        }
    }
}

#[test]
fn a_probe_does_not_wait_as_the_load_does() {
    for settings in [
        "workload.kind=stream workload.linger=6s",
        "workload.kind=stream workload.linger=10s workload.timeout=1m recovery_time=8s",
        "workload.persistent=false broker.memory_bytes=1 workload.lag=1h",
        "workload.persistent=false broker.memory_bytes=1 workload.acknowledge=batched",
        "workload.kind=lock workload.hold=4s workload.timeout=1h",
        "workload.kind=events workload.clients=65 hosts=1 agent.collector_linger=1s agent.spool_bytes=4096",
        "workload.kind=znode workload.session_timeout=1ms",
    ] {
        assert_recovers(settings, "");
    }
}

#[test]
fn a_probe_is_found_on_a_disk_that_was_swapped_meanwhile() {
    let settings = "workload.kind=events agent.reliability=best-effort promises=recovers";
    let faults = early("disk-full", "host-1") + &lasting("foreign-disk", "host-1");
    for swarm in 0..6 {
        assert_recovers(&format!("{settings} swarm={swarm}"), &faults);
    }
}

#[test]
fn a_write_that_is_slow_is_waited_for() {
    let slow = "{kind = 'slow-disk', at = 'recovery', targets = ['broker:leader'], delay = '8s'}";
    assert_recovers("", slow);
}

#[test]
fn the_final_reads_wait_for_what_a_slow_link_still_holds() {
    let settings = "workload.kind=register store.session_timeout=10m promises=converges \
        fault.0.delay=2m fault.0.targets=kv:follower fault.0.from=kv:leader";
    let scenario = read(settings, &lasting("latency", "all")).unwrap();
    scenario.run(1).assert_passed();
}

#[test]
fn the_recovery_time_follows_the_settings_unless_it_is_given() {
    let fault = lasting("power-loss", "broker:leader");
    let settings = "store.session_timeout=3m coordinator.tick_time=10s";
    assert_recovers(settings, &fault);
    let limited = read(&format!("{settings} recovery_time=90s"), &fault).unwrap();
    let run = limited.run(1);
    assert!(run.result().violated(Check::Recovers));
    assert_eq!(run.result().verdict, Verdict::Fail);
}

#[test]
fn replicas_are_given_as_long_as_anti_entropy_needs() {
    let settings = "workload.kind=register kv.mode=leaderless hosts=5 kv.read_repair=off";
    let crash = "{kind = 'crash', at = '2s', targets = ['host-2']}";
    let slow = read(&format!("{settings} kv.anti_entropy=2m"), crash).unwrap();
    assert!(slow.promises().contains(&Check::Converges));
    let run = slow.run(1);
    run.assert_passed();
    assert!(run.result().simulated_s > 120.0);

    let chaos = format!("{settings} kv.anti_entropy=30s chaos.kinds=crash,partition duration=20s");
    read(&chaos, "").unwrap().sweep(0..15).assert_passed();

    for workload in ["register", "set kv.versions=vector"] {
        let changes =
            format!("kv.read_repair=blocking kv.anti_entropy=1year workload.kind={workload}");
        let never = read(&format!("{settings} {changes} workload.keys=30"), crash).unwrap();
        let run = never.run(1);
        run.assert_passed();
        assert!(run.result().violated(Check::Converges), "{run}");
    }
}

#[test]
fn a_snapshot_that_takes_longer_than_the_init_limit_arrives_in_the_end() {
    let settings = "workload.kind=znode workload.keys=1000 coordinator.snapshot_count=1000 \
        coordinator.segment_bytes=16384 coordinator.outstanding_bytes=1024 \
        coordinator.tick_time=50ms coordinator.init_limit=4 coordinator.sync_limit=20";
    assert_recovers(&format!("{settings} {SLOW}"), &early("disk-wipe", "host-3"));
}

#[test]
fn a_timeout_that_cannot_work_is_refused_with_its_keys() {
    for (settings, cure, keys) in [
        (
            "workload.kind=events agent.timeout=100ms agent.collector_linger=1s",
            "agent.reliability=best-effort",
            &["agent.timeout", "agent.collector_linger"][..],
        ),
        (
            "workload.kind=znode coordinator.tick_time=20ms hardware.sync_delay=10ms",
            "hardware.sync_delay=700us",
            &["coordinator.tick_time", "coordinator.init_limit"],
        ),
        (
            "store.session_timeout=10ms swarm=true",
            "workload.kind=znode",
            &["store.session_timeout", "swarm"],
        ),
        (
            "workload.kind=set kv.mode=leaderless kv.timeout=1ms kv.patience=1ms",
            "kv.patience=10ms",
            &["kv.timeout", "kv.patience"],
        ),
    ] {
        let refusal = read(settings, "").unwrap_err();
        assert!(
            keys.iter().all(|it| refusal.contains(&format!("`{it}`"))),
            "{refusal}"
        );
        assert_recovers(&format!("{settings} {cure}"), "");
    }
}

/// Each row is a run that does not recover, and the least change with which it does.
#[test]
fn recovery_is_promised_exactly_where_the_settings_keep_it() {
    let one_down = || lasting("crash", "host-3");
    let blackout = "{kind = 'power-loss', at = '2s', targets = 'host-1,host-2'},".to_owned();
    let limping = "{kind = 'latency', at = 'recovery', targets = 'host-3', delay = '1500ms'}";
    let wipe = "{kind = 'disk-wipe', at = '2s', targets = 'host-1'},".to_owned();
    for (settings, faults, cure) in [
        ("", lasting("crash", "host-1,host-2"), "hosts=5"),
        (
            "workload.kind=znode",
            early("disk-wipe", "host-1,host-2"),
            "hosts=4",
        ),
        (
            "workload.kind=stream stream.min_insync=3",
            one_down(),
            "stream.min_insync=2",
        ),
        (
            "workload.kind=stream stream.flush=os",
            blackout + &one_down(),
            "stream.flush=every-batch",
        ),
        (
            "workload.kind=znode",
            limping.to_owned(),
            "fault.0.delay=300ms",
        ),
        (
            "workload.kind=set kv.mode=leaderless kv.w=3",
            one_down(),
            "kv.w=2",
        ),
        (
            "workload.kind=set kv.mode=leaderless",
            wipe + &one_down(),
            "kv.r=1",
        ),
        (
            "workload.kind=topic workload.persistent=false broker.memory_bytes=1",
            lasting("partition", "host-1"),
            "broker.memory_bytes=1000000",
        ),
    ] {
        let scenario = read(settings, &faults).unwrap();
        assert!(
            !scenario.promises().contains(&Check::Recovers),
            "{settings}"
        );
        assert!(
            scenario.run(1).result().violated(Check::Recovers),
            "{settings}"
        );
        assert_recovers(&format!("{settings} {cure}"), &faults);
    }
    for faults in [one_down(), early("power-loss", "all")] {
        assert_recovers("workload.kind=stream stream.flush=os", &faults);
    }
}

#[test]
fn a_crowded_leader_takes_no_new_client_and_so_promises_no_recovery() {
    // The cut makes the clients connect again.
    let cut = "{kind = 'partition', at = '2s', targets = 'clients'},".to_owned();
    let faults = cut + &lasting("descriptor-limit", "host-1");
    let crowded = |kind| read(&format!("workload.kind={kind} duration=20s"), &faults).unwrap();
    for kind in ["queue", "register", "stream"] {
        assert!(!crowded(kind).promises().contains(&Check::Recovers));
    }
    assert!(crowded("znode").promises().contains(&Check::Recovers));
    // Some clients get in before the crowd does.
    let sweep = crowded("stream").sweep(0..8);
    sweep.assert_passed();
    assert!(sweep.violations.contains_key(&Check::Recovers), "{sweep}");
}

#[test]
fn every_built_in_scenario_promises_recovery() {
    for name in Scenario::built_in() {
        let scenario = Scenario::named(name).unwrap();
        assert!(scenario.promises().contains(&Check::Recovers), "{name}");
    }
}
