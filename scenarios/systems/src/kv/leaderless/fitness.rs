//! `fit-to-serve`: where quorums overlap, a replica answers reads only with every acknowledged write
//! that counted on it. So one that has lost data must first pull from all its peers, twice. And
//! unless it may serve alone, it never opens another cluster's directory.

use std::collections::BTreeSet;

use bytes::Bytes;
use caplab_env::DiskView;
use caplab_journal::KeptLog;
use caplab_kv::leaderless::reports::{Answer, Question, Report, State};
use rustc_hash::FxHashMap;

use super::{
    Change, DIRECTORY, Rules, Verdict,
    commands::Commands,
    questions::Questions,
    quoted,
    states::{covers, describe, join},
    tombstones::Deletes,
};

#[derive(Clone, Default)]
struct Replica {
    /// The acknowledged writes that counted on it.
    owes: FxHashMap<Bytes, State>,
    harms_at_start: u32,
    was_empty: bool,
    /// The passes over all peers that its refill still needs.
    passes: u8,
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

    fn follow_refill(&mut self, change: &Change, peers: usize) {
        let disk = change.disk(change.host);
        match change.now {
            Report::Starting => {
                let names = disk.with_unsynced().list(DIRECTORY);
                (self.harms_at_start, self.was_empty) = (disk.harms(), names.is_empty());
            }
            Report::Opened if peers > 0 => {
                let has_read_harm = disk.harms() > 0 && disk.harms() == self.harms_at_start;
                if self.was_empty || (has_read_harm && is_damaged(disk)) {
                    self.begin_pass(2);
                }
            }
            Report::Asked(peer, _, Question::Compare) if self.passes > 0 => {
                self.asked.insert(*peer);
            }
            Report::Heard(peer, _, Answer::Digests) if self.asked.contains(peer) => {
                self.heard.insert(*peer);
                if self.heard.len() == peers {
                    self.begin_pass(self.passes - 1);
                }
            }
            _ => {}
        }
    }
}

fn is_damaged(disk: &DiskView) -> bool {
    let mut log = KeptLog::new(DIRECTORY);
    log.refresh(disk);
    log.is_damaged()
}

fn has_identity(disk: &DiskView) -> bool {
    (disk.list(DIRECTORY).iter()).any(|it| it.starts_with("cluster-"))
}

#[derive(Clone)]
pub(super) struct Fitness {
    rules: Rules,
    commands: Commands,
    questions: Questions,
    deletes: Deletes,
    replicas: Vec<Replica>,
}

impl Fitness {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            commands: Commands::new(rules),
            questions: Questions::default(),
            deletes: Deletes::new(rules),
            replicas: vec![Replica::default(); rules.hosts],
        }
    }

    pub(super) fn see(&mut self, change: &Change) -> Verdict {
        let (rules, host) = (self.rules, change.host);
        if matches!(change.now, Report::Opened) && self.is_lone_stranger(change) {
            return Err(format!("kv-{host} has opened another cluster's directory"));
        } else if !rules.quorums_overlap() {
            return Ok(());
        }
        self.deletes.see(change);
        self.replicas[host - 1].follow_refill(change, rules.hosts - 1);
        if let Ok(Some(write)) = self.commands.see(change) {
            for voter in write.voters {
                let owed = self.replicas[voter - 1].owes.entry(write.key.clone());
                join(owed.or_default(), &write.state);
            }
        }
        if let Some((Question::Read(key), Answer::State(state))) = self.questions.see(change) {
            self.judge_refill(change)?;
            self.judge_copy(change, &key, state)?;
        } else if let Report::Serving(copies) = change.now {
            self.judge_refill(change)?;
            let copies = FxHashMap::from_iter(copies.iter().map(|(key, state)| (key, state)));
            let nothing = State::default();
            for key in self.replicas[host - 1].owes.keys() {
                self.judge_copy(change, key, copies.get(key).unwrap_or(&&nothing))?;
            }
        }
        Ok(())
    }

    /// Several strangers can pass for a cluster, and a node without an identity may join one.
    fn is_lone_stranger(&self, change: &Change) -> bool {
        let (own, hosts) = (change.disk(change.host), 1..=self.rules.hosts);
        let mut others = (hosts.filter(|it| *it != change.host)).map(|it| change.disk(it));
        !self.rules.may_serve_alone
            && own.is_foreign()
            && has_identity(own)
            && others.all(|it| it.harms() == 0 && has_identity(it))
    }

    fn judge_refill(&self, change: &Change) -> Verdict {
        let (host, passes) = (change.host, self.replicas[change.host - 1].passes);
        if passes == 0 || change.disk(host).is_foreign() {
            return Ok(());
        }
        Err(format!(
            "kv-{host} started without its data, and serves reads after {} of the 2 passes over \
             its peers that a refill needs",
            2 - passes
        ))
    }

    fn judge_copy(&self, change: &Change, key: &Bytes, state: &State) -> Verdict {
        let (rules, host) = (self.rules, change.host);
        let owed = self.replicas[host - 1].owes.get(key);
        let Some(owed) = owed.filter(|it| !covers(state, it)) else {
            return Ok(());
        };
        let harmed = rules.owners(key).filter(|it| change.disk(*it).harms() > 0);
        if harmed.count() >= rules.w
            || change.disk(host).is_foreign()
            || self.deletes.may_be_forgotten(change, key)
        {
            return Ok(());
        }
        Err(format!(
            "kv-{host} serves reads with {} of {}, though {} was acknowledged on its word",
            describe(state),
            quoted(key),
            describe(owed)
        ))
    }
}
