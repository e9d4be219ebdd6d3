//! Mends the guess, one pair of writers at a time, until it works or every way has failed.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::dag::Dag;
use super::guess::Guess;
use super::layout::Layout;
use super::proof::{ProofId, Proofs};
use super::versions::Versions;
use super::{Choice, Stop};
use crate::txn::anomaly::Anomaly;
use crate::txn::cycles;
use crate::txn::graph::{Graph, Link};
use crate::txn::table::{StepId, TransactionId};

/// How many steps it counts to keep or to file something, so that the limit bounds memory too.
const KEEPING_COST: usize = 16;

/// A choice that is in force.
struct Made {
    choice: Choice,
    /// What refutes its opposite. Without that, it is only being tried.
    reason: Option<ProofId>,
    /// How many arcs there were before it.
    arcs: usize,
}

pub(super) struct Search<'a, 'b> {
    versions: &'a Versions<'a>,
    graph: &'a mut Graph<'b>,
    layout: Layout,
    dag: Dag,
    guess: Guess<'a>,
    /// The choices in force, from the oldest, and the same as a set.
    trail: Vec<Made>,
    chosen: FxHashSet<Choice>,
    pub(super) proofs: Proofs,
    /// The dead ends so far, under each choice that they assume.
    learned: FxHashMap<Choice, Vec<ProofId>>,
    steps: usize,
    limit: usize,
}

fn opposite(choice: Choice) -> Choice {
    (choice.1, choice.0)
}

impl<'a, 'b> Search<'a, 'b> {
    pub(super) fn new(
        versions: &'a Versions<'a>,
        graph: &'a mut Graph<'b>,
        (layout, dag): (Layout, Dag),
        limit: usize,
    ) -> Self {
        let places = (0..versions.table.transactions.len()).map(|it| dag.places[layout.commit(it)]);
        Self {
            guess: Guess::new(versions, places.collect()),
            versions,
            graph,
            layout,
            dag,
            trail: Vec::new(),
            chosen: FxHashSet::default(),
            proofs: Proofs::default(),
            learned: FxHashMap::default(),
            steps: 0,
            limit,
        }
    }

    /// Succeeds if some order of versions has no forbidden cycle.
    pub(super) fn run(&mut self) -> Result<(), Stop> {
        if self.versions.analysis.forbids(Anomaly::FracturedRead) {
            // These models forbid no other cycle with an `rw`, so nothing is left to try.
            return self.avoid_fractures(Anomaly::FracturedRead);
        }
        let unsettled = (self.guess.neighbours()).filter(|it| !self.is_settled(it.0, it.1).0);
        self.guess.unchecked = unsettled.map(|it| it.0).collect();
        if !self.guess.unchecked.is_empty() {
            self.avoid_fractures(Anomaly::GSingle)?;
        }
        // Pairs that can go both ways wait until nothing more is forced.
        let mut waiting = BTreeSet::new();
        loop {
            self.check_limit()?;
            let may_try = self.guess.unchecked.is_empty();
            let next = self.guess.unchecked.pop_first();
            let Some(earlier) = next.or_else(|| waiting.pop_first()) else {
                return Ok(());
            };
            let Some(later) = self.guess.after(earlier) else {
                continue;
            };
            let (is_settled, steps) = self.is_settled(earlier, later);
            self.steps += steps;
            if is_settled {
                continue;
            }
            let kept = self.writers(earlier, later);
            match (self.refute(kept)?, self.refute(opposite(kept))?) {
                (Some(proof), _) => self.rule_out(kept, proof)?,
                (_, Some(proof)) => self.choose(kept, Some(proof))?,
                _ if may_try => {
                    let nearer = [kept, opposite(kept)].map(|it| (self.upheaval(it), it));
                    self.choose(nearer[0].min(nearer[1]).1, None)?;
                }
                _ => {
                    waiting.insert(earlier);
                    continue;
                }
            }
            self.guess.unchecked.insert(earlier);
        }
    }

    fn check_limit(&self) -> Result<(), Stop> {
        match self.steps + self.dag.steps + KEEPING_COST * self.proofs.size > self.limit {
            true => Err(Stop::OutOfSteps),
            false => Ok(()),
        }
    }

    fn writers(&self, earlier: StepId, later: StepId) -> Choice {
        let table = self.versions.table;
        (table.owner(earlier), table.owner(later))
    }

    /// How many places `link`, which leads to `to`, goes against the order.
    fn setback(&self, link: &Link, to: TransactionId) -> u32 {
        let place = |node, side| self.dag.places[self.layout.state(node, side)];
        let (out, into) = self.layout.arcs(Some(link.relation))[0];
        place(link.from, out).saturating_sub(place(to, into))
    }

    /// Whether two neighbours can stay as they are, and how many steps it took to tell.
    fn is_settled(&self, earlier: StepId, later: StepId) -> (bool, usize) {
        let choice = self.writers(earlier, later);
        if self.layout == Layout::Layered {
            // No order of its states shows that there is no G-single, so every link has to be added.
            return (self.chosen.contains(&choice), 1);
        }
        let links = self.versions.links(earlier, later);
        links.fold((true, 0), |(all, steps), link| {
            (all && self.setback(&link, choice.1) == 0, steps + 1)
        })
    }

    /// How far `choice` would move a transaction.
    fn upheaval(&mut self, choice: Choice) -> Option<u32> {
        let links = self.versions.consequences(choice, &mut self.steps);
        links.iter().map(|it| self.setback(it, choice.1)).max()
    }

    /// Makes the choices without which a transaction would have seen only a part of another.
    fn avoid_fractures(&mut self, anomaly: Anomaly) -> Result<(), Stop> {
        let table = self.versions.table;
        for reader in 0..table.transactions.len() {
            self.check_limit()?;
            for cycle in self.versions.fractures(reader, &mut self.steps) {
                let wrong = cycle[1].assumes(table);
                if let Some(wrong) = wrong.filter(|it| !self.chosen.contains(&opposite(*it))) {
                    let proof = self.proofs.cycle(table, anomaly, cycle.to_vec());
                    if self.chosen.contains(&wrong) {
                        // Every choice so far is forced, so this refutes the history.
                        self.backjump(proof)?;
                    }
                    self.rule_out(wrong, proof)?;
                }
            }
        }
        Ok(())
    }

    /// Why `choice` cannot be added to those in force, if it plainly cannot.
    fn refute(&mut self, choice: Choice) -> Result<Option<ProofId>, Stop> {
        for &proof in self.learned.get(&choice).into_iter().flatten() {
            let assumes = self.proofs.all[proof].assumes.iter();
            let mut assumes = assumes.inspect(|_| self.steps += 1);
            if assumes.all(|it| *it == choice || self.chosen.contains(it)) {
                return Ok(Some(proof));
            }
        }
        // The links all lead to one transaction, so a cycle needs only one of them.
        for link in self.versions.consequences(choice, &mut self.steps) {
            self.check_limit()?;
            for &(out, into) in self.layout.ways_back(link.relation) {
                let from = self.layout.state(choice.1, out);
                if let Some(path) = self.dag.path(from, self.layout.state(link.from, into)) {
                    let path = Vec::from_iter(path.iter().map(|it| self.graph.edges[*it]));
                    let cycle =
                        cycles::without_loops([self.graph.links(&path), vec![link]].concat());
                    let anomaly = cycles::classify(self.graph, &cycle);
                    return Ok(Some(self.proofs.cycle(self.graph.table, anomaly, cycle)));
                }
            }
        }
        Ok(None)
    }

    /// Adds the links of a choice that nothing refutes.
    fn choose(&mut self, choice: Choice, reason: Option<ProofId>) -> Result<(), Stop> {
        let arcs = self.dag.len();
        self.chosen.insert(choice);
        self.trail.push(Made {
            choice,
            reason,
            arcs,
        });
        for link in self.versions.consequences(choice, &mut self.steps) {
            self.steps += KEEPING_COST;
            self.check_limit()?;
            let edge = self.graph.add_link(link);
            for &(out, into) in self.layout.arcs(Some(link.relation)) {
                let from = self.layout.state(link.from, out);
                for state in self
                    .dag
                    .insert(from, self.layout.state(choice.1, into), edge)
                {
                    self.update(self.layout.node(state));
                }
            }
        }
        Ok(())
    }

    fn update(&mut self, node: usize) {
        if let Some(transaction) = self.versions.table.transactions.get(node) {
            self.steps += transaction.steps.len();
            (self.guess).update(node, self.dag.places[self.layout.commit(node)]);
        }
    }

    /// Makes the opposite of `wrong`, which `proof` refutes. If that fails too, it goes back to the
    /// latest tried choice that had a part in the failure, and makes the opposite of that instead.
    fn rule_out(&mut self, mut wrong: Choice, mut proof: ProofId) -> Result<(), Stop> {
        while let Some(other) = self.refute(opposite(wrong))? {
            proof = (self.proofs).split([(wrong, proof), (opposite(wrong), other)]);
            (wrong, proof) = self.backjump(proof)?;
            for &choice in &self.proofs.all[proof].assumes {
                self.learned.entry(choice).or_default().push(proof);
            }
        }
        self.choose(opposite(wrong), Some(proof))
    }

    /// Takes back choices up to the tried one that `proof` depends on, and gives what refutes it.
    fn backjump(&mut self, mut proof: ProofId) -> Result<(Choice, ProofId), Stop> {
        while let Some(made) = self.trail.pop() {
            let choice = made.choice;
            self.chosen.remove(&choice);
            self.dag.truncate(made.arcs);
            if self.layout == Layout::Layered {
                self.update(choice.0);
            }
            if self.proofs.all[proof]
                .assumes
                .binary_search(&choice)
                .is_ok()
            {
                let Some(reason) = made.reason else {
                    return Ok((choice, proof));
                };
                proof = (self.proofs).split([(choice, proof), (opposite(choice), reason)]);
                self.check_limit()?;
            }
        }
        Err(Stop::Refuted(proof))
    }
}
