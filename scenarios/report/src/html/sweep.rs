//! The report of a sweep.

use std::collections::BTreeMap;

use caplab_history::Check;
use serde_json::{Value, json};

use super::{Allowance, Report};
use crate::{
    FailedRun, SweepResult,
    text::{count, listed, percent},
};

const MOST_RUNS_PER_CHECK: usize = 200;
const MOST_PROBLEMS: usize = 200;

impl SweepResult {
    /// The failures by check, the distributions of the runs' figures, and the rare paths.
    pub fn report(&self) -> Report {
        let shard = self.shard.map(|it| format!(", shard {it}"));
        let title = format!(
            "Sweep of {}{}",
            listed(self.scenarios.iter().map(|it| &it.name)),
            shard.unwrap_or_default()
        );
        let [runs, failed, unknown] =
            [self.runs, self.failed.len() as u64, self.unknown].map(count);
        let harm = self.tolerated_harm();
        let headline = match &harm {
            Some(harm) => format!("{harm}, so all {runs} runs kept their promises"),
            None => format!("{failed} of {runs} runs failed, and {unknown} were undecided"),
        };
        let mut figures = vec![("Runs", runs)];
        if let Some(faults) = self.faults {
            figures.push(("Faults planned", count(faults.planned)));
            figures.push(("Faults struck", count(faults.struck)));
        }
        if self.unstruck > 0 {
            figures.push(("Runs that no fault struck", count(self.unstruck)));
        }
        figures.extend([
            ("Operations", count(self.ops.total())),
            ("Served", percent(self.ops.share_ok().unwrap_or(0.0))),
            (
                "Simulated time",
                format!("{} s", count(self.simulated_s as u64)),
            ),
            ("Real time", format!("{:.1} s", self.wall_s)),
        ]);
        Report::fitted(&title, &self.to_string(), |allowance| {
            let violation = |(check, runs): (&Check, _)| {
                let demand = self.demands.get(check).map_or(check.description(), |it| it);
                json!([allowance.text(check.name()), allowance.text(demand), runs])
            };
            let violations: Vec<_> = self.violations.iter().map(violation).collect();
            let problems = allowance.first(&self.problems, MOST_PROBLEMS, "problems with shards");
            json!({
                "kind": "sweep",
                "title": allowance.text(&title),
                "verdict": self.verdict(),
                "headline": headline,
                "isHarmed": harm.is_some(),
                "problems": problems.iter().map(|it| allowance.text(it)).collect::<Vec<_>>(),
                "figures": figures,
                "digest": format!("{:016x}", self.digest),
                "failed": by_check(&self.failed, "failed", allowance),
                "undecided": by_check(&self.undecided, "left undecided", allowance),
                "violations": violations,
                "distributions": self.distributions.describe(),
                "probes": self.probes,
            })
        })
    }
}

/// A run that broke several promises is listed under each, with what that check found.
fn by_check(runs: &[FailedRun], verb: &str, allowance: &mut Allowance) -> Vec<Value> {
    let mut groups: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for run in runs {
        let findings = run.findings().map(|(check, it)| (check.to_owned(), it));
        let otherwise = (run.checks.is_empty()).then(|| (run.heading(), &*run.summary));
        for (heading, summary) in findings.chain(otherwise) {
            groups.entry(heading).or_default().push((run, summary));
        }
    }
    let group = |(check, runs): (String, Vec<(&FailedRun, &str)>)| {
        let shown = allowance.first(
            &runs,
            MOST_RUNS_PER_CHECK,
            &format!("runs that {verb} {check}"),
        );
        let run = |(run, summary): &(&FailedRun, &str)| {
            json!({
                "scenario": allowance.text(&run.scenario),
                "seed": run.seed.to_string(),
                "checks": run.checks,
                "summary": allowance.text(summary),
                "replay": allowance.text(&run.replay),
            })
        };
        json!({
            "check": check,
            "count": runs.len(),
            "runs": shown.iter().map(run).collect::<Vec<_>>(),
            "shrink": allowance.text(&runs[0].0.shrink),
        })
    };
    groups.into_iter().map(group).collect()
}
