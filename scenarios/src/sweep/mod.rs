//! Many seeds of some scenarios.

mod failed_run;
mod merge;
mod plan;
pub(crate) mod pool;
mod progress;
mod result;
mod shard;

use std::{
    fmt, io,
    num::NonZeroUsize,
    ops::{ControlFlow, Range},
    path::Path,
    time::Instant,
};

pub use self::{failed_run::FailedRun, result::SweepResult, shard::Shard};
use crate::{Scenario, Verdict};

/// A shard that cannot be, or a sweep's folder that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SweepError {
    message: String,
    is_temporary: bool,
}

impl SweepError {
    fn new(message: String) -> Self {
        Self {
            message,
            is_temporary: false,
        }
    }

    fn about(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("{}: {cause}", path.display()))
    }

    /// A failure to read or write `path`. It is temporary unless the path itself is at fault.
    pub fn io(path: &Path, cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        // The lasting ones are listed, since `EIO` and `EMFILE` have no kind to be listed by.
        let is_lasting = matches!(
            cause.kind(),
            NotFound
                | PermissionDenied
                | ReadOnlyFilesystem
                | AlreadyExists
                | NotADirectory
                | IsADirectory
                | InvalidFilename
                | InvalidInput
                | Unsupported
        );
        Self {
            is_temporary: !is_lasting,
            ..Self::about(path, cause)
        }
    }

    fn locked(folder: &Path) -> Self {
        let cause = "another sweep is running in this folder; wait for it, or give each its own";
        Self {
            is_temporary: true,
            ..Self::about(folder, cause)
        }
    }

    /// Whether the same sweep may succeed later, as when its folder is locked or its disk is full.
    pub fn is_temporary(&self) -> bool {
        self.is_temporary
    }
}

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
        let mut result = SweepResult::new(self);
        self.extend(&mut result, |so_far| {
            progress(so_far);
            ControlFlow::<()>::Continue(())
        });
        result
    }

    /// Adds the runs that `result` lacks, unless `after_run` gives a reason to stop.
    fn extend<Reason>(
        &self,
        result: &mut SweepResult,
        mut after_run: impl FnMut(&SweepResult) -> ControlFlow<Reason>,
    ) -> Option<Reason> {
        let is_over = |result: &SweepResult| self.fail_fast && result.verdict() == Verdict::Fail;
        if is_over(result) {
            return None;
        }
        let (started, done, earlier_s) = (Instant::now(), result.runs, result.wall_s);
        let count = self.scenarios.len() as u64;
        let work = |number: u64| {
            let position = ((done + number) % count) as usize;
            let seed = self.shard.seed(&self.seeds, (done + number) / count);
            let scenario = &self.scenarios[position];
            let run = scenario.run_briefly(seed).result;
            let repeats = !self.check_determinism || scenario.run(seed).result.digest == run.digest;
            (position, run, repeats)
        };
        let (left, mut reason) = (self.runs() - done, None);
        pool::in_order(left, self.jobs, work, |(position, run, repeats)| {
            result.add(position, &self.scenarios[position], &run, repeats);
            result.wall_s = earlier_s + started.elapsed().as_secs_f64();
            reason = after_run(result).break_value();
            match reason.is_some() || is_over(result) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        reason
    }
}
