//! Who was up, and who could reach whom, by the faults in the history.

use crate::history::{Fault, Nanos};
use crate::outputs::Settings;

/// A process, or the clients beside a host, whose service is `clients`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Place<'a> {
    pub(crate) service: &'a str,
    pub(crate) host: usize,
}

impl<'a> Place<'a> {
    /// From a name such as `broker-2`.
    pub(crate) fn named(name: &'a str) -> Self {
        let (service, host) = name.rsplit_once('-').unwrap();
        let host = host.parse().unwrap();
        Self { service, host }
    }

    pub(crate) fn of_client(client: usize, settings: &Settings) -> Self {
        Self {
            service: "clients",
            host: client % settings.hosts + 1,
        }
    }

    pub(crate) fn is_hit_by(self, fault: &Fault) -> bool {
        self.is_among(&fault.near) || self.is_among(&fault.far)
    }

    /// Whether `names` has this place or its host.
    pub(crate) fn is_among(self, names: &[String]) -> bool {
        (names.iter().map(|it| Place::named(it)))
            .any(|it| it.host == self.host && (it.service == "host" || it.service == self.service))
    }
}

/// Whether `fault` is a partition that cuts the link in either direction.
pub(crate) fn cuts(fault: &Fault, one: Place, other: Place) -> bool {
    if fault.kind != "partition" || one == other {
        return false;
    }
    let there = one.is_among(&fault.near) && other.is_among(&fault.far);
    let back = other.is_among(&fault.near) && one.is_among(&fault.far);
    // A host that is at both ends is cut off from the others, and not from itself.
    (there || back) && !(there && back && one.host == other.host)
}

/// Whether `fault` keeps the process from running.
pub(crate) fn halts(fault: &Fault, process: Place) -> bool {
    let kinds = ["crash", "pause", "power-loss", "disk-wipe"];
    kinds.contains(&fault.kind.as_str()) && process.is_among(&fault.near)
}

/// How many processes of `service` `place` reaches under `faults`.
pub(crate) fn reach(place: Place, service: &str, hosts: usize, faults: &[&Fault]) -> usize {
    let servers = (1..=hosts).map(|host| Place { service, host });
    (servers.filter(|server| !faults.iter().any(|it| cuts(it, place, *server)))).count()
}

pub(crate) fn in_force(faults: &[Fault], time: Nanos) -> Vec<&Fault> {
    faults.iter().filter(|it| it.in_force(time)).collect()
}

/// The moments at which a fault starts or ends, in order.
pub(crate) fn changes<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> Vec<Nanos> {
    let mut times: Vec<_> = (faults.into_iter().flat_map(|it| [it.start, it.end])).collect();
    times.sort_unstable();
    times.dedup();
    times
}
