use std::collections::{BTreeMap, BTreeSet};

use caplab_core::{Change, Invariant, Shard, Sweep, SweepResult, Test, Verdict};
use caplab_faults::Kind;
use caplab_history::Check;

use crate::toys::{Count, counters};

const NAME: &str = "count never falls";

fn never_falls() -> Invariant {
    Invariant::of_state(NAME, |it: &Change<Count>| {
        it.before.is_none_or(|before| before.0 <= it.now.0)
    })
    .demands("A host's count only rises")
}

fn forgetful() -> Test {
    counters(false)
        .invariant(never_falls())
        .faults([Kind::PowerLoss])
}

fn summary(test: &Test, check: &str) -> String {
    let run = test.run(1);
    let found = run
        .result()
        .checks
        .iter()
        .find(|it| it.name.name() == check);
    found
        .unwrap()
        .witness
        .as_ref()
        .expect("a violation")
        .summary
        .clone()
}

#[test]
fn a_state_invariant_sees_across_restarts_and_the_run_goes_on() {
    let sweep = forgetful().sweep(0..10);
    let failed = &sweep.failed[0];
    assert_eq!(failed.checks, [NAME]);
    assert_eq!(sweep.seeds_that_broke(NAME)[0], failed.seed);
    assert!(sweep.seeds_that_broke(Check::Recovers).is_empty());
    assert!(
        failed
            .summary
            .contains("Before a restart it had reported Count("),
        "{}",
        failed.summary
    );
    assert_eq!(failed.replay, format!("test.run({})", failed.seed));

    let run = forgetful().run(failed.seed);
    assert!(run.result().violated(NAME));
    let recovers = run
        .result()
        .checks
        .iter()
        .find(|it| it.name == Check::Recovers);
    assert_eq!(recovers.unwrap().result, "held");
    assert!(
        run.to_string()
            .contains("It demands: A host's count only rises.")
    );
    assert!(run.report().html().contains("A host's count only rises"));
}

#[test]
fn it_holds_for_a_server_that_syncs_even_on_a_wiped_disk() {
    let careful = counters(true).invariant(never_falls());
    let sweep = careful
        .faults([Kind::PowerLoss, Kind::DiskWipe, Kind::FileTruncate])
        .sweep(0..20);
    sweep.assert_passed();
    assert!(sweep.faults.unwrap().struck > 20);
}

#[test]
fn one_that_compares_processes_shows_the_others_in_its_witness() {
    let close = Invariant::of_state("close", |it: &Change<Count>| {
        match it.others().find(|(_, other)| other.0 + 1 < it.now.0) {
            Some((host, _)) => Err(format!("Host {host} is far behind")),
            None => Ok(()),
        }
    });
    let summary = summary(
        &counters(true).clients(1).faults([]).invariant(close),
        "close",
    );
    assert!(
        summary.starts_with("Host 2 is far behind. At 0.0"),
        "{summary}"
    );
    let states = "server-1 reported Count(2) after Count(1). server-2 was at Count(0). server-3";
    assert!(summary.contains(states), "{summary}");
}

#[test]
fn a_judge_remembers_within_a_run_and_starts_each_run_afresh() {
    let mut seen = BTreeSet::new();
    let once = Invariant::of_state("once", move |it: &Change<Count>| {
        seen.insert((it.host, it.now.0))
    });
    let test = counters(true).invariant(once);
    test.clone().faults([]).sweep(0..4).assert_passed();
    assert!(!test.faults([Kind::Crash]).sweep(0..4).failed.is_empty());
}

#[test]
fn one_that_no_process_reports_to_is_undecided() {
    let idle = Invariant::of_state("idle", |_: &Change<String>| false);
    let run = counters(true).invariant(idle).run(1);
    assert_eq!(run.result().verdict, Verdict::Unknown);
    assert!(
        run.to_string()
            .contains("no process reported a state of the type"),
        "{run}"
    );
}

#[test]
fn a_judge_that_panics_leaves_the_run_undecided_under_its_own_name() {
    for clumsy in [
        Invariant::of_state("clumsy", |it: &Change<Count>| {
            it.before.expect("oops").0 < 9
        }),
        Invariant::of_history("clumsy", |it| {
            it.history.events().get(1 << 20).expect("oops").time > 0
        }),
    ] {
        let sweep = counters(true)
            .clients(1)
            .rate(1.0)
            .faults([])
            .invariant(clumsy)
            .sweep(0..1);
        assert_eq!(sweep.undecided[0].checks, ["clumsy"]);
        assert_eq!(sweep.undecided[0].summary, "its judge panicked: oops");
    }
}

#[test]
#[should_panic(expected = "no check is called `count never fals`")]
fn a_misspelt_name_cannot_pass_for_a_check_that_held() {
    forgetful().sweep(0..1).seeds_that_broke("count never fals");
}

#[test]
fn a_history_invariant_fails_a_run_only_if_it_is_promised() {
    let small = Invariant::of_history("small", |evidence| {
        let mut counts = evidence
            .history
            .operations()
            .filter_map(|it| it.value().as_int());
        counts
            .find(|it| *it > 3)
            .map_or(Ok(()), |it| Err(format!("A count was {it}.")))
    });
    let test = counters(true).faults([]).invariant(small);
    assert_eq!(summary(&test, "small"), "A count was 4.");
    assert_eq!(test.run(1).result().verdict, Verdict::Fail);
    let tolerant = test.promise("small", false).run(1);
    assert!(tolerant.result().violated("small"));
    tolerant.assert_passed();
}

#[test]
fn a_panel_sees_each_report_once_and_any_of_its_checks_may_be_left_out() {
    let panel = || {
        let mut counts = BTreeMap::new();
        Invariant::panel(["small", "rises", "tiny"], move |it: &Change<Count>| {
            let (count, before) = (it.now.0, counts.insert(it.host, it.now.0));
            let demand = |holds: bool| holds.then_some(()).ok_or(format!("It came to {count}."));
            [count < 5, before < Some(count), count < 2].map(demand)
        })
    };
    let calm = || counters(true).faults([]);
    let whole = panel().into_iter().fold(calm(), Test::invariant);
    assert_eq!(summary(&whole, "small"), "It came to 5.");
    assert_eq!(summary(&whole, "tiny"), "It came to 2.");

    let [_, rises, tiny] = panel();
    let part = calm().invariant(tiny).invariant(rises);
    assert_eq!(summary(&part, "tiny"), "It came to 2.");
    part.promise("tiny", false).run(1).assert_passed();

    let [unheard] = Invariant::panel(["unheard"], |_: &Change<String>| [Ok(())]);
    let run = calm().invariant(unheard).run(1);
    assert_eq!(run.result().verdict, Verdict::Unknown);
}

#[test]
fn shards_junit_and_the_report_know_it_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let shards = [0, 1].map(|index| {
        let path = folder.path().join(index.to_string());
        let sweep = Sweep::new([forgetful().scenario().unwrap()], 0..10);
        sweep
            .shard(Shard::new(index, 2).unwrap())
            .run_in(&path, |_| {})
            .unwrap();
        path
    });
    let (whole, mut junit) = (SweepResult::merge(shards).unwrap(), Vec::new());
    assert_eq!(whole.violations, forgetful().sweep(0..10).violations);
    assert!(whole.violations[&Check::named(NAME)] > 0);
    whole.write_junit(&mut junit).unwrap();
    assert!(
        String::from_utf8(junit)
            .unwrap()
            .contains(&format!("<failure type=\"{NAME}\""))
    );
    assert!(whole.report().html().contains("A host's count only rises"));
}

#[test]
fn a_name_that_is_taken_or_misspelt_is_refused() {
    let refusal = |test: Test| test.scenario().unwrap_err().to_string();
    for name in ["Count Never Falls", "recovers"] {
        let twin = Invariant::of_history(name, |_| true);
        assert!(refusal(forgetful().invariant(twin)).contains("two checks called"));
    }
    assert!(refusal(forgetful().promise("count", false)).contains(NAME));
    let error = forgetful()
        .scenario()
        .unwrap()
        .set("promises", "count never fals")
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("did you mean `count never falls`"),
        "{error}"
    );
}
