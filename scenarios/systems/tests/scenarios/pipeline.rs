//! The counts at the end of the whole chain are exact, and the checks notice when they are not.

use caplab_core::Scenario;
use caplab_history::Check;

const CHAIN: &str = "duration = '20s'\n[workload]\nkind = 'pipeline'\nclients = 3\nrate = 10\n";
const FROM_STORAGE: &str = "from = ['kv-1', 'kv-2', 'kv-3']\n";

fn fault(kind: &str, target: &str, at: &str, length: &str) -> String {
    format!("[[fault]]\nkind = '{kind}'\ntargets = ['{target}']\nat = '{at}'\nfor = '{length}'\n")
}

#[test]
fn chaos_leaves_every_count_exact() {
    let result = Scenario::named("pipeline-chaos").unwrap().sweep(0..4);
    result.assert_passed();
    for probe in ["duplicate", "evicted", "conflict", "took-over"] {
        assert!(result.probes[&format!("analytics.{probe}")] > 0, "{probe}");
    }
}

#[test]
fn a_worker_that_wakes_with_a_batch_in_hand_is_fenced() {
    // A partition holds the worker's write until it has slept past its session.
    let mut runs = (1..=3).map(|host| {
        let worker = format!("analytics-{host}");
        let cut = fault("partition", &worker, "2s", "14s") + FROM_STORAGE;
        let pause = fault("pause", &worker, "3s", "15s");
        let scenario = Scenario::parse("paused", &format!("{CHAIN}{cut}{pause}")).unwrap();
        let run = scenario.run(1);
        run.assert_passed();
        (
            scenario,
            run.result().probes.get("analytics.fenced").copied(),
        )
    });
    let (scenario, _) = runs
        .find(|it| it.1 > Some(0))
        .expect("one had the partition");
    let unfenced = scenario.plant("unfenced-worker").unwrap().run(1);
    assert!(unfenced.result().violated(Check::NoDuplicates));
    assert!(
        unfenced
            .result()
            .violated(Check::named("counts-are-fenced"))
    );
}

#[test]
fn a_worker_that_is_cut_off_from_storage_hands_its_partition_on() {
    let cut = fault("partition", "analytics-1", "2s", "18s") + FROM_STORAGE;
    let text = format!("{CHAIN}[stream]\npartitions = 3\n{cut}");
    let scenario = Scenario::parse("cut", &text).unwrap();
    // The worker notices only if it has something to store meanwhile.
    let is_noticed = |seed| {
        let run = scenario.run(seed);
        run.assert_passed();
        run.result().probes.contains_key("analytics.cut-off")
    };
    assert!((0..8).any(is_noticed));
}

#[test]
fn what_a_best_effort_agent_drops_is_missing_and_the_rest_is_exact() {
    let outage: String = (1..=3)
        .map(|it| fault("crash", &format!("stream-{it}"), "5s", "10s"))
        .collect();
    let text = format!("{CHAIN}[agent]\nreliability = 'best-effort'\n{outage}");
    let run = Scenario::parse("lossy", &text).unwrap().run(1);
    run.assert_passed();
    assert!(run.result().violated(Check::NoLoss));
    assert!(!run.result().violated(Check::NoDuplicates));
}
