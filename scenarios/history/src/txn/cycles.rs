//! Finds cycles of the shapes that a model forbids.
//!
//! A search walks over states: a node, and one bit that remembers an anti-dependency. With that
//! bit, strongly connected components tell in linear time whether there is a G0, a G1c, a cycle
//! with no two anti-dependencies in a row, or any cycle at all. Only G-single takes a search from
//! each transaction, so that search has a limit. Where it stops early, a model that also forbids
//! G-nonadjacent gets the same verdict under that name.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::anomaly::Anomaly;
use super::components::Components;
use super::consistency::{Consistency, Order};
use super::graph::{Edge, Graph, Link};
use super::picture::Relation;

/// How many edges may be followed to find a sharper name or a shorter cycle, beyond one for each
/// edge of the graph.
const NAMING_STEPS: usize = 200_000;
/// How many times more are allowed where the verdict depends on it.
const DECIDING_FACTOR: usize = 100;

/// Twice a node's number, and one more if the bit is set.
type State = usize;

#[derive(Clone, Copy)]
struct Shape {
    anomaly: Anomaly,
    allows_timed: bool,
}

impl Shape {
    /// Where `edge` leads from `state`, if a cycle of this shape may take it there.
    fn follow(self, state: State, edge: Edge) -> Option<State> {
        let (bit, is_anti) = (state % 2 == 1, edge.relation == Some(Relation::Rw));
        let (is_allowed, bit) = match (edge.relation, self.anomaly) {
            (None, _) => (true, bit),
            (Some(relation), Anomaly::G0) => (!is_anti && relation != Relation::Wr, false),
            (_, Anomaly::G1c) => (!is_anti, false),
            // It begins with its only anti-dependency.
            (_, Anomaly::GSingle) => (is_anti != bit, true),
            (_, Anomaly::GNonadjacent) => (!(is_anti && bit), is_anti),
            _ => (true, false),
        };
        (is_allowed && (self.allows_timed || !edge.is_timed))
            .then_some(2 * edge.to as usize + usize::from(bit))
    }
}

struct Search<'a> {
    graph: &'a Graph<'a>,
    /// The graph's edges by the node that they leave, and where those of each node begin.
    edges: Vec<Edge>,
    starts: Vec<usize>,
    /// The nodes that may be on a cycle of a kind that has not been found yet.
    is_suspect: Vec<bool>,
}

/// Some forbidden cycles, and whether there are none if none was found.
pub(super) fn find(graph: &Graph, model: Consistency) -> (Vec<(Anomaly, Vec<Link>)>, bool) {
    let forbids = |anomaly: Anomaly| anomaly.is_forbidden_at(model.isolation());
    let mut search = Search::new(graph);
    let (mut cycles, mut is_exhaustive) = (Vec::new(), true);
    if !search.is_suspect.contains(&true) {
        return (cycles, is_exhaustive);
    }
    let steps = NAMING_STEPS + graph.edges.len();
    let passes = if model.order() == Order::None { 1 } else { 2 };
    for allows_timed in [false, true].into_iter().take(passes) {
        let shape = |anomaly| Shape {
            anomaly,
            allows_timed,
        };
        let mut without_anti = Vec::new();
        for anomaly in [
            Anomaly::G0,
            Anomaly::G1c,
            Anomaly::GNonadjacent,
            Anomaly::G2Item,
        ] {
            let wants_single = anomaly == Anomaly::GNonadjacent && forbids(Anomaly::GSingle);
            if !forbids(anomaly) && !wants_single {
                break;
            }
            let Components { of, is_on_cycle } = search.components(shape(anomaly));
            let is_involved = |state: State| is_on_cycle[state] || is_on_cycle[state ^ 1];
            let mut cycle = None;
            if wants_single {
                // The way back has no anti-dependency, so its components can only descend.
                let may_return = |start: State, state: State| {
                    is_involved(state) && without_anti[state & !1] >= without_anti[start]
                };
                let mut steps = steps * if forbids(anomaly) { 1 } else { DECIDING_FACTOR };
                cycle = search.short(
                    shape(Anomaly::GSingle),
                    &is_on_cycle,
                    may_return,
                    &mut steps,
                );
                is_exhaustive &= forbids(anomaly) || steps > 0;
            }
            if cycle.is_none() && forbids(anomaly) {
                let may_return = |start: State, state: State| of[start] == of[state];
                cycle = search.short(shape(anomaly), &is_on_cycle, may_return, &mut { steps });
            }
            if let Some(links) = cycle.map(without_loops) {
                cycles.push((classify(graph, &links), links));
                // Their other cycles are mostly the same flaw under a vaguer name.
                for (node, is_suspect) in search.is_suspect.iter_mut().enumerate() {
                    *is_suspect &= graph.is_junction(node) || !is_involved(2 * node);
                }
            }
            without_anti = of;
        }
    }
    (cycles, is_exhaustive)
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph<'a>) -> Self {
        let mut starts = vec![0; graph.nodes + 1];
        graph
            .edges
            .iter()
            .for_each(|it| starts[it.from as usize] += 1);
        (0..graph.nodes).for_each(|node| starts[node + 1] += starts[node]);
        let mut edges = graph.edges.clone();
        for edge in graph.edges.iter().rev() {
            starts[edge.from as usize] -= 1;
            edges[starts[edge.from as usize]] = *edge;
        }
        let mut search = Self {
            graph,
            edges,
            starts,
            is_suspect: vec![true; graph.nodes],
        };
        let any = search.components(Shape {
            anomaly: Anomaly::G2Item,
            allows_timed: true,
        });
        search.is_suspect = any.is_on_cycle.into_iter().step_by(2).collect();
        search
    }

    fn edges(&self, state: State) -> &[Edge] {
        &self.edges[self.starts[state / 2]..self.starts[state / 2 + 1]]
    }

    fn components(&self, shape: Shape) -> Components {
        // The latest first, so that the numbers of components follow time, backwards.
        let transactions = (0..self.graph.table.transactions.len()).rev();
        let roots = transactions.filter(|it| self.is_suspect[*it]);
        Components::new(2 * self.graph.nodes, roots.map(|it| 2 * it), |state| {
            let next = self
                .edges(state)
                .iter()
                .filter_map(move |it| shape.follow(state, *it));
            next.filter(|it| self.is_suspect[it / 2])
        })
    }

    /// The shortest cycle through any of the `candidates` that there are `steps` to try. The first
    /// is tried in full. `may_return` is false of a start and a state that cannot lead back to it.
    fn short(
        &self,
        shape: Shape,
        candidates: &[bool],
        may_return: impl Fn(State, State) -> bool,
        steps: &mut usize,
    ) -> Option<Vec<Link>> {
        let mut best: Option<Vec<Link>> = None;
        let starts = (0..self.graph.table.transactions.len()).map(|it| 2 * it);
        for start in starts.filter(|it| candidates[*it]) {
            let longest = best.as_ref().map_or(usize::MAX, |it| it.len() - 1);
            if *steps == 0 || longest < 2 {
                break;
            }
            let may_return = |state| may_return(start, state);
            if let Some(path) = self.shortest_from(start, shape, longest, may_return, steps) {
                best = Some(self.graph.links(&path));
                *steps = NAMING_STEPS.min(*steps);
            }
        }
        best
    }

    /// Searches breadth first for a cycle of at most `longest` transactions.
    fn shortest_from(
        &self,
        start: State,
        shape: Shape,
        longest: usize,
        may_return: impl Fn(State) -> bool,
        steps: &mut usize,
    ) -> Option<Vec<Edge>> {
        let goal = start + usize::from(shape.anomaly == Anomaly::GSingle);
        let mut came_by = FxHashMap::<State, (State, Edge)>::default();
        let mut queue = VecDeque::from([(start, 1)]);
        while let Some((state, length)) = queue.pop_front() {
            *steps = steps.saturating_sub(self.edges(state).len());
            for &edge in self.edges(state) {
                let Some(next) = shape.follow(state, edge) else {
                    continue;
                };
                if next == goal {
                    let back = std::iter::successors(Some((state, edge)), |it| {
                        came_by.get(&it.0).copied()
                    });
                    let mut path: Vec<_> = back.map(|it| it.1).collect();
                    path.reverse();
                    return Some(path);
                }
                if !may_return(next) || came_by.contains_key(&next) {
                    continue;
                }
                if self.graph.is_junction(next / 2) {
                    queue.push_front((next, length));
                } else if length < longest {
                    queue.push_back((next, length + 1));
                } else {
                    continue;
                }
                came_by.insert(next, (state, edge));
            }
        }
        None
    }
}

fn has_adjacent_anti_dependencies(cycle: &[Link]) -> bool {
    let is_anti = |at: usize| cycle[at % cycle.len()].relation == Relation::Rw;
    (0..cycle.len()).any(|at| is_anti(at) && is_anti(at + 1))
}

/// A walk for G-nonadjacent may pass a transaction twice, once with each bit. It is then two
/// cycles, of which at least one still has no two anti-dependencies in a row.
pub(super) fn without_loops(walk: Vec<Link>) -> Vec<Link> {
    let (mut cycle, mut places) = (Vec::new(), FxHashMap::default());
    for link in walk {
        if let Some(&place) = places.get(&link.from) {
            let inner: Vec<Link> = cycle.split_off(place);
            if !has_adjacent_anti_dependencies(&inner) {
                return inner;
            }
            inner.iter().for_each(|it| _ = places.remove(&it.from));
        }
        places.insert(link.from, cycle.len());
        cycle.push(link);
    }
    cycle
}

pub(super) fn classify(graph: &Graph, cycle: &[Link]) -> Anomaly {
    let count = |relation| cycle.iter().filter(|it| it.relation == relation).count();
    let key = |link: &Link| link.steps.map(|it| graph.table.steps[it.0].key);
    let is_one_register =
        !graph.table.has_lists && cycle.iter().all(|it| key(it) == key(&cycle[0]));
    match count(Relation::Rw) {
        0 if count(Relation::Wr) > 0 => Anomaly::G1c,
        0 if is_one_register => Anomaly::CyclicVersions,
        0 => Anomaly::G0,
        1 => Anomaly::GSingle,
        _ if has_adjacent_anti_dependencies(cycle) => Anomaly::G2Item,
        _ => Anomaly::GNonadjacent,
    }
}
