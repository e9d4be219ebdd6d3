//! A sweep's progress in its folder: what a rerun goes on from, and what a merge adds up.
//!
//! Runs are counted in a fixed order, so the sums and their number are all that needs saving. The
//! file is replaced in one step, and is whole whenever the sweep is killed.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use caplab_history::Check;
use serde::{Deserialize, Serialize};

use super::{SweepError, SweepResult, plan::SweepPlan, result::ScenarioTotals};
use crate::{FORMAT, html::Distributions};

pub(super) const PROGRESS: &str = "progress.json";
pub(super) const RESULT: &str = "result.json";
/// How much passing work an interruption may cost.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// With many failures, or on a slow file system, saving gets only one part in this many of the time.
const WORK_PER_SAVE: u32 = 20;

/// A [`SweepResult`] with the parts that its JSON leaves out.
#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    plan: SweepPlan,
    ended: bool,
    result: SweepResult,
    passed: Vec<u64>,
    #[serde(default)]
    demands: BTreeMap<Check, String>,
    distributions: Distributions,
    /// For each failed run and then each undecided one.
    details: Vec<Detail>,
}

#[derive(Serialize, Deserialize)]
struct Detail {
    position: usize,
    shrink: String,
    account: Option<String>,
}

pub(super) struct Progress {
    pub(super) plan: SweepPlan,
    /// The sweep was not interrupted: it did all its runs, or stopped at a failure as it was told to.
    pub(super) ended: bool,
    pub(super) result: SweepResult,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("holds no sweep: there is no {PROGRESS}")]
    Absent,
    #[error("has a truncated or damaged {PROGRESS} ({0})")]
    Damaged(String),
    #[error("was written by a newer caplab, in format {0}")]
    Newer(u32),
    #[error("cannot be read: {0}")]
    Io(io::Error),
}

impl Progress {
    pub(super) fn read(folder: &Path) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let bytes = fs::read(folder.join(PROGRESS)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if folder.is_dir() => Unreadable::Absent,
            _ => Unreadable::Io(error),
        })?;
        let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
        let Version { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format > FORMAT {
            return Err(Unreadable::Newer(format));
        }
        let saved = serde_json::from_slice(&bytes).map_err(damaged)?;
        Self::restore(saved).ok_or(Unreadable::Damaged("its counts disagree".to_owned()))
    }

    fn restore(saved: Saved) -> Option<Self> {
        let Saved {
            plan,
            ended,
            mut result,
            passed,
            details,
            ..
        } = saved;
        let listed = result.failed.len() + result.undecided.len();
        let runs = (passed.iter().chain([&result.unstruck]))
            .try_fold(listed as u64, |sum, it| sum.checked_add(*it))?;
        let agrees = runs == result.runs
            && runs <= plan.runs()
            && details.len() == listed
            && passed.len() == plan.scenarios.len()
            && result.unknown == result.undecided.len() as u64;
        let runs = result.failed.iter_mut().chain(&mut result.undecided);
        for (run, detail) in runs.zip(details) {
            (run.position, run.shrink) = (detail.position, detail.shrink);
            run.account = detail.account;
        }
        let names = plan.scenarios.iter().map(|it| it.name.clone());
        let totals = |(name, passed)| ScenarioTotals { name, passed };
        result.scenarios = names.zip(passed).map(totals).collect();
        (result.demands, result.distributions) = (saved.demands, saved.distributions);
        agrees.then_some(Self {
            plan,
            ended,
            result,
        })
    }
}

fn save(
    folder: &Path,
    plan: &SweepPlan,
    result: &SweepResult,
    ended: bool,
) -> Result<(), SweepError> {
    let runs = result.failed.iter().chain(&result.undecided);
    let details = runs.map(|run| Detail {
        position: run.position,
        shrink: run.shrink.clone(),
        account: run.account.clone(),
    });
    let saved = Saved {
        format: FORMAT,
        plan: plan.clone(),
        ended,
        result: result.clone(),
        passed: result.scenarios.iter().map(|it| it.passed).collect(),
        demands: result.demands.clone(),
        distributions: result.distributions.clone(),
        details: details.collect(),
    };
    replace(&folder.join(PROGRESS), &saved)
}

fn replace(path: &Path, content: &impl Serialize) -> Result<(), SweepError> {
    let write = || {
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all((serde_json::to_string_pretty(content)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)
    };
    write().map_err(|error: io::Error| SweepError::io(path, &error))
}

/// The folder of a sweep that is running. No other sweep can use it meanwhile.
pub struct SweepFolder {
    path: PathBuf,
    plan: SweepPlan,
    _lock: File,
    saved_at: Instant,
    /// How long the last save took.
    cost: Duration,
    saved_failures: usize,
}

impl SweepFolder {
    /// Takes the folder, and gives what an earlier run of `plan` left there if it `may_resume`, or
    /// else `fresh`. It refuses a folder that holds another shard, or another sweep that was interrupted.
    pub fn open(
        path: &Path,
        plan: SweepPlan,
        fresh: SweepResult,
        may_resume: bool,
    ) -> Result<(Self, SweepResult), SweepError> {
        let lock = lock(path)?;
        let result = (resumable(path, &plan)?.filter(|_| may_resume)).unwrap_or(fresh);
        // An interrupted sweep must not leave an older one's verdict standing.
        for stale in [RESULT, "report.html"].map(|name| path.join(name)) {
            if stale.exists() {
                fs::remove_file(&stale).map_err(|error| SweepError::io(&stale, &error))?;
            }
        }
        save(path, &plan, &result, false)?;
        let folder = Self {
            path: path.to_owned(),
            plan,
            _lock: lock,
            saved_at: Instant::now(),
            cost: Duration::ZERO,
            saved_failures: result.failed.len(),
        };
        Ok((folder, result))
    }

    /// Saves the result so far, if it has a new failure or the last save was a while ago.
    pub fn keep(&mut self, so_far: &SweepResult) -> Result<(), SweepError> {
        let pause = match so_far.failed.len() > self.saved_failures {
            true if self.saved_failures < SweepResult::ACCOUNTS => Duration::ZERO,
            _ => SAVE_EVERY.max(self.cost * WORK_PER_SAVE),
        };
        if self.saved_at.elapsed() >= pause {
            let began = Instant::now();
            save(&self.path, &self.plan, so_far, false)?;
            (self.saved_at, self.cost) = (Instant::now(), began.elapsed());
            self.saved_failures = so_far.failed.len();
        }
        Ok(())
    }

    /// Marks the sweep as ended, and writes `result.json`.
    pub fn close(self, result: &SweepResult) -> Result<(), SweepError> {
        save(&self.path, &self.plan, result, true)?;
        replace(&self.path.join(RESULT), result)
    }
}

/// Makes the folder, and keeps other sweeps out of it where the file system can.
fn lock(folder: &Path) -> Result<File, SweepError> {
    let opened = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    let handle = opened.map_err(|error| SweepError::io(folder, &error))?;
    match handle.try_lock() {
        Err(TryLockError::WouldBlock) => Err(SweepError::locked(folder)),
        Ok(()) | Err(TryLockError::Error(_)) => Ok(handle),
    }
}

/// What an earlier run of `plan` left in `folder`.
fn resumable(folder: &Path, plan: &SweepPlan) -> Result<Option<SweepResult>, SweepError> {
    let refuse = |why: String| Err(SweepError::about(folder, why));
    let earlier = match Progress::read(folder) {
        Ok(earlier) => earlier,
        Err(Unreadable::Absent | Unreadable::Damaged(_)) => return Ok(None),
        Err(Unreadable::Io(error)) => return Err(SweepError::io(&folder.join(PROGRESS), &error)),
        Err(error) => return refuse(format!("this folder {error}")),
    };
    match earlier.plan.difference(plan) {
        None if earlier.plan.shard == plan.shard => Ok(Some(earlier.result)),
        None => refuse(format!(
            "this folder holds shard {}; give each shard its own",
            earlier.plan.shard
        )),
        Some(_) if earlier.ended || earlier.result.runs == 0 => Ok(None),
        Some(difference) => refuse(format!(
            "this folder holds an interrupted sweep from {difference}; name another folder, or \
             delete its {PROGRESS} to start again"
        )),
    }
}
