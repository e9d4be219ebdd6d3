//! The invariants of the leaderless mode. They are judged from the nodes' messages and from their
//! disks, and share none of the nodes' logic.

mod commands;
mod disks;
mod fitness;
mod handoff;
mod keeping;
mod questions;
mod states;
#[cfg(test)]
mod tests;
mod tombstones;

use std::time::Duration;

use caplab_core::Invariant;
use caplab_kv::leaderless::{
    Config, ReadRepair, Versions,
    reports::{Key, Purpose, Question, Report},
};
use xxhash_rust::xxh3::xxh3_64;

use self::{
    commands::{Acknowledged, Commands},
    disks::{Disk, Disks, Step},
    fitness::Fitness,
    keeping::Keeping,
    questions::Questions,
    tombstones::Deletes,
};
use super::quorums;

type Change<'a> = caplab_core::Change<'a, Report>;
type Verdict = Result<(), String>;

const DIRECTORY: &str = "/kv";

const CHECKS: [(&str, &str); 5] = [
    (
        "quorums-met",
        "A reply rests on the answers of r or w different replicas",
    ),
    (
        "copies-kept",
        "A replica's disk has what it has acknowledged, and a write is on w disks",
    ),
    (
        "fit-to-serve",
        "A replica that lost data answers no read until it has refilled",
    ),
    (
        "hints-handed-over",
        "A stand-in drops only what the owner has on its disk",
    ),
    (
        "tombstones-kept",
        "A delete is remembered for the whole grace period",
    ),
];

/// What the settings say.
#[derive(Clone, Copy)]
struct Rules {
    hosts: usize,
    n: usize,
    r: usize,
    w: usize,
    has_stand_ins: bool,
    quorums_overlap: bool,
    versions: Versions,
    read_repair: ReadRepair,
    grace: Duration,
    may_serve_alone: bool,
}

impl Rules {
    fn owns(self, host: usize, key: &[u8]) -> bool {
        let partition = (xxh3_64(key) % 4096 / 64) as usize;
        (host - 1 + self.hosts - partition % self.hosts) % self.hosts < self.n
    }

    fn owners(self, key: &[u8]) -> impl Iterator<Item = usize> {
        (1..=self.hosts).filter(move |host| self.owns(*host, key))
    }
}

/// One report, and what the checks know beside it.
struct Scene<'a> {
    change: &'a Change<'a>,
    rules: Rules,
    deletes: &'a Deletes,
    disks: &'a Disks,
    /// What has changed on the reporting node's disk.
    steps: Vec<Step>,
    /// What it answers, if it does.
    question: Option<Question>,
    /// What it acknowledges, if it does.
    write: Option<Acknowledged>,
}

impl Scene<'_> {
    /// Whether the reporting node's journal has lost records that are yet to be refilled.
    fn is_damaged(&self) -> bool {
        (self.disks.of(self.change, self.change.host)).is_some_and(Disk::is_damaged)
    }

    fn may_be_forgotten(&self, key: &Key) -> bool {
        self.deletes.may_be_forgotten(self.change, key)
    }
}

#[derive(Clone)]
struct Judge {
    rules: Rules,
    commands: Commands,
    questions: Questions,
    deletes: Deletes,
    disks: Disks,
    keeping: Keeping,
    fitness: Fitness,
}

impl Judge {
    /// Answers for each of [`CHECKS`].
    fn see(&mut self, change: &Change) -> [Verdict; 5] {
        // Most reports are steps on the way, which only one judge has to follow.
        let mut verdicts = [const { Ok(()) }; 5];
        match change.now {
            Report::Received(..) => _ = self.questions.see(change),
            Report::Commanded(..)
            | Report::Began(..)
            | Report::Asked(_, Purpose::Round(_), Question::Read(_))
            | Report::Heard(_, Purpose::Round(_), _) => {
                verdicts[0] = self.commands.see(change).map(drop);
            }
            _ => return self.consult_all(change),
        }
        verdicts
    }

    fn consult_all(&mut self, change: &Change) -> [Verdict; 5] {
        self.deletes.see(change);
        if self.disks.is_reopened(change) {
            self.keeping.excuse(change.host);
        }
        let mut command = self.commands.see(change);
        let scene = Scene {
            steps: self.disks.see(change),
            question: self.questions.see(change),
            write: command.as_mut().ok().and_then(Option::take),
            change,
            rules: self.rules,
            deletes: &self.deletes,
            disks: &self.disks,
        };
        [
            command.map(drop),
            self.keeping.judge(&scene),
            self.fitness.judge(&scene),
            handoff::judge(&scene),
            tombstones::judge(&scene),
        ]
    }
}

pub(super) fn invariants(config: &Config) -> Vec<Invariant> {
    let hosts = config.members.len();
    let rules = Rules {
        hosts,
        n: config.n,
        r: config.r,
        w: config.w,
        has_stand_ins: quorums::has_stand_ins(config),
        quorums_overlap: quorums::overlap(config),
        versions: config.versions,
        read_repair: config.read_repair,
        grace: config.tombstone_grace,
        may_serve_alone: quorums::may_serve_alone(config),
    };
    let mut judge = Judge {
        rules,
        commands: Commands::new(rules),
        questions: Questions::default(),
        deletes: Deletes::new(rules),
        disks: Disks::new(hosts),
        keeping: Keeping::new(hosts),
        fitness: Fitness::new(hosts),
    };
    let panel = Invariant::panel(CHECKS.map(|it| it.0), move |it: &Change| judge.see(it));
    Vec::from_iter(
        panel
            .into_iter()
            .zip(CHECKS)
            .map(|(it, check)| it.demands(check.1)),
    )
}

fn quoted(key: &[u8]) -> String {
    format!("\"{}\"", key.escape_ascii())
}
