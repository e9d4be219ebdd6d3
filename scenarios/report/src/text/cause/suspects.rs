//! The processes that a witness blames, and what they last did.

use caplab_env::{
    Step, StepKind,
    summary::{NAME_MARKS, names},
};
use caplab_faults::Place;
use caplab_sim::Taken;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Case, Clue, subject::mention};

/// The ranks of a process's turning points, from its last backwards.
const OF_THE_FIRST: [u32; 5] = [1, 2, 4, 7, 11];
const OF_OTHERS: [u32; 1] = [8];
/// Of what it did to the things that the witness names.
const OF_HANDLING: [u32; 3] = [1, 2, 6];
/// Of what it did to anything, if the witness names nothing that it handled.
const OF_THE_LATEST: [u32; 4] = [5, 5, 5, 5];
/// Those steps must come within so many nanoseconds of the violation.
const JUST_BEFORE: u64 = 100_000_000;
/// Of its rare paths, if it tells steps too. Those say more.
const OF_RARE_PATHS: [u32; 2] = [8, 10];
/// A rare path so many nanoseconds before the violation has little to do with it.
const LONG_AGO: u64 = 1_000_000_000;
/// A rare path that a process takes more often than this is routine.
const RARE: usize = 3;

impl Case<'_> {
    /// The processes that the witness blames, the likeliest first. `circler` is the one that kept
    /// repeating a step in a stall.
    pub(super) fn blamed(&self, circler: Option<Place>) -> Vec<Place> {
        if self.is_stall() {
            return self.stalled(circler);
        }
        if !self.witness.operations.is_empty() {
            return Vec::new();
        }
        let position = |it| Some((mention(&self.witness.summary, &self.name(it))?, it));
        let mut named = Vec::from_iter(self.topology.places().filter_map(position));
        named.sort_unstable();
        named.into_iter().map(|it| it.1).collect()
    }

    /// What each of `blamed` last did, and last did to the things that the witness names.
    pub(super) fn turning_points(&self, blamed: &[Place]) -> Vec<Clue> {
        if blamed.is_empty() {
            return Vec::new();
        }
        let is_named = |name: &str| mention(&self.witness.summary, name).is_some();
        let (mut turns, mut handling, mut latest) = (Vec::new(), Vec::new(), Vec::new());
        for taken in self.steps().filter(|it| blamed.contains(&it.place)) {
            match taken.step.kind {
                StepKind::Turns | StepKind::EndsAt | StepKind::Leads | StepKind::Empties => {
                    turns.push(taken)
                }
                StepKind::Handles | StepKind::Gains | StepKind::Drops => {
                    // A bare number in a summary may count anything.
                    if names(&taken.step.text).any(|it| it.parse::<i64>().is_err() && is_named(it))
                    {
                        handling.push(taken);
                    } else if self.horizon - taken.time < JUST_BEFORE {
                        latest.push(taken);
                    }
                }
                StepKind::Logs => {}
            }
        }
        if turns.iter().any(|it| is_named(&it.step.log)) {
            turns.retain(|it| it.step.log.is_empty() || is_named(&it.step.log));
        }
        let (mut clues, mut rare_paths) = (Vec::new(), self.rare_paths(blamed, &turns));
        if turns.is_empty() {
            turns = rare_paths;
        } else {
            rare_paths.retain(|it| it.place == blamed[0] && self.horizon - it.time < LONG_AGO);
            let last = rare_paths.iter().rev().zip(OF_RARE_PATHS);
            clues.extend(last.map(|(it, rank)| self.clue_of(it, rank)));
        }
        for (number, place) in blamed.iter().enumerate() {
            let ranks = match number {
                0 => &OF_THE_FIRST[..],
                // Any of them may be the one that the rest wait for.
                _ if self.is_stall() => &OF_THE_FIRST[1..2],
                _ => &OF_OTHERS[..],
            };
            clues.extend(self.last_of(&turns, *place, ranks));
        }
        clues.extend(self.last_of(&handling, blamed[0], &OF_HANDLING));
        if handling.is_empty() && !self.is_stall() {
            clues.extend(self.last_of(&latest, blamed[0], &OF_THE_LATEST));
        }
        clues
    }

    /// The last few of the `steps` of `place`, in order. Of those that differ only in their
    /// numbers or in things that the witness does not name, one will do.
    fn last_of(&self, steps: &[Taken], place: Place, ranks: &[u32]) -> Vec<Clue> {
        let mut kinds = FxHashSet::default();
        let own = steps.iter().rev().filter(|it| {
            let things =
                names(&it.step.text).filter(|it| mention(&self.witness.summary, it).is_some());
            let kind = wording(&it.step.text);
            it.place == place && kinds.insert((kind, Vec::from_iter(things)))
        });
        let last = Vec::from_iter(own.zip(ranks));
        last.iter()
            .rev()
            .map(|(it, rank)| self.clue_of(it, **rank))
            .collect()
    }

    /// The rare paths that `blamed` took, but for those that one of `turns` tells already.
    fn rare_paths(&self, blamed: &[Place], turns: &[Taken]) -> Vec<Taken> {
        let notes = (self.run.trace.notes.iter()).filter(|it| blamed.contains(&it.place));
        let mut counts = FxHashMap::<_, usize>::default();
        (notes.clone()).for_each(|it| *counts.entry((it.place, it.text)).or_default() += 1);
        let told = FxHashSet::from_iter(turns.iter().map(|it| (it.place, it.time)));
        let rare = notes.filter(|it| {
            (1..=self.horizon).contains(&it.time)
                && counts[&(it.place, it.text.clone())] <= RARE
                && !told.contains(&(it.place, it.time))
        });
        let as_step = |it: caplab_sim::Note| Taken {
            time: it.time,
            place: it.place,
            step: Step::new(it.text),
        };
        rare.map(as_step).collect()
    }
}

/// A step's text without its names and numbers. Some numbers are hexadecimal.
fn wording(text: &str) -> String {
    let outside_names = String::from_iter(text.split(NAME_MARKS).step_by(2));
    outside_names.replace(|it: char| it.is_ascii_hexdigit(), "")
}
