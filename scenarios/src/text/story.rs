//! A run told in plain sentences. Every one is derived from the trace or the history.

use std::collections::{BTreeMap, BTreeSet};

use caplab_env::Role;
use caplab_faults::{Effect, Kind, Place, Strike, Topology};
use caplab_sim::{Episode, Note, RoleChange};

use super::{count, counted, listed, percent, time};
use crate::{
    CheckResult, OperationCounts, Run, Verdict,
    metrics::{Exposure, changes_of_leader, exposures, milliseconds, seconds},
    report::keep_least,
    sides::{between, outcomes},
};

/// How many events are told, between the opening and the closing sentence.
const MOST_EVENTS: usize = 24;
/// A rare path that a run takes more often than this is routine, and no part of its story.
const RARE: usize = 3;
/// Events within so many nanoseconds may share a sentence.
const AT_ONCE: u64 = 50_000_000;

pub(crate) struct Sentence {
    pub(crate) time: u64,
    /// `plain`, `fault` or `alarm`.
    pub(crate) tone: &'static str,
    pub(crate) text: String,
}

enum Event<'a> {
    Strike(&'a Episode, Strike),
    Heal(&'a Episode, Strike),
    /// A process begins to lead, while these still do.
    TakeOver(&'a RoleChange, Vec<&'a RoleChange>),
    StandDown(&'a RoleChange),
    Note(&'a Note),
    Violation(&'a CheckResult),
}

impl Event<'_> {
    /// Takes in `next`, if one sentence tells both.
    fn absorb(&mut self, next: &Self) -> bool {
        match (&mut *self, next) {
            (Self::Strike(one, strike), Self::Strike(other, more))
            | (Self::Heal(one, strike), Self::Heal(other, more))
                if one.fault.kind() == other.fault.kind()
                    && matches!(
                        one.fault.kind(),
                        Kind::Crash | Kind::Pause | Kind::PowerLoss
                    ) =>
            {
                let places = BTreeSet::from_iter(strike.places.iter().chain(&more.places).copied());
                strike.places = Vec::from_iter(places);
                true
            }
            _ => false,
        }
    }
}

impl Run {
    /// What happened, in order and in plain sentences. Of a long story, the part that leads to
    /// the first violation.
    pub fn story(&self) -> Vec<String> {
        self.narrate().into_iter().map(|it| it.text).collect()
    }

    /// The moment to look at first: a broken promise, another violation, or the first fault.
    pub(crate) fn focus(&self) -> u64 {
        let violations = self.result.checks.iter();
        let violations =
            violations.filter_map(|it| Some((!it.promised, it.witness.as_ref()?.time)));
        let faults = self.record.episodes.iter().filter(|it| it.strike.is_some());
        let first = violations.min().map(|(_, time)| time);
        let first = first.or_else(|| faults.filter_map(|it| it.start).min());
        first.unwrap_or(self.length() / 2).min(self.length())
    }

    /// The length of the time axis, which is never 0.
    pub(crate) fn length(&self) -> u64 {
        self.trace.end.max(self.scenario.duration.as_nanos() as u64)
    }

    pub(crate) fn narrate(&self) -> Vec<Sentence> {
        let narrator = Narrator {
            run: self,
            topology: self.scenario.topology(),
        };
        let mut events = narrator.events();
        let (all, focus) = (events.len(), self.focus());
        keep_least(&mut events, MOST_EVENTS, |(time, event)| match event {
            Event::Violation(_) => 0,
            // Causes come before their effect.
            _ if *time <= focus => 1 + focus - time,
            _ => (time - focus).saturating_mul(4),
        });
        let told = events
            .iter()
            .map(|(time, event)| narrator.tell(*time, event));
        let mut said = BTreeSet::new();
        let told = told.filter(|it| said.insert(it.text.clone()));
        let mut opening = narrator.opening();
        if all > events.len() {
            let skipped = counted((all - events.len()) as u64, "event");
            opening.text += &format!(" The story skips {skipped} far from {}.", moment(focus));
        }
        [opening]
            .into_iter()
            .chain(told)
            .chain(narrator.closing())
            .collect()
    }
}

struct Narrator<'a> {
    run: &'a Run,
    topology: Topology,
}

fn moment(time: u64) -> String {
    format!("{:.1} s", seconds(time))
}

impl<'a> Narrator<'a> {
    fn events(&self) -> Vec<(u64, Event<'a>)> {
        let Run {
            record,
            trace,
            result,
            ..
        } = self.run;
        let mut events = Vec::new();
        for episode in &record.episodes {
            if let Some((start, strike)) = episode.start.zip(episode.strike.as_ref()) {
                events.push((start, Event::Strike(episode, strike.clone())));
                let end = episode.end.filter(|_| !episode.fault.kind().is_instant());
                events.extend(end.map(|it| (it, Event::Heal(episode, strike.clone()))));
            }
        }
        let mut leaders: BTreeMap<Place, &RoleChange> = BTreeMap::new();
        // The services behind the one that clients use matter only to someone who hunts a bug.
        let front = self.topology.services().len().checked_sub(1);
        let matters =
            |place| result.verdict != Verdict::Pass || self.topology.service(place) == front;
        for change in trace.roles.iter().filter(|it| matters(it.place)) {
            let led = leaders.remove(&change.place).is_some();
            let event = if change.role == Role::Leader {
                let service = self.topology.service(change.place);
                let rivals = leaders
                    .values()
                    .filter(|it| self.topology.service(it.place) == service);
                let event = Event::TakeOver(change, rivals.copied().collect());
                leaders.insert(change.place, change);
                Some(event)
            } else {
                (led && change.role != Role::Down).then_some(Event::StandDown(change))
            };
            events.extend(
                event
                    .filter(|_| change.time > 0)
                    .map(|it| (change.time, it)),
            );
        }
        let mut notes: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for note in trace
            .notes
            .iter()
            .filter(|it| it.time > 0 && matters(it.place))
        {
            notes.entry(&note.text).or_default().push(note);
        }
        let rare = notes.into_values().filter(|it| it.len() <= RARE).flatten();
        events.extend(rare.map(|it| (it.time, Event::Note(it))));
        for check in &result.checks {
            events.extend(
                check
                    .witness
                    .iter()
                    .map(|it| (it.time, Event::Violation(check))),
            );
        }
        events.sort_by_key(|(time, _)| *time);
        events.dedup_by(|(later, next), (earlier, kept)| {
            *later - *earlier < AT_ONCE && kept.absorb(next)
        });
        events
    }

    fn tell(&self, time: u64, event: &Event<'_>) -> Sentence {
        let name = |place| self.topology.name(place);
        let (tone, text) = match event {
            Event::Strike(episode, strike) => ("fault", self.strike(episode, strike, time)),
            Event::Heal(episode, strike) => ("fault", self.heal(episode, strike, time)),
            Event::TakeOver(change, rivals) if rivals.is_empty() => {
                ("plain", self.take_over(change))
            }
            Event::TakeOver(change, rivals) => (
                "alarm",
                self.take_over(change) + &self.split_brain(time, rivals),
            ),
            Event::StandDown(change) => {
                ("plain", format!("{} stopped leading.", name(change.place)))
            }
            Event::Note(note) => (
                "plain",
                format!("{} {}.", name(note.place), note.text.trim_end_matches('.')),
            ),
            Event::Violation(check) => {
                let standing = if check.promised {
                    "was promised"
                } else {
                    "these settings do not promise"
                };
                let summary = check.witness.as_ref().map_or("", |it| &it.summary);
                (
                    "alarm",
                    format!(
                        "the run violated {}, which {standing}. {summary}",
                        check.name
                    ),
                )
            }
        };
        let text = format!("At {} {text}", moment(time));
        Sentence { time, tone, text }
    }

    fn opening(&self) -> Sentence {
        let scenario = &self.run.scenario;
        let mut text = format!(
            "The cluster has {}, each with a {} process. Its {} scheduled {} over {} s.",
            counted(scenario.hosts as u64, "host"),
            self.topology.services().join(" process and a "),
            counted(scenario.clients as u64, "client"),
            counted(scenario.operations, "operation"),
            scenario.duration.as_secs_f64(),
        );
        let leaders = self.leaders_among(&Vec::from_iter(self.topology.places()), 1);
        if !leaders.is_empty() {
            text += &format!(" At the start {} led.", listed(leaders));
        }
        Sentence {
            time: 0,
            tone: "plain",
            text,
        }
    }

    fn closing(&self) -> Option<Sentence> {
        let (ops, time) = (self.run.result.ops, self.run.trace.end);
        let text = format!(
            "By {} the run was over. In all, clients had {}.",
            moment(time),
            served(ops)?
        );
        Some(Sentence {
            time,
            tone: "plain",
            text,
        })
    }

    /// The names of those of `places` that led just before `time`.
    fn leaders_among(&self, places: &[Place], time: u64) -> Vec<String> {
        let earlier = self
            .run
            .trace
            .roles
            .iter()
            .take_while(|it| it.time < time.max(1));
        let roles: BTreeMap<_, _> = earlier.map(|it| (it.place, it.role)).collect();
        let leaders = places
            .iter()
            .filter(|it| roles.get(it) == Some(&Role::Leader));
        leaders.map(|it| self.topology.name(*it)).collect()
    }

    fn strike(&self, episode: &Episode, strike: &Strike, start: u64) -> String {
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
        let leaders = self.leaders_among(&strike.places, start);
        if !leaders.is_empty() && strike.places.len() < self.topology.places().len() {
            let leader = if leaders.len() == 1 {
                "leader"
            } else {
                "leaders"
            };
            text += &format!(" That hit the {leader} {}.", listed(leaders));
        }
        if fault.kind() == Kind::Partition {
            text += &self
                .answers(strike, start, episode.end.unwrap_or(u64::MAX))
                .unwrap_or_default();
        }
        text
    }

    /// What the servers that were cut off did for requests that began after the cut.
    fn answers(&self, strike: &Strike, start: u64, end: u64) -> Option<String> {
        let names: Vec<_> = strike
            .places
            .iter()
            .map(|it| self.topology.name(*it))
            .collect();
        let (mut servers, mut last) = (Vec::new(), 0);
        let mut counts: BTreeMap<(&str, &str), u64> = BTreeMap::new();
        for operation in self.run.history().operations() {
            if let Some(answer) = operation.acknowledgement()
                && (operation.invocation.time >= start && answer.time < end)
                && let Some(server) = names.iter().find(|it| answer.node.as_deref() == Some(it))
            {
                let deed = match operation.f() {
                    "enqueue" | "send" => ("acknowledged", "more message"),
                    "dequeue" | "poll" => ("delivered", "message"),
                    "read" | "get" => ("answered", "read"),
                    "write" | "cas" | "add" => ("acknowledged", "more write"),
                    _ => ("answered", "other request"),
                };
                *counts.entry(deed).or_default() += 1;
                servers.push(server);
                last = last.max(answer.time);
            }
        }
        servers.sort();
        servers.dedup();
        let deeds = counts
            .iter()
            .map(|((verb, noun), number)| format!("{verb} {}", counted(*number, noun)));
        (!servers.is_empty()).then(|| {
            format!(
                " While cut off, {} {}, the last at {}.",
                listed(&servers),
                listed(deeds),
                moment(last)
            )
        })
    }

    fn heal(&self, episode: &Episode, strike: &Strike, end: u64) -> String {
        let who = listed(self.topology.names(&strike.places));
        let text = match episode.fault.kind() {
            Kind::Partition => format!("the partition of {who} healed."),
            Kind::ForeignDisk => format!("{who} restarted with the right disk."),
            kind if kind.ends_processes() => format!("{who} started again."),
            Kind::Pause => format!("{who} resumed."),
            kind => format!("the {} on {who} ended.", kind.name().replace('-', " ")),
        };
        let samples = between(&self.run.record.samples, episode.start.unwrap_or(end), end);
        let exposures = exposures(&self.topology, samples, &self.run.record.episodes);
        let on = |side| {
            let exposed = samples
                .iter()
                .zip(&exposures)
                .filter(|(_, it)| **it == side);
            served(outcomes(exposed.map(|(sample, _)| sample)))
        };
        match (
            on(Exposure::Minority),
            on(Exposure::Majority),
            served(outcomes(samples)),
        ) {
            (Some(few), Some(most), _) if episode.fault.kind() == Kind::Partition => {
                let text = format!(
                    "{text} While it lasted, clients on the minority side had {few}, and those on the majority side {most}."
                );
                match exposures
                    .iter()
                    .filter(|it| **it == Exposure::WaitedOut)
                    .count()
                {
                    0 => text,
                    waited => format!(
                        "{text} Another {} from the minority side got through only afterwards.",
                        count(waited as u64)
                    ),
                }
            }
            (_, _, Some(all)) => format!("{text} Meanwhile clients had {all}."),
            _ => text,
        }
    }

    fn take_over(&self, change: &RoleChange) -> String {
        let Run { trace, record, .. } = self.run;
        let failovers = changes_of_leader(&self.topology, &trace.roles, &record.episodes);
        let gap = failovers
            .iter()
            .find(|it| it.successor == *change && it.start < change.time);
        let gap = gap.map(|it| {
            format!(
                ": the failover took {}",
                time(milliseconds(change.time - it.start))
            )
        });
        let name = self.topology.name(change.place);
        format!(
            "{name} became leader, in epoch {}{}.",
            change.epoch,
            gap.unwrap_or_default()
        )
    }

    fn split_brain(&self, time: u64, rivals: &[&RoleChange]) -> String {
        let belief = |rival: &&RoleChange| {
            let mut later = self.run.trace.roles.iter().filter(|it| it.time >= time);
            let end = later.find(|it| it.place == rival.place && it != rival);
            let until = end.map_or("the end".to_owned(), |it| moment(it.time));
            let name = self.topology.name(rival.place);
            format!(
                "{name} still took itself for the leader, of epoch {}, until {until}",
                rival.epoch
            )
        };
        format!(
            " But {}. Two leaders at once are a split brain, which is harmless only if the old one can finish nothing.",
            listed(rivals.iter().map(belief))
        )
    }
}

/// Such as "40 of 50 operations served (80.0%)".
fn served(counts: OperationCounts) -> Option<String> {
    let (share, all) = (
        percent(counts.share_ok()?),
        counted(counts.total(), "operation"),
    );
    Some(format!("{} of {all} served ({share})", count(counts.ok)))
}
