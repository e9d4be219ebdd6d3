//! The files in `regressions/`: each is a failure that was found once, and proves that it still
//! gets to its case.

use std::path::Path;

use caplab_core::Scenario;

/// Schedules shift from one version to the next, so no file may rest on one lucky seed.
const SEEDS: u64 = 3;

#[test]
fn every_failure_that_a_sweep_once_found_stays_fixed() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("regressions");
    for file in folder.read_dir().unwrap() {
        let path = file.unwrap().path();
        let scenario = Scenario::load(&path).unwrap();
        assert!(
            !scenario.reaches().is_empty(),
            "{} would pass without getting to its case: put a probe there, and name it in `reaches`",
            path.display()
        );
        for seed in scenario.seed()..scenario.seed() + SEEDS {
            scenario.run(seed).assert_passed();
        }
    }
}

/// A file cannot prove that something is never drawn.
#[test]
fn no_seed_draws_a_store_that_a_durable_subscriber_could_fill() {
    let draws_a_limit = |durable: bool| {
        let text = format!(
            "duration = '100ms'\nswarm = true\nworkload = {{ kind = 'topic', durable = {durable} }}"
        );
        let scenario = Scenario::parse("topic", &text).unwrap();
        (0..30).any(|seed| {
            let run = scenario.run(seed);
            (run.result().varied.iter()).any(|it| it.key == "broker.backlog_bytes")
        })
    };
    assert!(draws_a_limit(false) && !draws_a_limit(true));
}
