//! Availability, latency and failover time.

use std::ops::AddAssign;

use caplab_env::Role;
use caplab_faults::{Kind, Strike, Topology};
use caplab_sim::{Episode, RoleChange};

use crate::{Availability, Latency, OperationCounts, Outcome, run::Sample};

pub(crate) fn seconds(nanos: u64) -> f64 {
    (nanos / 1_000) as f64 / 1e6
}

pub(crate) fn milliseconds(nanos: u64) -> f64 {
    (nanos / 1_000) as f64 / 1e3
}

/// What a client is exposed to at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exposure {
    Calm,
    /// Some fault is in force, but no partition.
    Fault,
    /// A partition is in force, and the client reaches most of its servers.
    Majority,
    /// It reaches half of them or fewer.
    Minority,
    /// It did, and its operation succeeded only once that was over: not served on that side.
    WaitedOut,
}

/// The exposure of each of `samples`, which are in order of time.
pub(crate) fn exposures(
    topology: &Topology,
    samples: &[Sample],
    episodes: &[Episode],
) -> Vec<Exposure> {
    let mut changes: Vec<_> = episodes
        .iter()
        .flat_map(|it| [it.start, it.end])
        .flatten()
        .collect();
    changes.sort_unstable();
    let mut changes = changes.into_iter().peekable();
    let mut by_host = vec![Exposure::Calm; topology.hosts()];
    let exposure = |sample: &Sample| {
        if std::iter::from_fn(|| changes.next_if(|it| *it <= sample.scheduled)).count() > 0 {
            by_host = exposure_by_host(topology, episodes, sample.scheduled);
        }
        let (host, end) = (
            sample.client % topology.hosts(),
            sample.scheduled + sample.latency,
        );
        let waited_it_out = by_host[host] == Exposure::Minority
            && sample.outcome == Outcome::Ok
            && changes.peek().is_some_and(|change| *change <= end)
            && exposure_by_host(topology, episodes, end)[host] != Exposure::Minority;
        if waited_it_out {
            Exposure::WaitedOut
        } else {
            by_host[host]
        }
    };
    samples.iter().map(exposure).collect()
}

fn exposure_by_host(topology: &Topology, episodes: &[Episode], time: u64) -> Vec<Exposure> {
    let in_force = episodes
        .iter()
        .filter_map(|it| Some((it.fault.kind(), it.strike_at(time)?)));
    let partitions = in_force
        .clone()
        .filter(|(kind, _)| *kind == Kind::Partition);
    let cuts: Vec<&Strike> = partitions.map(|(_, strike)| strike).collect();
    let exposure = |number| {
        let client = topology.client(number);
        let cut_off = |server| {
            cuts.iter()
                .any(|it| it.covers(client, server) || it.covers(server, client))
        };
        let servers = topology.processes(topology.services().len() - 1);
        match servers.filter(|it| !cut_off(*it)).count() {
            _ if in_force.clone().next().is_none() => Exposure::Calm,
            _ if cuts.is_empty() => Exposure::Fault,
            reached if 2 * reached > topology.hosts() => Exposure::Majority,
            _ => Exposure::Minority,
        }
    };
    (0..topology.hosts()).map(exposure).collect()
}

/// The scheduled operations, counted by what their clients were exposed to. Tallies add up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) ops: OperationCounts,
    during_faults: OperationCounts,
    majority: OperationCounts,
    minority: OperationCounts,
}

impl Tally {
    pub(crate) fn new(topology: &Topology, samples: &[Sample], episodes: &[Episode]) -> Self {
        let mut tally = Self::default();
        for (sample, exposure) in samples.iter().zip(exposures(topology, samples, episodes)) {
            tally.ops.count(sample.outcome);
            if exposure != Exposure::Calm {
                tally.during_faults.count(sample.outcome);
            }
            match exposure {
                Exposure::Majority => tally.majority.count(sample.outcome),
                Exposure::Minority => tally.minority.count(sample.outcome),
                Exposure::WaitedOut => tally.minority.count(Outcome::Unknown),
                Exposure::Calm | Exposure::Fault => {}
            }
        }
        tally
    }

    pub(crate) fn availability(&self) -> Availability {
        Availability {
            overall: self.ops.share_ok().unwrap_or(0.0),
            during_faults: self.during_faults.share_ok(),
            majority: self.majority.share_ok(),
            minority: self.minority.share_ok(),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.ops += other.ops;
        self.during_faults += other.during_faults;
        self.majority += other.majority;
        self.minority += other.minority;
    }
}

/// Of the operations that succeeded.
pub(crate) fn latency(samples: &[Sample]) -> Latency {
    let successes = samples.iter().filter(|it| it.outcome == Outcome::Ok);
    let mut latencies: Vec<_> = successes.map(|it| it.latency).collect();
    let mut percentile = |percent: usize| {
        let rank = (latencies.len() * percent).div_ceil(100).checked_sub(1)?;
        Some(milliseconds(*latencies.select_nth_unstable(rank).1))
    };
    Latency {
        p50: percentile(50),
        p99: percentile(99),
        max: percentile(100),
    }
}

/// A change of leader in the service that clients use.
pub(crate) struct Failover {
    /// When the old leader was hit by the fault that ended its term or, with none, stood down.
    pub(crate) start: u64,
    /// The new leader begins to serve.
    pub(crate) successor: RoleChange,
}

pub(crate) fn changes_of_leader(
    topology: &Topology,
    roles: &[RoleChange],
    episodes: &[Episode],
) -> Vec<Failover> {
    let service = topology.services().len().checked_sub(1);
    let roles: Vec<_> = roles
        .iter()
        .filter(|it| topology.service(it.place) == service)
        .collect();
    let terms: Vec<_> = (0..roles.len())
        .filter(|it| roles[*it].role == Role::Leader)
        .collect();
    let failover = |pair: &[usize]| {
        let (old, successor) = (roles[pair[0]], *roles[pair[1]]);
        let stood_down = roles[pair[0] + 1..pair[1]]
            .iter()
            .find(|it| it.place == old.place);
        let end_of_term = stood_down.map_or(successor.time, |it| it.time);
        let silences =
            |kind: Kind| kind.ends_processes() || matches!(kind, Kind::Partition | Kind::Pause);
        let causes = episodes.iter().filter(|it| {
            let hit = it
                .strike_at(end_of_term)
                .is_some_and(|it| it.places.contains(&old.place));
            hit && silences(it.fault.kind())
        });
        let start = causes
            .filter_map(|it| it.start)
            .filter(|it| *it >= old.time)
            .min();
        Failover {
            start: start.unwrap_or(end_of_term),
            successor,
        }
    };
    terms
        .windows(2)
        .map(failover)
        .filter(|it| it.successor.time > 0)
        .collect()
}

pub(crate) fn failovers(
    topology: &Topology,
    roles: &[RoleChange],
    episodes: &[Episode],
) -> Vec<f64> {
    let changes = changes_of_leader(topology, roles, episodes);
    changes
        .iter()
        .map(|it| milliseconds(it.successor.time - it.start))
        .collect()
}
