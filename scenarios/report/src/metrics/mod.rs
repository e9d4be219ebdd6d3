//! The figures of a run. Each is defined and computed here, and everything else only shows it.

mod availability;
mod exposure;
mod failover;

use caplab_faults::{Region, Topology};
use caplab_sim::Trace;

pub use self::availability::Tally;
pub(crate) use self::{
    availability::Window,
    exposure::{Exposures, Reach},
    failover::Failover,
};
use crate::{Latency, Outcome, Record, Sample};

/// What the figures of one run come from.
pub struct Metrics {
    pub(crate) exposures: Exposures,
    /// Its operations, counted.
    pub tally: Tally,
    /// Of the operations that succeeded.
    pub latency: Latency,
    /// The same for the clients of each region, by its name.
    pub regional_latencies: Vec<(String, Latency)>,
    pub(crate) failovers: Vec<Failover>,
}

impl Metrics {
    /// Measures a run. The samples of `record` must be in the order of their schedule.
    pub fn new(topology: &Topology, record: &Record, trace: &Trace) -> Self {
        let exposures = Exposures::new(topology, &record.episodes);
        Self {
            tally: Tally::new(&record.samples, &exposures),
            failovers: failover::all(topology, &trace.roles, record),
            latency: latency(&record.samples),
            regional_latencies: regional_latencies(topology, &record.samples),
            exposures,
        }
    }

    /// How long each change of leader took.
    pub fn failovers_ms(&self) -> Vec<f64> {
        self.failovers.iter().map(Failover::milliseconds).collect()
    }
}

/// A time of a run in seconds, to the microsecond.
pub fn seconds(nanos: u64) -> f64 {
    (nanos / 1_000) as f64 / 1e6
}

pub(crate) fn milliseconds(nanos: u64) -> f64 {
    (nanos / 1_000) as f64 / 1e3
}

fn regional_latencies(topology: &Topology, samples: &[Sample]) -> Vec<(String, Latency)> {
    let of_region = |region: &Region| {
        let is_there =
            |it: &Sample| (region.hosts).contains(&topology.host(topology.client(it.client)));
        let own = Vec::from_iter(samples.iter().copied().filter(is_there));
        (region.name.clone(), latency(&own))
    };
    topology.regions().all.iter().map(of_region).collect()
}

/// Of the operations that succeeded.
pub(crate) fn latency(samples: &[Sample]) -> Latency {
    let successes = samples.iter().filter(|it| it.outcome == Outcome::Ok);
    let mut latencies: Vec<_> = successes.map(|it| it.latency).collect();
    let mut percentile = |percent: usize| {
        let rank = (latencies.len() * percent).div_ceil(100).checked_sub(1)?;
        Some(milliseconds(*latencies.select_nth_unstable(rank).1))
    };
    Latency {
        p50: percentile(50),
        p99: percentile(99),
        max: percentile(100),
    }
}
