//! A leader's record of one follower, and the stream of history that it sends there.

use caplab_env::{Backoff, ConnectionId, Instant};

use super::{Credentials, Memory, Message, Promise, Step};
use crate::{instruments::probes, wire::Zxid};

/// A follower that pins this much of the leader's log in memory is dropped.
const MAX_LAG_BYTES: u64 = 256 << 20;
/// The longest that a catch-up may take, as a multiple of `initLimit`.
const LONGEST_CATCH_UP: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Joining,
    Invited,
    Promised,
    CatchingUp,
    /// It has been sent the whole history.
    Announced,
    Synced,
    Serving,
}

pub(super) struct Learner {
    pub(super) link: ConnectionId,
    pub(super) credentials: Credentials,
    /// What it had promised before it came.
    pub(super) promise: Promise,
    pub(super) stage: Stage,
    pub(super) joined: Instant,
    /// How many of its catch-ups in a row have run out of time. Each doubles the time for the next,
    /// or a snapshot that takes longer than `initLimit` would be sent again for ever.
    pub(super) overruns: u32,
    /// The index through which it has the log, durably once it is `Synced`.
    pub(super) acknowledged: u64,
    /// For one without a vote: the entry whose commit gives the vote back.
    pub(super) barrier: Option<u64>,
    /// Where its log ended when it promised.
    last: Zxid,
    /// Where the leader's log ended when the catch-up began.
    history_end: u64,
    sent: u64,
    commit_sent: u64,
    heard: Instant,
    /// When it last acknowledged something, or had nothing to acknowledge.
    progressed: Instant,
}

impl Learner {
    pub(super) fn new(
        link: ConnectionId,
        credentials: Credentials,
        promise: Promise,
        now: Instant,
    ) -> Self {
        Self {
            link,
            credentials,
            promise,
            stage: Stage::Joining,
            joined: now,
            overruns: 0,
            acknowledged: 0,
            barrier: None,
            last: 0,
            history_end: 0,
            sent: 0,
            commit_sent: 0,
            heard: now,
            progressed: now,
        }
    }

    /// Takes a step of the protocol. Gives back a message that is not one.
    pub(super) fn handle_message(&mut self, message: Message, step: &Step) -> Option<Message> {
        self.heard = step.now;
        let log = &step.replica.log;
        match (message, self.stage) {
            (Message::Ack(zxid), stage)
                if stage >= Stage::CatchingUp && zxid <= log.zxid(self.sent) =>
            {
                self.acknowledge(log.find(zxid).unwrap_or(0), step.now);
            }
            (Message::Promised { last }, Stage::Invited) => {
                (self.stage, self.last) = (Stage::Promised, last)
            }
            (Message::Synced, Stage::Announced) => {
                self.stage = Stage::Synced;
                self.acknowledge(self.history_end, step.now);
            }
            (message, _) => return Some(message),
        }
        None
    }

    fn acknowledge(&mut self, index: u64, now: Instant) {
        (self.acknowledged, self.progressed) = (self.acknowledged.max(index), now);
    }

    /// Whether it has run out of `initLimit` or `syncLimit`.
    pub(super) fn is_overdue(&self, step: &Step) -> bool {
        let config = &step.replica.config;
        let lags = self.stage >= Stage::CatchingUp
            && step.replica.log.bytes_after(self.acknowledged) > MAX_LAG_BYTES;
        if self.stage < Stage::Synced {
            let limit = config.init_timeout();
            let allowed = Backoff::new(limit, limit * LONGEST_CATCH_UP).pause(self.overruns);
            let is_silent = step.now - self.heard >= limit;
            return lags || is_silent || step.now - self.joined >= allowed;
        }
        let stalled =
            self.acknowledged < self.sent && step.now - self.progressed >= config.sync_timeout();
        lags || stalled || step.now - self.heard >= config.sync_timeout()
    }

    /// Sends whatever it should have next. `established` allows commits.
    pub(super) fn feed(&mut self, established: bool, step: &mut Step) {
        if self.stage == Stage::Promised {
            self.begin_catch_up(step);
        }
        if self.stage < Stage::CatchingUp {
            return;
        }
        self.send_proposals(step);
        let committed = step.replica.committed.min(self.sent);
        if established && committed > self.commit_sent {
            self.commit_sent = committed;
            step.outside.send(
                self.link,
                &Message::Commit(step.replica.log.zxid(committed)),
            );
        }
        if established && self.stage == Stage::Synced {
            self.stage = Stage::Serving;
            step.outside.send(self.link, &Message::UpToDate);
        }
        if self
            .barrier
            .take_if(|barrier| *barrier <= committed.min(self.acknowledged))
            .is_some()
        {
            self.credentials.memory = Memory::Intact;
            step.outside.send(self.link, &Message::Restored);
        }
    }

    /// Our last entry at or before the end of its log is in its log too: an epoch proposes nothing
    /// until its first history is committed, and every later leader has that history.
    fn begin_catch_up(&mut self, step: &mut Step) {
        let replica = &*step.replica;
        self.sent = match replica
            .log
            .find(self.last)
            .filter(|_| self.credentials.votes())
        {
            Some(shared) => {
                let (after, through) = (replica.log.zxid(shared), replica.log.last_zxid());
                step.outside
                    .send(self.link, &Message::Diff { after, through });
                shared
            }
            None => {
                let mut rest = replica.applied.encode();
                while !rest.is_empty() {
                    let piece = rest.split_to(rest.len().min(replica.config.chunk_bytes));
                    step.outside.send(
                        self.link,
                        &Message::Snapshot {
                            piece,
                            last: rest.is_empty(),
                        },
                    );
                }
                replica.applied.index
            }
        };
        (self.stage, self.acknowledged) = (Stage::CatchingUp, self.sent);
        self.history_end = replica.log.last_index();
    }

    fn send_proposals(&mut self, step: &mut Step) {
        let (log, config) = (&step.replica.log, &step.replica.config);
        if self.sent == self.acknowledged {
            self.progressed = step.now;
        }
        loop {
            if self.stage == Stage::CatchingUp && self.sent == self.history_end {
                self.stage = Stage::Announced;
                step.outside.send(self.link, &Message::NewLeader);
            }
            if self.sent == log.last_index() {
                return;
            }
            if log.offset(self.sent) - log.offset(self.acknowledged) >= config.window_bytes {
                return step.replica.instruments.probe(&probes::WINDOW_FULL);
            }
            self.sent += 1;
            let entry = log.entry(self.sent);
            step.outside.send(
                self.link,
                &Message::Propose {
                    zxid: entry.zxid,
                    body: entry.body.clone(),
                },
            );
        }
    }
}
