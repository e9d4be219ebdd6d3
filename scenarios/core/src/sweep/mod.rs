//! Many seeds of some scenarios.

pub(crate) mod pool;

use std::{
    num::NonZeroUsize,
    ops::{ControlFlow, Range},
    path::Path,
    time::Instant,
};

use caplab_report::{SweepFolder, SweepPlan};

use crate::{Scenario, Shard, SweepError, SweepResult, Verdict};

/// A sweep that is ready to run.
#[derive(Clone, Debug)]
pub struct Sweep {
    scenarios: Vec<Scenario>,
    seeds: Range<u64>,
    shard: Shard,
    jobs: NonZeroUsize,
    fail_fast: bool,
    check_determinism: bool,
}

impl Scenario {
    /// Runs each of `seeds`, on all cores.
    pub fn sweep(&self, seeds: Range<u64>) -> SweepResult {
        Sweep::new([self.clone()], seeds).run(|_| {})
    }
}

impl Sweep {
    /// Each of `seeds` of each of `scenarios`, on all cores.
    pub fn new(scenarios: impl IntoIterator<Item = Scenario>, seeds: Range<u64>) -> Self {
        Self {
            scenarios: scenarios.into_iter().collect(),
            seeds,
            shard: Shard::WHOLE,
            jobs: pool::all_cores(),
            fail_fast: false,
            check_determinism: false,
        }
    }

    /// Runs only the seeds of `shard`.
    #[must_use]
    pub fn shard(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// Sets how many runs go on at once. The result does not depend on it.
    #[must_use]
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// Whether to stop at the lowest seed that fails.
    #[must_use]
    pub fn fail_fast(self, fail_fast: bool) -> Self {
        Self { fail_fast, ..self }
    }

    /// Whether to run each seed twice, the second time with detail, and fail it if they differ.
    #[must_use]
    pub fn check_determinism(self, check_determinism: bool) -> Self {
        Self {
            check_determinism,
            ..self
        }
    }

    /// How many runs there are to do.
    pub fn runs(&self) -> u64 {
        let seeds = self.shard.size(&self.seeds);
        seeds.saturating_mul(self.scenarios.len() as u64)
    }

    /// Runs the sweep. `progress` sees the result so far after each run.
    pub fn run(&self, mut progress: impl FnMut(&SweepResult)) -> SweepResult {
        let mut result = self.nothing_yet();
        self.extend(&mut result, |so_far| {
            progress(so_far);
            ControlFlow::<()>::Continue(())
        });
        result
    }

    /// Runs what is left of the sweep, keeps its progress in `folder`, and at the end writes
    /// `result.json` there. `progress` sees the result so far at the start and after each run.
    ///
    /// It refuses a folder that holds another shard, or another sweep that was interrupted.
    pub fn run_in(
        &self,
        folder: impl AsRef<Path>,
        mut progress: impl FnMut(&SweepResult),
    ) -> Result<SweepResult, SweepError> {
        let scenarios = self.scenarios.iter().map(|it| {
            let mut document = it.source.document.clone();
            // The machines of two shards may have the programs in different folders.
            document.retain(|key, _| key != "files" || it.files().is_none());
            (it.name(), document.to_string())
        });
        let plan = SweepPlan::new(
            scenarios,
            self.seeds.clone(),
            self.shard,
            self.check_determinism,
        )?;
        // Nothing tells whether a program, or anything that it loads, has changed since.
        let may_resume = self.scenarios.iter().all(|it| it.files().is_none());
        let (mut folder, mut result) =
            SweepFolder::open(folder.as_ref(), plan, self.nothing_yet(), may_resume)?;
        progress(&result);
        let broken = self.extend(&mut result, |so_far| match folder.keep(so_far) {
            Ok(()) => {
                progress(so_far);
                ControlFlow::Continue(())
            }
            Err(error) => ControlFlow::Break(error),
        });
        // It has not ended, so it leaves no `result.json`.
        if result.refusal.is_some() {
            return Ok(result);
        }
        broken.map_or_else(|| folder.close(&result), Err)?;
        Ok(result)
    }

    /// Runs the seeds one after another on [real processes](Scenario::run_real).
    #[cfg(feature = "real")]
    pub fn run_real(
        &self,
        servers: &crate::RealServers,
        mut progress: impl FnMut(&SweepResult),
    ) -> Result<SweepResult, crate::RealError> {
        let (mut result, started) = (self.nothing_yet(), Instant::now());
        while result.runs < self.runs() && result.refusal.is_none() && !self.is_over(&result) {
            let (position, seed) = self.turn(result.runs);
            let scenario = &self.scenarios[position];
            let run = scenario.run_real(seed, servers)?;
            result.add(position, run.result(), true, || scenario.rerun(seed, true));
            result.wall_s = started.elapsed().as_secs_f64();
            progress(&result);
        }
        Ok(result)
    }

    /// The position of the scenario, and the seed, of the run `number`.
    fn turn(&self, number: u64) -> (usize, u64) {
        let count = self.scenarios.len() as u64;
        let seed = self.shard.seed(&self.seeds, number / count);
        ((number % count) as usize, seed)
    }

    fn is_over(&self, result: &SweepResult) -> bool {
        self.fail_fast && result.verdict() == Verdict::Fail
    }

    fn nothing_yet(&self) -> SweepResult {
        let scenarios = self.scenarios.iter();
        let probes = (scenarios.clone().flat_map(|it| it.system.probes())).map(|it| it.name);
        SweepResult::new(scenarios.map(Scenario::name), probes, self.shard)
    }

    /// Adds the runs that `result` lacks, unless `after_run` gives a reason to stop.
    fn extend<Reason>(
        &self,
        result: &mut SweepResult,
        mut after_run: impl FnMut(&SweepResult) -> ControlFlow<Reason>,
    ) -> Option<Reason> {
        if self.is_over(result) {
            return None;
        }
        let (started, done, earlier_s) = (Instant::now(), result.runs, result.wall_s);
        let work = |number: u64| {
            let (position, seed) = self.turn(done + number);
            let scenario = &self.scenarios[position];
            let run = scenario.run_briefly(seed).recording.result;
            let repeats = !self.check_determinism
                || run.refusal.is_some()
                || scenario.run(seed).result().digest == run.digest;
            (position, run, repeats)
        };
        let (left, mut reason) = (self.runs() - done, None);
        pool::in_order(left, self.jobs, work, |(position, run, repeats)| {
            result.add(position, &run, repeats, || {
                self.scenarios[position].rerun(run.seed, repeats)
            });
            result.wall_s = earlier_s + started.elapsed().as_secs_f64();
            if result.refusal.is_some() {
                return ControlFlow::Break(());
            }
            reason = after_run(result).break_value();
            match reason.is_some() || self.is_over(result) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        reason
    }
}
