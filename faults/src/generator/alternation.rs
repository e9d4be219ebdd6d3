//! Plans in the manner of Jepsen's nemesis: each kind of fault comes and goes by itself.

use std::time::Duration;

use rand::Rng;

use super::{Weather, episode::millis};
use crate::{Fault, Kind, Start, Target};

impl Weather<'_> {
    /// `kind` starts and heals in turn, with `interval` between the two on average.
    pub(super) fn alternate(&mut self, kind: Kind, interval: Duration, plan: &mut Vec<Fault>) {
        let duration = self.cluster.duration;
        // Early enough that every run has one.
        let mut time = self.up_to(interval.min(duration / 2));
        while time < duration {
            let length = self.up_to(2 * interval);
            let shapes = match kind {
                Kind::Partition => self.partition(),
                _ => vec![(self.victims(kind), Vec::new())],
            };
            for (targets, from) in shapes {
                let mut fault = Fault::new(kind, Start::At(time), hosts(targets));
                fault.from = hosts(from);
                fault.length = Some(length).filter(|_| !kind.is_instant());
                self.draw_parameters(&mut fault);
                plan.push(fault);
            }
            time += length + self.up_to(2 * interval);
        }
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        let longest = (longest.as_millis() as u64).max(1);
        millis(self.random.random_range(1..=longest))
    }

    /// One host, a minority, a majority or all.
    fn victims(&mut self, kind: Kind) -> Vec<usize> {
        let all = self.cluster.hosts;
        if kind.is_destructive() {
            let expendable = self.unlucky_hosts[..self.cluster.expendable_hosts].to_vec();
            return vec![self.pick(&expendable)];
        }
        let count = self.pick(&[1, (all - 1) / 2, all / 2 + 1, all]);
        self.some_hosts(count.max(1))
    }

    /// The two sides of each cut: one host, a third or half of them from the rest, or else a ring
    /// in which each host sees a majority, and no two see the same.
    fn partition(&mut self) -> Vec<(Vec<usize>, Vec<usize>)> {
        let all = self.cluster.hosts;
        let reach = (all / 2).div_ceil(2);
        let count = match self.random.random_range(0..4) {
            0 if 2 * reach + 1 < all => return self.ring(reach),
            0 | 1 => all / 2,
            2 => (all - 1) / 3,
            _ => 1,
        };
        vec![(self.some_hosts(count.max(1)), Vec::new())]
    }

    fn ring(&mut self, reach: usize) -> Vec<(Vec<usize>, Vec<usize>)> {
        let ring = self.shuffled_hosts();
        let cut = |near: usize| {
            let beyond = near + reach + 1..(ring.len() + near - reach).min(ring.len());
            let mut far = ring.get(beyond).filter(|it| !it.is_empty())?.to_vec();
            far.sort_unstable();
            Some((vec![ring[near]], far))
        };
        (0..ring.len()).filter_map(cut).collect()
    }
}

fn hosts(numbers: Vec<usize>) -> Vec<Target> {
    numbers.into_iter().map(Target::Host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cluster, generate};

    fn plan(seed: u64, hosts: usize, kinds: &[Kind]) -> Vec<Fault> {
        let mut cluster = Cluster::new(hosts, &["node"], Duration::from_secs(600));
        (cluster.kinds, cluster.interval) = (kinds.to_vec(), Some(Duration::from_secs(10)));
        generate(seed, &cluster)
    }

    #[test]
    fn each_kind_is_in_force_for_about_half_of_the_time() {
        let plan = plan(1, 3, &[Kind::Partition, Kind::Crash]);
        for kind in [Kind::Partition, Kind::Crash] {
            let faults = plan.iter().filter(|it| it.kind() == kind);
            let seconds = faults.flat_map(|it| it.length).sum::<Duration>().as_secs();
            assert!((200..400).contains(&seconds), "{kind}: {seconds}");
        }
    }

    #[test]
    fn in_a_ring_each_host_sees_a_majority_and_not_all() {
        for hosts in [4, 5, 6, 7, 25] {
            let mut plan = plan(2, hosts, &[Kind::Partition]);
            plan.retain(|it| !it.from.is_empty());
            let ring = Vec::from_iter(plan.iter().filter(|it| it.at == plan[0].at));
            for host in (1..=hosts).map(Target::Host) {
                let unseen = |cut: &&Fault| match cut.targets.contains(&host) {
                    true => cut.from.len(),
                    false => usize::from(cut.from.contains(&host)),
                };
                let seen = hosts - ring.iter().map(unseen).sum::<usize>();
                assert!((hosts / 2 + 1..hosts).contains(&seen), "{seen} of {hosts}");
            }
        }
    }
}
