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
