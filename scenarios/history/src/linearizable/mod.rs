//! Linearizability of registers, strings that grow by appending, and locks.
//!
//! Keys are independent, so each is decided alone:
//!
//! 1. `steps` turns its operations into actions on numbered states, and drops those that cannot
//!    matter: failures, unanswered reads, and timed-out writes that nobody saw.
//! 2. `blocks` decides everything about values that were written only once, in O(n log n).
//! 3. `search` looks for an order of whatever is left. The problem is NP-complete, so it has limits.

mod blocks;
mod explain;
mod memo;
mod prefixes;
mod search;
mod steps;
#[cfg(test)]
mod tests;
mod timeouts;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::search::{Order, Progress, Search};
use self::steps::Problem;
use crate::finding::On;
use crate::{Finding, History, Kind, Model, Operation, Value};

/// The steps that one key searches before the next has its turn.
const TURN: u64 = 50_000;
/// The memory for remembered configurations, over all keys.
const MEMO_BYTES: usize = 256 << 20;

/// When a search gives up and answers unknown. The default is never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    steps: Option<u64>,
    time: Option<Duration>,
}

impl Limits {
    /// Gives up after about this many steps, so the finding is the same on every machine.
    pub fn steps(steps: u64) -> Self {
        Self {
            steps: Some(steps),
            time: None,
        }
    }

    /// Gives up after about this much real time.
    pub fn time(time: Duration) -> Self {
        Self {
            steps: None,
            time: Some(time),
        }
    }
}

/// Each key's operations can be put in one order that keeps real time and that `model` allows.
///
/// Operations that the model does not have are skipped. Only registers, strings and locks are
/// judged so. Other models give an unknown finding: see [`Model::check`].
pub fn linearizable(history: &History, model: Model, limits: Limits) -> Finding {
    linearizable_from(history, model, &Value::Nil, limits)
}

/// The same, where each key starts as `initial`.
pub(crate) fn linearizable_from(
    history: &History,
    model: Model,
    initial: &Value,
    limits: Limits,
) -> Finding {
    if !model.is_judged_by_linearizability() {
        return Finding::Unknown(format!("the {model} model has no linearizability check"));
    }
    match decide(history, model, initial, limits, true, Order::Eager) {
        Finding::Violated(witness) if model == Model::CasRegister => {
            Finding::Violated(explain::with_failed_write(history, initial, witness))
        }
        finding => finding,
    }
}

fn decide(
    history: &History,
    model: Model,
    initial: &Value,
    limits: Limits,
    use_blocks: bool,
    order: Order,
) -> Finding {
    let deadline = limits
        .time
        .and_then(|time| Instant::now().checked_add(time));
    let mut searches = VecDeque::new();
    for operations in by_key(history, model) {
        let problem = Problem::new(operations, model, initial);
        let steps = if use_blocks && problem.prefixes.is_none() {
            match blocks::reduce(&problem) {
                Ok(steps) => steps,
                Err(conflict) => return Finding::Violated(explain::conflict(&problem, conflict)),
            }
        } else {
            problem.steps.clone()
        };
        if !steps.is_empty() {
            searches.push_back((problem, steps, None));
        }
    }

    // Keys take turns, so that a hard one does not hide an evident violation on another.
    let mut spent = 0;
    let mut begun = 0;
    while let Some((problem, steps, search)) = searches.pop_front() {
        let allowance = limits
            .steps
            .map_or(TURN, |limit| limit.saturating_sub(spent).min(TURN));
        if allowance == 0 || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Finding::Unknown(format!(
                "the search for an order of the operations{} reached its limit after {spent} steps",
                On(problem.key())
            ));
        }
        let mut search = search.unwrap_or_else(|| {
            begun += 1;
            Race::new(Search::new(&problem, steps, order))
        });
        let (progress, used) = search.run(&problem, allowance, MEMO_BYTES / begun);
        spent += used;
        match progress {
            Progress::Ordered => begun -= 1,
            Progress::Stuck(step) => return Finding::Violated(explain::dead_end(&problem, step)),
            Progress::Paused => searches.push_back((problem, Vec::new(), Some(search))),
        }
    }
    Finding::Held
}

/// One key's search. Once it stalls, a thrifty rival gets every turn after one without progress.
struct Race {
    first: Search,
    rival: Option<Search>,
    is_rivals_turn: bool,
}

impl Race {
    fn new(first: Search) -> Self {
        Self {
            first,
            rival: None,
            is_rivals_turn: false,
        }
    }

    fn run(&mut self, problem: &Problem, allowance: u64, memo_bytes: usize) -> (Progress, u64) {
        if std::mem::take(&mut self.is_rivals_turn) {
            self.rival = self.rival.take().or_else(|| self.first.thrifty(problem));
            if let Some(rival) = &mut self.rival {
                return rival.run(problem, allowance, memo_bytes / 2);
            }
        }
        let before = self.first.furthest();
        let outcome = self.first.run(problem, allowance, memo_bytes / 2);
        self.is_rivals_turn = self.first.furthest() == before;
        outcome
    }
}

/// The operations that may have had an effect or a result, for each key in order of appearance.
fn by_key(history: &History, model: Model) -> Vec<Vec<Operation<'_>>> {
    let mut numbers = FxHashMap::default();
    let mut keys: Vec<Vec<Operation>> = Vec::new();
    for operation in history.operations() {
        if operation.outcome() != Kind::Fail && model.has(operation.f()) {
            let number = *numbers.entry(operation.key()).or_insert(keys.len());
            if number == keys.len() {
                keys.push(Vec::new());
            }
            keys[number].push(operation);
        }
    }
    keys
}
