//! Acknowledgements and transactions.
//!
//! A transaction is only a list in memory until it commits, and then one unit of work. So it is atomic
//! across a failover, and one that is cut short leaves nothing to clean up.

use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use caplab_env::ConnectionId;

use super::Exchange;
use super::state::{Body, Held, OVERHEAD, Slot, Transaction};
use super::steps;
use crate::address::{self, DEAD_LETTERS};
use crate::delivery::{ConsumerId, Reach, Verdict};
use crate::envelope::Tag;
use crate::probes;
use crate::record::Record;
use crate::refusal::Refusal;
use crate::reports::Report;

/// The most open transactions of one connection.
const TRANSACTION_LIMIT: usize = 1000;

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
            self.feeds.stir_for(&self.consumers[&id]);
        }
    }

    fn take_held(&mut self, id: ConsumerId, reach: Reach) -> Result<Vec<Held>, Refusal> {
        let consumer = self.consumers.get_mut(&id).ok_or(Refusal::NotHeld)?;
        let taken = consumer.take_held(reach)?;
        self.feeds.stir_for(&self.consumers[&id]);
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
        self.feeds.open_queue(DEAD_LETTERS, &mut self.consumers);
        if self.usage.dead_memory.used() < self.limits.memory_bytes {
            self.instruments.probe(&probes::DEAD_LETTER);
            let kept = self.usage.dead_memory.keep(message.clone(), 0);
            self.feeds.enqueue(DEAD_LETTERS, Body::Kept(kept), 0);
        } else if let Some(feed) = self.feeds.all.get_mut(DEAD_LETTERS) {
            feed.counts.discarded += 1;
        }
    }

    /// Ends the life of a message that has left its feed.
    pub(super) fn dispose(&mut self, mailbox: &Rc<str>, slot: &Slot, verdict: Verdict) {
        match (self.feeds.all.get_mut(mailbox), verdict) {
            (Some(feed), Verdict::Consumed) => feed.counts.dequeued += 1,
            (Some(feed), _) => feed.counts.discarded += 1,
            (None, _) => {}
        }
        let reason = steps::reason(verdict);
        steps::tell(&self.instruments, slot, |it| {
            format!("began to remove {it}, since {reason}")
        });
        let id = match (&slot.body, verdict) {
            (Body::Stored(id), _) => *id,
            (Body::Kept(kept), Verdict::Rejected) => return self.keep_dead_letter(&kept.message),
            (Body::Kept(_), _) => return,
        };
        (self.instruments).state(|| Report::Discarded(mailbox.clone(), id, verdict));
        if matches!(verdict, Verdict::Rejected | Verdict::Expired) && **mailbox != *DEAD_LETTERS {
            self.instruments.probe(&probes::DEAD_LETTER);
            return self.units.log(Record::DeadLetter { mailbox, id }.encode());
        }
        self.units.log_removal(mailbox, id);
    }

    /// Returns a message that was taken out of a feed.
    pub(super) fn give_back(&mut self, name: &str, mut slot: Slot) {
        steps::tell(&self.instruments, &slot, |it| {
            format!("took {it} back from a consumer, and returned it to {name}")
        });
        if self.instruments.planted(&probes::REQUEUE_AT_BACK) {
            slot.order = self.feeds.next_order();
        }
        if name.starts_with(address::Kind::Queue.prefix()) {
            self.feeds.open_queue(name, &mut self.consumers);
        }
        self.feeds.put_back(name, slot);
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
        let transactions = &mut self.clients.get(client).transactions;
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
        let room = limit - self.clients.get(client).transaction_bytes;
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
        self.clients.get(client).transaction_bytes += weight;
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
        self.clients
            .get(client)
            .transactions
            .get_mut(name)
            .ok_or_else(|| Refusal::NoTransaction(name.into()))
    }

    fn end_transaction(
        &mut self,
        client: ConnectionId,
        name: &str,
    ) -> Result<Transaction, Refusal> {
        let client = self.clients.get(client);
        let transaction = client
            .transactions
            .remove(name)
            .ok_or_else(|| Refusal::NoTransaction(name.into()))?;
        client.transaction_bytes -= transaction.bytes;
        Ok(transaction)
    }
}
