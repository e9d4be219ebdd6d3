//! The testbed's command line.

mod arguments;
mod check;
mod compare;
mod completions;
mod help;
mod hunt;
#[cfg(all(feature = "teach", feature = "programs"))]
mod lab;
#[cfg(feature = "teach")]
mod learn;
mod list;
mod logging;
mod merge;
mod output;
#[cfg(feature = "teach")]
mod play;
#[cfg(feature = "programs")]
mod program;
mod real;
mod run;
mod scenario_file;
mod shrink;
mod sweep;
#[cfg(feature = "programs")]
mod test;

use std::{env, path::Path, process::ExitCode};

use caplab_core::Catalog;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::logging::start_logging;

/// Bad usage or input. Verdicts are not errors.
type Error = Box<dyn std::error::Error>;

/// What a shell reports after Ctrl-C.
const INTERRUPTED: u8 = 130;

const AFTER_HELP: &str = "\
Examples:
  caplab run activemq-failover
  caplab run activemq-failover --set store.sync=local_mem --out results
  caplab sweep activemq-chaos --seeds 0..1000
  caplab hunt zookeeper-chaos --plant orphan-kept
  caplab test -w broadcast --bin ./node.py --nemesis partition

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
    /// List the scenarios that have a name
    #[command(after_help = "Examples:\n  caplab list\n  caplab list --json")]
    List(list::Listing),
    /// Print one of them as TOML, to copy and edit
    Show(list::Show),
    /// Run one seed of a scenario
    Run(run::Arguments),
    /// Test a node in any language, with Maelstrom's workloads and options
    #[cfg(feature = "programs")]
    Test(Box<test::Arguments>),
    /// Maelstrom's command for looking at results
    #[cfg(feature = "programs")]
    #[command(hide = true)]
    Serve,
    /// Run many seeds, on all cores
    Sweep(sweep::Arguments),
    /// Search for a run that breaks a promise, and shrink it
    Hunt(hunt::Arguments),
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
    #[cfg(feature = "teach")]
    Learn(learn::Arguments),
    /// Write a node of your own, and have it graded
    #[cfg(all(feature = "teach", feature = "programs"))]
    Lab(lab::Arguments),
    /// Change a scenario in a browser, and watch what happens
    #[cfg(feature = "teach")]
    Play(play::Arguments),
    /// Print a script that completes this command in a shell
    #[command(
        after_help = "Examples:\n  source <(caplab completions bash)\n  caplab completions fish | source"
    )]
    Completions(completions::Arguments),
}

/// Every command of `caplab`, for the workloads and scenarios of `catalog`, or for one
/// [`Test`](crate::Test). Replay lines name this program, and `RUST_LOG` picks log lines.
///
/// ```no_run
/// use caplab::{Test, env::rpc};
///
/// fn main() -> std::process::ExitCode {
///     let test = Test::new("echo")
///         .server(async |env, site| rpc::serve(&env, &site.listen(7), async |it: u64| Ok(it)).await)
///         .operation("echo", async |client, number| {
///             rpc::call::<_, u64>(&client.env, &client.site.address(1, 7), &number).await
///         });
///     caplab::main(test)
/// }
/// ```
pub fn main(catalog: impl Into<Catalog>) -> ExitCode {
    let (mut catalog, mut definition) = (catalog.into(), Arguments::command());
    let program = env::args_os().next().unwrap_or_default();
    let is_stock = Path::new(&program).ends_with("caplab") && catalog.program().is_some();
    if !is_stock {
        catalog = catalog.run_by(&program.to_string_lossy());
        definition = help::for_own_program(definition, &catalog);
    }
    let words = Vec::from_iter(env::args_os());
    #[cfg(feature = "programs")]
    let words = test::with_plain_dashes(words);
    let arguments = Arguments::from_arg_matches(&definition.clone().get_matches_from(words));
    let Arguments { command } = arguments.unwrap_or_else(|error| error.exit());
    match &command {
        #[cfg(feature = "programs")]
        Command::Test(test) => logging::start_with(&test.logs()),
        _ => start_logging(),
    }
    let is_sweep = matches!(command, Command::Sweep(_));
    let outcome = match command {
        Command::List(listing) => listing.scenarios(&catalog),
        Command::Show(show) => show.execute(&catalog),
        Command::Run(run) => run.execute(&catalog),
        #[cfg(feature = "programs")]
        Command::Test(test) => test.execute(&catalog),
        #[cfg(feature = "programs")]
        Command::Serve => Err(
            "a report needs no server; add `--out DIR` to a test, and open DIR/report.html".into(),
        ),
        Command::Sweep(sweep) => sweep.execute(&catalog),
        Command::Hunt(hunt) => hunt.execute(&catalog),
        Command::Merge(merge) => merge.execute(),
        Command::Compare(compare) => compare.execute(&catalog),
        Command::Shrink(shrink) => shrink.execute(&catalog),
        Command::Check(check) => check.execute(),
        Command::Bugs(listing) => listing.bugs(&catalog),
        #[cfg(feature = "teach")]
        Command::Learn(learn) => learn.execute(),
        #[cfg(all(feature = "teach", feature = "programs"))]
        Command::Lab(lab) => lab.execute(&catalog),
        #[cfg(feature = "teach")]
        Command::Play(play) => play.execute(&catalog),
        Command::Completions(completions) => completions
            .print(definition)
            .map(|()| ExitCode::SUCCESS)
            .map_err(Error::from),
    };
    outcome.unwrap_or_else(|error| {
        if real::is_interruption(&error) {
            return ExitCode::from(INTERRUPTED);
        }
        eprintln!("error: {error}");
        match is_sweep && sweep::is_temporary(&error) {
            true => ExitCode::from(sweep::TRY_AGAIN),
            false => ExitCode::from(2),
        }
    })
}
