//! The store's invariants. They share one view of the disks, so each report is judged once by all.

use std::cell::RefMut;

use caplab_core::{Change, Invariant};
use caplab_store::Report;

use super::{
    commits, facts::Facts, logs::Logs, mastership::Mastership, promises::Promises, terms::Terms,
    voters::Voters,
};

/// Fails with a sentence on what is wrong.
pub(super) type Verdict = Result<(), String>;

/// In the order of [`Audit::verdicts`].
const CHECKS: [(&str, &str); 5] = [
    (
        "store-commits-survive",
        "What is committed has the copies that `store.sync` promises, and no election can lose it",
    ),
    (
        "store-voters-hold",
        "A replica that has a vote holds what it has acknowledged, and its ballot is true",
    ),
    (
        "store-promises-hold",
        "An epoch is promised to one candidate, on disk first, and older masters get no more help",
    ),
    (
        "store-logs-fit",
        "Each log is a master's, and each checkpoint is the state at a committed record of its log",
    ),
    (
        "store-steps-down",
        "A master steps down when it has lost its claim or its slaves, and only with cause",
    ),
];

pub(super) fn invariants(terms: Terms) -> Vec<Invariant> {
    let invariant = |(number, (name, demand)): (usize, (&str, &str))| {
        let judge = move |change: &Change<'_, Report>| {
            let mut audit = Audit::of(change, terms);
            audit.see(change);
            audit.verdicts[number].clone()
        };
        Invariant::of_state(name, judge).demands(demand)
    };
    CHECKS.into_iter().enumerate().map(invariant).collect()
}

pub(super) struct Audit {
    pub(super) facts: Facts,
    voters: Voters,
    promises: Promises,
    logs: Logs,
    mastership: Mastership,
    /// The number of the last report, and what the checks made of it.
    seen: Option<u64>,
    verdicts: [Verdict; CHECKS.len()],
}

impl Audit {
    /// That of the run in which `change` was reported.
    pub(super) fn of<'a, S>(change: &'a Change<'_, S>, terms: Terms) -> RefMut<'a, Self> {
        change.shared(|| Self {
            facts: Facts::new(terms, change.topology(), change.place()),
            voters: Voters::new(terms.hosts),
            promises: Promises::new(terms.hosts),
            logs: Logs::new(terms.hosts),
            mastership: Mastership::new(terms.hosts),
            seen: None,
            verdicts: CHECKS.map(|_| Ok(())),
        })
    }

    fn see(&mut self, change: &Change<'_, Report>) {
        if self.seen.replace(change.number()) == Some(change.number()) {
            return;
        }
        let (facts, host, report) = (&mut self.facts, change.host - 1, change.now);
        facts.note(change);
        self.verdicts = match facts.is_beyond_tolerance {
            true => CHECKS.map(|_| Ok(())),
            false => [
                commits::judge(facts, host, report),
                self.voters.judge(facts, change),
                self.promises.judge(facts, host, report),
                self.logs.judge(facts, host, report),
                self.mastership.judge(facts, change),
            ],
        };
    }
}
