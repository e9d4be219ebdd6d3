//! The abstract states that a run reaches, by which a hunt tells a new run from a known one.
//!
//! A state is one event seen against one part of its setting: the roles, epochs and logs of the
//! process's peers, the faults on it, or what it did just before. Parts are taken one at a time,
//! and without numbers or names of hosts. Otherwise every run would be new.

use std::{
    cmp::Ordering,
    hash::{BuildHasher, Hash},
};

use caplab_env::Role;
use caplab_faults::{Happening, Kind, Place, Topology};
use rustc_hash::{FxBuildHasher, FxHashSet};

/// The first time that a run was in some abstract state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    /// A hash of the state, the same in every run.
    pub state: u64,
    /// When.
    pub time: u64,
    /// The process whose event it was.
    pub place: Place,
}

/// What a process does, or what is done to it.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Event {
    Role(Role),
    Probe(&'static str),
    Files(Happening),
    Fault { kind: Kind, strikes: bool },
}

/// What the monitor knows of a process.
#[derive(Clone, Copy)]
pub(crate) struct Glance {
    pub(crate) role: Role,
    pub(crate) epoch: u64,
    pub(crate) applied: Option<u64>,
}

#[derive(Clone, Default)]
struct Memory {
    last_event: u64,
    /// The kinds of the faults in force on it.
    faults: Vec<Kind>,
}

pub(crate) struct Coverage {
    topology: Topology,
    processes: Vec<Memory>,
    seen: FxHashSet<u64>,
    pub(crate) visits: Vec<Visit>,
}

impl Coverage {
    pub(crate) fn new(topology: &Topology) -> Self {
        Self {
            processes: vec![Memory::default(); topology.places().len()],
            topology: topology.clone(),
            seen: FxHashSet::default(),
            visits: Vec::new(),
        }
    }

    pub(crate) fn see(
        &mut self,
        time: u64,
        place: Place,
        event: Event,
        glance: impl Fn(Place) -> Glance,
    ) {
        let Some(service) = self.topology.service(place) else {
            return;
        };
        let (own, memory) = (glance(place), &mut self.processes[place.index()]);
        let subject = hash((service, event, own.role));
        let faults = (memory.faults.iter()).fold(0u32, |all, it| all | 1 << *it as u32);
        let earlier = std::mem::replace(&mut memory.last_event, hash(event));
        match event {
            Event::Fault { kind, .. } if kind.is_instant() => {}
            Event::Fault { kind, strikes } if strikes => memory.faults.push(kind),
            Event::Fault { kind, .. } => {
                let position = memory.faults.iter().position(|it| *it == kind);
                position.map(|it| memory.faults.swap_remove(it));
            }
            Event::Role(_) | Event::Probe(_) | Event::Files(_) => {}
        }
        let peers = (self.topology.processes(service)).filter(|it| *it != place);
        let relations = relations(own, peers.map(glance));
        self.visit(time, place, hash((subject, "peers", relations)));
        self.visit(time, place, hash((subject, "after", earlier)));
        // Faults come together by chance alone, which says nothing of the system.
        if !matches!(event, Event::Fault { .. }) {
            let kinds = Kind::ALL.iter().filter(|it| faults & 1 << **it as u32 != 0);
            for kind in kinds {
                self.visit(time, place, hash((subject, "under", kind)));
            }
        }
    }

    /// Messages are many, so only the roles at their two ends count.
    pub(crate) fn see_message(&mut self, time: u64, name: &str, ends: [(Place, Glance); 2]) {
        let [(from, sender), (_, receiver)] = ends;
        let parties = ends.map(|(place, it)| (self.topology.service(place), it.role));
        let epochs = sender.epoch.cmp(&receiver.epoch);
        let epochs = Some(epochs).filter(|_| parties[0].0 == parties[1].0);
        self.visit(time, from, hash((name, parties, epochs)));
    }

    fn visit(&mut self, time: u64, place: Place, state: u64) {
        // No fault can come before the load.
        if time > 0 && self.seen.insert(state) {
            self.visits.push(Visit { state, time, place });
        }
    }
}

/// Whether some peer leads in an earlier, the same or a later epoch; whether some peer's log is
/// ahead or behind; and whether all run, a majority, or fewer.
fn relations(own: Glance, peers: impl Iterator<Item = Glance>) -> impl Hash {
    let bit = |order: Ordering| 1u8 << (order as i8 + 1);
    let (mut leaders, mut logs, mut is_catching_up) = (0, 0, false);
    let (mut all, mut running) = (1, usize::from(own.role != Role::Down));
    for peer in peers {
        all += 1;
        running += usize::from(peer.role != Role::Down);
        is_catching_up |= peer.role == Role::CatchingUp;
        if matches!(peer.role, Role::Leader | Role::Preparing) {
            leaders |= bit(peer.epoch.cmp(&own.epoch));
        }
        if let Some((theirs, ours)) = peer.applied.zip(own.applied).filter(|it| it.0 != it.1) {
            logs |= bit(theirs.cmp(&ours));
        }
    }
    let strength = (running == all, (2 * running).cmp(&all));
    (leaders, logs, is_catching_up, strength)
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
