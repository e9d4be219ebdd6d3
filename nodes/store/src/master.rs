//! The holder of the claim: a candidate that gathers ballots, and then the master.

mod door;
mod peer;

use std::{collections::VecDeque, mem, time::Duration};

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant, Role};
use caplab_journal::{Record, Ticket};

pub(crate) use self::door::Warned;
use self::peer::{Peers, STALLED_HEARTBEATS, Stage};
use crate::{
    Application, Event, MAX_RECORD_BYTES, ReplicaStatus, Report,
    ballot::{Ballot, Cast, Verdict, tally},
    bodies::Bodies,
    feed::Feed,
    instruments::{
        COMMIT_BY_COUNTING, HALF_A_UNIT, HANDOVER, NEVER_STEP_DOWN, STALE_CONFIRMATION, STEP_DOWN,
        UNIT_CUT,
    },
    log::Kind,
    message::ToSlave,
    registry::Claim,
    store::Node,
    stored::Standing,
};

/// A commit rides on the next record to a slave, unless none comes for this long.
const COMMIT_NOTICE: Duration = Duration::from_millis(100);
/// A candidate that has peers but no quorum of votes gives way after this many timeouts.
const CANDIDACY_TIMEOUTS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Candidate,
    /// Elected, and waiting for its first record, which has this index, to be applied.
    Elected(u64),
    Serving,
}

pub(crate) struct Master {
    pub(crate) claim: Claim,
    pub(crate) bodies: Bodies,
    phase: Phase,
    peers: Peers,
    began: Instant,
    /// Until when a candidate with a quorum waits for ballots that could change the outcome.
    grace: Option<Instant>,
    heartbeat_at: Instant,
    notice_at: Instant,
    /// When it last heard from the slaves that a commit needs, and from those that make a quorum.
    supported_at: Instant,
    quorum_at: Instant,
    /// What its own disk had stored at the last heartbeat, and for how many it has stored no more.
    own_disk: (u64, u32),
    /// The last index and the size of each unit that is not committed.
    units: VecDeque<(u64, usize)>,
    uncommitted_bytes: usize,
    /// Each slave is sent the round, and answers it at once.
    round: u64,
    /// The round that the application waits for, and the last that it was told of.
    asked: u64,
    confirmed: u64,
    batch: Vec<Record>,
}

impl Master {
    pub(crate) fn new(claim: Claim, node: &Node) -> Self {
        let now = node.env.now();
        (node.env.instruments()).state(|| Report::Stood {
            claim: claim.token,
            at: now,
        });
        Self {
            claim,
            bodies: Bodies::default(),
            phase: Phase::Candidate,
            peers: Peers::new(now),
            began: now,
            grace: None,
            heartbeat_at: now + node.config.session_timeout / 4,
            notice_at: Instant::NEVER,
            supported_at: now,
            quorum_at: now,
            own_disk: (0, 0),
            units: VecDeque::new(),
            uncommitted_bytes: 0,
            round: 0,
            asked: 0,
            confirmed: 0,
            batch: Vec::new(),
        }
    }

    pub(crate) fn role(&self) -> Role {
        match self.phase {
            Phase::Candidate => Role::Electing,
            Phase::Elected(_) => Role::Preparing,
            Phase::Serving => Role::Leader,
        }
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.heartbeat_at.min(self.notice_at)
    }

    pub(crate) fn accepted(&mut self, link: ConnectionId, node: &Node) {
        self.peers.accept(link, node.env.now());
    }

    pub(crate) fn closed(&mut self, link: ConnectionId) {
        self.peers.forget(link);
    }

    pub(crate) fn received(&mut self, link: ConnectionId, node: &mut Node) {
        let serves = self.is_serving();
        self.peers.receive(link, &self.claim, serves, node);
    }

    pub(crate) fn leave(self, node: &mut Node) {
        self.peers.iter().for_each(|peer| node.hub.close(peer.link));
    }

    pub(crate) fn has_room(&self, node: &Node) -> bool {
        self.uncommitted_bytes < node.replica.sizes.window_bytes
    }

    pub(crate) fn append(&mut self, unit: impl Iterator<Item = Bytes>, node: &mut Node) -> u64 {
        let (mut unit, mut bytes) = (unit.peekable(), 0);
        while let Some(body) = unit.next() {
            assert!(body.len() <= MAX_RECORD_BYTES, "a record is over the limit");
            let kind = unit.peek().map_or(Kind::Closing, |_| Kind::Continued);
            let record = kind.record(self.claim.epoch, body);
            bytes += record.size();
            node.replica.log.append(record);
        }
        let last = node.replica.log.last();
        self.units.push_back((last, bytes));
        self.uncommitted_bytes += bytes;
        last
    }

    /// Asks for a round that no slave has been sent yet.
    pub(crate) fn confirm(&mut self, node: &Node) -> u64 {
        self.asked = match node.env.instruments().planted(&STALE_CONFIRMATION) {
            true => self.round.max(self.confirmed + 1),
            false => self.round + 1,
        };
        self.asked
    }

    /// The oldest record that a slave or the application still waits for.
    pub(crate) fn oldest_wanted(&self) -> Option<u64> {
        let unsent = self.peers.iter().filter_map(|peer| Some(peer.feed()?.next));
        unsent.chain(self.bodies.oldest_wanted()).min()
    }

    pub(crate) fn take_read(
        &mut self,
        ticket: Ticket,
        first: u64,
        mut records: Vec<Record>,
        node: &mut Node,
    ) {
        for peer in self.peers.iter_mut() {
            if let Stage::Fed(feed) = &mut peer.stage {
                feed.take_read(ticket, &mut records);
            }
        }
        self.bodies
            .take_read(ticket, first, records, &mut node.replica, &mut node.events);
    }

    pub(crate) fn replicas(&self, last: u64) -> Vec<ReplicaStatus> {
        let statuses = self.peers.iter().filter_map(|peer| {
            let (card, feed) = (peer.card.as_ref()?, peer.feed()?);
            Some(ReplicaStatus {
                name: card.name.clone(),
                address: card.address.clone(),
                lag: last - feed.stored,
                copying: feed.copy && feed.stored == 0,
            })
        });
        statuses.collect()
    }

    /// Does all that has become possible.
    pub(crate) fn advance(&mut self, node: &mut Node, application: &dyn Application) {
        if self.phase == Phase::Candidate && node.replica.is_quiet() {
            self.decide(node);
        }
        if self.phase != Phase::Candidate {
            self.commit(node);
        }
        if matches!(self.phase, Phase::Elected(first) if node.replica.applied >= first) {
            self.phase = Phase::Serving;
            node.election.succeeded();
            let epoch = self.claim.epoch;
            node.events.push_back(Event::Promoted { epoch });
        }
        if self.asked > self.confirmed {
            self.round = self.round.max(self.asked);
            let echoed = self
                .peers
                .reached_by(node.config.replicas / 2, |peer| peer.round);
            let round = echoed.min(self.asked);
            if round > self.confirmed {
                self.confirmed = round;
                node.events.push_back(Event::Confirmed { round });
            }
        }
        self.send(node, application);
    }

    fn decide(&mut self, node: &mut Node) {
        let ballot = Ballot::of(&node.replica, true);
        let own = Cast {
            identity: node.card.identity,
            weight: node.card.weight,
            ballot: &ballot,
        };
        let others: Vec<_> = self.peers.iter().filter_map(|peer| peer.cast()).collect();
        let replicas = node.config.replicas;
        let verdict = tally(own, &others, replicas, node.env.instruments());
        if verdict == Verdict::NoQuorum {
            return;
        }
        let now = node.env.now();
        let grace = *self
            .grace
            .get_or_insert(now + node.config.session_timeout / 20);
        let final_count = now >= grace || others.len() + 1 >= replicas;
        let has_voted = |identity: &u64| others.iter().any(|cast| cast.identity == *identity);
        let heir = match verdict {
            Verdict::Lead if final_count || node.election.heavier().iter().all(has_voted) => {
                return self.accede(node);
            }
            Verdict::Yield(heir) => heir,
            Verdict::LastResort(heir) if final_count => heir,
            _ => {
                self.notice_at = grace;
                return;
            }
        };
        node.env.instruments().probe(&HANDOVER);
        node.resign(Some(heir), 0);
    }

    fn accede(&mut self, node: &mut Node) {
        let replica = &mut node.replica;
        (replica.instruments).state(|| Ballot::of(replica, true).report());
        if replica.vote.standing == Standing::Wiped {
            tracing::warn!("leading from a directory that was emptied: no replica has more");
            replica.set_standing(Standing::Voter);
        }
        // Only whole units are committed, so nobody was told of the half that a torn write or a
        // lost master left here. The record below would commit it.
        let sealed = replica.log.outline.sealed;
        if !replica.instruments.planted(&HALF_A_UNIT) && replica.log.truncate_after(sealed) {
            replica.instruments.probe(&UNIT_CUT);
        }
        replica
            .log
            .journal
            .set_sync(node.config.sync.master_syncs());
        // Earlier records commit only along with this one. Were they counted on their own, a
        // replica with a later epoch could still be elected and cut them.
        let first = replica
            .log
            .append(Kind::Accession.record(self.claim.epoch, Bytes::new()));
        replica.instruments.state(|| Report::Elected { first });
        if replica.instruments.planted(&COMMIT_BY_COUNTING) && first - 1 > replica.commit {
            self.units.push_back((first - 1, 0));
        }
        self.units.push_back((first, 0));
        self.phase = Phase::Elected(first);
    }

    fn commit(&mut self, node: &mut Node) {
        if self.units.is_empty() {
            return;
        }
        let (sync, replicas) = (node.config.sync, node.config.replicas);
        let stored = |peer: &peer::Peer| peer.feed().map_or(0, |feed| feed.stored);
        let remote = self.peers.reached_by(sync.slaves_needed(replicas), stored);
        let stored = remote.min(node.replica.stored(sync.master_syncs()));
        if self.units.front().is_some_and(|unit| unit.0 <= stored) && replicas > 1 {
            self.notice_at = self.notice_at.min(node.env.now() + COMMIT_NOTICE);
        }
        while let Some((last, bytes)) = self.units.pop_front_if(|unit| unit.0 <= stored) {
            node.replica.commit = last;
            self.uncommitted_bytes -= bytes;
        }
    }

    fn send(&mut self, node: &mut Node, application: &dyn Application) {
        let (hub, replica) = (&mut node.hub, &mut node.replica);
        let (commit, round, elected) = (replica.commit, self.round, self.phase != Phase::Candidate);
        let mut all_told = true;
        for peer in self.peers.iter_mut().filter(|peer| peer.card.is_some()) {
            if let (Stage::Voted(ballot), true) = (&peer.stage, elected) {
                let on_disk = node.config.sync.slaves_sync();
                let (feed, attach) = Feed::start(ballot, on_disk, replica, application);
                ToSlave::Attach(attach).send(hub, peer.link, "attach");
                peer.stage = Stage::Fed(feed);
            }
            if let Stage::Fed(feed) = &mut peer.stage
                && feed.send_checkpoint(hub, peer.link, replica.sizes.batch_bytes)
            {
                while let Some(first) = feed.next_batch(replica, &mut self.batch) {
                    let records = mem::take(&mut self.batch);
                    let append = ToSlave::Append {
                        first,
                        records,
                        commit,
                        round,
                    };
                    append.send(hub, peer.link, "append");
                    if let ToSlave::Append { records, .. } = append {
                        self.batch = records;
                        self.batch.clear();
                    }
                    (peer.told_commit, peer.told_round) = (commit, round);
                }
            }
            if peer.told_round < round {
                let heartbeat = ToSlave::Append {
                    first: 0,
                    records: Vec::new(),
                    commit,
                    round,
                };
                heartbeat.send(hub, peer.link, "heartbeat");
                (peer.told_commit, peer.told_round) = (commit, round);
            }
            all_told &= peer.told_commit == commit;
        }
        if all_told && elected {
            self.notice_at = Instant::NEVER;
        }
    }

    /// Call this at the [`deadline`](Self::deadline).
    pub(crate) fn tick(&mut self, node: &mut Node) {
        let (now, timeout) = (node.env.now(), node.config.session_timeout);
        if now < self.deadline() {
            return;
        }
        self.round += 1;
        self.notice_at = Instant::NEVER;
        if now < self.heartbeat_at {
            return;
        }
        self.heartbeat_at = now + timeout / 4;
        node.env.instruments().state(|| self.peers.report(now));

        let heard_from = |count| {
            let heard = |peer: &peer::Peer| peer.card.as_ref().map_or(0, |_| peer.heard.as_nanos());
            Instant::from_nanos(self.peers.reached_by(count, heard)).min(now)
        };
        let replicas = node.config.replicas;
        let needed = node.config.sync.slaves_needed(replicas);
        self.supported_at = self.supported_at.max(heard_from(needed));
        self.quorum_at = self.quorum_at.max(heard_from(replicas / 2));
        self.peers.drop_silent(now, timeout, &mut node.hub);

        if self.phase == Phase::Candidate {
            let overdue = now - self.began >= timeout * CANDIDACY_TIMEOUTS;
            if now - self.quorum_at >= timeout / 2 || overdue {
                tracing::info!("no quorum of the {replicas} replicas has voted");
                node.resign(None, 0);
            }
            return;
        }
        let unsupported =
            now - self.supported_at >= timeout && !node.env.instruments().planted(&NEVER_STEP_DOWN);
        // A mode that needs no slave must still stop where a successor may have been elected.
        let isolated = now - self.quorum_at >= timeout && now >= node.election.doubtful_from();
        if unsupported || isolated {
            tracing::warn!("stepping down: too few slaves have answered for {timeout:?}");
            node.env.instruments().probe(&STEP_DOWN);
            node.resign(None, 0);
        } else if self.own_disk_hangs(node) && replicas > 1 {
            tracing::warn!("stepping down: the disk takes nothing");
            node.resign(None, 0);
        }
    }

    fn own_disk_hangs(&mut self, node: &Node) -> bool {
        let stored = node.replica.stored(node.config.sync.master_syncs());
        let (before, heartbeats) = self.own_disk;
        let stuck = stored == before && stored < node.replica.log.last();
        self.own_disk = (stored, if stuck { heartbeats + 1 } else { 0 });
        self.own_disk.1 > STALLED_HEARTBEATS
    }
}
