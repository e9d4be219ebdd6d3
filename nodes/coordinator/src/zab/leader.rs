//! A leader: it establishes an epoch with a quorum, and then orders and commits transactions.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant, Role};

use super::{
    Epoch, Memory, Message, Outside, Parting, Promise, SaveId, Step,
    learner::{Learner, Stage},
    quorum::Tally,
};
use crate::{
    ServerId,
    database::{Action, Transaction},
    instruments::{bugs, probes},
    report,
    wire::{SessionId, Zxid},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Waiting for a quorum to say what it has promised.
    Gathering,
    /// Promising itself a later epoch.
    Pledging,
    /// Waiting for a quorum to promise it too.
    Inviting,
    /// Waiting for a quorum to take on its history.
    Syncing,
    Established,
}

pub(super) struct Leader {
    phase: Phase,
    epoch: Epoch,
    founding: bool,
    /// The save that this phase waits for.
    saving: Option<SaveId>,
    /// When it gives up, unless the epoch is established.
    give_up_at: Instant,
    learners: Vec<Learner>,
    /// [`Learner::overruns`] of the servers that were dropped, until they join again.
    overruns: BTreeMap<ServerId, u32>,
    /// Sessions that followers have heard from, for the server to collect.
    pub(super) live_sessions: Vec<SessionId>,
    /// Scratch space for finding what a majority has.
    positions: Vec<u64>,
}

impl Leader {
    pub(super) fn new(step: &mut Step) -> Self {
        step.tell(|| report::Event::Stood);
        let replica = &mut *step.replica;
        replica
            .instruments
            .role(Role::Preparing, replica.epochs.promise.epoch.into());
        replica.tell(|end| format!("stood for leader with a log that ends at {end}"));
        if replica.instruments.planted(&bugs::UNCOMMITTED_SNAPSHOT) {
            replica.snapshot_log(step.outside);
        }
        Self {
            phase: Phase::Gathering,
            epoch: 0,
            founding: false,
            saving: None,
            give_up_at: step.now + replica.config.election_timeout(),
            learners: Vec::new(),
            overruns: BTreeMap::new(),
            live_sessions: Vec::new(),
            positions: Vec::new(),
        }
    }

    pub(super) fn end(self, outside: &mut dyn Outside) {
        self.learners
            .iter()
            .for_each(|learner| outside.close(learner.link));
    }

    pub(super) fn epoch(&self) -> Option<Epoch> {
        (self.phase > Phase::Gathering).then_some(self.epoch)
    }

    pub(super) fn is_established(&self) -> bool {
        self.phase == Phase::Established
    }

    pub(super) fn deadline(&self) -> Instant {
        self.give_up_at
    }

    /// How many followers are connected, and how many of them are in step.
    pub(super) fn followers(&self) -> (usize, usize) {
        let serving = self.learners.iter().filter(|it| it.stage == Stage::Serving);
        (self.learners.len(), serving.count())
    }

    /// The index after which some follower still needs the log.
    pub(super) fn needed_after(&self) -> Option<u64> {
        let fed = self
            .learners
            .iter()
            .filter(|it| it.stage >= Stage::CatchingUp);
        fed.map(|it| it.acknowledged).min()
    }

    pub(super) fn handle_join(&mut self, mut learner: Learner, step: &mut Step) {
        let newcomer = learner.credentials;
        // Only servers that have nothing that we lack may make up the quorum of promises.
        let fresher =
            self.phase < Phase::Syncing && newcomer.is_fresher_than(step.replica.credentials());
        // An offer can be delayed on a link that its sender has since given up for a newer one.
        let outdated = (self.learners.iter())
            .any(|it| it.credentials.id == newcomer.id && it.link > learner.link);
        if outdated {
            step.replica.instruments.probe(&probes::LATE_JOIN);
        }
        if fresher || outdated || !step.replica.config.peers().any(|id| id == newcomer.id) {
            return step.outside.close(learner.link);
        }
        self.dismiss(step.outside, |it| it.credentials.id == newcomer.id);
        learner.overruns = self.overruns.remove(&newcomer.id).unwrap_or(0);
        self.learners.push(learner);
    }

    /// Takes what arrived on a follower's link: `None` if it was closed.
    pub(super) fn handle_message(
        &mut self,
        link: ConnectionId,
        message: Option<Message>,
        step: &mut Step,
    ) {
        let learner = self.learners.iter_mut().find(|it| it.link == link);
        let Some((learner, message)) = learner.zip(message) else {
            return self.dismiss(step.outside, |it| it.link == link);
        };
        if let Message::Heartbeat(sessions) = &message {
            step.replica.tell_heartbeat(sessions);
        }
        match learner.handle_message(message, step) {
            None => {}
            Some(Message::Forward(body)) if learner.stage == Stage::Serving => {
                self.propose(body, step)
            }
            Some(Message::Heartbeat(_))
                if step
                    .replica
                    .instruments
                    .planted(&bugs::IGNORE_LIVE_SESSIONS) => {}
            Some(Message::Heartbeat(sessions)) => self.live_sessions.extend(sessions),
            Some(message) => {
                tracing::warn!(
                    "server {} sent `{}` out of turn",
                    learner.credentials.id,
                    message.name()
                );
                self.dismiss(step.outside, |it| it.link == link);
            }
        }
    }

    pub(super) fn handle_saved(&mut self, save: SaveId) {
        self.saving.take_if(|saving| *saving == save);
    }

    pub(super) fn heartbeat(&mut self, step: &mut Step) {
        while let Some(late) = self.learners.iter().position(|it| it.is_overdue(step)) {
            let learner = self.learners.remove(late);
            if learner.stage < Stage::Synced {
                self.overruns
                    .insert(learner.credentials.id, learner.overruns + 1);
            }
            step.replica.instruments.probe(&probes::FOLLOWER_DROPPED);
            tracing::info!(
                "dropped server {}, which is silent or too slow",
                learner.credentials.id
            );
            step.outside.close(learner.link);
        }
        for learner in &self.learners {
            step.outside
                .send(learner.link, &Message::Heartbeat(Vec::new()));
        }
    }

    /// With the epoch's zxids used up this does nothing, and the next `advance` steps down.
    pub(super) fn propose(&mut self, body: Bytes, step: &mut Step) {
        if let Some(zxid) = self.next_zxid(step) {
            step.replica.append(zxid, body, step.outside);
        }
    }

    /// Does all that the latest events allow.
    pub(super) fn advance(&mut self, step: &mut Step) -> Result<(), Parting> {
        if step.now >= self.give_up_at {
            return Err(Parting::TimedOut);
        }
        if self.phase == Phase::Gathering {
            return self.pledge(step);
        }
        if !self.has_quorum(Stage::Joining, step) {
            return Err(Parting::NoQuorum);
        }
        if self.phase == Phase::Pledging && self.saving.is_some() {
            return Ok(());
        }
        self.phase = self.phase.max(Phase::Inviting);
        self.invite(step)?;
        if self.phase == Phase::Inviting {
            if !self.has_quorum(Stage::Promised, step) {
                return Ok(());
            }
            self.begin_sync(step);
        }
        if self.phase == Phase::Syncing
            && self.saving.is_none()
            && self.has_quorum(Stage::Synced, step)
        {
            (self.phase, self.give_up_at) = (Phase::Established, Instant::NEVER);
            step.tell(|| report::Event::Established);
            step.replica.committed = step.replica.log.last_index();
            step.replica.settle_identity();
            step.replica
                .instruments
                .role(Role::Leader, self.epoch.into());
        }
        let established = self.is_established();
        if established {
            self.next_zxid(step).ok_or(Parting::Exhausted)?;
            self.raise_barriers(step);
            self.commit(step);
        }
        self.learners
            .iter_mut()
            .for_each(|it| it.feed(established, step));
        Ok(())
    }

    fn next_zxid(&self, step: &Step) -> Option<Zxid> {
        let last = step
            .replica
            .log
            .last_zxid()
            .max(Zxid::from(self.epoch) << 32);
        (last as u32 != u32::MAX).then(|| last + 1)
    }

    fn dismiss(&mut self, outside: &mut dyn Outside, unwanted: impl Fn(&Learner) -> bool) {
        for learner in self.learners.extract_if(.., |it| unwanted(it)) {
            outside.close(learner.link);
        }
    }

    fn tally(&self, stage: Stage, step: &Step) -> Tally {
        let reached = self.learners.iter().filter(|it| it.stage >= stage);
        let servers = reached
            .map(|it| it.credentials)
            .chain([step.replica.credentials()]);
        step.replica.tally(servers)
    }

    /// A first epoch needs every server's promise. From then on, an empty directory means a wipe.
    fn has_quorum(&self, stage: Stage, step: &Step) -> bool {
        let tally = self.tally(stage, step);
        if self.founding {
            tally.is_founding()
        } else {
            tally.is_quorum()
        }
    }

    fn pledge(&mut self, step: &mut Step) -> Result<(), Parting> {
        let tally = self.tally(Stage::Joining, step);
        if !tally.elects(step.replica.credentials()) {
            return Ok(());
        }
        let (epochs, config) = (&mut step.replica.epochs, &step.replica.config);
        let promised = self.learners.iter().map(|it| it.promise.epoch);
        let latest = promised.fold(epochs.promise.epoch, Epoch::max);
        self.epoch = latest.checked_add(1).ok_or(Parting::Exhausted)?;
        (self.phase, self.founding) = (Phase::Pledging, tally.is_founding());
        self.give_up_at = step.now + config.init_timeout();
        epochs.promise = Promise {
            epoch: self.epoch,
            leader: config.id,
        };
        epochs.memory = Memory::Intact;
        step.replica.propose_identity(self.founding);
        self.saving = Some(step.outside.save_epochs(step.replica.epochs));
        Ok(())
    }

    fn invite(&mut self, step: &mut Step) -> Result<(), Parting> {
        let naming = step.replica.epochs.naming.expect("a pledge has a naming");
        for learner in self
            .learners
            .iter_mut()
            .filter(|it| it.stage == Stage::Joining)
        {
            // It can never follow in this epoch, so make way for one that it can.
            if !learner.promise.allows(step.replica.epochs.promise) {
                step.replica.instruments.probe(&probes::EPOCH_OUTBID);
                return Err(Parting::Outbid);
            }
            learner.stage = Stage::Invited;
            step.outside.send(
                learner.link,
                &Message::NewEpoch {
                    epoch: self.epoch,
                    founding: self.founding,
                    naming,
                },
            );
        }
        Ok(())
    }

    fn begin_sync(&mut self, step: &mut Step) {
        if std::mem::take(&mut self.founding) {
            for Learner { credentials, .. } in &mut self.learners {
                if credentials.memory == Memory::Blank {
                    credentials.memory = Memory::Intact;
                }
            }
        }
        self.phase = Phase::Syncing;
        step.replica.epochs.current = self.epoch;
        self.saving = Some(step.outside.save_epochs(step.replica.epochs));
    }

    /// A server that lost its data also lost its promises, so it could prop up a deposed leader.
    /// It votes again only after the others have committed something new, which shows that none
    /// of their quorums has moved on. Where a candidate needs more than one promise beside its own,
    /// it may still be counting the forgotten one, so its time must run out first.
    fn raise_barriers(&mut self, step: &mut Step) {
        let config = &step.replica.config;
        let wait = if config.ensemble_size() > 3 {
            config.init_timeout()
        } else {
            Duration::ZERO
        };
        for position in 0..self.learners.len() {
            let learner = &self.learners[position];
            let waiting = learner.stage >= Stage::Synced
                && !learner.credentials.votes()
                && learner.barrier.is_none();
            if waiting && step.now - learner.joined >= wait {
                self.propose(
                    Transaction {
                        time_ms: 0,
                        ticket: 0,
                        action: Action::Barrier,
                    }
                    .encode(),
                    step,
                );
                self.learners[position].barrier = Some(step.replica.log.last_index());
            }
        }
    }

    fn commit(&mut self, step: &mut Step) {
        // Followers could commit without our disk, but its queue must not grow without bound.
        if step.outside.is_disk_behind() {
            return;
        }
        let (ensemble, own) = (step.replica.config.ensemble_size(), step.outside.durable());
        let synced = self.learners.iter().filter(|it| it.stage >= Stage::Synced);
        self.positions.clear();
        self.positions.push(own);
        self.positions.extend(
            synced
                .clone()
                .filter(|it| it.credentials.votes())
                .map(|it| it.acknowledged),
        );
        self.positions.sort_unstable();
        let by_majority = self
            .positions
            .iter()
            .rev()
            .nth(step.replica.majority() - 1)
            .copied();
        // Servers that lost their data have no vote, so the voters alone may be no majority. What
        // every server has on disk is safe all the same, and their votes return with such a commit.
        let by_all = (synced.clone().count() + 1 == ensemble)
            .then(|| synced.map(|it| it.acknowledged).fold(own, u64::min));
        step.replica.committed = step
            .replica
            .committed
            .max(by_majority.max(by_all).unwrap_or(0));
    }
}
