//! The replicated state: which persistent messages wait in which mailbox, and where their bodies are.
//!
//! A mailbox is a queue or a durable subscription. The ledger is a pure function of the store's log, so
//! it is the same on every replica. It omits all that a failover may forget: who holds which message,
//! open transactions, and non-persistent messages. Those live in the master's exchange.

mod producers;
mod upgrade;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use self::producers::Producers;
use crate::address::{self, DEAD_LETTERS, Routes};
use crate::envelope::Envelope;
use crate::record::{Location, Record, RecordError};

/// With more mailboxes than this, a queue is forgotten as soon as it is empty.
const KEPT_WHEN_EMPTY: usize = 1024;

/// The serialised form is the checkpoint, and so a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    mailboxes: BTreeMap<Rc<str>, Mailbox>,
    producers: Producers,
    /// The bytes of all records ever applied: a clock by which a body's age in the journal is told.
    volume: u64,
    /// The bytes of all waiting messages.
    backlog: u64,
    #[serde(skip)]
    subscriptions: Routes<Rc<str>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mailbox {
    /// Set for a durable subscription, and for the queue of a virtual topic.
    pub(crate) topic: Option<Rc<str>>,
    /// In order of id. Removal is nearly always close to the front, where a deque is fast.
    pub(crate) entries: VecDeque<Entry>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The record that put the message in this mailbox.
    pub(crate) id: Location,
    /// The record that holds the body now.
    pub(crate) location: Location,
    /// The ledger's volume when that record was written.
    written_at: u64,
    pub(crate) expires: u64,
    pub(crate) size: u32,
}

/// What a record did, for the master to follow.
#[derive(Debug)]
pub(crate) enum Change<'a> {
    Added {
        mailbox: &'a str,
        id: Location,
        expires: u64,
    },
    /// A message was accepted; `Added` came first for each mailbox that keeps it.
    Published(Envelope<'a>),
    Duplicate,
    /// A queue was purged, or a durable subscription removed or moved to another topic.
    Emptied {
        mailbox: &'a str,
    },
}

impl Ledger {
    pub(crate) fn checkpoint(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("the ledger serialises")
    }

    pub(crate) fn restore(checkpoint: &[u8]) -> Result<Ledger, RecordError> {
        let mut ledger: Ledger = postcard::from_bytes(checkpoint)?;
        for (name, mailbox) in &ledger.mailboxes {
            if let Some(topic) = &mailbox.topic {
                ledger.subscriptions.add(topic, name.clone());
            }
        }
        Ok(ledger)
    }

    pub(crate) fn mailboxes(&self) -> impl Iterator<Item = (&Rc<str>, &Mailbox)> {
        self.mailboxes.iter()
    }

    pub(crate) fn entry(&self, mailbox: &str, id: Location) -> Option<&Entry> {
        let mailbox = self.mailboxes.get(mailbox)?;
        mailbox.entries.get(mailbox.position(id)?)
    }

    pub(crate) fn volume(&self) -> u64 {
        self.volume
    }

    pub(crate) fn backlog(&self) -> u64 {
        self.backlog
    }

    /// The oldest record that still holds a waiting message's body.
    pub(crate) fn oldest_needed(&self) -> Option<Location> {
        self.entries().map(|(_, entry)| entry.location).min()
    }

    /// Messages that keep more than `slack` bytes of journal, plus four times the backlog, from being deleted.
    pub(crate) fn stragglers(&self, slack: u64) -> impl Iterator<Item = (&Rc<str>, &Entry)> {
        let horizon = self.volume.saturating_sub(4 * self.backlog + slack);
        self.entries()
            .filter(move |(_, entry)| entry.written_at < horizon)
    }

    fn entries(&self) -> impl Iterator<Item = (&Rc<str>, &Entry)> {
        self.mailboxes()
            .flat_map(|(name, mailbox)| mailbox.entries.iter().map(move |entry| (name, entry)))
    }

    /// Applies a committed record. One that names a message or mailbox that has gone does nothing.
    pub(crate) fn apply(
        &mut self,
        location: Location,
        bytes: &[u8],
        report: &mut dyn FnMut(Change<'_>),
    ) -> Result<(), RecordError> {
        self.volume += bytes.len() as u64;
        match Record::decode(bytes)?.0 {
            Record::Publish(envelope) => self.publish(location, envelope, bytes.len(), report),
            Record::Remove { mailbox, ids } => {
                for id in ids {
                    self.take(mailbox, id);
                }
            }
            Record::DeadLetter { mailbox, id } => {
                if let Some(entry) = self.take(mailbox, id) {
                    self.add_to_queue(
                        DEAD_LETTERS,
                        Entry {
                            id: location,
                            expires: 0,
                            ..entry
                        },
                        report,
                    );
                }
            }
            Record::Subscribe { mailbox, topic } => self.subscribe(mailbox, topic, report),
            Record::Unsubscribe { mailbox } => self.discard(mailbox, report),
            Record::Purge { mailbox } => self.purge(mailbox, report),
            Record::Relocate { mailbox, id } => {
                if let Some(mailbox) = self.mailboxes.get_mut(mailbox)
                    && let Some(at) = mailbox.position(id)
                {
                    mailbox.entries[at].location = location;
                    mailbox.entries[at].written_at = self.volume;
                }
            }
            Record::Bind { queue, topic } => self.bind(queue, topic),
            Record::Upgrade => self.upgrade(),
        }
        Ok(())
    }

    fn publish(
        &mut self,
        id: Location,
        envelope: Envelope<'_>,
        size: usize,
        report: &mut dyn FnMut(Change<'_>),
    ) {
        if envelope.resendable
            && !self
                .producers
                .admit(envelope.producer, envelope.sequence, id)
        {
            return report(Change::Duplicate);
        }
        let size = u32::try_from(size).expect("frames are limited far below 4 GiB");
        let entry = Entry {
            id,
            location: id,
            written_at: self.volume,
            expires: envelope.expires,
            size,
        };
        if address::split(envelope.destination).is_some_and(|(kind, _)| kind.is_topic()) {
            for name in self.subscriptions.listeners(envelope.destination) {
                self.mailboxes
                    .get_mut(name)
                    .expect("a route has its mailbox")
                    .entries
                    .push_back(entry);
                self.backlog += u64::from(size);
                report(Change::Added {
                    mailbox: name,
                    id: entry.id,
                    expires: entry.expires,
                });
            }
        } else {
            self.add_to_queue(envelope.destination, entry, report);
        }
        report(Change::Published(envelope));
    }

    fn add_to_queue(&mut self, name: &str, entry: Entry, report: &mut dyn FnMut(Change<'_>)) {
        match self.mailboxes.get_mut(name) {
            Some(mailbox) => mailbox.entries.push_back(entry),
            None => drop(self.mailboxes.insert(
                name.into(),
                Mailbox {
                    topic: None,
                    entries: [entry].into(),
                },
            )),
        }
        self.backlog += u64::from(entry.size);
        report(Change::Added {
            mailbox: name,
            id: entry.id,
            expires: entry.expires,
        });
    }

    fn take(&mut self, name: &str, id: Location) -> Option<Entry> {
        let crowded = self.mailboxes.len() > KEPT_WHEN_EMPTY;
        let mailbox = self.mailboxes.get_mut(name)?;
        let entry = mailbox.entries.remove(mailbox.position(id)?)?;
        self.backlog -= u64::from(entry.size);
        if mailbox.entries.is_empty() {
            mailbox.entries.shrink_to(1024);
            if crowded && mailbox.topic.is_none() {
                self.mailboxes.remove(name);
            }
        }
        Some(entry)
    }

    fn subscribe(&mut self, name: &str, topic: &str, report: &mut dyn FnMut(Change<'_>)) {
        if self
            .mailboxes
            .get(name)
            .is_some_and(|mailbox| mailbox.topic.as_deref() == Some(topic))
        {
            return;
        }
        self.discard(name, report);
        let (name, topic): (Rc<str>, Rc<str>) = (name.into(), topic.into());
        self.subscriptions.add(&topic, name.clone());
        self.mailboxes.insert(
            name,
            Mailbox {
                topic: Some(topic),
                entries: VecDeque::new(),
            },
        );
    }

    fn bind(&mut self, queue: &str, topic: &str) {
        let mailbox = self.mailboxes.entry(queue.into()).or_default();
        if mailbox.topic.is_none() {
            let topic = mailbox.topic.insert(topic.into());
            self.subscriptions.add(topic, queue.into());
        }
    }

    fn purge(&mut self, name: &str, report: &mut dyn FnMut(Change<'_>)) {
        if let Some(mailbox) = self.mailboxes.get_mut(name) {
            let entries = std::mem::take(&mut mailbox.entries);
            self.backlog -= entries
                .iter()
                .map(|entry| u64::from(entry.size))
                .sum::<u64>();
        }
        report(Change::Emptied { mailbox: name });
    }

    fn discard(&mut self, name: &str, report: &mut dyn FnMut(Change<'_>)) {
        if !self.mailboxes.contains_key(name) {
            return;
        }
        self.purge(name, report);
        if let Some((
            name,
            Mailbox {
                topic: Some(topic), ..
            },
        )) = self.mailboxes.remove_entry(name)
        {
            self.subscriptions.remove(&topic, &name);
        }
    }
}

impl Mailbox {
    fn position(&self, id: Location) -> Option<usize> {
        if self.entries.front()?.id == id {
            return Some(0);
        }
        if self.entries.back()?.id == id {
            return Some(self.entries.len() - 1);
        }
        self.entries
            .binary_search_by_key(&id, |entry| entry.id)
            .ok()
    }
}
