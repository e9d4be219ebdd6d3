//! Between OpenWire's structures and the broker's messages.

use std::{borrow::Cow, fmt::Write as _, time::Duration};

use bytes::{BufMut, BytesMut};

use super::codec::{self, Field, java_string};
use super::commands::{
    self as wire, Destination, MessageId, ProducerId, Throwable, TypedMessage, body,
};
use super::properties;
use crate::address;
use crate::delivery::Delivery;
use crate::message::{Format, Message, Value};
use crate::refusal::Refusal;

/// Stands for the session and number of a producer whose name is not in OpenWire's three-part form.
const FOREIGN: i64 = i64::MIN;
/// The option by which each side says how long the other may stay silent, in milliseconds.
pub(crate) const INACTIVITY: &str = "MaxInactivityDuration";

/// Writes the frame that opens a connection from either side. Options left out count as off.
pub(crate) fn write_greeting(output: &mut BytesMut, inactivity: Duration, frame_limit: usize) {
    let millis = Value::Long(inactivity.as_millis() as i64);
    let mut options = BytesMut::new();
    properties::write(
        &mut options,
        &[
            (INACTIVITY, millis),
            // A client sends no keep-alive during this delay, however short its own limit is.
            ("MaxInactivityDurationInitalDelay", Value::Long(0)),
            ("MaxFrameSize", Value::Long(frame_limit as i64)),
            ("TcpNoDelayEnabled", Value::Boolean(true)),
            ("ProviderName", Value::Text("caplab")),
        ],
    );
    let version = *wire::VERSIONS.end();
    codec::write_frame(
        output,
        &wire::WireFormatInfo {
            magic: wire::MAGIC,
            version,
            properties: Some(&options),
        },
    );
}

pub(crate) fn address(destination: Option<&Destination<'_>>) -> Result<String, Refusal> {
    let Destination { kind, name } = destination.ok_or(Refusal::MissingHeader("destination"))?;
    Ok([kind.prefix(), name.as_deref().unwrap_or_default()].concat())
}

/// A STOMP client's `reply-to` need not have a prefix, and then means a queue.
pub(crate) fn destination(address: &str) -> Option<Destination<'_>> {
    let (kind, name) = address::split(address).unwrap_or((address::Kind::Queue, address));
    (!name.is_empty()).then_some(Destination {
        kind,
        name: Some(name.into()),
    })
}

/// The producer's name, as it stands at the front of a JMS message id.
pub(crate) fn producer_name(id: &MessageId<'_>) -> Result<String, Refusal> {
    let producer = id
        .producer
        .as_ref()
        .ok_or(Refusal::MissingHeader("producer id"))?;
    let connection = producer.connection.as_deref().unwrap_or_default();
    let mut name = String::with_capacity(connection.len() + 16);
    name.push_str(connection);
    if producer.session != FOREIGN {
        write!(name, ":{}:{}", producer.session, producer.value).expect("a string grows as needed");
    }
    Ok(name)
}

/// The reverse of [`producer_name`].
pub(crate) fn message_id(producer: &str, sequence: u64, delivery: u64) -> MessageId<'_> {
    let number = |text: &str| {
        let canonical =
            |number: &i64| *number != FOREIGN && itoa::Buffer::new().format(*number) == text;
        text.parse().ok().filter(canonical)
    };
    let parts = || {
        let (rest, value) = producer.rsplit_once(':')?;
        let (connection, session) = rest.rsplit_once(':')?;
        Some((connection, number(session)?, number(value)?))
    };
    let (connection, session, value) = parts().unwrap_or((producer, FOREIGN, FOREIGN));
    MessageId {
        text: (session == FOREIGN).then(|| format!("{producer}:{sequence}").into()),
        producer: Some(ProducerId {
            connection: Some(connection.into()),
            session,
            value,
        }),
        sequence,
        delivery,
    }
}

/// Text and bytes become what every protocol reads. Anything else stays as Java wrote it.
pub(crate) fn read_body<'a>(message: &TypedMessage<'a>) -> (Format, Cow<'a, [u8]>) {
    let (kind, compressed) = (message.kind, message.fields.compressed);
    let content = message.fields.content.unwrap_or_default();
    match (kind, compressed) {
        (body::BYTES, false) => (Format::Bytes, content.into()),
        (body::TEXT, false) if let Some(text) = read_text(content) => (Format::Text, text),
        _ => (Format::Java { kind, compressed }, content.into()),
    }
}

pub(super) fn read_text(mut content: &[u8]) -> Option<Cow<'_, [u8]>> {
    Some(match java_string(Field::read(&mut content).ok()?).ok()? {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    })
}

/// Writes a `MessageDispatch`. `scratch` holds the parts that are encoded on the way.
pub(super) fn write_dispatch(
    output: &mut BytesMut,
    scratch: &mut BytesMut,
    consumer: wire::ConsumerId<'_>,
    message: &Message<'_>,
    delivery: &Delivery,
) {
    let Message {
        envelope,
        details,
        body,
    } = message;
    scratch.clear();
    if !details.properties.is_empty() {
        properties::write(scratch, &details.properties);
    }
    let properties_end = scratch.len();
    let (kind, compressed, content) = match details.format {
        Format::Text if let Ok(text) = str::from_utf8(body) => {
            let text = cesu8::to_java_cesu8(text);
            scratch.put_u32(text.len() as u32);
            scratch.put_slice(&text);
            (body::TEXT, false, &scratch[properties_end..])
        }
        // A STOMP client's text need not be UTF-8, and Java would replace what is not.
        Format::Text | Format::Bytes => (body::BYTES, false, *body),
        Format::Java { kind, compressed } => (kind, compressed, *body),
    };
    let (now_in, expires) = delivery.destination_and_expiry(envelope);
    let moved = now_in != envelope.destination;
    let id = message_id(envelope.producer, envelope.sequence, delivery.number);
    let fields = wire::Message {
        producer: id.producer.clone(),
        id: Some(id),
        destination: destination(now_in),
        original_destination: destination(envelope.destination).filter(|_| moved),
        correlation: details.correlation.map(Cow::from),
        persistent: envelope.persistent,
        expires,
        priority: details.priority,
        reply_to: details.reply_to.and_then(destination),
        timestamp: details.timestamp,
        type_name: details.type_name.map(Cow::from),
        content: Some(content).filter(|it| !it.is_empty()),
        properties: Some(&scratch[..properties_end]).filter(|it| !it.is_empty()),
        compressed,
        redeliveries: delivery.redeliveries,
        ..Default::default()
    };
    let dispatch = wire::MessageDispatch {
        consumer: Some(consumer),
        destination: destination(now_in),
        message: Some(TypedMessage { kind, fields }),
        redeliveries: delivery.redeliveries,
        ..Default::default()
    };
    codec::write_frame(output, &dispatch);
}

/// The exception that ActiveMQ throws in the same case, since applications catch them by class.
pub(super) fn exception(refusal: &Refusal) -> Throwable<'static> {
    let class = match refusal {
        Refusal::BadCredentials => "java.lang.SecurityException",
        Refusal::DuplicateClient(_) => "javax.jms.InvalidClientIDException",
        Refusal::BadDestination(_)
        | Refusal::SendToPattern(_)
        | Refusal::NoTemporary(_)
        | Refusal::ForeignTemporary(_)
        | Refusal::NoDurable(_) => "javax.jms.InvalidDestinationException",
        Refusal::RolledBack | Refusal::NoTransaction(_) => {
            "javax.jms.TransactionRolledBackException"
        }
        Refusal::DiskFull | Refusal::Overrun(_) | Refusal::Limit { .. } => {
            "javax.jms.ResourceAllocationException"
        }
        _ => "javax.jms.JMSException",
    };
    Throwable {
        class: Some(class.into()),
        message: Some(refusal.to_string().into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        /// An acknowledgement finds its message by this name.
        #[test]
        fn any_producer_keeps_its_name(name in "(a|:|:|1|0|-|\\+|-9223372036854775808){0,7}") {
            prop_assert_eq!(producer_name(&message_id(&name, 1, 1)), Ok(name.clone()));
        }
    }
}
