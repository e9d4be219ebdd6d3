//! A sweep.

use std::{collections::BTreeMap, fmt};

use super::{capitalised, count, counted, listed, percent, printable, verdict::NOT_PROMISED};
use crate::{FailedRun, SweepResult, Verdict};

/// How many seeds are listed for one kind of failure.
const LISTED_SEEDS: usize = 12;

impl fmt::Display for SweepResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(harm) = self.tolerated_harm() {
            writeln!(out, "{}.\n", capitalised(&harm))?;
        }
        if let Some(first) = self.failed.first() {
            writeln!(
                out,
                "First failure: {}, seed {}",
                printable(&first.scenario),
                first.seed
            )?;
            writeln!(out, "{}", first.account.as_deref().unwrap_or_default())?;
        }
        groups(out, "Failed", &self.failed)?;
        groups(out, "Undecided", &self.undecided)?;
        if !self.probes.is_empty() {
            writeln!(out, "Rare paths")?;
            for (probe, times) in &self.probes {
                let times = if *times == 0 {
                    "never".to_owned()
                } else {
                    count(*times)
                };
                writeln!(out, "  {probe:<44}{times:>12}")?;
            }
            writeln!(out)?;
        }
        if !self.violations.is_empty() {
            let each = self.violations.iter().map(|(check, runs)| {
                format!("{} in {}", printable(check.name()), counted(*runs, "run"))
            });
            writeln!(
                out,
                "Violations    {}, promised or not",
                each.collect::<Vec<_>>().join(", ")
            )?;
        }
        if let Some(faults) = self.faults {
            let [planned, struck] = [faults.planned, faults.struck].map(count);
            write!(out, "Faults        {planned} planned, {struck} struck")?;
            if self.unstruck > 0 {
                write!(out, ", none in {}", counted(self.unstruck, "run"))?;
            }
            writeln!(out)?;
        }
        let available = percent(self.ops.share_ok().unwrap_or(0.0));
        writeln!(
            out,
            "Operations    {}, {available} ok",
            count(self.ops.total())
        )?;
        let [simulated, messages] = [self.simulated_s as u64, self.messages].map(count);
        writeln!(
            out,
            "Simulated     {simulated} s and {messages} messages, in {:.1} s",
            self.wall_s
        )?;
        writeln!(out, "Digest        {:016x}", self.digest)?;
        if let Some(shard) = self.shard {
            writeln!(out, "Shard         {shard}")?;
        }
        for problem in &self.problems {
            writeln!(out, "Problem       {problem}")?;
        }
        let problems = match self.problems.len() as u64 {
            0 => String::new(),
            number => format!(", {} with the shards", counted(number, "problem")),
        };
        let [runs, failed, unknown] =
            [self.runs, self.failed.len() as u64, self.unknown].map(count);
        writeln!(
            out,
            "\n{}: {runs} runs, {failed} failed, {unknown} undecided{problems}",
            self.verdict()
        )?;
        if let Some(first) = self.failed.first() {
            writeln!(out, "Replay: {}", printable(&first.replay))?;
            if first.repeats() {
                writeln!(out, "Shrink: {}", printable(&first.shrink))?;
            }
        }
        Ok(())
    }
}

impl SweepResult {
    /// Of a pass, the violations that were not promised against, if there were any.
    pub(crate) fn tolerated_harm(&self) -> Option<String> {
        let each = (self.violations.iter())
            .map(|(check, runs)| format!("{} violated {check}", counted(*runs, "run")));
        (self.verdict() == Verdict::Pass && !self.violations.is_empty())
            .then(|| format!("{}. {NOT_PROMISED}", listed(each)))
    }
}

/// Lists `runs` by scenario and checks, with the first of each as an example.
fn groups(out: &mut fmt::Formatter<'_>, title: &str, runs: &[FailedRun]) -> fmt::Result {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in runs {
        groups
            .entry((&run.scenario, run.heading()))
            .or_default()
            .push(run);
    }
    for ((scenario, heading), runs) in groups {
        let seeds: Vec<_> = runs
            .iter()
            .take(LISTED_SEEDS)
            .map(|it| it.seed.to_string())
            .collect();
        write!(
            out,
            "{title}: {} [{}], {} {}",
            printable(scenario),
            printable(&heading),
            if runs.len() == 1 { "seed" } else { "seeds" },
            seeds.join(", ")
        )?;
        if runs.len() > LISTED_SEEDS {
            write!(out, " and {} more", runs.len() - LISTED_SEEDS)?;
        }
        let first = runs[0];
        match first.checks.len() {
            0 | 1 => write!(out, "\n  {}", printable(&first.summary))?,
            _ => (first.findings())
                .try_for_each(|(check, it)| write!(out, "\n  {check}: {}", printable(it)))?,
        }
        writeln!(out, "\n  {}\n", printable(&first.replay))?;
    }
    Ok(())
}
