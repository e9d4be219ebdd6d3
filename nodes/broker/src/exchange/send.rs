//! A request's way through the store, and flow control.
//!
//! Each request builds one unit of work. Its records go to the store together; its non-persistent
//! messages and its receipt wait until those records, and the client's earlier ones, have committed.
//!
//! When memory or the store is over its limit, the broker accepts a message but withholds the receipt. That
//! blocks a synchronous sender, while acknowledgements on the same connection still get through. If a
//! producer keeps sending, the broker stops reading from it after one window of bytes. Each new connection
//! gets a new window, so at twice the limit messages are refused.

use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use caplab_env::ConnectionId;

use super::Exchange;
use super::state::{Body, Kept, Request, Shortage, Slot, Step};
use crate::address::{self, Kind};
use crate::delivery::{Answer, Output};
use crate::envelope::Envelope;
use crate::ledger::{Change, Ledger};
use crate::message::Message;
use crate::probes;
use crate::record::{Location, Record, RecordError};
use crate::refusal::Refusal;
use crate::reports::{Entry, Report};

/// Under a smaller limit, a few waiting producers would already make an overrun.
const LEAST_OVERRUN: u64 = 1 << 20;

impl Exchange {
    pub(crate) fn send(
        &mut self,
        client: ConnectionId,
        message: &Message<'_>,
        transaction: Option<&str>,
    ) -> Result<(), Refusal> {
        let checked = self.check_message(message);
        let Some(transaction) = transaction else {
            let message = checked.map(|()| message.encode())?;
            return self.check_room(&message).map(|()| self.stage(message));
        };
        self.send_in_transaction(client, transaction, checked.map(|()| message.encode()))
    }

    fn check_message(&mut self, message: &Message<'_>) -> Result<(), Refusal> {
        let destination = message.envelope.destination;
        let kind = address::check(destination)?;
        address::check_name("bytes in a producer id", message.envelope.producer)?;
        if address::is_pattern(destination) {
            return Err(Refusal::SendToPattern(destination.into()));
        }
        if kind.is_temporary() && !self.temporaries.owners.contains_key(destination) {
            return Err(Refusal::NoTemporary(destination.into()));
        }
        for (name, _) in &message.details.properties {
            if name.starts_with("AMQ_SCHEDULED_") {
                return Err(Refusal::NotOffered("scheduled delivery"));
            } else if *name == "JMSXGroupID" {
                return Err(Refusal::NotOffered("message groups"));
            }
        }
        if kind == Kind::Queue && !self.feeds.all.contains_key(destination) {
            self.feeds.reserve()?;
            self.feeds.open_queue(destination, &mut self.consumers);
        }
        Ok(())
    }

    /// Only a queue, also of a virtual topic, or a durable subscriber makes a persistent message worth storing.
    fn is_stored(&self, envelope: &Envelope<'_>) -> bool {
        envelope.persistent
            && (envelope.destination.starts_with(Kind::Queue.prefix())
                || self
                    .feeds
                    .topics
                    .listeners(envelope.destination)
                    .any(|name| self.feeds.all[name].stored))
    }

    pub(super) fn check_room(&self, message: &[u8]) -> Result<(), Refusal> {
        let stored =
            || self.is_stored(&Record::envelope(message).expect("the broker encoded it").0);
        let overrun = |used: u64, limit: u64| used / 2 > limit.max(LEAST_OVERRUN);
        let memory = self.usage.memory.used() as u64;
        if self.usage.disk_short && stored() {
            Err(Refusal::DiskFull)
        } else if overrun(self.usage.backlog, self.limits.backlog_bytes) && stored() {
            Err(Refusal::Overrun("storeUsage"))
        } else if overrun(memory, self.limits.memory_bytes as u64) && !stored() {
            Err(Refusal::Overrun("memoryUsage"))
        } else {
            Ok(())
        }
    }

    /// Adds a checked message to the unit.
    pub(super) fn stage(&mut self, message: Bytes) {
        let (envelope, _) = Record::envelope(&message).expect("the broker just encoded it");
        if envelope.destination.starts_with(Kind::Topic.prefix()) {
            self.feeds.count_publication(envelope.destination);
        }
        if self.instruments.keeps_summaries() {
            let summary = &mut self.units.current.summary;
            summary.extend((!summary.is_empty()).then_some(' '));
            summary.push_str(&crate::message::summary(&message));
        }
        self.bind_once(envelope.destination);
        let stored = self.is_stored(&envelope);
        let shortage = if stored {
            Shortage::Backlog
        } else {
            Shortage::Memory
        };
        if self.is_short(shortage) {
            self.units.current.shortage = Some(shortage);
        }
        if stored {
            self.units.log(message);
        } else {
            self.units.current.bytes += message.len();
            self.units.then(Step::Route(
                self.usage.memory.keep(message.clone(), envelope.expires),
            ));
        }
    }

    /// Ends a request. Sessions call this after each one, refused or not.
    pub(crate) fn finish(&mut self, client: ConnectionId, mut answer: Option<Answer>) {
        let mut unit = self.units.end();
        if let Some(answer) = &mut answer {
            answer.summary = take(&mut unit.summary);
        }
        if unit.bytes == 0 && unit.steps.is_empty() && answer.is_none() {
            return;
        }
        let Some(state) = self.clients.all.get_mut(&client) else {
            return self
                .clients
                .outputs
                .extend(answer.map(|answer| (client, Output::Answer(answer))));
        };
        // One with no records still waits behind the client's earlier ones, to keep the receipts in order.
        let is_immediate = unit.records == 0 && state.unconfirmed == 0;
        let request = Request {
            client,
            unit,
            answer,
        };
        state.unconfirmed += request.weight();
        match is_immediate {
            true => self.complete(request),
            false => self.units.hold(request),
        }
    }

    /// Whether a client's next request should be read now.
    pub(crate) fn has_room_for(&self, client: ConnectionId) -> bool {
        let window = self.limits.window_bytes;
        self.clients.all.get(&client).is_none_or(|client| {
            // The shortage may be of what this client holds, and gives up only after its last request.
            let holds = !client.consumers.is_empty() || !client.temporaries.is_empty();
            client.unconfirmed.max(client.answered) < window
                && (client.overdraft < window || (client.leaving && holds))
        })
    }

    /// Offers each unit in turn to `append`, until it declines one.
    pub(crate) fn write(
        &mut self,
        mut append: impl FnMut(&mut dyn Iterator<Item = Bytes>) -> bool,
    ) {
        loop {
            let Some(unit) = self
                .units
                .next_unwritten()
                .filter(|it| append(&mut it.clone().cloned()))
            else {
                return;
            };
            (self.instruments).state(|| Report::Appended(unit.map(Entry::decode).collect()));
            self.units.mark_written();
        }
    }

    /// Applies the next of this term's records to the ledger, and releases what waited for it.
    pub(crate) fn applied(
        &mut self,
        ledger: &mut Ledger,
        location: Location,
        record: &Bytes,
    ) -> Result<(), RecordError> {
        ledger.apply(location, record, &mut |change| self.follow(change, record))?;
        self.usage.backlog = ledger.backlog();
        self.units.mark_applied();
        while let Some(request) = self.units.next_committed() {
            self.complete(request);
        }
        Ok(())
    }

    fn follow(&mut self, change: Change<'_>, record: &Bytes) {
        match change {
            Change::Added {
                mailbox,
                id,
                expires,
            } => {
                if mailbox.starts_with(Kind::Queue.prefix()) {
                    self.feeds.open_queue(mailbox, &mut self.consumers);
                }
                self.feeds.enqueue(mailbox, Body::Stored(id), expires);
            }
            Change::Published(envelope)
                if envelope.destination.starts_with(Kind::Topic.prefix()) =>
            {
                let sender = self
                    .units
                    .oldest_client()
                    .expect("every message is some client's request");
                self.broadcast(
                    sender,
                    envelope.destination,
                    &self.usage.memory.keep(record.clone(), envelope.expires),
                    false,
                );
            }
            Change::Published(_) => {}
            Change::Duplicate => self.instruments.probe(&probes::RESEND_RECOGNISED),
            Change::Emptied { mailbox } => {
                if let Some(feed) = self.feeds.all.get_mut(mailbox) {
                    feed.counts.discarded += take(&mut feed.ready).len() as u64;
                }
            }
        }
    }

    fn complete(&mut self, request: Request) {
        let weight = request.weight();
        let Request {
            client,
            unit,
            answer,
        } = request;
        for step in unit.steps {
            match step {
                Step::Route(kept) => self.route(client, &kept),
                Step::Activate(consumer) => self.activate(consumer),
            }
        }
        let Some(state) = self.clients.all.get_mut(&client) else {
            return;
        };
        state.unconfirmed -= weight;
        if let Some(shortage) = unit.shortage {
            self.instruments.probe(&probes::FLOW_CONTROL);
            self.clients.throttle(client, shortage, weight, answer);
        } else if let Some(answer) = answer {
            state.answered += answer.bytes.len();
            if answer.last {
                self.clients.release(client);
            }
            self.clients
                .outputs
                .push_back((client, Output::Answer(answer)));
        }
    }

    fn route(&mut self, sender: ConnectionId, kept: &Rc<Kept>) {
        let (envelope, _) = Record::envelope(&kept.message).expect("the broker encoded it");
        match address::split(envelope.destination) {
            Some((Kind::Topic | Kind::TemporaryTopic, _)) => {
                return self.broadcast(sender, envelope.destination, kept, true);
            }
            Some((Kind::Queue, _)) => self
                .feeds
                .open_queue(envelope.destination, &mut self.consumers),
            _ => {}
        }
        self.feeds
            .enqueue(envelope.destination, Body::Kept(kept.clone()), kept.expires);
    }

    fn broadcast(&mut self, sender: ConnectionId, topic: &str, kept: &Rc<Kept>, to_durables: bool) {
        let wanted = |name: &&Rc<str>| {
            let feed = &self.feeds.all[*name];
            (to_durables || !feed.stored) && feed.ignores != Some(sender)
        };
        for name in self
            .feeds
            .topics
            .listeners(topic)
            .filter(wanted)
            .cloned()
            .collect::<Vec<_>>()
        {
            kept.charge(size_of::<Slot>());
            self.feeds
                .enqueue(&name, Body::Kept(kept.clone()), kept.expires);
        }
    }

    pub(super) fn is_short(&self, shortage: Shortage) -> bool {
        match shortage {
            Shortage::Memory => self.usage.memory.used() > self.limits.memory_bytes,
            Shortage::Backlog => self.usage.backlog > self.limits.backlog_bytes,
        }
    }

    /// Lets producers go on whose shortage has passed.
    pub(super) fn relieve(&mut self) {
        for client in self.clients.relieved(|it| self.is_short(it)) {
            self.clients.release(client);
        }
    }
}
