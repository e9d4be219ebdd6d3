//! How a sweep's figures are spread over its runs, in memory that does not grow with them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::RunResult;

/// How many buckets a share has, and how many each power of ten of a time has.
const SHARE_BUCKETS: f64 = 25.0;
const BUCKETS_PER_DECADE: f64 = 10.0;

/// How many values fell into each bucket.
type Histogram = BTreeMap<i32, u64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Distributions {
    availability: Histogram,
    median_latency: Histogram,
    tail_latency: Histogram,
    failovers: Histogram,
}

impl Distributions {
    pub(crate) fn add(&mut self, run: &RunResult) {
        let share = (run.availability.overall * SHARE_BUCKETS).min(SHARE_BUCKETS - 1.0);
        *self.availability.entry(share as i32).or_default() += 1;
        for (histogram, times) in [
            (&mut self.median_latency, run.latency_ms.p50.as_slice()),
            (&mut self.tail_latency, run.latency_ms.p99.as_slice()),
            (&mut self.failovers, &run.failovers_ms),
        ] {
            for milliseconds in times {
                let bucket = milliseconds.max(0.01).log10() * BUCKETS_PER_DECADE;
                *histogram.entry(bucket.floor() as i32).or_default() += 1;
            }
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        for (ours, theirs) in [
            (&mut self.availability, other.availability),
            (&mut self.median_latency, other.median_latency),
            (&mut self.tail_latency, other.tail_latency),
            (&mut self.failovers, other.failovers),
        ] {
            for (bucket, count) in theirs {
                *ours.entry(bucket).or_default() += count;
            }
        }
    }

    pub(super) fn describe(&self) -> Value {
        let describe = |title, counted, unit, histogram: &Histogram| {
            let edge = |bucket: i32| match unit {
                "%" => f64::from(bucket) * 100.0 / SHARE_BUCKETS,
                _ => 10_f64.powf(f64::from(bucket) / BUCKETS_PER_DECADE),
            };
            let buckets = histogram
                .iter()
                .map(|(it, count)| json!([edge(*it), edge(it + 1), count]));
            json!({"title": title, "counted": counted, "unit": unit, "buckets": buckets.collect::<Vec<_>>()})
        };
        json!([
            describe("Operations served", "runs", "%", &self.availability),
            describe("Failover time", "failovers", "ms", &self.failovers),
            describe("Median latency", "runs", "ms", &self.median_latency),
            describe(
                "99th percentile of latency",
                "runs",
                "ms",
                &self.tail_latency
            ),
        ])
    }
}
