//! Which replicas had a value or a log entry, and from when until when.
//!
//! A replica tells only which entry it logs, and where its log ends after a start, a cut or a copy.
//! That is enough: a log that ends at some entry has what the log had in which that entry was written.

use std::collections::{BTreeMap, BTreeSet};

use caplab_env::{StepKind, summary::names};
use caplab_faults::Place;
use caplab_sim::Taken;
use rustc_hash::FxHashMap;

use super::{
    Case,
    subject::{Subject, mention},
};

/// What one subject went through.
#[derive(Default)]
pub(super) struct Custody {
    /// Each step by which a replica came to have it, or to lack it.
    pub(super) changes: Vec<(Taken, bool)>,
    /// The steps that name it, and leave it where it is.
    pub(super) handling: Vec<Taken>,
    /// The steps by which a process began to lead its log.
    pub(super) leads: Vec<Taken>,
}

impl Custody {
    pub(super) fn holders(&self, time: u64) -> BTreeSet<Place> {
        let earlier = self.changes.iter().filter(|(it, _)| it.time <= time);
        let latest = BTreeMap::from_iter(earlier.map(|(it, has)| (it.place, *has)));
        latest
            .into_iter()
            .filter(|it| it.1)
            .map(|it| it.0)
            .collect()
    }

    fn change(&mut self, taken: Taken, has: bool) {
        // A restart that finds the thing again changes nothing.
        let is_undone = |(last, _): &mut (Taken, bool)| {
            (last.time, last.place, last.step.kind) == (taken.time, taken.place, StepKind::Empties)
        };
        if self.changes.pop_if(is_undone).is_none() {
            self.changes.push((taken, has));
        }
    }
}

impl Case<'_> {
    pub(super) fn custody(&self, subject: &Subject<'_>) -> Custody {
        let front = Some(self.topology.front_service());
        let service = subject.home.as_ref().map_or(front, |it| it.0);
        let steps = || (self.steps()).filter(|it| self.topology.service(it.place) == service);
        // For each entry at which some log comes to end: who logged it, and whether they had the subject.
        let ends = steps().filter(|it| it.step.kind == StepKind::EndsAt);
        let mut loggers: FxHashMap<_, Vec<(Place, bool)>> = ends
            .map(|it| ((it.step.log, it.step.entry), Vec::new()))
            .collect();
        let mut log = subject.home.as_ref().map(|it| it.1.clone());
        let (mut custody, mut entries) = (Custody::default(), BTreeSet::new());
        let mut holders = BTreeSet::new();
        let written = subject.write.map_or(0, |it| it.start);
        let key = subject
            .write
            .filter(|it| it.key.as_text().is_some())
            .map(|it| it.key.to_string());
        for taken in steps().filter(|it| it.time >= written) {
            let Taken { place, step, .. } = &taken;
            if step.kind != StepKind::Empties && log.as_ref().is_some_and(|it| *it != step.log) {
                continue;
            }
            let (had, is_named) = (holders.contains(place), subject.is_in(step));
            let at_entry = || (step.log.clone(), step.entry.clone());
            let has = match step.kind {
                StepKind::Logs => {
                    if is_named && entries.insert(step.entry.clone()) && had {
                        let mut again = taken.clone();
                        again.step.text =
                            format!("logged {} again, at {}", subject.title(), step.entry);
                        custody.handling.push(again);
                    }
                    if let Some(all) = loggers.get_mut(&at_entry()) {
                        all.push((*place, had || is_named));
                    }
                    had || is_named
                }
                StepKind::EndsAt => {
                    let all = &loggers[&at_entry()];
                    let own = all.iter().rfind(|it| it.0 == *place);
                    own.or(all.first()).is_some_and(|it| it.1)
                }
                StepKind::Gains => had || is_named,
                StepKind::Drops => had && !is_named,
                StepKind::Empties => false,
                StepKind::Leads => {
                    custody.leads.extend(log.is_some().then_some(taken));
                    continue;
                }
                StepKind::Turns | StepKind::Handles => {
                    // A step may know a value only by its place in the log, or by its key.
                    let is_at = |it: &str| {
                        it.contains(' ') && entries.iter().any(|entry| mention(entry, it).is_some())
                    };
                    let is_by_place =
                        had && subject.write.is_some() && names(&step.text).any(is_at);
                    let is_by_key = key
                        .as_ref()
                        .is_some_and(|key| names(&step.text).any(|it| it == key));
                    if is_named || is_by_place || is_by_key {
                        let mut taken = taken;
                        if is_by_place {
                            taken.step.text += &format!(". That was {}", subject.title());
                        }
                        custody.handling.push(taken);
                    }
                    continue;
                }
            };
            if has != had {
                log.get_or_insert_with(|| step.log.clone());
                match has {
                    true => holders.insert(*place),
                    false => holders.remove(place),
                };
                custody.change(taken, has);
            }
        }
        custody
    }
}
