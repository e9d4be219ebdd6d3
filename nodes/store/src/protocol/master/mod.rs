//! The holder of the claim: first a candidate that gathers ballots, and then the master.
//!
//! | Phase | It waits for | And then |
//! |---|---|---|
//! | Candidate | Ballots from a quorum, its own included | Appends an empty record of its epoch, or gives way to a better log |
//! | Elected | That record to be committed and applied | Tells its owner to serve |
//! | Serving | Acknowledgements | Commits each whole unit that enough replicas have stored |
//!
//! It steps down when too few slaves have answered for a timeout. If commits wait for slaves, that
//! is only for progress: a master whose slaves have promised a later epoch can commit nothing. In
//! the `local_*` modes it commits alone, and steps down once it has lost the coordinator too.

mod bodies;
mod door;
mod feed;
mod peer;

use std::{collections::VecDeque, mem, time::Duration};

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant, Role};
use caplab_journal::{Record, Ticket};

use self::{
    bodies::Bodies,
    feed::Feed,
    peer::{Peers, STALLED_HEARTBEATS, Stage},
};
use super::{
    ballot::{Cast, Verdict, tally},
    common::Common,
    election::Resignation,
    message::{Breach, ToMaster, ToSlave},
    outside::Outside,
};
use crate::{
    application::{Application, Event, ReplicaStatus},
    config::MAX_RECORD_BYTES,
    format::{Kind, Standing},
    instruments::{
        COMMIT_BY_COUNTING, HALF_A_UNIT, HANDOVER, NEVER_STEP_DOWN, STALE_CONFIRMATION, STEP_DOWN,
        UNIT_CUT,
    },
    registry::Claim,
    report::Report,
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
    bodies: Bodies,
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
    pub(crate) fn new(claim: Claim, common: &Common) -> Self {
        let now = common.now;
        common.instruments.state(|| Report::Stood {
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
            heartbeat_at: now + common.config.session_timeout / 4,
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

    pub(crate) fn accepted(&mut self, link: ConnectionId, common: &Common) {
        self.peers.accept(link, common.now);
    }

    pub(crate) fn closed(&mut self, link: ConnectionId) {
        self.peers.forget(link);
    }

    /// Whether it waits only to have applied its first record.
    pub(crate) fn is_elected(&self) -> bool {
        matches!(self.phase, Phase::Elected(_))
    }

    pub(crate) fn has_link(&self, link: ConnectionId) -> bool {
        self.peers.has(link)
    }

    pub(crate) fn receive(
        &mut self,
        link: ConnectionId,
        message: Result<ToMaster, Breach>,
        common: &mut Common,
        outside: &mut dyn Outside,
    ) {
        let (claim, serves) = (&self.claim, self.is_serving());
        let taken = message.and_then(|it| {
            self.peers
                .receive((link, it), claim, serves, common, outside)
        });
        if let Err(breach) = taken {
            self.peers.expel(link, &breach, common, outside);
        }
    }

    pub(crate) fn leave(self, outside: &mut dyn Outside) {
        self.peers.iter().for_each(|peer| outside.close(peer.link));
    }

    /// An applied record, if it is in memory. Otherwise it is read from the disk.
    pub(crate) fn read(&mut self, index: u64, common: &mut Common) -> Option<Bytes> {
        self.bodies.read(index, &mut common.replica)
    }

    pub(crate) fn has_room(&self, common: &Common) -> bool {
        self.uncommitted_bytes < common.replica.sizes.window_bytes
    }

    pub(crate) fn append(&mut self, unit: impl Iterator<Item = Bytes>, common: &mut Common) -> u64 {
        assert!(
            self.is_serving(),
            "the owner's records follow all that it inherited"
        );
        let (mut unit, mut bytes) = (unit.peekable(), 0);
        while let Some(body) = unit.next() {
            assert!(body.len() <= MAX_RECORD_BYTES, "a record is over the limit");
            let kind = unit.peek().map_or(Kind::Closing, |_| Kind::Continued);
            let record = kind.record(self.claim.epoch, body);
            bytes += record.size();
            common.replica.append(record);
        }
        let last = common.replica.log.last();
        self.units.push_back((last, bytes));
        self.uncommitted_bytes += bytes;
        last
    }

    /// Asks for a round that no slave has been sent yet. An answer to an earlier one may have left
    /// the slave before it promised a later epoch, whose master has committed since.
    pub(crate) fn confirm(&mut self, common: &Common) -> u64 {
        self.asked = match common.instruments.planted(&STALE_CONFIRMATION) {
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
        common: &mut Common,
    ) {
        for peer in self.peers.iter_mut() {
            if let Stage::Fed(feed) = &mut peer.stage {
                feed.take_read(ticket, &mut records);
            }
        }
        self.bodies.take_read(
            ticket,
            first,
            records,
            &mut common.replica,
            &mut common.events,
        );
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
    pub(crate) fn advance(
        &mut self,
        common: &mut Common,
        application: &dyn Application,
        outside: &mut dyn Outside,
    ) {
        if self.phase == Phase::Candidate && common.replica.is_quiet() {
            self.decide(common);
        }
        if self.phase != Phase::Candidate {
            self.commit(common);
        }
        if matches!(self.phase, Phase::Elected(first) if common.replica.applied >= first) {
            self.phase = Phase::Serving;
            common.election.succeeded();
            let epoch = self.claim.epoch;
            common.events.push_back(Event::Promoted { epoch });
        }
        if self.asked > self.confirmed {
            self.round = self.round.max(self.asked);
            let echoed = self
                .peers
                .reached_by(common.config.replicas / 2, |peer| peer.round);
            let round = echoed.min(self.asked);
            if round > self.confirmed {
                self.confirmed = round;
                common.events.push_back(Event::Confirmed { round });
            }
        }
        self.send(common, application, outside);
    }

    fn decide(&mut self, common: &mut Common) {
        let ballot = common.replica.ballot(true);
        let own = Cast {
            identity: common.card.identity,
            weight: common.card.weight,
            ballot: &ballot,
        };
        let others: Vec<_> = self.peers.iter().filter_map(|peer| peer.cast()).collect();
        let replicas = common.config.replicas;
        let verdict = tally(own, &others, replicas, &common.instruments);
        if verdict == Verdict::NoQuorum {
            return;
        }
        let now = common.now;
        let grace = *self
            .grace
            .get_or_insert(now + common.config.session_timeout / 20);
        let final_count = now >= grace || others.len() + 1 >= replicas;
        let has_voted = |identity: &u64| others.iter().any(|cast| cast.identity == *identity);
        let heir = match verdict {
            Verdict::Lead if final_count || common.election.heavier().iter().all(has_voted) => {
                return self.accede(common);
            }
            Verdict::Yield(heir) => heir,
            Verdict::LastResort(heir) if final_count => heir,
            _ => {
                self.notice_at = grace;
                return;
            }
        };
        common.instruments.probe(&HANDOVER);
        common.resign(Resignation::InFavourOf(heir));
    }

    fn accede(&mut self, common: &mut Common) {
        let replica = &mut common.replica;
        assert!(
            (replica.vote.epoch, replica.vote.claim) == (self.claim.epoch, self.claim.token)
                && replica.is_quiet(),
            "a master has durably promised its own epoch"
        );
        assert!(
            replica.vote.standing != Standing::Damaged,
            "a damaged log does not lead"
        );
        (replica.instruments).state(|| replica.ballot(true).report());
        if replica.vote.standing == Standing::Wiped {
            tracing::warn!("leading from a directory that was emptied: no replica has more");
            replica.set_standing(Standing::Voter);
        }
        // Only whole units are committed, so nobody was told of the half that a torn write or a
        // lost master left here. The record below would commit it.
        let sealed = replica.log.outline.sealed;
        if !replica.instruments.planted(&HALF_A_UNIT) && replica.log.truncate_after(sealed) {
            replica.instruments.probe(&UNIT_CUT);
            replica.tell(|end| format!("cut half a unit of work, back to {end}"));
        }
        replica.tell_victory();
        replica
            .log
            .journal
            .set_sync(common.config.sync.master_syncs());
        // Earlier records commit only along with this one. Were they counted on their own, a
        // replica with a later epoch could still be elected and cut them.
        let first = replica.append(Kind::Accession.record(self.claim.epoch, Bytes::new()));
        assert!(
            first > replica.commit,
            "a new master cuts nothing that is committed"
        );
        replica.instruments.state(|| Report::Elected { first });
        if replica.instruments.planted(&COMMIT_BY_COUNTING) && first - 1 > replica.commit {
            self.units.push_back((first - 1, 0));
        }
        self.units.push_back((first, 0));
        self.phase = Phase::Elected(first);
    }

    fn commit(&mut self, common: &mut Common) {
        if self.units.is_empty() {
            return;
        }
        let (sync, replicas) = (common.config.sync, common.config.replicas);
        let stored = |peer: &peer::Peer| peer.feed().map_or(0, |feed| feed.stored);
        let remote = self.peers.reached_by(sync.slaves_needed(replicas), stored);
        let stored = remote.min(common.replica.stored(sync.master_syncs()));
        if self.units.front().is_some_and(|unit| unit.0 <= stored) && replicas > 1 {
            self.notice_at = self.notice_at.min(common.now + COMMIT_NOTICE);
        }
        while let Some((last, bytes)) = self.units.pop_front_if(|unit| unit.0 <= stored) {
            assert!(
                last >= common.replica.commit,
                "the commit index never falls"
            );
            common.replica.commit = last;
            self.uncommitted_bytes -= bytes;
        }
    }

    fn send(
        &mut self,
        common: &mut Common,
        application: &dyn Application,
        outside: &mut dyn Outside,
    ) {
        let replica = &mut common.replica;
        let (commit, round, elected) = (replica.commit, self.round, self.phase != Phase::Candidate);
        let mut all_told = true;
        for peer in self.peers.iter_mut().filter(|peer| peer.card.is_some()) {
            if let (Stage::Voted(ballot), true) = (&peer.stage, elected) {
                let on_disk = common.config.sync.slaves_sync();
                let (feed, attach) = Feed::start(ballot, on_disk, replica, application);
                outside.send_to_slave(peer.link, &ToSlave::Attach(attach));
                peer.stage = Stage::Fed(feed);
            }
            if let Stage::Fed(feed) = &mut peer.stage
                && feed.send_checkpoint(outside, peer.link, replica.sizes.batch_bytes)
            {
                while let Some(first) = feed.next_batch(replica, &mut self.batch) {
                    let records = mem::take(&mut self.batch);
                    let append = ToSlave::Append {
                        first,
                        records,
                        commit,
                        round,
                    };
                    outside.send_to_slave(peer.link, &append);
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
                outside.send_to_slave(peer.link, &heartbeat);
                (peer.told_commit, peer.told_round) = (commit, round);
            }
            all_told &= peer.told_commit == commit;
        }
        if all_told && elected {
            self.notice_at = Instant::NEVER;
        }
    }

    /// Call this at the [`deadline`](Self::deadline).
    pub(crate) fn tick(&mut self, common: &mut Common, outside: &mut dyn Outside) {
        let (now, timeout) = (common.now, common.config.session_timeout);
        if now < self.deadline() {
            return;
        }
        self.round += 1;
        self.notice_at = Instant::NEVER;
        if now < self.heartbeat_at {
            return;
        }
        self.heartbeat_at = now + timeout / 4;
        common.instruments.state(|| self.peers.report(now));

        let heard_from = |count| {
            let heard = |peer: &peer::Peer| peer.card.as_ref().map_or(0, |_| peer.heard.as_nanos());
            Instant::from_nanos(self.peers.reached_by(count, heard)).min(now)
        };
        let replicas = common.config.replicas;
        let needed = common.config.sync.slaves_needed(replicas);
        self.supported_at = self.supported_at.max(heard_from(needed));
        self.quorum_at = self.quorum_at.max(heard_from(replicas / 2));
        self.peers.drop_silent(now, timeout, outside);

        if self.phase == Phase::Candidate {
            let overdue = now - self.began >= timeout * CANDIDACY_TIMEOUTS;
            if now - self.quorum_at >= timeout / 2 || overdue {
                tracing::info!("no quorum of the {replicas} replicas has voted");
                common.resign(Resignation::Unfit);
            }
            return;
        }
        let unsupported =
            now - self.supported_at >= timeout && !common.instruments.planted(&NEVER_STEP_DOWN);
        // A mode that needs no slave must still stop where a successor may have been elected.
        let isolated = now - self.quorum_at >= timeout && now >= outside.session_doubtful_from();
        if unsupported || isolated {
            tracing::warn!("stepping down: too few slaves have answered for {timeout:?}");
            common.instruments.probe(&STEP_DOWN);
            common.resign(Resignation::Unfit);
        } else if self.own_disk_hangs(common) && replicas > 1 {
            tracing::warn!("stepping down: the disk takes nothing");
            common.resign(Resignation::Unfit);
        }
    }

    fn own_disk_hangs(&mut self, common: &Common) -> bool {
        let stored = common.replica.stored(common.config.sync.master_syncs());
        let (before, heartbeats) = self.own_disk;
        let stuck = stored == before && stored < common.replica.log.last();
        self.own_disk = (stored, if stuck { heartbeats + 1 } else { 0 });
        self.own_disk.1 > STALLED_HEARTBEATS
    }
}
