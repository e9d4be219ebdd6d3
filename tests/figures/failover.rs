//! Failover times, from the faults of the history and the roles of the report.

use crate::cluster::{Place, changes, halts, in_force, reach};
use crate::history::{Fault, History, NEVER, Nanos, PRECISION, Type, nanos};
use crate::outputs::{Report, Settings};

/// The time for which one process led in one epoch.
pub(crate) struct Term {
    pub(crate) leader: String,
    pub(crate) epoch: u64,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
}

/// The terms of all services, in the order in which they began.
pub(crate) fn terms(report: &Report) -> Vec<Term> {
    let mut terms = Vec::new();
    for (place, roles) in report.places.iter().zip(&report.roles) {
        for (position, (time, role, epoch)) in roles.iter().enumerate() {
            if role == "leader" {
                terms.push(Term {
                    leader: place["name"].as_str().unwrap().to_owned(),
                    epoch: *epoch,
                    start: nanos(*time),
                    end: roles.get(position + 1).map_or(NEVER, |it| nanos(it.0)),
                });
            }
        }
    }
    terms.sort_by_key(|it| it.start);
    terms
}

pub(crate) struct Failover {
    /// When the new leader began to serve.
    pub(crate) end: Nanos,
    pub(crate) took: Nanos,
}

/// One for each change of leader in the service that clients use.
pub(crate) fn failovers(report: &Report, history: &History, settings: &Settings) -> Vec<Failover> {
    let mut terms = terms(report);
    terms.retain(|it| Place::named(&it.leader).service == settings.service());
    let failover = |pair: &[Term]| {
        let (old, end) = (&pair[0], pair[1].start);
        let start = disabled_at(old, end, &report.services, history, settings)
            .or((old.end < end).then_some(old.end))
            .or_else(|| {
                latest_fault_on(old, end, &history.faults)
                    .map(|it| it.max(last_answer(old, end, history)))
            })
            // A leader that hands over with no fault on it leaves no gap.
            .unwrap_or(end);
        let took = end - start.max(old.start);
        Failover { end, took }
    };
    terms.windows(2).map(failover).collect()
}

/// When a fault last disabled the leader of `term`, unless it served again before `succeeded`.
fn disabled_at(
    term: &Term,
    succeeded: Nanos,
    services: &[String],
    history: &History,
    settings: &Settings,
) -> Option<Nanos> {
    let leader = Place::named(&term.leader);
    let is_disabled = |time| {
        let faults = in_force(&history.faults, time);
        let is_isolated = |service: &String| {
            let reached = reach(leader, service, settings.hosts, &faults);
            reached == 0 || (service == leader.service && 2 * reached <= settings.hosts)
        };
        let is_down = |it: &&Fault| {
            let restarts = matches!(it.kind.as_str(), "stop" | "foreign-disk");
            halts(it, leader) || (restarts && leader.is_among(&it.near))
        };
        faults.iter().any(is_down) || services.iter().any(is_isolated)
    };
    let moments = changes(&history.faults);
    let leading = term.start..=term.end.min(succeeded) + PRECISION;
    let start = (moments.iter().copied())
        .rfind(|it| leading.contains(it) && is_disabled(*it) && !is_disabled(it - 1))
        .or(is_disabled(term.start).then_some(term.start))?;
    let healed = (moments.iter().copied()).find(|it| *it > start && !is_disabled(*it));
    let again = healed.unwrap_or(NEVER)..term.end.min(succeeded);
    // To answer a backlog on the way down is not to serve again.
    let served_again = history.calls.iter().any(|it| {
        it.outcome == Type::Ok
            && it.node.is_some()
            && again.contains(&it.start)
            && again.contains(&it.end)
    });
    (!served_again).then_some(start)
}

/// When the leader of `term` last acknowledged something before `time`.
fn last_answer(term: &Term, time: Nanos, history: &History) -> Nanos {
    let answers = (history.calls.iter())
        .filter(|it| it.outcome == Type::Ok && it.node.as_ref() == Some(&term.leader));
    answers
        .map(|it| it.end)
        .filter(|it| *it < time)
        .max()
        .unwrap_or(0)
}

/// When the latest fault began that is in force at `time` on the leader of `term` or its links.
fn latest_fault_on(term: &Term, time: Nanos, faults: &[Fault]) -> Option<Nanos> {
    let leader = Place::named(&term.leader);
    (in_force(faults, time).iter())
        .filter(|it| leader.is_hit_by(it))
        .map(|it| it.start)
        .max()
}
