//! The broker as the coordinator of groups: it connects their state to the offsets topic's logs.

use caplab_env::Instant;
use caplab_kafka::ResponseError;
use xxhash_rust::xxh3::xxh3_64;

use super::Broker;
use crate::{
    cluster::{Key, OFFSETS_TOPIC},
    groups::{self, Effects, Entry, Group, Membership},
    instruments::{GROUPS_LOADED, MEMBER_EXPIRED},
    log::wall_millis,
    reports::Report,
};

const MAX_NAME_BYTES: usize = 1_000;
const REPLAY_BYTES: usize = 1 << 20;

impl Broker {
    /// The partition of the offsets topic that holds `group`, once there is such a topic.
    pub(crate) fn partition_of(&self, group: &str) -> Option<Key> {
        let topic = self.cluster.topics.get(OFFSETS_TOPIC)?;
        let number = xxh3_64(group.as_bytes()).checked_rem(topic.partitions.len() as u64)?;
        Some(topic.key(number as i32))
    }

    /// That partition, if this broker is ready to serve it.
    pub(crate) fn shard_of(&self, group: &str) -> Result<Key, ResponseError> {
        if group.is_empty() || group.len() > MAX_NAME_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        let key = self.partition_of(group);
        match key.and_then(|key| self.shards.get_key_value(&key)) {
            None => Err(ResponseError::NotCoordinator),
            Some((_, it)) if it.replayed.is_some() => Err(ResponseError::CoordinatorLoadInProgress),
            Some((key, _)) => Ok(*key),
        }
    }

    pub(crate) fn group(&self, name: &str) -> Result<Option<&Group>, ResponseError> {
        Ok(self.shards[&self.shard_of(name)?].groups.get(name))
    }

    /// Refuses a request that `grows` a group, if the group's shard is full.
    pub(crate) fn check_room(
        &self,
        name: &str,
        grows: impl FnOnce(&Group) -> bool,
    ) -> Result<(), ResponseError> {
        let shard = &self.shards[&self.shard_of(name)?];
        match shard.is_full() && shard.groups.get(name).is_none_or(grows) {
            true => Err(ResponseError::PolicyViolation),
            false => Ok(()),
        }
    }

    /// Takes one step of a group's membership, and carries out its effects.
    pub(crate) fn step_group<T>(
        &mut self,
        name: &str,
        step: impl FnOnce(&mut Membership, &mut Effects) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let key = self.shard_of(name)?;
        let shard = self.shards.get_mut(&key).expect("it was just found");
        let is_new = !shard.groups.contains_key(name);
        if is_new && shard.is_full() {
            return Err(ResponseError::PolicyViolation);
        }
        let group = shard.groups.entry(name.to_owned()).or_default();
        let mut effects = Effects::default();
        shard.member_bytes -= group.membership.size();
        let outcome = step(&mut group.membership, &mut effects);
        self.env.instruments().state(|| Report::Steps {
            group: name.to_owned(),
            generation: group.membership.current.number,
            state: group.membership.state(),
            members: group.membership.current.members.keys().cloned().collect(),
            now: self.now,
        });
        shard.member_bytes += group.membership.size();
        shard.deadline = shard.deadline.min(group.membership.deadline());
        if is_new && group.membership.is_empty() {
            shard.groups.remove(name);
        }
        if effects.expired {
            self.env.instruments().probe(&MEMBER_EXPIRED);
        }
        if let Some(generation) = effects.save {
            self.record(key, name, Entry::Generation(generation));
        }
        for (connection, reply) in effects.replies {
            self.clients.deliver(connection, reply);
        }
        outcome
    }

    /// Appends an entry to the log of a shard, and applies it.
    pub(crate) fn record(&mut self, key: Key, group: &str, entry: Entry) {
        let timestamp = wall_millis(&self.env);
        self.append(key, groups::encode(group, &entry, timestamp).into());
        if let Some(shard) = self.shards.get_mut(&key) {
            shard.apply(group, entry, timestamp);
        }
    }

    /// Replays a shard's log, or keeps it short.
    pub(super) fn tend_shard(&mut self, key: Key) {
        let (Some(shard), Some(replica)) = (self.shards.get_mut(&key), self.replicas.get_mut(&key))
        else {
            return;
        };
        let log = &mut replica.log;
        let end = *log.ledger().end();
        while let Some(index) = shard.replayed {
            if index >= end.index {
                shard.open(self.now);
                if !shard.groups.is_empty() {
                    self.env.instruments().probe(&GROUPS_LOADED);
                }
                break;
            }
            let Some(batch) = log.batch(index + 1) else {
                return log.load(index + 1, REPLAY_BYTES);
            };
            if shard.replay(batch).is_none() {
                tracing::warn!("skipped a batch of {OFFSETS_TOPIC} that cannot be read");
            }
            shard.replayed = Some(index + 1);
        }

        let committed = log.ledger().committed().index;
        if let Some((before, _)) = shard.rewrite.take_if(|it| it.1 <= committed) {
            // A power loss may take the latest offsets, but must not take them all.
            log.sync();
            log.drop_through(before);
            shard.kept_bytes = end.bytes - log.ledger().start().bytes;
        }
        let limit = 2 * shard.kept_bytes + self.config.sizes.offsets_slack_bytes;
        if shard.rewrite.is_some() || end.bytes - log.ledger().start().bytes <= limit {
            return;
        }
        let topics: Vec<_> = self.cluster.topics.values().map(|it| it.id).collect();
        let mut batches = Vec::new();
        for (name, group) in &mut shard.groups {
            group.offsets.retain(|key, _| topics.contains(&key.topic));
            let encode = |entry| groups::encode(name, &entry, group.changed_ms);
            batches.extend(group.entries().map(encode));
        }
        shard.rewrite = Some((end.index, end.index + batches.len() as u64));
        for batch in batches {
            self.append(key, batch.into());
        }
    }

    pub(super) fn expire_members(&mut self) {
        let (now, mut due) = (self.now, Vec::new());
        for shard in self.shards.values_mut().filter(|it| now >= it.deadline) {
            shard.deadline = Instant::NEVER;
            for (name, group) in &shard.groups {
                match group.membership.deadline() {
                    deadline if deadline <= now => due.push(name.clone()),
                    deadline => shard.deadline = shard.deadline.min(deadline),
                }
            }
        }
        for name in due {
            let ticked = self.step_group(&name, |members, effects| {
                members.tick(now, effects);
                Ok(())
            });
            ticked.expect("the group is in an open shard");
        }
    }

    /// Deletes the groups that have been empty and unchanged for too long.
    pub(super) fn expire_groups(&mut self) {
        let oldest = (self.calendar).horizon(self.now, self.config.groups.retention);
        let is_over = |it: &Group| it.membership.is_empty() && it.changed_ms < oldest;
        let mut over = Vec::new();
        for (key, shard) in self.shards.iter().filter(|it| it.1.replayed.is_none()) {
            let names = shard.groups.iter().filter(|it| is_over(it.1));
            over.extend(names.map(|it| (*key, it.0.clone())));
        }
        for (key, name) in over {
            self.record(key, &name, Entry::Deleted);
        }
    }
}
