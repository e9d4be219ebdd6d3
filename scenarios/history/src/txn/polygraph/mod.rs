//! Searches for an order of versions that has no forbidden cycle, where reads do not show one.
//!
//! Of two transactions that wrote a key, one was first. The other then follows it, and follows
//! whoever read its version. A graph with such open choices is a polygraph, as in Cobra and PolySI.
//!
//! The first guess is a topological order that keeps close to the order of completion. Only pairs
//! for which it does not work are looked at. If one order of a pair closes a forbidden cycle, the
//! other is forced. If neither does, one is tried, and taken back if it leads to a dead end.

mod cases;
mod dag;
mod guess;
mod layout;
mod proof;
mod search;
mod versions;

use self::{layout::Layout, proof::ProofId, search::Search, versions::Versions};
use super::analysis::Analysis;
use super::anomaly::Anomaly;
use super::consistency::Isolation;
use super::graph::Graph;
use super::table::{StepId, TransactionId};
use crate::Witness;

/// How many steps a search may take, and how many more for each micro-operation.
const STEPS: (usize, usize) = (20_000_000, 200);

/// That the first transaction wrote before the second.
type Choice = (TransactionId, TransactionId);

/// Why a search ended without an order.
enum Stop {
    Refuted(ProofId),
    OutOfSteps,
}

pub(super) enum Outcome {
    Ordered,
    /// Every order has a forbidden cycle.
    Refuted(Anomaly, Witness),
    /// The search reached its limit.
    Open,
}

/// Orders the writes that are `is_open`. `graph` has what is known, and no forbidden cycle.
pub(super) fn search(
    analysis: &Analysis,
    mut graph: Graph,
    is_open: impl Fn(StepId) -> bool,
) -> Outcome {
    let (versions, known) = (Versions::new(analysis, is_open), graph.edges.len());
    let limit = STEPS.0 + STEPS.1 * analysis.table.steps.len();
    let mut attempt = |layout: Layout| {
        let dag = layout.dag(&graph, known)?;
        let mut search = Search::new(&versions, &mut graph, (layout, dag), limit);
        Some((search.run(), search.proofs.all))
    };
    // An order that suits a stronger model suits this one too, and may be easier to find.
    let is_ordered = |attempt| matches!(attempt, Some((Ok(()), _)));
    let layout = match analysis.model.isolation() {
        Isolation::ConsistentView if is_ordered(attempt(Layout::Snapshot)) => {
            return Outcome::Ordered;
        }
        Isolation::ConsistentView => Layout::Layered,
        Isolation::Snapshot => Layout::Snapshot,
        _ => Layout::Serial,
    };
    match attempt(layout) {
        Some((Ok(()), _)) => Outcome::Ordered,
        Some((Err(Stop::Refuted(root)), proofs)) => Outcome::Refuted(
            proofs[root].mildest.0,
            cases::witness(analysis, &proofs, root),
        ),
        _ if layout != Layout::Serial && is_ordered(attempt(Layout::Serial)) => Outcome::Ordered,
        _ => Outcome::Open,
    }
}
