use std::{num::NonZeroUsize, time::Duration};

use caplab_core::{Change, Hunt, HuntResult, Invariant, Test, Verdict};
use caplab_faults::Kind;

use crate::toys::{Count, counters};

const NAME: &str = "count never falls";

fn watched(syncs: bool) -> Test {
    let never_falls = |it: &Change<Count>| it.before.is_none_or(|before| before.0 <= it.now.0);
    counters(syncs).invariant(Invariant::of_state(NAME, never_falls))
}

fn hunt(test: &Test, runs: u64, jobs: usize) -> HuntResult {
    let hunt = Hunt::new(&test.scenario().unwrap()).runs(runs);
    hunt.jobs(NonZeroUsize::new(jobs).unwrap()).run(|_| {})
}

#[test]
fn what_a_hunt_finds_replays_from_its_file_and_shrinks() {
    let test = watched(false);
    let result = test.hunt(200);
    assert_eq!(result.check, Some(NAME.into()));
    let run = result.run().unwrap();
    let again = test.parse(&run.replay_file()).unwrap();
    assert_eq!(again.run(again.seed()).result().digest, run.result().digest);
    let small = result.shrinker().unwrap().run(|_| {}).unwrap();
    assert_eq!(small.faults_after, 1, "{small}");
    assert!(small.file().contains("shrunk from a hunt in counters"));
}

#[test]
fn the_number_of_jobs_changes_nothing() {
    let json = |jobs| serde_json::to_value(hunt(&watched(true), 60, jobs)).unwrap();
    let alone = json(1);
    assert_eq!(
        (&alone["found"], &alone["runs"]),
        (&false.into(), &60.into())
    );
    assert!(alone["states"].as_u64() > Some(20), "{alone}");
    assert_eq!(alone, json(5));
}

#[test]
fn a_budget_ends_the_hunt() {
    let hunt = Hunt::new(&watched(true).scenario().unwrap());
    let result = hunt.budget(Duration::ZERO).run(|_| {});
    assert_eq!(result.runs, 1);
}

#[test]
fn a_hunt_that_could_not_judge_is_no_pass() {
    let blind = counters(true).invariant(Invariant::of_state("never told", |_: &Change<u8>| true));
    let result = blind.hunt(3);
    assert_eq!(result.verdict(), Verdict::Unknown);
    assert!(
        result.to_string().contains("never told could not decide"),
        "{result}"
    );
    assert_eq!(result.run().unwrap().result().verdict, Verdict::Unknown);
}

#[test]
fn an_invariant_over_the_disks_needs_no_power_loss() {
    let on_disk = |it: &Change<Count>| {
        let kept = it.disk(it.host).read("/server/count").unwrap_or_default();
        kept.len() as u64 >= it.now.0
    };
    let run = |syncs| {
        let test = counters(syncs).invariant(Invariant::of_state("durable", on_disk));
        test.faults([Kind::Latency]).run(1)
    };
    assert!(run(false).result().violated("durable"));
    run(true).assert_passed();
}
