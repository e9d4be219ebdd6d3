//! What a broker shows to invariants in simulation: its records, and the way of each stored message.
//!
//! A message's id is the index of the record that put it in its mailbox.

use std::cell::OnceCell;
use std::rc::Rc;

use bytes::Bytes;
use caplab_env::ConnectionId;

pub use crate::delivery::Verdict;
use crate::delivery::{ConsumerId, Delivery, Reach};
use crate::message::Message;
use crate::record::Record;

/// Something that a broker has done. Only the first comes from slaves too.
#[derive(Debug)]
pub enum Report {
    /// The store has committed the record at this index.
    Applied(u64, Stored),
    /// A term as master begins, with the log applied through this index.
    Opened(u64),
    /// These records go to the store as one unit.
    Appended(Vec<Entry>),
    /// It looks for expired messages, with its wall clock at so many milliseconds.
    Clock(u64),
    /// A consumer on that connection takes from these mailboxes.
    Joined(u64, ConnectionId, Vec<Rc<str>>),
    /// A connection's input has ended.
    Leaving(ConnectionId),
    /// A consumer has gone.
    Left(u64),
    /// A consumer is chosen for the message with that id, or for one that is not stored.
    Assigned(u64, Option<u64>),
    /// A message is written to a consumer's connection.
    Delivered {
        /// The consumer.
        consumer: u64,
        /// The fingerprint by which an acknowledgement names it.
        tag: u64,
        /// Its bytes.
        body: Bytes,
        /// Whether it is marked as redelivered.
        is_marked: bool,
    },
    /// A consumer's acknowledgement has come, which ends at the message with that tag.
    Acknowledged(u64, u64),
    /// The message with that id is to leave its mailbox for good.
    Discarded(Rc<str>, u64, Verdict),
    /// From a workload: the send of the message that it knows by this number was confirmed.
    Sent(i64),
    /// From a workload: that message's removal was confirmed, from the mailbox whose name ends so.
    Removed(Rc<str>, i64),
}

/// A record that is decoded only if a judge looks at it. Each replica reports each record, and the
/// first report is enough.
#[derive(Debug)]
pub struct Stored {
    bytes: Bytes,
    entry: OnceCell<Entry>,
}

impl Stored {
    pub(crate) fn new(bytes: &Bytes) -> Self {
        let (bytes, entry) = (bytes.clone(), OnceCell::new());
        Self { bytes, entry }
    }

    /// What the record says.
    pub fn entry(&self) -> &Entry {
        self.entry.get_or_init(|| Entry::decode(&self.bytes))
    }
}

impl From<Entry> for Stored {
    fn from(entry: Entry) -> Self {
        let (bytes, entry) = (Bytes::new(), entry.into());
        Self { bytes, entry }
    }
}

/// A record of the store.
#[derive(Debug)]
pub enum Entry {
    /// A message.
    Publish {
        /// Its queue or topic.
        destination: String,
        /// Its producer, and that one's number for it.
        sender: (String, u64),
        /// Milliseconds since 1970; 0 is never.
        expires: u64,
        /// Its bytes.
        body: Bytes,
    },
    /// The messages with these ids leave a mailbox.
    Remove(String, Vec<u64>),
    /// The message with this id moves from a mailbox to the dead-letter queue.
    DeadLetter(String, u64),
    /// A mailbox collects a topic from here on.
    Collect(String),
    /// Any other.
    Other,
}

impl Entry {
    pub(crate) fn decode(bytes: &Bytes) -> Self {
        match Record::decode(bytes).map(|it| it.0) {
            Ok(Record::Publish(envelope)) => Self::Publish {
                destination: envelope.destination.into(),
                sender: (envelope.producer.into(), envelope.sequence),
                expires: envelope.expires,
                body: body(bytes),
            },
            Ok(Record::Remove { mailbox, ids }) => Self::Remove(mailbox.into(), ids),
            Ok(Record::DeadLetter { mailbox, id }) => Self::DeadLetter(mailbox.into(), id),
            Ok(Record::Subscribe { mailbox, .. } | Record::Bind { queue: mailbox, .. }) => {
                Self::Collect(mailbox.into())
            }
            _ => Self::Other,
        }
    }
}

impl Report {
    pub(crate) fn delivered(delivery: &Delivery) -> Self {
        Self::Delivered {
            consumer: delivery.consumer.0,
            tag: Record::envelope(&delivery.message).map_or(0, |it| it.0.tag().0),
            body: body(&delivery.message),
            is_marked: delivery.redeliveries > 0,
        }
    }

    pub(crate) fn acknowledged(consumer: ConsumerId, reach: Reach) -> Self {
        let (Reach::Only(last) | Reach::Through(last) | Reach::Run { last, .. }) = reach;
        Self::Acknowledged(consumer.0, last.0)
    }
}

fn body(message: &Bytes) -> Bytes {
    Message::decode(message).map_or(Bytes::new(), |it| message.slice_ref(it.body))
}
