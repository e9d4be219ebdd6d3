//! `caplab sweep`.

use std::{mem, ops::Range, path::PathBuf, process::ExitCode};

use caplab_core::{Catalog, Scenario, Shard, Sweep, SweepError, SweepResult};
use clap::Args;
use indicatif::ProgressBar;

use super::{
    Error,
    arguments::{self, Changes, Jobs},
    output::{Output, Unwritable, exit_status, prepare_file, progress_bar, write_file},
};

const AFTER_HELP: &str = "\
Examples:
  caplab sweep activemq-chaos zookeeper-chaos --seeds 0..1000
  caplab sweep mine.toml --seeds 0..200 --check-determinism --junit junit.xml
  caplab sweep activemq-chaos --seeds 0..100000 --shard 3/8 --out shards/3

With --out, an interrupted sweep keeps what it has found, and the same command goes on from there.

Exit status: 0 every promise held, 1 one was violated, 2 bad usage or input, 3 undecided,
75 a passing trouble, such as a locked folder or a full disk: run the same command again later.";

/// `EX_TEMPFAIL` of `sysexits.h`. A scheduler retries on it, where it gives up on bad usage.
pub(crate) const TRY_AGAIN: u8 = 75;

/// Whether the same sweep may get past `error` later.
pub(crate) fn is_temporary(error: &Error) -> bool {
    match error.downcast_ref() {
        Some(Unwritable { path, cause }) => SweepError::io(path, cause).is_temporary(),
        None => error.downcast_ref().is_some_and(SweepError::is_temporary),
    }
}

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// Built-in names or files
    #[arg(required = true, value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// The seeds from A up to, and without, B
    #[arg(long, value_name = "A..B", value_parser = arguments::seeds)]
    seeds: Range<u64>,
    #[command(flatten)]
    manner: Manner,
    /// Run only part K of N, counted from 0; `caplab merge` joins the parts' --out folders
    #[arg(
        long,
        value_name = "K/N",
        default_value = "0/1",
        hide_default_value = true
    )]
    shard: Shard,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    outputs: Outputs,
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let scenarios = self
            .scenarios
            .iter()
            .map(|it| self.changes.load(catalog, it));
        let scenarios = scenarios.collect::<Result<_, _>>()?;
        let sweep = self.manner.sweep(scenarios, self.seeds.clone());
        self.outputs.prepare()?;
        self.outputs.perform(&sweep.shard(self.shard))
    }
}

/// How the seeds of a sweep are run.
#[derive(Args)]
pub(super) struct Manner {
    #[command(flatten)]
    jobs: Jobs,
    /// Stop at the first seed that fails
    #[arg(long)]
    pub(super) fail_fast: bool,
    /// Run each seed twice, and fail it if the two runs differ
    #[arg(long)]
    pub(super) check_determinism: bool,
}

impl Manner {
    pub(super) fn sweep(&self, scenarios: Vec<Scenario>, seeds: Range<u64>) -> Sweep {
        Sweep::new(scenarios, seeds)
            .fail_fast(self.fail_fast)
            .check_determinism(self.check_determinism)
            .jobs(self.jobs.count())
    }
}

fn show(bar: &ProgressBar, so_far: &SweepResult) {
    bar.set_position(so_far.runs);
    if let Some(first) = so_far.failed.first() {
        let count = so_far.failed.len();
        bar.set_message(format!("({count} failed, first seed {})", first.seed));
    }
}

/// Where the result of a sweep or a merge goes.
#[derive(Args)]
pub(crate) struct Outputs {
    /// Write a JUnit XML report to this file
    #[arg(long, value_name = "FILE")]
    pub(super) junit: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) output: Output,
}

impl Outputs {
    pub(crate) fn prepare(&self) -> Result<(), Error> {
        self.output.prepare()?;
        self.junit.as_deref().map_or(Ok(()), prepare_file)
    }

    /// Runs what is left of `sweep`, and delivers its result.
    pub(super) fn perform(&self, sweep: &Sweep) -> Result<ExitCode, Error> {
        let (bar, mut is_start) = (progress_bar(sweep.runs()), true);
        let result = match self.output.folder() {
            None => sweep.run(|so_far| show(&bar, so_far)),
            Some(folder) => sweep.run_in(folder, |so_far| {
                show(&bar, so_far);
                if mem::take(&mut is_start) && so_far.runs > 0 {
                    let (done, all, folder) = (so_far.runs, sweep.runs(), folder.display());
                    bar.reset_eta();
                    bar.suspend(|| {
                        eprintln!("{folder} has {done} of {all} runs; going on from there")
                    });
                }
            })?,
        };
        bar.finish_and_clear();
        self.conclude(&result)
    }

    /// The same on real processes.
    #[cfg(feature = "programs")]
    pub(super) fn perform_real(&self, sweep: &Sweep) -> Result<ExitCode, Error> {
        let bar = progress_bar(sweep.runs());
        let result = super::real::sweep(sweep, |so_far| show(&bar, so_far))?;
        bar.finish_and_clear();
        if result.refusal.is_none() {
            self.output.save_result(&result)?;
        }
        self.conclude(&result)
    }

    fn conclude(&self, result: &SweepResult) -> Result<ExitCode, Error> {
        if let Some(run) = result.undecided.last().filter(|_| result.refusal.is_some()) {
            // What the earlier seeds found still stands.
            if !result.failed.is_empty() {
                self.deliver(result)?;
            }
            return Err(format!("{}\nReplay: {}", run.summary, run.replay).into());
        }
        self.deliver(result)
    }

    /// Prints `result` and writes its reports.
    pub(crate) fn deliver(&self, result: &SweepResult) -> Result<ExitCode, Error> {
        self.output.show(result, result)?;
        if let Some(path) = &self.junit {
            write_file(path, |file| result.write_junit(file))?;
        }
        self.output.report(|| result.report())?;
        Ok(exit_status(result.verdict()))
    }
}
