//! Maelstrom's options, with its meanings and defaults.

mod scenario;

use std::{path::PathBuf, time::Duration};

use caplab_faults::Kind;
use caplab_programs::{LOG_OF_RECEIPTS, LOG_OF_SENDS};
use clap::Args;

use crate::cli::arguments;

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

impl Options {
    pub(super) fn logs(&self) -> Vec<&'static str> {
        let logs = [
            (self.log_stderr, caplab_core::Console::LOG),
            (self.log_net_send, LOG_OF_SENDS),
            (self.log_net_recv, LOG_OF_RECEIPTS),
        ];
        logs.iter().filter(|it| it.0).map(|it| it.1).collect()
    }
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
