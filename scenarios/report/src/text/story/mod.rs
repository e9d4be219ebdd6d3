//! A run told in plain sentences. Every one is derived from the trace or the history.

mod faults;

use caplab_env::Role;
use caplab_faults::{Kind, Place, Strike, Topology};
use caplab_history::{Check, Operation, Witness, lock::PAUSE};
use caplab_sim::{Episode, Note, RoleChange};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{count, counted, listed, percent, time};
use crate::{CheckResult, Recording, Verdict, html::keep_least, metrics::seconds};

/// How many events are told, between the opening and the closing sentence.
const MOST_EVENTS: usize = 24;
/// A rare path that a run takes more often than this is routine, and no part of its story.
const RARE: usize = 3;
/// Events within so many nanoseconds may share a sentence.
const AT_ONCE: u64 = 50_000_000;
const SHORTEST_AXIS: u64 = 1_000_000;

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
    Note(Note),
    /// A client stands still while it holds a lock.
    Pause(Operation<'a>),
    Violation(&'a CheckResult),
}

impl Event<'_> {
    /// Takes in `next`, if one sentence tells both.
    fn absorb(&mut self, next: &Self) -> bool {
        let (one, strike, other, more) = match (self, next) {
            (Self::Strike(one, strike), Self::Strike(other, more)) => (one, strike, other, more),
            // Its sentence counts the operations of one stretch of time.
            (Self::Heal(one, strike), Self::Heal(other, more))
                if (one.start, one.end) == (other.start, other.end) =>
            {
                (one, strike, other, more)
            }
            _ => return false,
        };
        let kind = one.fault.kind();
        let is_alike = kind == other.fault.kind()
            && matches!(kind, Kind::Crash | Kind::Pause | Kind::PowerLoss);
        if is_alike {
            strike.places.extend(&more.places);
            strike.places.sort_unstable();
            strike.places.dedup();
        }
        is_alike
    }
}

impl Recording {
    /// What happened, in order and in plain sentences. Of a long story, the part that leads to
    /// the first violation.
    pub fn story(&self) -> Vec<String> {
        self.narrate().into_iter().map(|it| it.text).collect()
    }

    /// The moment to look at first: the cause of a violation, or else the first fault.
    pub(crate) fn focus(&self) -> u64 {
        let faults = self.record.episodes.iter().filter(|it| it.strike.is_some());
        let first = self.cause().map(|it| it.moment);
        let first = first.or_else(|| faults.filter_map(|it| it.start).min());
        first.unwrap_or(self.length() / 2).min(self.length())
    }

    /// The times that a client stood still, which the workload chooses and no fault.
    pub(super) fn pauses(&self) -> impl Iterator<Item = Operation<'_>> {
        self.history().operations().filter(|it| it.f() == PAUSE)
    }

    /// The length of the time axis. It ends where the run did, and is never 0.
    pub(crate) fn length(&self) -> u64 {
        self.trace.end.max(SHORTEST_AXIS)
    }

    pub(crate) fn narrate(&self) -> Vec<Sentence> {
        let narrator = Narrator::of(self);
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
        let mut said = FxHashSet::default();
        let told = told.filter(|it| said.insert(it.text.clone()));
        let mut opening = narrator.opening();
        if all > events.len() {
            let skipped = counted((all - events.len()) as u64, "event");
            opening.text += &format!(" The story skips {skipped} far from {}.", moment(focus));
        }
        [opening]
            .into_iter()
            .chain(told)
            .chain([narrator.closing()])
            .collect()
    }
}

pub(super) struct Narrator<'a> {
    run: &'a Recording,
    topology: &'a Topology,
}

fn moment(time: u64) -> String {
    format!("{:.1} s", seconds(time))
}

impl<'a> Narrator<'a> {
    pub(super) fn of(run: &'a Recording) -> Self {
        let topology = &run.setup.topology;
        Self { run, topology }
    }

    fn events(&self) -> Vec<(u64, Event<'a>)> {
        let Recording {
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
        let mut leaders: Vec<Option<&RoleChange>> = vec![None; self.topology.places().len()];
        // The services behind the one that clients use matter only to someone who hunts a bug.
        let front = Some(self.topology.front_service());
        let matters =
            |place| result.verdict != Verdict::Pass || self.topology.service(place) == front;
        for change in trace.roles.iter().filter(|it| matters(it.place)) {
            let led = leaders[change.place.index()].take().is_some();
            let event = if change.role == Role::Leader {
                let service = self.topology.service(change.place);
                let rivals = leaders
                    .iter()
                    .flatten()
                    .filter(|it| self.topology.service(it.place) == service);
                let event = Event::TakeOver(change, rivals.copied().collect());
                leaders[change.place.index()] = Some(change);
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
        let notes = (trace.notes.iter()).filter(|it| it.time > 0 && matters(it.place));
        let mut counts = FxHashMap::<_, usize>::default();
        notes
            .clone()
            .for_each(|it| *counts.entry(it.text).or_default() += 1);
        let rare = notes.filter(|it| counts[&it.text] <= RARE);
        events.extend(rare.map(|it| (it.time, Event::Note(it))));
        events.extend(
            self.run
                .pauses()
                .map(|it| (it.invocation.time, Event::Pause(it))),
        );
        for check in &result.checks {
            events.extend(
                check
                    .witness
                    .iter()
                    .map(|it| (it.time, Event::Violation(check))),
            );
        }
        events.sort_by_cached_key(|(time, _)| *time);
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
            Event::Pause(pause) => {
                let until = pause
                    .completion
                    .map_or("the end".to_owned(), |it| moment(it.time));
                let client = pause.client();
                (
                    "fault",
                    format!(
                        "client {client} was paused while it held the lock. It stood still until {until}."
                    ),
                )
            }
            Event::Violation(check) => {
                let standing = if check.promised {
                    "was promised"
                } else {
                    "these settings do not promise"
                };
                let summary = check.witness.as_ref().map_or("", |it| &it.summary);
                // A loss is dated by its acknowledgement, which may precede the fault.
                let deed = match check.witness.as_ref().is_some_and(is_dated_by_a_send) {
                    true if check.name == Check::NoLoss => {
                        "took on data that it later lost. That violated"
                    }
                    _ => "violated",
                };
                (
                    "alarm",
                    format!("the run {deed} {}, which {standing}. {summary}", check.name),
                )
            }
        };
        let text = format!("At {} {text}", moment(time));
        Sentence { time, tone, text }
    }

    fn opening(&self) -> Sentence {
        let (setup, services) = (&self.run.setup, self.topology.services());
        let hosts = self.topology.hosts() as u64;
        let processes = listed(services.iter().map(|it| format!("one {it} process")));
        let cluster = match self.topology.has_nodes() {
            true => counted(hosts, "node"),
            false => format!("{}, each with {processes}", counted(hosts, "host")),
        };
        let mut text = format!(
            "The cluster has {cluster}. Its {} had {} to do over {} s.",
            counted(setup.clients as u64, "client"),
            counted(setup.operations, "operation"),
            setup.duration.as_secs_f64(),
        );
        let leaders = self.having(Role::Leader, &Vec::from_iter(self.topology.places()), 1);
        if !leaders.is_empty() {
            text += &format!(" At the start {} led.", listed(leaders));
        }
        Sentence {
            time: 0,
            tone: "plain",
            text,
        }
    }

    fn closing(&self) -> Sentence {
        let Recording { result, trace, .. } = self.run;
        let (tone, when) = match trace.halt {
            Some(_) => ("alarm", format!("At {} the run halted", moment(trace.end))),
            None => (
                "plain",
                format!("By {} the run was over", moment(trace.end)),
            ),
        };
        let text = match served(result.ops.ok, result.ops.total()) {
            Some(share) => format!("{when}. In all, clients had {share}."),
            None => format!("{when}, before any operation began."),
        };
        let time = trace.end;
        Sentence { time, tone, text }
    }

    /// The names of those of `places` that had `role` just before `time`.
    fn having(&self, role: Role, places: &[Place], time: u64) -> Vec<String> {
        let earlier = (self.run.trace.roles.iter()).take_while(|it| it.time < time.max(1));
        let roles: FxHashMap<_, _> = earlier.map(|it| (it.place, it.role)).collect();
        let holders = places.iter().filter(|it| roles.get(it) == Some(&role));
        holders.map(|it| self.topology.name(*it)).collect()
    }

    fn take_over(&self, change: &RoleChange) -> String {
        let mut failovers = self.run.metrics.failovers.iter();
        let gap = failovers.find(|it| it.successor == *change);
        let gap = gap.map(|it| it.milliseconds()).filter(|it| *it > 0.0);
        let gap = gap.map(|it| format!(": the failover took {}", time(it)));
        let name = self.topology.name(change.place);
        format!(
            "{name} became leader{}{}.",
            epoch("in", change),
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
                "{name} still took itself for the leader{}, until {until}",
                epoch("of", rival)
            )
        };
        format!(
            " But {}. Two leaders at once are a split brain, which is harmless only if the old one can finish nothing.",
            listed(rivals.iter().map(belief))
        )
    }
}

/// Such as ", in epoch 3". A role that was read from a log has none.
fn epoch(preposition: &str, change: &RoleChange) -> String {
    match change.epoch {
        0 => String::new(),
        epoch => format!(", {preposition} epoch {epoch}"),
    }
}

fn is_dated_by_a_send(witness: &Witness) -> bool {
    let mut spans = witness.operations.iter();
    spans.any(|it| {
        matches!(&*it.f, "enqueue" | "send" | "add" | "broadcast") && it.end == Some(witness.time)
    })
}

/// Such as "40 of 50 operations served (80.0%)".
fn served(served: u64, scheduled: u64) -> Option<String> {
    (scheduled > 0).then(|| {
        let share = percent(served as f64 / scheduled as f64);
        let all = counted(scheduled, "operation");
        format!("{} of {all} served ({share})", count(served))
    })
}
