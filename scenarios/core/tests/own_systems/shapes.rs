use std::collections::BTreeSet;

use caplab_core::{Doubt, Scenario};

use crate::toys::counters;

fn parse(text: &str) -> Scenario {
    let text = format!("workload.kind = 'counters'\nworkload.rate = 4\n{text}");
    counters(true).parse(&text).unwrap()
}

fn hosts(scenario: &Scenario, seeds: u64) -> Vec<usize> {
    let each = (0..seeds).map(|seed| scenario.run(seed).result().hosts);
    Vec::from_iter(BTreeSet::from_iter(each))
}

#[test]
fn chaos_draws_what_the_file_leaves_out() {
    let scenario = parse("[chaos]");
    assert_eq!(hosts(&scenario, 80), [1, 2, 3, 4, 5, 6, 7]);
    let lengths = (0..10).map(|seed| scenario.run(seed).result().duration_s as u64);
    assert!(BTreeSet::from_iter(lengths).len() > 2);
    scenario.sweep(0..40).assert_passed();
}

#[test]
fn the_file_of_a_run_has_its_shape_and_its_plan() {
    let scenario = parse("[chaos]");
    for seed in 0..6 {
        let run = scenario.run(seed);
        let again = counters(true).parse(&run.replay_file()).unwrap();
        assert_eq!(again.run(seed).result().digest, run.result().digest);
        assert_eq!(again.plan(seed), scenario.plan(seed));
    }
}

#[test]
fn hosts_stay_as_given_as_scripted_for_or_without_swarm() {
    assert_eq!(hosts(&parse("hosts = 2\n[chaos]"), 6), [2]);
    assert_eq!(hosts(&parse("swarm = false\n[chaos]"), 6), [3]);
    assert_eq!(hosts(&parse("swarm = true"), 6), [3]);
    let scripted = "fault = [{kind = 'crash', at = '50s', targets = ['host-3']}]\n[chaos]";
    assert_eq!(hosts(&parse(scripted), 6), [3]);
}

#[test]
fn a_test_is_varied_only_if_it_asks() {
    assert_eq!(hosts(&counters(true).scenario().unwrap(), 8), [3]);
    assert!(hosts(&counters(true).varied().scenario().unwrap(), 8).len() > 1);
}

#[test]
fn a_run_that_misses_a_demanded_probe_is_undecided() {
    let scenario = parse("duration = '2s'\nreaches = ['runner.slow-write']");
    assert_eq!(scenario.run(1).result().doubt, Some(Doubt::Unreached));
    // So many writes at once queue up for the disk.
    let crowded = [
        ("workload.clients", "60"),
        ("workload.timeout", "100ms"),
        ("hardware.sync_delay", "10ms"),
    ];
    scenario.set_all(crowded).unwrap().run(1).assert_passed();
}
