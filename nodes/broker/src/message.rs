//! A message as every protocol sees it, and as the journal holds it.
//!
//! The encoded form is a whole [`Record::Publish`], so a message is serialised once on its way in, and
//! decoded without copying on its way out. Fields and variants may only be added at the end.

use bytes::Bytes;
use caplab_env::summary::carried;
use serde::{Deserialize, Serialize};

use crate::envelope::Envelope;
use crate::record::{Record, RecordError};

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

/// What reports call the message in `record`, if it holds one.
pub(crate) fn summary(record: &Bytes) -> String {
    let name = |message: Bytes| Ok(carried(Message::decode(&message)?.body));
    let message = crate::record::message_in(record);
    message.and_then(name).unwrap_or_default()
}

/// Such as "message «7080»", for a sentence.
pub(crate) fn title(record: &Bytes) -> String {
    match summary(record) {
        name if name.is_empty() => "an empty message".to_owned(),
        name => format!("message {name}"),
    }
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
