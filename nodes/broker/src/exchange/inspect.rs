//! What an operator may see and change.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use serde::Serialize;

use super::Exchange;
use super::state::{Body, Counts, Slot};
use crate::delivery::Verdict;
use crate::ledger::Ledger;
use crate::record::{Location, Record};
use crate::refusal::Refusal;

/// A queue, or one subscription to a topic.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Summary {
    pub(crate) name: Rc<str>,
    pub(crate) topic: Option<Rc<str>>,
    /// Not yet acknowledged, the `in_flight` ones included.
    pub(crate) pending: usize,
    pub(crate) in_flight: usize,
    pub(crate) consumers: usize,
    #[serde(flatten)]
    pub(crate) counts: Counts,
}

#[derive(Debug, Serialize)]
pub(crate) struct TopicSummary {
    pub(crate) name: Rc<str>,
    pub(crate) published: u64,
    pub(crate) subscriptions: usize,
}

/// Where a pending message stands.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Standing {
    pub(crate) order: u64,
    pub(crate) in_flight: bool,
    pub(crate) redeliveries: u32,
}

pub(crate) enum Content {
    InMemory(Bytes),
    At(Location),
}

impl Exchange {
    pub(crate) fn memory_used(&self) -> usize {
        self.usage.memory.used() + self.usage.dead_memory.used()
    }

    /// Messages that are with a consumer, or on their way to one, and their feeds.
    fn in_flight(&self) -> impl Iterator<Item = (&Rc<str>, &Slot)> {
        let held = (self.consumers.values()).flat_map(|it| it.held.iter().chain(&it.declined));
        let transactions = self
            .clients
            .all
            .values()
            .flat_map(|client| client.transactions.values());
        let held = held.chain(transactions.flat_map(|transaction| transaction.held()));
        let parcels = self.clients.all.values().flat_map(|client| &client.parcels);
        held.filter_map(|held| Some((held.feed.as_ref()?, &held.slot)))
            .chain(parcels.filter_map(|it| it.taken()))
    }

    pub(crate) fn summaries(&self, ledger: &Ledger) -> Vec<Summary> {
        let mut in_flight = BTreeMap::<&str, usize>::new();
        for (name, _) in self
            .in_flight()
            .filter(|(name, slot)| slot.facts(name, ledger).is_some())
        {
            *in_flight.entry(name).or_default() += 1;
        }
        let summaries = self.feeds.all.values().map(|feed| {
            let in_flight = in_flight.get(&*feed.name).copied().unwrap_or(0);
            Summary {
                name: feed.name.clone(),
                topic: feed.topic.clone(),
                pending: feed.ready.len() + in_flight,
                in_flight,
                consumers: feed.consumers.len(),
                counts: feed.counts,
            }
        });
        summaries.collect()
    }

    pub(crate) fn topic_summaries(&self) -> Vec<TopicSummary> {
        let summaries = self
            .feeds
            .published
            .iter()
            .map(|(name, &published)| TopicSummary {
                name: name.clone(),
                published,
                subscriptions: self.feeds.topics.listeners(name).count(),
            });
        summaries.collect()
    }

    /// Refuses a name that no queue or subscription has.
    pub(crate) fn check_feed(&self, name: &str) -> Result<(), Refusal> {
        match self.feeds.all.contains_key(name) {
            true => Ok(()),
            false => Err(Refusal::NoFeed(name.into())),
        }
    }

    /// The oldest pending message of a feed whose order is at least `from`.
    pub(crate) fn peek(
        &self,
        name: &str,
        from: u64,
        ledger: &Ledger,
    ) -> Option<(Standing, Content)> {
        let ready = &self.feeds.all.get(name)?.ready;
        let exists = |slot: &&Slot| slot.facts(name, ledger).is_some();
        let waiting = ready
            .range(ready.partition_point(|slot| slot.order < from)..)
            .find(exists);
        let taken = self
            .in_flight()
            .filter(|(feed, slot)| slot.order >= from && ***feed == *name);
        let taken = taken
            .map(|(_, slot)| slot)
            .filter(exists)
            .map(|slot| (slot, true));
        let (slot, in_flight) = taken
            .chain(waiting.map(|slot| (slot, false)))
            .min_by_key(|(slot, _)| slot.order)?;
        let content = match &slot.body {
            Body::Kept(kept) => Content::InMemory(kept.message.clone()),
            Body::Stored(id) => Content::At(ledger.entry(name, *id)?.location),
        };
        Some((
            Standing {
                order: slot.order,
                in_flight,
                redeliveries: slot.deliveries,
            },
            content,
        ))
    }

    /// Deletes a waiting message. One that a consumer holds is refused: it may be at work on it.
    pub(crate) fn delete(&mut self, name: &str, order: u64) -> Result<(), Refusal> {
        let feed = self.feeds.all.get_mut(name).ok_or(Refusal::NotWaiting)?;
        let at = feed
            .ready
            .binary_search_by_key(&order, |slot| slot.order)
            .map_err(|_| Refusal::NotWaiting)?;
        let (name, slot) = (
            feed.name.clone(),
            feed.ready.remove(at).expect("it was just found"),
        );
        self.dispose(&name, &slot, Verdict::Deleted);
        Ok(())
    }

    pub(crate) fn purge(&mut self, name: &str) -> Result<(), Refusal> {
        self.check_feed(name)?;
        self.units.log(Record::Purge { mailbox: name }.encode());
        Ok(())
    }
}
