//! What servers say to each other.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Credentials, Epoch, Promise};
use crate::{
    ServerId,
    identity::{Card, Kinship, Naming},
    wire::{SessionId, Zxid},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stance {
    Looking,
    Following,
    /// Gathering followers for an epoch that is not established yet.
    Standing,
    Leading(Epoch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub stance: Stance,
    pub credentials: Credentials,
}

/// In the order in which they first appear between a follower and its leader, but for the greeting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Asks for the receiver's status, now and whenever it changes.
    Ask {
        from: ServerId,
    },
    Status(Status),
    /// Offers to follow.
    Join {
        credentials: Credentials,
        promise: Promise,
    },
    /// Asks for a promise. `founding` says that no server has ever held anything.
    NewEpoch {
        epoch: Epoch,
        founding: bool,
        naming: Naming,
    },
    /// The promise is durable, and the follower's log ends at `last`.
    Promised {
        last: Zxid,
    },
    /// The logs agree through `after`, and proposals follow to bring the follower to `through`.
    Diff {
        after: Zxid,
        through: Zxid,
    },
    /// A piece of the state that replaces all that the follower has. Proposals follow the last.
    Snapshot {
        piece: Bytes,
        last: bool,
    },
    Propose {
        zxid: Zxid,
        body: Bytes,
    },
    /// The follower's log is durable through here.
    Ack(Zxid),
    /// The leader's history has been sent.
    NewLeader,
    /// That history is durable, and so is the epoch as the follower's current one.
    Synced,
    Commit(Zxid),
    /// The follower may serve clients.
    UpToDate,
    /// A follower that had lost its data may vote again.
    Restored,
    /// A transaction for the leader to propose.
    Forward(Bytes),
    /// Sent both ways each half tick; a follower's names the sessions that it has heard from.
    Heartbeat(Vec<SessionId>),
    /// The caller's first message on any connection. It never reaches Zab, nor does its answer.
    Hello(Card),
    /// `kinship` is what the sender can tell from the caller's card.
    Welcome {
        card: Card,
        kinship: Kinship,
    },
}

impl Message {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Ask { .. } => "ask",
            Self::Status(_) => "status",
            Self::Join { .. } => "join",
            Self::NewEpoch { .. } => "new-epoch",
            Self::Promised { .. } => "promised",
            Self::Diff { .. } => "diff",
            Self::Snapshot { .. } => "snapshot",
            Self::Propose { .. } => "propose",
            Self::Ack(_) => "ack",
            Self::NewLeader => "new-leader",
            Self::Synced => "synced",
            Self::Commit(_) => "commit",
            Self::UpToDate => "up-to-date",
            Self::Restored => "restored",
            Self::Forward(_) => "forward",
            Self::Heartbeat(_) => "heartbeat",
            Self::Hello(_) => "hello",
            Self::Welcome { .. } => "welcome",
        }
    }

    /// What a report shows beside the name, with zxids in hex as ZooKeeper logs them.
    pub(crate) fn summary(&self) -> String {
        let held = |it: &Credentials| format!("epoch {}, last zxid {:#x}", it.current, it.last);
        match self {
            Self::Status(it) => format!("{:?}, {}", it.stance, held(&it.credentials)),
            Self::Join { credentials, .. } => held(credentials),
            Self::NewEpoch { epoch, .. } => format!("epoch {epoch}"),
            Self::Promised { last } => format!("last zxid {last:#x}"),
            Self::Diff { after, through } => format!("after zxid {after:#x}, through {through:#x}"),
            Self::Propose { zxid, .. } | Self::Ack(zxid) | Self::Commit(zxid) => {
                format!("zxid {zxid:#x}")
            }
            Self::Snapshot { piece: bytes, .. } | Self::Forward(bytes) => {
                format!("{} bytes", bytes.len())
            }
            _ => String::new(),
        }
    }
}
