//! Steps whose outcome is unknown, as a stock to draw on.
//!
//! Once begun, such steps never have to end, so those with the same action are interchangeable:
//! the search only counts how many of each *class* it has used.

use std::ops::Range;

use super::steps::{Action, NEVER, Problem, State, Step};

pub(super) struct Class {
    pub(super) action: Action,
    /// When each member began, in order.
    pub(super) starts: Vec<u32>,
    /// The position after which no step can need it, so that its count can be forgotten.
    pub(super) expires: u32,
}

/// The classes, sorted by the state that they make.
pub(super) struct Timeouts(pub(super) Vec<Class>);

impl Timeouts {
    pub(super) fn new(problem: &Problem, steps: &[Step]) -> Self {
        let mut unsure: Vec<_> = steps.iter().filter(|step| !step.is_certain()).collect();
        unsure.sort_unstable_by_key(|step| (step.action.makes(), step.action, step.start));
        let class = |members: &[&Step]| Class {
            action: members[0].action,
            starts: members.iter().map(|step| step.start).collect(),
            expires: NEVER,
        };
        let mut classes: Vec<_> = unsure
            .chunk_by(|a, b| a.action == b.action)
            .map(class)
            .collect();
        if problem.prefixes.is_none() && !classes.is_empty() {
            let mut needed_until = vec![0; problem.states];
            for step in steps {
                if let Some(state) = step.action.needs() {
                    needed_until[state as usize] = step.end.max(needed_until[state as usize]);
                }
            }
            for class in &mut classes {
                class.expires = class
                    .action
                    .makes()
                    .map_or(NEVER, |state| needed_until[state as usize]);
            }
        }
        Self(classes)
    }

    /// The numbers of the classes that make `state`.
    pub(super) fn making(&self, state: State) -> Range<usize> {
        let first = self
            .0
            .partition_point(|class| class.action.makes() < Some(state));
        let count = self.0[first..]
            .iter()
            .take_while(|class| class.action.makes() == Some(state))
            .count();
        first..first + count
    }
}
