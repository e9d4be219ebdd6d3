//! One run.

use std::fmt::{self, Write};

use caplab_faults::Effect;

use super::{capitalised, count, counted, printable};
use crate::{CheckResult, FaultResult, Recording, RunResult, Varied, Verdict};

/// How many faults are listed before the rest are only counted.
const LISTED_FAULTS: usize = 60;

impl fmt::Display for Recording {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (setup, result) = (&self.setup, &self.result);
        writeln!(out, "{}, seed {}", printable(&result.scenario), result.seed)?;
        if result.broken_promises().next().is_some() {
            writeln!(out, "{}", self.cause_lines())?;
        }
        if !setup.description.is_empty() {
            writeln!(out, "{}", printable(&setup.description))?;
        }
        writeln!(
            out,
            "{}, {}, {} over {}",
            counted(result.hosts as u64, "host"),
            counted(result.clients as u64, "client"),
            counted(setup.operations, "operation"),
            humantime::format_duration(setup.duration),
        )?;
        if let (Verdict::Pass, Some(harm)) = (result.verdict, result.tolerated_harm()) {
            write!(out, "\n{}.\n\n{}", capitalised(&harm), self.cause_lines())?;
        }
        write!(out, "\n{}", result.conditions())?;
        write!(out, "\n{}", self.timeline())?;
        writeln!(out, "\nChecks")?;
        let names = result
            .checks
            .iter()
            .map(|it| it.name.name().chars().count());
        let width = names.fold(16, usize::max) + 2;
        for check in &result.checks {
            let standing = match check.promised {
                true => "",
                false if setup.demonstrates.contains(&check.name) && check.is_violated() => {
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
                printable(&format!("  {:<width$}{found:<10}{standing}", check.name)).trim_end()
            )?;
        }
        for check in &result.checks {
            out.write_str(&explanation(check))?;
        }
        writeln!(out)?;
        let figures = result.figure_lines();
        let width = (figures.iter()).fold(13, |width, (name, _)| name.chars().count().max(width));
        for (name, value) in figures {
            writeln!(out, "{name:<width$} {value}")?;
        }
        let messages = count(result.messages);
        writeln!(
            out,
            "{:<width$} {:.1} s, {messages} messages, digest {}",
            "Run", result.simulated_s, result.digest
        )?;
        if !result.skipped.is_empty() {
            let venue = match result.real {
                true => "on real processes",
                false => "with these programs",
            };
            writeln!(
                out,
                "{:<width$} {}: not possible {venue}",
                "Left out",
                result.skipped.join(", ")
            )?;
        }
        writeln!(out, "\n{}: {}", result.verdict, result.headline())?;
        let verb = if result.real { "Simulate" } else { "Replay" };
        writeln!(out, "{verb}: {}", printable(&setup.replay))
    }
}

impl Recording {
    fn cause_lines(&self) -> String {
        let Some(cause) = self.cause() else {
            return String::new();
        };
        let lines = cause.sentences.iter();
        let lines = String::from_iter(lines.map(|it| format!("  {}\n", printable(&it.text))));
        format!(
            "What led to the violation of {}\n{lines}",
            printable(cause.check.name())
        )
    }
}

impl RunResult {
    /// The broken promises with their witnesses, the faults, and the unusual speeds and sizes.
    pub fn account(&self) -> String {
        let explanations: String = self.broken_promises().map(explanation).collect();
        explanations + "\n" + &self.conditions()
    }

    fn conditions(&self) -> String {
        let mut text = faults(self);
        if !self.varied.is_empty() {
            text += "\nUnusual speeds and sizes\n";
        }
        for Varied { key, value, usual } in &self.varied {
            let setting = printable(&format!("{key} = {value}"));
            let _ = writeln!(text, "  {setting:<46} usually {usual}");
        }
        text
    }
}

fn explanation(check: &CheckResult) -> String {
    let name = printable(check.name.name());
    let demand = match check.demand.trim_end_matches('.') {
        "" => String::new(),
        demand => format!(" It demands: {}.", printable(demand)),
    };
    match (&check.witness, &check.reason) {
        (Some(witness), _) => {
            let lines: String = witness
                .to_string()
                .lines()
                .map(|it| format!("  {}\n", printable(it)))
                .collect();
            format!("\n{name} was violated.{demand}\n{lines}")
        }
        (None, Some(reason)) if check.promised => format!("\n{name} is undecided: {reason}\n"),
        _ => String::new(),
    }
}

fn faults(result: &RunResult) -> String {
    let mut text = String::from(if result.faults.is_empty() {
        "No faults\n"
    } else {
        "Faults\n"
    });
    let mut faults: Vec<_> = result.faults.iter().collect();
    faults.sort_by_cached_key(|it| it.start_s.map_or(u64::MAX, |it| (it * 1e6).round() as u64));
    for fault in faults.iter().take(LISTED_FAULTS) {
        let when = match (fault.start_s, fault.end_s) {
            (Some(start), Some(end)) if end > start => format!("{start:8.3} to {end:7.3} s"),
            (Some(start), None) if fault.applied => format!("{start:8.3} to the halt"),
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

impl FaultResult {
    /// Why it did not strike, if it did not.
    pub(super) fn miss(&self) -> Option<String> {
        (!self.applied).then(|| match (&self.fault.on, self.start_s) {
            (_, Some(_)) => "it found nothing that it could hit".to_owned(),
            (Some(cue), None) => format!("no {cue} came in time"),
            (None, None) => "the load ended first".to_owned(),
        })
    }
}

/// What the fault did, without its times.
impl fmt::Display for FaultResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fault = &self.fault;
        let aimed_at = self.aimed_at.join(", ");
        if let Some(cause) = self.miss() {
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
