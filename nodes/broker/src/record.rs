//! What the broker writes to the replicated store. Every replica applies these to its ledger.
//!
//! A record is a postcard value, then raw bytes to its end. Variants may only be added at the end.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::envelope::Envelope;

/// The index of a record in the store's log, the same on every replica.
pub(crate) type Location = u64;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// A message for a queue, or for the mailboxes that collect a topic. Its details and body follow.
    Publish(#[serde(borrow)] Envelope<'a>),
    /// These messages were consumed or deleted.
    Remove {
        mailbox: &'a str,
        ids: Vec<Location>,
    },
    /// A message moves to the dead-letter queue. Its body stays where it is.
    DeadLetter {
        mailbox: &'a str,
        id: Location,
    },
    /// Creates a durable subscription. An existing one stays as it is, unless its topic differs.
    Subscribe {
        mailbox: &'a str,
        topic: &'a str,
    },
    /// Removes a mailbox that collects a topic.
    Unsubscribe {
        mailbox: &'a str,
    },
    Purge {
        mailbox: &'a str,
    },
    /// A fresh copy of an old message's `Publish` follows, so that the journal before it can go.
    Relocate {
        mailbox: &'a str,
        id: Location,
    },
    /// From here on the queue collects a virtual topic. It keeps what it has.
    Bind {
        queue: &'a str,
        topic: &'a str,
    },
    /// Takes options off the stored names, and binds the stored queues of virtual topics.
    Upgrade,
}

/// A record or checkpoint passed its checksum, yet this version cannot read it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    #[error("a stored broker record cannot be read: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("a stored broker record should hold a message and does not")]
    NotAMessage,
}

impl<'a> Record<'a> {
    pub(crate) fn encode(&self) -> Bytes {
        encode(self, &[])
    }

    /// The record, and the bytes after it.
    pub(crate) fn decode(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), RecordError> {
        Ok(postcard::take_from_bytes(bytes)?)
    }

    pub(crate) fn envelope(bytes: &'a [u8]) -> Result<(Envelope<'a>, &'a [u8]), RecordError> {
        match Record::decode(bytes)? {
            (Record::Publish(envelope), rest) => Ok((envelope, rest)),
            _ => Err(RecordError::NotAMessage),
        }
    }
}

/// The message that a `Publish` or a `Relocate` record holds.
pub(crate) fn message_in(record: &Bytes) -> Result<Bytes, RecordError> {
    match Record::decode(record)? {
        (Record::Publish(_), _) => Ok(record.clone()),
        (Record::Relocate { .. }, message) => Ok(record.slice_ref(message)),
        _ => Err(RecordError::NotAMessage),
    }
}

/// Encodes into one allocation of the exact size, since queued messages are counted by their length.
pub(crate) fn encode(head: &impl Serialize, tail: &[u8]) -> Bytes {
    let length = postcard::experimental::serialized_size(head).expect("records serialise");
    let mut bytes = Vec::with_capacity(length + tail.len());
    bytes.resize(length, 0);
    postcard::to_slice(head, &mut bytes).expect("the size was just measured");
    bytes.extend_from_slice(tail);
    bytes.into()
}
