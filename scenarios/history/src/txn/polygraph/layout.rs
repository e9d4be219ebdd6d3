//! Turns the dependencies into a graph of states, in which a model's forbidden cycles are easy to
//! see. A node has one state or two, which are called its sides.

use super::dag::Dag;
use crate::txn::graph::Graph;
use crate::txn::picture::Relation;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// One state, so that every cycle is forbidden.
    Serial,
    /// A transaction's start and its commit. An `rw` leads from a start to a commit, and the other
    /// edges from a commit to a start, so no cycle has two `rw` in a row.
    Snapshot,
    /// Two copies of the graph, with each `rw` leading from the first to the second. A path from a
    /// transaction to its own copy is a G-single.
    Layered,
}

/// The side that an arc or a path leaves, and the side that it enters.
type Sides = &'static [(usize, usize)];

impl Layout {
    fn width(self) -> usize {
        if self == Self::Serial { 1 } else { 2 }
    }

    pub(super) fn state(self, node: usize, side: usize) -> usize {
        node * self.width() + side
    }

    pub(super) fn node(self, state: usize) -> usize {
        state / self.width()
    }

    /// The state whose place orders the writes of a transaction.
    pub(super) fn commit(self, node: usize) -> usize {
        self.state(node, usize::from(self == Self::Snapshot))
    }

    /// The arcs of an edge. One without a relation leaves a junction.
    pub(super) fn arcs(self, relation: Option<Relation>) -> Sides {
        match (self, relation) {
            (Self::Serial, _) => &[(0, 0)],
            (_, Some(Relation::Rw)) => &[(0, 1)],
            (Self::Snapshot, Some(_)) => &[(1, 0)],
            _ => &[(0, 0), (1, 1)],
        }
    }

    /// The paths from the end of an edge back to its beginning that make a forbidden cycle with it.
    pub(super) fn ways_back(self, relation: Relation) -> Sides {
        match (self, relation) {
            (Self::Serial, _) | (Self::Layered, Relation::Rw) => &[(0, 0)],
            (Self::Snapshot, Relation::Rw) => &[(1, 0)],
            (Self::Snapshot, _) => &[(0, 1)],
            (Self::Layered, _) => &[(0, 0), (0, 1)],
        }
    }

    /// The first `edges` of `graph`, sorted as nearly as they allow in the order of completion.
    pub(super) fn dag(self, graph: &Graph, edges: usize) -> Option<Dag> {
        let (table, mut dag) = (graph.table, Dag::new(graph.nodes * self.width()));
        if self == Self::Snapshot {
            for id in 0..table.transactions.len() {
                dag.push(self.state(id, 0), self.commit(id), None);
            }
        }
        for (id, edge) in graph.edges[..edges].iter().enumerate() {
            for &(out, into) in self.arcs(edge.relation) {
                let from = self.state(edge.from as usize, out);
                dag.push(from, self.state(edge.to as usize, into), Some(id));
            }
        }
        let completed = table.events.iter().filter(|it| it.1 == crate::Kind::Ok);
        dag.sort(completed.flat_map(|it| self.state(it.0, 0)..self.state(it.0 + 1, 0)))
    }
}
