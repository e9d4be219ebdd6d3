//! A history's transactions, their steps and their keys, numbered for the analysis.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::micro::{Action, Micro, check_shape};
use crate::finding::Moment;
use crate::{History, Kind, Model, Operation, Value};

/// A position in [`Table::transactions`], which are in the order of invocation.
pub(super) type TransactionId = usize;
/// A position in [`Table::steps`].
pub(super) type StepId = usize;

pub(super) struct Table<'a> {
    pub(super) has_lists: bool,
    pub(super) transactions: Vec<Transaction<'a>>,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) keys: Vec<Key<'a>>,
    /// Each invocation and each `ok`, in the order of the history.
    pub(super) events: Vec<(TransactionId, Kind)>,
}

pub(super) struct Transaction<'a> {
    pub(super) operation: Operation<'a>,
    pub(super) outcome: Kind,
    pub(super) steps: Range<StepId>,
    /// Its client, and how many of that client's transactions had ended `info` when it began. As
    /// in Jepsen, a client that gives up on an answer starts a new session.
    pub(super) session: Session,
}

pub(super) type Session = (i64, usize);

/// A write, or a read whose result is known.
pub(super) struct Step<'a> {
    pub(super) transaction: TransactionId,
    pub(super) key: usize,
    pub(super) value: &'a Value,
    pub(super) is_write: bool,
    /// This and the next two are the nearest steps of the same transaction on the same key.
    pub(super) previous_read: Option<StepId>,
    pub(super) previous_write: Option<StepId>,
    pub(super) next_write: Option<StepId>,
}

impl Step<'_> {
    /// Whether it is a read that should show only what other transactions wrote.
    pub(super) fn is_external_read(&self) -> bool {
        !self.is_write && self.previous_write.is_none()
    }

    /// Whether it is the write that its transaction leaves in the key.
    pub(super) fn is_final_write(&self) -> bool {
        self.is_write && self.next_write.is_none()
    }
}

pub(super) struct Key<'a> {
    pub(super) name: &'a Value,
    pub(super) reads: Vec<StepId>,
    pub(super) writes: Vec<StepId>,
}

impl<'a> Table<'a> {
    /// Fails with the reason why the history cannot be judged.
    pub(super) fn new(history: &'a History, objects: Model) -> Result<Self, String> {
        let mut table = Self {
            has_lists: objects == Model::ListAppend,
            transactions: Vec::new(),
            steps: Vec::new(),
            keys: Vec::new(),
            events: Vec::new(),
        };
        let mut numbers = FxHashMap::default();
        for operation in history.operations().filter(|it| it.f() == "txn") {
            let request = operation.is_ok().then(|| operation.argument());
            check_shape(operation.value(), request, objects)
                .map_err(|cause| format!("at {}, {cause}", Moment::of(operation.last_event())))?;
            table.add(operation, &mut numbers);
        }
        if !table.transactions.iter().any(|it| it.outcome == Kind::Ok) {
            return Err("there is nothing to judge, since no transaction succeeded".to_owned());
        }
        table.follow_events(history.events().len());
        Ok(table)
    }

    fn add(&mut self, operation: Operation<'a>, numbers: &mut FxHashMap<&'a Value, usize>) {
        let first = self.steps.len();
        let micros = operation.value().as_list().unwrap_or_default();
        for micro in micros.iter().filter_map(Micro::parse) {
            let is_write = micro.action != Action::Read;
            if !is_write && !operation.is_ok() {
                continue;
            }
            let key = *numbers.entry(micro.key).or_insert_with(|| {
                self.keys.push(Key {
                    name: micro.key,
                    reads: Vec::new(),
                    writes: Vec::new(),
                });
                self.keys.len() - 1
            });
            let (id, Key { reads, writes, .. }) = (self.steps.len(), &mut self.keys[key]);
            let own = |steps: &[StepId]| steps.last().copied().filter(|it| *it >= first);
            let (previous_read, previous_write) = (own(reads), own(writes));
            if is_write {
                let since = previous_write.unwrap_or(first);
                let waiting = reads.iter().rev().take_while(|it| **it >= since);
                for &earlier in waiting.chain(&previous_write) {
                    self.steps[earlier].next_write = Some(id);
                }
            }
            (if is_write { writes } else { reads }).push(id);
            self.steps.push(Step {
                transaction: self.transactions.len(),
                key,
                value: micro.value,
                is_write,
                previous_read,
                previous_write,
                next_write: None,
            });
        }
        self.transactions.push(Transaction {
            operation,
            outcome: operation.outcome(),
            steps: first..self.steps.len(),
            session: (operation.client(), 0),
        });
    }

    fn follow_events(&mut self, length: usize) {
        let mut events = vec![None; length];
        for (id, Transaction { operation, .. }) in self.transactions.iter().enumerate() {
            for event in [operation.invocation, operation.last_event()] {
                events[event.index] = Some((id, event.kind));
            }
        }
        let mut timeouts = FxHashMap::default();
        for (id, kind) in events.into_iter().flatten() {
            let (client, earlier_sessions) = &mut self.transactions[id].session;
            match kind {
                Kind::Invoke => *earlier_sessions = timeouts.get(client).copied().unwrap_or(0),
                Kind::Info => *timeouts.entry(*client).or_default() += 1,
                Kind::Ok | Kind::Fail => {}
            }
            if matches!(kind, Kind::Invoke | Kind::Ok) {
                self.events.push((id, kind));
            }
        }
    }

    pub(super) fn owner(&self, step: StepId) -> TransactionId {
        self.steps[step].transaction
    }

    pub(super) fn has_failed(&self, step: StepId) -> bool {
        self.transactions[self.owner(step)].outcome == Kind::Fail
    }

    pub(super) fn operation(&self, step: StepId) -> Operation<'a> {
        self.transactions[self.owner(step)].operation
    }

    pub(super) fn key_name(&self, step: StepId) -> &'a Value {
        self.keys[self.steps[step].key].name
    }

    /// The list that `read` returned.
    pub(super) fn elements(&self, read: StepId) -> &'a [Value] {
        self.steps[read].value.as_list().unwrap_or_default()
    }
}
