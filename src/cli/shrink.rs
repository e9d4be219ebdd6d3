//! `caplab shrink`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use caplab_core::{Catalog, Scenario, Shrinker};
use clap::Args;

use super::{
    Error,
    arguments::{self, Changes},
    output::{Output, exit_status, unless_refused},
    scenario_file::ScenarioFile,
};

const AFTER_HELP: &str = "\
Example:
  caplab shrink activemq-chaos --seed 17 --plant BUG -o small.toml
  caplab run small.toml

FILE always holds the smallest failure so far, so an interruption loses nothing.
Like `run`, it exits with 1 when the seed fails. A seed that passes writes no file.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// A built-in name or a file
    scenario: PathBuf,
    /// The failing seed, if it is not the scenario's own
    #[arg(long, value_name = "N", value_parser = arguments::seed)]
    seed: Option<u64>,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    output: Output,
}

/// What to shrink for, how long, and into which file.
#[derive(Args)]
pub(super) struct Search {
    /// Where to write the small scenario
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    file: PathBuf,
    /// Stop after so much real time, such as 2m, with the smallest failure so far
    #[arg(long, value_name = "DURATION", value_parser = arguments::duration)]
    budget: Option<Duration>,
    /// The check whose violation to keep, if the seed violates several
    #[arg(long, value_name = "NAME")]
    check: Option<String>,
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let scenario = self.changes.load(catalog, &self.scenario)?;
        let seed = self.seed.unwrap_or(scenario.seed());
        self.search.perform(catalog, &scenario, seed, &self.output)
    }
}

impl Search {
    #[cfg(feature = "programs")]
    pub(super) fn into_file(file: PathBuf) -> Self {
        Self {
            file,
            budget: None,
            check: None,
        }
    }

    pub(super) fn perform(
        &self,
        catalog: &Catalog,
        scenario: &Scenario,
        seed: u64,
        output: &Output,
    ) -> Result<ExitCode, Error> {
        output.prepare()?;
        let file = ScenarioFile::prepare(&self.file, scenario)?;
        let mut shrinker = Shrinker::new(scenario, seed);
        if let Some(budget) = self.budget {
            shrinker = shrinker.budget(budget);
        }
        if let Some(name) = &self.check {
            shrinker = shrinker.check(scenario.check(name)?);
        }
        let Some(shrunk) = file.follow(&shrinker) else {
            let run = scenario.run(seed);
            unless_refused(run.result().refusal.as_ref())?;
            output.deliver(run.result(), &run)?;
            let what = self
                .check
                .as_ref()
                .map_or("violates no promise".to_owned(), |it| {
                    format!("does not violate {it}")
                });
            eprintln!("Seed {seed} {what}, so there is nothing to shrink.");
            return Ok(exit_status(run.result().verdict));
        };
        file.finish(shrunk.file())?;
        unless_refused(shrunk.refusal.as_ref())?;
        let replay = file.replay_line(catalog);
        output.deliver(&shrunk, &format_args!("{shrunk}\n{replay}"))?;
        output.report(|| shrunk.run().report())?;
        Ok(exit_status(shrunk.result.verdict))
    }
}
