//! What each client was exposed to at each moment, and how long that went on.

use caplab_faults::{Kind, Strike, Topology};
use caplab_sim::Episode;

use crate::{Outcome, Sample};

/// An operation that waits for longer than so many nanoseconds is drawn as late.
const PROMPT: u64 = 1_000_000_000;

/// How many of the servers that it uses a client can reach, both ways, during a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Majority,
    /// Half of them or fewer.
    Minority,
}

/// A stretch of time in which no fault starts or ends.
struct Period {
    start: u64,
    /// With a fault in force, the next moment without any.
    calm_at: Option<u64>,
    /// When the first of the faults in force ends.
    first_heal: u64,
    /// With a partition in force, the reach of each host's clients, and when that next changes.
    reaches: Vec<(Reach, u64)>,
}

/// A run, cut into periods.
pub(crate) struct Exposures(Vec<Period>);

impl Exposures {
    pub(crate) fn new(topology: &Topology, episodes: &[Episode]) -> Self {
        let struck = episodes.iter().filter(|it| it.strike.is_some());
        let changes = struck.clone().flat_map(|it| [it.start, it.end]).flatten();
        let mut changes: Vec<_> = changes.chain([0]).collect();
        changes.sort_unstable();
        changes.dedup();
        let mut waiting: Vec<_> = struck.collect();
        waiting.sort_by_cached_key(|it| it.start.unwrap_or(0));
        let (mut waiting, mut in_force) = (waiting.into_iter().peekable(), Vec::new());
        let period = |start| {
            in_force.extend(std::iter::from_fn(|| {
                waiting.next_if(|it| it.start <= Some(start))
            }));
            in_force.retain(|it| it.strike_at(start).is_some());
            Period::new(topology, start, &in_force)
        };
        let mut periods: Vec<_> = changes.into_iter().map(period).collect();
        for position in (1..periods.len()).rev() {
            let (earlier, later) = periods.split_at_mut(position);
            earlier[position - 1].lead_into(&later[0]);
        }
        Self(periods)
    }

    fn period(&self, sample: &Sample) -> &Period {
        &self.0[self.0.partition_point(|it| it.start <= sample.scheduled) - 1]
    }

    /// If `sample` was scheduled under a fault, the next moment without any.
    pub(super) fn calm_at(&self, sample: &Sample) -> Option<u64> {
        self.period(sample).calm_at
    }

    /// If `sample` was scheduled during a partition, its client's reach, and when that changed.
    pub(crate) fn reach(&self, sample: &Sample) -> Option<(Reach, u64)> {
        let reaches = &self.period(sample).reaches;
        Some(reaches[sample.client.checked_rem(reaches.len())?])
    }

    /// Whether it was served only after a long wait, or after a fault that it met had ended. Drawn
    /// like the others, it would make a side look available that only kept its requests waiting.
    pub(crate) fn was_late(&self, sample: &Sample) -> bool {
        sample.outcome == Outcome::Ok
            && (sample.latency > PROMPT || self.period(sample).first_heal <= sample.end())
    }
}

impl Period {
    /// As if it went on for ever.
    fn new(topology: &Topology, start: u64, in_force: &[&Episode]) -> Self {
        let partitions = in_force
            .iter()
            .filter(|it| it.fault.kind() == Kind::Partition);
        let cuts: Vec<&Strike> = partitions.flat_map(|it| &it.strike).collect();
        let reach = |number| {
            let client = topology.client(number);
            let servers = topology.processes(topology.front_service());
            let reached =
                servers.filter(|it| !cuts.iter().any(|cut| cut.lies_between(client, *it)));
            match 2 * reached.count() > topology.hosts() {
                true => (Reach::Majority, u64::MAX),
                false => (Reach::Minority, u64::MAX),
            }
        };
        let hosts = if cuts.is_empty() { 0 } else { topology.hosts() };
        Self {
            start,
            calm_at: (!in_force.is_empty()).then_some(u64::MAX),
            first_heal: in_force
                .iter()
                .flat_map(|it| it.end)
                .min()
                .unwrap_or(u64::MAX),
            reaches: (0..hosts).map(reach).collect(),
        }
    }

    /// Ends each exposure where `next` begins, unless it goes on there.
    fn lead_into(&mut self, next: &Self) {
        self.calm_at = self.calm_at.map(|_| next.calm_at.unwrap_or(next.start));
        for (host, (reach, until)) in self.reaches.iter_mut().enumerate() {
            let same = next.reaches.get(host).filter(|(then, _)| then == reach);
            *until = same.map_or(next.start, |(_, until)| *until);
        }
    }
}
