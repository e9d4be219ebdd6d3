//! The load over time, on each side of a run's partitions.

use caplab_faults::Kind;

use crate::{
    OperationCounts, Outcome, Run,
    metrics::{Exposure, exposures},
    run::Sample,
    text::listed,
};

/// With more groups of clients than this, they are told apart only by majority and minority.
const MOST_SIDES: usize = 3;

/// Clients that share their fate, and what they did.
pub(crate) struct Side {
    /// Such as "Clients beside host-1 (minority side)".
    pub(crate) name: String,
    /// Such as "minority".
    pub(crate) short_name: String,
    pub(crate) samples: Vec<Sample>,
}

impl Side {
    /// The samples that were scheduled in each of `count` spans of `width` nanoseconds.
    pub(crate) fn spans(&self, width: u64, count: usize) -> impl Iterator<Item = &[Sample]> {
        (0..count as u64).map(move |it| between(&self.samples, it * width, (it + 1) * width))
    }
}

/// Those of `samples`, which are in order, that were scheduled from `start` and before `end`.
pub(crate) fn between(samples: &[Sample], start: u64, end: u64) -> &[Sample] {
    let [start, end] = [start, end].map(|time| samples.partition_point(|it| it.scheduled < time));
    &samples[start..end]
}

pub(crate) fn outcomes<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> OperationCounts {
    let mut counts = OperationCounts::default();
    samples.into_iter().for_each(|it| counts.count(it.outcome));
    counts
}

/// How many of `samples` were served, but after more than a second. Drawn like the others, they
/// would make a side look available at a time when it only kept its requests waiting.
pub(crate) fn served_late(samples: &[Sample]) -> u64 {
    let late = samples
        .iter()
        .filter(|it| it.outcome == Outcome::Ok && it.latency > 1_000_000_000);
    late.count() as u64
}

impl Run {
    /// Every scheduled operation is on exactly one side.
    pub(crate) fn sides(&self) -> Vec<Side> {
        let (topology, samples) = (self.scenario.topology(), &self.record.samples);
        let exposures = exposures(&topology, samples, &self.record.episodes);
        let select = |belongs: &dyn Fn(&Sample, Exposure) -> bool| -> (Vec<_>, Vec<_>) {
            let all = samples.iter().copied().zip(exposures.iter().copied());
            all.filter(|(sample, exposure)| belongs(sample, *exposure))
                .unzip()
        };
        let side = |name: &str, short_name: &str, samples| Side {
            name: name.to_owned(),
            short_name: short_name.to_owned(),
            samples,
        };
        let groups = self.hosts_that_stay_together();
        if groups.len() == 1 {
            return vec![side("All clients", "clients", samples.clone())];
        }
        if groups.len() > MOST_SIDES {
            let [most, few] =
                [false, true].map(|cut| select(&|_, it| (it == Exposure::Minority) == cut).0);
            return vec![
                side("Clients while they reach a majority", "majority", most),
                side("Clients while they reach only a minority", "minority", few),
            ];
        }
        let of_group = |hosts: &Vec<usize>| {
            let (samples, exposures) =
                select(&|it, _| hosts.contains(&topology.host(topology.client(it.client))));
            let names = listed(hosts.iter().map(|it| format!("host-{it}")));
            let numbers: Vec<_> = hosts.iter().map(usize::to_string).collect();
            let was = [Exposure::Majority, Exposure::Minority].map(|it| exposures.contains(&it));
            let (remark, short_name) = match was {
                [true, false] => (" (majority side)", "majority".to_owned()),
                [false, true] => (" (minority side)", "minority".to_owned()),
                _ => ("", format!("host {}", numbers.join(","))),
            };
            side(
                &format!("Clients beside {names}{remark}"),
                &short_name,
                samples,
            )
        };
        groups.iter().map(of_group).collect()
    }

    /// The hosts with clients, grouped by the servers that each partition took from those clients.
    fn hosts_that_stay_together(&self) -> Vec<Vec<usize>> {
        let topology = self.scenario.topology();
        let episodes = self.record.episodes.iter();
        let during_load = |start: u64| u128::from(start) < self.scenario.duration.as_nanos();
        let cuts = episodes
            .filter(|it| it.fault.kind() == Kind::Partition && it.start.is_some_and(during_load))
            .flat_map(|it| &it.strike);
        let servers = topology.processes(topology.services().len() - 1);
        let mut groups: Vec<(Vec<bool>, Vec<usize>)> = Vec::new();
        for number in 0..topology.hosts().min(self.scenario.clients) {
            let client = topology.client(number);
            let losses = cuts.clone().flat_map(|cut| {
                (servers.clone()).map(move |it| cut.covers(client, it) || cut.covers(it, client))
            });
            let losses: Vec<_> = losses.collect();
            match groups.iter_mut().find(|(known, _)| *known == losses) {
                Some((_, hosts)) => hosts.push(number + 1),
                None => groups.push((losses, vec![number + 1])),
            }
        }
        groups.into_iter().map(|(_, hosts)| hosts).collect()
    }
}
