//! Primary-backup replication, as a state machine without I/O.
//!
//! One replica, the *master*, puts records in order, and the *slaves* copy its log. The protocol is
//! close to Raft. The difference is that a coordinator hands out the *epochs*, which are Raft's
//! terms, so each epoch has only one candidate.
//!
//! 1. *Claim.* A replica creates an ephemeral node in the coordinator, and with it takes the next epoch.
//! 2. *Promise.* The others see the claim. Each saves a promise to refuse older masters, and then sends
//!    the candidate a *ballot* that describes its log.
//! 3. *Election.* With ballots from a majority, the candidate leads if its log is the best of them:
//!    the one with the latest last epoch, and then the longest. Otherwise it hands over to the best.
//! 4. *Catch-up.* Each slave cuts the tail that it does not share with the master, and is sent the
//!    rest. One that is too far behind takes a whole new copy.
//! 5. *Commit.* A record is committed once enough replicas have stored it, as the
//!    [`SyncMode`](crate::SyncMode) defines. A new master first appends an empty record, and serves
//!    once that is committed and applied.
//! 6. *Step-down.* The master stops when its claim is gone, when it loses the slaves that it needs,
//!    or when its disk hangs.
//!
//! With the default `quorum_disk`, a failover loses no committed record. A majority has stored the
//! record and a majority votes, so some voter has it. That voter promised before it voted, so it
//! acknowledges nothing more to the old master. The winner's log is at least as good as that
//! voter's, so it has the record too. The other modes can lose committed records.
//!
//! So safety rests on the promises alone. The coordinator keeps candidates from duelling, and
//! remembers who has had a vote, so that a wiped replica does not pass for a new one.
//!
//! `tests/snapshots` has the main stories, message by message.

mod ballot;
mod common;
mod election;
mod log;
mod master;
mod message;
mod node;
mod outside;
mod replica;
mod slave;
mod steps;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    log::{Log, Outline},
    message::{Hello, TO_MASTER_LIMIT, TO_SLAVE_LIMIT, ToMaster, ToSlave},
    node::{Node, Sender},
    outside::{Input, News, Outside},
    replica::Recovered,
};
