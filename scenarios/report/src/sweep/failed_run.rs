//! What a sweep keeps of a run that did not pass.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Doubt, RunResult, Verdict, text::capitalised};

/// The name under which a seed fails when its two runs differ.
const DETERMINISM: &str = "determinism";
const UNREPEATABLE: &str = "Two runs of this seed differed. Look for a clock, a random number, a \
    thread or a static that does not come from `Env`.";

/// How a user gets one run again: two commands, or two lines of Rust.
pub struct Rerun {
    /// Does the same run.
    pub replay: String,
    /// Makes it small.
    pub shrink: String,
}

/// A run that did not pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedRun {
    /// The scenario's name.
    pub scenario: String,
    /// The seed.
    pub seed: u64,
    /// The promises that it broke, or `determinism`.
    pub checks: Vec<String>,
    /// What went wrong first, in plain words.
    pub summary: String,
    /// The same for each of the checks after the first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other_summaries: BTreeMap<String, String>,
    #[serde(rename = "reason", skip_serializing_if = "Option::is_none")]
    pub(crate) doubt: Option<Doubt>,
    /// The command that replays it.
    pub replay: String,
    /// Which of the sweep's scenarios it is, since two may have one name.
    #[serde(skip)]
    pub(super) position: usize,
    /// The command that makes it small.
    #[serde(skip)]
    pub(crate) shrink: String,
    /// Its witness and faults in full, kept for the first few only.
    #[serde(skip)]
    pub(crate) account: Option<String>,
}

impl FailedRun {
    /// `repeats` is false if a second run of the seed differed.
    pub(super) fn new(position: usize, run: &RunResult, rerun: Rerun, repeats: bool) -> Self {
        let is_failure = run.verdict == Verdict::Fail || !repeats;
        let promised = (run.checks.iter()).filter(|it| it.promised && run.refusal.is_none());
        let findings = promised.filter_map(|it| {
            let sentence = match is_failure {
                true => &it.witness.as_ref()?.summary,
                false => it.reason.as_ref()?,
            };
            Some((it.name.name(), &**sentence))
        });
        let differed = (!repeats).then_some((DETERMINISM, UNREPEATABLE));
        let findings = differed.into_iter().chain(findings);
        let mut findings = findings.map(|(check, it)| (check.to_owned(), it.to_owned()));
        Self {
            scenario: run.scenario.clone(),
            seed: run.seed,
            checks: findings.clone().map(|(check, _)| check).collect(),
            summary: (findings.next().map(|(_, it)| it))
                .or_else(|| run.refusal.clone())
                .unwrap_or_else(|| capitalised(&run.headline()) + "."),
            other_summaries: findings.collect(),
            doubt: run.doubt.filter(|_| !is_failure),
            replay: rerun.replay,
            position,
            shrink: rerun.shrink,
            account: None,
        }
    }

    /// Whether it gives the same run again, as shrinking needs.
    pub(crate) fn repeats(&self) -> bool {
        self.checks.iter().all(|it| it != DETERMINISM)
    }

    /// Each of its checks, with what that check found.
    pub(crate) fn findings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.checks.iter().enumerate().map(|(position, check)| {
            let summary = match position {
                0 => Some(&self.summary),
                _ => self.other_summaries.get(check),
            };
            (&**check, summary.map_or("Its replay tells.", |it| it))
        })
    }

    /// Its checks, or else what kept it from passing.
    pub(crate) fn heading(&self) -> String {
        match (self.checks.is_empty(), self.doubt) {
            (false, _) => self.checks.join(", "),
            (true, Some(Doubt::NoFaultStruck)) => "no fault struck".to_owned(),
            (true, Some(Doubt::Unreached)) => "a probe was not reached".to_owned(),
            (true, Some(Doubt::Refused)) => "a program could not be run".to_owned(),
            (true, _) => "no operation served".to_owned(),
        }
    }
}
