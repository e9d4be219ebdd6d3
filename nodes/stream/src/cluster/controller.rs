//! The controller's work: it turns the coordinator's list of sessions into leaders.

use std::collections::BTreeMap;

use super::{BrokerId, Cluster, Controller, OFFSETS_TOPIC, Sessions, issue, session_name};
use crate::{Config, config::USUAL_REPLICAS};

impl Cluster {
    /// Makes the broker of `config` the controller if there is none alive, and does the
    /// controller's work if it is. With `rebalance`, partitions go back to their first replicas.
    pub(crate) fn control(&mut self, config: &Config, sessions: &Sessions, rebalance: bool) {
        let has_session = |id, epoch| sessions.contains(&session_name(id, epoch));
        let is_alive = |it: &Controller| {
            let member = self.brokers.get(&it.broker);
            member.is_some_and(|member| has_session(it.broker, member.epoch))
        };
        match self.controller.filter(is_alive) {
            Some(controller) if controller.broker != config.id => return,
            Some(_) => {}
            None => {
                let (broker, epoch) = (config.id, issue(&mut self.epoch));
                self.controller = Some(Controller { broker, epoch });
            }
        }

        let (mut live, mut dead) = (Vec::new(), Vec::new());
        for (&id, member) in &mut self.brokers {
            member.live = has_session(id, member.epoch);
            if member.live { &mut live } else { &mut dead }.push(id);
        }
        self.add_replicas(config, &live);
        for topic in self.topics.values_mut() {
            let rules = topic.settings.over(config);
            for partition in &mut topic.partitions {
                partition.set_min_insync(rules.min_insync);
                partition.expel(&dead, config.eligible_leaders);
                let preferred = partition.replicas.first().copied();
                let preferred = preferred.filter(|it| rebalance && partition.in_sync.contains(it));
                match (preferred, partition.leader) {
                    (_, None) => partition.elect(&live, rules.unclean_election, &mut self.epoch),
                    (Some(first), Some(leader)) if first != leader => {
                        partition.appoint(first, &mut self.epoch);
                    }
                    _ => {}
                }
            }
        }
    }

    /// Gives replicas to the partitions that were made while there were too few brokers.
    fn add_replicas(&mut self, config: &Config, live: &[BrokerId]) {
        let mut held = BTreeMap::<BrokerId, usize>::new();
        for id in self.partitions().flat_map(|it| &it.2.replicas) {
            *held.entry(*id).or_default() += 1;
        }
        for (name, topic) in &mut self.topics {
            let wanted = match name == OFFSETS_TOPIC {
                true => config.groups.replicas,
                false if topic.grows => USUAL_REPLICAS,
                false => continue,
            };
            for replicas in topic.partitions.iter_mut().map(|it| &mut it.replicas) {
                for id in live {
                    let held = held.entry(*id).or_default();
                    if replicas.len() < wanted
                        && !replicas.contains(id)
                        && self.brokers[id].can_hold(*held + 1, name)
                    {
                        replicas.push(*id);
                        *held += 1;
                    }
                }
            }
        }
    }
}
