//! What the commands print and write, and how they exit.

use serde_json::{Value, json};

use crate::{Finished, Folder, command};

const SHORT: &str = "--set duration=15s";
const LOSSY: &str =
    "activemq-failover --set store.sync=local_mem --set promises=no-loss --set duration=30s";

#[test]
fn the_main_job_fails_over_and_writes_nothing() {
    let folder = Folder::new();
    let run = folder.caplab("run activemq-failover");
    assert_eq!((run.status, &*run.stderr), (0, ""));
    for wanted in ["PASS", "Availability", "Failover", "partition of host-"] {
        assert!(run.stdout.contains(wanted), "{}", run.stdout);
    }
    let result = folder.caplab("run activemq-failover --json").json();
    let ops = result["ops"]
        .as_object()
        .unwrap()
        .values()
        .map(|it| it.as_u64().unwrap());
    assert_eq!(ops.sum::<u64>(), 3_000);
    assert_eq!(result["failovers_ms"].as_array().unwrap().len(), 1);
    assert!(
        result["availability"]["minority"].as_f64() < result["availability"]["majority"].as_f64()
    );
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_failure_names_its_witness_and_a_command_that_replays_it() {
    let folder = Folder::new();
    let run = folder.caplab(&format!("run {LOSSY} --seed 3"));
    assert_eq!(run.status, 1);
    for wanted in [
        "no-loss was violated",
        "acknowledged at",
        " by broker-",
        "partition of",
    ] {
        assert!(run.stdout.contains(wanted), "{}", run.stdout);
    }
    let replay = run
        .stdout
        .lines()
        .find_map(|it| it.strip_prefix("Replay: caplab "))
        .unwrap();
    assert_eq!(folder.caplab(replay).stdout, run.stdout);
}

#[test]
fn the_saved_scenario_replays_a_chaos_run_exactly() {
    let folder = Folder::new();
    for seed in 0..4 {
        let first = folder
            .caplab(&format!(
                "run activemq-chaos {SHORT} --seed {seed} --out out --json"
            ))
            .json();
        assert_eq!(
            serde_json::from_str::<Value>(&folder.read("out/result.json")).unwrap(),
            first
        );
        assert_eq!(
            folder.caplab("run out/scenario.toml --json").json()["digest"],
            first["digest"]
        );
    }
    for (index, line) in folder.read("out/history.jsonl").lines().enumerate() {
        let event: Value = serde_json::from_str(line).unwrap();
        assert_eq!(event["index"], index);
        assert!(
            ["time", "process", "type", "f", "key", "value"]
                .iter()
                .all(|it| event.get(it).is_some())
        );
    }
}

#[test]
fn a_sweep_is_the_same_for_any_number_of_jobs() {
    let folder = Folder::new();
    let sweep = |more| {
        let line =
            format!("sweep activemq-chaos zookeeper-chaos {SHORT} --seeds 5..9 --json {more}");
        let mut result = folder.caplab(&line).json();
        result["wall_s"].take();
        result
    };
    let alone = sweep("--jobs 1");
    assert_eq!((&alone["runs"], &alone["failed"]), (&json!(8), &json!([])));
    assert_eq!(sweep("--jobs 5 --check-determinism"), alone);
}

#[test]
fn logging_has_virtual_time_and_changes_nothing() {
    let folder = Folder::new();
    let line = format!("run zookeeper-failover {SHORT} --json");
    let logged: Finished = command(folder.0.path(), &line)
        .env("RUST_LOG", "debug")
        .output()
        .unwrap()
        .into();
    assert_eq!(logged.json(), folder.caplab(&line).json());
    assert!(
        logged
            .stderr
            .lines()
            .any(|it| it.starts_with("  1") && it.contains("s coordinator-")),
        "{}",
        logged.stderr
    );
}

#[test]
fn a_failing_sweep_lists_its_seeds_and_can_stop_at_the_first() {
    let folder = Folder::new();
    let sweep = folder.caplab(&format!(
        "sweep {LOSSY} --seeds 0..3 --junit reports/junit.xml"
    ));
    assert_eq!(sweep.status, 1);
    assert!(
        sweep.stdout.contains("seeds 0, 1, 2") && sweep.stdout.contains("Shrink: caplab shrink"),
        "{}",
        sweep.stdout
    );
    assert_eq!(
        folder
            .read("reports/junit.xml")
            .matches("<failure type=\"no-loss\"")
            .count(),
        3
    );
    let first = folder
        .caplab(&format!(
            "sweep {LOSSY} --seeds 4..1000000 --fail-fast --json"
        ))
        .json();
    assert_eq!(
        (&first["runs"], &first["failed"][0]["seed"]),
        (&json!(1), &json!(4))
    );
}

#[test]
fn a_run_in_which_nothing_succeeds_is_undecided() {
    let folder = Folder::new();
    let dark = "duration = '20s'\n[workload]\nkind = 'queue'\nrate = 0.05\ntimeout = '20ms'\n[[fault]]\nkind = 'crash'\ntargets = ['all']";
    folder.write("dark.toml", dark);
    assert_eq!(folder.caplab("run dark.toml").status, 3);
    assert_eq!(folder.caplab("sweep dark.toml --seeds 0..2").status, 3);
}

#[test]
fn a_demonstration_that_does_not_happen_fails_only_the_unchanged_run() {
    let folder = Folder::new();
    folder.write(
        "calm.toml",
        "duration = '2s'\ndemonstrates = ['no-loss']\n[workload]\nkind = 'queue'",
    );
    assert_eq!(folder.caplab("run calm.toml").status, 1);
    assert_eq!(folder.caplab("run calm.toml --set hosts=1").status, 0);
    assert_eq!(folder.caplab("sweep calm.toml --seeds 1..2").status, 0);
}

#[test]
fn compare_gives_every_combination_and_exits_with_0() {
    let line = format!(
        "compare {LOSSY} --vary store.sync=local_disk,quorum_disk --vary hosts=3,5 --seeds 0..2 --json"
    );
    let compare = Folder::new().caplab(&line);
    assert_eq!(compare.status, 0);
    let result = compare.json();
    let variants = result["variants"].as_array().unwrap();
    let losses: Vec<_> = variants
        .iter()
        .map(|it| it["violations"]["no-loss"].as_u64())
        .collect();
    assert_eq!(losses, [Some(2), Some(2), None, None]);
    assert_eq!(
        variants[1]["set"],
        json!({"store.sync": "local_disk", "hosts": "5"})
    );
}

#[test]
fn shrinking_is_repeatable_and_its_file_still_fails() {
    let folder = Folder::new();
    let noise = "\n[[fault]]\nkind = 'clock-skew'\nat = '3s'\ntargets = ['host-1']\n".repeat(4);
    folder.write(
        "noisy.toml",
        folder.caplab("show activemq-failover").stdout + &noise,
    );
    let line = LOSSY.replace("activemq-failover", "shrink noisy.toml --seed 1 --json");
    let shrunk = folder.caplab(&format!("{line} -o a.toml")).json();
    assert_eq!(
        (&shrunk["faults_before"], &shrunk["faults_after"]),
        (&json!(5), &json!(1))
    );
    folder.caplab(&format!("{line} -o b.toml"));
    assert_eq!(folder.read("a.toml"), folder.read("b.toml"));
    let replay = folder.caplab("run a.toml --json");
    assert_eq!(
        (replay.status, &replay.json()["digest"]),
        (1, &shrunk["result"]["digest"])
    );

    assert_eq!(
        folder
            .caplab(&format!(
                "shrink zookeeper-failover {SHORT} --seed 1 -o none.toml"
            ))
            .status,
        0
    );
    assert!(!folder.0.path().join("none.toml").exists());
}

#[test]
fn every_listed_scenario_shows_a_commented_file_and_does_what_it_says() {
    let folder = Folder::new();
    for entry in folder.caplab("list --json").json().as_array().unwrap() {
        let name = entry["name"].as_str().unwrap();
        let text = folder.caplab(&format!("show {name}")).stdout;
        assert!(
            text.lines().any(|it| it.starts_with('#')) && entry["description"] != "",
            "{name}"
        );
        folder.write("copy.toml", text);
        let run = folder.caplab("run copy.toml");
        assert_eq!(run.status, 0, "{name}: {}", run.stdout);
    }
}
