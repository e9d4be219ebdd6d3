//! What a hunt comes to.

use std::{fmt, sync::Arc};

use caplab_history::Check;
use caplab_report::{FORMAT, count, counted};
use serde::Serialize;

use crate::{Doubt, FaultCounts, Run, Scenario, Shrinker, Verdict};

/// The result of a [`Hunt`](super::Hunt), as `--json` gives it.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct HuntResult {
    /// The version of this format.
    pub format: u32,
    /// Whether a run broke a promise.
    pub found: bool,
    /// The promise that it broke.
    pub check: Option<Check>,
    /// How many runs there were, with that one.
    pub runs: u64,
    /// The scenario's name.
    pub scenario: String,
    /// The seed of the hunt.
    pub seed: u64,
    /// How many abstract states the runs reached.
    pub states: usize,
    /// The faults of all runs.
    pub faults: FaultCounts,
    /// How many runs passed. One in which no fault struck, or no operation succeeded, did not.
    pub passed: u64,
    /// Why the hunt is no pass, though it found nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why a program could not be run, which ended the hunt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// The run that failed, or else the first whose promised check could not decide.
    #[serde(skip)]
    exhibit: Option<Scenario>,
}

impl HuntResult {
    pub(super) fn new(scenario: &Scenario, seed: u64) -> Self {
        Self {
            format: FORMAT,
            found: false,
            check: None,
            runs: 0,
            scenario: scenario.name.clone(),
            seed,
            states: 0,
            faults: FaultCounts::default(),
            passed: 0,
            reason: Some("there was no run".to_owned()),
            refusal: None,
            exhibit: None,
        }
    }

    pub(super) fn add(&mut self, run: &Run, states: usize) {
        let result = run.result();
        (self.runs, self.states) = (self.runs + 1, states);
        self.faults += result.fault_counts();
        self.refusal.clone_from(&result.refusal);
        if let Some(check) = run.first_broken_promise() {
            (self.found, self.check, self.reason) = (true, Some(check), None);
            return self.keep(run, &format!("A violation of {check}"));
        }
        self.passed += u64::from(result.verdict == Verdict::Pass);
        let mut promised = result.checks.iter().filter(|it| it.promised);
        let undecided = promised.find_map(|it| Some((it.name, it.reason.as_ref()?)));
        match (result.doubt, undecided) {
            _ if self.exhibit.is_some() => {}
            (Some(Doubt::UndecidedCheck), Some((check, why))) => {
                self.reason = Some(format!(
                    "in run {}, {check} could not decide: {why}",
                    self.runs
                ));
                self.keep(run, &format!("A run in which {check} is undecided"));
            }
            _ if self.passed > 0 => self.reason = None,
            (Some(Doubt::NoFaultStruck), _) => self.reason = Some("no fault struck".to_owned()),
            (Some(Doubt::Unreached), _) => {
                self.reason = Some("no run reached all that it must".to_owned())
            }
            _ => self.reason = Some("no operation succeeded".to_owned()),
        }
    }

    fn keep(&mut self, run: &Run, what: &str) {
        let mut scenario = run.scenario.clone();
        let description = format!("{what}, from a hunt in {}", self.scenario);
        Arc::make_mut(&mut scenario.source).insert("description", description.into());
        self.exhibit = Some(scenario);
    }

    pub(super) fn is_over(&self) -> bool {
        self.found || self.refusal.is_some()
    }

    /// A failure if it found something. Otherwise a pass, unless there is a [`reason`](Self::reason).
    pub fn verdict(&self) -> Verdict {
        match (self.found, self.reason.as_ref().or(self.refusal.as_ref())) {
            (true, _) => Verdict::Fail,
            (false, Some(_)) => Verdict::Unknown,
            (false, None) => Verdict::Pass,
        }
    }

    /// The run that broke a promise, with all that a report needs. If there is none, it is the
    /// first in which a promised check could not decide. [`Run::replay_file`] gives its file.
    pub fn run(&self) -> Option<Run> {
        (self.exhibit.as_ref()).map(|it| it.replay())
    }

    /// A search for a smaller failure than the one that was found.
    pub fn shrinker(&self) -> Option<Shrinker> {
        let (scenario, check) = self.exhibit.as_ref().zip(self.check)?;
        let shrinker = Shrinker::new(scenario, scenario.seed).check(check);
        Some(shrinker.of(format!("a hunt in {}", self.scenario)))
    }

    /// For tests: panics unless the verdict is a pass, with the account and the file of the run.
    #[track_caller]
    pub fn assert_passed(&self) {
        if self.verdict() != Verdict::Pass {
            let run = self.run();
            let detail = run.map(|it| format!("{}\n{}", it.result().account(), it.replay_file()));
            panic!("\n{self}{}", detail.unwrap_or_default());
        }
    }
}

impl fmt::Display for HuntResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match (self.check, self.refusal.as_ref().or(self.reason.as_ref())) {
            (Some(check), _) => format!("{check} was violated in run {}", count(self.runs)),
            (None, Some(reason)) => reason.clone(),
            (None, None) if self.passed < self.runs => format!(
                "nothing was found in {}, of which {} proved nothing",
                counted(self.runs, "run"),
                count(self.runs - self.passed)
            ),
            (None, None) => format!("nothing was found in {}", counted(self.runs, "run")),
        };
        writeln!(
            out,
            "Hunted in {} from seed {}: {}, {} struck, {} reached.\n{}: {outcome}",
            self.scenario,
            self.seed,
            counted(self.runs, "run"),
            counted(self.faults.struck, "fault"),
            counted(self.states as u64, "abstract state"),
            self.verdict(),
        )
    }
}
