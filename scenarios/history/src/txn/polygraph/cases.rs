//! Tells a refutation case by case, and draws the cycle that gives it its name.

use super::Choice;
use super::proof::{Argument, Proof, ProofId};
use crate::Witness;
use crate::txn::analysis::Analysis;
use crate::txn::consistency::Order;
use crate::txn::explain;
use crate::txn::graph::Link;

/// How many cases get sentences, counting those that only split further.
const MOST_CASES: usize = 10;

struct Case {
    /// Such as `2.1`.
    number: String,
    choice: Choice,
    proof: ProofId,
}

/// The first cases of the proof `root`, and whether those are all.
fn outline(proofs: &[Proof], root: ProofId) -> (Vec<Case>, bool) {
    let (mut told, mut left) = (Vec::new(), Vec::new());
    let (mut prefix, mut proof) = (String::new(), root);
    loop {
        if let Argument::Split(cases) = proofs[proof].argument {
            left.extend([2, 1].map(|it| Case {
                number: format!("{prefix}{it}"),
                choice: cases[it - 1].0,
                proof: cases[it - 1].1,
            }));
        }
        let is_all = left.is_empty();
        let Some(case) = left.pop().filter(|_| told.len() < MOST_CASES) else {
            return (told, is_all);
        };
        (prefix, proof) = (format!("{}.", case.number), case.proof);
        told.push(case);
    }
}

fn links(proof: &Proof) -> &[Link] {
    match &proof.argument {
        Argument::Cycle(links) => links,
        Argument::Split(_) => &[],
    }
}

pub(super) fn witness(analysis: &Analysis, proofs: &[Proof], root: ProofId) -> Witness {
    let (table, model) = (analysis.table, analysis.model);
    let (anomaly, drawn) = proofs[root].mildest;
    let order = match proofs[root].is_timed {
        true => model.order(),
        false => Order::None,
    };
    let (cases, is_all) = outline(proofs, root);
    let operation = |id: usize| table.transactions[id].operation;
    let mut witness = explain::drawn(analysis, anomaly, order, links(&proofs[drawn]));
    for case in &cases {
        witness = witness
            .with([case.choice.0, case.choice.1].map(operation))
            .with(explain::evidence(
                table,
                explain::told(links(&proofs[case.proof])),
            ));
    }
    let name = |id| witness.name(operation(id).start()).unwrap_or_default();
    let mut text = "The reads do not show which of some transactions wrote first, but every order has a \
        forbidden cycle. Two transactions must write all their keys in the same order, or that is a G0."
        .to_owned();
    for case in &cases {
        let (first, second) = (name(case.choice.0), name(case.choice.1));
        text += &format!(" Case {}: if {first} wrote before {second}, ", case.number);
        let proof = &proofs[case.proof];
        text += &match &proof.argument {
            Argument::Split(_) => "there are two cases.".to_owned(),
            Argument::Cycle(links) => format!(
                "there is a {}. {}",
                proof.mildest.0.words().0,
                explain::sentences(table, model, links, name)
            ),
        };
    }
    if !is_all {
        text += " The other cases end in forbidden cycles too.";
    }
    witness.summary += &text;
    witness
}
