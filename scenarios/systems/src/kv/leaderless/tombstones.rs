//! `tombstones-kept`: no node forgets a delete within the grace period, or says that one is older
//! than it is.

use std::time::Duration;

use caplab_faults::Effect;
use caplab_kv::leaderless::reports::{Answer, Content, Key, Question, Report, State};
use rustc_hash::FxHashMap;

use super::{Change, Rules, Scene, Verdict, disks::Step, quoted, states::is_tombstone};

/// For the rounding of clocks that drift.
const SLACK: Duration = Duration::from_millis(1);

/// When each delete truly left its coordinator.
#[derive(Clone)]
pub(super) struct Deletes {
    grace: Duration,
    /// By key and by the coordinator's own time for it.
    times: FxHashMap<(Key, u64), Duration>,
    earliest: FxHashMap<Key, Duration>,
}

impl Deletes {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            grace: rules.grace,
            times: FxHashMap::default(),
            earliest: FxHashMap::default(),
        }
    }

    pub(super) fn see(&mut self, change: &Change) {
        let mut note = |key: &Key, content: &Content| {
            if content.value.is_none() {
                let time = self.times.entry((key.clone(), content.written_at));
                time.or_insert(change.time());
                self.earliest.entry(key.clone()).or_insert(change.time());
            }
        };
        match change.now {
            Report::Asked(.., Question::Mint(key, _, content, _)) => note(key, content),
            Report::Asked(.., Question::Store(key, state, ..)) => {
                state.siblings.iter().for_each(|it| note(key, &it.1));
            }
            _ => {}
        }
    }

    /// Whether a node may have purged `key`. Its copies may then go back to any earlier state.
    pub(super) fn may_be_forgotten(&self, change: &Change, key: &Key) -> bool {
        (self.earliest.get(key)).is_some_and(|it| longest_since(change, *it) > self.grace)
    }

    /// The most that any clock can make of a tombstone's age.
    fn age(&self, change: &Change, key: &Key, state: &State) -> Option<Duration> {
        let deletes = Some(state).filter(|it| is_tombstone(it))?.siblings.iter();
        let times = deletes.filter_map(|it| self.times.get(&(key.clone(), it.1.written_at)));
        Some(longest_since(change, *times.max()?))
    }
}

fn longest_since(change: &Change, time: Duration) -> Duration {
    let drifts = change.faults().iter().map(|it| match it.fault.effect {
        Effect::ClockSkew { drift, .. } => drift.max(0.0),
        _ => 0.0,
    });
    (change.time() - time).mul_f64(1.0 + drifts.sum::<f64>()) + SLACK
}

pub(super) fn judge(scene: &Scene) -> Verdict {
    let (change, host) = (scene.change, scene.change.host);
    // A stand-in may have handed it over.
    let is_purge = |step: &&Step| step.after.is_none() && step.before.hints.is_empty();
    for Step { key, before, .. } in scene.steps.iter().filter(is_purge) {
        let age = scene.deletes.age(change, key, &before.state);
        if let Some(age) = age.filter(|it| *it <= scene.rules.grace) {
            let key = quoted(key);
            return Err(format!(
                "kv-{host} forgot the delete of {key}, which is at most {age:.3?} old."
            ));
        }
    }
    let judge = |key: &Key, state: &State, claimed| match scene.deletes.age(change, key, state) {
        Some(age) if claimed > age => Err(format!(
            "kv-{host} says that {} was deleted {claimed:.3?} ago, but it is at most {age:.3?}.",
            quoted(key)
        )),
        _ => Ok(()),
    };
    match change.now {
        Report::Asked(.., Question::Store(key, state, age, _)) => judge(key, state, *age),
        Report::Answered(.., Answer::States(all)) => all
            .iter()
            .try_for_each(|(key, state, age)| judge(key, state, *age)),
        _ => Ok(()),
    }
}
