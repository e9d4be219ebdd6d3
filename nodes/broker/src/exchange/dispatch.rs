//! Handing messages to consumers.
//!
//! A message is assigned before its body is at hand, and its size is charged to the client's window at
//! once. So the bodies in memory for one connection never exceed a window plus one message, however many
//! subscriptions it has and however slowly it reads.

use std::rc::Rc;

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant};

use super::Exchange;
use super::choose::Room;
use super::state::{Body, Cargo, Facts, Held, Parcel, Slot};
use super::steps;
use crate::address::Kind;
use crate::delivery::{ConsumerId, Delivery, Output, Verdict};
use crate::ledger::Ledger;
use crate::probes;
use crate::record::{self, Location, Record, RecordError};
use crate::reports::Report;

/// What dispatching reads.
pub(crate) struct Sources<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) now: Instant,
    pub(crate) wall_millis: u64,
    /// Gives a record that is in memory, or starts a read that ends in [`Exchange::loaded`].
    pub(crate) read: &'a mut dyn FnMut(Location) -> Option<Bytes>,
}

impl Exchange {
    /// Delivers all that prefetches and windows allow.
    pub(crate) fn dispatch(&mut self, sources: &mut Sources<'_>) -> Result<(), RecordError> {
        while let Some(feed) = self.feeds.next_stirred() {
            let name = feed.name.clone();
            for browser in feed.browsers.clone() {
                self.browse(&name, browser, sources)?;
            }
            self.drain(&name, sources)?;
        }
        let in_vain = self
            .consumers
            .pulls
            .extract_if(.., |_, deadline| *deadline <= sources.now);
        for (consumer, _) in Vec::from_iter(in_vain) {
            self.post(Parcel {
                consumer,
                cargo: None,
            })?;
        }
        self.compact(sources)?;
        self.units.end_own();
        self.relieve();
        Ok(())
    }

    fn drain(&mut self, name: &Rc<str>, sources: &mut Sources<'_>) -> Result<(), RecordError> {
        (self.instruments).state(|| Report::Clock(sources.wall_millis));
        while let Some(consumer) = self.choose_consumer(name) {
            let feed = self
                .feeds
                .all
                .get_mut(name)
                .expect("a consumer was chosen from it");
            let slot = feed
                .ready
                .pop_front()
                .expect("a consumer was chosen for it");
            match slot.facts(name, sources.ledger) {
                Some(facts) if facts.expired(sources.wall_millis) => {
                    self.dispose(name, &slot, Verdict::Expired)
                }
                Some(facts) => self.assign(consumer, Some(name.clone()), slot, facts, sources)?,
                None => {}
            }
        }
        let feed = self
            .feeds
            .all
            .get_mut(name)
            .expect("dispatching removes no feed");
        let allowed = feed.pending_limit.map_or(usize::MAX, |limit| {
            // What only a full socket holds back is still within the prefetch.
            let subscriber = feed.consumers.first().map(|id| &self.consumers[id]);
            let unused = subscriber.map_or(0, |it| it.prefetch.saturating_sub(it.outstanding));
            limit.saturating_add(unused)
        });
        let excess = feed.ready.len().saturating_sub(allowed);
        if excess > 0 {
            self.instruments.probe(&probes::PENDING_DROPPED);
            for slot in feed.ready.drain(..excess) {
                steps::tell(&self.instruments, &slot, |it| {
                    format!("dropped {it}, since its subscriber was too far behind")
                });
            }
            feed.counts.discarded += excess as u64;
        } else if feed.ready.is_empty() {
            feed.ready.shrink_to(1024);
        }
        Ok(())
    }

    fn browse(
        &mut self,
        name: &Rc<str>,
        id: ConsumerId,
        sources: &mut Sources<'_>,
    ) -> Result<(), RecordError> {
        while self.consumers[&id].active {
            let unbrowsed = self.consumers[&id]
                .unbrowsed
                .clone()
                .expect("it is a browser");
            let feed = self.feeds.all.get_mut(name).expect("it is being browsed");
            let at = feed
                .ready
                .partition_point(|slot| slot.order < unbrowsed.start);
            let Some(slot) = feed
                .ready
                .get(at)
                .filter(|slot| slot.order < unbrowsed.end)
                .cloned()
            else {
                feed.browsers.retain(|other| *other != id);
                return self.post(Parcel {
                    consumer: id,
                    cargo: None,
                });
            };
            if self.room(id) != Room::Free {
                break;
            }
            self.consumers
                .get_mut(&id)
                .expect("it is browsing")
                .unbrowsed = Some(slot.order + 1..unbrowsed.end);
            if let Some(facts) = slot
                .facts(name, sources.ledger)
                .filter(|it| !it.expired(sources.wall_millis))
            {
                self.assign(id, None, slot, facts, sources)?;
            }
        }
        Ok(())
    }

    fn assign(
        &mut self,
        id: ConsumerId,
        feed: Option<Rc<str>>,
        slot: Slot,
        facts: Facts,
        sources: &mut Sources<'_>,
    ) -> Result<(), RecordError> {
        self.instruments.state(|| Report::Assigned(id.0, slot.id()));
        let consumer = self.consumers.get_mut(&id).expect("it was just chosen");
        consumer.outstanding += 1;
        let client = consumer.client;
        self.consumers.pulls.remove(&id);
        let message = match (&slot.body, facts.location) {
            (Body::Kept(kept), _) => Some(kept.message.clone()),
            (Body::Stored(_), location) => {
                self.fetch(location.expect("it is stored"), Some(client), sources)?
            }
        };
        self.post(Parcel {
            consumer: id,
            cargo: Some(Cargo {
                feed,
                slot,
                facts,
                message,
            }),
        })
    }

    /// The message at `location` if it is in memory. Otherwise it is read, for `client`'s parcel if any.
    pub(super) fn fetch(
        &mut self,
        location: Location,
        client: Option<ConnectionId>,
        sources: &mut Sources<'_>,
    ) -> Result<Option<Bytes>, RecordError> {
        if !self.clients.reading.contains_key(&location)
            && let Some(record) = (sources.read)(location)
        {
            return record::message_in(&record).map(Some);
        }
        self.clients
            .reading
            .entry(location)
            .or_default()
            .extend(client);
        Ok(None)
    }

    /// Takes a record that the store has read from disk.
    pub(crate) fn loaded(&mut self, location: Location, record: &Bytes) -> Result<(), RecordError> {
        self.instruments.probe(&probes::BODY_FROM_DISK);
        let message = record::message_in(record)?;
        for id in self.clients.reading.remove(&location).unwrap_or_default() {
            let Some(client) = self.clients.all.get_mut(&id) else {
                continue;
            };
            let mut cargoes = client
                .parcels
                .iter_mut()
                .filter_map(|parcel| parcel.cargo.as_mut());
            if let Some(cargo) =
                cargoes.find(|it| it.facts.location == Some(location) && it.message.is_none())
            {
                cargo.message = Some(message.clone());
            }
            self.emit(id)?;
        }
        self.relocate(location, &message);
        self.units.end_own();
        Ok(())
    }

    fn post(&mut self, parcel: Parcel) -> Result<(), RecordError> {
        let id = self.consumers[&parcel.consumer].client;
        let client = self.clients.get(id);
        client.parcel_bytes += parcel.weight();
        client.parcels.push_back(parcel);
        self.emit(id)
    }

    /// Sends off a client's parcels, up to the first that still lacks its body.
    fn emit(&mut self, id: ConnectionId) -> Result<(), RecordError> {
        let whole = |parcel: &mut Parcel| {
            parcel
                .cargo
                .as_ref()
                .is_none_or(|cargo| cargo.message.is_some())
        };
        while let Some(parcel) = self.clients.get(id).parcels.pop_front_if(whole) {
            let client = self.clients.get(id);
            client.parcel_bytes -= parcel.weight();
            client.unsent_bytes += parcel.weight();
            let output = match parcel.cargo {
                Some(cargo) => Output::Delivery(self.hand_over(parcel.consumer, cargo)?),
                None => Output::Exhausted(parcel.consumer),
            };
            self.clients.outputs.push_back((id, output));
        }
        Ok(())
    }

    fn hand_over(
        &mut self,
        id: ConsumerId,
        Cargo {
            feed,
            slot,
            message,
            ..
        }: Cargo,
    ) -> Result<Delivery, RecordError> {
        let message = message.expect("only whole parcels leave");
        let (envelope, _) = Record::envelope(&message)?;
        let tag = envelope.tag();
        let number = self.consumers.next_delivery_number();
        if slot.deliveries > 0 {
            self.instruments.probe(&probes::REDELIVERY);
        }
        let consumer = self
            .consumers
            .get_mut(&id)
            .expect("parcels are recalled when their consumer leaves");
        let source = feed.as_ref().or(consumer.feeds.first());
        let moved_to = source
            .filter(|name| ***name != *envelope.destination)
            .filter(|name| name.starts_with(Kind::Queue.prefix()))
            .cloned();
        let delivery = Delivery {
            consumer: id,
            message,
            number,
            redeliveries: slot.deliveries,
            moved_to,
        };
        if !consumer.auto_acknowledge {
            consumer.held.push_back(Held {
                feed,
                slot,
                tag,
                number,
                counted: true,
            });
            return Ok(delivery);
        }
        consumer.outstanding -= 1;
        if consumer.outstanding + 1 == consumer.prefetch {
            self.feeds.stir_for(&self.consumers[&id]);
        }
        if let Some(feed) = feed {
            self.dispose(&feed, &slot, Verdict::Consumed);
        }
        Ok(delivery)
    }

    /// Gives back what was assigned to a consumer that has left, and never reached it.
    pub(super) fn recall_parcels(&mut self, id: ConnectionId, consumer: ConsumerId) {
        let client = self.clients.get(id);
        let (recalled, kept): (Vec<_>, Vec<_>) = client
            .parcels
            .drain(..)
            .partition(|it| it.consumer == consumer);
        client.parcels.extend(kept);
        client.parcel_bytes -= recalled.iter().map(Parcel::weight).sum::<usize>();
        for parcel in recalled.into_iter().rev() {
            if let Some(Cargo {
                feed: Some(feed),
                slot,
                ..
            }) = parcel.cargo
            {
                self.give_back(&feed, slot);
            }
        }
        self.reopen_window(id);
    }

    /// Notes how many bytes a client's socket has yet to take.
    pub(crate) fn set_unsent(&mut self, id: ConnectionId, bytes: usize) {
        if let Some(client) = self.clients.all.get_mut(&id) {
            (client.unsent_bytes, client.answered) = (bytes, 0);
            let was_full = std::mem::replace(&mut client.socket_full, bytes > 0);
            if client.starved && client.socket_full && !was_full {
                // Consumers of a lower priority need wait for it no longer.
                self.stir_for_client(id);
            }
            self.reopen_window(id);
        }
    }

    fn reopen_window(&mut self, id: ConnectionId) {
        let window = self.limits.window_bytes;
        let client = self.clients.get(id);
        if client.starved && client.parcel_bytes + client.unsent_bytes < window {
            client.starved = false;
            self.stir_for_client(id);
        }
    }

    fn stir_for_client(&mut self, id: ConnectionId) {
        for consumer in self.clients.get(id).consumers.clone() {
            self.feeds.stir_for(&self.consumers[&consumer]);
        }
    }

    /// When the next pull runs out.
    pub(crate) fn deadline(&self) -> Instant {
        self.consumers.deadline()
    }

    /// Whether [`dispatch`](Self::dispatch) has something to look at.
    pub(crate) fn is_stirred(&self) -> bool {
        self.feeds.is_stirred() || !self.clients.relieved(|it| self.is_short(it)).is_empty()
    }
}
