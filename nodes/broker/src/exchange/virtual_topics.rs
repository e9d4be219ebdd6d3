//! Virtual topics: `/queue/Consumer.A.VirtualTopic.T` gets a copy of all that goes to `/topic/VirtualTopic.T`.
//!
//! Such a queue is bound to its topic from its first use until it is removed. The ledger stores the binding
//! as it does a durable subscription, so that one `Publish` record fills every queue, or none.

use super::Exchange;
use crate::address;
use crate::record::Record;
use crate::refusal::Refusal;

impl Exchange {
    /// Binds `queue` to its virtual topic, if it has one. The record is logged even if the queue is bound:
    /// the earlier one may not have committed, and this request's receipt must not overtake it.
    pub(super) fn bind(&mut self, queue: &str) {
        let Some(topic) = address::virtual_topic(queue) else {
            return;
        };
        self.feeds.open_queue(queue, &mut self.consumers);
        let feed = self.feeds.all.get_mut(queue).expect("it was just opened");
        if feed.topic.replace(topic.clone()).is_none() {
            self.feeds.topics.add(&topic, feed.name.clone());
        }
        let topic = &topic;
        self.units.log(Record::Bind { queue, topic }.encode());
    }

    /// Like [`bind`](Self::bind), for a send, which must not cost a second record each time.
    pub(super) fn bind_once(&mut self, queue: &str) {
        if address::virtual_topic(queue).is_some()
            && self
                .feeds
                .all
                .get(queue)
                .is_none_or(|it| it.topic.is_none())
        {
            self.bind(queue);
        }
    }

    /// Removes a virtual topic's queue or a durable subscription, with its messages.
    pub(crate) fn remove_collector(&mut self, name: &str) -> Result<(), Refusal> {
        let feed = self.feeds.all.get(name);
        let feed = feed.ok_or_else(|| Refusal::NoFeed(name.into()))?;
        if !feed.stored || feed.topic.is_none() {
            return Err(Refusal::NotRemovable(name.into()));
        }
        if !feed.consumers.is_empty() || !feed.browsers.is_empty() {
            return Err(Refusal::InUse(name.into()));
        }
        self.feeds.remove(name);
        self.units
            .log(Record::Unsubscribe { mailbox: name }.encode());
        Ok(())
    }
}
