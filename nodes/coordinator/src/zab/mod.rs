//! Zab, ZooKeeper's atomic broadcast, as a state machine without I/O.
//!
//! 1. *Election.* Servers without a leader compare their logs, and the freshest stands.
//! 2. *Discovery.* It picks an epoch later than any that a quorum has promised, and that quorum
//!    durably promises it. No earlier leader can commit from here on.
//! 3. *Synchronisation.* Each follower gets the candidate's history: what it lacks, after a cut if
//!    it has more, or else a snapshot. Once a quorum has it on disk, all of it is committed.
//! 4. *Broadcast.* The leader numbers each transaction and streams it to its followers. One that
//!    a majority has on disk is committed. Acknowledgements and commits are cumulative.
//!
//! Any surprise ends a role, and the server looks for a leader again. A server that has lost its
//! data follows without a vote until a leader restores it.
//!
//! The ensemble's [identity](crate::identity) is agreed along with its first epoch.
//!
//! Left out: observers, weights and changes of membership.

mod election;
mod follower;
mod leader;
mod learner;
mod log;
mod message;
mod quorum;
mod replica;
mod roles;
mod steps;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant};
use caplab_journal::identity::ClusterId;

use self::{
    leader::Leader,
    roles::{Role, Roles},
};
pub(crate) use self::{
    log::Log,
    quorum::{majority, meets_every_majority},
    replica::{Origin, Replica, Snapshot},
};
pub use self::{
    message::{Message, Stance, Status},
    quorum::{Credentials, Epoch, Epochs, Memory, Promise},
};
use crate::{
    ServerId,
    database::{Database, Notice, Outcome, Ticket},
    report,
    wire::{SessionId, Zxid},
};

/// Names a save until it is durable.
pub(crate) type SaveId = u64;

#[derive(Clone, Copy, Debug)]
pub enum Port {
    Election,
    Quorum,
}

/// Takes the protocol's effects. Nothing here waits, and changes reach the disk in the order made.
pub(crate) trait Outside {
    fn dial(&mut self, server: ServerId, port: Port) -> ConnectionId;
    fn send(&mut self, link: ConnectionId, message: &Message);
    fn close(&mut self, link: ConnectionId);
    fn append(&mut self, zxid: Zxid, body: Bytes);
    fn truncate_after(&mut self, index: u64);
    fn save_epochs(&mut self, epochs: Epochs) -> SaveId;
    /// Saves a snapshot, and then purges the log through `index`.
    fn save_snapshot(&mut self, snapshot: Bytes, index: u64) -> SaveId;
    /// Saves a snapshot, and then begins an empty log after `index`.
    fn install_snapshot(&mut self, snapshot: Bytes, index: u64);
    /// The index through which the log would survive a power loss.
    fn durable(&self) -> u64;
    /// Whether too much is waiting to be written.
    fn is_disk_behind(&self) -> bool;
}

pub(crate) enum Event {
    /// A peer connected to either port.
    Accepted(ConnectionId),
    Received(ConnectionId, Message),
    Closed(ConnectionId),
    /// This save is durable, and so is every change before it.
    Saved(SaveId),
    /// A transaction to order. It is dropped unless the server is serving.
    Submit(Bytes),
    /// Half a tick has passed, in which this server heard from these sessions.
    Heartbeat(Vec<SessionId>),
}

/// Why a role ends.
#[derive(Debug, thiserror::Error)]
enum Parting {
    #[error("the connection to the leader is closed")]
    Closed,
    #[error("the leader is silent")]
    Silent,
    #[error("the leader sent `{0}` out of turn")]
    Misbehaved(&'static str),
    #[error("the leader lacks a committed transaction")]
    Diverged,
    #[error("the leader proposes another identity for the ensemble")]
    Renamed,
    #[error("a rival epoch has been promised")]
    Outbid,
    #[error("a better server stands or leads")]
    Rival,
    #[error("no quorum joined in time")]
    TimedOut,
    #[error("too few followers are left")]
    NoQuorum,
    #[error("the epoch's zxids are used up")]
    Exhausted,
}

/// What a role works with while it handles one event.
struct Step<'a> {
    replica: &'a mut Replica,
    outside: &'a mut dyn Outside,
    now: Instant,
}

impl Step<'_> {
    fn tell(&self, event: impl FnOnce() -> report::Event) {
        report::tell_at(&self.replica.instruments, self.now, event);
    }
}

/// One server's part in the protocol.
pub(crate) struct Zab {
    replica: Replica,
    roles: Roles,
}

impl Zab {
    pub(crate) fn new(mut replica: Replica, outside: &mut dyn Outside, now: Instant) -> Self {
        let roles = Roles::new(&mut Step {
            replica: &mut replica,
            outside,
            now,
        });
        Self { replica, roles }
    }

    /// Takes one event. Call [`advance`](Self::advance) after a batch of them.
    pub(crate) fn handle(&mut self, event: Event, outside: &mut dyn Outside, now: Instant) {
        let step = &mut Step {
            replica: &mut self.replica,
            outside,
            now,
        };
        if let Err(parting) = self.roles.handle(event, step) {
            self.roles.part(&parting, step);
        }
        if self.serving().is_none() {
            let claim = || report::Event::Claims(self.replica.credentials());
            report::tell_at(&self.replica.instruments, now, claim);
        }
    }

    /// Acts on the events so far, on the time, and on what has become durable.
    pub(crate) fn advance(&mut self, outside: &mut dyn Outside, now: Instant) {
        let step = &mut Step {
            replica: &mut self.replica,
            outside,
            now,
        };
        while let Err(parting) = self.roles.advance(step) {
            self.roles.part(&parting, step);
        }
        self.roles.tell_visitors(step);
    }

    /// When [`advance`](Self::advance) is due even if nothing happens.
    pub(crate) fn deadline(&self) -> Instant {
        self.roles.deadline(&self.replica.config)
    }

    /// Applies the next committed transaction, if there is one.
    pub(crate) fn apply_next(&mut self, notices: &mut Vec<Notice>) -> Option<(Ticket, Outcome)> {
        self.replica.apply_next(notices)
    }

    /// Lets go of the log that has been applied, in memory and on disk.
    pub(crate) fn compact(&mut self, outside: &mut dyn Outside) {
        let replica = &mut self.replica;
        let needed_after = self.roles.leader().and_then(Leader::needed_after);
        let spent = replica
            .applied
            .index
            .min(outside.durable())
            .min(needed_after.unwrap_or(u64::MAX));
        replica.log.forget_through(spent, replica.config.diff_bytes);
        replica.consider_snapshot(outside);
    }

    pub(crate) fn database(&self) -> &Database {
        &self.replica.applied.database
    }

    /// The ensemble's identity, once it is final.
    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        self.replica.origin.cluster
    }

    pub(crate) fn epochs(&self) -> Epochs {
        self.replica.epochs
    }

    /// While clients may be served: a number that stays the same for as long as every submitted
    /// transaction is sure to be applied here, in order.
    pub(crate) fn serving(&self) -> Option<u64> {
        let serving = match &self.roles.role {
            Role::Looking => false,
            Role::Following(follower) => follower.is_serving(),
            Role::Leading(leader) => leader.is_established(),
        };
        serving.then_some(self.roles.term)
    }

    /// For an established leader: how many followers are connected, and how many are in step.
    pub(crate) fn followers(&self) -> Option<(usize, usize)> {
        self.roles
            .leader()
            .filter(|it| it.is_established())
            .map(Leader::followers)
    }

    /// For a leader: the sessions that any server has heard from since the last call.
    pub(crate) fn take_live_sessions(&mut self) -> Vec<SessionId> {
        match &mut self.roles.role {
            Role::Leading(leader) => std::mem::take(&mut leader.live_sessions),
            _ => Vec::new(),
        }
    }

    /// Whether `link` joins a follower to its leader. Only such a link carries long messages.
    pub(crate) fn is_leader_link(&self, link: ConnectionId) -> bool {
        self.roles.is_leader_link(link)
    }
}
