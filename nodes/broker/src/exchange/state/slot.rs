//! A message as the exchange holds it: by its id in the ledger, or whole if it is not stored.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use crate::ledger::Ledger;
use crate::record::Location;

/// What a message or request is taken to cost beyond its bytes, so that empty ones are bounded too.
pub(crate) const OVERHEAD: usize = 128;

#[derive(Clone)]
pub(crate) struct Slot {
    pub(crate) order: u64,
    pub(crate) deliveries: u32,
    pub(crate) body: Body,
}

#[derive(Clone)]
pub(crate) enum Body {
    /// The id of an entry in the ledger.
    Stored(Location),
    Kept(Rc<Kept>),
}

/// A message that exists only in memory. Subscribers share it, and it is counted until the last lets go.
pub(crate) struct Kept {
    pub(crate) message: Bytes,
    pub(crate) expires: u64,
    charged: Cell<usize>,
    memory: Memory,
}

impl Kept {
    /// Counts `bytes` against the memory limit for as long as the message lives.
    pub(crate) fn charge(&self, bytes: usize) {
        self.charged.update(|charged| charged + bytes);
        self.memory.0.update(|used| used + bytes);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Memory(Rc<Cell<usize>>);

impl Memory {
    pub(crate) fn used(&self) -> usize {
        self.0.get()
    }

    pub(crate) fn keep(&self, message: Bytes, expires: u64) -> Rc<Kept> {
        let kept = Kept {
            message,
            expires,
            charged: Cell::new(0),
            memory: self.clone(),
        };
        kept.charge(kept.message.len() + OVERHEAD);
        Rc::new(kept)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.memory.0.update(|used| used - self.charged.get());
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) size: usize,
    expires: u64,
    pub(crate) location: Option<Location>,
}

impl Facts {
    pub(crate) fn expired(self, wall_millis: u64) -> bool {
        self.expires != 0 && self.expires < wall_millis
    }
}

impl Slot {
    /// Its id in the ledger, if it is stored.
    pub(crate) fn id(&self) -> Option<Location> {
        match self.body {
            Body::Stored(id) => Some(id),
            Body::Kept(_) => None,
        }
    }

    /// `None` if the message was purged while a consumer held it.
    pub(crate) fn facts(&self, feed: &str, ledger: &Ledger) -> Option<Facts> {
        Some(match &self.body {
            Body::Kept(kept) => Facts {
                size: kept.message.len(),
                expires: kept.expires,
                location: None,
            },
            Body::Stored(id) => {
                let entry = ledger.entry(feed, *id)?;
                Facts {
                    size: entry.size as usize,
                    expires: entry.expires,
                    location: Some(entry.location),
                }
            }
        })
    }
}
