//! `caplab test`: Maelstrom's command line, for a node in any language.

mod options;

use std::{ffi::OsString, ops::Range, path::PathBuf, process::ExitCode};

use caplab_core::{Catalog, Scenario};
use clap::Args;

use self::options::Options;
use super::{
    Error, arguments, run,
    shrink::Search,
    sweep::{Manner, Outputs},
};

const AFTER_HELP: &str = "\
Examples:
  caplab test -w echo --bin ./echo.py --node-count 1 --time-limit 10
  caplab test -w lin-kv --bin ./raft --concurrency 2n --nemesis partition --seeds 0..100
  caplab test -w lin-kv --bin ./raft --concurrency 2n --nemesis partition --seed 17 --shrink small.toml
  caplab test -w broadcast --bin python3 --nemesis kill,pause --out results -- node.py

With --out, `caplab run DIR/scenario.toml` replays the run.

Exit status: 0 every promise held, 1 one was violated, 2 bad usage or a bad message, 3 undecided.";

#[derive(Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
pub(crate) struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(flatten, next_help_heading = "Runs")]
    runs: Runs,
}

/// Which runs are made, and where their results go.
#[derive(Args)]
struct Runs {
    /// The seed [default: 1]
    #[arg(long, value_name = "N", value_parser = arguments::seed)]
    seed: Option<u64>,
    /// Sweep the seeds from A up to, and without, B
    #[arg(long, value_name = "A..B", value_parser = arguments::seeds, conflicts_with = "seed")]
    seeds: Option<Range<u64>>,
    /// Sweep so many seeds from --seed on, and stop at the first that fails
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "seeds")]
    test_count: Option<u32>,
    /// Cut a failing run down to the few faults that matter, and write it to this file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["seeds", "test_count", "real"])]
    shrink: Option<PathBuf>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    outputs: Outputs,
}

/// The `words` of a command line. In a test, an option whose hyphens a web page has turned into a
/// dash gets them back, or it would go to the node unnoticed.
pub(super) fn with_plain_dashes(mut words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_some_and(|it| it == "test") {
        for word in words.iter_mut().take_while(|it| *it != "--") {
            let text = word.to_string_lossy();
            let name = text.trim_start_matches(['-', '–', '—']);
            if !text[..text.len() - name.len()].is_ascii() && name.starts_with(char::is_alphabetic)
            {
                *word = format!("{}{name}", if name.len() == 1 { "-" } else { "--" }).into();
            }
        }
    }
    words
}

impl Arguments {
    /// The targets of the log lines that it asks for.
    pub(crate) fn logs(&self) -> Vec<&'static str> {
        self.options.logs()
    }

    pub(crate) fn execute(self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let scenario = self.options.scenario(catalog)?;
        self.runs.perform(catalog, scenario, self.options.real)
    }
}

impl Runs {
    fn perform(
        mut self,
        catalog: &Catalog,
        scenario: Scenario,
        is_real: bool,
    ) -> Result<ExitCode, Error> {
        let (seed, output) = (self.seed.unwrap_or(scenario.seed()), &self.outputs.output);
        if let Some(count) = self.test_count.filter(|it| *it > 1) {
            self.seeds = Some(seed..Scenario::LARGEST_SEED.min(seed + u64::from(count)));
            self.manner.fail_fast = true;
        }
        if let Some(file) = self.shrink {
            return Search::into_file(file).perform(catalog, &scenario, seed, output);
        }
        let Some(seeds) = self.seeds else {
            if self.manner.check_determinism || self.outputs.junit.is_some() {
                return Err("--check-determinism and --junit need --seeds".into());
            }
            return run::perform(&scenario, seed, is_real.then_some(&[]), output);
        };
        self.outputs.prepare()?;
        run::save_scenario(output, &scenario, &scenario.file())?;
        let sweep = self.manner.sweep(vec![scenario], seeds);
        match is_real {
            false => self.outputs.perform(&sweep),
            true if self.manner.check_determinism => Err("no two real runs are the same".into()),
            true => self.outputs.perform_real(&sweep),
        }
    }
}
