//! Which of a feed's consumers gets its next message.
//!
//! An exclusive consumer gets all. Otherwise consumers of the highest priority take turns, and those of a
//! lower one get a message only while all above them are full.

use super::Exchange;
use crate::delivery::ConsumerId;
use crate::probes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    Free,
    /// Its window is full only of messages that the broker has yet to read or to write.
    Soon,
    /// Its prefetch or its socket is full, or it takes nothing at present.
    Full,
}

impl Exchange {
    pub(super) fn choose_consumer(&mut self, name: &str) -> Option<ConsumerId> {
        let feed = self
            .feeds
            .all
            .get(name)
            .filter(|feed| !feed.ready.is_empty())?;
        let line = &feed.consumers;
        if let Some(&owner) = line.iter().find(|id| self.consumers[*id].exclusive) {
            return (self.room(owner) == Room::Free).then_some(owner);
        }
        let mut least_priority = i8::MIN;
        for at in 0..line.len() {
            let id = self.feeds.all[name].consumers[at];
            let priority = self.consumers[&id].priority;
            if priority < least_priority {
                break;
            }
            match self.room(id) {
                Room::Free => {
                    self.feeds.all.get_mut(name)?.consumers.remove(at);
                    self.feeds.line_up(name, id, &self.consumers);
                    return Some(id);
                }
                Room::Soon => least_priority = priority,
                Room::Full => {}
            }
        }
        None
    }

    pub(super) fn room(&mut self, id: ConsumerId) -> Room {
        let consumer = &self.consumers[&id];
        if !consumer.active
            || (consumer.outstanding >= consumer.prefetch
                && !self.consumers.pulls.contains_key(&id))
        {
            return Room::Full;
        }
        let client = self
            .clients
            .all
            .get_mut(&consumer.client)
            .expect("consumers leave with their client");
        if client.leaving {
            return Room::Full;
        }
        if client.parcel_bytes + client.unsent_bytes < self.limits.window_bytes {
            return Room::Free;
        }
        self.instruments.probe(&probes::WINDOW_FULL);
        client.starved = true;
        if client.socket_full {
            Room::Full
        } else {
            Room::Soon
        }
    }
}
