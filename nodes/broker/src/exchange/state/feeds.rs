//! A feed is a line of messages waiting for consumers: a queue, or one subscription to a topic.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::consumers::{Consumer, Consumers};
use super::slot::{Body, Slot};
use crate::address::{self, Routes};
use crate::delivery::ConsumerId;
use crate::ledger::Mailbox;
use crate::refusal::Refusal;

/// The most queues and subscriptions that are in use at once.
const FEED_LIMIT: usize = 100_000;

#[derive(Default)]
pub(crate) struct Feed {
    pub(crate) name: Rc<str>,
    /// What it subscribes to. A queue has none, unless it is that of a virtual topic.
    pub(crate) topic: Option<Rc<str>>,
    /// The ledger has a mailbox of this name, or gets one with the first persistent message.
    pub(crate) stored: bool,
    /// Sorted by `order`.
    pub(crate) ready: VecDeque<Slot>,
    /// By falling priority, and then in the order of their turns.
    pub(crate) consumers: Vec<ConsumerId>,
    pub(crate) browsers: Vec<ConsumerId>,
    pub(crate) pending_limit: Option<usize>,
    /// Its one subscriber does not want what its own connection sends.
    pub(crate) ignores: Option<caplab_env::ConnectionId>,
    pub(crate) stirred: bool,
    /// Spares the periodic scan of a backlog in which nothing expires.
    pub(crate) may_expire: bool,
    pub(crate) counts: Counts,
}

/// Counted since this broker became master.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub(crate) struct Counts {
    pub(crate) enqueued: u64,
    pub(crate) dequeued: u64,
    /// Expired, rejected, deleted, or dropped at the pending limit.
    pub(crate) discarded: u64,
}

impl Feed {
    fn is_idle(&self) -> bool {
        let unused = self.ready.is_empty() && self.consumers.is_empty() && self.browsers.is_empty();
        unused && self.stored && self.topic.is_none()
    }
}

/// Publications are counted for this many topics.
const COUNTED_TOPICS: usize = 1000;

#[derive(Default)]
pub(crate) struct Feeds {
    pub(crate) all: BTreeMap<Rc<str>, Feed>,
    /// Those that subscribe to topics.
    pub(crate) topics: Routes<Rc<str>>,
    /// How many messages each topic has had.
    pub(crate) published: BTreeMap<Rc<str>, u64>,
    stirred: Vec<Rc<str>>,
    /// The order of the latest message, in any feed.
    pub(crate) last_order: u64,
}

impl Feeds {
    pub(crate) fn next_order(&mut self) -> u64 {
        self.last_order += 1;
        self.last_order
    }

    pub(crate) fn restore(&mut self, name: &Rc<str>, mailbox: &Mailbox) {
        let ready = (mailbox.entries.iter())
            .map(|entry| Slot {
                order: self.next_order(),
                deliveries: 0,
                body: Body::Stored(entry.id),
            })
            .collect();
        self.add(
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

    pub(crate) fn add(&mut self, name: &Rc<str>, feed: Feed) {
        if let Some(topic) = &feed.topic {
            self.topics.add(topic, name.clone());
        }
        self.all.insert(
            name.clone(),
            Feed {
                name: name.clone(),
                ..feed
            },
        );
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Some((
            name,
            Feed {
                topic: Some(topic), ..
            },
        )) = self.all.remove_entry(name)
        {
            self.topics.remove(&topic, &name);
        }
    }

    /// Makes sure that one more feed fits, by forgetting queues that nobody uses.
    pub(crate) fn reserve(&mut self) -> Result<(), Refusal> {
        if self.all.len() >= FEED_LIMIT {
            self.all.retain(|_, feed| !feed.is_idle());
        }
        if self.all.len() >= FEED_LIMIT {
            return Err(Refusal::Limit {
                what: "queues and subscriptions",
                limit: FEED_LIMIT,
            });
        }
        Ok(())
    }

    /// Creates the queue `name` unless it exists.
    pub(crate) fn open_queue(&mut self, name: &str, consumers: &mut Consumers) {
        if self.all.contains_key(name) {
            return;
        }
        let name: Rc<str> = name.into();
        let stored = name.starts_with(address::Kind::Queue.prefix());
        self.add(
            &name,
            Feed {
                stored,
                ..Feed::default()
            },
        );
        let takers = consumers
            .roaming
            .iter()
            .filter(|(pattern, _)| address::takes_from(pattern, &name));
        for id in takers.map(|(_, id)| *id).collect::<Vec<_>>() {
            self.line_up(&name, id, consumers);
            consumers
                .get_mut(&id)
                .expect("a roaming consumer exists")
                .feeds
                .push(name.clone());
        }
    }

    pub(crate) fn enqueue(&mut self, name: &str, body: Body, expires: u64) {
        let slot = Slot {
            order: self.next_order(),
            deliveries: 0,
            body,
        };
        if let Some(feed) = self.all.get_mut(name) {
            feed.ready.push_back(slot);
            feed.counts.enqueued += 1;
            feed.may_expire |= expires != 0;
            self.stir(name);
        }
    }

    /// Notes that a feed may have something to deliver.
    pub(crate) fn stir(&mut self, name: &str) {
        if let Some(feed) = self.all.get_mut(name)
            && !std::mem::replace(&mut feed.stirred, true)
        {
            self.stirred.push(feed.name.clone());
        }
    }

    /// Puts a consumer in a feed's line, behind all of its priority or above.
    pub(crate) fn line_up(&mut self, name: &str, id: ConsumerId, consumers: &Consumers) {
        let priority = consumers[&id].priority;
        let line = &mut self.all.get_mut(name).expect("it is open").consumers;
        let at = line.partition_point(|other| consumers[other].priority >= priority);
        line.insert(at, id);
    }

    pub(crate) fn count_publication(&mut self, topic: &str) {
        if let Some(count) = self.published.get_mut(topic) {
            *count += 1;
        } else if self.published.len() < COUNTED_TOPICS {
            self.published.insert(topic.into(), 1);
        }
    }

    /// Puts a message back in its old place, ahead of all that came later.
    pub(crate) fn put_back(&mut self, name: &str, slot: Slot) {
        if let Some(feed) = self.all.get_mut(name) {
            let at = feed.ready.partition_point(|other| other.order < slot.order);
            assert!(
                feed.ready
                    .get(at)
                    .is_none_or(|other| other.order != slot.order),
                "a message waits or is held, never both"
            );
            feed.ready.insert(at, slot);
            feed.may_expire = true;
            self.stir(name);
        }
    }

    pub(crate) fn stir_for(&mut self, consumer: &Consumer) {
        consumer.feeds.iter().for_each(|name| self.stir(name));
    }

    pub(crate) fn is_stirred(&self) -> bool {
        !self.stirred.is_empty()
    }

    pub(crate) fn next_stirred(&mut self) -> Option<&Feed> {
        let name =
            std::iter::from_fn(|| self.stirred.pop()).find(|it| self.all.contains_key(it))?;
        let feed = self.all.get_mut(&name)?;
        feed.stirred = false;
        Some(feed)
    }
}
