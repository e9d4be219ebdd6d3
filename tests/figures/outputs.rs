//! Runs the command, and reads everything that it prints and writes.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::history::{History, Nanos, nanos};
use crate::wording::find;

/// What a run says of itself.
#[derive(Clone)]
pub(crate) struct Shown {
    pub(crate) terminal: String,
    pub(crate) result: Value,
    pub(crate) report: Report,
}

/// The data that `report.html` draws. Its times are seconds.
#[derive(Clone, Deserialize)]
pub(crate) struct Report {
    pub(crate) headline: String,
    #[serde(rename = "figures")]
    pub(crate) tiles: Vec<(String, String)>,
    pub(crate) story: Vec<Paragraph>,
    pub(crate) checks: Value,
    pub(crate) faults: Value,
    pub(crate) load: Load,
    pub(crate) services: Vec<String>,
    pub(crate) places: Vec<Value>,
    /// For each place, its changes: the time, the role and the epoch.
    pub(crate) roles: Vec<Vec<(f64, String, u64)>>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Paragraph {
    part: String,
    pub(crate) time: f64,
    pub(crate) tone: String,
    pub(crate) text: String,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Load {
    pub(crate) width: f64,
    pub(crate) sides: Vec<Side>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Side {
    pub(crate) name: String,
    pub(crate) bars: Vec<[Value; 6]>,
}

/// What `scenario.toml` asked for, with the defaults of `docs/reference/scenarios.md`.
pub(crate) struct Settings {
    pub(crate) workload: String,
    pub(crate) hosts: usize,
    /// The hosts of each region.
    pub(crate) regions: BTreeMap<String, Vec<usize>>,
    pub(crate) clients: usize,
    pub(crate) duration: Nanos,
    pub(crate) timeout: Nanos,
    pub(crate) operations: usize,
    pub(crate) planned_faults: usize,
    pub(crate) partitions: u64,
    /// Whether an operator records the state of the agents.
    pub(crate) watches: bool,
}

impl Settings {
    fn parse(text: &str) -> Self {
        let file: Value = toml::from_str(text).unwrap();
        let workload = &file["workload"];
        let seconds = |value: &Value, default| {
            let text = value.as_str().unwrap_or(default);
            humantime::parse_duration(text).unwrap().as_secs_f64()
        };
        let duration = seconds(&file["duration"], "60s");
        Self {
            workload: workload["kind"].as_str().unwrap().to_owned(),
            hosts: file["hosts"].as_u64().unwrap_or(3) as usize,
            regions: Option::deserialize(&file["network"]["regions"])
                .unwrap()
                .unwrap_or_default(),
            clients: workload["clients"].as_u64().unwrap_or(6) as usize,
            duration: nanos(duration),
            timeout: nanos(seconds(&workload["timeout"], "5s")),
            operations: (workload["rate"].as_f64().unwrap_or(50.0) * duration).round() as usize,
            planned_faults: file["fault"].as_array().map_or(0, Vec::len),
            partitions: file["stream"]["partitions"].as_u64().unwrap_or(1),
            watches: workload["watches"] == true,
        }
    }

    /// The service that the clients talk to.
    pub(crate) fn service(&self) -> &'static str {
        match self.workload.as_str() {
            "queue" | "topic" => "broker",
            "znode" | "lock" => "coordinator",
            "register" | "set" => "kv",
            "stream" => "stream",
            "events" | "pipeline" => "agent",
            other => panic!("which service do the clients of `{other}` talk to?"),
        }
    }
}

/// The standard output of `caplab`, which must have come to a verdict.
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        matches!(output.status.code(), Some(0 | 1 | 3)),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn caplab() -> Command {
    Command::new(env!("CARGO_BIN_EXE_caplab"))
}

pub(crate) fn built_in_scenarios() -> Vec<String> {
    let list = stdout(caplab().arg("list"));
    let names = list.lines().filter_map(|it| it.split(' ').next());
    names.map(str::to_owned).collect()
}

/// Runs `caplab run` with the words of `arguments`.
pub(crate) fn run(arguments: &str) -> (Settings, History, Shown) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = caplab();
    command.arg("run").args(arguments.split(' '));
    let terminal = stdout(command.arg("--out").arg(folder.path()));
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let page = read("report.html");
    let [data] = find(r#"id="data">{}</script>"#, &page).unwrap();
    let mut report: Report = serde_json::from_str(data).unwrap();
    // What led to a violation gives events and no figures. The tests of causes cover it.
    report.story.retain(|it| it.part == "run");
    let terminal = Regex::new(r"What led to .*\n(  .*\n)+\n")
        .unwrap()
        .replace(&terminal, "")
        .into_owned();
    let shown = Shown {
        terminal,
        result: serde_json::from_str(&read("result.json")).unwrap(),
        report,
    };
    let settings = Settings::parse(&read("scenario.toml"));
    let history = History::parse(&read("history.jsonl"), settings.timeout);
    (settings, history, shown)
}
