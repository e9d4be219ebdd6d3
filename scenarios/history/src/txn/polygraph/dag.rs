//! A graph without cycles that keeps a topological order as arcs come and go, by the method of
//! Pearce and Kelly. A search visits only the states that lie between its two ends in that order.

use crate::txn::components::Components;

const NONE: u32 = u32::MAX;
const FORWARD: usize = 0;
const BACKWARD: usize = 1;

#[derive(Clone, Copy)]
struct Arc {
    /// The states that it leaves and enters.
    ends: [u32; 2],
    /// The next older arc that leaves the same state, and that enters the same.
    next: [u32; 2],
    edge: Option<u32>,
}

pub(super) struct Dag {
    arcs: Vec<Arc>,
    /// For each state, the newest arc that leaves it, and that enters it.
    newest: Vec<[u32; 2]>,
    /// Each state's place in the order.
    pub(super) places: Vec<u32>,
    /// For each state, the last search that reached it, and by which arc.
    visits: Vec<(u32, u32)>,
    searches: u32,
    /// How many arcs the searches have looked at.
    pub(super) steps: usize,
}

impl Dag {
    /// It has no order until [`Self::sort`].
    pub(super) fn new(states: usize) -> Self {
        Self {
            arcs: Vec::new(),
            newest: vec![[NONE; 2]; states],
            places: Vec::new(),
            visits: vec![(0, NONE); states],
            searches: 0,
            steps: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.arcs.len()
    }

    /// Adds an arc without regard to the order. `edge` is what a path will call it.
    pub(super) fn push(&mut self, from: usize, to: usize, edge: Option<usize>) {
        let id = self.arcs.len() as u32;
        self.arcs.push(Arc {
            ends: [from as u32, to as u32],
            next: [self.newest[from][FORWARD], self.newest[to][BACKWARD]],
            edge: edge.map(|it| it as u32),
        });
        (self.newest[from][FORWARD], self.newest[to][BACKWARD]) = (id, id);
    }

    /// Takes back all arcs but the oldest `length`. The order stays as it is.
    pub(super) fn truncate(&mut self, length: usize) {
        for arc in self.arcs.drain(length..).rev() {
            for way in [FORWARD, BACKWARD] {
                self.newest[arc.ends[way] as usize][way] = arc.next[way];
            }
        }
    }

    /// Follows `guess`, but puts first whatever leads to a state. Fails if there is a cycle.
    pub(super) fn sort(mut self, guess: impl Iterator<Item = usize>) -> Option<Self> {
        let states = self.newest.len();
        let sorted = Components::new(states, guess.chain(0..states), |state| {
            neighbours(&self.arcs, self.newest[state][BACKWARD], BACKWARD).map(|it| it.1)
        });
        self.places = sorted.of;
        (!sorted.is_on_cycle.contains(&true)).then_some(self)
    }

    /// The states that `start` reaches without passing `goal` in the order, breadth first. It stops
    /// on reaching `goal`.
    fn explore(&mut self, start: usize, goal: usize, way: usize) -> Vec<usize> {
        self.searches += 1;
        let ends = [self.places[start], self.places[goal]];
        let between = ends[way]..=ends[1 - way];
        let (mut reached, mut done) = (vec![start], 0);
        while let Some(&state) = reached.get(done) {
            for (arc, next) in neighbours(&self.arcs, self.newest[state][way], way) {
                self.steps += 1;
                if between.contains(&self.places[next]) && self.visits[next].0 != self.searches {
                    self.visits[next] = (self.searches, arc);
                    reached.push(next);
                    if next == goal {
                        return reached;
                    }
                }
            }
            done += 1;
        }
        reached
    }

    /// The edges of a shortest path between two different states.
    pub(super) fn path(&mut self, from: usize, to: usize) -> Option<Vec<usize>> {
        self.steps += 1;
        if self.places[from] > self.places[to] || self.explore(from, to, FORWARD).pop() != Some(to)
        {
            return None;
        }
        let (mut edges, mut state) = (Vec::new(), to);
        while state != from {
            let arc = self.arcs[self.visits[state].1 as usize];
            edges.extend(arc.edge.map(|it| it as usize));
            state = arc.ends[0] as usize;
        }
        edges.reverse();
        Some(edges)
    }

    /// Adds an arc that closes no cycle, and gives the states that had to move.
    pub(super) fn insert(&mut self, from: usize, to: usize, edge: usize) -> Vec<usize> {
        let mut moved = Vec::new();
        if self.places[from] > self.places[to] {
            for (start, goal, way) in [(from, to, BACKWARD), (to, from, FORWARD)] {
                let mut side = self.explore(start, goal, way);
                side.sort_unstable_by_key(|it| self.places[*it]);
                moved.append(&mut side);
            }
            let mut places = Vec::from_iter(moved.iter().map(|it| self.places[*it]));
            places.sort_unstable();
            for (&state, place) in moved.iter().zip(places) {
                self.places[state] = place;
            }
        }
        self.push(from, to, Some(edge));
        moved
    }
}

/// The arcs of one state from `newest` back, each with the state at its other end.
fn neighbours(arcs: &[Arc], mut newest: u32, way: usize) -> impl Iterator<Item = (u32, usize)> {
    std::iter::from_fn(move || {
        let arc = arcs.get(newest as usize)?;
        let id = std::mem::replace(&mut newest, arc.next[way]);
        Some((id, arc.ends[1 - way] as usize))
    })
}
