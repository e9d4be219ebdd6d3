//! A connection's consumers and their acknowledgements.

use super::{ADVISORIES, Key, OpenWireSession, key};
use crate::delivery::{Reach, Verdict};
use crate::envelope::Tag;
use crate::exchange::{Mode, Subscription};
use crate::openwire::commands::{self as wire, ack};
use crate::openwire::translate;
use crate::refusal::Refusal;
use crate::session::Turn;

fn tag(id: &wire::MessageId<'_>) -> Result<Tag, Refusal> {
    Ok(Tag::of(&translate::producer_name(id)?, id.sequence))
}

impl OpenWireSession {
    pub(super) fn subscribe(
        &mut self,
        info: &wire::ConsumerInfo<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let key = key(info.consumer.as_ref())?;
        if self.by_key.contains_key(&key) {
            return Ok(());
        }
        if info
            .destination
            .as_ref()
            .is_some_and(|it| it.name.as_deref() == Some(ADVISORIES))
        {
            if self.advisory_consumer.replace(key).is_none() {
                turn.exchange.watch_temporaries(turn.client);
            }
            return Ok(());
        }
        let mode = match &info.subscription {
            Some(name) => Mode::Durable(name),
            None if info.browser => Mode::Browse,
            None if info.exclusive => Mode::Exclusive,
            None => Mode::Plain,
        };
        let request = Subscription {
            destination: &translate::address(info.destination.as_ref())?,
            mode,
            prefetch: Some(info.prefetch.max(0) as usize),
            pending_limit: info.pending_limit,
            priority: info.priority,
            auto_acknowledge: false,
            no_local: info.no_local,
            retroactive: info.retroactive,
            selector: info.selector.as_deref(),
        };
        let consumer = turn.exchange.subscribe(turn.client, request)?;
        self.by_key.insert(key, consumer);
        self.keys.insert(consumer, key);
        Ok(())
    }

    pub(super) fn acknowledge(
        &mut self,
        ack: &wire::MessageAck<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let key = key(ack.consumer.as_ref())?;
        let consumer = self.by_key.get(&key).copied();
        let last = tag(ack
            .last
            .as_ref()
            .ok_or(Refusal::MissingHeader("last message id"))?)?;
        let run = Reach::Run {
            first: ack.first.as_ref().map(tag).transpose()?,
            last,
            count: ack.count as usize,
        };
        let (reach, verdict) = match (ack.kind, consumer) {
            (ack::STANDARD, _) => (run, Verdict::Consumed),
            (ack::INDIVIDUAL, _) => (Reach::Only(last), Verdict::Consumed),
            (ack::POISON, _) => (run, Verdict::Rejected),
            (ack::EXPIRED, _) => (run, Verdict::Expired),
            (ack::DELIVERED, Some(consumer)) => {
                turn.exchange.received(consumer, last);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let outcome = self.within(
            ack.transaction.as_ref(),
            key.0,
            turn,
            |transaction, turn| {
                turn.exchange.settle(
                    turn.client,
                    consumer.ok_or(Refusal::NotHeld)?,
                    reach,
                    verdict,
                    transaction,
                )
            },
        );
        // What a refused range did cover stays held, and must not choke the prefetch.
        if let (Err(_), Some(consumer)) = (&outcome, consumer) {
            turn.exchange.received(consumer, last);
        }
        match outcome {
            // It was meant for the last master. The messages come again, and a transaction is doomed.
            Err(Refusal::NotHeld)
                if !ack.head.wants_response || self.advisory_consumer == Some(key) =>
            {
                Ok(())
            }
            other => other,
        }
    }

    pub(super) fn close_consumers(
        &mut self,
        chosen: impl Fn(Key) -> bool,
        seen_through: u64,
        turn: &mut Turn<'_>,
    ) {
        self.advisory_consumer.take_if(|key| chosen(*key));
        for (_, consumer) in self.by_key.extract_if(.., |key, _| chosen(*key)) {
            self.keys.remove(&consumer);
            turn.exchange.unsubscribe(consumer, seen_through);
        }
    }
}
