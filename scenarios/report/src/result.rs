//! The result of a run, as `--json` gives it.

use std::{collections::BTreeMap, ops::AddAssign};

use caplab_faults::{Fault, Topology};
use caplab_history::{Check, Finding, Witness};
use caplab_sim::Episode;
use serde::{Deserialize, Serialize};

use crate::{Outcome, metrics::seconds};

/// The judgement of a run, or of a sweep. Worse ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Every promise held.
    Pass,
    /// A promised check could not decide, no operation succeeded, no fault struck, a probe was
    /// missed, or a program could not be run.
    Unknown,
    /// A promise was violated, or what the scenario demonstrates did not happen.
    Fail,
}

/// Why a run that broke no promise is still not a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    /// No operation succeeded.
    #[serde(rename = "no operation succeeded")]
    NothingServed,
    /// A promised check could not decide.
    #[serde(rename = "a promised check could not decide")]
    UndecidedCheck,
    /// Faults were asked for, and none did anything.
    #[serde(rename = "no fault struck")]
    NoFaultStruck,
    /// It missed a probe that its scenario must reach.
    #[serde(rename = "a probe was not reached")]
    Unreached,
    /// [`RunResult::refusal`] says why.
    #[serde(rename = "a program could not be run")]
    Refused,
}

/// What one run found and measured.
#[derive(Clone, Debug, Serialize)]
pub struct RunResult {
    /// The version of this format.
    pub format: u32,
    /// The scenario's name.
    pub scenario: String,
    /// The seed.
    pub seed: u64,
    /// How many hosts there were.
    pub hosts: usize,
    /// How many clients.
    pub clients: usize,
    /// How long the load was to last.
    pub duration_s: f64,
    /// The verdict.
    pub verdict: Verdict,
    /// Why it is [`Verdict::Unknown`].
    #[serde(rename = "reason", skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// Why a program could not be run, with its last lines. Nothing is judged then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// A hash of every message, disk operation and history entry, with their times.
    pub digest: String,
    /// Every check that fits the workload.
    pub checks: Vec<CheckResult>,
    /// The checks that the scenario demonstrates, and that this run did not violate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undemonstrated: Vec<Check>,
    /// The probes that the scenario must reach, and that this run did not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<String>,
    /// Whether it ran on real processes.
    pub real: bool,
    /// The kinds of drawn fault, and the checks, that real processes or programs could not be given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// The scheduled operations.
    pub ops: OperationCounts,
    /// The share of them that succeeded within the timeout.
    pub availability: Availability,
    /// Of those that did, from their scheduled time.
    pub latency_ms: Latency,
    /// For each change of leader in the service that clients use, the time from losing the old one.
    pub failovers_ms: Vec<f64>,
    /// Every fault of the plan.
    pub faults: Vec<FaultResult>,
    /// The speeds and sizes that were not the usual ones, whether drawn or set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub varied: Vec<Varied>,
    /// How many messages were sent.
    pub messages: u64,
    /// From the start of the load to the end of the final drain or read.
    pub simulated_s: f64,
    /// How often each rare path was reached.
    pub probes: BTreeMap<String, u64>,
    /// The workload's own figures.
    #[serde(flatten)]
    pub measures: BTreeMap<String, serde_json::Value>,
}

impl RunResult {
    /// Whether `check` was violated, promised or not. It may be given by name, and this panics if
    /// the name is no check's.
    #[track_caller]
    pub fn violated(&self, check: impl Into<Check>) -> bool {
        let check = check.into();
        assert_known(check, self.checks.iter().any(|it| it.name == check));
        self.checks
            .iter()
            .any(|it| it.name == check && it.is_violated())
    }

    /// How many faults were planned, and how many struck.
    pub fn fault_counts(&self) -> FaultCounts {
        FaultCounts {
            planned: self.faults.len() as u64,
            struck: self.faults.iter().filter(|it| it.applied).count() as u64,
        }
    }

    /// The promises that were violated.
    pub fn broken_promises(&self) -> impl Iterator<Item = &CheckResult> {
        self.checks
            .iter()
            .filter(|it| it.promised && it.is_violated())
    }
}

/// A misspelt name would otherwise look like a check that held.
#[track_caller]
pub(crate) fn assert_known(check: Check, was_made: bool) {
    assert!(
        was_made || !matches!(check, Check::Own(_)),
        "no check is called `{check}`"
    );
}

/// A speed or a size that swarm testing may draw, and that was not at its usual value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Varied {
    /// Its dotted key in a scenario file, such as `hardware.sync_delay`.
    pub key: String,
    /// Its value in this run, as `--set` takes it.
    pub value: String,
    /// Its value where nothing sets or draws it.
    pub usual: String,
}

/// What one check found.
#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    /// Which check.
    pub name: Check,
    /// What it demands, in plain words. It may be empty.
    #[serde(skip)]
    pub demand: String,
    /// Whether a violation fails the run.
    pub promised: bool,
    /// `held`, `violated` or `unknown`.
    pub result: &'static str,
    /// The evidence of a violation.
    pub witness: Option<Witness>,
    /// Why it is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl CheckResult {
    /// The result of a check that has made this `finding`.
    pub fn new(name: Check, demand: String, promised: bool, finding: Finding) -> Self {
        let result = finding.name();
        let (witness, reason) = match finding {
            Finding::Held => (None, None),
            Finding::Violated(witness) => (Some(witness), None),
            Finding::Unknown(reason) => (None, Some(reason)),
        };
        Self {
            name,
            demand,
            promised,
            result,
            witness,
            reason,
        }
    }

    /// Whether it was violated.
    pub fn is_violated(&self) -> bool {
        self.witness.is_some()
    }
}

/// Operations by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationCounts {
    /// Served within the timeout.
    pub ok: u64,
    /// Not served, and certainly without effect.
    pub failed: u64,
    /// Not served, and perhaps with effect.
    pub unknown: u64,
}

impl OperationCounts {
    /// All of them.
    pub fn total(&self) -> u64 {
        self.ok + self.failed + self.unknown
    }

    pub(crate) fn count(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Ok => self.ok += 1,
            Outcome::Failed => self.failed += 1,
            Outcome::Unknown => self.unknown += 1,
        }
    }

    pub(crate) fn share_ok(&self) -> Option<f64> {
        (self.total() > 0).then(|| self.ok as f64 / self.total() as f64)
    }
}

impl AddAssign for OperationCounts {
    fn add_assign(&mut self, other: Self) {
        self.ok += other.ok;
        self.failed += other.failed;
        self.unknown += other.unknown;
    }
}

/// Faults by whether they did anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultCounts {
    /// Those of the file, and those that chaos drew.
    pub planned: u64,
    /// Those that came due and had a target.
    pub struck: u64,
}

impl AddAssign for FaultCounts {
    fn add_assign(&mut self, other: Self) {
        self.planned += other.planned;
        self.struck += other.struck;
    }
}

/// Shares from 0 to 1. Under a condition, an operation counts as served only if its answer came
/// while the condition lasted. A share is `None` when no operation was scheduled under it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Availability {
    /// Over the whole load.
    pub overall: f64,
    /// While any fault was in force.
    pub during_faults: Option<f64>,
    /// During a partition, for clients that reached more than half of their servers.
    pub majority: Option<f64>,
    /// During a partition, for the other clients.
    pub minority: Option<f64>,
}

/// Milliseconds. They are `None` when nothing succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Latency {
    /// The median.
    pub p50: Option<f64>,
    /// The 99th percentile.
    pub p99: Option<f64>,
    /// The longest.
    pub max: Option<f64>,
}

/// A fault, with the keys of its `[[fault]]` table, and what became of it.
#[derive(Clone, Debug, Serialize)]
pub struct FaultResult {
    /// The fault as planned.
    #[serde(flatten)]
    pub fault: Fault,
    /// Whether it did anything. It does not if its target or its event never existed.
    pub applied: bool,
    /// When it came due.
    pub start_s: Option<f64>,
    /// When it healed.
    pub end_s: Option<f64>,
    /// The hosts and processes that it hit.
    pub hit: Vec<String>,
    /// The other end of the links that it hit, if `from` named one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hit_from: Vec<String>,
    /// Its targets, with hosts called as the cluster calls them.
    #[serde(skip)]
    pub(crate) aimed_at: Vec<String>,
}

impl FaultResult {
    /// What became of the fault of `episode`.
    pub fn new(episode: &Episode, topology: &Topology) -> Self {
        let strike = episode.strike.as_ref();
        let named_other_end = strike.filter(|_| !episode.fault.from.is_empty());
        let name = |target| topology.target_name(target);
        Self {
            aimed_at: episode.fault.targets.iter().map(name).collect(),
            fault: episode.fault.clone(),
            applied: strike.is_some(),
            start_s: episode.start.map(seconds),
            end_s: episode.end.map(seconds),
            hit: strike.map_or(Vec::new(), |it| topology.names(&it.places)),
            hit_from: named_other_end.map_or(Vec::new(), |it| topology.names(&it.others)),
        }
    }
}
