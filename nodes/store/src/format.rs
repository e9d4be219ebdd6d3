//! What a replica stores: its vote, its checkpoint, and the tags of its records.
//!
//! The structures here are stored in postcard, so no field or variant can be added or moved
//! within a format version.

use bytes::Bytes;
use caplab_journal::{Record, files::Stored};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::lineage::Lineage;

pub(crate) const VOTE: &str = "vote";
pub(crate) const CHECKPOINT: &str = "checkpoint";
/// One holds the log. The other takes a new copy, and is empty otherwise.
pub(crate) const SLOTS: [&str; 2] = ["journal-a", "journal-b"];

/// How far a replica's log can be trusted to hold all that the replica ever acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// The directory is new, and the coordinator has yet to say whether it replaces another.
    New,
    /// It can be trusted.
    Voter,
    /// The directory replaces one that had a vote.
    Wiped,
    /// Synced data has changed.
    Damaged,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Vote {
    /// Drawn when the directory was made, to tell it from an earlier one in its place.
    pub(crate) incarnation: u64,
    pub(crate) standing: Standing,
    /// Masters of earlier epochs are refused.
    pub(crate) epoch: u64,
    /// The claim that `epoch` was promised to.
    pub(crate) claim: u64,
}

/// What precedes the application's state in a checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Whether the log is in the second of the [`SLOTS`].
    pub(crate) second_slot: bool,
    /// The last record that the state reflects.
    pub(crate) index: u64,
    /// The hash of all records through `index`.
    pub(crate) digest: u64,
    /// The first record that the log must have.
    pub(crate) needed: u64,
    pub(crate) lineage: Lineage,
}

impl Checkpoint {
    /// Works in the state's own buffer, since a backlog makes that tens of megabytes long.
    pub(crate) fn encode(&self, mut state: Vec<u8>) -> Bytes {
        let header = postcard::to_stdvec(self).expect("a checkpoint serialises");
        state.reserve_exact(header.len());
        state.splice(..0, header);
        state.into()
    }
}

/// A value, and the bytes after it.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &Bytes) -> Option<(T, Bytes)> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    Some((value, bytes.slice_ref(rest)))
}

impl Vote {
    pub(crate) fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a vote serialises").into()
    }
}

pub(crate) fn parse<T: DeserializeOwned>(file: &Stored) -> Option<(T, Bytes)> {
    match file {
        Stored::Intact(bytes) => decode(bytes),
        Stored::Missing | Stored::Damaged => None,
    }
}

/// What a record is. Its tag holds this in two bits, under the epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The application's, and the last of its unit.
    Closing = 0,
    /// The application's, with more of its unit to come.
    Continued = 1,
    /// A master's first record, which is empty.
    Accession = 2,
}

impl Kind {
    pub(crate) fn record(self, epoch: u64, body: Bytes) -> Record {
        Record::new(epoch << 2 | self as u64, body)
    }

    pub(crate) fn of(tag: u64) -> Self {
        match tag & 3 {
            0 => Self::Closing,
            1 => Self::Continued,
            _ => Self::Accession,
        }
    }
}

/// The epoch of the master that wrote the record with this `tag`.
pub(crate) fn epoch_of(tag: u64) -> u64 {
    tag >> 2
}
