//! Grading: a sweep of each stage, up to the first run that does not pass.

use std::{num::NonZeroUsize, ops::Range, time::Duration};

use caplab_core::{Catalog, Scenario, Shrinker, Sweep, SweepResult, Verdict};

use super::{Lab, Program, Stage};
use crate::Error;

/// How far a program got. Its `Display` is a line for each stage.
pub struct Grade<'a> {
    pub(super) lab: &'a Lab,
    /// One for each stage that was begun. All but the last passed.
    pub(super) sweeps: Vec<(Scenario, SweepResult)>,
}

/// The run that ended a grading.
pub struct Failure<'a> {
    /// Its stage.
    pub stage: &'a Stage,
    /// The stage's scenario.
    pub scenario: &'a Scenario,
    /// Its seed.
    pub seed: u64,
    /// The check that it violated. There is none if it was undecided, or could not be run.
    pub check: Option<&'a str>,
}

impl Lab {
    /// The scenario of each stage, with `program` as its node.
    pub fn scenarios(&self, program: &Program, catalog: &Catalog) -> Result<Vec<Scenario>, Error> {
        let scenario = |stage: &Stage| {
            let name = format!("{}-{}", self.name, stage.name);
            Ok(Scenario::parse_with(
                &name,
                &stage.file(program),
                catalog.clone(),
            )?)
        };
        self.stages.iter().map(scenario).collect()
    }

    /// Sweeps each of its `scenarios` over `seeds`, or else over its stage's own. `progress` hears
    /// the stage, how many runs are done, and how many there are.
    pub fn grade(
        &self,
        scenarios: Vec<Scenario>,
        seeds: Option<Range<u64>>,
        jobs: NonZeroUsize,
        mut progress: impl FnMut(&Stage, u64, u64),
    ) -> Grade<'_> {
        let seeds = |stage: &Stage| seeds.clone().unwrap_or(0..stage.seeds);
        let counts = self.stages.iter().map(seeds).map(|it| it.end - it.start);
        let all = counts.fold(0, u64::saturating_add);
        let (mut sweeps, mut done) = (Vec::new(), 0);
        for (stage, scenario) in self.stages.iter().zip(scenarios) {
            let sweep = Sweep::new([scenario.clone()], seeds(stage));
            let result = (sweep.jobs(jobs).fail_fast(true))
                .run(|so_far| progress(stage, done + so_far.runs, all));
            done += result.runs;
            let verdict = result.verdict();
            sweeps.push((scenario, result));
            if verdict != Verdict::Pass {
                break;
            }
        }
        Grade { lab: self, sweeps }
    }
}

impl Grade<'_> {
    /// The worst verdict of its stages.
    pub fn verdict(&self) -> Verdict {
        let verdicts = self.sweeps.iter().map(|(_, it)| it.verdict());
        verdicts.max().unwrap_or(Verdict::Unknown)
    }

    /// Each stage that was begun, with its sweep.
    pub fn stages(&self) -> impl Iterator<Item = (&Stage, &SweepResult)> {
        (self.lab.stages.iter()).zip(self.sweeps.iter().map(|(_, it)| it))
    }

    /// How many runs it rests on.
    pub fn runs(&self) -> u64 {
        self.sweeps.iter().map(|(_, it)| it.runs).sum()
    }

    /// `None` if every stage passed.
    pub fn failure(&self) -> Option<Failure<'_>> {
        let (stage, (scenario, sweep)) = self.lab.stages.iter().zip(&self.sweeps).next_back()?;
        if sweep.verdict() == Verdict::Pass {
            return None;
        }
        let run = sweep.failed.first().or(sweep.undecided.last())?;
        // A node that died is the cause of whatever else went wrong. And a wrong answer is worse
        // than none.
        let checks = sweep.failed.iter().take(1).flat_map(|it| &it.checks);
        let check = checks.min_by_key(|it| match it.as_str() {
            "no-panic" => 0,
            "availability" => 2,
            "recovers" => 3,
            _ => 1,
        });
        Some(Failure {
            stage,
            scenario,
            seed: run.seed,
            check: check.map(String::as_str),
        })
    }
}

impl Failure<'_> {
    /// The text of a scenario file that replays it, made as small as `budget` of real time allows.
    pub fn shrunk(&self, budget: Duration) -> String {
        let check = self.check.and_then(|it| self.scenario.check(it).ok());
        let shrinker = Shrinker::new(self.scenario, self.seed).budget(budget);
        let shrunk = (check.filter(|_| !self.stage.asks_for_a_share()))
            .and_then(|it| shrinker.check(it).run(|_| {}))
            .filter(|it| it.result.violated(it.check));
        match shrunk {
            Some(shrunk) => shrunk.file().to_owned(),
            None => self.scenario.run(self.seed).replay_file(),
        }
    }
}

impl Stage {
    /// Such a stage is not shrunk. With fewer clients or less time, a right node would miss its
    /// share too.
    fn asks_for_a_share(&self) -> bool {
        let share = self.scenario["workload"].get("availability");
        share.is_some_and(toml::Value::is_float)
    }
}
