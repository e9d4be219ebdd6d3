//! `copies-kept`: a replica says that it has a copy only once its disk has, and keeps that. A write
//! is on `w` disks when its client hears of it.

use bytes::Bytes;
use caplab_kv::leaderless::reports::{Answer, Clock, Question, Report, State};
use rustc_hash::FxHashMap;

use super::{
    Change, Rules, Verdict,
    commands::{Acknowledged, Commands},
    disks::{Disks, Step},
    questions::Questions,
    quoted,
    states::{Stamp, advance, covers, describe, has_seen, is_tombstone, join},
    tombstones::Deletes,
};

#[derive(Clone)]
pub(super) struct Keeping {
    rules: Rules,
    commands: Commands,
    questions: Questions,
    deletes: Deletes,
    disks: Disks,
    /// What each node has said that it has.
    promised: Vec<FxHashMap<Bytes, State>>,
    /// With version vectors, all that the writes of each key have replaced.
    replaced: FxHashMap<Bytes, Clock>,
    /// When the write under each stamp was made.
    stamps: FxHashMap<(Bytes, Stamp), u64>,
}

impl Keeping {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            commands: Commands::new(rules),
            questions: Questions::default(),
            deletes: Deletes::new(rules),
            disks: Disks::new(rules.hosts),
            promised: vec![FxHashMap::default(); rules.hosts],
            replaced: FxHashMap::default(),
            stamps: FxHashMap::default(),
        }
    }

    pub(super) fn see(&mut self, change: &Change) -> Verdict {
        self.deletes.see(change);
        if self.disks.see(change) {
            self.promised[change.host - 1].clear();
        }
        let steps = self.disks.steps(change);
        self.judge_steps(steps)?;
        match change.now {
            Report::Asked(.., Question::Mint(key, context, ..)) => {
                advance(self.replaced.entry(key.clone()).or_default(), context);
            }
            Report::Answered(.., Answer::States(states)) => {
                for (key, state) in states {
                    self.promise(change, key, state)?;
                }
            }
            _ => {}
        }
        match self.questions.see(change) {
            Some((Question::Store(key, state, _), Answer::Stored)) => {
                self.promise(change, &key, &state)?;
            }
            Some((Question::Read(key) | Question::Mint(key, ..), Answer::State(state))) => {
                self.promise(change, &key, state)?;
            }
            _ => {}
        }
        match self.commands.see(change) {
            Ok(Some(write)) => self.count_disks(change, &write),
            _ => Ok(()),
        }
    }

    fn promise(&mut self, change: &Change, key: &Bytes, state: &State) -> Verdict {
        let host = change.host;
        for (stamp, content) in &state.versions {
            let earlier = (self.stamps).insert((key.clone(), *stamp), content.written_at);
            if earlier.is_some_and(|it| it != content.written_at) {
                let (key, state) = (quoted(key), describe(state));
                return Err(format!(
                    "kv-{host} has {state} of {key}, but another write has had that stamp"
                ));
            }
        }
        let mut steps = Vec::new();
        let Some(disk) = self.disks.look(change, host, &mut steps) else {
            return Ok(());
        };
        let (holds, has_held) = (disk.holds(key, state), disk.has_held(key, state));
        if !has_held && !self.deletes.may_be_forgotten(change, key) {
            let kept = disk.get(key).cloned().unwrap_or_default();
            return Err(format!(
                "kv-{host} answered for {} of {}, while a power loss would leave it {}",
                describe(state),
                quoted(key),
                describe(&kept.state)
            ));
        }
        self.judge_steps(steps)?;
        if holds {
            let promised = self.promised[host - 1].entry(key.clone());
            join(promised.or_default(), state);
        }
        Ok(())
    }

    fn judge_steps(&mut self, steps: Vec<Step>) -> Verdict {
        for step in steps {
            let (host, key) = (step.host, &step.key);
            // Other checks judge hand-offs and purges.
            let may_go = !step.before.hints.is_empty() || is_tombstone(&step.before.state);
            if step.after.is_none() && may_go {
                self.promised[host - 1].remove(key);
            }
            let Some(promised) = self.promised[host - 1].get(key) else {
                continue;
            };
            let after = step.after.unwrap_or_default().state;
            let is_kept = |stamp: &Stamp| {
                let replaced = self.replaced.get(key);
                after.clock.is_empty()
                    || after.versions.contains_key(stamp)
                    || replaced.is_some_and(|it| has_seen(it, *stamp))
            };
            if !covers(&after, promised) || !promised.versions.keys().all(is_kept) {
                return Err(format!(
                    "kv-{host} had answered for {} of {}, and its disk now has {}",
                    describe(promised),
                    quoted(key),
                    describe(&after)
                ));
            }
        }
        Ok(())
    }

    fn count_disks(&mut self, change: &Change, write: &Acknowledged) -> Verdict {
        let (rules, Acknowledged { key, state, .. }) = (self.rules, write);
        let (mut steps, mut holders) = (Vec::new(), 0);
        for host in (1..=rules.hosts).filter(|it| rules.has_stand_ins || rules.owns(*it, key)) {
            // A harmed disk may have lost it since it answered.
            let disk = self.disks.look(change, host, &mut steps);
            let disk = disk.filter(|_| change.disk(host).harms() == 0);
            holders += usize::from(disk.is_none_or(|disk| {
                let is_hinted = disk.get(key).is_some_and(|it| !it.hints.is_empty());
                disk.holds(key, state) && (is_hinted || rules.owns(host, key))
            }));
        }
        if holders < rules.w && !self.deletes.may_be_forgotten(change, key) {
            return Err(format!(
                "kv-{} acknowledged {} of {}, which {holders} of the {} disks needed would keep \
                 for its owners",
                change.host,
                describe(state),
                quoted(key),
                rules.w
            ));
        }
        self.judge_steps(steps)
    }
}
