//! What a sweep found, as `--json` gives it.

use std::collections::BTreeMap;

use caplab_history::Check;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{FailedRun, Rerun, Shard};
use crate::{
    Doubt, FORMAT, FaultCounts, OperationCounts, RunResult, Verdict, html::Distributions,
    result::assert_known,
};

/// The sum of many runs. Its `Display` is what `caplab sweep` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepResult {
    /// The version of this format.
    pub format: u32,
    /// The part of a larger sweep that this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// What is amiss with the shards that were merged. With any, the verdict is not a pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Why a program could not be run. The sweep ended with that run, which is undecided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// How many runs there were.
    pub runs: u64,
    /// How many of them were undecided.
    pub unknown: u64,
    /// How many runs no fault struck in, of scenarios that passed under faults in other runs.
    /// They show nothing, and take nothing from the verdict.
    #[serde(default)]
    pub unstruck: u64,
    /// The faults of all runs. A result of format 1 may lack them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults: Option<FaultCounts>,
    /// A hash of every run's digest, which does not depend on their order.
    #[serde(serialize_with = "hexadecimal", deserialize_with = "from_hexadecimal")]
    pub digest: u64,
    /// The runs that failed, by seed.
    pub failed: Vec<FailedRun>,
    /// The runs that were undecided, with the checks that were.
    pub undecided: Vec<FailedRun>,
    /// For each check, how many runs violated it, promised or not.
    pub violations: BTreeMap<Check, u64>,
    /// The scheduled operations.
    pub ops: OperationCounts,
    /// How many messages were sent.
    pub messages: u64,
    /// The simulated time.
    pub simulated_s: f64,
    /// The real time.
    pub wall_s: f64,
    /// For each rare path, how often it was reached. Those never reached are here too.
    pub probes: BTreeMap<String, u64>,
    /// The same for each scenario, in the order given.
    #[serde(skip)]
    pub(crate) scenarios: Vec<ScenarioTotals>,
    /// What each check demands that is not built in.
    #[serde(skip)]
    pub(crate) demands: BTreeMap<Check, String>,
    #[serde(skip)]
    pub(crate) distributions: Distributions,
}

#[derive(Clone, Debug)]
pub(crate) struct ScenarioTotals {
    pub(crate) name: String,
    pub(crate) passed: u64,
}

fn hexadecimal<S: Serializer>(digest: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{digest:016x}"))
}

fn from_hexadecimal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    u64::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(D::Error::custom)
}

/// Times are whole microseconds, so rounding makes their sum the same in any order.
fn add_seconds(sum: &mut f64, seconds: f64) {
    *sum = ((*sum + seconds) * 1e6).round() / 1e6;
}

impl SweepResult {
    /// How many failures keep their full account.
    pub(super) const ACCOUNTS: usize = 20;

    /// No runs yet of the `scenarios`, whose servers have these `probes`.
    #[doc(hidden)]
    pub fn new<'a>(
        scenarios: impl Iterator<Item = &'a str>,
        probes: impl Iterator<Item = &'a str>,
        shard: Shard,
    ) -> Self {
        let totals = |name: &str| ScenarioTotals {
            name: name.to_owned(),
            passed: 0,
        };
        Self {
            format: FORMAT,
            shard: Some(shard).filter(|it| *it != Shard::WHOLE),
            problems: Vec::new(),
            refusal: None,
            runs: 0,
            unknown: 0,
            unstruck: 0,
            faults: Some(FaultCounts::default()),
            digest: 0,
            failed: Vec::new(),
            undecided: Vec::new(),
            violations: BTreeMap::new(),
            ops: OperationCounts::default(),
            messages: 0,
            simulated_s: 0.0,
            wall_s: 0.0,
            probes: probes.map(|it| (it.to_owned(), 0)).collect(),
            scenarios: scenarios.map(totals).collect(),
            demands: BTreeMap::new(),
            distributions: Distributions::default(),
        }
    }

    /// Adds a run of the scenario at `position`. `repeats` is false if a second run differed.
    #[doc(hidden)]
    pub fn add(
        &mut self,
        position: usize,
        run: &RunResult,
        repeats: bool,
        rerun: impl Fn() -> Rerun,
    ) {
        self.runs += 1;
        self.refusal = self.refusal.take().or_else(|| run.refusal.clone());
        self.digest = self
            .digest
            .wrapping_add(xxh3_64_with_seed(run.digest.as_bytes(), run.seed));
        self.distributions.add(run);
        self.ops += run.ops;
        self.add_faults(Some(run.fault_counts()));
        self.messages += run.messages;
        add_seconds(&mut self.simulated_s, run.simulated_s);
        for check in run.checks.iter().filter(|it| it.is_violated()) {
            *self.violations.entry(check.name).or_default() += 1;
        }
        for check in run
            .checks
            .iter()
            .filter(|it| it.demand != it.name.description() || matches!(it.name, Check::Own(_)))
        {
            self.demands
                .entry(check.name)
                .or_insert_with(|| check.demand.clone());
        }
        for (probe, count) in &run.probes {
            *self.probes.entry(probe.clone()).or_default() += count;
        }
        let entry = || FailedRun::new(position, run, rerun(), repeats);
        let has_passed = self.scenarios[position].passed > 0;
        if run.verdict == Verdict::Fail || !repeats {
            let account = (self.failed.len() < Self::ACCOUNTS).then(|| run.account());
            self.failed.push(FailedRun { account, ..entry() });
        } else if run.doubt == Some(Doubt::NoFaultStruck) && has_passed {
            self.unstruck += 1;
        } else if run.verdict == Verdict::Unknown {
            self.unknown += 1;
            self.undecided.push(entry());
        } else {
            self.scenarios[position].passed += 1;
            if !has_passed {
                self.excuse_unstruck();
            }
        }
    }

    fn add_faults(&mut self, more: Option<FaultCounts>) {
        match (&mut self.faults, more) {
            (Some(faults), Some(more)) => *faults += more,
            _ => self.faults = None,
        }
    }

    /// Chaos leaves some seeds alone. They are undecided only until their scenario has a pass.
    fn excuse_unstruck(&mut self) {
        let is_excused = |run: &mut FailedRun| {
            let totals = self.scenarios.get(run.position);
            run.doubt == Some(Doubt::NoFaultStruck) && totals.is_some_and(|it| it.passed > 0)
        };
        let excused = self.undecided.extract_if(.., is_excused).count() as u64;
        self.unknown -= excused;
        self.unstruck += excused;
    }

    /// What one sweep over the runs of all `shards` gives. The real time is the longest one's.
    pub(super) fn sum(shards: Vec<Self>) -> Option<Self> {
        let mut whole = shards.into_iter().reduce(Self::with)?;
        whole.shard = None;
        whole.excuse_unstruck();
        for runs in [&mut whole.failed, &mut whole.undecided] {
            runs.sort_unstable_by_key(|run| (run.seed, run.position));
        }
        // The first failures of the whole are among the first of their shards, so they have theirs.
        for run in whole.failed.iter_mut().skip(Self::ACCOUNTS) {
            run.account = None;
        }
        Some(whole)
    }

    fn with(mut self, other: Self) -> Self {
        self.runs += other.runs;
        self.unknown += other.unknown;
        self.unstruck += other.unstruck;
        self.add_faults(other.faults);
        self.digest = self.digest.wrapping_add(other.digest);
        self.failed.extend(other.failed);
        self.undecided.extend(other.undecided);
        self.ops += other.ops;
        self.messages += other.messages;
        add_seconds(&mut self.simulated_s, other.simulated_s);
        self.wall_s = self.wall_s.max(other.wall_s);
        self.demands.extend(other.demands);
        self.distributions.absorb(other.distributions);
        for (check, runs) in other.violations {
            *self.violations.entry(check).or_default() += runs;
        }
        for (probe, count) in other.probes {
            *self.probes.entry(probe).or_default() += count;
        }
        for (ours, theirs) in self.scenarios.iter_mut().zip(other.scenarios) {
            ours.passed += theirs.passed;
        }
        self
    }

    /// The worst verdict of any run. A sweep of nothing is not a pass, nor is a merge with problems.
    pub fn verdict(&self) -> Verdict {
        match (self.failed.len(), self.unknown) {
            (0, 0) if self.runs > 0 && self.problems.is_empty() => Verdict::Pass,
            (0, _) => Verdict::Unknown,
            _ => Verdict::Fail,
        }
    }

    /// The seeds that broke the promise `check`, in rising order. It may be given by name, and this
    /// panics if the name is no check's.
    #[track_caller]
    pub fn seeds_that_broke(&self, check: impl Into<Check>) -> Vec<u64> {
        let check = check.into();
        // A result that was read from its JSON does not know which checks were made.
        assert_known(
            check,
            self.scenarios.is_empty() || self.demands.contains_key(&check),
        );
        let name = check.name();
        let broke = |run: &&FailedRun| run.checks.iter().any(|it| it == name);
        self.failed.iter().filter(broke).map(|it| it.seed).collect()
    }

    /// For tests: panics with the full account unless every run passed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.verdict() == Verdict::Pass, "\n{self}");
    }
}
