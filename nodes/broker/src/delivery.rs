//! What passes between the exchange and its clients' sessions.

use std::rc::Rc;

use bytes::Bytes;

use crate::address::DEAD_LETTERS;
use crate::envelope::{Envelope, Tag};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerId(pub(crate) u64);

/// A reply that a session has encoded, to be sent once its request has taken effect.
#[derive(Debug)]
pub(crate) struct Answer {
    /// What reports call it.
    pub(crate) name: &'static str,
    /// The names of the messages that it confirms, in a run that keeps summaries.
    pub(crate) summary: String,
    pub(crate) bytes: Bytes,
    /// The connection closes after it.
    pub(crate) last: bool,
}

#[derive(Debug)]
pub(crate) enum Output {
    Answer(Answer),
    Delivery(Delivery),
    /// A browser has seen the whole queue, or a pull has found nothing.
    Exhausted(ConsumerId),
    Temporary {
        address: Rc<str>,
        exists: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Delivery {
    pub(crate) consumer: ConsumerId,
    /// An encoded [`Message`](crate::message::Message).
    pub(crate) message: Bytes,
    /// Rises with every delivery.
    pub(crate) number: u64,
    pub(crate) redeliveries: u32,
    /// The queue that it comes from, if that is not where it was sent.
    pub(crate) moved_to: Option<Rc<str>>,
}

impl Delivery {
    /// The message's destination and expiry as its consumer sees them. A dead letter never expires.
    pub(crate) fn destination_and_expiry<'a>(&'a self, sent: &Envelope<'a>) -> (&'a str, u64) {
        match self.moved_to.as_deref() {
            Some(DEAD_LETTERS) => (DEAD_LETTERS, 0),
            queue => (queue.unwrap_or(sent.destination), sent.expires),
        }
    }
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
