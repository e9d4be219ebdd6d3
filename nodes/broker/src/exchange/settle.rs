//! Acknowledgements and transactions.
//!
//! A transaction is only a list in memory until it commits, and then one unit of work. So it is atomic
//! across a failover, and one that is cut short leaves nothing to clean up.

use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use caplab_env::ConnectionId;

use super::feed::{Body, OVERHEAD, Slot};
use super::{ConsumerId, Exchange};
use crate::address::{self, DEAD_LETTERS};
use crate::message::Tag;
use crate::probes;
use crate::record::{Location, Record};
use crate::refusal::Refusal;
use crate::reports::Report;

/// The most open transactions of one connection.
const TRANSACTION_LIMIT: usize = 1000;
/// The most ids in one record, which keeps it far below any record limit.
const REMOVAL_LIMIT: usize = 4096;

/// A delivery that awaits its acknowledgement.
pub(super) struct Held {
    /// `None` for a browser's copy.
    pub(super) feed: Option<Rc<str>>,
    pub(super) slot: Slot,
    pub(super) tag: Tag,
    pub(super) number: u64,
    /// It counts against the prefetch.
    pub(super) counted: bool,
}

/// Which of a consumer's deliveries an acknowledgement means.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reach {
    Only(Tag),
    /// This one and all before it.
    Through(Tag),
    /// Exactly `count` in a row. After a failover the same two ends may enclose others, which the client
    /// has not seen; the count keeps those from being consumed.
    Run {
        first: Option<Tag>,
        last: Tag,
        count: usize,
    },
}

/// Why a message leaves its mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its consumer has acknowledged it.
    Consumed,
    /// It goes to the dead-letter queue.
    Rejected,
    /// A stored message goes to the dead-letter queue; any other is dropped.
    Expired,
    /// An operator has deleted it.
    Deleted,
}

#[derive(Default)]
pub(super) struct Transaction {
    sends: Vec<Bytes>,
    settled: Vec<(ConsumerId, Held, Verdict)>,
    bytes: usize,
    /// A part was refused. The client may have sent its commit already, and must not get half.
    doomed: bool,
}

impl Transaction {
    pub(super) fn held(&self) -> impl Iterator<Item = &Held> {
        self.settled.iter().map(|(_, held, _)| held)
    }
}

/// Removals from one mailbox, gathered into one record.
#[derive(Default)]
pub(super) struct Removals {
    mailbox: Rc<str>,
    ids: Vec<Location>,
}

impl Exchange {
    pub(crate) fn settle(
        &mut self,
        client: ConnectionId,
        consumer: ConsumerId,
        reach: Reach,
        verdict: Verdict,
        transaction: Option<&str>,
    ) -> Result<(), Refusal> {
        (self.instruments).state(|| Report::acknowledged(consumer, reach));
        let Some(name) = transaction else {
            for held in self.take_held(consumer, reach)? {
                self.dispose_held(consumer, held, verdict);
            }
            return Ok(());
        };
        self.transaction(client, name)?;
        let taken = self.take_held(consumer, reach);
        let transaction = self.transaction(client, name)?;
        transaction.doomed |= taken.is_err();
        transaction
            .settled
            .extend(taken?.into_iter().map(|held| (consumer, held, verdict)));
        Ok(())
    }

    /// Whether `consumer` awaits an acknowledgement for this message.
    pub(crate) fn holds(&self, consumer: ConsumerId, tag: Tag) -> bool {
        self.consumers
            .get(&consumer)
            .is_some_and(|it| it.held.iter().any(|held| held.tag == tag))
    }

    /// Notes that the application has taken the deliveries through `tag` out of its prefetch buffer.
    pub(crate) fn received(&mut self, id: ConsumerId, tag: Tag) {
        if let Some(consumer) = self.consumers.get_mut(&id)
            && let Some(last) = consumer.held.iter().rposition(|held| held.tag == tag)
        {
            let taken = consumer
                .held
                .range_mut(..=last)
                .map(|held| usize::from(take(&mut held.counted)));
            consumer.outstanding -= taken.sum::<usize>();
            self.stir_for(id);
        }
    }

    fn take_held(&mut self, id: ConsumerId, reach: Reach) -> Result<Vec<Held>, Refusal> {
        let consumer = self.consumers.get_mut(&id).ok_or(Refusal::NotHeld)?;
        let find = |tag| {
            consumer
                .held
                .iter()
                .position(|held| held.tag == tag)
                .ok_or(Refusal::NotHeld)
        };
        let range = match reach {
            Reach::Only(tag) => find(tag).map(|at| at..=at)?,
            Reach::Through(tag) => 0..=find(tag)?,
            // Two dead letters of one publication share a tag, so the end is found by counting.
            Reach::Run { first, last, count } => {
                let start = first.map_or(Ok(0), find)?;
                let end = count.checked_sub(1).and_then(|it| it.checked_add(start));
                let ends_well =
                    |end: &usize| consumer.held.get(*end).is_some_and(|it| it.tag == last);
                start..=end.filter(ends_well).ok_or(Refusal::NotHeld)?
            }
        };
        let mut taken: Vec<Held> = consumer.held.drain(range).collect();
        consumer.outstanding -= taken
            .iter_mut()
            .map(|held| usize::from(take(&mut held.counted)))
            .sum::<usize>();
        self.stir_for(id);
        Ok(taken)
    }

    fn dispose_held(&mut self, consumer: ConsumerId, held: Held, verdict: Verdict) {
        let Some(feed) = &held.feed else { return };
        if verdict != Verdict::Rejected || **feed != *DEAD_LETTERS {
            return self.dispose(feed, &held.slot, verdict);
        }
        match self.consumers.get_mut(&consumer) {
            Some(consumer) => consumer.declined.push(held),
            None => self.return_held(held, u64::MAX),
        }
    }

    /// Makes a dead letter of a message that is only in memory, if there is room.
    fn keep_dead_letter(&mut self, message: &Bytes) {
        self.open_queue(DEAD_LETTERS);
        if self.dead_memory.used() < self.limits.memory_bytes {
            self.instruments.probe(&probes::DEAD_LETTER);
            let kept = self.dead_memory.keep(message.clone(), 0);
            self.enqueue(DEAD_LETTERS, Body::Kept(kept), 0);
        } else if let Some(feed) = self.feeds.get_mut(DEAD_LETTERS) {
            feed.counts.discarded += 1;
        }
    }

    /// Ends the life of a message that has left its feed.
    pub(super) fn dispose(&mut self, mailbox: &Rc<str>, slot: &Slot, verdict: Verdict) {
        match (self.feeds.get_mut(mailbox), verdict) {
            (Some(feed), Verdict::Consumed) => feed.counts.dequeued += 1,
            (Some(feed), _) => feed.counts.discarded += 1,
            (None, _) => {}
        }
        let id = match (&slot.body, verdict) {
            (Body::Stored(id), _) => *id,
            (Body::Kept(kept), Verdict::Rejected) => return self.keep_dead_letter(&kept.message),
            (Body::Kept(_), _) => return,
        };
        (self.instruments).state(|| Report::Discarded(mailbox.clone(), id, verdict));
        if matches!(verdict, Verdict::Rejected | Verdict::Expired) && **mailbox != *DEAD_LETTERS {
            self.instruments.probe(&probes::DEAD_LETTER);
            return self.log(Record::DeadLetter { mailbox, id }.encode());
        }
        if self.removals.mailbox != *mailbox || self.removals.ids.len() == REMOVAL_LIMIT {
            self.log_removals();
            self.removals.mailbox = mailbox.clone();
        }
        self.removals.ids.push(id);
    }

    pub(super) fn log_removals(&mut self) {
        if !self.removals.ids.is_empty() {
            let ids = take(&mut self.removals.ids);
            self.log(
                Record::Remove {
                    mailbox: &self.removals.mailbox,
                    ids,
                }
                .encode(),
            );
        }
    }

    pub(super) fn return_held(
        &mut self,
        Held {
            feed,
            mut slot,
            number,
            ..
        }: Held,
        seen_through: u64,
    ) {
        if let Some(feed) = feed {
            slot.deliveries = slot
                .deliveries
                .saturating_add(u32::from(number <= seen_through));
            self.give_back(&feed, slot);
        }
    }

    pub(crate) fn begin(&mut self, client: ConnectionId, name: &str) -> Result<(), Refusal> {
        address::check_name("bytes in a transaction's name", name)?;
        let transactions = &mut self.client(client).transactions;
        if transactions.contains_key(name) {
            return Err(Refusal::DuplicateTransaction(name.into()));
        }
        if transactions.len() >= TRANSACTION_LIMIT {
            return Err(Refusal::Limit {
                what: "open transactions on one connection",
                limit: TRANSACTION_LIMIT,
            });
        }
        transactions.insert(name.into(), Transaction::default());
        Ok(())
    }

    pub(super) fn send_in_transaction(
        &mut self,
        client: ConnectionId,
        name: &str,
        message: Result<Bytes, Refusal>,
    ) -> Result<(), Refusal> {
        let limit = self.limits.transaction_bytes;
        let room = limit - self.client(client).transaction_bytes;
        let message = message.and_then(|message| match message.len() + OVERHEAD {
            weight if weight <= room => Ok((message, weight)),
            _ => Err(Refusal::Limit {
                what: "bytes in the open transactions of one connection",
                limit,
            }),
        });
        let transaction = self.transaction(client, name)?;
        transaction.doomed |= message.is_err();
        let (message, weight) = message?;
        transaction.sends.push(message);
        transaction.bytes += weight;
        self.client(client).transaction_bytes += weight;
        Ok(())
    }

    /// Makes the transaction fail at its commit, because a session refused a part of it.
    pub(crate) fn doom(&mut self, client: ConnectionId, name: &str) {
        if let Ok(transaction) = self.transaction(client, name) {
            transaction.doomed = true;
        }
    }

    pub(crate) fn commit(&mut self, client: ConnectionId, name: &str) -> Result<(), Refusal> {
        let transaction = self.end_transaction(client, name)?;
        if transaction.doomed {
            self.roll_back(transaction);
            return Err(Refusal::RolledBack);
        }
        if let Err(refusal) = transaction
            .sends
            .iter()
            .try_for_each(|message| self.check_room(message))
        {
            self.roll_back(transaction);
            return Err(refusal);
        }
        for message in transaction.sends {
            self.stage(message);
        }
        for (consumer, held, verdict) in transaction.settled {
            self.dispose_held(consumer, held, verdict);
        }
        Ok(())
    }

    pub(crate) fn abort(&mut self, client: ConnectionId, name: &str) -> Result<(), Refusal> {
        self.end_transaction(client, name)
            .map(|transaction| self.roll_back(transaction))
    }

    /// As in ActiveMQ, what the transaction acknowledged is not sent again: its consumer still holds it.
    pub(super) fn roll_back(&mut self, transaction: Transaction) {
        for (id, held, _) in transaction.settled.into_iter().rev() {
            match self.consumers.get_mut(&id) {
                Some(consumer) => {
                    let at = consumer
                        .held
                        .partition_point(|other| other.number < held.number);
                    consumer.held.insert(at, held);
                }
                None => self.return_held(held, u64::MAX),
            }
        }
    }

    fn transaction(
        &mut self,
        client: ConnectionId,
        name: &str,
    ) -> Result<&mut Transaction, Refusal> {
        self.client(client)
            .transactions
            .get_mut(name)
            .ok_or_else(|| Refusal::NoTransaction(name.into()))
    }

    fn end_transaction(
        &mut self,
        client: ConnectionId,
        name: &str,
    ) -> Result<Transaction, Refusal> {
        let client = self.client(client);
        let transaction = client
            .transactions
            .remove(name)
            .ok_or_else(|| Refusal::NoTransaction(name.into()))?;
        client.transaction_bytes -= transaction.bytes;
        Ok(transaction)
    }
}
