//! The sentences about a fault: what it hit, and how clients fared while it lasted.

use std::collections::BTreeMap;

use caplab_env::Role;
use caplab_faults::{Effect, Kind, Place, Strike};
use caplab_history::Operation;
use caplab_sim::Episode;
use rustc_hash::FxHashSet;

use super::{Narrator, moment, served};
use crate::{
    metrics::{Exposures, Tally, Window},
    sides::between,
    text::{count, counted, listed},
};

impl Narrator<'_> {
    pub(super) fn strike(&self, episode: &Episode, strike: &Strike, start: u64) -> String {
        let (hit, end) = (
            self.smaller_side(episode, strike),
            episode.end.unwrap_or(u64::MAX),
        );
        let is_cut = episode.fault.kind() == Kind::Partition;
        let answers = is_cut.then(|| self.answers(hit, start, end)).flatten();
        self.deed(episode, strike, start) + &answers.unwrap_or_default()
    }

    /// What a fault did, and to which leaders.
    pub(crate) fn deed(&self, episode: &Episode, strike: &Strike, start: u64) -> String {
        let fault = &episode.fault;
        let names = self.topology.names(&strike.places);
        let (who, was) = (
            listed(&names),
            if names.len() == 1 { "was" } else { "were" },
        );
        let others = match (fault.from.is_empty(), strike.others == strike.places) {
            (_, true) => "each other".to_owned(),
            (true, _) => "the rest".to_owned(),
            (false, _) => listed(self.topology.names(&strike.others)),
        };
        let time = humantime::format_duration;
        let mut text = match fault.effect {
            Effect::Partition { one_way: true } => {
                format!("messages from {who} stopped reaching {others}.")
            }
            Effect::Partition { one_way: false } => format!("{who} {was} cut off from {others}."),
            Effect::Latency { delay } => {
                format!("the links of {who} to {others} slowed by {}.", time(delay))
            }
            Effect::PacketLoss { share } => format!(
                "the links of {who} to {others} began to lose {:.0}% of their packets.",
                share * 100.0
            ),
            Effect::ConnectionReset => format!("the connections of {who} to {others} were reset."),
            Effect::Crash => format!("{who} crashed."),
            Effect::Stop => format!("{who} {was} shut down."),
            Effect::Pause => format!("{who} {was} paused."),
            Effect::PowerLoss => format!("{who} lost power."),
            Effect::SlowDisk { delay } => {
                format!("each disk operation on {who} slowed by {}.", time(delay))
            }
            Effect::DiskFull => format!("{who} ran out of disk space."),
            Effect::DiskError => format!("disk operations on {who} began to fail."),
            Effect::ClockSkew { offset, drift: 0.0 } => {
                format!("the time on {who} jumped by {offset}.")
            }
            Effect::ClockSkew { offset, drift } => format!(
                "the time on {who} jumped by {offset} and changed speed by {:+.0}%.",
                drift * 100.0
            ),
            Effect::DiskWipe => format!("{who} lost power and everything on disk."),
            Effect::BitRot => format!("a stored bit flipped on {who}."),
            Effect::FileTruncate => format!("a synced file lost its tail on {who}."),
            Effect::ForeignDisk => format!("{who} restarted with another cluster's disk."),
            Effect::DescriptorLimit { .. } => {
                format!("idle clients crowded {who}, with few descriptors to spare.")
            }
        };
        let down = self.having(Role::Down, &strike.places, start);
        if matches!(fault.kind(), Kind::Crash | Kind::Stop | Kind::Pause) && !down.is_empty() {
            text += &format!(" But {} had not been running.", listed(down));
        }
        let hit = self.smaller_side(episode, strike);
        let leaders = self.having(Role::Leader, hit, start);
        if !leaders.is_empty() && hit.len() < self.topology.places().len() {
            let leader = if leaders.len() == 1 {
                "leader"
            } else {
                "leaders"
            };
            text += &format!(" That hit the {leader} {}.", listed(leaders));
        }
        text
    }

    /// Whom a fault hit. A cut is the same whichever of its ends the file calls `targets`.
    fn smaller_side<'a>(&self, episode: &Episode, strike: &'a Strike) -> &'a [Place] {
        let front = Some(self.topology.front_service());
        let servers = |places: &[Place]| {
            let all = places.iter().map(|it| self.topology.service(*it));
            all.filter(|it| *it == front).count()
        };
        let is_named = !episode.fault.from.is_empty();
        match is_named && (1..servers(&strike.places)).contains(&servers(&strike.others)) {
            true => &strike.others,
            false => &strike.places,
        }
    }

    /// What the servers that were cut off did for requests that began after the cut.
    fn answers(&self, places: &[Place], start: u64, end: u64) -> Option<String> {
        let names: Vec<_> = places.iter().map(|it| self.topology.name(*it)).collect();
        let (mut servers, mut published, mut last) =
            (vec![false; names.len()], FxHashSet::default(), 0);
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        for operation in self.run.history().operations() {
            if let Some(answer) = operation.acknowledgement()
                && (operation.invocation.time >= start && answer.time < end)
                && let Some(server) = names.iter().position(|it| answer.node.as_deref() == Some(it))
                // A topic's message is in the history once for each subscriber.
                && (operation.f() != "enqueue" || published.insert(operation.argument()))
                && let (deed, number @ 1..) = deed(operation)
            {
                *counts.entry(deed).or_default() += number;
                servers[server] = true;
                last = last.max(answer.time);
            }
        }
        let deeds = counts
            .iter()
            .map(|((verb, noun), number)| format!("{verb} {}", counted(*number, noun)));
        servers.contains(&true).then(|| {
            format!(
                " While cut off, {} {}, the last at {}.",
                listed(names.iter().zip(&servers).filter(|it| *it.1).map(|it| it.0)),
                listed(deeds),
                moment(last)
            )
        })
    }

    pub(super) fn heal(&self, episode: &Episode, strike: &Strike, end: u64) -> String {
        let (kind, who) = (
            episode.fault.kind(),
            listed(self.topology.names(&strike.places)),
        );
        let name = kind.name().replace('-', " ");
        let text = match kind {
            _ if self.is_prolonged(kind, strike, end) => {
                format!("the {name} of {who} ended, but overlapped another fault that went on.")
            }
            Kind::Partition => format!("the partition of {who} healed."),
            Kind::ForeignDisk => format!("{who} restarted with the right disk."),
            Kind::Pause => format!("{who} resumed."),
            _ if kind.ends_processes() => format!("{who} started again."),
            _ => format!("the {name} on {who} ended."),
        };
        text + &self.service(episode, end).unwrap_or_default()
    }

    /// Whether another fault keeps up some of what `strike` did, after `end`.
    fn is_prolonged(&self, kind: Kind, strike: &Strike, end: u64) -> bool {
        let keeps_down = |it: Kind| it.ends_processes() && it != Kind::ForeignDisk;
        self.run.record.episodes.iter().any(|episode| {
            let Some(other) = episode.strike_at(end) else {
                return false;
            };
            let shares_a_place = strike.places.iter().any(|it| other.places.contains(it));
            match (kind, episode.fault.kind()) {
                (Kind::Partition, Kind::Partition) => {
                    (strike.links.iter()).any(|(from, to)| other.covers(*from, *to))
                }
                (_, other) if other == kind => shares_a_place,
                (_, other) => {
                    (kind == Kind::Pause || kind.ends_processes())
                        && keeps_down(other)
                        && shares_a_place
                }
            }
        })
    }

    /// How the operations fared that were scheduled during `episode`, on the sides that it made.
    fn service(&self, episode: &Episode, end: u64) -> Option<String> {
        let samples = between(&self.run.record.samples, episode.start?, end);
        let alone = Exposures::new(self.topology, std::slice::from_ref(episode));
        let tally = Tally::new(samples, &alone);
        let share = |window: Window| served(window.served, window.scheduled);
        let (text, waited) = match (share(tally.minority), share(tally.majority)) {
            (Some(few), Some(most)) if episode.fault.kind() == Kind::Partition => (
                format!(
                    " While it lasted, clients on the minority side had {few}, and those on the majority side {most}."
                ),
                tally.minority.served_afterwards + tally.majority.served_afterwards,
            ),
            _ => (
                format!(" Meanwhile clients had {}.", share(tally.during_faults)?),
                tally.during_faults.served_afterwards,
            ),
        };
        Some(match waited {
            0 => text,
            _ => format!(
                "{text} Another {} got through only afterwards.",
                count(waited)
            ),
        })
    }
}

/// What a server did when it answered `operation`, as a verb and a noun, and how many times.
fn deed(operation: Operation<'_>) -> ((&'static str, &'static str), u64) {
    match operation.f() {
        "enqueue" | "send" | "broadcast" => (("acknowledged", "more message"), 1),
        "dequeue" => (("delivered", "message"), 1),
        "poll" => {
            let records = operation.value().as_list().unwrap_or_default();
            (("delivered", "message"), records.len() as u64)
        }
        "read" | "get" | "local-read" => (("answered", "read"), 1),
        "write" | "cas" | "add" => (("acknowledged", "more write"), 1),
        "txn" => (("committed", "transaction"), 1),
        _ => (("answered", "other request"), 1),
    }
}
