//! Moves each leader to the host that the scenario prefers, before the load starts.
//!
//! A preference only breaks ties among the servers that take part in an election, and the nearest
//! of them can finish it before a distant one is heard. So the conductor does what an operator
//! would. It stops the leader, and as many others as leave no majority without the preferred host.

use std::time::Duration;

use caplab_env::Role;
use caplab_faults::{Fault, Kind, Lookup, Place, Rank, Start, Strike};
use caplab_sim::Stage;

use super::{BEFORE_THE_LOAD, Conductor};

/// An attempt fails if the preferred server's log was behind, and by the next it has caught up.
const ATTEMPTS: usize = 3;

impl Conductor<'_> {
    /// Gives whether they lead, and every server serves again.
    pub(super) async fn place_leaders(&self, stage: &dyn Stage) -> bool {
        let topology = self.monitor.topology();
        for (number, service) in self.services.iter().enumerate() {
            let Some(host) = service.preferred_leader() else {
                continue;
            };
            let preferred = topology.process(number, host);
            for _ in 0..ATTEMPTS {
                if self.monitor.role(preferred) == Role::Leader {
                    break;
                }
                self.force_election(stage, number, preferred).await;
                if !self.await_roles(BEFORE_THE_LOAD).await {
                    return false;
                }
            }
            if self.monitor.role(preferred) != Role::Leader {
                // The figures would be those of another leader than the one that was asked for.
                let name = topology.name(preferred);
                self.monitor.refuse(format!(
                    "{name} is the preferred leader, but won none of {ATTEMPTS} elections"
                ));
                return false;
            }
        }
        true
    }

    async fn force_election(&self, stage: &dyn Stage, service: usize, preferred: Place) {
        let ranks = [Rank::Leader, Rank::Followers].into_iter();
        let rivals = ranks.flat_map(|it| self.monitor.ranked(service, it));
        let minority = (self.scenario.hosts - 1) / 2;
        let strike = Strike {
            places: rivals
                .filter(|it| *it != preferred)
                .take(minority)
                .collect(),
            others: Vec::new(),
            links: Vec::new(),
        };
        let stop = Fault::new(Kind::Stop, Start::At(Duration::ZERO), Vec::new());
        stage.strike(&stop, &strike);
        let vacancy = || {
            let leaders = self.monitor.ranked(service, Rank::Leader);
            let has_successor = leaders.iter().any(|it| !strike.places.contains(it));
            (!has_successor).then(String::new)
        };
        self.await_none(vacancy).await;
        stage.heal(&stop, &strike);
    }
}
