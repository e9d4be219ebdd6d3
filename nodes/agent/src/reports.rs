//! What a logical node shows to invariants in simulation: its events as they move, and its records.

use std::{path::Path, rc::Rc};

use caplab_journal::Record;

use crate::{Batch, EventId, spool::Entry};

/// Something that has happened to events.
#[derive(Debug)]
pub enum Report {
    /// At the logical node whose spool is in that directory.
    Node(Rc<Path>, Step),
    /// From a workload: the agent beside it has answered `OK` for the line with this number.
    Acknowledged(u64),
    /// From a workload: it has made that line durable in a file that is followed.
    Logged(u64),
}

/// What a logical node has done.
#[derive(Debug)]
pub enum Step {
    /// It has opened its spool.
    Opened,
    /// Its spool has finished a write.
    Synced,
    /// It has stopped in good order.
    Stopped,
    /// It has taken these events from its source.
    Accepted(Batch),
    /// It gives these to its sink.
    Sending(Rc<Vec<Batch>>),
    /// Its sink has taken these.
    Sent(Rc<Vec<Batch>>),
}

/// A record of a spool.
#[derive(Debug)]
pub struct Spooled {
    /// The number of its log.
    pub log: u64,
    /// Its events.
    pub batch: Option<Batch>,
    /// Whether it retires the logs with lower numbers.
    pub retires: bool,
    /// The identity of the event at its bookmark, if it has one.
    pub next: Option<EventId>,
}

impl Spooled {
    /// `None` if it is no spool's.
    pub fn decode(record: &Record) -> Option<Self> {
        let (batch, retires, bookmark) = match postcard::from_bytes(&record.body).ok()? {
            Entry::Events(batch, bookmark) => (Some(batch), false, bookmark),
            Entry::Close => (None, false, None),
            Entry::Progress(bookmark) => (None, true, bookmark),
        };
        Some(Self {
            log: record.tag,
            batch,
            retires,
            next: bookmark.map(|it| it.next),
        })
    }
}
