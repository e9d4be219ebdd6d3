//! Adds the shards of a sweep up, and names whatever keeps the sum from being the whole.

use std::{collections::BTreeMap, fs, path::Path};

use super::{
    SweepError, SweepResult,
    folder::{PROGRESS, Progress, RESULT},
    plan::SweepPlan,
};
use crate::text::{count, printable};

impl SweepResult {
    /// Joins the folders of `Sweep::run_in`, one for each shard, into what
    /// one sweep would have given. Whatever is amiss is in [`problems`](Self::problems). It is an
    /// error only if no folder can be read.
    pub fn merge(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, SweepError> {
        let (mut shards, mut problems) = (Vec::new(), Vec::new());
        for folder in folders {
            let folder = folder.as_ref().to_owned();
            match Progress::read(&folder) {
                Ok(progress) => shards.push((folder, progress)),
                Err(error) => problems.push(format!("{} {error}", folder.display())),
            }
        }
        let Some(plan) = commonest(shards.iter().map(|(_, it)| &it.plan)).cloned() else {
            let reasons = problems.iter().map(|it| format!("\n  {}", printable(it)));
            let reasons: String = reasons.collect();
            return Err(SweepError::new(format!(
                "there is no shard to merge{reasons}"
            )));
        };
        // Of two copies of a shard, the one that got further counts.
        shards.sort_by_key(|(_, it)| (it.plan.shard.index, std::cmp::Reverse(it.result.runs)));
        let (mut counted, mut results) = (BTreeMap::<u64, String>::new(), Vec::new());
        for (folder, progress) in shards {
            let (name, shard) = (folder.display().to_string(), progress.plan.shard);
            if let Some(difference) = progress.plan.difference(&plan) {
                problems.push(format!("{name} is from {difference}, and is not counted"));
            } else if let Some(first) = counted.get(&shard.index) {
                problems.push(format!(
                    "shard {shard} is repeated in {first} and {name}, and is counted once"
                ));
            } else {
                let flaw = flaw(&folder, &progress);
                problems.extend(flaw.map(|it| format!("shard {shard} in {name} {it}")));
                counted.insert(shard.index, name);
                results.push(progress.result);
            }
        }
        problems.extend(missing(counted.into_keys(), plan.shard.count));
        let mut whole = Self::sum(results).expect("the commonest plan has a shard");
        whole.problems = problems.iter().map(|it| printable(it)).collect();
        Ok(whole)
    }
}

/// A plan of the sweep that most of `plans` belong to; of equals, the first.
fn commonest<'a>(plans: impl Iterator<Item = &'a SweepPlan>) -> Option<&'a SweepPlan> {
    let mut sweeps: Vec<(&SweepPlan, usize)> = Vec::new();
    for plan in plans {
        match sweeps.iter_mut().find(|it| plan.difference(it.0).is_none()) {
            Some((_, shards)) => *shards += 1,
            None => sweeps.push((plan, 1)),
        }
    }
    let most = sweeps.into_iter().rev().max_by_key(|(_, shards)| *shards);
    most.map(|(plan, _)| plan)
}

/// Why a shard whose runs count is not whole.
fn flaw(folder: &Path, Progress { plan, result, .. }: &Progress) -> Option<String> {
    if result.runs < plan.runs() {
        let (done, all) = (count(result.runs), count(plan.runs()));
        return Some(format!("is unfinished: it has {done} of {all} runs"));
    }
    let bytes = fs::read(folder.join(RESULT)).unwrap_or_default();
    let tally = |it: &SweepResult| (it.runs, it.digest, it.failed.len(), it.unknown);
    match serde_json::from_slice(&bytes) {
        Ok(written) if tally(&written) == tally(result) => None,
        Ok(_) => Some(format!("has a {RESULT} that disagrees with its {PROGRESS}")),
        Err(_) => Some(format!("has a missing, truncated or damaged {RESULT}")),
    }
}

/// One problem for each gap in `present`, which rises.
fn missing(present: impl Iterator<Item = u64>, shards: u64) -> Vec<String> {
    let (mut problems, mut first) = (Vec::new(), 0);
    for next in present.chain([shards]) {
        match next - first {
            0 => {}
            1 => problems.push(format!("shard {first}/{shards} is missing")),
            _ => problems.push(format!(
                "shards {first}/{shards} to {}/{shards} are missing",
                next - 1
            )),
        }
        first = next + 1;
    }
    problems
}
