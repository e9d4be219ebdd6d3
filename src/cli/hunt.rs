//! `caplab hunt`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use caplab_core::{Catalog, Hunt, HuntResult, Run, Scenario, Shrunk};
use clap::Args;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde::Serialize;

use super::{
    Error,
    arguments::{self, Changes, Jobs},
    output::{Output, about, exit_status, unless_refused},
    run::save_run,
    scenario_file::ScenarioFile,
};

const AFTER_HELP: &str = "\
Examples:
  caplab hunt activemq-chaos --budget 10m
  caplab hunt zookeeper-chaos --plant orphan-kept -o small.toml
  caplab hunt mine.toml --runs 5000 --json

What it finds is written at once, and then shrunk. With --runs, the result is the same for any --jobs.

Exit status: 0 nothing was found, 1 a promise was violated, 2 bad usage or input, 3 undecided.";

/// How often a log, such as that of CI, hears of the progress.
const LOG_PERIOD: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// A built-in name or a file
    scenario: PathBuf,
    /// Give up after so many runs
    #[arg(long, value_name = "N", conflicts_with = "budget", value_parser = arguments::runs)]
    runs: Option<u64>,
    /// Give up after so much real time; shrinking may take as long again [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = arguments::duration)]
    budget: Option<Duration>,
    /// The seed of the whole hunt, instead of the scenario's own
    #[arg(long, value_name = "N", value_parser = arguments::seed)]
    seed: Option<u64>,
    #[command(flatten)]
    jobs: Jobs,
    /// Leave the failing run as it was found
    #[arg(long)]
    no_shrink: bool,
    /// Where to write the failing scenario [default: in --out, or else a new file here]
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    output: Output,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    hunt: &'a HuntResult,
    /// The scenario file that replays what was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    /// The result of that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a caplab_core::RunResult>,
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let scenario = self.changes.load(catalog, &self.scenario)?;
        self.output.prepare()?;
        self.spare_input()?;
        let chosen = self
            .file
            .as_deref()
            .map(|it| ScenarioFile::prepare(it, &scenario));
        let chosen = chosen.transpose()?;
        if !scenario.is_chaos() {
            eprintln!(
                "This scenario has no [chaos], so only its seed varies. To draw faults too, add --set chaos={{}}"
            );
        }
        let hunt = self.search(&scenario);
        unless_refused(hunt.refusal.as_ref())?;
        let mut summary = Summary {
            hunt: &hunt,
            file: None,
            result: None,
        };
        let Some(found) = hunt.run() else {
            self.output.deliver(&summary, &hunt)?;
            // An earlier find's report would contradict this result.
            self.output.remove(&["report.html", "history.jsonl"])?;
            return Ok(exit_status(hunt.verdict()));
        };

        let file = match (chosen, self.output.folder()) {
            (Some(file), _) => file,
            (None, Some(folder)) => {
                ScenarioFile::prepare(&folder.join("scenario.toml"), &scenario)?
            }
            (None, None) => ScenarioFile::create(&self.stem(&hunt), &scenario)?,
        };
        let shrunk = self.shrink(&hunt, &file);
        let run: &Run = shrunk.as_ref().map_or(&found, Shrunk::run);
        let text = run.replay_file();
        file.finish(&text)?;
        let account = (shrunk.as_ref()).map_or_else(|| run.result().account(), Shrunk::to_string);
        (summary.file, summary.result) = (Some(file.name()), Some(run.result()));
        let replay = file.replay_line(catalog);
        (self.output).deliver(
            &summary,
            &format_args!("{}\n\n{hunt}{replay}", account.trim()),
        )?;
        save_run(&self.output, &scenario, run)?;
        Ok(exit_status(hunt.verdict()))
    }

    /// A find has one seed's faults in the place of `[chaos]`, so it cannot stand for its source.
    fn spare_input(&self) -> Result<(), Error> {
        let in_folder = self.output.folder().map(|it| it.join("scenario.toml"));
        let source = self.scenario.canonicalize().ok();
        let mut written = self.file.iter().chain(&in_folder);
        match written.find(|it| source.is_some() && it.canonicalize().ok() == source) {
            Some(path) => Err(about(
                path,
                "a find would replace the scenario that is hunted in; write it elsewhere",
            )),
            None => Ok(()),
        }
    }

    fn search(&self, scenario: &Scenario) -> HuntResult {
        let mut hunt = Hunt::new(scenario)
            .seed(self.seed.unwrap_or(scenario.seed()))
            .jobs(self.jobs.count());
        if let Some(runs) = self.runs {
            hunt = hunt.runs(runs);
        }
        if let Some(budget) = self.budget {
            hunt = hunt.budget(budget);
        }
        let millis = |time: Duration| time.as_millis() as u64;
        let length = (self.runs).or(hunt.time_limit().map(millis));
        let style = ProgressStyle::with_template("{bar:30} {msg}, {eta} left");
        let bar =
            ProgressBar::new(length.unwrap_or(0)).with_style(style.expect("the template is valid"));
        let (started, is_log) = (Instant::now(), !io::stderr().is_terminal());
        let mut next_line = LOG_PERIOD;
        let result = hunt.run(|so_far| {
            let [runs, states] = [so_far.runs, so_far.states as u64].map(HumanCount);
            let (status, elapsed) = (
                format!("{runs} runs, {states} abstract states"),
                started.elapsed(),
            );
            if is_log && elapsed >= next_line {
                next_line = elapsed + LOG_PERIOD.max(elapsed / 4);
                eprintln!("{} s: {status}", elapsed.as_secs());
            }
            bar.set_position(self.runs.map_or(millis(elapsed), |_| so_far.runs));
            bar.set_message(status);
        });
        bar.finish_and_clear();
        result
    }

    fn shrink(&self, hunt: &HuntResult, file: &ScenarioFile<'_>) -> Option<Shrunk> {
        let mut shrinker = hunt.shrinker().filter(|_| !self.no_shrink)?;
        if let Some(budget) = self.budget {
            shrinker = shrinker.budget(budget);
        }
        let (check, runs) = (hunt.check?, hunt.runs);
        eprintln!(
            "Run {runs} violates {check}. Shrinking it into {}",
            file.name()
        );
        file.follow(&shrinker.jobs(self.jobs.count()))
    }

    fn stem(&self, hunt: &HuntResult) -> String {
        let what = if hunt.found { "found" } else { "undecided" };
        format!("{}-{what}", hunt.scenario)
    }
}
