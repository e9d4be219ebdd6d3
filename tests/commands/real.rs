//! `caplab run --real`.
#![cfg(target_os = "linux")]

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::json;

use crate::{Finished, Folder, command};

/// Every fault that real processes can take, with timeouts short enough for a test.
const QUICK: &str = r#"
duration = "7s"
workload = { kind = "queue", timeout = "2s" }
coordinator = { tick_time = "300ms", init_limit = 10, sync_limit = 4 }
store = { session_timeout = "1500ms" }
fault = [
    { kind = "latency", at = "0s", for = "500ms", delay = "100ms", targets = ["broker:leader"] },
    { kind = "connection-reset", at = "700ms", targets = ["clients"] },
    { kind = "pause", at = "1s", for = "200ms", targets = ["coordinator:follower"] },
    { kind = "crash", at = "1300ms", for = "200ms", targets = ["broker:follower"] },
    { kind = "stop", at = "1600ms", for = "100ms", targets = ["coordinator:follower"] },
    { kind = "partition", at = "3s", targets = ["broker:leader"], from = ["broker:all", "coordinator:all"] },
]
"#;

/// The processes whose command line names something under `directory`.
fn processes_under(directory: &Path) -> usize {
    let command_line = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("cmdline")).ok();
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(command_line);
    lines
        .filter(|it| it.contains(directory.to_str().unwrap()))
        .count()
}

/// Whether `condition` comes true within 30 seconds.
fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    (0..600).any(|_| {
        sleep(Duration::from_millis(50));
        condition()
    })
}

#[test]
fn the_faults_are_really_applied_and_the_broker_fails_over() {
    let folder = Folder::new();
    folder.write("quick.toml", QUICK);
    // The faults find their targets by role, which must not depend on what is logged.
    let mut run = command(folder.0.path(), "run quick.toml --real --json");
    let run = Finished::from(run.env("RUST_LOG", "off").output().unwrap());
    let result = run.json();
    assert_eq!((run.status, &result["real"]), (0, &json!(true)), "{result}");
    // Real processes make no reports, so only the checks of the history can judge them.
    let skipped = result["skipped"].as_array().unwrap();
    assert!(skipped.contains(&json!("replicas-agree")), "{result}");
    assert!(skipped.contains(&json!("store-voters-hold")), "{result}");
    assert!(!skipped.contains(&json!("no-loss")), "{result}");
    assert!(
        !result["failovers_ms"].as_array().unwrap().is_empty(),
        "{result}"
    );
    assert!(
        result["latency_ms"]["max"].as_f64().unwrap() >= 200.0,
        "{result}"
    );
}

#[test]
fn regions_and_a_preferred_leader_apply_to_real_servers() {
    let folder = Folder::new();
    let line = "run three-regions --real --json --set duration=3s --set store.preferred_leader=2";
    let result = folder.caplab(line).json();
    assert_eq!(result["verdict"], "pass", "{result}");
    let median = |region: &str| result["median_by_region_ms"][region].as_f64().unwrap();
    for (region, least) in [("europe", 80.0), ("america", 160.0), ("asia", 300.0)] {
        assert!(median(region) >= least, "{result}");
    }
    assert!(median("europe") < median("america"), "{result}");
}

#[test]
fn what_cannot_be_done_is_named() {
    let folder = Folder::new();
    let refusal = folder.caplab("run power-outage --real");
    assert_eq!(refusal.status, 2);
    assert!(
        refusal
            .stderr
            .contains("power-loss is possible only in simulation")
    );
    let broken = folder.caplab("run zookeeper-failover --real --server coordinator=no-such-server");
    assert_eq!(broken.status, 2);
    assert!(
        broken.stderr.contains("no-such-server"),
        "{}",
        broken.stderr
    );
}

#[test]
fn no_server_outlives_the_command() {
    let other = format!(
        "coordinator='{}' coordinator --config {{config}}",
        env!("CARGO_BIN_EXE_caplabd")
    );
    for (signal, more) in [
        (Signal::INT, vec![]),
        (Signal::KILL, vec![]),
        (Signal::KILL, vec!["--server", &other]),
    ] {
        let folder = Folder::new();
        let directory = folder.0.path();
        let mut run = command(directory, "run zookeeper-failover --real");
        let mut child = run
            .args(more)
            .env("TMPDIR", directory)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let started = eventually(|| processes_under(directory) >= 3);
        kill_process(Pid::from_child(&child), signal).unwrap();
        // Before the wait, since a dead process that nobody has reaped still has its id.
        let ended = eventually(|| processes_under(directory) == 0);
        child.wait().unwrap();
        assert!(started && ended, "{signal:?}");
    }
}

#[test]
fn a_server_that_starts_as_its_launcher_dies_ends_at_once() {
    let folder = Folder::new();
    let config = r#"
        name = "late"
        directory = "data"
        flows.log = { source = "file:app.log", sink = "files:out" }
    "#;
    folder.write("agent.toml", config);
    let mut launcher = Command::new("true").spawn().unwrap();
    let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(Pid::from_child(&launcher)), unreaped).unwrap();
    let mut server = Command::new(env!("CARGO_BIN_EXE_caplabd"))
        .current_dir(folder.0.path())
        .args(["agent", "--config", "agent.toml"])
        .env("CAPLAB_LAUNCHER", launcher.id().to_string())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| server.try_wait().unwrap().is_some());
    server.kill().unwrap();
    launcher.wait().unwrap();
    assert_eq!(server.wait().unwrap().code(), Some(1));
}
