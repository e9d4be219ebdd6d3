//! Both ends of the fetch protocol: a leader's answers, and a follower's requests.

use std::{collections::BTreeSet, time::Duration};

use caplab_env::{ConnectionId, Instant};

use super::{
    leader,
    message::{Answer, Fetch, Verdict},
    outside::Outside,
    replica::{Replica, RoleState, batches_after},
    replicas::Replicas,
};
use crate::{cluster::Key, reports::Report};

/// A leader answers every fetch within a tick, so a much longer silence is a dead connection.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

impl Replicas {
    /// Sends what a touched replica now can: batches to its followers, or its next fetch.
    pub(crate) fn replicate(&mut self, key: Key, outside: &mut dyn Outside) {
        match self.all.get(&key).map(|it| &it.role) {
            Some(RoleState::Leader(_)) => self.feed_followers(key, outside),
            Some(RoleState::Follower(_)) => self.fetch(key, outside),
            Some(RoleState::Idle) | None => {}
        }
    }

    /// Takes a fetch from a broker of this cluster. It waits, *parked*, until there are batches for it.
    pub(crate) fn take_fetch(
        &mut self,
        connection: ConnectionId,
        fetch: Fetch,
        outside: &mut dyn Outside,
    ) {
        let replica = self.all.get_mut(&fetch.key);
        let Some(replica) = replica.filter(|it| it.state.epoch == fetch.leader_epoch) else {
            return outside.answer(connection, &fetch, Verdict::Refused);
        };
        let leader = match &mut replica.role {
            RoleState::Leader(leader) if leader.knows(&fetch) => leader,
            _ => return outside.answer(connection, &fetch, Verdict::Refused),
        };
        let ledger = replica.log.ledger();
        if let Some(verdict) = leader::compare(ledger, fetch.end, &self.instruments) {
            if let (key, &Verdict::Diverged(at)) = (fetch.key, &verdict) {
                self.instruments.state(|| Report::Corrects { key, at });
            }
            return outside.answer(connection, &fetch, verdict);
        }
        leader.fetched(&fetch, ledger, self.now);
        if self.cluster.is_live(fetch.follower)
            && leader.admit(fetch.follower, &replica.state, ledger)
        {
            self.has_proposals = true;
            replica.log.tell_admission(fetch.follower, fetch.end.index);
        }
        // Either of the two may be from a connection that the follower has given up.
        let parked = &mut replica.parked;
        for (connection, earlier) in parked.extract_if(.., |it| it.1.follower == fetch.follower) {
            outside.answer(connection, &earlier, Verdict::Refused);
        }
        parked.push((connection, fetch));
        self.touched.insert(fetch.key);
    }

    fn feed_followers(&mut self, key: Key, outside: &mut dyn Outside) {
        let Some(Replica { log, parked, .. }) = self.all.get_mut(&key) else {
            return;
        };
        let sizes = self.config.sizes;
        parked.retain(|(connection, fetch)| {
            let (index, bytes) = (fetch.end.index, sizes.replica_fetch_bytes.max(1));
            if index >= log.ledger().end().index {
                return true;
            }
            if outside.is_congested(*connection, sizes.window_bytes) {
                self.links.congested.insert(key);
                return true;
            }
            let verdict = if index < log.ledger().start().index {
                Verdict::StartOver(log.ledger().checkpoint())
            } else if log.batch(index + 1).is_some() {
                batches_after(log, index, bytes)
            } else {
                log.load(index + 1, bytes);
                return true;
            };
            outside.answer(*connection, fetch, verdict);
            false
        });
    }

    /// Drops followers that lag, answers parked fetches with the watermark, and leaves silent leaders.
    pub(crate) fn review(&mut self, outside: &mut dyn Outside) {
        let (now, lag) = (self.now, self.config.replica_lag);
        let mut silent = BTreeSet::new();
        for replica in self.all.values_mut() {
            match &mut replica.role {
                RoleState::Leader(leader) => {
                    self.has_proposals |= leader.review(&replica.state, &self.cluster, lag, now);
                    for (connection, fetch) in replica.parked.drain(..) {
                        let nothing = batches_after(&replica.log, fetch.end.index, 0);
                        outside.answer(connection, &fetch, nothing);
                    }
                }
                RoleState::Follower(follower) => {
                    let patience = lag.max(SHORTEST_PATIENCE);
                    if follower.asked.is_some_and(|(_, at)| now - at > patience) {
                        silent.extend(self.links.open.get(&follower.leader).copied());
                    }
                }
                RoleState::Idle => {}
            }
        }
        for link in silent {
            outside.close(link);
            self.lose_link(link);
        }
    }

    fn fetch(&mut self, key: Key, outside: &mut dyn Outside) {
        let Some(replica) = self.all.get_mut(&key) else {
            return;
        };
        let RoleState::Follower(follower) = &mut replica.role else {
            return;
        };
        let leader = self.cluster.brokers.get(&follower.leader);
        // A fetch acknowledges the whole log, so all of it must be stored first.
        let is_ready = follower.asked.is_none() && !follower.has_more && replica.log.is_stored();
        let Some(leader) = leader.filter(|_| is_ready) else {
            return;
        };
        if self.now < follower.retry_at {
            self.links.retry_at = self.links.retry_at.min(follower.retry_at);
            return;
        }
        let link = self.links.open.entry(follower.leader);
        let connection = *link.or_insert_with(|| outside.dial(&leader.address));
        self.links.last_number += 1;
        let fetch = Fetch {
            number: self.links.last_number,
            cluster: self.cluster.id,
            key,
            leader_epoch: replica.state.epoch,
            follower: self.config.id,
            follower_epoch: self.epoch,
            end: replica.log.ledger().end().position(),
        };
        follower.asked = Some((fetch.number, self.now));
        let end = fetch.end;
        self.instruments.state(|| Report::Fetches { key, end });
        outside.send_fetch(connection, &fetch);
    }

    pub(crate) fn take_answer(&mut self, answer: Answer) {
        let Some(Replica {
            log,
            role: RoleState::Follower(follower),
            state,
            ..
        }) = self.all.get_mut(&answer.key)
        else {
            return;
        };
        // An answer to any but the latest fetch may be from an earlier leader.
        if follower.asked.take_if(|it| it.0 == answer.number).is_some() {
            let time = (self.now, self.wall_millis);
            follower.take_answer(answer.verdict, (log, state), time, &self.instruments);
            self.has_proposals |= follower.has_more;
            self.touched.insert(answer.key);
        }
    }

    /// Whether it dialled `connection`, to fetch from a leader.
    pub(crate) fn has_link(&self, connection: ConnectionId) -> bool {
        self.links.open.values().any(|it| *it == connection)
    }

    /// Some connection that was congested has room again.
    pub(crate) fn note_drained(&mut self) {
        self.touched.append(&mut self.links.congested);
    }

    /// When some follower's pause ends.
    pub(crate) fn deadline(&self) -> Instant {
        self.links.retry_at
    }

    pub(crate) fn retry_fetches(&mut self) {
        if self.now >= self.links.retry_at {
            self.links.retry_at = Instant::NEVER;
            let is_paused =
                |it: &Replica| matches!(&it.role, RoleState::Follower(it) if it.asked.is_none());
            let paused = self.all.iter().filter(|it| is_paused(it.1));
            self.touched.extend(paused.map(|it| it.0));
        }
    }

    pub(crate) fn lose_link(&mut self, connection: ConnectionId) {
        for (leader, _) in self.links.open.extract_if(.., |_, it| *it == connection) {
            for (key, replica) in &mut self.all {
                if let RoleState::Follower(follower) = &mut replica.role
                    && follower.leader == leader
                {
                    follower.back_off(self.now);
                    self.touched.insert(*key);
                }
            }
        }
    }
}
