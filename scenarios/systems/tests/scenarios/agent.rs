//! What each level of reliability loses and costs, and what an operator sees.

use std::collections::BTreeSet;

use caplab_core::{Run, Scenario};
use caplab_history::Check;

const SECOND: u64 = 1_000_000_000;

/// When each event was acknowledged that never arrived.
fn losses(run: &Run) -> Vec<u64> {
    let succeeded = |f| {
        run.history()
            .operations()
            .filter(move |it| it.f() == f && it.is_ok())
    };
    let arrived =
        BTreeSet::from_iter(succeeded("dequeue").map(|it| it.last_event().value.as_int()));
    let lost = succeeded("enqueue").filter(|it| !arrived.contains(&it.argument().as_int()));
    lost.map(|it| it.last_event().time).collect()
}

#[test]
fn a_collectors_crash_costs_each_level_what_it_should() {
    for seed in 1..=2 {
        let [end_to_end, stored, best_effort] = ["end-to-end", "store-on-failure", "best-effort"]
            .map(|level| {
                let scenario = Scenario::named("flume-collector-crash").unwrap();
                let run = scenario.set("agent.reliability", level).unwrap().run(seed);
                run.assert_passed();
                assert_eq!(run.result().ops.ok, run.result().ops.total());
                run
            });
        assert_eq!(losses(&end_to_end).len(), 0);

        // A client's acknowledgement is the collector's, which then lingers for a quarter second.
        let was_held = |time: &u64| {
            [5, 10].iter().any(|crash| {
                (crash * SECOND - SECOND * 26 / 100..crash * SECOND + SECOND / 1000).contains(time)
            })
        };
        let lost = losses(&stored);
        assert!(!lost.is_empty() && lost.iter().all(was_held), "{lost:?}");
        let lost_too = losses(&best_effort);
        assert!(lost_too.len() > 5 * lost.len() && !lost_too.iter().all(was_held));
        assert!(
            stored.result().violated(Check::NoLoss) && best_effort.result().violated(Check::NoLoss)
        );

        let median = |run: &Run| run.result().latency_ms.p50;
        assert!(median(&end_to_end) > median(&stored) && median(&stored) > median(&best_effort));
    }
}

#[test]
fn a_silent_agent_shows_as_stuck_and_a_dead_one_as_unreachable() {
    let scenario = Scenario::named("silent-agent")
        .unwrap()
        .set("duration", "22s")
        .unwrap();
    let silent = scenario.run(1);
    silent.assert_passed();
    let health = &silent.result().measures["health"];
    assert_eq!(
        (&health["stuck"], &health["unreachable"]),
        (&"agent-2/lines".into(), &"".into())
    );
    assert!((15.0..19.0).contains(&health["first_stuck_s"].as_f64().unwrap()));
    assert!(health["most_lag"].as_u64() > Some(100));

    let crash = r#"[{ kind = "crash", at = "2s", targets = ["agent-2"] }]"#;
    let dead = scenario.set("fault", crash).unwrap().run(1);
    let health = &dead.result().measures["health"];
    assert_eq!(
        (&health["stuck"], &health["unreachable"]),
        (&"".into(), &"agent-2/lines".into())
    );
}

#[test]
fn a_collector_that_is_stopped_writes_what_it_holds() {
    let lost = |kind: &str| {
        let faults = [4, 6, 8].map(|at| {
            format!(
                r#"{{ kind = "{kind}", at = "{at}s", for = "1.5s", targets = ["collector:all"] }}"#
            )
        });
        let scenario = Scenario::named("flume-collector-crash")
            .and_then(|it| it.set("agent.reliability", "store-on-failure"))
            .and_then(|it| it.set("fault", format!("[{}]", faults.join(", "))));
        losses(&scenario.unwrap().run(1)).len()
    };
    assert_eq!(lost("stop"), 0);
    assert!(lost("crash") > 0);
}

#[test]
fn a_flipped_bit_in_a_spool_loses_nothing_though_its_rescue_is_cut_short() {
    // No collector runs before the rot, so that it finds no archive to spoil.
    let faults = r#"[
        { kind = "crash", at = "0s", for = "8s", targets = ["collector:all"] },
        { kind = "bit-rot", at = "3s", targets = ["host-1"] },
        { kind = "crash", at = "4s", for = "1s", targets = ["agent-1"] },
        { kind = "power-loss", at = "5.003s", for = "1s", targets = ["host-1"] },
    ]"#;
    let scenario = Scenario::named("flume-collector-crash")
        .and_then(|it| it.set("fault", faults))
        .and_then(|it| it.set("duration", "9s"))
        .unwrap();
    for seed in 0..4 {
        let run = scenario.run(seed);
        run.assert_passed();
        assert_eq!(losses(&run), [0; 0], "seed {seed}");
    }
}

#[test]
fn recovery_beside_a_full_collector_is_promised_only_where_agents_hear_of_it() {
    let fault = r#"[{ kind = "disk-full", at = "recovery", targets = ["host-1"] }]"#;
    for (level, is_promised) in [("store-on-failure", true), ("best-effort", false)] {
        let scenario = Scenario::named("flume-collector-crash")
            .and_then(|it| it.set_all([("fault", fault), ("agent.reliability", level)]))
            .unwrap();
        assert_eq!(scenario.promises().contains(&Check::Recovers), is_promised);
    }
}
