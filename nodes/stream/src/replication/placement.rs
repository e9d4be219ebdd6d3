//! Following the cluster's state: which replicas to hold, in which role, and how much of each log.

use std::{collections::BTreeSet, time::Duration};

use super::{
    follower::Follower,
    leader::Leader,
    message::Verdict,
    outside::Outside,
    replica::{Replica, RoleState},
    replicas::{LogChange, Replicas},
};
use crate::{
    cluster::{Key, OFFSETS_TOPIC, Partition, folder_name},
    instruments::{ELIGIBLE_LEADER, PASSED_OVER, TRUNCATE_TO_WATERMARK},
    log::{Log, Sizing},
};

/// How many logs are created at once. Each takes several syncs, and files.
const CREATIONS: usize = 16;

impl Replicas {
    /// Takes a log that was opened or created. It has no role until the next [`place`](Self::place).
    pub(crate) fn hold(&mut self, key: Key, mut log: Log) {
        self.creating.remove(&key);
        log.set_agenda(self.agenda.clone());
        self.all.insert(key, Replica::new(log));
    }

    /// Brings the replicas into line with the cluster's state. Gives those whose leader has changed.
    pub(crate) fn place(&mut self, outside: &mut dyn Outside) -> Vec<Key> {
        let (id, cluster) = (self.config.id, self.cluster.clone());
        let own = || (cluster.partitions()).filter(|it| it.2.replicas.contains(&id));
        let keys: BTreeSet<_> = own().map(|it| it.1).collect();
        let (sizing, mut changed) = (Sizing::new(&self.config, keys.len()), Vec::new());
        for (topic, key, state) in own() {
            let rules = cluster.topics[topic].settings.over(&self.config);
            let sizing = sizing.with_segments_of(rules.segment_bytes);
            if let Some(replica) = self.all.get_mut(&key) {
                replica.log.resize(sizing);
                replica.max_batch_bytes = rules.max_batch_bytes;
                topic.clone_into(&mut replica.topic);
                changed.extend(self.assign(key, state, outside).then_some(key));
            } else if self.creating.len() < CREATIONS && self.creating.insert(key) {
                self.log_changes
                    .push(LogChange::Create(key, folder_name(topic, key), sizing));
            }
        }
        for (key, replica) in self.all.extract_if(.., |key, _| !keys.contains(key)) {
            self.totals.0 = self.totals.0.wrapping_sub(replica.reported.0);
            self.totals.1 = self.totals.1.wrapping_sub(replica.reported.1);
            self.log_changes
                .push(LogChange::Delete(key, Box::new(replica.log)));
            changed.push(key);
        }
        changed
    }

    /// Takes the role that `state` gives. Gives whether the leader has changed.
    fn assign(&mut self, key: Key, state: &Partition, outside: &mut dyn Outside) -> bool {
        let (id, instruments) = (self.config.id, &self.instruments);
        let replica = self.all.get_mut(&key).expect("it is held");
        let before = std::mem::replace(&mut replica.state, state.clone());
        let has_changed = (before.leader, before.epoch) != (state.leader, state.epoch);
        if has_changed {
            for (connection, fetch) in std::mem::take(&mut replica.parked) {
                outside.answer(connection, &fetch, Verdict::Refused);
            }
            // A damaged log stays as it was found until there is a leader to go on with.
            if state.leader.is_some() {
                replica.log.trim();
            }
            let ledger = replica.log.ledger();
            replica.role = match state.leader {
                None => RoleState::Idle,
                Some(leader) if leader == id => {
                    if before.eligible.contains(&id) {
                        instruments.probe(&ELIGIBLE_LEADER);
                    }
                    // Every upgrade elects the longest log, which is no cause for alarm.
                    let is_upgrade =
                        before.epoch < self.cluster.checked_from() && !before.offers.is_empty();
                    if state.unclean_epoch == state.epoch && !is_upgrade {
                        let directory = replica.log.directory();
                        tracing::warn!("{directory} leads, and may lack committed records");
                    }
                    replica.log.tell_lead(state.epoch);
                    RoleState::Leader(Leader::new(
                        id,
                        (key, state.epoch),
                        ledger,
                        self.now,
                        instruments.clone(),
                    ))
                }
                Some(leader) => {
                    if !replica.has_served && instruments.planted(&TRUNCATE_TO_WATERMARK) {
                        replica.log.cut_after(ledger.committed().index);
                    }
                    RoleState::Follower(Follower::new(leader))
                }
            };
            replica.has_served |= state.leader.is_some();
        }
        if state.leader.is_some() && state.in_sync.contains(&id) {
            replica.log.end_damage(state.unclean_epoch);
        }
        if state.leader.is_none() && !state.trusts(id) {
            instruments.probe(&PASSED_OVER);
        }
        if state.needs_operator() && before.offers != state.offers {
            tracing::warn!(
                "{} has no leader, since all its replicas have lost records: give the brokers \
                 their directories back (check log.dirs), or accept the loss with \
                 unclean.leader.election.enable=true, or delete the topic",
                replica.log.directory()
            );
        }
        if let RoleState::Leader(leader) = &mut replica.role {
            leader.see(state, &self.cluster, self.now);
        }
        self.touched.insert(key);
        has_changed
    }

    /// Leaders drop what is too old or too much, and their followers do as they do.
    /// `horizon` gives the time before which a batch is older than an age.
    pub(crate) fn apply_retention(&mut self, horizon: impl Fn(Duration) -> i64) {
        for replica in self.all.values_mut() {
            let topic = self.cluster.topics.get(&replica.topic);
            let is_due = replica.leads() && replica.topic != OFFSETS_TOPIC;
            let Some(topic) = topic.filter(|_| is_due) else {
                continue;
            };
            let (rules, ledger) = (topic.settings.over(&self.config), replica.log.ledger());
            let horizon = rules.retention_time.map(&horizon);
            let too_old = horizon.map(|it| ledger.older_than(it).index);
            let too_much = rules.retention_bytes.map(|it| ledger.leaving(it).index);
            replica.log.drop_through(too_old.max(too_much).unwrap_or(0));
        }
    }
}
