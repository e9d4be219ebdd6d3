//! The report of a comparison.

use std::collections::BTreeMap;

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
                    "promises": variant.promises,
                })
            };
            let variants: Vec<_> = variants.iter().map(describe).collect();
            json!({
                "kind": "compare",
                "title": allowance.text(&title),
                "refusal": self.refusal.as_ref().map(|it| allowance.text(it)),
                "variants": variants,
            })
        })
    }
}

/// Each figure in the terminal's words, under its path in the result's JSON.
fn figures(variant: &Variant) -> BTreeMap<&'static str, String> {
    let (shares, latency) = (variant.availability, variant.latency_ms);
    let figures = [
        ("runs", Some(count(variant.runs))),
        ("anomalous_runs", Some(count(variant.anomalous_runs))),
        ("faults.planned", Some(count(variant.faults.planned))),
        ("faults.struck", Some(count(variant.faults.struck))),
        ("ops.ok", Some(count(variant.ops.ok))),
        ("ops.failed", Some(count(variant.ops.failed))),
        ("ops.unknown", Some(count(variant.ops.unknown))),
        ("availability.overall", Some(percent(shares.overall))),
        (
            "availability.during_faults",
            shares.during_faults.map(percent),
        ),
        ("availability.majority", shares.majority.map(percent)),
        ("availability.minority", shares.minority.map(percent)),
        ("latency_ms.p50", latency.p50.map(time)),
        ("latency_ms.p99", latency.p99.map(time)),
        ("latency_ms.max", latency.max.map(time)),
        ("failover_ms", variant.failover_ms.map(time)),
    ];
    let or_dash = |(path, text): (_, Option<_>)| (path, text.unwrap_or_else(|| "–".to_owned()));
    figures.map(or_dash).into()
}
