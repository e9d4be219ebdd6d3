//! A message as every protocol sees it, and as the journal holds it.
//!
//! The encoded form is a whole [`Record::Publish`], so a message is serialised once on its way in, and
//! decoded without copying on its way out. Fields and variants may only be added at the end.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::openwire::json;
use crate::record::{Record, RecordError};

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Format {
    #[default]
    Text,
    Bytes,
    /// Any other JMS body, kept as OpenWire carried it.
    Java {
        kind: u8,
        compressed: bool,
    },
}

/// The value of an application's property. STOMP has only text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Value<'a> {
    Text(&'a str),
    Boolean(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Any other JMS value, as OpenWire carried it.
    Java(&'a [u8]),
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Text(value) => value.fmt(out),
            Value::Boolean(value) => value.fmt(out),
            Value::Byte(value) => value.fmt(out),
            Value::Short(value) => value.fmt(out),
            Value::Int(value) => value.fmt(out),
            Value::Long(value) => value.fmt(out),
            Value::Float(value) => write!(out, "{value:?}"),
            Value::Double(value) => write!(out, "{value:?}"),
            Value::Java(bytes) => json::from_property(bytes).fmt(out),
        }
    }
}

/// The headers that the broker carries but does not act on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Details<'a> {
    pub(crate) format: Format,
    pub(crate) timestamp: u64,
    pub(crate) priority: u8,
    pub(crate) correlation: Option<&'a str>,
    pub(crate) reply_to: Option<&'a str>,
    pub(crate) type_name: Option<&'a str>,
    pub(crate) properties: Vec<(&'a str, Value<'a>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Message<'a> {
    pub(crate) envelope: Envelope<'a>,
    pub(crate) details: Details<'a>,
    pub(crate) body: &'a [u8],
}

impl<'a> Message<'a> {
    pub(crate) fn encode(&self) -> Bytes {
        crate::record::encode(&(Record::Publish(self.envelope), &self.details), self.body)
    }

    pub(crate) fn decode(record: &'a [u8]) -> Result<Self, RecordError> {
        let (envelope, rest) = Record::envelope(record)?;
        let (details, body) = postcard::take_from_bytes(rest)?;
        Ok(Message {
            envelope,
            details,
            body,
        })
    }
}
