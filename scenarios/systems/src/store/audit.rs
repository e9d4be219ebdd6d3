//! The store's invariants. They are one panel, since they share a costly view of the disks.

use caplab_core::{Change, Invariant};
use caplab_store::Report;

use super::{
    commits, facts::Facts, logs::Logs, mastership::Mastership, promises::Promises, reads::Reads,
    terms::Terms, voters::Voters,
};

/// Fails with a sentence on what is wrong.
pub(super) type Verdict = Result<(), String>;

/// In the order in which [`Audit::see`] answers.
const CHECKS: [(&str, &str); 6] = [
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
    (
        "reads-confirmed",
        "A master answers a read only after a majority has answered it since the read came",
    ),
];

/// The last is only for an application whose reads are linearizable.
pub(super) fn invariants(terms: Terms) -> [Invariant; CHECKS.len()] {
    let mut audit = None;
    let judge = move |change: &Change<'_, Report>| {
        let verdicts = (audit.get_or_insert_with(|| Audit::new(terms, change))).see(change);
        let seconds = change.time().as_secs_f64();
        verdicts.map(|it| it.map_err(|why| format!("{why}. That was at {seconds:.4} s.")))
    };
    let panel = Invariant::panel(CHECKS.map(|it| it.0), judge);
    std::array::from_fn(|number| panel[number].clone().demands(CHECKS[number].1))
}

#[derive(Clone)]
struct Audit {
    facts: Facts,
    voters: Voters,
    promises: Promises,
    logs: Logs,
    mastership: Mastership,
    reads: Reads,
}

impl Audit {
    fn new(terms: Terms, first: &Change<'_, Report>) -> Self {
        Self {
            facts: Facts::new(terms, first.topology(), first.place()),
            voters: Voters::new(terms.hosts),
            promises: Promises::new(terms.hosts),
            logs: Logs::new(terms.hosts),
            mastership: Mastership::new(terms.hosts),
            reads: Reads::new(terms.hosts),
        }
    }

    fn see(&mut self, change: &Change<'_, Report>) -> [Verdict; CHECKS.len()] {
        let (facts, host, report) = (&mut self.facts, change.host - 1, change.now);
        facts.note(change);
        if facts.is_beyond_tolerance {
            return CHECKS.map(|_| Ok(()));
        }
        [
            commits::judge(facts, host, report),
            self.voters.judge(facts, change),
            self.promises.judge(facts, host, report),
            self.logs.judge(facts, host, report),
            self.mastership.judge(facts, change),
            self.reads.judge(facts, host, report),
        ]
    }
}
