//! The figures of a run. Each is defined and computed here, and everything else only shows it.

mod availability;
mod exposure;
mod failover;

use caplab_sim::Trace;

pub(crate) use self::{
    availability::{Tally, Window},
    exposure::{Exposures, Reach},
    failover::Failover,
};
use crate::{
    Latency, Outcome, Scenario,
    run::{Record, Sample},
};

pub(crate) struct Metrics {
    pub(crate) exposures: Exposures,
    pub(crate) tally: Tally,
    pub(crate) failovers: Vec<Failover>,
}

impl Metrics {
    pub(crate) fn new(scenario: &Scenario, record: &Record, trace: &Trace) -> Self {
        let topology = scenario.topology();
        let exposures = Exposures::new(&topology, &record.episodes);
        Self {
            tally: Tally::new(&record.samples, &exposures),
            failovers: failover::all(&topology, &trace.roles, record),
            exposures,
        }
    }
}

pub(crate) fn seconds(nanos: u64) -> f64 {
    (nanos / 1_000) as f64 / 1e6
}

pub(crate) fn milliseconds(nanos: u64) -> f64 {
    (nanos / 1_000) as f64 / 1e3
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
