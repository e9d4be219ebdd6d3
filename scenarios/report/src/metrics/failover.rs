//! Failover time: from the moment that a leader is lost until its successor serves.
//!
//! A leader is lost when a fault disables it, and not when it finds that out. One that is cut off
//! or paused may still take itself for the leader when its successor begins.

use caplab_env::Role;
use caplab_faults::{Kind, Place, Strike, Topology};
use caplab_sim::{Episode, RoleChange};

use super::milliseconds;
use crate::Record;

/// A change of leader in the service that clients use.
pub(crate) struct Failover {
    /// When the old leader was lost.
    start: u64,
    /// The new leader begins to serve.
    pub(crate) successor: RoleChange,
}

impl Failover {
    pub(crate) fn milliseconds(&self) -> f64 {
        milliseconds(self.successor.time - self.start)
    }
}

pub(super) fn all(topology: &Topology, roles: &[RoleChange], record: &Record) -> Vec<Failover> {
    let service = Some(topology.front_service());
    let roles: Vec<_> = roles
        .iter()
        .filter(|it| topology.service(it.place) == service)
        .collect();
    let elections: Vec<_> = (0..roles.len())
        .filter(|it| roles[*it].role == Role::Leader)
        .collect();
    let failover = |pair: &[usize]| {
        let (old, successor) = (roles[pair[0]], *roles[pair[1]]);
        let mut between = roles[pair[0] + 1..pair[1]].iter();
        let stood_down = between.find(|it| it.place == old.place).map(|it| it.time);
        let term = Term::new(topology, record, old, stood_down.unwrap_or(successor.time));
        let start = term.disabled_at().or(stood_down);
        Failover {
            start: start.or_else(|| term.last_hit()).unwrap_or(term.end),
            successor,
        }
    };
    let failovers = elections.windows(2).map(failover);
    failovers.filter(|it| it.successor.time > 0).collect()
}

/// One leader's time in office, until it stands down or has a successor.
struct Term<'a> {
    topology: &'a Topology,
    record: &'a Record,
    leader: Place,
    start: u64,
    end: u64,
    /// The faults on the leader or its links that began by the end.
    faults: Vec<&'a Episode>,
}

impl<'a> Term<'a> {
    fn new(topology: &'a Topology, record: &'a Record, election: &RoleChange, end: u64) -> Self {
        let (leader, start) = (election.place, election.time);
        let touches = |it: &Strike| it.places.contains(&leader) || it.others.contains(&leader);
        let matters = |it: &&Episode| {
            it.start <= Some(end)
                && it.end.is_none_or(|healed| healed >= start)
                && it.strike.as_ref().is_some_and(touches)
        };
        Self {
            faults: record.episodes.iter().filter(matters).collect(),
            topology,
            record,
            leader,
            start,
            end,
        }
    }

    /// When the leader was last disabled, unless clients were served again before the term ended.
    fn disabled_at(&self) -> Option<u64> {
        let changes = self.faults.iter().flat_map(|it| [it.start, it.end]);
        let changes = changes.flatten().map(|it| it.max(self.start));
        let mut changes: Vec<_> = changes.filter(|it| *it <= self.end).collect();
        changes.sort_unstable();
        let (mut since, mut freed) = (None, None);
        for time in changes {
            match (self.is_disabled(time), since, freed) {
                (true, None, _) | (true, _, Some(_)) => (since, freed) = (Some(time), None),
                (false, Some(_), None) => freed = Some(time),
                _ => {}
            }
        }
        since.filter(|_| !freed.is_some_and(|it| self.served_since(it)))
    }

    /// Whether it is down, paused, or cut off from half of its service or from all of another.
    fn is_disabled(&self, time: u64) -> bool {
        let in_force = (self.faults.iter()).filter_map(|it| Some((*it, it.strike_at(time)?)));
        let halts = |(episode, _): (&Episode, _)| {
            let kind = episode.fault.kind();
            // A process runs again at once on a foreign disk, and may even be elected there.
            kind == Kind::Pause || kind.ends_processes() && episode.start >= Some(self.start)
        };
        let cuts = in_force
            .clone()
            .filter(|(it, _)| it.fault.kind() == Kind::Partition);
        let lacks = |service| {
            let is_reached = |it: &Place| {
                !cuts
                    .clone()
                    .any(|(_, cut)| cut.lies_between(self.leader, *it))
            };
            let reached = self.topology.processes(service).filter(is_reached).count();
            match self.topology.service(self.leader) == Some(service) {
                true => 2 * reached <= self.topology.hosts(),
                false => reached == 0,
            }
        };
        in_force.clone().any(halts) || (0..self.topology.services().len()).any(lacks)
    }

    fn served_since(&self, time: u64) -> bool {
        let operations = self.record.history.operations();
        let later = operations.skip_while(|it| it.invocation.time < time);
        let mut in_term = later.take_while(|it| it.invocation.time < self.end);
        in_term.any(|it| it.acknowledgement().is_some_and(|it| it.time < self.end))
    }

    /// The start of the latest fault in force at the end, such as the delay that deposed it. A
    /// leader that went on answering was not lost before its last answer.
    fn last_hit(&self) -> Option<u64> {
        let in_force = (self.faults.iter()).filter(|it| it.strike_at(self.end).is_some());
        let latest = in_force.filter_map(|it| it.start).max();
        let name = self.topology.name(self.leader);
        let events = self.record.history.events();
        let mut earlier = events[..events.partition_point(|it| it.time < self.end)].iter();
        let answer = earlier
            .rfind(|it| it.kind == caplab_history::Kind::Ok && it.node.as_deref() == Some(&name));
        latest.map(|it| it.max(self.start).max(answer.map_or(0, |it| it.time)))
    }
}
