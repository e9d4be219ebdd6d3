//! `fit-to-serve`: where quorums overlap, a replica answers reads only with every acknowledged write
//! that counted on it. So one that has lost data must first warn all its peers, and pull from them twice. And
//! unless it may serve alone, it never opens another cluster's directory.

use std::collections::{BTreeMap, BTreeSet};

use caplab_env::DiskView;
use caplab_kv::leaderless::reports::{Answer, Key, Question, Report, State};

use super::{
    Change, DIRECTORY, Rules, Scene, Verdict, quoted,
    states::{covers, describe, join},
};
use crate::strikes;

#[derive(Clone, Default)]
struct Replica {
    /// The acknowledged writes that counted on it.
    owes: BTreeMap<Key, State>,
    was_empty: bool,
    /// The passes over all peers that its refill still needs.
    passes: u8,
    /// The peers that know that it has lost data, and so no longer count what it said before.
    warned: BTreeSet<usize>,
    /// The peers that it has asked during this pass, and those of them that have answered.
    asked: BTreeSet<usize>,
    heard: BTreeSet<usize>,
}

impl Replica {
    fn begin_pass(&mut self, left: u8) {
        self.passes = left;
        self.asked.clear();
        self.heard.clear();
    }

    fn follow_refill(&mut self, scene: &Scene) {
        let (change, peers) = (scene.change, scene.rules.hosts - 1);
        match change.now {
            Report::Starting => {
                let disk = change.disk(change.host).with_unsynced();
                self.was_empty = disk.list(DIRECTORY).is_empty();
                self.warned.clear();
            }
            Report::Opened if peers > 0 && (self.was_empty || scene.is_damaged()) => {
                self.begin_pass(2);
            }
            Report::Asked(peer, _, Question::Compare) if self.passes > 0 => {
                self.asked.insert(*peer);
            }
            Report::Heard(peer, _, Answer::Digests)
                if self.asked.contains(peer) && self.warned.contains(peer) =>
            {
                self.heard.insert(*peer);
                if self.heard.len() == peers {
                    self.begin_pass(self.passes - 1);
                }
            }
            _ => {}
        }
    }

    fn judge_refill(&self, change: &Change) -> Verdict {
        if self.passes == 0 || change.disk(change.host).is_foreign() {
            return Ok(());
        }
        Err(format!(
            "kv-{} started without its data, and serves reads after {} of the 2 passes over its \
             peers that a refill needs.",
            change.host,
            2 - self.passes
        ))
    }

    fn judge_copy(&self, scene: &Scene, key: &Key, state: &State) -> Verdict {
        let (change, rules, host) = (scene.change, scene.rules, scene.change.host);
        let Some(owed) = self.owes.get(key).filter(|it| !covers(state, it)) else {
            return Ok(());
        };
        let harmed = rules.owners(key).filter(|it| change.disk(*it).harms() > 0);
        if harmed.count() >= rules.w
            || change.disk(host).is_foreign()
            || strikes::may_hide_rot(change)
            || scene.may_be_forgotten(key)
        {
            return Ok(());
        }
        Err(format!(
            "kv-{host} serves reads with {} of {}, though {} was acknowledged on its word.",
            describe(state),
            quoted(key),
            describe(owed)
        ))
    }
}

fn has_identity(disk: &DiskView) -> bool {
    (disk.list(DIRECTORY).iter()).any(|it| it.starts_with("cluster-"))
}

/// Several strangers can pass for a cluster, and a node without an identity may join one.
fn is_lone_stranger(change: &Change, rules: Rules) -> bool {
    let (own, hosts) = (change.disk(change.host), 1..=rules.hosts);
    let mut others = (hosts.filter(|it| *it != change.host)).map(|it| change.disk(it));
    !rules.may_serve_alone
        && own.is_foreign()
        && has_identity(own)
        && others.all(|it| it.harms() == 0 && has_identity(it))
}

#[derive(Clone)]
pub(super) struct Fitness(Vec<Replica>);

impl Fitness {
    pub(super) fn new(hosts: usize) -> Self {
        Self(vec![Replica::default(); hosts])
    }

    pub(super) fn judge(&mut self, scene: &Scene) -> Verdict {
        let (change, rules, host) = (scene.change, scene.rules, scene.change.host);
        if matches!(change.now, Report::Opened) && is_lone_stranger(change, rules) {
            return Err(format!("kv-{host} has opened another cluster's directory."));
        } else if !rules.quorums_overlap {
            return Ok(());
        }
        if let Report::Warned(peer, _) = change.now {
            self.0[peer - 1].warned.insert(host);
        } else if let Some(write) = &scene.write {
            for voter in &write.voters {
                let owed = self.0[voter - 1].owes.entry(write.key.clone());
                join(owed.or_insert_with(|| write.state.clone()), &write.state);
            }
        }
        let replica = &mut self.0[host - 1];
        replica.follow_refill(scene);
        match (change.now, &scene.question) {
            (Report::Answered(.., Answer::State(state)), Some(Question::Read(key))) => {
                replica.judge_refill(change)?;
                replica.judge_copy(scene, key, state)
            }
            (Report::Serving(copies), _) => {
                replica.judge_refill(change)?;
                let (copies, nothing) = (BTreeMap::from_iter(copies.clone()), State::default());
                let mut keys = replica.owes.keys();
                keys.try_for_each(|it| {
                    replica.judge_copy(scene, it, copies.get(it).unwrap_or(&nothing))
                })
            }
            _ => Ok(()),
        }
    }
}
