//! `caplabd`: the nodes of the testbed as real servers.
//!
//! This binary must not name the `caplab` library, the simulator or the scenarios: linking madsim
//! would override its clock.

#[path = "../../cli/completions.rs"]
mod completions;
mod flow;
mod up;

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
    process::ExitCode,
};

use caplab_servers::{Error, Role};
use clap::{CommandFactory, Parser};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

const AFTER_HELP: &str = "\
Examples:
  caplabd up
  caplabd coordinator --config zoo.cfg";

const UP_EXAMPLES: &str = "\
Examples:
  caplabd up
  caplabd up --roles agent,analytics --allow-read /var/log/shop --window 5m
  caplabd up --roles kv --dir cluster --base-port 20000 --json";

/// Runs caplab's nodes as real servers.
#[derive(Parser)]
#[command(name = "caplabd", version, after_help = AFTER_HELP)]
enum Command {
    /// Run a ZooKeeper-style coordinator, standalone or in an ensemble
    #[command(after_help = "Example:\n  caplabd coordinator --config zoo.cfg")]
    Coordinator {
        /// Its zoo.cfg
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Run an ActiveMQ-style broker, as one replica of its store
    #[command(after_help = "Example:\n  caplabd broker --config activemq.xml")]
    Broker {
        /// Its activemq.xml
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Run a key-value server that speaks Redis's protocol, with a primary or leaderless
    #[command(after_help = "Example:\n  caplabd kv --config kv.toml")]
    Kv {
        /// Its settings, in TOML
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Run a Kafka-style broker of the partitioned log
    #[command(after_help = "Example:\n  caplabd stream --config server.properties")]
    Stream {
        /// Its server.properties
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Run a Flume-style agent or collector
    #[command(
        alias = "collector",
        after_help = "Example:\n  caplabd agent --config agent.toml"
    )]
    Agent {
        /// Its settings, in TOML
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Run a worker that counts a stream's JSON events, and keeps the counts in the key-value service
    #[command(after_help = "Example:\n  caplabd analytics --config analytics.toml")]
    Analytics {
        /// Its settings, in TOML
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Create, change, stop, delete and list the logical nodes of all agents
    #[command(after_help = flow::EXAMPLES)]
    Flow(flow::Arguments),
    /// Start a whole cluster on loopback, and stay in the foreground
    #[command(after_help = UP_EXAMPLES)]
    Up(up::Arguments),
    /// Print a script that completes this command in a shell
    #[command(
        after_help = "Examples:\n  source <(caplabd completions bash)\n  caplabd completions fish | source"
    )]
    Completions(completions::Arguments),
}

/// `RUST_LOG` picks the lines. Without it, they are those of `info` and above.
fn start_logging() {
    let usual = Targets::new().with_default(LevelFilter::INFO);
    let wanted = std::env::var("RUST_LOG").ok().filter(|it| !it.is_empty());
    let targets = wanted.and_then(|it| {
        let warn = |error: &_| eprintln!("caplabd: RUST_LOG is ignored: {error}");
        it.parse().inspect_err(warn).ok()
    });
    let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && !plain);
    let subscriber = tracing_subscriber::registry().with(lines);
    subscriber.with(targets.unwrap_or(usual)).init();
}

fn main() -> ExitCode {
    let command = Command::parse();
    start_logging();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("caplabd: {error}");
            error.exit_status().into()
        }
    }
}

fn run(command: Command) -> Result<(), Error> {
    match command {
        Command::Coordinator { config } => Role::Coordinator.serve(&config),
        Command::Broker { config } => Role::Broker.serve(&config),
        Command::Kv { config } => Role::Kv.serve(&config),
        Command::Stream { config } => Role::Stream.serve(&config),
        Command::Agent { config } => Role::Agent.serve(&config),
        Command::Analytics { config } => Role::Analytics.serve(&config),
        Command::Flow(arguments) => flow::run(&arguments),
        Command::Up(arguments) => up::run(&arguments),
        Command::Completions(completions) => completions
            .print(Command::command())
            .map_err(Error::io("write to", Path::new("standard output"))),
    }
}
