//! A feed is a line of messages waiting for consumers: a queue, or one subscription to a topic.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::{ConsumerId, Exchange};
use crate::address;
use crate::ledger::{Ledger, Mailbox};
use crate::probes::REQUEUE_AT_BACK;
use crate::record::Location;
use crate::refusal::Refusal;

/// The most queues and subscriptions that are in use at once.
const FEED_LIMIT: usize = 100_000;
/// What a message or request is taken to cost beyond its bytes, so that empty ones are bounded too.
pub(super) const OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Feed {
    pub(super) name: Rc<str>,
    /// What it subscribes to. A queue has none, unless it is that of a virtual topic.
    pub(super) topic: Option<Rc<str>>,
    /// The ledger has a mailbox of this name, or gets one with the first persistent message.
    pub(super) stored: bool,
    /// Sorted by `order`.
    pub(super) ready: VecDeque<Slot>,
    /// By falling priority, and then in the order of their turns.
    pub(super) consumers: Vec<ConsumerId>,
    pub(super) browsers: Vec<ConsumerId>,
    pub(super) pending_limit: Option<usize>,
    /// Its one subscriber does not want what its own connection sends.
    pub(super) ignores: Option<caplab_env::ConnectionId>,
    pub(super) stirred: bool,
    /// Spares the periodic scan of a backlog in which nothing expires.
    pub(super) may_expire: bool,
    pub(super) counts: Counts,
}

/// Counted since this broker became master.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub(crate) struct Counts {
    pub(crate) enqueued: u64,
    pub(crate) dequeued: u64,
    /// Expired, rejected, deleted, or dropped at the pending limit.
    pub(crate) discarded: u64,
}

#[derive(Clone)]
pub(super) struct Slot {
    pub(super) order: u64,
    pub(super) deliveries: u32,
    pub(super) body: Body,
}

#[derive(Clone)]
pub(super) enum Body {
    /// The id of an entry in the ledger.
    Stored(Location),
    Kept(Rc<Kept>),
}

/// A message that exists only in memory. Subscribers share it, and it is counted until the last lets go.
pub(super) struct Kept {
    pub(super) message: Bytes,
    pub(super) expires: u64,
    charged: Cell<usize>,
    memory: Memory,
}

impl Kept {
    /// Counts `bytes` against the memory limit for as long as the message lives.
    pub(super) fn charge(&self, bytes: usize) {
        self.charged.update(|charged| charged + bytes);
        self.memory.0.update(|used| used + bytes);
    }
}

#[derive(Clone, Default)]
pub(super) struct Memory(Rc<Cell<usize>>);

impl Memory {
    pub(super) fn used(&self) -> usize {
        self.0.get()
    }

    pub(super) fn keep(&self, message: Bytes, expires: u64) -> Rc<Kept> {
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
pub(super) struct Facts {
    pub(super) size: usize,
    expires: u64,
    pub(super) location: Option<Location>,
}

impl Facts {
    pub(super) fn expired(self, wall_millis: u64) -> bool {
        self.expires != 0 && self.expires < wall_millis
    }
}

impl Slot {
    /// Its id in the ledger, if it is stored.
    pub(super) fn id(&self) -> Option<Location> {
        match self.body {
            Body::Stored(id) => Some(id),
            Body::Kept(_) => None,
        }
    }

    /// `None` if the message was purged while a consumer held it.
    pub(super) fn facts(&self, feed: &str, ledger: &Ledger) -> Option<Facts> {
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

impl Feed {
    fn is_idle(&self) -> bool {
        let unused = self.ready.is_empty() && self.consumers.is_empty() && self.browsers.is_empty();
        unused && self.stored && self.topic.is_none()
    }
}

impl Exchange {
    pub(super) fn restore_feed(&mut self, name: &Rc<str>, mailbox: &Mailbox) {
        let ready = (mailbox.entries.iter())
            .map(|entry| Slot {
                order: self.next_number(),
                deliveries: 0,
                body: Body::Stored(entry.id),
            })
            .collect();
        self.add_feed(
            name,
            Feed {
                topic: mailbox.topic.clone(),
                stored: true,
                ready,
                may_expire: true,
                ..Feed::default()
            },
        );
    }

    pub(super) fn add_feed(&mut self, name: &Rc<str>, feed: Feed) {
        if let Some(topic) = &feed.topic {
            self.topics.add(topic, name.clone());
        }
        self.feeds.insert(
            name.clone(),
            Feed {
                name: name.clone(),
                ..feed
            },
        );
    }

    pub(super) fn remove_feed(&mut self, name: &str) {
        if let Some((
            name,
            Feed {
                topic: Some(topic), ..
            },
        )) = self.feeds.remove_entry(name)
        {
            self.topics.remove(&topic, &name);
        }
    }

    /// Makes sure that one more feed fits, by forgetting queues that nobody uses.
    pub(super) fn reserve_feed(&mut self) -> Result<(), Refusal> {
        if self.feeds.len() >= FEED_LIMIT {
            self.feeds.retain(|_, feed| !feed.is_idle());
        }
        if self.feeds.len() >= FEED_LIMIT {
            return Err(Refusal::Limit {
                what: "queues and subscriptions",
                limit: FEED_LIMIT,
            });
        }
        Ok(())
    }

    /// Creates the queue `name` unless it exists.
    pub(super) fn open_queue(&mut self, name: &str) {
        if self.feeds.contains_key(name) {
            return;
        }
        let name: Rc<str> = name.into();
        let stored = name.starts_with(address::Kind::Queue.prefix());
        self.add_feed(
            &name,
            Feed {
                stored,
                ..Feed::default()
            },
        );
        let takers = self
            .roaming
            .iter()
            .filter(|(pattern, _)| address::takes_from(pattern, &name));
        for id in takers.map(|(_, id)| *id).collect::<Vec<_>>() {
            self.line_up(&name, id);
            self.consumers
                .get_mut(&id)
                .expect("a roaming consumer exists")
                .feeds
                .push(name.clone());
        }
    }

    pub(super) fn enqueue(&mut self, name: &str, body: Body, expires: u64) {
        let slot = Slot {
            order: self.next_number(),
            deliveries: 0,
            body,
        };
        if let Some(feed) = self.feeds.get_mut(name) {
            feed.ready.push_back(slot);
            feed.counts.enqueued += 1;
            feed.may_expire |= expires != 0;
            self.stir(name);
        }
    }

    /// Puts a message back in its old place, ahead of all that came later.
    pub(super) fn give_back(&mut self, name: &str, mut slot: Slot) {
        if self.instruments.planted(&REQUEUE_AT_BACK) {
            slot.order = self.next_number();
        }
        if name.starts_with(address::Kind::Queue.prefix()) {
            self.open_queue(name);
        }
        if let Some(feed) = self.feeds.get_mut(name) {
            let at = feed.ready.partition_point(|other| other.order < slot.order);
            feed.ready.insert(at, slot);
            feed.may_expire = true;
            self.stir(name);
        }
    }

    pub(super) fn stir(&mut self, name: &str) {
        if let Some(feed) = self.feeds.get_mut(name)
            && !std::mem::replace(&mut feed.stirred, true)
        {
            self.stirred.push(feed.name.clone());
        }
    }
}
