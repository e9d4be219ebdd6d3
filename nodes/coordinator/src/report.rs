//! What a server tells the simulator's invariants, and decoders of its files for them.
//!
//! Reports come from the places where something enters or leaves the server. They say what it did,
//! not why, so that the judges can hold each step against the protocol and the disks.

use std::sync::Arc;

use bytes::Bytes;
use caplab_env::{ConnectionId, Env, Instant, Instruments};

use crate::{
    ServerId, storage,
    wire::{self, Acl, Change, ErrorCode, Request, Response, SessionId, Stat, Zxid},
    zab::Snapshot,
};
pub use crate::{
    database::{Action, Outcome, Transaction},
    zab::{Credentials, Epoch, Epochs, Memory, Message, Port, Promise, Stance, Status},
};

pub const EPOCHS_FILE: &str = storage::EPOCHS;
pub const SNAPSHOT_FILE: &str = storage::SNAPSHOT;

#[derive(Debug)]
pub struct Report {
    /// By the server's own clock.
    pub at: Instant,
    pub event: Event,
}

#[derive(Debug)]
pub enum Event {
    /// It is about to read its directory.
    Started,
    /// It has read its directory, whose snapshot and log end at these zxids.
    Opened {
        epochs: Epochs,
        snapshot: Zxid,
        last: Zxid,
    },
    /// Half a tick has passed.
    Beat,
    Stood,
    Established,
    /// It stopped following, standing or leading, and gave this reason.
    Parted(String),
    /// What it would claim in an election now. It is told after each event while it does not serve.
    Claims(Credentials),

    Dialled(ConnectionId, ServerId, Port),
    Sent(ConnectionId, Message),
    Received(ConnectionId, Message),
    /// The peer or the network closed the link.
    Lost(ConnectionId),
    HungUp(ConnectionId),

    /// This and the next four are queued for the disk, in order.
    Appended(Zxid, Bytes),
    CutAfter(u64),
    SavedEpochs(Epochs),
    SavedSnapshot(Bytes),
    InstalledSnapshot(Bytes),
    Applied(Zxid, Outcome),

    /// A client's connection has its session.
    Welcomed(ConnectionId, SessionId),
    /// A request with its number. `None` is of an unknown kind.
    Asked(ConnectionId, i32, Option<Arc<Request>>),
    /// The answer to the request of that number, as of the zxid.
    Answered(ConnectionId, i32, Zxid, Result<Response, ErrorCode>),
    Notified(ConnectionId, Change, String),
    /// A client's connection is closed.
    Left(ConnectionId),
}

#[inline]
pub(crate) fn tell(env: &Env, event: impl FnOnce() -> Event) {
    env.instruments().state(|| Report {
        at: env.now(),
        event: event(),
    });
}

#[inline]
pub(crate) fn tell_at(instruments: &Instruments, at: Instant, event: impl FnOnce() -> Event) {
    instruments.state(|| Report { at, event: event() });
}

pub fn decode_epochs(content: Bytes) -> Option<Epochs> {
    storage::decode_epochs(content)
}

pub fn decode_transaction(mut body: Bytes) -> Option<Transaction> {
    wire::take(&mut body).ok()
}

/// The index and the zxid of a snapshot's last entry.
pub fn snapshot_end(mut snapshot: Bytes) -> Option<(u64, Zxid)> {
    let index = wire::take(&mut snapshot).ok()?;
    Some((index, wire::take(&mut snapshot).ok()?))
}

/// What a server that loads a snapshot would have.
pub struct Contents(Snapshot);

impl Contents {
    pub fn decode(snapshot: Bytes) -> Option<Self> {
        Snapshot::decode(snapshot).ok().map(Self)
    }

    /// Each session in order, with its timeout in milliseconds and the zxid that attached it.
    pub fn sessions(&self) -> impl Iterator<Item = (SessionId, i32, Zxid)> {
        let sessions = self.0.database.sessions().iter();
        sessions.map(|(id, it)| (*id, it.timeout_ms, it.attachment))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&str, &Option<Bytes>, &[Acl], Stat)> {
        self.0.database.nodes()
    }
}
