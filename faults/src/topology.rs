//! The places of a cluster: what faults hit, and what links join.

use std::time::Duration;

use crate::{Regions, Target};

/// The name of the Maelstrom node on `host`.
pub fn node_name(host: usize) -> String {
    format!("n{}", host - 1)
}

/// A process, or the clients beside one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(usize);

impl Place {
    /// Its position in [`Topology::places`].
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }
}

/// Hosts, counted from 1, that each run one process of every service and have clients beside them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    hosts: usize,
    services: Vec<String>,
    has_nodes: bool,
    regions: Regions,
}

impl Topology {
    /// `hosts` hosts that each run `services`.
    pub fn new(hosts: usize, services: &[&str]) -> Self {
        let services = services.iter().map(|it| (*it).to_owned()).collect();
        Self {
            hosts,
            services,
            has_nodes: false,
            regions: Regions::default(),
        }
    }

    /// The same, where each host is one of Maelstrom's nodes, called `n0` upward.
    #[must_use]
    pub fn of_nodes(self) -> Self {
        Self {
            has_nodes: true,
            ..self
        }
    }

    /// The same, with its hosts in `regions`.
    #[must_use]
    pub fn in_regions(self, regions: Regions) -> Self {
        Self { regions, ..self }
    }

    /// Where its hosts are.
    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    /// What the distance between their regions adds to a message from one place to another.
    pub fn latency(&self, from: Place, to: Place) -> Duration {
        self.regions.latency(self.host(from), self.host(to))
    }

    /// Whether its hosts are [Maelstrom's nodes](Self::of_nodes).
    pub fn has_nodes(&self) -> bool {
        self.has_nodes
    }

    /// Such as `host-2`, or `n1` if that is a node.
    pub fn host_name(&self, host: usize) -> String {
        match self.has_nodes {
            true => node_name(host),
            false => format!("host-{host}"),
        }
    }

    /// `target` as text, with a host called as [`host_name`](Self::host_name) calls it.
    pub fn target_name(&self, target: &Target) -> String {
        match target {
            Target::Host(host) => self.host_name(*host),
            _ => target.to_string(),
        }
    }

    /// How many hosts there are.
    pub fn hosts(&self) -> usize {
        self.hosts
    }

    /// The services' names. Elsewhere a service is its position in this list.
    pub fn services(&self) -> &[String] {
        &self.services
    }

    /// The position of the service called `name`.
    pub fn service_named(&self, name: &str) -> Option<usize> {
        self.services.iter().position(|it| it == name)
    }

    /// The position of the service that clients use, which is the last.
    pub fn front_service(&self) -> usize {
        self.services.len().saturating_sub(1)
    }

    fn per_host(&self) -> usize {
        self.services.len() + 1
    }

    /// Every place, host by host.
    pub fn places(&self) -> impl ExactSizeIterator<Item = Place> + Clone + use<> {
        (0..self.hosts * self.per_host()).map(Place)
    }

    /// The processes of `host`, and then its clients.
    pub(crate) fn on_host(&self, host: usize) -> impl Iterator<Item = Place> + use<> {
        ((host - 1) * self.per_host()..host * self.per_host()).map(Place)
    }

    /// The processes of `service`, host by host.
    pub fn processes(&self, service: usize) -> impl Iterator<Item = Place> + Clone + use<> {
        self.places().skip(service).step_by(self.per_host())
    }

    /// The process of `service` on `host`.
    pub fn process(&self, service: usize, host: usize) -> Place {
        Place((host - 1) * self.per_host() + service)
    }

    /// Where client `number`, counted from 0, sits.
    pub fn client(&self, number: usize) -> Place {
        self.process(self.services.len(), number % self.hosts + 1)
    }

    /// The host of `place`.
    #[inline]
    pub fn host(&self, place: Place) -> usize {
        place.0 / self.per_host() + 1
    }

    /// The service of `place`, unless it stands for clients.
    #[inline]
    pub fn service(&self, place: Place) -> Option<usize> {
        Some(place.0 % self.per_host()).filter(|it| *it < self.services.len())
    }

    /// Such as `broker-2`, or `clients-2` for those beside `host-2`.
    pub fn name(&self, place: Place) -> String {
        let host = self.host(place);
        match (self.service(place), self.has_nodes) {
            (Some(_), true) => self.host_name(host),
            (None, true) => format!("clients-{}", self.host_name(host)),
            (Some(service), false) => format!("{}-{host}", self.services[service]),
            (None, false) => format!("clients-{host}"),
        }
    }

    /// The names of `places`, with a host's name where all of it is among them.
    pub fn names(&self, places: &[Place]) -> Vec<String> {
        let mut names = Vec::new();
        for host in 1..=self.hosts {
            let present: Vec<_> = self
                .on_host(host)
                .filter(|it| places.contains(it))
                .collect();
            if present.len() == self.per_host() {
                names.push(self.host_name(host));
            } else {
                names.extend(present.into_iter().map(|it| self.name(it)));
            }
        }
        names
    }
}
