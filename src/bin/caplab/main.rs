//! The testbed's command line.

mod arguments;
mod check;
mod compare;
#[path = "../shared/completions.rs"]
mod completions;
mod learn;
mod list;
mod logging;
mod merge;
mod output;
mod play;
mod run;
mod shrink;
mod sweep;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Bad usage or input. Verdicts are not errors.
type Error = Box<dyn std::error::Error>;

const AFTER_HELP: &str = "\
Examples:
  caplab run activemq-failover
  caplab run activemq-failover --set store.sync=local_mem --out results
  caplab sweep activemq-chaos --seeds 0..1000

Exit status: 0 every promise held, 1 one was violated, 2 bad usage or input, 3 undecided.";

/// Runs distributed systems under seeded faults, and checks what they promise.
#[derive(Parser)]
#[command(name = "caplab", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the built-in scenarios
    #[command(after_help = "Examples:\n  caplab list\n  caplab list --json")]
    List(list::Listing),
    /// Print a built-in scenario as TOML, to copy and edit
    Show(list::Show),
    /// Run one seed of a scenario
    Run(run::Arguments),
    /// Run many seeds, on all cores
    Sweep(sweep::Arguments),
    /// Join the --out folders of a sharded sweep
    Merge(merge::Arguments),
    /// Run the same seeds and faults under several settings
    Compare(compare::Arguments),
    /// Cut a failing run down to the few faults that matter
    Shrink(shrink::Arguments),
    /// Check saved histories, from caplab or Jepsen
    Check(check::Arguments),
    /// List the bugs that can be planted
    #[command(after_help = "Examples:\n  caplab bugs\n  caplab bugs --json")]
    Bugs(list::Listing),
    /// Take a short course on CAP, by experiment
    Learn(learn::Arguments),
    /// Change a scenario in a browser, and watch what happens
    Play(play::Arguments),
    /// Print a script that completes this command in a shell
    Completions(completions::Arguments),
}

fn main() -> ExitCode {
    let Arguments { command } = Arguments::parse();
    logging::start();
    let is_sweep = matches!(command, Command::Sweep(_));
    let outcome = match command {
        Command::List(listing) => listing.scenarios(),
        Command::Show(show) => show.execute(),
        Command::Run(run) => run.execute(),
        Command::Sweep(sweep) => sweep.execute(),
        Command::Merge(merge) => merge.execute(),
        Command::Compare(compare) => compare.execute(),
        Command::Shrink(shrink) => shrink.execute(),
        Command::Check(check) => check.execute(),
        Command::Bugs(listing) => listing.bugs(),
        Command::Learn(learn) => learn.execute(),
        Command::Play(play) => play.execute(),
        Command::Completions(completions) => completions
            .print(Arguments::command())
            .map(|()| ExitCode::SUCCESS)
            .map_err(Error::from),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        match is_sweep && sweep::is_temporary(&error) {
            true => ExitCode::from(sweep::TRY_AGAIN),
            false => ExitCode::from(2),
        }
    })
}
