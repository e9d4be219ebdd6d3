//! The faults that hit the processes in a case, and the takeovers around it.

use std::ops::RangeInclusive;

use caplab_env::{Role, StepKind};
use caplab_faults::{Kind, Place, Strike};
use caplab_history::lock::PAUSE;
use caplab_sim::{Episode, RoleChange};
use rustc_hash::FxHashSet;

use super::{Case, Clue, instant, subject::client, trail::Trail};
use crate::{metrics::seconds, text::story::Narrator};

/// The ranks of faults, from the one that is likeliest to matter.
const OF_FAULTS: [u32; 4] = [2, 4, 7, 10];

/// Such as "became leader in epoch 3". A role that was read from a log has no epoch.
pub(super) fn takeover(change: &RoleChange) -> String {
    match change.epoch {
        0 => "became leader".to_owned(),
        epoch => format!("became leader in epoch {epoch}"),
    }
}

impl Case<'_> {
    /// What befell `involved` in or near `window`. With nobody involved, everyone is.
    pub(super) fn circumstances(
        &self,
        involved: &[Place],
        window: RangeInclusive<u64>,
        trail: &Trail,
    ) -> Vec<Clue> {
        let main = involved.first().and_then(|it| self.topology.service(*it));
        let service = Some(main.unwrap_or(self.topology.front_service()));
        // Once it is known when the harm was done, what came later is no cause of it.
        let limit = match trail.decided {
            Some(_) => *window.end(),
            None => self.horizon,
        };
        let leaders = self.run.trace.roles.iter().filter(|it| {
            it.role == Role::Leader
                && self.topology.service(it.place) == service
                && it.time <= limit
        });
        let leaders = Vec::from_iter(leaders);
        let current = leaders.partition_point(|it| it.time <= *window.end());
        // The takeover before the window's end, or else the first after it.
        let latest = current.saturating_sub(1).max(1);
        let change = leaders.get(latest).filter(|it| it.time > 0);
        let deposed = change.map(|it| (leaders[latest - 1].place, it.time));

        let narrator = Narrator::of(self.run);
        let mut faults = Vec::new();
        for episode in &self.run.record.episodes {
            if let Some((start, strike)) = episode.start.zip(episode.strike.as_ref())
                && start <= limit
                && self.horizon > 0
            {
                let remoteness = self.remoteness(episode, strike, involved, &window, deposed);
                faults.extend(remoteness.map(|it| (it, start, episode, strike)));
            }
        }
        faults.sort_by(|one, other| one.0.total_cmp(&other.0));
        // Of several faults that did the same to the same processes, the nearest tells enough.
        let mut seen = FxHashSet::default();
        faults.retain(|(_, _, episode, strike)| {
            let victims = Vec::from_iter(strike.places.iter().filter(|it| involved.contains(it)));
            victims.is_empty() || seen.insert((episode.fault.kind(), victims))
        });
        let tell = |((_, start, episode, strike), rank): ((f64, u64, &Episode, &Strike), u32)| {
            let mut text = narrator.deed(episode, strike, start);
            if let Some(end) = episode.end.filter(|it| *it > start && *it <= self.horizon) {
                text += &format!(" That lasted until {}.", instant(end));
            }
            Clue::new(start.max(1), rank, text).toned("fault")
        };
        let mut clues = Vec::from_iter(faults.into_iter().zip(OF_FAULTS).map(tell));
        let pauses = self.witness.operations.iter().filter(|it| it.f == PAUSE);
        clues.extend(pauses.map(|it| {
            let text = format!("{} was paused while it held the lock.", client(it));
            Clue::new(it.start, 1, text).toned("fault")
        }));
        let untold = change.filter(|change| {
            let mut leads = self.steps().filter(|it| it.step.kind == StepKind::Leads);
            !trail.takeovers.contains(&(change.time, change.place))
                && !leads.any(|it| (it.time, it.place) == (change.time, change.place))
        });
        clues.extend(untold.map(|it| {
            let text = format!("{} {}.", self.name(it.place), takeover(it));
            Clue::new(it.time, 5, text)
        }));
        clues
    }

    /// How unlikely a fault is to matter, if it can at all. That grows with its distance from
    /// `window`, and is greater for a fault that only slows things down.
    fn remoteness(
        &self,
        episode: &Episode,
        strike: &Strike,
        involved: &[Place],
        window: &RangeInclusive<u64>,
        deposed: Option<(Place, u64)>,
    ) -> Option<f64> {
        let (kind, start) = (episode.fault.kind(), episode.start?);
        let hits = |place: &Place| {
            let is_an_end = |(from, to): &(Place, Place)| from == place || to == place;
            strike.places.contains(place) || strike.links.iter().any(is_an_end)
        };
        let end = match kind.is_instant() {
            true => start,
            false => episode.end.unwrap_or(u64::MAX),
        };
        let deposes = deposed.is_some_and(|(leader, time)| {
            let silences = kind.ends_processes() || matches!(kind, Kind::Pause | Kind::Partition);
            silences && strike.places.contains(&leader) && (start..=end).contains(&time)
        });
        let victim = involved.iter().find(|it| hits(it));
        let standing = match victim {
            Some(victim) if Some(victim) == involved.first() && strike.places.contains(victim) => {
                1.0
            }
            _ if deposes => 1.0,
            Some(_) => 3.0,
            None if involved.is_empty() => 1.0,
            None => return None,
        };
        // What a fault does to a disk lies there until a process starts and reads it.
        let end = match victim.filter(|_| kind.is_destructive() || kind == Kind::DiskError) {
            Some(victim) => self.next_start(*victim, start).unwrap_or(end).max(end),
            None => end,
        };
        let gap = (start.saturating_sub(*window.end())).max(window.start().saturating_sub(end));
        Some((seconds(gap) + 0.5) * standing * mildness(kind))
    }

    /// When `place` next began to run, after `time`.
    fn next_start(&self, place: Place, time: u64) -> Option<u64> {
        let own = Vec::from_iter(self.run.trace.roles.iter().filter(|it| it.place == place));
        let starts = own.windows(2).filter(|it| it[0].role == Role::Down);
        let mut times = starts.map(|it| it[1].time);
        times.find(|it| (time..=self.horizon).contains(it))
    }
}

/// How much less often a kind of fault causes a violation than one that destroys data.
fn mildness(kind: Kind) -> f64 {
    match kind {
        Kind::DiskWipe | Kind::BitRot | Kind::FileTruncate | Kind::ForeignDisk => 1.0,
        Kind::DiskError | Kind::PowerLoss => 1.5,
        Kind::Crash | Kind::Stop | Kind::Pause | Kind::Partition | Kind::ClockSkew => 2.0,
        Kind::DiskFull | Kind::ConnectionReset => 4.0,
        Kind::Latency | Kind::PacketLoss | Kind::SlowDisk | Kind::DescriptorLimit => 10.0,
    }
}
