//! The same seeds and fault plans under several settings.

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    ops::{ControlFlow, Range},
};

use caplab_faults::Cluster;
use caplab_history::Check;
use caplab_report::{FORMAT, Tally};
use hdrhistogram::Histogram;

use crate::{
    CompareResult, FaultCounts, Latency, Outcome, Run, Scenario, ScenarioError, Variant,
    sweep::pool,
};

const MOST_VARIANTS: usize = 1_000;

type Settings = Vec<(String, String)>;

/// A comparison that is ready to run.
#[derive(Clone, Debug)]
pub struct Comparison {
    name: String,
    variants: Vec<(Settings, Scenario)>,
    seeds: Range<u64>,
    jobs: NonZeroUsize,
}

impl Comparison {
    /// One variant of `scenario` for each combination of the values of the dotted keys.
    pub fn new(
        scenario: &Scenario,
        vary: &[(impl AsRef<str>, Vec<impl AsRef<str>>)],
        seeds: Range<u64>,
    ) -> Result<Self, ScenarioError> {
        let mut combinations = vec![Settings::new()];
        for (position, (key, values)) in vary.iter().enumerate() {
            let key = key.as_ref();
            let refusal = |cause: &str| Err(ScenarioError::new(format!("--vary {key}"), cause));
            if key == "seed" {
                return refusal("every variant runs the same seeds; choose them with --seeds");
            } else if vary[..position]
                .iter()
                .any(|(earlier, _)| earlier.as_ref() == key)
            {
                return refusal("this key is varied twice; give all its values at once");
            } else if !(1..=MOST_VARIANTS).contains(&(combinations.len() * values.len())) {
                return refusal(&format!(
                    "a comparison has from 1 to {MOST_VARIANTS} variants"
                ));
            }
            let extend = |settings: &Settings| {
                let with = |value: &str| {
                    [settings.clone(), vec![(key.into(), value.trim().into())]].concat()
                };
                values
                    .iter()
                    .map(|it| with(it.as_ref()))
                    .collect::<Vec<_>>()
            };
            combinations = combinations.iter().flat_map(extend).collect();
        }
        // Figures are compared, and those of several shapes would be a blur.
        let variant = |settings: Settings| {
            let variant = scenario.set_all(settings.clone())?;
            Ok((settings, variant.with_usual_shape()?))
        };
        let mut variants = combinations
            .into_iter()
            .map(variant)
            .collect::<Result<Vec<_>, _>>()?;
        // Left alone, each variant would get only the faults that it promises to survive.
        let cluster = variants.iter().fold(scenario.cluster(), |all, (_, it)| {
            narrowed(all, &it.cluster())
        });
        if !vary
            .iter()
            .any(|(key, _)| key.as_ref().starts_with("chaos"))
        {
            variants
                .iter_mut()
                .for_each(|(_, it)| it.shared_cluster = Some(cluster.clone()));
        }
        Ok(Self {
            name: scenario.name.clone(),
            variants,
            seeds,
            jobs: pool::all_cores(),
        })
    }

    /// Sets how many runs go on at once. The result does not depend on it.
    #[must_use]
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// How many runs there are to do.
    pub fn runs(&self) -> u64 {
        let seeds = self.seeds.end.saturating_sub(self.seeds.start);
        seeds.saturating_mul(self.variants.len() as u64)
    }

    /// Runs the comparison, and calls `progress` after each run.
    pub fn run(&self, mut progress: impl FnMut()) -> CompareResult {
        let mut sums: Vec<_> = self.variants.iter().map(|_| Sum::new()).collect();
        let count = self.variants.len() as u64;
        let work = |number: u64| {
            let position = (number % count) as usize;
            (
                position,
                Sum::of(
                    &self.variants[position]
                        .1
                        .run_briefly(self.seeds.start + number / count),
                ),
            )
        };
        let mut refusal = None;
        pool::in_order(self.runs(), self.jobs, work, |(position, mut run)| {
            refusal = run.refusal.take();
            sums[position].add(run);
            progress();
            match refusal {
                Some(_) => ControlFlow::Break(()),
                None => ControlFlow::Continue(()),
            }
        });
        let variants = sums.into_iter().zip(&self.variants);
        CompareResult {
            format: FORMAT,
            scenario: self.name.clone(),
            refusal,
            variants: variants
                .map(|(sum, (settings, scenario))| sum.variant(settings, scenario))
                .collect(),
        }
    }
}

/// `cluster` with only the hosts, services and time that `other` has too, and its own faults.
fn narrowed(mut cluster: Cluster, other: &Cluster) -> Cluster {
    cluster.hosts = cluster.hosts.min(other.hosts);
    cluster.duration = cluster.duration.min(other.duration);
    cluster.services.retain(|it| other.services.contains(it));
    cluster
        .led_services
        .retain(|it| other.led_services.contains(it));
    cluster.cues.retain(|it| other.cues.contains(it));
    if other.hosts == cluster.hosts {
        cluster.spare_hosts = cluster.spare_hosts.min(other.spare_hosts);
        cluster.expendable_hosts = cluster
            .expendable_hosts
            .min(cluster.hosts.saturating_sub(1) / 2);
    }
    cluster
}

/// Some runs of one variant.
struct Sum {
    runs: u64,
    anomalous_runs: u64,
    tally: Tally,
    faults: FaultCounts,
    microseconds: Histogram<u64>,
    failovers_ms: Vec<f64>,
    violations: BTreeMap<Check, u64>,
    undecided: BTreeMap<Check, u64>,
    refusal: Option<String>,
}

impl Sum {
    fn new() -> Self {
        Self {
            runs: 0,
            anomalous_runs: 0,
            tally: Tally::default(),
            faults: FaultCounts::default(),
            microseconds: Histogram::new(3).expect("three digits are allowed"),
            failovers_ms: Vec::new(),
            violations: BTreeMap::new(),
            undecided: BTreeMap::new(),
            refusal: None,
        }
    }

    fn of(Run { recording: run, .. }: &Run) -> Self {
        let checks = run.result.checks.iter();
        let mut sum = Self {
            runs: 1,
            anomalous_runs: checks.clone().any(|it| it.is_violated()).into(),
            tally: run.metrics.tally,
            faults: run.result.fault_counts(),
            failovers_ms: run.result.failovers_ms.clone(),
            violations: checks
                .clone()
                .filter(|it| it.is_violated())
                .map(|it| (it.name, 1))
                .collect(),
            undecided: checks
                .filter(|it| it.reason.is_some())
                .map(|it| (it.name, 1))
                .collect(),
            refusal: run.result.refusal.clone(),
            ..Self::new()
        };
        for sample in run
            .record
            .samples
            .iter()
            .filter(|it| it.outcome == Outcome::Ok)
        {
            sum.microseconds += sample.latency / 1_000;
        }
        sum
    }

    fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.anomalous_runs += other.anomalous_runs;
        self.tally += other.tally;
        self.faults += other.faults;
        self.microseconds += other.microseconds;
        self.failovers_ms.extend(other.failovers_ms);
        for (own, more) in [
            (&mut self.violations, other.violations),
            (&mut self.undecided, other.undecided),
        ] {
            more.into_iter()
                .for_each(|(check, runs)| *own.entry(check).or_default() += runs);
        }
    }

    fn variant(mut self, settings: &Settings, scenario: &Scenario) -> Variant {
        let latencies = Some(&self.microseconds).filter(|it| !it.is_empty());
        let quantile = |quantile| latencies.map(|it| it.value_at_quantile(quantile) as f64 / 1e3);
        self.failovers_ms.sort_by(f64::total_cmp);
        Variant {
            set: settings.iter().cloned().collect(),
            runs: self.runs,
            anomalous_runs: self.anomalous_runs,
            faults: self.faults,
            ops: self.tally.ops,
            availability: self.tally.availability(),
            latency_ms: Latency {
                p50: quantile(0.5),
                p99: quantile(0.99),
                max: quantile(1.0),
            },
            failover_ms: self.failovers_ms.get(self.failovers_ms.len() / 2).copied(),
            violations: self.violations,
            undecided: self.undecided,
            promises: scenario.promises.clone(),
        }
    }
}
