//! Following the cluster's state: which replicas to hold, in which duty, and what to ask for.

use std::collections::BTreeSet;

use caplab_env::Role;

use super::{Broker, Duty, Replica, replication::Follower};
use crate::{
    Error,
    cluster::{Key, OFFSETS_TOPIC, Offer, Partition, session_name},
    groups::Shard,
    instruments::{CONTROLLER, ELIGIBLE_LEADER, PASSED_OVER, TRUNCATE_TO_WATERMARK},
    leader::Leader,
    log::{Log, Sizing},
    storage::folder_name,
};

/// How many logs are created at once. Each takes several syncs, and files.
const CREATIONS: usize = 16;

impl Broker {
    /// Asks for a fresh view, and gives the number of the look that will be one.
    pub(crate) fn refresh(&mut self) -> u64 {
        self.registry_waker.wake_by_ref();
        self.registry.refresh()
    }

    /// Whether the view is from that look or a later one.
    pub(crate) fn has_seen(&self, look: u64) -> bool {
        self.registry.view.look >= look
    }

    pub(super) fn see(&mut self) -> Result<(), Error> {
        let (id, cluster) = (self.config.id, self.registry.view.cluster.clone());
        if (cluster.brokers.get(&id)).is_none_or(|it| it.epoch != self.epoch) {
            return Err(Error::IdInUse(id));
        }
        let controller = cluster.controller.filter(|it| it.broker == id);
        if controller.is_some() && controller != self.cluster.controller {
            self.env.instruments().probe(&CONTROLLER);
        }
        self.cluster = cluster;
        self.orders.see(&self.cluster);
        self.assign_duties();
        Ok(())
    }

    pub(super) fn hold(&mut self, key: Key, folder: String, mut log: Log) {
        self.last_source += 1;
        log.set_waker(self.ready.waker(self.last_source));
        self.sources.insert(self.last_source, key);
        self.replicas.insert(key, Replica::new(folder, log));
    }

    pub(super) fn assign_duties(&mut self) {
        let (id, cluster) = (self.config.id, self.cluster.clone());
        let own = || (cluster.partitions()).filter(|it| it.2.replicas.contains(&id));
        let keys: BTreeSet<_> = own().map(|it| it.1).collect();
        let sizing = Sizing::new(&self.config, keys.len());
        for (topic, key, state) in own() {
            let rules = cluster.topics[topic].settings.over(&self.config);
            let sizing = sizing.with_segments_of(rules.segment_bytes);
            if let Some(replica) = self.replicas.get_mut(&key) {
                replica.log.resize(sizing);
                replica.max_batch_bytes = rules.max_batch_bytes;
                topic.clone_into(&mut replica.topic);
                self.assign(key, state);
            } else if self.creating.len() < CREATIONS && self.creating.insert(key) {
                self.create(key, folder_name(topic, key), sizing);
            }
        }
        let deleted = self.replicas.extract_if(.., |key, _| !keys.contains(key));
        for (key, replica) in deleted {
            self.sources.retain(|_, it| *it != key);
            self.totals.0 = self.totals.0.wrapping_sub(replica.reported.0);
            self.totals.1 = self.totals.1.wrapping_sub(replica.reported.1);
            let (storage, folder, mut log) = (self.storage.clone(), replica.folder, replica.log);
            self.chores.push(Box::pin(async move {
                // A write that is under way could put a file back.
                log.flush().await?;
                storage.delete(&folder).await?;
                Ok(None)
            }));
        }
        self.chores_waker.wake_by_ref();
        self.clients.wake_all();
        self.has_wishes = true;
        self.report_role();
    }

    fn create(&mut self, key: Key, folder: String, sizing: Sizing) {
        let (env, storage) = (self.env.clone(), self.storage.clone());
        let checked_from = self.cluster.checked_from();
        self.chores.push(Box::pin(async move {
            let path = storage.path(&folder);
            env.disk().create_directory(&path).await?;
            let log = Log::open(&env, key, &path, sizing, checked_from, false).await?;
            storage.mark(&folder).await?;
            Ok(Some((key, folder, log)))
        }));
    }

    fn assign(&mut self, key: Key, state: &Partition) {
        let (id, instruments) = (self.config.id, self.env.instruments());
        let replica = self.replicas.get_mut(&key).expect("it is held");
        let before = std::mem::replace(&mut replica.state, state.clone());
        if (before.leader, before.epoch) != (state.leader, state.epoch) {
            self.shards.remove(&key);
            for (connection, fetch) in std::mem::take(&mut replica.parked) {
                super::replication::refuse(&mut self.hub, connection, &fetch);
            }
            // A damaged log stays as it was found until there is a leader to go on with.
            if state.leader.is_some() {
                replica.log.trim();
            }
            let ledger = replica.log.ledger();
            replica.duty = match state.leader {
                None => Duty::Idle,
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
                    if replica.topic == OFFSETS_TOPIC {
                        self.shards.insert(key, Shard::new(ledger.start().index));
                    }
                    Duty::Lead(Leader::new(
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
                    Duty::Follow(Follower::new(leader))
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
        if let Duty::Lead(leader) = &mut replica.duty {
            leader.see(state, &self.cluster, self.now);
        }
        self.touched.insert(key);
    }

    /// Writes all that this broker wants changed in the cluster's state, if it is time to.
    pub(super) fn write_wishes(&mut self) {
        if !self.has_wishes || !self.registry.can_write() {
            return;
        }
        self.has_wishes = false;
        let (config, view) = (&self.config, &self.registry.view);
        let session = session_name(config.id, self.epoch);
        if !view.sessions.contains(&session) {
            self.registry.write(None, Some(&session));
            return self.registry_waker.wake_by_ref();
        }
        let mut next = (*self.cluster).clone();
        self.note_watermarks(&mut next);
        for (&key, replica) in &self.replicas {
            let topic = &replica.topic;
            match &replica.duty {
                Duty::Lead(leader) => {
                    if let Some(proposal) = &leader.proposal {
                        next.amend(config, topic, key, proposal);
                    }
                }
                Duty::Follow(follower) if follower.has_more => {
                    next.depose(config, topic, key, replica.state.epoch);
                }
                Duty::Idle if replica.state.needs_offers() => {
                    if let Some(partition) = next.partition_mut(topic, key) {
                        let end = replica.log.ledger().end().position();
                        let is_intact = replica.log.damage().is_none()
                            && !(end.index == 0
                                && self.cluster.predates(partition, self.identity.directory));
                        partition.offers.insert(config.id, Offer { end, is_intact });
                    }
                }
                _ => {}
            }
        }
        if self.orders.apply(view.look, &mut next, config) {
            self.clients.wake_all();
            self.registry_waker.wake_by_ref();
        }
        let rebalance = self.now >= self.rebalance_at;
        if let Some(interval) = config.leader_rebalance.filter(|_| rebalance) {
            self.rebalance_at = self.now + interval;
        }
        next.control(config, &view.sessions, rebalance);
        if next != *self.cluster {
            self.registry.write(Some(&next), None);
            self.registry_waker.wake_by_ref();
        }
    }

    /// A broker has many duties, and reports that in the first partition of the oldest topic. While
    /// there is no topic, the controller counts as the leader.
    fn report_role(&mut self) {
        let (id, cluster) = (self.config.id, &self.cluster);
        let topics = cluster.topics.iter().filter(|it| it.0 != OFFSETS_TOPIC);
        let oldest = topics.map(|it| it.1).min_by_key(|it| it.created);
        let first = oldest.and_then(|it| Some((it.key(0), it.partitions.first()?)));
        let role = match (first, cluster.controller) {
            _ if !cluster.is_live(id) => (Role::Electing, self.role.1),
            (Some((key, state)), _) => {
                let is_behind = state.replicas.contains(&id) && !state.in_sync.contains(&id);
                let role = match state.leader {
                    None => Role::Electing,
                    Some(leader) if leader != id && is_behind => Role::CatchingUp,
                    Some(leader) if leader != id => Role::Follower,
                    Some(_) if self.replicas.contains_key(&key) => Role::Leader,
                    Some(_) => Role::Preparing,
                };
                (role, state.epoch)
            }
            (None, Some(it)) if it.broker == id => (Role::Leader, it.epoch),
            (None, Some(it)) => (Role::Follower, it.epoch),
            (None, None) => (Role::Electing, self.role.1),
        };
        if std::mem::replace(&mut self.role, role) != role {
            self.env.instruments().role(role.0, role.1 as u64);
        }
    }

    /// Leaders drop what is too old or too much, and their followers do as they do.
    pub(super) fn apply_retention(&mut self) {
        for replica in self.replicas.values_mut() {
            let topic = self.cluster.topics.get(&replica.topic);
            let is_due = matches!(replica.duty, Duty::Lead(_)) && replica.topic != OFFSETS_TOPIC;
            let Some(topic) = topic.filter(|_| is_due) else {
                continue;
            };
            let (rules, ledger) = (topic.settings.over(&self.config), replica.log.ledger());
            let horizon = (rules.retention_time).map(|it| self.calendar.horizon(self.now, it));
            let too_old = horizon.map(|it| ledger.older_than(it).index);
            let too_much = rules.retention_bytes.map(|it| ledger.leaving(it).index);
            replica.log.drop_through(too_old.max(too_much).unwrap_or(0));
        }
    }
}
