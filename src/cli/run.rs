//! `caplab run`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use caplab_core::{Catalog, Run, Scenario};
use clap::Args;

use super::{
    Error,
    arguments::{self, Changes},
    output::{Output, exit_status, unless_refused},
    real,
};

const AFTER_HELP: &str = "\
Examples:
  caplab run activemq-failover
  caplab run zookeeper-chaos --seed 17 --set hosts=5 --out results
  caplab run zookeeper-failover --real
  RUST_LOG=info caplab run mine.toml";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// A built-in name or a file
    scenario: PathBuf,
    /// The seed, instead of the scenario's own
    #[arg(long, value_name = "N", value_parser = arguments::seed)]
    seed: Option<u64>,
    /// Run on real processes on this machine, in real time
    #[arg(long)]
    real: bool,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let scenario = match self.real {
            false => self.changes.load(catalog, &self.scenario)?,
            true => self.changes.load_with(catalog, &self.scenario, [])?,
        };
        let seed = self.seed.unwrap_or(scenario.seed());
        let real = self.real.then_some(&self.changes.server[..]);
        perform(&scenario, seed, real, &self.output)
    }
}

/// Runs `seed`, and delivers all that comes of it. `real` has the commands of `--real --server`.
pub(super) fn perform(
    scenario: &Scenario,
    seed: u64,
    real: Option<&[(String, String)]>,
    output: &Output,
) -> Result<ExitCode, Error> {
    output.prepare()?;
    let run = match real {
        None => scenario.run(seed),
        Some(servers) => real::run(scenario, seed, servers)?,
    };
    // The verdict is shown even if the folder takes no more.
    if run.result().refusal.is_none() {
        output.deliver(run.result(), &run)?;
    }
    save_run(output, scenario, &run)?;
    unless_refused(run.result().refusal.as_ref())?;
    Ok(exit_status(run.result().verdict))
}

/// Writes the logs and the replay file of `run` and, if it was judged, its history and report.
pub(super) fn save_run(output: &Output, scenario: &Scenario, run: &Run) -> Result<(), Error> {
    for (server, log) in run.server_logs() {
        output.save(&format!("{server}.log"), |file| file.write_all(log))?;
    }
    save_scenario(output, scenario, &run.replay_file())?;
    if run.result().refusal.is_none() {
        output.save("history.jsonl", |file| run.write_history(file))?;
        output.report(|| run.report())?;
    }
    Ok(())
}

pub(super) fn save_scenario(output: &Output, scenario: &Scenario, text: &str) -> Result<(), Error> {
    output.save("scenario.toml", |file| {
        let folder = output.folder().unwrap_or(Path::new(""));
        file.write_all(scenario.file_for(text, folder).as_bytes())
    })
}
