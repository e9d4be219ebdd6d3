//! A comparison, as a table.

use std::fmt;

use super::{count, percent, printable, time};
use crate::{CompareResult, Variant};

impl fmt::Display for CompareResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(refusal) = &self.refusal {
            return writeln!(out, "{}: {refusal}", crate::Verdict::Unknown);
        }
        let Some(first) = self.variants.first() else {
            return Ok(());
        };
        writeln!(
            out,
            "{}: the same {} seeds and fault plans for each variant\n",
            printable(&self.scenario),
            count(first.runs)
        )?;
        let mut columns: Vec<Vec<String>> = Vec::new();
        // A column that no variant has a figure for is left out.
        let mut column = |title: &str, cell: &dyn Fn(&Variant) -> Option<String>| {
            if self.variants.iter().any(|it| cell(it).is_some()) {
                let cells = self
                    .variants
                    .iter()
                    .map(|it| cell(it).unwrap_or_else(|| "-".to_owned()));
                columns.push([printable(title)].into_iter().chain(cells).collect());
            }
        };
        for key in first.set.keys() {
            column(key, &|it| it.set.get(key).map(|value| printable(value)));
        }
        column("available", &|it| Some(percent(it.availability.overall)));
        column("in faults", &|it| {
            it.availability.during_faults.map(percent)
        });
        column("majority", &|it| it.availability.majority.map(percent));
        column("minority", &|it| it.availability.minority.map(percent));
        column("p50", &|it| it.latency_ms.p50.map(time));
        column("p99", &|it| it.latency_ms.p99.map(time));
        column("failover", &|it| it.failover_ms.map(time));
        column("faults struck", &|it| {
            let [struck, planned] = [it.faults.struck, it.faults.planned].map(count);
            (it.faults.struck < it.faults.planned).then(|| format!("{struck} of {planned}"))
        });
        column("violated (runs)", &|it| Some(anomalies(it)));
        let width = |column: &[String]| {
            column
                .iter()
                .map(|it| it.chars().count())
                .max()
                .unwrap_or(0)
        };
        for row in 0..=self.variants.len() {
            let cells = columns
                .iter()
                .map(|column| format!("{:1$}", column[row], width(column)));
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

fn anomalies(variant: &Variant) -> String {
    let violated = variant
        .violations
        .iter()
        .map(|(check, runs)| format!("{check} ({runs})"));
    let undecided = variant
        .undecided
        .iter()
        .map(|(check, runs)| format!("{check} undecided ({runs})"));
    let all: Vec<_> = violated.chain(undecided).collect();
    if all.is_empty() {
        "none".to_owned()
    } else {
        all.join(", ")
    }
}
