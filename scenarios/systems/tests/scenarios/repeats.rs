//! Faults that repeat: `every`, `times` and `rolling`.

use caplab_core::{RunResult, Scenario};
use caplab_history::Check;

/// Half a minute of light load on the key-value service, under a fault with these keys.
fn read(fault: &str) -> Result<Scenario, String> {
    let text = format!(
        "duration = '30s'\nworkload = {{kind = 'register', rate = 5}}\n\
         network.regions.west = [2, 3]\nfault = [{{{fault}}}]"
    );
    Scenario::parse("repeats", &text).map_err(|error| error.to_string())
}

fn run(fault: &str) -> RunResult {
    let run = read(fault).unwrap().run(1);
    run.assert_passed();
    run.result().clone()
}

/// Such as `2-3 kv-1`, for each repetition: its seconds, and what it hit.
fn episodes(keys: &str) -> Vec<String> {
    let result = run(&format!("kind = 'stop', at = '2s', for = '1s', {keys}"));
    let described = result.faults.iter().map(|it| match (it.start_s, it.end_s) {
        (Some(start), Some(end)) => format!("{start:.0}-{end:.0} {}", it.hit.join(" ")),
        _ => "never".to_owned(),
    });
    described.collect()
}

#[test]
fn every_repeats_until_the_load_ends_or_so_many_times() {
    let of_one = |keys| episodes(&format!("targets = 'kv-1', {keys}"));
    assert_eq!(of_one("every = '14s'"), ["2-3 kv-1", "16-17 kv-1"]);
    assert_eq!(of_one("every = '13s'")[2..], ["28-29 kv-1"]);
    assert_eq!(of_one("every = '5s', times = 2"), ["2-3 kv-1", "7-8 kv-1"]);
    assert_eq!(of_one("every = '40s', times = 2"), ["2-3 kv-1", "never"]);
    assert_eq!(of_one("times = 1"), ["2-3 kv-1"]);
}

#[test]
fn a_rolling_fault_takes_its_targets_in_turn() {
    let rolling = |keys| episodes(&format!("rolling = true, every = '5s', {keys}"));
    assert_eq!(
        rolling("targets = 'kv:all'"),
        ["2-3 kv-1", "7-8 kv-2", "12-13 kv-3"]
    );
    assert_eq!(
        rolling("targets = ['kv-3', 'kv-1'], times = 3"),
        ["2-3 kv-3", "7-8 kv-1", "12-13 kv-3"]
    );
    assert_eq!(
        rolling("targets = 'region:west'"),
        ["2-3 coordinator-2 kv-2", "7-8 coordinator-3 kv-3"]
    );
}

#[test]
fn each_repetition_finds_the_leader_anew() {
    let result = run("kind = 'stop', targets = 'kv:leader', every = '6s', for = '2s', times = 4");
    assert_eq!(result.failovers_ms.len(), 4);
    assert!(result.faults.windows(2).all(|it| it[0].hit != it[1].hit));
}

#[test]
fn times_alone_counts_events() {
    let keys = "kind = 'connection-reset', on = 'kv:operation', targets = 'trigger', times = 3";
    let starts = Vec::from_iter(run(keys).faults.iter().map(|it| it.start_s.unwrap()));
    assert!(
        starts.len() == 3 && starts.is_sorted_by(|a, b| a < b),
        "{starts:?}"
    );
}

#[test]
fn repetitions_count_toward_what_is_promised() {
    let recovers = |times| {
        let keys = "kind = 'disk-wipe', targets = 'kv:leader', every = '9s', for = '1s'";
        let scenario = read(&format!("{keys}, times = {times}")).unwrap();
        scenario.promises().contains(&Check::Recovers)
    };
    assert!(recovers(1) && !recovers(3));
}

#[test]
fn repetitions_replay_and_shrink_one_by_one() {
    let keys = "kind = 'power-loss', targets = 'all', at = '2s', every = '8s', for = '1s'";
    let scenario = read(&format!("{keys}, times = 3")).unwrap();
    let changes = [("store.sync", "local_mem"), ("promises", "linearizable")];
    let scenario = scenario.set_all(changes).unwrap();
    let first = scenario.run(1);
    let again = Scenario::parse("again", &first.replay_file()).unwrap();
    assert_eq!(again.run(1).result().digest, first.result().digest);
    assert!(scenario.hunt(8).found);
    let small = scenario.shrink(1, |_, _| {}).unwrap();
    assert_eq!((small.faults_before, small.faults_after), (3, 1));
}

#[test]
fn nonsense_is_refused_with_its_cause() {
    for (keys, cause) in [
        ("times = 3", "`times` needs `every`"),
        ("rolling = true", "`rolling` needs `every`"),
        ("every = 5", "has no unit"),
        ("every = '0s'", "from 1ms"),
        ("every = '5s', times = 0", "from 1 to 1000"),
        ("every = '5s', times = 1001", "from 1 to 1000"),
        (
            "every = '2ms', for = '1ms'",
            "15000 times before the load ends",
        ),
        (
            "every = '1h', for = '1s', times = 99",
            "would start after 1day",
        ),
        (
            "every = '5s'",
            "would not have ended when it repeats after 5s",
        ),
        ("every = '5s', for = '5s'", "would not have ended"),
        (
            "every = '1s', for = '3s', rolling = true, times = 4",
            "repeats after 3s",
        ),
        ("every = '5s', at = 'recovery'", "cannot repeat"),
    ] {
        let refusal = read(&format!("kind = 'crash', targets = 'all', {keys}")).unwrap_err();
        assert!(refusal.contains(cause), "{keys}: {refusal}");
    }
    let refusal = read("kind = 'stop', targets = 'kv:followers', every = '5s', rolling = true");
    assert!(refusal.unwrap_err().contains("one at a time"));
    let reset = "kind = 'connection-reset', targets = 'all', every = '1ms', times = 1000";
    let refusal = read(&[reset; 21].join("}, {")).unwrap_err();
    assert!(refusal.contains("20000 faults at most"), "{refusal}");
}
