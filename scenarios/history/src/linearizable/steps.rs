//! One key's operations as actions on numbered states.

use rustc_hash::FxHashMap;

use super::prefixes::Prefixes;
use crate::{Model, Operation, Value};

/// The number of a value.
pub(super) type State = u32;
/// Stands for every value that no operation depends on: they cannot be told apart.
pub(super) const UNSEEN: State = 0;
/// The end of a step whose outcome is unknown.
pub(super) const NEVER: u32 = u32::MAX;

static NIL: Value = Value::Nil;
static HELD: Value = Value::Bool(true);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    Read(State),
    Write(State),
    Swap(State, State),
    /// Adds the suffix with this number in [`Prefixes`].
    Append(u32),
}

impl Action {
    /// The state that it must find.
    pub(super) fn needs(self) -> Option<State> {
        match self {
            Self::Read(state) | Self::Swap(state, _) => Some(state),
            Self::Write(_) | Self::Append(_) => None,
        }
    }

    /// The state that it puts in place.
    pub(super) fn makes(self) -> Option<State> {
        match self {
            Self::Write(state) | Self::Swap(_, state) => Some(state),
            Self::Read(_) | Self::Append(_) => None,
        }
    }
}

/// An action with its interval. Positions count from 1; the initial state is written at 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) start: u32,
    pub(super) end: u32,
    pub(super) action: Action,
    /// Its place in [`Problem::operations`].
    pub(super) operation: u32,
}

impl Step {
    pub(super) fn is_certain(&self) -> bool {
        self.end != NEVER
    }
}

/// Everything about one key.
pub(super) struct Problem<'a> {
    pub(super) operations: Vec<Operation<'a>>,
    /// In the order of their starts.
    pub(super) steps: Vec<Step>,
    pub(super) initial: State,
    /// One more than the greatest state in `steps`.
    pub(super) states: usize,
    /// Present if any step appends.
    pub(super) prefixes: Option<Prefixes>,
    pub(super) model: Model,
}

impl<'a> Problem<'a> {
    pub(super) fn new(operations: Vec<Operation<'a>>, model: Model, initial: &'a Value) -> Self {
        let mut numbers = FxHashMap::default();
        numbers.reserve(operations.len() / 2);
        let mut values = vec![&NIL];
        let mut number = |value: &'a Value| {
            let missing = model == Model::Kv && value.as_text() == Some("");
            let value = if missing { &NIL } else { value };
            *numbers.entry(value).or_insert_with(|| {
                values.push(value);
                values.len() as State - 1
            })
        };
        let initial = number(initial);
        let mut steps = Vec::with_capacity(operations.len());
        let mut appends = false;
        for (place, operation) in operations.iter().enumerate() {
            let argument = operation.argument();
            let action = match operation.f() {
                "read" | "get" => Action::Read(number(operation.value())),
                "write" | "put" => Action::Write(number(argument)),
                "append" => Action::Append(number(argument)),
                "acquire" => Action::Swap(initial, number(&HELD)),
                "release" => Action::Swap(number(&HELD), initial),
                _ => match argument
                    .as_pair()
                    .map(|(old, new)| (number(old), number(new)))
                {
                    Some((old, new)) if old == new => Action::Read(old),
                    Some((old, new)) => Action::Swap(old, new),
                    None => continue,
                },
            };
            appends |= matches!(action, Action::Append(_));
            let end = if operation.is_ok() {
                operation.end() as u32 + 1
            } else {
                NEVER
            };
            if end != NEVER || !matches!(action, Action::Read(_)) {
                steps.push(Step {
                    start: operation.start() as u32 + 1,
                    end,
                    action,
                    operation: place as u32,
                });
            }
        }
        let mut problem = Self {
            operations,
            steps,
            initial,
            states: values.len(),
            prefixes: None,
            model,
        };
        if appends {
            problem.number_by_prefix(&values);
        } else {
            problem.forget_unseen();
        }
        problem
    }

    pub(super) fn key(&self) -> &'a Value {
        self.operations[0].key()
    }

    pub(super) fn operation(&self, step: Step) -> Operation<'a> {
        self.operations[step.operation as usize]
    }

    fn forget_unseen(&mut self) {
        let mut seen = vec![false; self.states];
        let mut unsure_swaps = Vec::new();
        for step in &self.steps {
            match (step.action, step.action.needs()) {
                (Action::Swap(old, new), _) if !step.is_certain() => unsure_swaps.push((new, old)),
                (_, Some(state)) => seen[state as usize] = true,
                _ => {}
            }
        }
        // A timed-out swap to a value that was seen may in turn have seen the value before it.
        unsure_swaps.sort_unstable();
        let mut work: Vec<_> = unsure_swaps
            .iter()
            .filter(|(new, _)| seen[*new as usize])
            .map(|swap| swap.1)
            .collect();
        while let Some(state) = work.pop() {
            if !std::mem::replace(&mut seen[state as usize], true) {
                let first = unsure_swaps.partition_point(|(new, _)| *new < state);
                work.extend(
                    unsure_swaps[first..]
                        .iter()
                        .take_while(|(new, _)| *new == state)
                        .map(|swap| swap.1),
                );
            }
        }
        self.steps.retain_mut(|step| match &mut step.action {
            Action::Write(state) | Action::Swap(_, state) if !seen[*state as usize] => {
                *state = UNSEEN;
                step.is_certain()
            }
            _ => true,
        });
    }

    fn number_by_prefix(&mut self, values: &[&Value]) {
        let needed = self.steps.iter().filter_map(|step| step.action.needs());
        let prefixes = Prefixes::new(values, needed);
        let states: Vec<_> = (0..values.len() as u32)
            .map(|value| prefixes.whole(value))
            .collect();
        let state = |value: State| states[value as usize];
        self.initial = state(self.initial);
        self.steps.retain_mut(|step| {
            step.action = match step.action {
                Action::Read(value) => Action::Read(state(value)),
                Action::Write(value) => Action::Write(state(value)),
                Action::Swap(old, new) => Action::Swap(state(old), state(new)),
                append @ Action::Append(_) => append,
            };
            step.is_certain() || step.action.makes() != Some(UNSEEN)
        });
        self.prefixes = Some(prefixes);
    }
}
