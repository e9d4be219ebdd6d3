use std::time::Duration;

use caplab_core::{Invariant, Scenario, Shrinker};
use caplab_faults::Kind;

use crate::toys::counters;

/// Fails where a sync takes 10 ms, with any faults or none.
fn quick() -> Invariant {
    Invariant::of_history("quick", |evidence| {
        let served = evidence.history.operations().filter(|it| it.is_ok());
        served
            .map(|it| it.last_event().time - it.invocation.time)
            .min()
            < Some(10_000_000)
    })
}

/// A failing seed with much to remove.
fn slow_case() -> (Scenario, u64) {
    let test = counters(true).invariant(quick()).faults([Kind::Crash]);
    let scenario = test
        .scenario()
        .unwrap()
        .set("hardware.network_delay", "150us")
        .unwrap();
    let seeds = scenario.sweep(0..30).failed.into_iter().map(|it| it.seed);
    let seed = seeds.max_by_key(|it| scenario.run(*it).result().varied.len());
    (scenario, seed.unwrap())
}

#[test]
fn a_cause_among_the_speeds_is_all_that_is_left_and_is_named() {
    let (scenario, seed) = slow_case();
    let shrunk = scenario.shrink(seed, |_, _| {}).unwrap();
    assert!(
        shrunk.faults_before > 0 && shrunk.varied_before > 2,
        "{shrunk}"
    );
    assert_eq!(shrunk.faults_after, 0);
    let left = Vec::from_iter(shrunk.result.varied.iter().map(|it| (&*it.key, &*it.value)));
    assert_eq!(left, [("hardware.sync_delay", "10ms")]);
    assert!(shrunk.file().contains("sync_delay = \"10ms\"") && !shrunk.file().contains("swarm"));
    assert!(shrunk.to_string().contains("hardware.sync_delay = 10ms"));
}

#[test]
fn each_file_on_the_way_fails_and_a_spent_budget_keeps_the_first() {
    let (scenario, seed) = slow_case();
    let mut files = Vec::new();
    let shrunk = Shrinker::new(&scenario, seed)
        .run(|it| files.extend(it.file.clone()))
        .unwrap();
    assert!(files.len() > 2 && !shrunk.out_of_time);
    assert_eq!(files.last().unwrap(), shrunk.file());
    let test = counters(true).invariant(quick());
    for file in &files {
        let small = test.parse(file).unwrap();
        assert!(small.run(small.seed()).result().violated("quick"), "{file}");
    }

    let hurried = Shrinker::new(&scenario, seed)
        .budget(Duration::ZERO)
        .run(|_| {})
        .unwrap();
    assert!(hurried.out_of_time && hurried.result.violated("quick"));
    assert_eq!((hurried.runs, hurried.file()), (2, &*files[0]));
}
