//! Turns what a run recorded into its checks, verdict and figures.

use std::hash::{Hash, Hasher};

use caplab_history::{Check, Finding};
use caplab_report::{FORMAT, Metrics, Record, seconds};
use caplab_sim::Trace;
use rustc_hash::FxHasher;
use serde_json::Value;

use crate::{CheckResult, Doubt, Evidence, FaultResult, Invariant, RunResult, Scenario, Verdict};

/// With `demonstrating`, the run fails unless it violates what its scenario demonstrates.
pub(super) fn result(
    scenario: &Scenario,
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
        mail: trace.mail,
    };
    let mut skipped = record.skipped.clone().unwrap_or_default();
    let check = |invariant: Invariant| {
        let mut finding = finding(&invariant, record, trace, &evidence);
        let mut is_promised = scenario.promises.contains(&invariant.check);
        if let Some(reason) = beyond_programs(scenario, &invariant, record)
            && !finding.is_violated()
        {
            (finding, is_promised) = (Finding::Unknown(reason.to_owned()), false);
            skipped.push(invariant.check.to_string());
        }
        CheckResult::new(invariant.check, invariant.demand, is_promised, finding)
    };
    let checks: Vec<_> = scenario.invariants().into_iter().map(check).collect();
    let refusal = trace.halt.as_ref().filter(|_| trace.is_refused);
    let shown = |name: &Check| checks.iter().any(|it| it.name == *name && it.is_violated());
    let undemonstrated: Vec<_> = (scenario.demonstrates.iter().copied())
        .filter(|it| demonstrating && refusal.is_none() && !shown(it))
        .collect();
    let promised = checks.iter().filter(|it| it.promised);
    let undecided = promised.clone().filter(|it| it.reason.is_some());
    let mut unreached = scenario.reaches.clone();
    unreached.retain(|it| !trace.probes.contains_key(it.as_str()));
    let doubt = if refusal.is_some() {
        Some(Doubt::Refused)
    } else if metrics.tally.ops.ok == 0 {
        Some(Doubt::NothingServed)
    } else if undecided.count() > 0 {
        Some(Doubt::UndecidedCheck)
    } else if !unreached.is_empty() {
        Some(Doubt::Unreached)
    } else {
        let none_struck = record.episodes.iter().all(|it| it.strike.is_none());
        (scenario.is_about_faults && none_struck).then_some(Doubt::NoFaultStruck)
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
    let measures = scenario.system.workload.measures(&evidence).into_iter();
    let measures = measures.chain(regional_medians(metrics));
    RunResult {
        format: FORMAT,
        scenario: scenario.name.clone(),
        seed: scenario.seed,
        hosts: scenario.hosts,
        clients: scenario.clients,
        duration_s: scenario.duration.as_secs_f64(),
        verdict,
        doubt: doubt.filter(|_| verdict == Verdict::Unknown),
        refusal: refusal.map(|it| it.summary.clone()),
        digest: format!("{:016x}", digest.finish()),
        checks,
        undemonstrated,
        unreached,
        real: record.skipped.is_some(),
        skipped,
        ops: metrics.tally.ops,
        availability: metrics.tally.availability(),
        latency_ms: metrics.latency,
        failovers_ms: metrics.failovers_ms(),
        faults: record
            .episodes
            .iter()
            .map(|it| FaultResult::new(it, &topology))
            .collect(),
        varied: match record.skipped {
            None => scenario.system.varied(),
            Some(_) => Vec::new(),
        },
        messages: trace.message_count,
        simulated_s: seconds(trace.end),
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

/// The median latency of each region's clients, if there are regions.
fn regional_medians(metrics: &Metrics) -> Option<(&'static str, Value)> {
    let latencies = &metrics.regional_latencies;
    let medians = latencies.iter().map(|(name, it)| (name, it.p50));
    (!latencies.is_empty()).then(|| ("median_by_region_ms", Value::from_iter(medians)))
}

/// Why the scenario's programs do not tell enough for `invariant`, if they do not.
fn beyond_programs(
    scenario: &Scenario,
    invariant: &Invariant,
    record: &Record,
) -> Option<&'static str> {
    if invariant.check == Check::SingleLeader && record.lacks_epochs {
        return Some("a program tells no epochs");
    }
    (scenario.system.has_programs() && invariant.needs_simulation())
        .then_some("a program does not tell its state")
}

fn finding(
    invariant: &Invariant,
    record: &Record,
    trace: &Trace,
    evidence: &Evidence<'_>,
) -> Finding {
    if trace.is_refused {
        return Finding::Unknown("a program could not be run".to_owned());
    }
    if record.skipped.is_some() && invariant.needs_simulation() {
        return Finding::Unknown("it cannot be made on real processes".to_owned());
    }
    match invariant.finding(record, trace, evidence) {
        Finding::Held if trace.halt.is_some() => Finding::Unknown("the run ended early".to_owned()),
        finding => finding,
    }
}
