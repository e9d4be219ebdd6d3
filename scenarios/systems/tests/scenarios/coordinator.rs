//! The coordinator's scenarios.

use caplab_core::{Scenario, ScenarioError};
use caplab_history::Check;

type Outcome = Result<(), ScenarioError>;

#[test]
fn a_cut_off_leader_is_replaced_after_the_sync_limit() -> Outcome {
    for (tick_time, sync_limit_ms) in [("2s", 4_000.0), ("500ms", 1_000.0)] {
        let scenario = Scenario::named("zookeeper-failover")?.set("duration", "30s")?;
        let run = scenario.set("coordinator.tick_time", tick_time)?.run(1);
        run.assert_passed();
        let result = run.result();
        let [failover] = result.failovers_ms[..] else {
            panic!("not one failover: {:?}", result.failovers_ms);
        };
        assert!(
            (0.75..1.1).contains(&(failover / sync_limit_ms)),
            "{failover} ms"
        );
        assert!(result.availability.minority < result.availability.majority);
    }
    Ok(())
}

#[test]
fn every_operation_succeeds_without_faults() -> Outcome {
    for kind in ["znode", "lock"] {
        let text = format!("duration = '10s'\n[workload]\nkind = '{kind}'");
        let run = Scenario::parse(kind, &text)?.run(1);
        run.assert_passed();
        assert_eq!(run.result().ops.ok, 500, "{kind}");
    }
    Ok(())
}

#[test]
fn ensembles_of_each_size_survive_chaos() -> Outcome {
    let scenario = Scenario::named("zookeeper-chaos")?.set("duration", "30s")?;
    for hosts in 1..=5 {
        scenario.set("hosts", hosts)?.sweep(0..4).assert_passed();
    }
    Ok(())
}

/// Ten seconds of `znode` on four hosts, with short ticks and `more`.
fn four_hosts(more: &str) -> Result<Scenario, ScenarioError> {
    let text = format!(
        "hosts = 4\nduration = '10s'\n[coordinator]\ntick_time = '500ms'\n\
         [workload]\nkind = 'znode'\nsession_timeout = '1s'\n{more}"
    );
    Scenario::parse("four-hosts", &text)
}

#[test]
fn each_invariant_sees_its_rule_broken() -> Outcome {
    let crash = "[[fault]]\nkind = 'crash'\nat = '2s'\nfor = '3s'\ntargets = ['host-1', 'host-2']";
    let one_crash = &crash.replace(", 'host-2'", "")[..];
    let delay = "session_churn = 60\n[[fault]]\nkind = 'latency'\nat = '0s'\ndelay = '50ms'\n\
                 targets = ['coordinator:followers']\nfrom = ['coordinator:leader']";
    for (bug, more, check) in [
        ("position-before-entries", one_crash, "zab-promises"),
        ("half-is-majority", "", "zab-commits"),
        ("half-is-majority", crash, "zab-elections"),
        ("ignore-live-sessions", "", "session-expiry"),
        ("write-after-move", delay, "tree-follows-log"),
    ] {
        let scenario = four_hosts(more)?;
        scenario.run(1).assert_passed();
        let run = scenario.plant(bug)?.run(1);
        assert!(run.result().violated(Check::named(check)), "{bug}");
    }
    Ok(())
}

#[test]
fn a_request_on_a_connection_that_then_closes_keeps_its_session_alive() -> Outcome {
    four_hosts("session_churn = 150")?.run(1).assert_passed();
    Ok(())
}

#[test]
fn the_invariants_excuse_an_ensemble_that_is_wiped_whole() -> Outcome {
    let wipe = "[[fault]]\nkind = 'disk-wipe'\nat = '2s'\nfor = '1s'\ntargets = ['all']";
    let run = four_hosts(wipe)?.run(1);
    for check in [
        "zab-promises",
        "zab-commits",
        "zab-elections",
        "session-expiry",
        "tree-follows-log",
    ] {
        assert!(!run.result().violated(Check::named(check)), "{check}");
    }
    Ok(())
}

#[test]
fn a_fenced_lock_survives_chaos() -> Outcome {
    let text =
        "duration = '30s'\n[workload]\nkind = 'lock'\nrate = 10\npause_share = 0.01\n[chaos]";
    Scenario::parse("lock-chaos", text)?
        .sweep(0..10)
        .assert_passed();
    Ok(())
}

#[test]
fn only_fencing_stops_a_holder_that_outsleeps_its_session() -> Outcome {
    let scenario = Scenario::named("paused-lock-holder")?;
    let overlaps = |scenario: &Scenario| scenario.run(1).result().violated(Check::MutualExclusion);
    assert!(overlaps(&scenario));
    assert!(!overlaps(&scenario.set("workload.fencing", true)?));
    assert!(!overlaps(&scenario.set("workload.pause", "1s")?));
    Ok(())
}
