//! One run.

use std::fmt::{self, Write};

use caplab_faults::Effect;
use caplab_history::Check;

use super::{count, percent, printable, time};
use crate::{CheckResult, FaultResult, Run, RunResult, Verdict};

/// How many faults are listed before the rest are only counted.
const LISTED_FAULTS: usize = 60;

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Pass => "PASS",
            Self::Unknown => "UNKNOWN",
            Self::Fail => "FAIL",
        })
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scenario, result) = (&self.scenario, &self.result);
        writeln!(out, "{}, seed {}", printable(&result.scenario), result.seed)?;
        if !scenario.description.is_empty() {
            writeln!(out, "{}", printable(&scenario.description))?;
        }
        write!(out, "\n{}", faults(result))?;
        write!(out, "\n{}", self.timeline())?;
        writeln!(out, "\nChecks")?;
        for check in &result.checks {
            let standing = match check.promised {
                true => "",
                false if scenario.demonstrates.contains(&check.name) && check.is_violated() => {
                    "as this scenario demonstrates"
                }
                false => "not promised",
            };
            let found = if check.promised && check.is_violated() {
                "VIOLATED"
            } else {
                check.result
            };
            writeln!(
                out,
                "{}",
                format!("  {:<18}{found:<10}{standing}", check.name).trim_end()
            )?;
        }
        for check in &result.checks {
            out.write_str(&explanation(check))?;
        }
        writeln!(out)?;
        figures(out, result)?;
        if !result.skipped.is_empty() {
            writeln!(
                out,
                "Left out      {}: not possible on real processes",
                result.skipped.join(", ")
            )?;
        }
        writeln!(out, "\n{}: {}", result.verdict, result.headline())?;
        let verb = if result.real { "Simulate" } else { "Replay" };
        writeln!(
            out,
            "{verb}: {}",
            printable(&scenario.command("run", result.seed))
        )
    }
}

impl RunResult {
    /// Why the verdict is what it is, in one clause.
    pub(crate) fn headline(&self) -> String {
        let names = |checks: &mut dyn Iterator<Item = Check>| {
            checks.map(Check::name).collect::<Vec<_>>().join(", ")
        };
        let broken = names(&mut self.broken_promises().map(|it| it.name));
        let undecided = self
            .checks
            .iter()
            .filter(|it| it.promised && it.reason.is_some());
        match self.verdict {
            Verdict::Pass => "every promise held".to_owned(),
            Verdict::Fail if broken.is_empty() => {
                let missing = names(&mut self.undemonstrated.iter().copied());
                format!("the scenario demonstrates a violation of {missing}, but there was none")
            }
            Verdict::Fail => format!("violated {broken}"),
            Verdict::Unknown if self.ops.ok == 0 => {
                "no operation succeeded, so the run shows nothing".to_owned()
            }
            Verdict::Unknown => format!(
                "could not decide {}",
                names(&mut undecided.map(|it| it.name))
            ),
        }
    }
}

/// The broken promises with their witnesses, and the faults.
pub(crate) fn account(result: &RunResult) -> String {
    result
        .broken_promises()
        .map(explanation)
        .collect::<String>()
        + "\n"
        + &faults(result)
}

fn explanation(check: &CheckResult) -> String {
    let (name, demand) = (check.name, check.name.description());
    match (&check.witness, &check.reason) {
        (Some(witness), _) => {
            let lines: String = witness
                .to_string()
                .lines()
                .map(|it| format!("  {}\n", printable(it)))
                .collect();
            format!("\n{name} was violated. It demands: {demand}.\n{lines}")
        }
        (None, Some(reason)) if check.promised => format!("\n{name} is undecided: {reason}\n"),
        _ => String::new(),
    }
}

fn figures(out: &mut fmt::Formatter<'_>, result: &RunResult) -> fmt::Result {
    let (ops, shares, latency) = (result.ops, result.availability, result.latency_ms);
    let [ok, failed, unknown] = [ops.ok, ops.failed, ops.unknown].map(count);
    writeln!(
        out,
        "Operations    {ok} ok, {failed} failed, {unknown} unknown"
    )?;
    write!(out, "Availability  {} overall", percent(shares.overall))?;
    let conditions = [
        (shares.during_faults, "during faults"),
        (shares.majority, "on the majority side"),
        (shares.minority, "on the minority side"),
    ];
    for (share, condition) in conditions {
        share.map_or(Ok(()), |it| write!(out, ", {} {condition}", percent(it)))?;
    }
    writeln!(out)?;
    if let [Some(p50), Some(p99), Some(max)] =
        [latency.p50, latency.p99, latency.max].map(|it| it.map(time))
    {
        writeln!(out, "Latency       p50 {p50}, p99 {p99}, max {max}")?;
    }
    let failovers: Vec<_> = result.failovers_ms.iter().copied().map(time).collect();
    writeln!(
        out,
        "Failover      {}",
        if failovers.is_empty() {
            "none".to_owned()
        } else {
            failovers.join(", ")
        }
    )?;
    for (name, value) in &result.measures {
        let fields = value
            .as_object()
            .map(|it| it.iter().map(|(key, value)| format!("{key} {value}")));
        let text = fields.map_or(value.to_string(), |it| it.collect::<Vec<_>>().join(", "));
        let (initial, rest) = name.split_at(name.ceil_char_boundary(1));
        writeln!(
            out,
            "{:<13} {text}",
            initial.to_uppercase() + &rest.replace('_', " ")
        )?;
    }
    let messages = count(result.messages);
    writeln!(
        out,
        "Run           {:.1} s, {messages} messages, digest {}",
        result.simulated_s, result.digest
    )
}

fn faults(result: &RunResult) -> String {
    let mut text = String::from(if result.faults.is_empty() {
        "No faults\n"
    } else {
        "Faults\n"
    });
    let mut faults: Vec<_> = result.faults.iter().collect();
    faults.sort_by(|a, b| {
        a.start_s
            .unwrap_or(f64::MAX)
            .total_cmp(&b.start_s.unwrap_or(f64::MAX))
    });
    for fault in faults.iter().take(LISTED_FAULTS) {
        let when = match (fault.start_s, fault.end_s) {
            (Some(start), Some(end)) if end > start => format!("{start:8.3} to {end:7.3} s"),
            (Some(start), _) => format!("{start:8.3} s"),
            (None, _) => "   never".to_owned(),
        };
        let _ = writeln!(text, "{when:<21}  {fault}");
    }
    if let Some(more @ 1..) = faults.len().checked_sub(LISTED_FAULTS) {
        let _ = writeln!(text, "  and {more} more, which --json lists");
    }
    text
}

/// What the fault did, without its times.
impl fmt::Display for FaultResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fault = &self.fault;
        let aimed_at = fault
            .targets
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        if !self.applied {
            let cause = match (&fault.on, self.start_s) {
                (_, Some(_)) => "there was no such target then".to_owned(),
                (Some(cue), None) => format!("no {cue} came in time"),
                (None, None) => "the run ended first".to_owned(),
            };
            return write!(out, "{} of {aimed_at} did nothing: {cause}", fault.kind());
        }
        let hit = self.hit.join(", ");
        write!(
            out,
            "{}{} of {hit}",
            if fault.effect.is_one_way() {
                "one-way "
            } else {
                ""
            },
            fault.kind()
        )?;
        if aimed_at != hit && aimed_at.contains(':') {
            write!(out, " ({aimed_at})")?;
        }
        if !self.hit_from.is_empty() {
            write!(
                out,
                " {} {}",
                if fault.effect.is_one_way() {
                    "towards"
                } else {
                    "from"
                },
                self.hit_from.join(", ")
            )?;
        }
        match fault.effect {
            Effect::Latency { delay } | Effect::SlowDisk { delay } => {
                write!(out, ", by {}", humantime::format_duration(delay))?
            }
            Effect::PacketLoss { share } => write!(out, ", {:.0}%", share * 100.0)?,
            Effect::ClockSkew { offset, drift: 0.0 } => write!(out, ", by {offset}")?,
            Effect::ClockSkew { offset, drift } => {
                write!(out, ", by {offset} and {:+.0}% in speed", drift * 100.0)?
            }
            Effect::DescriptorLimit { spare } => write!(out, ", with {spare} to spare")?,
            Effect::Partition { .. }
            | Effect::ConnectionReset
            | Effect::Crash
            | Effect::Stop
            | Effect::Pause
            | Effect::PowerLoss
            | Effect::DiskFull
            | Effect::DiskError
            | Effect::DiskWipe
            | Effect::BitRot
            | Effect::FileTruncate
            | Effect::ForeignDisk => {}
        }
        fault
            .on
            .iter()
            .try_for_each(|cue| write!(out, ", on {cue}"))
    }
}
