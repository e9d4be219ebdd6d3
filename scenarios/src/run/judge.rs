//! Turns what a run recorded into its checks, verdict and figures.

use std::hash::{Hash, Hasher};

use caplab_history::{Check, Finding, Witness};
use caplab_sim::{Incident, Trace};
use rustc_hash::FxHasher;

use super::conductor::Record;
use crate::{
    CheckResult, Doubt, Evidence, FORMAT, FaultResult, RunResult, Scenario, Verdict,
    metrics::{self, Failover, Metrics},
};

/// With `demonstrating`, the run fails unless it violates what its scenario demonstrates.
pub(super) fn result(
    scenario: &Scenario,
    seed: u64,
    record: &Record,
    trace: &Trace,
    metrics: &Metrics,
    demonstrating: bool,
) -> RunResult {
    let evidence = Evidence {
        history: &record.history,
        finished: record.finished,
        load_end: trace.end.min(scenario.duration.as_nanos() as u64),
        final_phase: record.final_phase.unwrap_or(record.history.events().len()),
    };
    let check = |&name: &Check| {
        CheckResult::new(
            name,
            scenario.promises.contains(&name),
            finding(name, scenario, record, trace, &evidence),
        )
    };
    let checks: Vec<_> = scenario.checks.iter().map(check).collect();
    let shown = |name: &Check| checks.iter().any(|it| it.name == *name && it.is_violated());
    let undemonstrated: Vec<_> = (scenario.demonstrates.iter().copied())
        .filter(|it| demonstrating && !shown(it))
        .collect();
    let promised = checks.iter().filter(|it| it.promised);
    let undecided = promised.clone().filter(|it| it.reason.is_some());
    let is_about_faults = scenario.is_chaos() || !record.episodes.is_empty();
    let doubt = if metrics.tally.ops.ok == 0 {
        Some(Doubt::NothingServed)
    } else if undecided.count() > 0 {
        Some(Doubt::UndecidedCheck)
    } else {
        let none_struck = record.episodes.iter().all(|it| it.strike.is_none());
        (is_about_faults && none_struck).then_some(Doubt::NoFaultStruck)
    };
    let verdict = if promised.clone().any(CheckResult::is_violated) || !undemonstrated.is_empty() {
        Verdict::Fail
    } else if doubt.is_some() {
        Verdict::Unknown
    } else {
        Verdict::Pass
    };
    let mut digest = FxHasher::with_seed(trace.digest as usize);
    record.history.events().hash(&mut digest);
    let topology = scenario.topology();
    let measures = scenario.workload.measures(&evidence).into_iter();
    RunResult {
        format: FORMAT,
        scenario: scenario.name.clone(),
        seed,
        verdict,
        doubt: doubt.filter(|_| verdict == Verdict::Unknown),
        digest: format!("{:016x}", digest.finish()),
        checks,
        undemonstrated,
        real: record.skipped.is_some(),
        skipped: record.skipped.clone().unwrap_or_default(),
        ops: metrics.tally.ops,
        availability: metrics.tally.availability(),
        latency_ms: metrics::latency(&record.samples),
        failovers_ms: metrics
            .failovers
            .iter()
            .map(Failover::milliseconds)
            .collect(),
        faults: record
            .episodes
            .iter()
            .map(|it| FaultResult::new(it, &topology))
            .collect(),
        messages: trace.message_count,
        simulated_s: metrics::seconds(trace.end),
        probes: trace
            .probes
            .iter()
            .map(|(name, count)| ((*name).to_owned(), *count))
            .collect(),
        measures: measures
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
    }
}

fn finding(
    check: Check,
    scenario: &Scenario,
    record: &Record,
    trace: &Trace,
    evidence: &Evidence<'_>,
) -> Finding {
    let witness = |incident: &Option<Incident>| {
        incident
            .as_ref()
            .map(|it| Witness::new(it.time, &it.summary))
    };
    let finding: Finding = match check {
        _ if record.skipped.iter().flatten().any(|it| it == check.name()) => {
            Finding::Unknown("it cannot be made on real processes".to_owned())
        }
        Check::NoPanic => witness(&trace.halt).into(),
        Check::SingleLeader => witness(&trace.second_leader).into(),
        Check::ReplicasAgree => witness(&trace.disagreement)
            .or(record.divergence.clone())
            .into(),
        Check::Recovers => record.stall.clone().into(),
        _ => scenario.workload.judge(check, evidence),
    };
    match finding {
        Finding::Held if trace.halt.is_some() => Finding::Unknown("the run ended early".to_owned()),
        finding => finding,
    }
}
