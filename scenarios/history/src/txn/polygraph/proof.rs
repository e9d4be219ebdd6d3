//! Why some choices cannot all hold: they close a cycle, or do so whichever way another is made.

use super::Choice;
use crate::txn::anomaly::Anomaly;
use crate::txn::graph::Link;
use crate::txn::table::Table;

/// A position in [`Proofs`].
pub(super) type ProofId = usize;

pub(super) enum Argument {
    Cycle(Vec<Link>),
    /// Both orders of two transactions, each with what refutes it. The shorter is first.
    Split([(Choice, ProofId); 2]),
}

pub(super) struct Proof {
    /// The choices that it refutes together, sorted. With none, it refutes the history.
    pub(super) assumes: Vec<Choice>,
    pub(super) argument: Argument,
    /// Of its cycles, the one that the fewest models forbid. A model that forbids this one forbids
    /// them all, so it gives the name.
    pub(super) mildest: (Anomaly, ProofId),
    pub(super) is_timed: bool,
    cases: usize,
}

#[derive(Default)]
pub(super) struct Proofs {
    pub(super) all: Vec<Proof>,
    /// How many links and choices they hold.
    pub(super) size: usize,
}

impl Proofs {
    pub(super) fn cycle(&mut self, table: &Table, anomaly: Anomaly, links: Vec<Link>) -> ProofId {
        self.size += links.len();
        self.add(Proof {
            assumes: links.iter().filter_map(|it| it.assumes(table)).collect(),
            mildest: (anomaly, self.all.len()),
            is_timed: links.iter().any(|it| it.is_timed()),
            cases: 1,
            argument: Argument::Cycle(links),
        })
    }

    /// Joins what refutes a choice and what refutes its opposite.
    pub(super) fn split(&mut self, mut cases: [(Choice, ProofId); 2]) -> ProofId {
        cases.sort_by_key(|it| (self.all[it.1].cases, it.0));
        let [first, second] = cases.map(|it| &self.all[it.1]);
        debug_assert!(
            !first.assumes.contains(&cases[1].0) && !second.assumes.contains(&cases[0].0)
        );
        let mut assumes = [&first.assumes[..], &second.assumes].concat();
        assumes.retain(|it| *it != cases[0].0 && *it != cases[1].0);
        self.add(Proof {
            assumes,
            mildest: std::cmp::max_by_key(second.mildest, first.mildest, |it| it.0),
            is_timed: first.is_timed || second.is_timed,
            cases: first.cases.saturating_add(second.cases),
            argument: Argument::Split(cases),
        })
    }

    fn add(&mut self, mut proof: Proof) -> ProofId {
        proof.assumes.sort_unstable();
        proof.assumes.dedup();
        self.size += 1 + proof.assumes.len() / 2;
        self.all.push(proof);
        self.all.len() - 1
    }
}
