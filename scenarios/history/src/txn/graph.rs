//! The dependencies between transactions.
//!
//! "Each of these comes before each of those" would take a square number of edges, so it goes
//! through a junction: a node that is no transaction. The first nodes are the transactions.

use rustc_hash::FxHashMap;

use super::consistency::Order;
use super::picture::Relation;
use super::table::{Session, StepId, Table, TransactionId};
use crate::Kind;

/// How it is known that a write is later than another version of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    /// The two steps show it themselves.
    Evident,
    /// This read of the list has the earlier element, and the later one after it or not at all.
    Listed(StepId),
    /// The writer had seen the earlier version, in this read.
    ReadFirst(StepId),
    /// The transaction of the first step, which has the earlier version, ended before that of the
    /// second began, which has the later.
    Timed(StepId, StepId),
    /// It is not known. The search supposes that the first of these writes is before the second.
    Assumed(StepId, StepId),
}

/// Why one transaction comes before another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub(super) from: TransactionId,
    pub(super) relation: Relation,
    /// The step of each, unless only the order in time links them.
    pub(super) steps: Option<(StepId, StepId)>,
    pub(super) basis: Basis,
}

impl Link {
    pub(super) fn new(
        table: &Table,
        relation: Relation,
        steps: (StepId, StepId),
        basis: Basis,
    ) -> Self {
        Self {
            from: table.owner(steps.0),
            relation,
            steps: Some(steps),
            basis,
        }
    }

    /// The two transactions of which the first must have written first, for this to hold.
    pub(super) fn assumes(self, table: &Table) -> Option<(TransactionId, TransactionId)> {
        match self.basis {
            Basis::Assumed(earlier, later) => Some((table.owner(earlier), table.owner(later))),
            _ => None,
        }
    }

    pub(super) fn is_timed(self) -> bool {
        self.steps.is_none() || matches!(self.basis, Basis::Timed(..))
    }
}

/// What a search needs of an edge. It is small, so that many fit in the processor's cache.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) from: u32,
    pub(super) to: u32,
    /// Nothing if it leaves a junction, and so continues the edge that entered.
    pub(super) relation: Option<Relation>,
    /// Whether it holds only if transactions keep their order in time.
    pub(super) is_timed: bool,
    /// Its place in [`Graph::causes`].
    cause: u32,
}

/// The steps at the ends of an edge that are transactions, and its basis.
type Cause = (Option<StepId>, Option<StepId>, Basis);

pub(super) struct Graph<'a> {
    pub(super) table: &'a Table<'a>,
    pub(super) nodes: usize,
    pub(super) edges: Vec<Edge>,
    causes: Vec<Cause>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(table: &'a Table<'a>) -> Self {
        Self {
            table,
            nodes: table.transactions.len(),
            edges: Vec::new(),
            // All edges of the order in time share the first.
            causes: vec![(None, None, Basis::Evident)],
        }
    }

    pub(super) fn is_junction(&self, node: usize) -> bool {
        node >= self.table.transactions.len()
    }

    fn junction(&mut self) -> usize {
        self.nodes += 1;
        self.nodes - 1
    }

    fn add(&mut self, from: usize, to: usize, relation: Option<Relation>, cause: Option<Cause>) {
        if from == to {
            return;
        }
        let narrow = |number| u32::try_from(number).expect("a graph this large fits no memory");
        self.edges.push(Edge {
            from: narrow(from),
            to: narrow(to),
            relation,
            is_timed: cause.is_none_or(|it| matches!(it.2, Basis::Timed(..))),
            cause: cause.map_or(0, |_| narrow(self.causes.len())),
        });
        self.causes.extend(cause);
    }

    fn add_between(&mut self, relation: Relation, first: StepId, second: StepId, basis: Basis) {
        let (from, to) = (self.table.owner(first), self.table.owner(second));
        self.add(
            from,
            to,
            Some(relation),
            Some((Some(first), Some(second), basis)),
        );
    }

    /// Adds a link between steps of two transactions, and gives the place of its edge.
    pub(super) fn add_link(&mut self, link: Link) -> usize {
        let (first, second) = link.steps.expect("only the order in time has no steps");
        self.add_between(link.relation, first, second, link.basis);
        self.edges.len() - 1
    }

    pub(super) fn add_read(&mut self, write: StepId, read: StepId) {
        self.add_between(Relation::Wr, write, read, Basis::Evident);
    }

    pub(super) fn add_overwrite(&mut self, earlier: StepId, later: StepId, basis: Basis) {
        self.add_between(Relation::Ww, earlier, later, basis);
    }

    /// Says that each of `reads`, which saw one version, missed each of `writes`. Those are in the
    /// order of their steps.
    pub(super) fn add_misses(&mut self, reads: &[StepId], writes: &[(StepId, Basis)]) {
        if reads.len() <= 1 || writes.len() <= 1 {
            return reads
                .iter()
                .for_each(|&read| self.add_misses_of(read, writes));
        }
        let (table, junction) = (self.table, self.junction());
        for &(write, basis) in writes {
            self.add(
                junction,
                table.owner(write),
                None,
                Some((None, Some(write), basis)),
            );
        }
        let mut first_updater = None;
        for &read in reads {
            let own = writes.binary_search_by_key(&table.owner(read), |it| table.owner(it.0));
            match (own, first_updater) {
                (Err(_), _) => {
                    let cause = Some((Some(read), None, Basis::Evident));
                    self.add(table.owner(read), junction, Some(Relation::Rw), cause);
                }
                // The junction would lead a reader that is one of the writers back to itself.
                (Ok(own), None) => {
                    first_updater = Some(own);
                    self.add_misses_of(read, writes);
                }
                // A second such reader makes a lost update, and one edge is enough to show it.
                (Ok(_), Some(first)) => self.add_misses_of(read, &writes[first..=first]),
            }
        }
    }

    fn add_misses_of(&mut self, read: StepId, writes: &[(StepId, Basis)]) {
        for &(write, basis) in writes {
            self.add_between(Relation::Rw, read, write, basis);
        }
    }

    /// Puts each committed transaction after those that `order` has before it. A chain of
    /// junctions stands for time: an `ok` leads into it, and an invocation follows from it.
    pub(super) fn add_order(&mut self, order: Order, committed: &[bool]) {
        let relation = match order {
            Order::None => return,
            Order::Process => Relation::Process,
            Order::Realtime => Relation::Realtime,
        };
        // The latest junction of each chain, and whether anything has begun after it.
        let mut chains = FxHashMap::<_, (usize, bool)>::default();
        for &(id, kind) in self.table.events.iter().filter(|it| committed[it.0]) {
            let scope = scope(self.table, order, id);
            match (kind, chains.get(&scope).copied()) {
                (Kind::Invoke, None) => {}
                (Kind::Invoke, Some((latest, _))) => {
                    self.add(latest, id, None, None);
                    chains.insert(scope, (latest, true));
                }
                (_, Some((latest, false))) => self.add(id, latest, Some(relation), None),
                (_, earlier) => {
                    let next = self.junction();
                    if let Some((latest, _)) = earlier {
                        self.add(latest, next, None, None);
                    }
                    self.add(id, next, Some(relation), None);
                    chains.insert(scope, (next, false));
                }
            }
        }
    }

    /// The links along `path`, which begins and ends at a transaction.
    pub(super) fn links(&self, path: &[Edge]) -> Vec<Link> {
        let link = |edges: &[Edge]| {
            let (first, last) = (edges.first()?, edges.last()?);
            let (_, target, basis) = self.causes[last.cause as usize];
            Some(Link {
                from: first.from as usize,
                relation: first.relation?,
                steps: self.causes[first.cause as usize].0.zip(target),
                basis,
            })
        };
        let hops = path.chunk_by(|_, next| next.relation.is_none());
        hops.filter_map(link).collect()
    }
}

/// Transactions with the same scope keep their order in time.
pub(super) fn scope(table: &Table, order: Order, id: TransactionId) -> Option<Session> {
    (order == Order::Process).then(|| table.transactions[id].session)
}
