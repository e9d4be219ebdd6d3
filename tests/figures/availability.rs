//! The shares of operations that were served, as `docs/reference/commands.md` defines them.

use crate::cluster::{Place, changes, reach};
use crate::history::{Fault, NEVER, Operation, Type};
use crate::outputs::Settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Condition {
    Overall,
    DuringFaults,
    Majority,
    Minority,
}

impl Condition {
    pub(crate) fn holds(self, client: Place, in_force: &[&Fault], settings: &Settings) -> bool {
        let is_partitioned = in_force.iter().any(|it| it.kind == "partition");
        let reaches_most =
            || 2 * reach(client, settings.service(), settings.hosts, in_force) > settings.hosts;
        match self {
            Self::Overall => true,
            Self::DuringFaults => !in_force.is_empty(),
            Self::Majority => is_partitioned && reaches_most(),
            Self::Minority => is_partitioned && !reaches_most(),
        }
    }
}

/// The operations that were scheduled under a condition.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) scheduled: usize,
    /// While the condition still held.
    pub(crate) served: usize,
    pub(crate) served_afterwards: usize,
}

pub(crate) fn share(
    condition: Condition,
    operations: &[Operation],
    faults: &[&Fault],
    settings: &Settings,
) -> Share {
    // Between two of these moments the same faults are in force.
    let mut moments = vec![0];
    moments.extend(changes(faults.iter().copied()));
    let mut share = Share::default();
    for host in 1..=settings.hosts {
        let clients = Place::of_client(host - 1, settings);
        let holds_from = |time: &_| {
            let in_force = faults.iter().copied().filter(|it| it.in_force(*time));
            condition.holds(clients, &in_force.collect::<Vec<_>>(), settings)
        };
        let holds: Vec<_> = moments.iter().map(holds_from).collect();
        let is_here = |it: &&Operation| Place::of_client(it.client, settings).host == host;
        for operation in operations.iter().filter(is_here) {
            let stretch = moments.partition_point(|it| *it <= operation.scheduled) - 1;
            if !holds[stretch] {
                continue;
            }
            let lapse = (stretch..moments.len()).find(|it| !holds[*it]);
            share.scheduled += 1;
            match operation.outcome {
                Type::Ok if operation.end < lapse.map_or(NEVER, |it| moments[it]) => {
                    share.served += 1;
                }
                Type::Ok => share.served_afterwards += 1,
                _ => {}
            }
        }
    }
    share
}
