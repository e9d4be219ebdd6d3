//! `copies-kept`: a replica says that it has a copy only once its disk has, and keeps that. A write
//! is on `w` disks when its client hears of it, under a stamp that no other write has.

use caplab_kv::leaderless::reports::{
    Answer, Clock, Content, Key, Purpose, Question, Report, Stamp, State,
};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    Scene, Verdict,
    commands::Acknowledged,
    disks::Step,
    quoted,
    states::{advance, covers, describe, has_seen, has_version, is_tombstone, join, stamps},
};

#[derive(Clone)]
pub(super) struct Keeping {
    /// What each node has said that it has.
    promised: Vec<FxHashMap<Key, State>>,
    /// With version vectors, all that the writes of each key have replaced.
    replaced: FxHashMap<Key, Clock>,
    /// For each key and actor of a version vector, the node that counts, and its last counter.
    actors: FxHashMap<(Key, u64), (usize, u64)>,
    /// When the write under each stamp was made, by [`fingerprint`].
    stamps: FxHashMap<u64, u64>,
}

impl Keeping {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            promised: vec![FxHashMap::default(); hosts],
            replaced: FxHashMap::default(),
            actors: FxHashMap::default(),
            stamps: FxHashMap::default(),
        }
    }

    pub(super) fn excuse(&mut self, host: usize) {
        self.promised[host - 1].clear();
    }

    pub(super) fn judge(&mut self, scene: &Scene) -> Verdict {
        for step in &scene.steps {
            self.judge_step(scene.change.host, step)?;
        }
        match (scene.change.now, &scene.question) {
            (Report::Asked(.., Question::Mint(key, context, ..)), _) => {
                advance(self.replaced.entry(key.clone()).or_default(), context);
                Ok(())
            }
            // It may have lost any of its stamps, so its actors have none left to give.
            (Report::Opened, _) if scene.is_damaged() => {
                let own = self
                    .actors
                    .values_mut()
                    .filter(|it| it.0 == scene.change.host);
                own.for_each(|it| it.1 = u64::MAX);
                Ok(())
            }
            (Report::Answered(.., Answer::State(state)), Some(Question::Mint(key, _, new, _))) => {
                self.promise(scene, key, state)?;
                self.judge_mint(scene.change.host, key, state, new)
            }
            (Report::Answered(.., Answer::States(all)), _) => {
                (all.iter()).try_for_each(|(key, state, _)| self.promise(scene, key, state))
            }
            (Report::Answered(.., Answer::Stored), Some(Question::Store(key, state, ..)))
            | (Report::Answered(.., Answer::State(state)), Some(Question::Read(key)))
            | (Report::Asked(_, Purpose::Handoff(_), Question::Store(key, state, ..)), _) => {
                self.promise(scene, key, state)
            }
            _ => (scene.write.iter()).try_for_each(|it| self.judge_write(scene, it)),
        }
    }

    fn promise(&mut self, scene: &Scene, key: &Key, state: &State) -> Verdict {
        let host = scene.change.host;
        let Some(disk) = scene.disks.of(scene.change, host) else {
            return Ok(());
        };
        if disk.holds(key, state) {
            let promised = self.promised[host - 1].entry(key.clone());
            join(promised.or_insert_with(|| state.clone()), state);
        } else if !disk.has_removed(key, state) && !scene.may_be_forgotten(key) {
            let kept = disk.get(key).cloned().unwrap_or_default();
            return Err(format!(
                "kv-{host} answered for {} of {}, while a power loss would leave it {}.",
                describe(state),
                quoted(key),
                describe(&kept.state)
            ));
        }
        Ok(())
    }

    fn judge_mint(&mut self, host: usize, key: &Key, state: &State, new: &Content) -> Verdict {
        // A write that was sent twice has two versions.
        let mut stamps = state
            .siblings
            .iter()
            .filter(|it| it.1 == *new)
            .map(|it| it.0);
        let (Some(Stamp { counter, actor }), None) = (stamps.next(), stamps.next()) else {
            return Ok(());
        };
        match self.actors.insert((key.clone(), actor), (host, counter)) {
            Some((counting, last)) if counting != host || last >= counter => Err(format!(
                "kv-{host} stamped {} with {counter}:{actor:x}, which another write may have had.",
                quoted(key)
            )),
            _ => Ok(()),
        }
    }

    fn judge_step(&mut self, host: usize, Step { key, before, after }: &Step) -> Verdict {
        // Other checks judge hand-offs and purges.
        if after.is_none() && (!before.hints.is_empty() || is_tombstone(&before.state)) {
            self.promised[host - 1].remove(key);
        }
        let Some(promised) = self.promised[host - 1].get(key) else {
            return Ok(());
        };
        let nothing = State::default();
        let after = after.as_ref().map_or(&nothing, |it| &it.state);
        let is_kept = |stamp| {
            after.clock.0.is_empty()
                || has_version(after, stamp)
                || self.replaced.get(key).is_some_and(|it| has_seen(it, stamp))
        };
        if covers(after, promised) && stamps(promised).all(is_kept) {
            return Ok(());
        }
        Err(format!(
            "kv-{host} had answered for {} of {}, and its disk now has {}.",
            describe(promised),
            quoted(key),
            describe(after)
        ))
    }

    fn judge_write(&mut self, scene: &Scene, write: &Acknowledged) -> Verdict {
        let (rules, Acknowledged { key, state, .. }) = (scene.rules, write);
        let is_reused = state.siblings.iter().any(|(stamp, content)| {
            let earlier = (self.stamps).insert(fingerprint(key, *stamp), content.written_at);
            earlier.is_some_and(|it| it != content.written_at)
        });
        let holds = |host: &usize| {
            let is_owner = rules.owns(*host, key);
            let disk = scene.disks.if_unharmed(scene.change, *host);
            disk.map_or(is_owner || rules.has_stand_ins, |disk| {
                let is_hinted = || disk.get(key).is_some_and(|it| !it.hints.is_empty());
                (is_owner || is_hinted()) && disk.holds(key, state)
            })
        };
        let holders = (1..=rules.hosts).filter(holds).take(rules.w).count();
        let flaw = if is_reused {
            "though another write has had that stamp".to_owned()
        } else if holders < rules.w && !scene.may_be_forgotten(key) {
            format!("which {holders} of the {} disks needed would keep", rules.w)
        } else {
            return Ok(());
        };
        let (host, state, key) = (scene.change.host, describe(state), quoted(key));
        Err(format!("kv-{host} acknowledged {state} of {key}, {flaw}."))
    }
}

/// Stands for a key's stamp, of which a run has as many as it has writes.
fn fingerprint(key: &Key, stamp: Stamp) -> u64 {
    let both = u128::from(stamp.counter) << 64 | u128::from(stamp.actor);
    xxh3_64_with_seed(&both.to_le_bytes(), xxh3_64(key))
}
