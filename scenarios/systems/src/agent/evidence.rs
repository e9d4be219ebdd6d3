//! What the `events` workload reads from a history, beyond the checks of any queue.

use std::collections::BTreeSet;

use caplab_core::Evidence;
use caplab_faults::Kind;
use caplab_history::{Finding, Operation, Witness, queue};
use serde_json::{Value, json};

fn succeeded<'a>(
    evidence: &Evidence<'a>,
    f: &'static str,
) -> impl Iterator<Item = Operation<'a>> + use<'a> {
    evidence
        .history
        .operations()
        .filter(move |it| it.f() == f && it.is_ok())
}

/// The files hold only events, unless a fault could garble what was on a disk.
pub(super) fn no_remnant(evidence: &Evidence<'_>) -> Finding {
    let garbling = [Kind::PowerLoss, Kind::DiskError, Kind::BitRot].map(|it| format!("start-{it}"));
    let is_excused = evidence
        .history
        .events()
        .iter()
        .any(|it| garbling.iter().any(|f| **f == *it.f));
    let witness = succeeded(evidence, "remnant")
        .next()
        .filter(|_| !is_excused)
        .map(|it| {
            let found = it.last_event();
            let summary = format!(
                "A collector's file holds {}, which is no whole event.",
                found.value
            );
            Witness::new(found.time, summary).with([it])
        });
    witness.into()
}

/// Acknowledged events that never came, second deliveries, and copies known by their identity.
pub(super) fn deliveries(evidence: &Evidence<'_>) -> Value {
    let mut deliveries = json!(queue::harm(evidence.history, evidence.finished));
    deliveries["repeated"] = succeeded(evidence, "repeat").count().into();
    deliveries
}

/// What the operator's table showed.
pub(super) fn health(evidence: &Evidence<'_>) -> Value {
    let sightings = |state: &'static str| {
        succeeded(evidence, "status").filter_map(move |it| {
            let (seen, lag) = it.last_event().value.as_pair()?;
            (seen.as_text()? == state).then_some((
                it.key().as_text()?,
                it.last_event().time,
                lag.as_int()?,
            ))
        })
    };
    let names =
        |state| Vec::from_iter(BTreeSet::from_iter(sightings(state).map(|it| it.0))).join(" ");
    json!({
        "stuck": names("stuck"),
        "unreachable": names("unreachable"),
        "first_stuck_s": sightings("stuck").next().map(|it| (it.1 / 1_000) as f64 / 1e6),
        "most_lag": sightings("stuck").map(|it| it.2).max(),
    })
}

#[cfg(test)]
mod tests {
    use caplab_history::{Completion, History};

    use super::*;

    #[test]
    fn only_a_fault_that_garbles_excuses_half_an_event() {
        for (fault, violated) in [("start-crash", true), ("start-power-loss", false)] {
            let mut history = History::new();
            history.nemesis(1, fault, caplab_history::Value::Nil);
            let read = history.invoke(2, 0, "remnant", "events", ());
            history.complete(read, 2, Completion::ok().value("00c0"));
            let evidence = Evidence::new(&history);
            assert_eq!(no_remnant(&evidence).is_violated(), violated);
        }
    }
}
