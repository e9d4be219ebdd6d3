//! Every system under what an operator, or a crowd of clients, does to it.

use caplab_core::{Run, Scenario};

/// Each system's workload, and the service that its clients use.
const SYSTEMS: [(&str, &str); 5] = [
    ("workload.kind = 'queue'", "broker"),
    ("workload.kind = 'znode'", "coordinator"),
    ("workload.kind = 'stream'", "stream"),
    ("workload.kind = 'register'", "kv"),
    ("workload.kind = 'register'\nkv.mode = 'leaderless'", "kv"),
];

/// Runs `faults` under default settings, and demands that all of them strike and do no harm.
fn survive(workload: &str, faults: &str) -> Run {
    let text = format!("duration = '20s'\nworkload.rate = 20\n{workload}\nfault = [{faults}]");
    let run = Scenario::parse("mistake", &text).unwrap().run(1);
    run.assert_passed();
    let result = run.result();
    assert!(result.faults.iter().all(|it| it.applied), "{run}");
    assert!(
        !result
            .checks
            .iter()
            .any(|it| it.is_violated() && it.name.name() == "no-loss"),
        "{run}"
    );
    run
}

#[test]
fn a_leader_that_is_stopped_hands_over_at_once() {
    for (workload, service) in &SYSTEMS[..4] {
        let stop =
            format!("{{kind = 'stop', at = '5s', for = '10s', targets = ['{service}:leader']}}");
        let run = survive(workload, &stop);
        let handover = run.result().failovers_ms[0];
        assert!(handover < 500.0, "{service}: {handover} ms");
    }
}

#[test]
fn a_stranger_does_no_harm() {
    for (workload, _) in SYSTEMS {
        survive(
            workload,
            "{kind = 'foreign-disk', at = '3s', for = '12s', targets = ['host-3']},
             {kind = 'crash', at = '6s', for = '1s', targets = ['host-1', 'host-2']}",
        );
    }
}

#[test]
fn a_replica_with_a_cut_file_that_starts_first_takes_nothing_from_the_others() {
    for (workload, _) in SYSTEMS {
        survive(
            workload,
            "{kind = 'stop', at = '5s', for = '9s', targets = ['host-1']},
             {kind = 'stop', at = '6s', for = '8s', targets = ['host-2']},
             {kind = 'stop', at = '7s', for = '2s', targets = ['host-3']},
             {kind = 'file-truncate', at = '8s', targets = ['host-3']}",
        );
    }
}

#[test]
fn a_blackout_loses_nothing_under_the_defaults() {
    for (workload, _) in SYSTEMS {
        survive(
            workload,
            "{kind = 'power-loss', at = '8s', for = '1s', targets = ['all']}",
        );
    }
}

#[test]
fn a_crowd_kills_no_server_that_opens_files() {
    for (workload, _) in SYSTEMS {
        survive(
            workload,
            "{kind = 'descriptor-limit', at = '2s', for = '12s', targets = ['all'], spare = 64},
             {kind = 'crash', at = '6s', for = '1s', targets = ['all']}",
        );
    }
}
