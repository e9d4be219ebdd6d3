//! Both ends of replication: answering followers' fetches, and fetching from leaders.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use caplab_env::{Backoff, ConnectionId, Connections, Instant};
use caplab_kafka::batch::Batch;

use super::Broker;
use crate::{
    cluster::{BrokerId, Key, Partition},
    instruments::DEPOSED,
    leader::{self, Leader},
    log::Log,
    peer::{self, Answer, Fetch, Verdict},
    reports::Report,
};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));
/// A leader answers every fetch within a tick, so a much longer silence is a dead connection.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) enum Duty {
    Idle,
    Lead(Leader),
    Follow(Follower),
}

pub(crate) struct Follower {
    leader: BrokerId,
    /// The number of the fetch that is unanswered, and when it left.
    asked: Option<(u64, Instant)>,
    retry_at: Instant,
    backoff: Backoff,
    /// Whether it has committed records that the leader should have, and lacks.
    pub(super) has_more: bool,
}

impl Follower {
    pub(super) fn new(leader: BrokerId) -> Self {
        Self {
            leader,
            asked: None,
            retry_at: Instant::ZERO,
            backoff: BACKOFF,
            has_more: false,
        }
    }

    fn back_off(&mut self, now: Instant) {
        (self.asked, self.retry_at) = (None, now + self.backoff.next_pause());
    }
}

pub(crate) struct Replica {
    pub(crate) topic: String,
    pub(crate) log: Log,
    pub(crate) state: Partition,
    pub(crate) duty: Duty,
    pub(crate) max_batch_bytes: usize,
    /// The connections to wake when the log moves on.
    pub(crate) watchers: BTreeSet<ConnectionId>,
    pub(super) folder: String,
    /// The fetches that wait for batches, one for each follower at most.
    pub(super) parked: Vec<(ConnectionId, Fetch)>,
    /// Whether it has led or followed since the process started.
    pub(super) has_served: bool,
    /// Its part of the broker's totals.
    pub(super) reported: (u64, u64),
    /// The indexes that were committed and stored when the watchers were last woken.
    announced: (u64, u64),
}

impl Replica {
    pub(super) fn new(folder: String, log: Log) -> Self {
        Self {
            topic: String::new(),
            log,
            state: Partition::default(),
            duty: Duty::Idle,
            max_batch_bytes: 0,
            watchers: BTreeSet::new(),
            folder,
            parked: Vec::new(),
            has_served: false,
            reported: (0, 0),
            announced: (0, 0),
        }
    }
}

/// The connections to leaders.
pub(super) struct Links {
    open: BTreeMap<BrokerId, ConnectionId>,
    last_number: u64,
    /// When some follower's pause ends.
    pub(super) retry_at: Instant,
    /// The partitions with a fetch that waits for room on its connection.
    pub(super) congested: BTreeSet<Key>,
}

impl Default for Links {
    fn default() -> Self {
        Self {
            open: BTreeMap::new(),
            last_number: 0,
            retry_at: Instant::NEVER,
            congested: BTreeSet::new(),
        }
    }
}

impl Links {
    pub(super) fn has(&self, connection: ConnectionId) -> bool {
        self.open.values().any(|it| *it == connection)
    }
}

fn answer(hub: &mut Connections, connection: ConnectionId, fetch: &Fetch, verdict: Verdict) {
    let (number, key) = (fetch.number, fetch.key);
    let name = verdict.name();
    let answer = Answer {
        number,
        key,
        verdict,
    };
    hub.send_frame(connection, name, &answer);
}

pub(super) fn refuse(hub: &mut Connections, connection: ConnectionId, fetch: &Fetch) {
    answer(hub, connection, fetch, Verdict::Refused);
}

/// The batches after `index` that are in memory, up to about `bytes`.
fn batches_after(log: &Log, index: u64, bytes: usize) -> Verdict {
    let mut total = 0;
    let in_memory = (index + 1..=log.ledger().end().index).map_while(|it| log.batch(it));
    let fitting = in_memory.take_while(|batch| {
        let has_room = total < bytes;
        total += batch.len();
        has_room
    });
    Verdict::Batches {
        batches: fitting.cloned().collect(),
        start: log.ledger().start().index,
        committed: log.ledger().committed().index,
    }
}

impl Broker {
    /// Does all that a change to a replica calls for.
    pub(super) fn advance(&mut self, key: Key) {
        let Some(replica) = self.replicas.get_mut(&key) else {
            return;
        };
        if let Duty::Lead(leader) = &replica.duty {
            let watermark = leader.watermark(&replica.state, replica.log.stored());
            replica.log.commit(watermark);
        }
        let committed = *replica.log.ledger().committed();
        let reached = (committed.index, replica.log.stored());
        if std::mem::replace(&mut replica.announced, reached) != reached {
            self.clients.wake(&mut replica.watchers);
        }
        let share = (committed.offset as u64, committed.digest);
        let before = std::mem::replace(&mut replica.reported, share);
        if before != share {
            let watermark = committed.position();
            (self.env.instruments()).state(|| Report::Commits { key, watermark });
            let (offsets, digests) = &mut self.totals;
            *offsets = offsets.wrapping_sub(before.0).wrapping_add(share.0);
            *digests = digests.wrapping_sub(before.1).wrapping_add(share.1);
            // Partitions move on independently, so the totals can be compared only at rest.
            self.env.instruments().applied(*offsets, *digests, false);
        }
        match replica.duty {
            Duty::Lead(_) => {
                self.tend_shard(key);
                self.feed_followers(key);
            }
            Duty::Follow(_) => self.fetch(key),
            Duty::Idle => {}
        }
    }

    pub(super) fn on_fetch(&mut self, connection: ConnectionId, fetch: Fetch) {
        if !self.recognise(connection, &fetch) {
            return refuse(&mut self.hub, connection, &fetch);
        }
        let replica = self.replicas.get_mut(&fetch.key);
        let Some(replica) = replica.filter(|it| it.state.epoch == fetch.leader_epoch) else {
            return refuse(&mut self.hub, connection, &fetch);
        };
        let leader = match &mut replica.duty {
            Duty::Lead(leader) if leader.knows(&fetch) => leader,
            _ => return refuse(&mut self.hub, connection, &fetch),
        };
        let ledger = replica.log.ledger();
        if let Some(verdict) = leader::compare(ledger, fetch.end, self.env.instruments()) {
            if let (key, &Verdict::Diverged(at)) = (fetch.key, &verdict) {
                (self.env.instruments()).state(|| Report::Corrects { key, at });
            }
            return answer(&mut self.hub, connection, &fetch, verdict);
        }
        leader.fetched(&fetch, ledger, self.now);
        if self.cluster.is_live(fetch.follower) {
            self.has_wishes |= leader.admit(fetch.follower, &replica.state, ledger);
        }
        // Either of the two may be from a connection that the follower has given up.
        let parked = &mut replica.parked;
        for (connection, earlier) in parked.extract_if(.., |it| it.1.follower == fetch.follower) {
            refuse(&mut self.hub, connection, &earlier);
        }
        parked.push((connection, fetch));
        self.touched.insert(fetch.key);
    }

    fn feed_followers(&mut self, key: Key) {
        let Some(Replica { log, parked, .. }) = self.replicas.get_mut(&key) else {
            return;
        };
        let sizes = self.config.sizes;
        parked.retain(|(connection, fetch)| {
            let (index, bytes) = (fetch.end.index, sizes.replica_fetch_bytes.max(1));
            if index >= log.ledger().end().index {
                return true;
            }
            if super::clients::is_congested(&mut self.hub, *connection, sizes.window_bytes) {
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
            answer(&mut self.hub, *connection, fetch, verdict);
            false
        });
    }

    /// The work of each tick.
    pub(super) fn review_replicas(&mut self) {
        let (now, lag) = (self.now, self.config.replica_lag);
        let mut silent = BTreeSet::new();
        for replica in self.replicas.values_mut() {
            match &mut replica.duty {
                Duty::Lead(leader) => {
                    self.has_wishes |= leader.review(&replica.state, &self.cluster, lag, now);
                    for (connection, fetch) in replica.parked.drain(..) {
                        let nothing = batches_after(&replica.log, fetch.end.index, 0);
                        answer(&mut self.hub, connection, &fetch, nothing);
                    }
                }
                Duty::Follow(follower) => {
                    let patience = lag.max(SHORTEST_PATIENCE);
                    if follower.asked.is_some_and(|(_, at)| now - at > patience) {
                        silent.extend(self.links.open.get(&follower.leader).copied());
                    }
                }
                Duty::Idle => {}
            }
        }
        silent.into_iter().for_each(|it| self.disconnect(it));
    }

    fn fetch(&mut self, key: Key) {
        let Some(replica) = self.replicas.get_mut(&key) else {
            return;
        };
        let Duty::Follow(follower) = &mut replica.duty else {
            return;
        };
        let leader = self.cluster.brokers.get(&follower.leader);
        // A fetch acknowledges the whole log.
        let is_ready = follower.asked.is_none() && !follower.has_more && replica.log.is_stored();
        let Some(leader) = leader.filter(|_| is_ready) else {
            return;
        };
        if self.now < follower.retry_at {
            self.links.retry_at = self.links.retry_at.min(follower.retry_at);
            return;
        }
        let link = self.links.open.entry(follower.leader);
        let connection = *link.or_insert_with(|| self.hub.connect(&leader.address));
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
        (self.env.instruments()).state(|| Report::Fetches { key, end });
        (self.hub).send_frame(connection, "replica-fetch", &(peer::PREFIX, fetch));
    }

    pub(super) fn retry_fetches(&mut self) {
        if self.now >= self.links.retry_at {
            self.links.retry_at = Instant::NEVER;
            let is_paused =
                |it: &Replica| matches!(&it.duty, Duty::Follow(it) if it.asked.is_none());
            let paused = self.replicas.iter().filter(|it| is_paused(it.1));
            self.touched.extend(paused.map(|it| it.0));
        }
    }

    pub(super) fn lose_link(&mut self, connection: ConnectionId) {
        for (leader, _) in self.links.open.extract_if(.., |_, it| *it == connection) {
            for (key, replica) in &mut self.replicas {
                if let Duty::Follow(follower) = &mut replica.duty
                    && follower.leader == leader
                {
                    follower.back_off(self.now);
                    self.touched.insert(*key);
                }
            }
        }
    }

    pub(super) fn take_answers(&mut self, connection: ConnectionId) {
        loop {
            match self.hub.receive_frame(connection, peer::MAX_ANSWER_BYTES) {
                Ok(Some(answer)) => self.on_answer(answer),
                Ok(None) => return,
                Err(error) => {
                    tracing::warn!("a leader's answer cannot be read: {error}");
                    return self.disconnect(connection);
                }
            }
        }
    }

    fn on_answer(&mut self, answer: Answer) {
        let Some(Replica {
            log, duty, state, ..
        }) = self.replicas.get_mut(&answer.key)
        else {
            return;
        };
        let Duty::Follow(follower) = duty else {
            return;
        };
        if follower.asked.take_if(|it| it.0 == answer.number).is_none() {
            return;
        }
        self.touched.insert(answer.key);
        match answer.verdict {
            Verdict::Batches {
                batches,
                start,
                committed,
            } => {
                for batch in batches {
                    if let Err(error) = Batch::parse(&batch).and_then(Batch::verify_checksum) {
                        tracing::warn!("broker {} sent a bad batch: {error}", follower.leader);
                        return follower.back_off(self.now);
                    }
                    log.commit(committed);
                    log.append(batch);
                }
                log.commit(committed);
                log.drop_through(start);
            }
            Verdict::Diverged(theirs) => {
                let shared = leader::common_prefix(log.ledger(), theirs);
                let (committed, instruments) = (log.ledger().committed(), self.env.instruments());
                // The leader has lost data without noticing, as when it is restored from a backup.
                if shared < committed.index && committed.epoch >= state.unclean_epoch {
                    let (directory, leader) = (log.directory(), follower.leader);
                    tracing::warn!("{directory}: deposing {leader}, which lacks committed records");
                    instruments.probe(&DEPOSED);
                    (follower.has_more, self.has_wishes) = (true, true);
                } else {
                    log.spare_after(shared, state.unclean_epoch);
                    log.cut_after(shared);
                }
            }
            Verdict::StartOver(start) => {
                // Otherwise the leader had these records, and retention has dropped them.
                if log.ledger().end().epoch < state.unclean_epoch {
                    log.spare_after(0, state.unclean_epoch);
                }
                log.start_over(start);
            }
            Verdict::Refused => return follower.back_off(self.now),
        }
        follower.backoff.reset();
    }
}
