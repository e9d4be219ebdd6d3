//! The report of a comparison.

use serde_json::json;

use super::Report;
use crate::{
    CompareResult, Variant,
    text::{count, percent, time},
};

const MOST_VARIANTS: usize = 1_000;

impl CompareResult {
    /// Availability against anomalies and against latency, with one point for each variant.
    pub fn report(&self) -> Report {
        let title = format!("Variants of {}", self.scenario);
        Report::fitted(&title, &self.to_string(), |allowance| {
            let variants = allowance.first(&self.variants, MOST_VARIANTS, "variants");
            let describe = |variant: &Variant| {
                let settings = variant
                    .set
                    .iter()
                    .map(|(key, value)| allowance.text(&format!("{key}={value}")));
                json!({
                    "settings": settings.collect::<Vec<_>>(),
                    "runs": variant.runs,
                    "figures": figures(variant),
                    "availability": variant.availability,
                    "latency": variant.latency_ms,
                    "anomalous": variant.anomalous_runs,
                    "violations": variant.violations,
                    "undecided": variant.undecided,
                })
            };
            let variants: Vec<_> = variants.iter().map(describe).collect();
            json!({"kind": "compare", "title": allowance.text(&title), "variants": variants})
        })
    }
}

fn figures(variant: &Variant) -> Vec<String> {
    let (shares, latency, faults) = (variant.availability, variant.latency_ms, variant.faults);
    let shares = [
        Some(shares.overall),
        shares.during_faults,
        shares.majority,
        shares.minority,
    ];
    let times = [latency.p50, latency.p99].map(|it| it.map(time));
    let struck = format!("{} of {}", count(faults.struck), count(faults.planned));
    let all = shares.map(|it| it.map(percent)).into_iter().chain(times);
    let all = all.map(|it| it.unwrap_or_else(|| "–".to_owned()));
    all.chain([struck]).collect()
}
