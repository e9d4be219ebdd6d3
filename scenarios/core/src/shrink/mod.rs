//! Cuts a failing run down to a scenario that a person can read.

mod search;

use std::{
    fmt,
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use caplab_history::Check;
use caplab_report::{FORMAT, counted};
use serde::Serialize;

use self::search::Search;
use crate::{Run, RunResult, Scenario, sweep::pool};

/// A search for a smaller failure, ready to run.
#[derive(Clone, Debug)]
pub struct Shrinker {
    scenario: Scenario,
    seed: u64,
    check: Option<Check>,
    budget: Option<Duration>,
    jobs: NonZeroUsize,
    /// Where the failure comes from, for the description of the file.
    origin: String,
}

/// How far a [`Shrinker`] has come.
#[non_exhaustive]
pub struct ShrinkProgress {
    /// How many runs are done, of at most 1,000.
    pub runs: u64,
    /// How many faults are left.
    pub faults: usize,
    /// The text of the smallest failing scenario so far, at the start and whenever it changes.
    pub file: Option<String>,
}

/// A failure made small. Its `Display` is what `caplab shrink` prints.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Shrunk {
    /// The version of this format.
    pub format: u32,
    /// The check that the first run and the last both violate.
    pub check: Check,
    /// How many runs the search took.
    pub runs: u64,
    /// Whether its budget ended the search, so that a smaller failure may be within reach.
    pub out_of_time: bool,
    /// Why a program could not be run, if that ended the search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// How many faults the first plan had.
    pub faults_before: usize,
    /// How many are left.
    pub faults_after: usize,
    /// How many speeds and sizes were unusual at first. Those that are left are in the result.
    pub varied_before: usize,
    /// The result of the small scenario.
    pub result: RunResult,
    #[serde(skip)]
    run: Run,
}

impl Shrunk {
    /// The text of a scenario file that replays the small failure.
    pub fn file(&self) -> &str {
        self.run.scenario.text()
    }

    /// The run of that file.
    pub fn run(&self) -> &Run {
        &self.run
    }
}

impl fmt::Display for Shrunk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (check, scenario) = (self.check, &self.run.scenario);
        writeln!(
            out,
            "Shrank the violation of {check} from {} to {}, in {}.",
            counted(self.faults_before as u64, "fault"),
            self.faults_after,
            counted(self.runs, "run"),
        )?;
        if self.varied_before > 0 {
            let (before, after) = (self.varied_before, self.result.varied.len());
            writeln!(out, "Unusual speeds and sizes: from {before} to {after}.")?;
        }
        if self.out_of_time {
            writeln!(
                out,
                "The budget ran out. Shrinking this file may get further."
            )?;
        }
        if let Some(refusal) = &self.refusal {
            writeln!(out, "The search ended early: {refusal}")?;
        }
        let (clients, operations) = (scenario.clients, scenario.operations);
        let duration = humantime::format_duration(scenario.duration);
        writeln!(
            out,
            "Seed: {}. Clients: {clients}. Operations: {operations}, over {duration}.",
            scenario.seed
        )?;
        out.write_str(&self.result.account())
    }
}

impl Scenario {
    /// Shrinks the run of `seed`, as a [`Shrinker`] does by default. `progress` hears how many
    /// runs are done, of at most 1,000, and how many faults are left.
    pub fn shrink(&self, seed: u64, mut progress: impl FnMut(u64, usize)) -> Option<Shrunk> {
        Shrinker::new(self, seed).run(|it| progress(it.runs, it.faults))
    }
}

impl Shrinker {
    /// The most runs that a search takes.
    pub const MOST_RUNS: u64 = 1_000;

    /// Shrinks the run of `seed`: its faults, its speeds and sizes, its clients, load and duration.
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        Self {
            scenario: scenario.clone(),
            seed,
            check: None,
            budget: None,
            jobs: pool::all_cores(),
            origin: format!("seed {seed} of {}", scenario.name),
        }
    }

    pub(crate) fn of(self, origin: String) -> Self {
        Self { origin, ..self }
    }

    /// Sets how many runs may go on at once. The result does not depend on it.
    #[must_use]
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// Keeps the violation of this check, promised or not, instead of the first that matters.
    #[must_use]
    pub fn check(self, check: impl Into<Check>) -> Self {
        let check = Some(check.into());
        Self { check, ..self }
    }

    /// Starts no further trial after so much real time. The result then depends on the machine.
    #[must_use]
    pub fn budget(self, budget: Duration) -> Self {
        let budget = Some(budget);
        Self { budget, ..self }
    }

    /// `None` if the run violates nothing that is promised or demonstrated, or not the chosen check.
    pub fn run(&self, mut progress: impl FnMut(&ShrinkProgress)) -> Option<Shrunk> {
        let deadline = self.budget.and_then(|it| Instant::now().checked_add(it));
        let (scenario, first) = (&self.scenario, self.scenario.run_briefly(self.seed));
        let check = match self.check {
            Some(check) => Some(check).filter(|it| first.result().violated(*it)),
            None => (first.first_broken_promise()).or_else(|| {
                let mut demonstrated = scenario.demonstrates().iter().copied();
                demonstrated.find(|it| first.result().violated(*it))
            }),
        }?;
        let (faults_before, varied_before) =
            (first.result().faults.len(), first.result().varied.len());

        let mut tell = |runs, best: &Run, is_new: bool| {
            progress(&ShrinkProgress {
                runs,
                faults: best.scenario.faults.len(),
                file: is_new.then(|| self.file(check, best)),
            });
        };
        tell(1, &first, true);
        let mut search = Search::new(first, check, deadline, self.jobs, &mut tell);
        search.run();
        let small = scenario.reread(&self.file(check, &search.run)).ok()?;
        let run = small.run(small.seed);
        Some(Shrunk {
            format: FORMAT,
            check,
            runs: search.trials + 2,
            out_of_time: search.is_out_of_time,
            refusal: search.refusal,
            faults_before,
            faults_after: small.faults.len(),
            varied_before,
            result: run.result().clone(),
            run,
        })
    }

    /// A file that replays `run`, and fails on `check`.
    fn file(&self, check: Check, run: &Run) -> String {
        let Self {
            scenario, origin, ..
        } = self;
        let mut small = run.scenario.clone();
        let description = format!("A violation of {check}, shrunk from {origin}");
        let source = Arc::make_mut(&mut small.source);
        source.insert("description", description.into());
        source.remove("reaches");
        small.promises = [&[check], scenario.promises()].concat();
        small.promises.sort_unstable();
        small.promises.dedup();
        small.to_toml(small.seed, &small.faults, false)
    }
}
