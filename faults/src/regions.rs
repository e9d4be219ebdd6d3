//! Where the hosts are, and how long a message takes from one region to another.

use std::time::Duration;

/// Hosts that are near each other. The clients beside them are in the region too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// What the scenario calls it.
    pub name: String,
    /// Its hosts, counted from 1.
    pub hosts: Vec<usize>,
}

/// The time that the distance between two regions adds to a message, in either direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latency {
    /// The names of the regions.
    pub between: [String; 2],
    /// The time, one way.
    pub time: Duration,
}

/// The regions of a cluster. A host in no region is near every other, and so are two regions that
/// have no latency.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Regions {
    /// No host is in two of them.
    pub all: Vec<Region>,
    /// At most one for each pair.
    pub latencies: Vec<Latency>,
}

impl Regions {
    /// The region called `name`.
    pub fn named(&self, name: &str) -> Option<&Region> {
        self.all.iter().find(|it| it.name == name)
    }

    /// The region that `host` is in.
    pub fn of_host(&self, host: usize) -> Option<&Region> {
        self.all.iter().find(|it| it.hosts.contains(&host))
    }

    /// What distance adds to a message between two hosts, one way.
    pub fn latency(&self, one: usize, other: usize) -> Duration {
        let (Some(one), Some(other)) = (self.of_host(one), self.of_host(other)) else {
            return Duration::ZERO;
        };
        let joins = |it: &&Latency| it.joins(&one.name, &other.name);
        (self.latencies.iter().find(joins)).map_or(Duration::ZERO, |it| it.time)
    }

    /// The latency of the two regions that are farthest apart.
    pub fn longest(&self) -> Option<&Latency> {
        self.latencies.iter().max_by_key(|it| it.time)
    }
}

impl Latency {
    /// Whether it lies between these two regions, in either order.
    pub fn joins(&self, one: &str, other: &str) -> bool {
        self.between == [one, other] || self.between == [other, one]
    }
}
