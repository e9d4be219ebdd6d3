//! `caplab merge`.

use std::{path::PathBuf, process::ExitCode};

use caplab_core::SweepResult;
use clap::Args;

use super::{Error, output::about, sweep::Outputs};

const AFTER_HELP: &str = "\
Example:
  caplab sweep activemq-chaos --seeds 0..1000 --shard 0/2 --out shards/0
  caplab sweep activemq-chaos --seeds 0..1000 --shard 1/2 --out shards/1
  caplab merge shards/* --out results

A shard that is missing, repeated, truncated, unfinished or from another sweep is named, and the
exit status is then 3, or 1 if a run failed.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// The --out folder of each shard, in any order
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

impl Arguments {
    pub(crate) fn execute(&self) -> Result<ExitCode, Error> {
        let output = &self.outputs.output;
        if let Some(out) = output.folder().and_then(|it| it.canonicalize().ok())
            && let Some(folder) =
                (self.folders.iter()).find(|it| it.canonicalize().is_ok_and(|it| it == out))
        {
            return Err(about(folder, "--out must not be a folder that is merged"));
        }
        let result = SweepResult::merge(&self.folders)?;
        self.outputs.prepare()?;
        for problem in &result.problems {
            eprintln!("warning: {problem}");
        }
        output.save_result(&result)?;
        self.outputs.deliver(&result)
    }
}
