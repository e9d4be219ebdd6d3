//! `caplab compare`.

use std::{ops::Range, path::PathBuf, process::ExitCode};

use caplab_core::{Catalog, Comparison};
use clap::Args;

use super::{
    Error,
    arguments::{self, Changes, Jobs},
    output::{Output, progress_bar, unless_refused},
};

const AFTER_HELP: &str = "\
Examples:
  caplab compare activemq-failover --vary store.sync=local_mem,quorum_mem,quorum_disk
  caplab compare cap-partition --vary kv.mode=primary,leaderless --seeds 0..20

It exits with 0 whatever it finds.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// A built-in name or a file
    scenario: PathBuf,
    /// A dotted key and its values; several give every combination
    #[arg(long, required = true, value_name = "KEY=V1,V2...", value_parser = key_and_values)]
    vary: Vec<(String, Vec<String>)>,
    /// The seeds from A up to, and without, B
    #[arg(long, value_name = "A..B", value_parser = arguments::seeds, default_value = "0..100")]
    seeds: Range<u64>,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    output: Output,
}

/// A comma within brackets belongs to a list, and does not end the value.
fn key_and_values(text: &str) -> Result<(String, Vec<String>), String> {
    let (key, values) =
        arguments::assignment(text).map_err(|_| "write KEY=V1,V2, such as hosts=3,5")?;
    let mut depth = 0;
    let values = values.split(|character| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        character == ',' && depth == 0
    });
    Ok((
        key,
        values
            .filter(|it| !it.trim().is_empty())
            .map(str::to_owned)
            .collect(),
    ))
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let scenario = self.changes.load(catalog, &self.scenario)?;
        let comparison =
            Comparison::new(&scenario, &self.vary, self.seeds.clone())?.jobs(self.jobs.count());
        self.output.prepare()?;
        let bar = progress_bar(comparison.runs());
        let result = comparison.run(|| bar.inc(1));
        bar.finish_and_clear();
        unless_refused(result.refusal.as_ref())?;
        self.output.deliver(&result, &result)?;
        self.output.report(|| result.report())?;
        Ok(ExitCode::SUCCESS)
    }
}
