//! What is known of one history under one model, as lists or registers are examined.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::anomaly::Anomaly;
use super::consistency::{Consistency, Order};
use super::graph::{Graph, Link};
use super::polygraph::{self, Outcome};
use super::table::{Key, StepId, Table};
use super::{Verdict, cycles, explain};
use crate::{Finding, Kind, Value, Witness};

/// The version of its key that a read returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Version {
    Initial,
    /// The value that this step wrote, or the list that ends with it.
    Written(StepId),
}

pub(super) struct Analysis<'a> {
    pub(super) table: &'a Table<'a>,
    pub(super) model: Consistency,
    /// For each step that is a read, what it saw, if that can be told.
    pub(super) seen: Vec<Option<Version>>,
    /// For a read of a list that ends with its own transaction's appends, the append before those.
    pub(super) built_on: FxHashMap<StepId, StepId>,
    /// For each transaction, whether it must have committed. The others are left out of the graph,
    /// since they may have aborted.
    committed: Vec<bool>,
    /// One witness of each anomaly, those that need no order in time first.
    found: BTreeMap<(Order, Anomaly), Witness>,
    /// Why finding nothing would not show that the model held.
    pub(super) doubt: Option<String>,
    is_order_open: bool,
}

/// Who wrote each value of one key.
pub(super) struct Writers<'a>(FxHashMap<&'a Value, (StepId, bool)>);

impl Writers<'_> {
    /// A write of `value`, one that did not fail if there is any.
    pub(super) fn of(&self, value: &Value) -> Option<StepId> {
        self.0.get(value).map(|it| it.0)
    }

    /// Whether a read of `value` could have seen more than one write.
    pub(super) fn is_repeated(&self, value: &Value) -> bool {
        self.0.get(value).is_some_and(|it| it.1)
    }
}

impl<'a> Analysis<'a> {
    pub(super) fn new(table: &'a Table<'a>, model: Consistency) -> Self {
        let outcomes = table.transactions.iter().map(|it| it.outcome);
        Self {
            table,
            model,
            seen: vec![None; table.steps.len()],
            built_on: FxHashMap::default(),
            committed: outcomes.map(|it| it == Kind::Ok).collect(),
            found: BTreeMap::new(),
            doubt: None,
            is_order_open: false,
        }
    }

    pub(super) fn forbids(&self, anomaly: Anomaly) -> bool {
        anomaly.is_forbidden_at(self.model.isolation())
    }

    pub(super) fn is_violated(&self) -> bool {
        !self.found.is_empty()
    }

    pub(super) fn is_committed(&self, step: StepId) -> bool {
        self.committed[self.table.owner(step)]
    }

    pub(super) fn writers(&self, key: &Key) -> Writers<'a> {
        // Where aborted reads are forbidden, a failed attempt does not compete with its retry.
        let competes = |write| !(self.table.has_failed(write) && self.forbids(Anomaly::G1a));
        let mut writers = FxHashMap::default();
        for &write in &key.writes {
            let entry = writers.entry(self.table.steps[write].value);
            let (known, is_repeated) = entry.or_insert((write, false));
            if !competes(*known) {
                *known = write;
            } else if *known != write && competes(write) {
                *is_repeated = true;
            }
        }
        Writers(writers)
    }

    /// Notes that nothing can be inferred from the key of `read`, which returned `value`.
    pub(super) fn doubt_repeated(&mut self, read: StepId, value: &Value) {
        let key = self.table.key_name(read);
        self.doubt.get_or_insert_with(|| {
            format!(
                "key {key} got the value {value} more than once, so a read of it does not show which write it saw; write each value once"
            )
        });
    }

    /// Judges one value in the result of `read`, given who wrote it.
    pub(super) fn observe(&mut self, read: StepId, value: &Value, writer: Option<StepId>) {
        let Some(write) = writer else {
            return self.report(Anomaly::GarbageRead, &[read], || {
                format!("but no transaction wrote {value} there")
            });
        };
        if self.table.has_failed(write) {
            self.report(Anomaly::G1a, &[read, write], || {
                format!("but the transaction that wrote {value} failed")
            });
        } else if self.forbids(Anomaly::G1a) {
            // Either it committed, or the model is broken anyway.
            self.committed[self.table.owner(write)] = true;
        }
    }

    fn wants(&self, anomaly: Anomaly, order: Order) -> bool {
        self.forbids(anomaly) && !self.found.contains_key(&(order, anomaly))
    }

    /// Reports what is wrong with the first of `steps`, a read. `clause` ends the sentence about it.
    pub(super) fn report(
        &mut self,
        anomaly: Anomaly,
        steps: &[StepId],
        clause: impl FnOnce() -> String,
    ) {
        if self.wants(anomaly, Order::None) {
            let witness = explain::read(self.table, self.model, anomaly, steps, &clause());
            self.found.insert((Order::None, anomaly), witness);
        }
    }

    pub(super) fn report_cycle(&mut self, anomaly: Anomaly, links: &[Link]) {
        let is_timed = links.iter().any(|it| it.is_timed());
        let order = match is_timed && anomaly != Anomaly::CyclicVersions {
            true => self.model.order(),
            false => Order::None,
        };
        if self.wants(anomaly, order) {
            let picture = explain::drawn(self, anomaly, order, links);
            let witness = explain::cycle(self, picture, links);
            self.found.insert((order, anomaly), witness);
        }
    }

    /// Adds what lists and registers have in common to `graph`, and reports its forbidden cycles.
    pub(super) fn search(&mut self, graph: &mut Graph) {
        for (read, seen) in self.seen.iter().enumerate() {
            if let Some(Version::Written(write)) = *seen
                && self.is_committed(write)
            {
                graph.add_read(write, read);
            }
        }
        graph.add_order(self.model.order(), &self.committed);
        let (cycles, is_exhaustive) = cycles::find(graph, self.model);
        for (anomaly, links) in cycles {
            self.report_cycle(anomaly, &links);
        }
        if !is_exhaustive {
            let model = self.model;
            let reason =
                format!("the search for G-single, which {model} forbids, ran out of steps");
            self.doubt.get_or_insert(reason);
        }
    }

    /// If `graph` has shown no anomaly, looks for an order of the writes that are `is_open`.
    pub(super) fn order_writes(&mut self, graph: Graph, is_open: impl Fn(StepId) -> bool) {
        // Without anti-dependencies, any topological order will do.
        let matters = self.forbids(Anomaly::GSingle) || self.forbids(Anomaly::FracturedRead);
        if self.is_violated() || !matters {
            return;
        }
        match polygraph::search(self, graph, is_open) {
            Outcome::Ordered => {}
            Outcome::Refuted(anomaly, witness) => {
                self.found.insert((Order::None, anomaly), witness);
            }
            Outcome::Open => self.is_order_open = true,
        }
    }

    pub(super) fn into_verdict(self) -> Verdict {
        Verdict {
            is_order_open: self.is_order_open,
            finding: self.into_finding(),
        }
    }

    fn into_finding(self) -> Finding {
        let mut witnesses = self.found.into_values();
        let Some(mut first) = witnesses.next() else {
            return self.doubt.map_or(Finding::Held, Finding::Unknown);
        };
        first
            .anomalies
            .extend(witnesses.flat_map(|it| it.anomalies));
        Finding::Violated(first)
    }
}
