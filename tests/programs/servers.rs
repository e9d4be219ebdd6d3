//! `[server]` and `[client]` programs.

use std::{env, fs};

use crate::rig::{Case, Folder, check, named};

pub(crate) const CASES: &[Case] = named![
    a_power_loss_takes_only_what_was_not_synced,
    a_seed_repeats_from_its_replay_file_and_keeps_its_output,
    a_client_that_hangs_is_started_afresh_and_its_backlog_is_never_sent,
    a_shrunk_file_replays_from_another_folder,
    a_server_that_dies_fails_the_run_with_its_last_lines,
    a_server_that_stops_on_a_disk_error_is_started_again_ever_later,
    what_cannot_be_run_gives_one_message,
    every_command_stops_at_a_missing_program,
    no_guest_outlives_a_command_that_is_killed,
    a_sweep_into_a_folder_does_not_trust_an_earlier_program,
    caplabd_stands_in_for_the_coordinator,
];

const SCENARIO: &str = r#"
hosts = 1
duration = "3s"
recovery_time = "20s"

[workload]
kind = "g-set"
clients = 2
rate = 20
timeout = "500ms"

[server.db]
command = "sh $CAPLAB_FILES/database be-server sync"
ports = [7000]
roles = { leader = "became (leader|king)" }

[client]
command = "sh $CAPLAB_FILES/database be-client"

[[fault]]
kind = "power-loss"
at = "1s"
for = "200ms"
targets = ["db:leader:host"]

[[fault]]
kind = "power-loss"
at = "2s"
for = "200ms"
targets = ["host-1"]
"#;

const CARELESS: &str = "--server=db=sh $CAPLAB_FILES/database be-server";

/// A folder with `mine/db.toml`, and the script that it needs beside that.
fn folder() -> Folder {
    let script = "exec $CAPLAB_FILES/program \"$@\"";
    Folder::with(&[("mine/db.toml", SCENARIO), ("mine/database", script)])
}

fn a_power_loss_takes_only_what_was_not_synced() {
    let folder = folder();
    for (kind, broken) in [("g-set", "no-loss"), ("lin-kv", "linearizable")] {
        let sweep = format!("sweep mine/db.toml --seeds 0..3 --set workload.kind={kind}");
        assert_eq!(folder.json(0, &sweep, &[])["faults"]["struck"], 6);
        let careless = folder.json(1, &sweep, &[CARELESS]);
        assert_eq!(careless["failed"][0]["checks"][0], broken);
        let replay = careless["failed"][0]["replay"].as_str().unwrap();
        assert!(replay.contains("--server 'db=sh "), "{replay}");
    }
}

fn a_seed_repeats_from_its_replay_file_and_keeps_its_output() {
    let folder = folder();
    // Two of the three servers never name a role.
    let first = folder.json(0, "run mine/db.toml --set hosts=3 --out out", &[]);
    assert_eq!(first["failovers_ms"].as_array().unwrap().len(), 2);
    assert_eq!(
        folder.json(0, "run out/scenario.toml", &[])["digest"],
        first["digest"]
    );
    let log = folder.read("out/db-1.log");
    let elections = log
        .lines()
        .filter_map(|it| it.strip_suffix(" became leader"));
    let times = Vec::from_iter(elections.map(|it| it.trim().parse::<f64>().unwrap()));
    assert!(matches!(times[..], [..0.0, 1.2..2.0, 2.2..3.0]), "{log}");
    assert!(
        folder
            .read("out/client-1.log")
            .contains("I am \"client-1\"")
    );
    assert!(folder.read("out/report.html").contains("I am \\\"client-0"));
    folder.caplab(
        0,
        "sweep mine/db.toml --seeds 0..1 --check-determinism",
        &[],
    );
}

fn a_client_that_hangs_is_started_afresh_and_its_backlog_is_never_sent() {
    let folder = folder();
    let pause = "--set=fault=[{kind='pause', at='500ms', for='2s', targets=['db-1']}]";
    let result = folder.json(0, "run mine/db.toml --out out", &[pause]);
    let starts = folder.read("out/client-0.log").matches("I am").count();
    assert!((3..=5).contains(&starts), "{starts}");
    let history = folder.read("out/history.jsonl");
    let sent = history
        .lines()
        .filter(|it| it.contains("\"invoke\"") && it.contains("\"request\""));
    let failed = result["ops"]["failed"].as_u64().unwrap();
    assert!(failed > 10, "{result}");
    assert_eq!(sent.count() as u64, 60 - failed);
}

fn a_shrunk_file_replays_from_another_folder() {
    let folder = folder();
    let sweep = folder.json(
        1,
        "sweep mine/db.toml --seeds 0..3 --fail-fast",
        &[CARELESS],
    );
    let seed = &sweep["failed"][0]["seed"];
    let shrink = format!("shrink mine/db.toml --seed {seed} --budget 1s -o far/away/small.toml");
    let shrunk = folder.json(1, &shrink, &[CARELESS]);
    assert!(
        folder
            .read("far/away/small.toml")
            .contains("files = \"../../mine\"")
    );
    let replay = folder.json(1, "run far/away/small.toml", &[]);
    assert_eq!(replay["digest"], shrunk["result"]["digest"]);
}

fn a_server_that_dies_fails_the_run_with_its_last_lines() {
    let server = "--server=db=sh $CAPLAB_FILES/database be-server & sleep 0.7; echo farewell; \
                  kill $!; wait; exit 3";
    let result = folder().json(1, "run mine/db.toml", &[server]);
    let summary = check(&result, "no-panic")["witness"]["summary"]
        .as_str()
        .unwrap();
    assert!(
        summary.starts_with("db-1 exited by itself with status 3"),
        "{summary}"
    );
    assert!(summary.contains("farewell"), "{summary}");
}

fn a_server_that_stops_on_a_disk_error_is_started_again_ever_later() {
    let folder = folder();
    let errors = "--set=fault=[{kind='disk-error', at='1s', targets=['host-1']}]";
    folder.caplab(
        0,
        "run mine/db.toml --set duration=30s --set workload.rate=5 --out out",
        &[errors],
    );
    let stops = folder
        .read("out/db-1.log")
        .matches("after a disk fault")
        .count();
    assert!((2..12).contains(&stops), "{stops}");
}

fn what_cannot_be_run_gives_one_message() {
    let folder = folder();
    let reply = |body| format!("client.command=read it; echo '{{\"body\": {body}}}'; read it");
    for (setting, causes) in [
        (
            "server.db.command=no-such-program",
            ["db-1 could not start", "no-such-program"],
        ),
        (
            "server.db.command=echo bad flag; exit 1",
            ["before it had started", "bad flag"],
        ),
        (
            "server.db.command=echo so; kill -STOP $$",
            ["SIGSTOP", "  so"],
        ),
        ("server.db.ports=[7001]", ["(7001)", "became leader"]),
        (
            "client.command=no-such-program",
            ["could not start", "no-such-program"],
        ),
        ("client.command=echo oops >&2; exit 4", ["status 4", "oops"]),
        (
            "client.command=read it; echo hello; read it",
            ["`hello`", "not JSON"],
        ),
        (
            "client.command=read it; read it",
            ["not been served", "flush"],
        ),
        (
            &reply(r#"{"type": "init_ok"}"#),
            ["client-", "`in_reply_to` must be 1"],
        ),
        (
            &reply(r#"{"type": "ok", "in_reply_to": 1}"#),
            ["client-", "must be `init_ok`"],
        ),
    ] {
        let (stdout, stderr) = folder.caplab(2, "run mine/db.toml --set", &[setting]);
        assert_eq!(
            (&*stdout, stderr.matches("error: ").count()),
            ("", 1),
            "{stderr}"
        );
        assert!(causes.iter().all(|it| stderr.contains(it)), "{stderr}");
    }
}

fn every_command_stops_at_a_missing_program() {
    let folder = folder();
    for line in [
        "sweep mine/db.toml --seeds 0..1000000 --out out",
        "compare mine/db.toml --seeds 0..1000000 --vary hosts=1,3",
        "shrink mine/db.toml -o small.toml",
    ] {
        let (_, stderr) = folder.caplab(2, line, &["--server=db=no-such-program"]);
        assert_eq!(stderr.matches("could not start").count(), 1, "{stderr}");
    }
    let scenario = caplab::Scenario::load(folder.path("mine/db.toml")).unwrap();
    let broken = scenario.set("client.command", "no-such-program").unwrap();
    let sweep = broken.sweep(0..100);
    assert_eq!((sweep.verdict(), sweep.runs), (caplab::Verdict::Unknown, 1));
    assert!(sweep.violations.is_empty() && sweep.refusal.unwrap().contains("not found"));
}

fn no_guest_outlives_a_command_that_is_killed() {
    let server = "--server=db=setsid sleep 1000 & while :; do :; done";
    folder().assert_programs_end_with_caplab(3, "run mine/db.toml", &[server]);
}

fn a_sweep_into_a_folder_does_not_trust_an_earlier_program() {
    let (folder, line) = (folder(), "sweep mine/db.toml --seeds 0..2 --out out");
    folder.caplab(0, line, &[]);
    let careless = "exec $CAPLAB_FILES/program \"$1\"";
    fs::write(folder.path("mine/database"), careless).unwrap();
    folder.caplab(1, line, &[]);
}

fn caplabd_stands_in_for_the_coordinator() {
    let folder = folder();
    fs::hard_link(env!("CARGO_BIN_EXE_caplabd"), folder.path("caplabd")).unwrap();
    let server = "--server=coordinator=./caplabd coordinator --config {config}";
    let run = "run zookeeper-failover --set duration=20s --set workload.rate=5";
    let result = folder.json(0, run, &[server]);
    assert_eq!(result["failovers_ms"].as_array().unwrap().len(), 1);
    assert_eq!(check(&result, "single-leader")["result"], "held");
    assert_eq!(result["skipped"], serde_json::json!(["replicas-agree"]));

    let bugs = folder.json(0, "bugs", &[]);
    let mut bugs = bugs.as_array().unwrap().iter();
    let bug = &bugs.find(|it| it["scenario"] == "zookeeper-chaos").unwrap()["name"];
    let (_, stderr) = folder.caplab(2, run, &[server, "--plant", bug.as_str().unwrap()]);
    assert!(stderr.contains("our own coordinator"), "{stderr}");
}
