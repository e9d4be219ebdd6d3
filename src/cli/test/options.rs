//! Maelstrom's options, with its meanings and defaults, and the scenario that they stand for.

use std::{fs, path::PathBuf, time::Duration};

use caplab_core::{Catalog, Scenario};
use caplab_faults::Kind;
use caplab_programs::{LOG_OF_RECEIPTS, LOG_OF_SENDS};
use clap::Args;
use humantime::format_duration;
use toml::{Table, Value};

use crate::cli::{Error, arguments, output::about, program::Program};

const USUAL_NODES: usize = 5;
/// A scenario has at least one operation, so this stands for a rate of 0.
const LEAST_RATE: f64 = 0.001;

#[derive(Args)]
#[command(next_help_heading = "Maelstrom's options")]
pub(super) struct Options {
    /// What the clients ask
    #[arg(short, long, value_name = "NAME", default_value = "lin-kv", ignore_case = true,
        value_parser = caplab_programs::workload_names())]
    workload: String,
    /// The node's program
    #[arg(long, value_name = "PROGRAM")]
    bin: PathBuf,
    /// Its arguments
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<String>,
    /// How many nodes there are, called n0 upward [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    node_count: Option<u8>,
    /// Names of nodes, of which only the number counts
    #[arg(short, long, alias = "node", value_delimiter = ',', hide = true)]
    nodes: Vec<String>,
    #[arg(long, hide = true)]
    nodes_file: Option<PathBuf>,
    /// How many clients there are; 2n is two for each node [default: 1n]
    #[arg(long, value_name = "N", value_parser = concurrency)]
    concurrency: Option<Concurrency>,
    /// How long the load lasts [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// Requests a second, of all clients together [default: 5]
    #[arg(long, value_parser = amount)]
    rate: Option<f64>,
    /// The mean delay of a message between nodes [default: 0]
    #[arg(long, value_name = "MILLIS", value_parser = milliseconds)]
    latency: Option<Duration>,
    /// How that delay varies [default: constant]
    #[arg(long, value_name = "TYPE", value_parser = ["constant", "uniform", "exponential"])]
    latency_dist: Option<String>,
    /// The faults: partition, kill, pause, or any other kind of caplab's
    #[arg(long, value_name = "FAULTS", value_delimiter = ',', value_parser = str::parse::<Kind>)]
    nemesis: Vec<Kind>,
    /// The mean time from a fault's start to its end, and from then to the next [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    nemesis_interval: Option<Duration>,
    /// The share of requests that must succeed, from 0 to 1, or total
    #[arg(long, value_name = "EXPECTED")]
    availability: Option<String>,
    /// For broadcast: grid, line, total, tree, tree2, tree3 or tree4 [default: grid]
    #[arg(long, value_name = "SPEC")]
    topology: Option<String>,
    /// For transactions: what must hold [default: strict-serializable]
    #[arg(long, value_name = "MODELS")]
    consistency_models: Option<String>,
    /// How many keys are in use at once
    #[arg(long, value_name = "N")]
    key_count: Option<u32>,
    /// The most operations in a transaction [default: 4]
    #[arg(long, value_name = "N")]
    max_txn_length: Option<u32>,
    /// After so many writes a key makes way for a new one [default: 16]
    #[arg(long, value_name = "N")]
    max_writes_per_key: Option<u32>,
    /// Show what nodes write to standard error, as it comes
    #[arg(long)]
    log_stderr: bool,
    /// Show each message as it is sent
    #[arg(long)]
    log_net_send: bool,
    /// Show each message as it is received
    #[arg(long)]
    log_net_recv: bool,
    /// Jepsen's, which mean nothing to Maelstrom's nodes either
    #[arg(long, hide = true, aliases = ["leave-db-running", "logging-json", "strict-host-key-checking"], action = clap::ArgAction::Count)]
    no_ssh: u8,
    /// Run the nodes as plain processes, in real time, on any Unix
    #[arg(long, help_heading = "Runs")]
    pub(super) real: bool,
    /// Change a dotted key of the scenario, such as workload.timeout=2s
    #[arg(long, value_name = "KEY=VALUE", value_parser = arguments::assignment, help_heading = "Runs")]
    set: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
struct Concurrency {
    count: u16,
    is_per_node: bool,
}

/// An option that was given, with its value as it is typed, and the key that it sets.
struct Given {
    option: &'static str,
    typed: String,
    key: &'static str,
    value: Value,
}

impl Options {
    pub(super) fn logs(&self) -> Vec<&'static str> {
        let logs = [
            (self.log_stderr, caplab_core::Console::LOG),
            (self.log_net_send, LOG_OF_SENDS),
            (self.log_net_recv, LOG_OF_RECEIPTS),
        ];
        logs.iter().filter(|it| it.0).map(|it| it.1).collect()
    }

    pub(super) fn scenario(&self, catalog: &Catalog) -> Result<Scenario, Error> {
        let (name, hosts) = (self.workload.to_lowercase(), self.hosts()?);
        let program = Program::new(&self.bin, &self.arguments)?;
        // A register that waits long for a dead leader tests little.
        let timeout = match name.as_str() {
            "lin-kv" => Duration::from_secs(1).max(10 * self.latency.unwrap_or_default()),
            _ => Duration::from_secs(5),
        };
        let mut document = Table::new();
        let description = format!("{} under the workload {name}", self.bin.display());
        for (key, value) in [
            ("description", description.into()),
            ("files", program.folder.to_string_lossy()[..].into()),
            ("hosts", Value::Integer(hosts as i64)),
            ("duration", "60s".into()),
            ("swarm", false.into()),
            ("workload.kind", name[..].into()),
            ("workload.clients", Value::Integer(hosts as i64)),
            ("workload.rate", 5.into()),
            ("workload.timeout", written(timeout)),
            ("node.command", program.command.into()),
        ] {
            insert(&mut document, key, value);
        }
        let read = |it: &Table| Scenario::parse_with(&name, &it.to_string(), catalog.clone());
        let cause = |error: caplab_core::ScenarioError| error.into_parts().2;
        let mut scenario = read(&document).map_err(cause)?;
        let program = catalog.program().unwrap_or("caplab");
        let mut words = Vec::from([program, "test", "-w", &name, "--bin"].map(str::to_owned));
        words.push(self.bin.to_string_lossy().into());
        for Given {
            option,
            typed,
            key,
            value,
        } in self.given(hosts)
        {
            // As on Maelstrom, an option of another workload has no effect.
            let is_idle = match key.split_once('.') {
                Some(("workload", key)) => !scenario.workload_keys().iter().any(|it| it == key),
                _ => key == "chaos.interval" && self.nemesis.is_empty(),
            };
            if !is_idle {
                insert(&mut document, key, value);
                scenario =
                    read(&document).map_err(|it| format!("{option} {typed}: {}", cause(it)))?;
                words.extend([option.to_owned(), typed]);
            }
        }
        if !self.nemesis.is_empty() && self.nemesis_interval.is_none() {
            let interval = Duration::from_secs(10).max(self.time_limit.unwrap_or_default() / 500);
            insert(&mut document, "chaos.interval", written(interval));
            scenario = read(&document).map_err(cause)?;
        }
        for (key, value) in &self.set {
            words.extend(["--set".to_owned(), format!("{key}={value}")]);
        }
        words.extend(self.arguments.first().map(|_| "--".to_owned()));
        words.extend(self.arguments.iter().cloned());
        Ok(scenario.set_all(self.set.iter().cloned())?.made_by(words))
    }

    fn hosts(&self) -> Result<usize, Error> {
        let listed = match &self.nodes_file {
            Some(path) => fs::read_to_string(path).map_err(|it| about(path, it))?,
            None => String::new(),
        };
        let named = self.nodes.len() + listed.split_whitespace().count();
        let named = Some(named).filter(|it| *it > 0);
        Ok(self
            .node_count
            .map(usize::from)
            .or(named)
            .unwrap_or(USUAL_NODES))
    }

    fn given(&self, hosts: usize) -> Vec<Given> {
        let count = |it: usize| (it.to_string(), Value::Integer(it as i64));
        let number = |it: Option<u32>| it.map(|it| count(it as usize));
        let text = |it: &Option<String>| it.clone().map(|it| (it.clone(), it.into()));
        let time = |it: Option<Duration>, unit: f64| {
            it.map(|it| ((it.as_nanos() as f64 / unit).to_string(), written(it)))
        };
        let clients = self.concurrency.map(|it| match it.is_per_node {
            true => (
                format!("{}n", it.count),
                count(usize::from(it.count) * hosts).1,
            ),
            false => count(it.count.into()),
        });
        let rate = self
            .rate
            .map(|it| (it.to_string(), it.max(LEAST_RATE).into()));
        let share = |it: &String| {
            (
                it.clone(),
                it.parse::<f64>().map_or(it[..].into(), Value::from),
            )
        };
        let kinds = Vec::from_iter(self.nemesis.iter().map(|it| it.name()));
        let nemesis = (!kinds.is_empty()).then(|| (kinds.join(","), kinds.into()));
        let options = [
            (
                "--node-count",
                "hosts",
                (hosts != USUAL_NODES).then(|| count(hosts)),
            ),
            ("--concurrency", "workload.clients", clients),
            ("--time-limit", "duration", time(self.time_limit, 1e9)),
            ("--rate", "workload.rate", rate),
            ("--latency", "node.latency", time(self.latency, 1e6)),
            (
                "--latency-dist",
                "node.latency_dist",
                text(&self.latency_dist),
            ),
            ("--nemesis", "chaos.kinds", nemesis),
            (
                "--nemesis-interval",
                "chaos.interval",
                time(self.nemesis_interval, 1e9),
            ),
            (
                "--availability",
                "workload.availability",
                self.availability.as_ref().map(share),
            ),
            ("--topology", "workload.topology", text(&self.topology)),
            (
                "--consistency-models",
                "workload.consistency_models",
                text(&self.consistency_models),
            ),
            ("--key-count", "workload.keys", number(self.key_count)),
            (
                "--max-txn-length",
                "workload.max_txn_length",
                number(self.max_txn_length),
            ),
            (
                "--max-writes-per-key",
                "workload.max_writes_per_key",
                number(self.max_writes_per_key),
            ),
        ];
        let given = |(option, key, value): (_, _, Option<_>)| {
            value.map(|(typed, value)| Given {
                option,
                typed,
                key,
                value,
            })
        };
        options.into_iter().filter_map(given).collect()
    }
}

fn written(duration: Duration) -> Value {
    format_duration(duration).to_string().into()
}

fn insert(document: &mut Table, key: &str, value: Value) {
    let Some((table, key)) = key.split_once('.') else {
        return drop(document.insert(key.to_owned(), value));
    };
    let table = document.entry(table).or_insert(Table::new().into());
    insert(
        table.as_table_mut().expect("it was made a table"),
        key,
        value,
    );
}

fn amount(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|it| (0.0..=1e9).contains(it));
    number.ok_or("write a number that is not negative".to_owned())
}

fn seconds(text: &str) -> Result<Duration, String> {
    milliseconds_times(1e3, text)
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    milliseconds_times(1.0, text)
}

/// A bare number counts in `unit`, and one with a unit of its own is taken too.
fn milliseconds_times(unit: f64, text: &str) -> Result<Duration, String> {
    match text.trim().ends_with(char::is_alphabetic) {
        true => arguments::duration(text),
        false => amount(text).map(|it| Duration::from_micros((it * unit * 1e3).round() as u64)),
    }
}

fn concurrency(text: &str) -> Result<Concurrency, String> {
    let per_node = text.trim().strip_suffix(['n', 'N']);
    let count = per_node
        .unwrap_or(text.trim())
        .parse()
        .ok()
        .filter(|it| *it > 0);
    Ok(Concurrency {
        count: count.ok_or("write a number of clients, or such as 2n for two on each node")?,
        is_per_node: per_node.is_some(),
    })
}
