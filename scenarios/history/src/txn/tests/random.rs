//! The checker beside brute force, on small histories of a careless database.

use std::collections::BTreeSet;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::brute_force::{allows, apply};
use super::judge;
use crate::txn::Consistency::{self, *};
use crate::txn::micro::{Action, Micro};
use crate::{Completion, Finding, History, Value, Witness};

const HISTORIES: usize = 4_000;
const KEYS: usize = 3;
const CLIENTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Lists,
    /// A last transaction reads every list, so the order of all appends shows.
    ListsReadAtTheEnd,
    Registers,
    /// Each write follows a read of its key, so the order of most versions shows.
    RegistersReadFirst,
}

impl Workload {
    fn has_lists(self) -> bool {
        matches!(self, Self::Lists | Self::ListsReadAtTheEnd)
    }
}

type State = [Value; KEYS];

struct Database {
    random: TestRng,
    workload: Workload,
    /// The state after each commit.
    states: Vec<State>,
    written: i64,
}

fn micro(f: &str, key: usize, value: Value) -> Value {
    [f.into(), key.into(), value].into_iter().collect::<Value>()
}

impl Database {
    fn request(&mut self) -> Value {
        let mut micros = Vec::new();
        for _ in 0..self.random.random_range(1..4) {
            let (key, is_write) = (
                self.random.random_range(0..KEYS),
                self.random.random_bool(0.5),
            );
            if !is_write || self.workload == Workload::RegistersReadFirst {
                micros.push(micro("r", key, Value::Nil));
            }
            if is_write {
                self.written += 1;
                let f = if self.workload.has_lists() {
                    "append"
                } else {
                    "w"
                };
                micros.push(micro(f, key, self.written.into()));
            }
        }
        micros.into_iter().collect()
    }

    fn some_state(&mut self) -> State {
        let age = self.random.random_range(0..5usize).saturating_sub(1);
        self.states[self.states.len().saturating_sub(age + 1)].clone()
    }

    /// Reads come from an old state, and now and then from another, or show a write from among `all`.
    /// Writes go to the latest, and now and then one is dropped, or shows before its commit.
    fn execute(&mut self, request: &Value, all: &[Micro], commits: bool) -> Value {
        let (mut view, mut latest) = (self.some_state(), self.states.last().unwrap().clone());
        let mut results = Vec::new();
        for value in request.as_list().unwrap() {
            let step = Micro::parse(value).unwrap();
            let key = step.key.as_int().unwrap() as usize;
            if self.random.random_ratio(1, 12) {
                view[key] = self.some_state()[key].clone();
            }
            let stray = &all[self.random.random_range(0..all.len())];
            if stray.action != Action::Read
                && stray.key == step.key
                && self.random.random_ratio(1, 4)
            {
                view[key] = apply(&view[key], *stray);
            }
            if step.action == Action::Read {
                results.push(micro("r", key, view[key].clone()));
                continue;
            }
            results.push(value.clone());
            view[key] = apply(&view[key], step);
            if !self.random.random_ratio(1, 25) {
                latest[key] = apply(&latest[key], step);
            }
            if self.random.random_ratio(1, 10) {
                self.states.push(latest.clone());
            }
        }
        self.states.extend(commits.then_some(latest));
        results.into_iter().collect()
    }

    fn history(&mut self) -> History {
        self.states = vec![State::default()];
        let requests = Vec::from_iter((0..self.random.random_range(2..6)).map(|_| self.request()));
        // They take effect nearly in the order of their invocations.
        let mut turns = Vec::from_iter(0..requests.len());
        turns.sort_by_cached_key(|it| it + self.random.random_range(0..4));
        let all = requests.iter().flat_map(|it| it.as_list().unwrap());
        let all = Vec::from_iter(all.filter_map(Micro::parse));
        let mut ends = vec![Completion::ok(); requests.len()];
        for turn in turns {
            let fate = if turn == 0 {
                9
            } else {
                self.random.random_range(0..12)
            };
            let result = self.execute(&requests[turn], &all, fate > 1);
            ends[turn] = match fate {
                0 => Completion::fail("aborted"),
                1 | 2 => Completion::info("timeout"),
                _ => Completion::ok().value(result),
            };
        }
        let (mut history, mut open) = (History::new(), [const { None }; CLIENTS]);
        for (request, end) in requests.into_iter().zip(ends) {
            let client = self.random.random_range(0..CLIENTS);
            for finishing in [self.random.random_range(0..CLIENTS), client] {
                if let Some((ticket, end)) = open[finishing].take() {
                    history.complete(ticket, 0, end);
                }
            }
            open[client] = Some((history.invoke(0, client as u32, "txn", (), request), end));
        }
        for (ticket, end) in open.into_iter().flatten() {
            history.complete(ticket, 0, end);
        }
        if self.workload == Workload::ListsReadAtTheEnd {
            let last = self.states.last().unwrap();
            let reads = Value::from_iter((0..KEYS).map(|it| micro("r", it, last[it].clone())));
            let ticket = history.invoke(0, 0, "txn", (), reads);
            history.complete(ticket, 0, Completion::ok());
        }
        history
    }
}

/// The cycle has the shape that its name says, and passes no transaction twice.
fn assert_fits_its_name(witness: &Witness) {
    let relations = String::from_iter(witness.arrows().map(|it| format!("{:?} ", it.relation)));
    let (misses, name) = (relations.matches("Rw").count(), &witness.anomalies[0]);
    let has_adjacent = relations.repeat(2).contains("Rw Rw");
    let fits = match name
        .trim_end_matches("-process")
        .trim_end_matches("-realtime")
    {
        "G0" | "cyclic-versions" => misses == 0 && !relations.contains("Wr"),
        "G1c" => misses == 0 && relations.contains("Wr"),
        "G-single" => misses == 1,
        "G-nonadjacent" => misses > 1 && !has_adjacent,
        "G2-item" | "lost-update" => has_adjacent,
        _ => relations.is_empty(),
    };
    let members = BTreeSet::from_iter(witness.arrows().map(|it| it.span.index));
    assert!(fits && members.len() == witness.cycle.len(), "{witness}");
}

/// The checker must find every violation, and invent none.
fn compare(workload: Workload) {
    // Each model that brute force defines, and the weaker ones that have no definition there.
    const MODELS: [(Consistency, &[Consistency]); 11] = [
        (ReadCommitted, &[ReadUncommitted]),
        (StrongSessionReadCommitted, &[StrongSessionReadUncommitted]),
        (StrongReadCommitted, &[StrongReadUncommitted]),
        (ReadAtomic, &[MonotonicAtomicView]),
        (
            ParallelSnapshotIsolation,
            &[ConsistentView, CursorStability],
        ),
        (SnapshotIsolation, &[]),
        (StrongSessionSnapshotIsolation, &[]),
        (StrongSnapshotIsolation, &[]),
        (Serializable, &[RepeatableRead]),
        (StrongSessionSerializable, &[]),
        (StrictSerializable, &[]),
    ];
    let mut database = Database {
        random: TestRng::deterministic_rng(RngAlgorithm::XorShift),
        workload,
        states: Vec::new(),
        written: 0,
    };
    // For each model, how many histories are invalid.
    let mut tallies = [0; MODELS.len()];
    for _ in 0..HISTORIES {
        let history = database.history();
        let shown = || {
            String::from_iter(
                history
                    .operations()
                    .map(|it| format!("\n{}", crate::Span::from(it))),
            )
        };
        for ((model, weaker), invalid) in MODELS.into_iter().zip(&mut tallies) {
            if allows(&history, model) {
                for &model in weaker.iter().chain([&model]) {
                    let finding = judge(&history, workload.has_lists(), model);
                    assert_eq!(finding, Finding::Held, "{model}{}", shown());
                }
                continue;
            }
            let finding = judge(&history, workload.has_lists(), model);
            assert!(finding.is_violated(), "{model}{}", shown());
            finding.witness().into_iter().for_each(assert_fits_its_name);
            *invalid += 1;
        }
    }
    for ((model, _), invalid) in MODELS.into_iter().zip(tallies) {
        assert!(
            (HISTORIES / 100..HISTORIES * 9 / 10).contains(&invalid),
            "{model}: {invalid}"
        );
    }
}

#[test]
fn lists_agree_with_brute_force() {
    compare(Workload::Lists);
}

#[test]
fn lists_that_are_read_at_the_end_agree_with_brute_force() {
    compare(Workload::ListsReadAtTheEnd);
}

#[test]
fn registers_agree_with_brute_force() {
    compare(Workload::Registers);
}

#[test]
fn registers_that_are_read_first_agree_with_brute_force() {
    compare(Workload::RegistersReadFirst);
}
