//! Whether the servers have started, taken up their roles, and come to one state.

use caplab_env::Role;
use caplab_faults::Place;
use caplab_history::Check;

use super::{Conductor, rounded};

impl Conductor<'_> {
    /// A program that never starts was most likely started wrongly, so nothing is judged.
    pub(super) fn refuse_unstarted(&self) {
        let topology = self.monitor.topology();
        let unsettled = (0..self.services.len()).find(|it| !self.is_settled(*it));
        let Some(number) = unsettled.filter(|it| self.services[*it].is_program()) else {
            return;
        };
        let places = topology.processes(number);
        let serves = |place: &Place| {
            let role = self.monitor.role(*place);
            let console = &self.consoles[place.index()];
            let has_role = matches!(role, Role::Leader | Role::Follower | Role::Peer);
            console.is_started() || (console.has_reported() && has_role)
        };
        let place = places.clone().find(|it| !serves(it));
        let ports = self.services[number].client_ports();
        let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
        let or_roles = match self.services[number]
            .checks()
            .contains(&Check::SingleLeader)
        {
            true => format!(", or found no leader ({})", self.roles(places)),
            false => String::new(),
        };
        self.consoles[place.unwrap_or(topology.process(number, 1)).index()].refuse(format!(
            "had not started after {}, with no fault: it did not listen on its ports ({ports}){or_roles}",
            rounded(self.waits.recovery),
        ));
    }

    /// Waits until every server serves, and each service that has a leader has exactly one.
    pub(super) async fn await_roles(&self, since: &str) -> bool {
        let unsettled = || {
            let number = (0..self.services.len()).find(|it| !self.is_settled(*it))?;
            Some(self.roles(self.monitor.topology().processes(number)))
        };
        let roles = self.await_none(unsettled).await;
        roles
            .inspect(|it| self.stall(since, &format!("the servers had not settled ({it})")))
            .is_none()
    }

    fn is_settled(&self, number: usize) -> bool {
        let (service, hosts) = (&self.services[number], self.scenario.hosts);
        let places = self.monitor.topology().processes(number);
        if service.is_program() {
            let started = (places.clone()).filter(|it| self.consoles[it.index()].is_started());
            let needed = if service.listens_only_as_leader() {
                1
            } else {
                hosts
            };
            if started.count() >= needed {
                let has_check = service.checks().contains(&Check::SingleLeader);
                self.record.borrow_mut().lacks_epochs |= has_check;
                return true;
            }
            // A guessed role says nothing of whether it listens.
            if !(places.clone()).all(|it| self.consoles[it.index()].has_reported()) {
                return false;
            }
        }
        let count = |role| (places.clone().filter(|it| self.monitor.role(*it) == role)).count();
        match service.has_leader() {
            true => count(Role::Leader) == 1 && count(Role::Follower) == hosts - 1,
            false => count(Role::Peer) == hosts,
        }
    }

    pub(super) fn roles(&self, places: impl Iterator<Item = Place>) -> String {
        let topology = self.monitor.topology();
        let servers = places.filter(|it| topology.service(*it).is_some());
        let describe = |place| format!("{} {}", topology.name(place), self.monitor.role(place));
        servers.map(describe).collect::<Vec<_>>().join(", ")
    }

    /// How some replica differs from the first of its service.
    pub(super) fn difference(&self) -> Option<String> {
        let topology = self.monitor.topology();
        let mut services = self.services.iter().enumerate();
        services.find_map(|(number, service)| {
            (service.checks().contains(&Check::ReplicasAgree) && !service.is_program())
                .then_some(())?;
            let applied = |place| self.monitor.applied(place);
            let first = topology.process(number, 1);
            let other = topology
                .processes(number)
                .find(|it| applied(*it) != applied(first))?;
            let [one, another] = [first, other].map(|it| applied(it).map_or(0, |(index, _)| index));
            let [first, other] = [first, other].map(|it| topology.name(it));
            Some(match one == another {
                true => format!(
                    "At the end {first} and {other} held different states at log index {one}."
                ),
                false => format!(
                    "At the end {first} stayed at log index {one}, and {other} at {another}."
                ),
            })
        })
    }
}
