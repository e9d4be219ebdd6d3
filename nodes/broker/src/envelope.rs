//! The start of a stored message, which is all that routing reads. Fields may only be added at the end.

use serde::{Deserialize, Serialize};

/// What routing needs, readable without decoding the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Envelope<'a> {
    pub(crate) destination: &'a str,
    pub(crate) producer: &'a str,
    pub(crate) sequence: u64,
    /// The client chose the producer and sequence, and may send the same pair again after a failover.
    pub(crate) resendable: bool,
    pub(crate) persistent: bool,
    /// Milliseconds since 1970; 0 is never.
    pub(crate) expires: u64,
}

impl Envelope<'_> {
    pub(crate) fn tag(&self) -> Tag {
        Tag::of(self.producer, self.sequence)
    }
}

/// A fingerprint of a message's id, by which a consumer's acknowledgement finds it. Unlike a delivery
/// counter it cannot name the wrong message after a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tag(pub(crate) u64);

impl Tag {
    pub(crate) fn of(producer: &str, sequence: u64) -> Tag {
        Tag(xxhash_rust::xxh3::xxh3_64(producer.as_bytes()).wrapping_add(sequence))
    }

    /// Reads a message id, which is `producer:sequence`.
    pub(crate) fn parse(id: &str) -> Option<Tag> {
        let (producer, sequence) = id.rsplit_once(':')?;
        Some(Tag::of(producer, sequence.parse().ok()?))
    }
}
