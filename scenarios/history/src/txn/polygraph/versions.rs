//! The writes whose order is to be found, who read them, and what follows from ordering two.

use std::ops::Range;

use super::Choice;
use crate::txn::analysis::Analysis;
use crate::txn::anomaly::Anomaly;
use crate::txn::consistency::Isolation;
use crate::txn::graph::{Basis, Link};
use crate::txn::picture::Relation;
use crate::txn::reads;
use crate::txn::table::{StepId, Table, TransactionId};

/// Steps in numbered groups, each group sorted by key.
struct Groups {
    steps: Vec<StepId>,
    starts: Vec<usize>,
}

impl Groups {
    fn new(table: &Table, groups: usize, members: impl Iterator<Item = (usize, StepId)>) -> Self {
        let mut members = Vec::from_iter(members.map(|it| (it.0, table.steps[it.1].key, it.1)));
        members.sort_unstable();
        let mut starts = vec![0; groups + 1];
        members.iter().for_each(|it| starts[it.0 + 1] += 1);
        (0..groups).for_each(|group| starts[group + 1] += starts[group]);
        let steps = members.iter().map(|it| it.2).collect();
        Self { steps, starts }
    }

    fn get(&self, group: usize) -> &[StepId] {
        &self.steps[self.starts[group]..self.starts[group + 1]]
    }
}

pub(super) struct Versions<'a> {
    pub(super) analysis: &'a Analysis<'a>,
    pub(super) table: &'a Table<'a>,
    /// The versions that each transaction wrote.
    writes: Groups,
    /// The reads that each transaction made of such versions.
    reads: Groups,
    /// The reads of each version, where the model minds what they missed.
    readers: Groups,
}

impl<'a> Versions<'a> {
    /// `is_open` tells which writes may be in any order that the graph allows.
    pub(super) fn new(analysis: &'a Analysis<'a>, is_open: impl Fn(StepId) -> bool) -> Self {
        let table = analysis.table;
        let (steps, transactions) = (table.steps.len(), table.transactions.len());
        let is_version = |it: StepId| {
            table.steps[it].is_final_write() && analysis.is_committed(it) && is_open(it)
        };
        let writes = (0..steps).filter(|it| is_version(*it));
        let sights = (0..steps).filter(|it| table.steps[*it].is_external_read());
        let sights = sights.filter_map(|read| Some((reads::source(analysis, read)?, read)));
        let sights = Vec::from_iter(sights.filter(|it| is_version(it.0)));
        let owned = |step| (table.owner(step), step);
        let minds_misses = analysis.forbids(Anomaly::GSingle);
        Self {
            analysis,
            table,
            writes: Groups::new(table, transactions, writes.map(owned)),
            reads: Groups::new(table, transactions, sights.iter().map(|it| owned(it.1))),
            readers: Groups::new(table, steps, sights.into_iter().filter(|_| minds_misses)),
        }
    }

    pub(super) fn all(&self) -> &[StepId] {
        &self.writes.steps
    }

    pub(super) fn written_by(&self, id: TransactionId) -> &[StepId] {
        self.writes.get(id)
    }

    pub(super) fn read_by(&self, id: TransactionId) -> impl Iterator<Item = StepId> {
        (self.reads.get(id).iter()).filter_map(|it| reads::source(self.analysis, *it))
    }

    /// What holds if the version `earlier` is before `later`. Each link leads to the latter's writer.
    pub(super) fn links(&self, earlier: StepId, later: StepId) -> impl Iterator<Item = Link> {
        let (table, basis) = (self.table, Basis::Assumed(earlier, later));
        let readers = self.readers.get(earlier).iter();
        let misses = readers.filter(move |it| table.owner(**it) != table.owner(later));
        std::iter::once((Relation::Ww, earlier))
            .chain(misses.map(|it| (Relation::Rw, *it)))
            .map(move |(relation, step)| Link::new(table, relation, (step, later), basis))
    }

    /// The links for all keys that both transactions wrote. To order those differently is a G0.
    pub(super) fn consequences(&self, choice: Choice, steps: &mut usize) -> Vec<Link> {
        let pairs = self.join(self.written_by(choice.0), self.written_by(choice.1), steps);
        let links = Vec::from_iter(pairs.into_iter().flat_map(|it| self.links(it.0, it.1)));
        *steps += links.len();
        links
    }

    /// The cycles in which `reader` saw one write of a transaction and missed another, if the
    /// version that it read instead is the earlier.
    pub(super) fn fractures(&self, reader: TransactionId, steps: &mut usize) -> Vec<[Link; 2]> {
        let (analysis, table) = (self.analysis, self.table);
        let allows_earlier = analysis.model.isolation() == Isolation::MonotonicAtomicView;
        let sights = table.transactions[reader].steps.clone();
        let sights = sights.filter_map(|it| Some((reads::source(analysis, it)?, it)));
        let mut sights = Vec::from_iter(sights);
        sights.sort_unstable_by_key(|it| (table.owner(it.0), it.1));
        sights.dedup_by_key(|it| table.owner(it.0));
        let mut cycles = Vec::new();
        for (seen, sight) in sights {
            let writes = self.written_by(table.owner(seen));
            for (read, write) in self.join(self.reads.get(reader), writes, steps) {
                if let Some(instead) = reads::source(analysis, read).filter(|it| *it != write)
                    && (read > sight || !allows_earlier)
                {
                    let basis = Basis::Assumed(instead, write);
                    cycles.push([
                        Link::new(table, Relation::Wr, (seen, sight), Basis::Evident),
                        Link::new(table, Relation::Rw, (read, write), basis),
                    ]);
                }
            }
        }
        cycles
    }

    /// The pairs of steps with the same key. It takes time for the shorter list only.
    fn join(&self, left: &[StepId], right: &[StepId], steps: &mut usize) -> Vec<(StepId, StepId)> {
        if left.len() > right.len() {
            let swapped = self.join(right, left, steps).into_iter();
            return swapped.map(|it| (it.1, it.0)).collect();
        }
        let key = |step: &StepId| self.table.steps[*step].key;
        let matches = |step: &StepId| -> Range<usize> {
            right.partition_point(|it| key(it) < key(step))
                ..right.partition_point(|it| key(it) <= key(step))
        };
        *steps += left.len();
        let pairs = (left.iter()).flat_map(|step| matches(step).map(move |at| (*step, right[at])));
        pairs.collect()
    }
}
