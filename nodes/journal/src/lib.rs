//! A checksummed, segmented, group-committed log, and the small files that go with it.
//!
//! A [`Journal`] holds records with dense indexes from 1. Its methods only queue work, in order;
//! the owner's driver polls it, and learns from [`LogState::durable`] what it may acknowledge.
//! Whatever is appended while one write is in flight shares the next write and its sync. A state
//! machine that does no I/O holds only the [`LogState`], and its driver the [`LogFiles`].
//!
//! Segment files are only ever appended to. Every other change (a new segment, a cut tail, a
//! dropped head, a reset) is one atomic replacement of the manifest, which lists the segments and
//! the index at which each takes over from the one before.
//!
//! Recovery tells two things apart. A *torn tail* was never synced, so nobody was told of it, and
//! it is cut. [`Damage`] is a change to synced data; the caller must then stop relying on having
//! what it once acknowledged. Each sector says how much of its file was synced when it was
//! written, which settles the question for all but the last writes. For those, each group of
//! sectors carries a parity sector: one bad sector is mended whichever it was, and more than one
//! is a torn write. So the one blind spot is damage to two sectors of a group that no later write
//! has vouched for. A tail that was cut off leaves no sector to tell of it, so the last segment is
//! padded with zeros, and the loss of those is damage too.
//!
//! A journal keeps one file open. It opens one more for a change, and one more for reads.
//!
//! The journal does not replicate, compact or repair itself.

mod directory;
mod error;
pub mod files;
mod group;
pub mod identity;
mod instruments;
mod journal;
mod kept;
mod manifest;
mod padding;
mod reader;
mod recovery;
pub mod salvage;
mod scanner;
mod state;
mod writer;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use error::{Damage, Error};
pub use files::claim_directory;
pub use instruments::{BUGS, PROBES};
pub use journal::{Journal, LogFiles};
pub use kept::KeptLog;
pub use recovery::{Recovery, inspect};
pub use state::{Event, LogState, Ticket};

/// One entry of a journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The owner's own number, such as an epoch, kept beside the body to spare it a copy.
    pub tag: u64,
    /// The content, under 2 GiB.
    pub body: Bytes,
}

impl Record {
    /// A record with these fields.
    pub fn new(tag: u64, body: impl Into<Bytes>) -> Self {
        let body = body.into();
        Self { tag, body }
    }

    /// What the record counts for against limits in bytes: its body and its header.
    #[inline]
    pub fn size(&self) -> usize {
        group::RECORD_HEADER + self.body.len()
    }
}

/// A journal's settings. They may differ from one run to the next.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// A segment this long is followed by a new one. Each write takes at least 1 KiB.
    pub segment_bytes: u64,
    /// Reading one record reads its whole group, so a long write is split into groups of this size.
    pub group_bytes: usize,
    /// How much of the newest written records stays in memory. Unwritten ones always do.
    pub cache_bytes: usize,
    /// Whether each write is synced. If not, barriers, saves and new segments sync, and so does a
    /// write each time that a segment has grown fourfold.
    pub sync: bool,
    /// Without [`sync`](Self::sync), whether only barriers and opening sync, so that appends go at
    /// the speed of memory. A power loss then often shows as damage, and a drop can outlast the
    /// appends before it.
    pub lazy: bool,
}

impl Options {
    pub(crate) fn is_lazy(&self) -> bool {
        self.lazy && !self.sync
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 32 << 20,
            group_bytes: 32 << 10,
            cache_bytes: 4 << 20,
            sync: true,
            lazy: false,
        }
    }
}
