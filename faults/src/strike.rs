//! Turns a fault's targets into places and links, at the moment it starts.

use crate::{Fault, Kind, Place, Rank, Target, Topology};

/// What one fault hits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strike {
    /// The targets. For a fault that reaches whole hosts, every place of those hosts.
    pub places: Vec<Place>,
    /// Network faults: the places at the other end of the links.
    pub others: Vec<Place>,
    /// Network faults: each affected direction, as sender and receiver, in order.
    pub links: Vec<(Place, Place)>,
}

/// The state of the cluster that targets are looked up in.
pub trait Lookup {
    /// The processes of `service` that have `rank` now.
    fn ranked(&self, service: usize, rank: Rank) -> Vec<Place>;
}

impl Strike {
    /// What `fault` hits if it starts now, on an event of `trigger`. `None` if that is nothing.
    pub fn aim(
        fault: &Fault,
        topology: &Topology,
        lookup: &dyn Lookup,
        trigger: Option<Place>,
    ) -> Option<Self> {
        let resolve = |targets: &[Target]| {
            let each = |target| places_of(target, topology, lookup, trigger);
            as_set(targets.iter().flat_map(each).collect())
        };
        let mut places = resolve(&fault.targets);
        if fault.kind().is_network() {
            let from = (!fault.from.is_empty()).then(|| resolve(&fault.from));
            return Self::on_links(fault, topology, places, from);
        }
        places.retain(|place| topology.service(*place).is_some());
        if fault.kind().is_host_wide() {
            places = as_set(with_their_hosts(places, topology));
        }
        (!places.is_empty()).then(|| Self {
            places,
            others: Vec::new(),
            links: Vec::new(),
        })
    }

    fn on_links(
        fault: &Fault,
        topology: &Topology,
        mut places: Vec<Place>,
        from: Option<Vec<Place>>,
    ) -> Option<Self> {
        let everything: Vec<_> = topology.places().collect();
        let minus = |all: &[Place], some: &[Place]| {
            Vec::from_iter(all.iter().copied().filter(|it| !some.contains(it)))
        };
        let others = match from {
            // Named on both sides, a place belongs to the more specific one.
            Some(from) if from == places => from,
            Some(from) if minus(&from, &places).is_empty() => {
                places = minus(&places, &from);
                from
            }
            Some(from) => minus(&from, &places),
            // A partition keeps its targets together; other faults reach the links among them.
            None if fault.kind() == Kind::Partition && places != everything => {
                minus(&everything, &places)
            }
            None => everything,
        };
        let mut links = Vec::new();
        for &near in &places {
            for &far in &others {
                if topology.host(near) == topology.host(far) && places.contains(&far) {
                    continue;
                }
                links.push((near, far));
                if !fault.effect.is_one_way() {
                    links.push((far, near));
                }
            }
        }
        (!links.is_empty()).then(|| Self {
            places,
            others,
            links: as_set(links),
        })
    }

    /// Whether what `sender` sends to `receiver` is affected.
    pub fn covers(&self, sender: Place, receiver: Place) -> bool {
        self.links.binary_search(&(sender, receiver)).is_ok()
    }

    /// Whether it affects the link between two places, in either direction.
    pub fn lies_between(&self, one: Place, other: Place) -> bool {
        self.covers(one, other) || self.covers(other, one)
    }
}

/// In order, and each once.
fn as_set<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

fn with_their_hosts(places: impl IntoIterator<Item = Place>, topology: &Topology) -> Vec<Place> {
    let whole = |place| topology.on_host(topology.host(place));
    places.into_iter().flat_map(whole).collect()
}

fn places_of(
    target: &Target,
    topology: &Topology,
    lookup: &dyn Lookup,
    trigger: Option<Place>,
) -> Vec<Place> {
    let exists = |host: &usize| (1..=topology.hosts()).contains(host);
    let ranked = |service: &str, rank| {
        let service = topology.service_named(service);
        service.map_or(Vec::new(), |it| lookup.ranked(it, rank))
    };
    match target {
        Target::All => topology.places().collect(),
        Target::Clients => (0..topology.hosts())
            .map(|it| topology.client(it))
            .collect(),
        Target::Host(host) if exists(host) => topology.on_host(*host).collect(),
        Target::Process(service, host) if exists(host) => Vec::from_iter(
            topology
                .service_named(service)
                .map(|it| topology.process(it, *host)),
        ),
        Target::Host(_) | Target::Process(..) => Vec::new(),
        Target::Region(name) => {
            let region = topology.regions().named(name).into_iter();
            let hosts = region.flat_map(|it| &it.hosts).filter(|it| exists(it));
            hosts.flat_map(|it| topology.on_host(*it)).collect()
        }
        Target::Ranked(service, rank) => ranked(service, *rank),
        Target::RankedHost(service, rank) => with_their_hosts(ranked(service, *rank), topology),
        Target::Trigger => Vec::from_iter(trigger),
        Target::TriggerHost => with_their_hosts(trigger, topology),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Effect, Start};

    struct Leaderless;

    impl Lookup for Leaderless {
        fn ranked(&self, _: usize, _: Rank) -> Vec<Place> {
            Vec::new()
        }
    }

    fn aim(kind: Kind, targets: &[&str], from: &[&str], one_way: bool) -> Option<Strike> {
        let parse = |names: &[&str]| {
            let each = |name: &&str| Target::parse(name, 3, &["kv"]).unwrap();
            names.iter().map(each).collect()
        };
        let effect = if one_way {
            Effect::Partition { one_way }
        } else {
            kind.into()
        };
        let mut fault = Fault::new(effect, Start::At(Duration::ZERO), parse(targets));
        fault.from = parse(from);
        Strike::aim(&fault, &cluster(), &Leaderless, None)
    }

    fn cluster() -> Topology {
        Topology::new(3, &["kv"])
    }

    fn kv(host: usize) -> Place {
        cluster().process(0, host)
    }

    #[test]
    fn a_partition_keeps_each_side_together() {
        let strike = aim(Kind::Partition, &["host-1", "host-2"], &[], false).unwrap();
        assert!(strike.covers(kv(1), kv(3)) && strike.covers(kv(3), cluster().client(0)));
        assert!(!strike.covers(kv(1), kv(2)) && !strike.covers(kv(1), cluster().client(0)));
    }

    #[test]
    fn a_partition_of_all_leaves_each_host_alone() {
        let strike = aim(Kind::Partition, &["all"], &[], false).unwrap();
        assert!(strike.covers(kv(1), kv(2)) && !strike.covers(cluster().client(0), kv(1)));
    }

    #[test]
    fn a_deaf_host_is_still_heard() {
        let strike = aim(Kind::Partition, &["all"], &["host-2"], true).unwrap();
        assert!(strike.covers(kv(1), kv(2)));
        assert!(!strike.covers(kv(2), kv(1)) && !strike.covers(kv(1), kv(3)));
    }

    #[test]
    fn latency_reaches_the_links_among_its_targets() {
        let strike = aim(Kind::Latency, &["host-1", "host-2"], &[], false).unwrap();
        assert!(strike.covers(kv(1), kv(2)) && strike.covers(kv(3), kv(1)));
    }

    #[test]
    fn power_reaches_the_whole_host_and_a_missing_leader_nothing() {
        let strike = aim(Kind::PowerLoss, &["kv-2"], &[], false).unwrap();
        assert_eq!(cluster().names(&strike.places), ["host-2"]);
        assert_eq!(aim(Kind::Crash, &["kv:leader"], &[], false), None);
    }
}
