//! `caplab shrink`.

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use caplab_core::{Catalog, Scenario, Shrinker};
use clap::Args;

use super::{
    Error,
    arguments::{self, Changes},
    output::{Output, about, exit_status, prepare_file, progress_bar, unless_refused, write_file},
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
        prepare_file(&self.file)?;
        self.spare_other_files()?;
        let mut shrinker = Shrinker::new(scenario, seed);
        if let Some(budget) = self.budget {
            shrinker = shrinker.budget(budget);
        }
        if let Some(name) = &self.check {
            shrinker = shrinker.check(scenario.check(name)?);
        }
        // A device or a link, such as /dev/stdout, must not be replaced, and is written once.
        let is_plain = !fs::symlink_metadata(&self.file).is_ok_and(|it| !it.is_file());
        let placed = |text: &str| match self.file.parent().filter(|_| is_plain) {
            Some(folder) => scenario.file_for(text, folder),
            None => text.to_owned(),
        };
        let (bar, mut is_kept) = (progress_bar(1_000), false);
        let shrunk = shrinker.run(|so_far| {
            bar.set_position(so_far.runs);
            bar.set_message(format!("at most ({} faults)", so_far.faults));
            if let Some(text) = so_far.file.as_ref().filter(|_| is_plain) {
                is_kept = self.keep(&placed(text)).is_ok();
            }
        });
        bar.finish_and_clear();
        let Some(shrunk) = shrunk else {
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
        if !is_kept {
            write_file(&self.file, |file| {
                file.write_all(placed(shrunk.file()).as_bytes())
            })?;
        }
        unless_refused(shrunk.refusal.as_ref())?;
        let words = [
            catalog.program().unwrap_or_default().into(),
            self.file.to_string_lossy(),
        ];
        let [program, path] = words.map(shell_escape::unix::escape);
        output.deliver(
            &shrunk,
            &format_args!("{shrunk}\nReplay: {program} run {path}\n"),
        )?;
        output.report(|| shrunk.run().report())?;
        Ok(exit_status(shrunk.result.verdict))
    }

    /// The option is easily taken to name what is to be shrunk, such as a program.
    fn spare_other_files(&self) -> Result<(), Error> {
        let is_toml = self
            .file
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        if is_toml || !fs::symlink_metadata(&self.file).is_ok_and(|it| it.is_file() && it.len() > 0)
        {
            return Ok(());
        }
        match fs::read_to_string(&self.file) {
            Ok(text) if text.lines().any(|it| it == "[workload]") => Ok(()),
            _ => Err(about(
                &self.file,
                "the small scenario would replace this file; name a new one",
            )),
        }
    }

    /// Replaces the file in one step, so that it is whole whenever the command is killed.
    fn keep(&self, text: &str) -> Result<(), Error> {
        let mut draft = self.file.clone().into_os_string();
        draft.push(".new");
        write_file(draft.as_ref(), |file| file.write_all(text.as_bytes()))?;
        fs::rename(draft, &self.file).map_err(|error| about(&self.file, error))
    }
}
