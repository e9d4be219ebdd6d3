//! The invariants of the leaderless mode. They are judged from the nodes' messages and from their
//! disks, and share none of the nodes' logic.

mod commands;
mod disks;
mod fitness;
mod handoff;
mod keeping;
mod questions;
mod states;
mod tombstones;

use std::time::Duration;

use caplab_core::Invariant;
use caplab_kv::leaderless::{Config, ReadRepair, Versions, reports::Report};
use xxhash_rust::xxh3::xxh3_64;

use self::{
    commands::Commands, fitness::Fitness, handoff::Handoffs, keeping::Keeping, tombstones::Purges,
};

type Change<'a> = caplab_core::Change<'a, Report>;
type Verdict = Result<(), String>;

const DIRECTORY: &str = "/kv";

/// What the settings say.
#[derive(Clone, Copy)]
struct Rules {
    hosts: usize,
    n: usize,
    r: usize,
    w: usize,
    has_stand_ins: bool,
    versions: Versions,
    read_repair: ReadRepair,
    grace: Duration,
    may_serve_alone: bool,
}

impl Rules {
    fn owns(self, host: usize, key: &[u8]) -> bool {
        let partition = (xxh3_64(key) % 4096 / 64) as usize;
        (partition..partition + self.n).any(|it| it % self.hosts + 1 == host)
    }

    fn owners(self, key: &[u8]) -> impl Iterator<Item = usize> {
        (1..=self.hosts).filter(move |host| self.owns(*host, key))
    }

    fn quorums_overlap(self) -> bool {
        !self.has_stand_ins && self.r + self.w > self.n
    }
}

pub(super) fn invariants(config: &Config) -> Vec<Invariant> {
    let hosts = config.members.len();
    let rules = Rules {
        hosts,
        n: config.n,
        r: config.r,
        w: config.w,
        has_stand_ins: config.sloppy && hosts > config.n,
        versions: config.versions,
        read_repair: config.read_repair,
        grace: config.tombstone_grace,
        may_serve_alone: config.witnesses() == 1,
    };
    let (mut commands, mut keeping) = (Commands::new(rules), Keeping::new(rules));
    let (mut fitness, mut purges) = (Fitness::new(rules), Purges::new(rules));
    let mut handoffs = Handoffs::new(rules);
    vec![
        Invariant::of_state("quorums-met", move |it: &Change| commands.see(it).map(drop))
            .demands("A reply rests on the answers of r or w different replicas"),
        Invariant::of_state("copies-kept", move |it: &Change| keeping.see(it))
            .demands("A replica's disk has what it has acknowledged, and a write is on w disks"),
        Invariant::of_state("fit-to-serve", move |it: &Change| fitness.see(it))
            .demands("A replica that lost data answers no read until it has refilled"),
        Invariant::of_state("hints-handed-over", move |it: &Change| handoffs.see(it))
            .demands("A stand-in drops only what the owner has on its disk"),
        Invariant::of_state("tombstones-kept", move |it: &Change| purges.see(it))
            .demands("A delete is remembered for the whole grace period"),
    ]
}

fn quoted(key: &[u8]) -> String {
    format!("\"{}\"", key.escape_ascii())
}
