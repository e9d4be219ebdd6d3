use caplab_core::Test;
use caplab_env::rpc;
use caplab_faults::{Cue, Fault, Happening, Kind, Start, Target};

use crate::toys::{PORT, SECOND, ask, counters};

fn plans(test: &Test) -> Vec<Fault> {
    let scenario = test.scenario().unwrap();
    (0..200).flat_map(|seed| scenario.plan(seed)).collect()
}

#[test]
fn faults_wait_only_for_events_that_the_system_has() {
    let plans = plans(&counters(true));
    let awaited = Vec::from_iter(plans.iter().flat_map(|it| &it.on).map(|it| it.happening));
    assert!(awaited.len() > 50);
    assert!(
        (awaited.iter()).all(|it| matches!(it, Happening::Sync | Happening::Operation)),
        "{awaited:?}"
    );
    assert!(plans.iter().any(|it| it.kind() == Kind::SlowDisk));
}

#[test]
fn a_system_without_files_gets_no_disk_faults_and_every_fault_strikes() {
    let test = Test::new("echo")
        .server(async |env, site| {
            rpc::serve(&env, &site.listen(PORT), async |it: u64| Ok(it)).await
        })
        .operation("echo", async |client, number| {
            ask::<u64>(client, 1, number).await
        });
    let plans = plans(&test);
    assert!(plans.iter().all(|it| !it.kind().acts_on_disks_alone()));
    let mut awaited = plans.iter().flat_map(|it| &it.on);
    assert!(awaited.all(|it| it.happening == Happening::Operation));
    let faults = test.sweep(0..20).faults.unwrap();
    assert!(
        faults.planned > 100 && faults.struck * 100 >= faults.planned * 95,
        "{faults:?}"
    );
}

#[test]
fn one_of_many_plans_may_miss() {
    let scenario = counters(true).scenario().unwrap();
    let mut fault = Fault::new(Kind::Crash, Start::At(SECOND), vec![Target::Trigger]);
    fault.on = Some(Cue::new("server", Happening::Rename));
    let run = scenario.with_faults(&[fault]).unwrap().run(1);
    assert_eq!(run.result().fault_counts().struck, 0);
    run.assert_passed();
}

#[test]
fn the_file_of_a_run_spells_out_what_was_drawn_and_replays_it() {
    let test = counters(true);
    let run = test.run(3);
    let (file, varied) = (run.replay_file(), &run.result().varied);
    assert!(!varied.is_empty() && !file.contains("swarm"), "{file}");
    assert!(varied.iter().all(|it| {
        run.to_string()
            .contains(&format!("{} = {}", it.key, it.value))
    }));
    let again = test.parse(&file).unwrap().run(3);
    assert_eq!(again.result().digest, run.result().digest);
    assert_eq!(&again.result().varied, varied);
}

#[test]
fn a_key_that_the_file_has_is_never_drawn() {
    let scenario = counters(true).faults([]).rate(1.0).scenario().unwrap();
    let syncs = |scenario: &caplab_core::Scenario| {
        let runs = (0..12).flat_map(|seed| scenario.run(seed).result().varied.clone());
        let values = runs
            .filter(|it| it.key == "hardware.sync_delay")
            .map(|it| it.value);
        Vec::from_iter(std::collections::BTreeSet::from_iter(values))
    };
    assert!(syncs(&scenario).len() > 1);
    assert_eq!(
        syncs(&scenario.set("hardware.sync_delay", "2ms").unwrap()),
        ["2ms"]
    );
    assert!(syncs(&scenario.set("swarm", false).unwrap()).is_empty());
}
