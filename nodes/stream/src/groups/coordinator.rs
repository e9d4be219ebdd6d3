//! The broker as the coordinator of groups: it connects their state to the offsets topic's logs.

use std::collections::BTreeMap;

use caplab_env::{ConnectionId, Instant};
use caplab_kafka::ResponseError;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    membership::{Effects, Membership, Reply},
    shard::{Group, Shard},
};
use crate::{
    cluster::{Cluster, Key, OFFSETS_TOPIC},
    instruments::{GROUPS_LOADED, MEMBER_EXPIRED},
    offsets::{self, Entry},
    replication::Replicas,
    reports::Report,
};

const MAX_NAME_BYTES: usize = 1_000;
const REPLAY_BYTES: usize = 1 << 20;

/// The partition of the offsets topic that holds `group`, once there is such a topic.
pub(crate) fn partition_of(cluster: &Cluster, group: &str) -> Option<Key> {
    let topic = cluster.topics.get(OFFSETS_TOPIC)?;
    let number = xxh3_64(group.as_bytes()).checked_rem(topic.partitions.len() as u64)?;
    Some(topic.key(number as i32))
}

#[derive(Default)]
pub(crate) struct Coordinator {
    /// One for each partition of the offsets topic that this broker leads.
    shards: BTreeMap<Key, Shard>,
    /// What a group has to say to the request that waits on each connection.
    replies: BTreeMap<ConnectionId, Reply>,
}

impl Coordinator {
    /// Takes or gives up the groups of a partition whose leader has changed.
    pub(crate) fn follow_leadership(&mut self, key: Key, replicas: &Replicas) {
        self.shards.remove(&key);
        let replica = replicas
            .get(key)
            .filter(|it| it.leads() && it.topic == OFFSETS_TOPIC);
        if let Some(replica) = replica {
            self.shards
                .insert(key, Shard::new(replica.log.ledger().start().index));
        }
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.shards
            .values()
            .fold(Instant::NEVER, |first, it| first.min(it.deadline))
    }

    pub(crate) fn take_reply(&mut self, connection: ConnectionId) -> Option<Reply> {
        self.replies.remove(&connection)
    }

    /// All of its groups, unless some are still being replayed.
    pub(crate) fn all(&self) -> Option<impl Iterator<Item = (&String, &Group)>> {
        let is_loaded = self.shards.values().all(|it| it.replayed.is_none());
        is_loaded.then(|| self.shards.values().flat_map(|it| &it.groups))
    }

    /// The partition that holds `group`, if this broker is ready to serve it.
    pub(crate) fn shard_of(&self, group: &str, replicas: &Replicas) -> Result<Key, ResponseError> {
        if group.is_empty() || group.len() > MAX_NAME_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        let key = partition_of(&replicas.cluster, group);
        match key.and_then(|key| self.shards.get_key_value(&key)) {
            None => Err(ResponseError::NotCoordinator),
            Some((_, it)) if it.replayed.is_some() => Err(ResponseError::CoordinatorLoadInProgress),
            Some((key, _)) => Ok(*key),
        }
    }

    pub(crate) fn group(
        &self,
        name: &str,
        replicas: &Replicas,
    ) -> Result<Option<&Group>, ResponseError> {
        Ok(self.shards[&self.shard_of(name, replicas)?]
            .groups
            .get(name))
    }

    /// Refuses a request that `grows` a group, if the group's shard is full.
    pub(crate) fn check_room(
        &self,
        name: &str,
        replicas: &Replicas,
        grows: impl FnOnce(&Group) -> bool,
    ) -> Result<(), ResponseError> {
        let shard = &self.shards[&self.shard_of(name, replicas)?];
        match shard.is_full() && shard.groups.get(name).is_none_or(grows) {
            true => Err(ResponseError::PolicyViolation),
            false => Ok(()),
        }
    }

    /// Takes one step of a group's membership, and carries out its effects.
    pub(crate) fn step<T>(
        &mut self,
        name: &str,
        replicas: &mut Replicas,
        step: impl FnOnce(&mut Membership, &mut Effects) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let key = self.shard_of(name, replicas)?;
        let shard = self.shards.get_mut(&key).expect("it was just found");
        let is_new = !shard.groups.contains_key(name);
        if is_new && shard.is_full() {
            return Err(ResponseError::PolicyViolation);
        }
        let group = match shard.groups.get_mut(name) {
            Some(group) => group,
            None => shard.groups.entry(name.to_owned()).or_default(),
        };
        let mut effects = Effects::default();
        shard.member_bytes -= group.membership.size();
        let outcome = step(&mut group.membership, &mut effects);
        replicas.instruments.state(|| Report::Steps {
            group: name.to_owned(),
            generation: group.membership.current.number,
            state: group.membership.state(),
            members: group.membership.current.members.keys().cloned().collect(),
            now: replicas.now,
        });
        shard.member_bytes += group.membership.size();
        shard.deadline = shard.deadline.min(group.membership.deadline());
        if is_new && group.membership.is_empty() {
            shard.groups.remove(name);
        }
        if effects.expired {
            replicas.instruments.probe(&MEMBER_EXPIRED);
        }
        if let Some(generation) = effects.save {
            self.record(key, name, Entry::Generation(generation), replicas);
        }
        for (connection, reply) in effects.replies {
            self.replies.insert(connection, reply);
            replicas.woken.push_back(connection);
        }
        outcome
    }

    /// Appends an entry to the log of a shard, and applies it.
    pub(crate) fn record(&mut self, key: Key, group: &str, entry: Entry, replicas: &mut Replicas) {
        let timestamp = replicas.wall_millis;
        replicas.append(key, offsets::encode(group, &entry, timestamp).into());
        if let Some(shard) = self.shards.get_mut(&key) {
            shard.apply(group, entry, timestamp);
        }
    }

    /// Replays a shard's log, or keeps it short.
    pub(crate) fn tend_shard(&mut self, key: Key, replicas: &mut Replicas) {
        let Some(shard) = self.shards.get_mut(&key) else {
            return;
        };
        let Some(log) = replicas.all.get_mut(&key).map(|it| &mut it.log) else {
            return;
        };
        let end = *log.ledger().end();
        while let Some(index) = shard.replayed {
            if index >= end.index {
                shard.open(replicas.now);
                if !shard.groups.is_empty() {
                    replicas.instruments.probe(&GROUPS_LOADED);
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
        let limit = 2 * shard.kept_bytes + replicas.config.sizes.offsets_slack_bytes;
        if shard.rewrite.is_some() || end.bytes - log.ledger().start().bytes <= limit {
            return;
        }
        let topics: Vec<_> = replicas.cluster.topics.values().map(|it| it.id).collect();
        let mut batches = Vec::new();
        for (name, group) in &mut shard.groups {
            group.offsets.retain(|key, _| topics.contains(&key.topic));
            let encode = |entry| offsets::encode(name, &entry, group.changed_ms);
            batches.extend(group.entries().map(encode));
        }
        shard.rewrite = Some((end.index, end.index + batches.len() as u64));
        for batch in batches {
            replicas.append(key, batch.into());
        }
    }

    pub(crate) fn expire_members(&mut self, replicas: &mut Replicas) {
        let (now, mut due) = (replicas.now, Vec::new());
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
            let ticked = self.step(&name, replicas, |members, effects| {
                members.tick(now, effects);
                Ok(())
            });
            ticked.expect("the group is in an open shard");
        }
    }

    /// Deletes the groups that have been empty and unchanged since before `oldest`.
    pub(crate) fn expire_groups(&mut self, oldest: i64, replicas: &mut Replicas) {
        let is_over = |it: &Group| it.membership.is_empty() && it.changed_ms < oldest;
        let mut over = Vec::new();
        for (key, shard) in self.shards.iter().filter(|it| it.1.replayed.is_none()) {
            let names = shard.groups.iter().filter(|it| is_over(it.1));
            over.extend(names.map(|it| (*key, it.0.clone())));
        }
        for (key, name) in over {
            self.record(key, &name, Entry::Deleted, replicas);
        }
    }
}
