//! The load over time, on each side of a run's partitions.

use std::borrow::Cow;

use caplab_faults::{Kind, Topology};

use crate::{OperationCounts, Recording, Sample, metrics::Reach, text::listed};

/// With more groups of clients than this, they are told apart only by majority and minority.
const MOST_SIDES: usize = 3;
/// How many hosts a short name lists.
const MOST_NAMED: usize = 2;

/// Clients that share their fate, and what they did.
pub(crate) struct Side<'a> {
    /// Such as "Clients beside host-1 (minority side)".
    pub(crate) name: String,
    /// Such as "minority", or "host-1" where that would not tell it from another side.
    pub(crate) short_name: String,
    pub(crate) samples: Cow<'a, [Sample]>,
}

impl Side<'_> {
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

impl Recording {
    /// How many of `samples` were served late.
    pub(crate) fn served_late(&self, samples: &[Sample]) -> u64 {
        let exposures = &self.metrics.exposures;
        samples.iter().filter(|it| exposures.was_late(it)).count() as u64
    }

    /// Every scheduled operation is on exactly one side.
    pub(crate) fn sides(&self) -> Vec<Side<'_>> {
        let (topology, all) = (&self.setup.topology, &self.record.samples);
        let reach = |sample: &Sample| self.metrics.exposures.reach(sample).map(|it| it.0);
        let select = |belongs: &dyn Fn(&Sample) -> bool| -> Cow<'_, [Sample]> {
            all.iter().copied().filter(belongs).collect()
        };
        let side = |name: &str, short_name: &str, samples| Side {
            name: name.to_owned(),
            short_name: short_name.to_owned(),
            samples,
        };
        let groups = self.hosts_that_stay_together();
        if groups.len() == 1 {
            return vec![side("All clients", "clients", all.into())];
        }
        if groups.len() > MOST_SIDES {
            let [most, few] =
                [false, true].map(|cut| select(&|it| (reach(it) == Some(Reach::Minority)) == cut));
            return vec![
                side("Clients while they reach a majority", "majority", most),
                side("Clients while they reach only a minority", "minority", few),
            ];
        }
        let of_group = |hosts: &Vec<usize>| {
            let samples = select(&|it| hosts.contains(&topology.host(topology.client(it.client))));
            let was = |wanted| samples.iter().any(|it| reach(it) == Some(wanted));
            let label = match (was(Reach::Majority), was(Reach::Minority)) {
                (true, false) => Some("majority"),
                (false, true) => Some("minority"),
                _ => None,
            };
            (label, samples)
        };
        let (labels, samples): (Vec<_>, Vec<_>) = groups.iter().map(of_group).unzip();
        let named = |((hosts, label), samples): ((&Vec<usize>, &Option<&str>), _)| {
            let names = listed(hosts.iter().map(|it| topology.host_name(*it)));
            let remark = label.map_or(String::new(), |it| format!(" ({it} side)"));
            let is_unique = labels.iter().filter(|it| *it == label).count() == 1;
            let short_name = label.filter(|_| is_unique).map(str::to_owned);
            let short_name = short_name.unwrap_or_else(|| briefly(hosts, topology));
            side(
                &format!("Clients beside {names}{remark}"),
                &short_name,
                samples,
            )
        };
        groups.iter().zip(&labels).zip(samples).map(named).collect()
    }

    /// The hosts with clients, grouped by the servers that each partition took from those clients.
    fn hosts_that_stay_together(&self) -> Vec<Vec<usize>> {
        let topology = &self.setup.topology;
        let episodes = self.record.episodes.iter();
        let during_load = |start: u64| u128::from(start) < self.setup.duration.as_nanos();
        let cuts = episodes
            .filter(|it| it.fault.kind() == Kind::Partition && it.start.is_some_and(during_load))
            .flat_map(|it| &it.strike);
        let servers = topology.processes(topology.front_service());
        let mut groups: Vec<(Vec<bool>, Vec<usize>)> = Vec::new();
        for number in 0..topology.hosts().min(self.setup.clients) {
            let client = topology.client(number);
            let losses = cuts
                .clone()
                .flat_map(|cut| (servers.clone()).map(move |it| cut.lies_between(client, it)));
            let losses: Vec<_> = losses.collect();
            match groups.iter_mut().find(|(known, _)| *known == losses) {
                Some((_, hosts)) => hosts.push(number + 1),
                None => groups.push((losses, vec![number + 1])),
            }
        }
        groups.into_iter().map(|(_, hosts)| hosts).collect()
    }
}

/// Such as "host-1", "hosts 1,3", "hosts 1,3…" or "n0,n2".
fn briefly(hosts: &[usize], topology: &Topology) -> String {
    let is_by_name = hosts.len() == 1 || topology.has_nodes();
    let name = |host: &usize| match is_by_name {
        true => topology.host_name(*host),
        false => host.to_string(),
    };
    let names = Vec::from_iter(hosts.iter().take(MOST_NAMED).map(name)).join(",");
    let noun = if is_by_name { "" } else { "hosts " };
    let more = if hosts.len() > MOST_NAMED { "…" } else { "" };
    format!("{noun}{names}{more}")
}
