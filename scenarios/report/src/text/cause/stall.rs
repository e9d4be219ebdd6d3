//! Whom to blame when a cluster does not recover. The witness of that names everyone or nobody.

use caplab_env::{Role, StepKind};
use caplab_faults::Place;
use caplab_history::Check;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Case, Clue};
use crate::text::count;

/// A step that is taken so often after the last fault shows a process going round in circles.
const IN_CIRCLES: u64 = 20;

impl Case<'_> {
    pub(super) fn is_stall(&self) -> bool {
        self.check.name == Check::Recovers
    }

    /// The processes that never found a role to serve in, or else the one that went round in
    /// circles, or else those that clients use. The one whose role changed last comes first.
    pub(super) fn stalled(&self, circler: Option<Place>) -> Vec<Place> {
        let roles = self.run.trace.roles.iter();
        let mut latest = Vec::from_iter(roles.take_while(|it| it.time <= self.horizon));
        let mut seen = FxHashSet::default();
        latest.reverse();
        // Nobody expects a process to serve while a fault is kept up against it.
        let episodes = self.run.record.episodes.iter();
        let lasting = episodes.filter_map(|it| it.strike_at(self.horizon.saturating_sub(1)));
        seen.extend(lasting.flat_map(|it| &it.places).copied());
        latest.retain(|it| seen.insert(it.place));
        let serves = |role| matches!(role, Role::Leader | Role::Follower | Role::Peer);
        let front = Some(self.topology.front_service());
        if latest.iter().any(|it| !serves(it.role)) {
            latest.retain(|it| !serves(it.role));
        } else if let Some(place) = circler {
            return vec![place];
        } else {
            latest.retain(|it| self.topology.service(it.place) == front);
        }
        latest.into_iter().map(|it| it.place).collect()
    }

    /// In a stall, the step that a process of the clients' service repeated most after the faults.
    pub(super) fn repetition(&self) -> Option<(Place, Clue)> {
        if !self.is_stall() {
            return None;
        }
        let ends = self
            .run
            .record
            .episodes
            .iter()
            .filter_map(|it| it.end)
            .filter(|it| *it < self.horizon);
        let (healed, front) = (ends.max().unwrap_or(0), self.topology.front_service());
        let mut counts = FxHashMap::default();
        for taken in self.steps().filter(|it| it.time > healed) {
            if taken.step.kind != StepKind::Logs
                && self.topology.service(taken.place) == Some(front)
            {
                let key = (taken.place, taken.step.text.clone());
                counts.entry(key).or_insert((0, taken)).0 += 1;
            }
        }
        let all = counts.into_values().filter(|it| it.0 >= IN_CIRCLES);
        let (times, first) = all.max_by_key(|(times, it)| (*times, it.place, it.time))?;
        let mut clue = self.clue_of(&first, 2).toned("alarm");
        clue.text += &format!(" It did the same {} more times.", count(times - 1));
        Some((first.place, clue))
    }
}
