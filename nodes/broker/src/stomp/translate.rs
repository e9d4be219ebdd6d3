//! Between STOMP's headers and the broker's messages.

use std::borrow::Cow;
use std::str::FromStr;

use super::frame::{Frame, FrameWriter};
use super::{PRODUCER_HEADER, SEQUENCE_HEADER};
use crate::address::Kind;
use crate::delivery::Delivery;
use crate::envelope::Envelope;
use crate::message::{Details, Format, Message, Value};
use crate::openwire::body::{self, Shape};
use crate::openwire::{commands, json};
use crate::refusal::Refusal;

/// Tells a consumer what a body is, if it is neither text nor bytes.
const BODY_HEADER: &str = "caplab.body";
const TRANSFORMATION: &str = "transformation";
const MAP_JSON: &str = "jms-map-json";
/// Parsed JSON takes many times the memory of its text.
const MAP_JSON_LIMIT: usize = 1 << 20;

/// How a connection names its own temporary destinations.
const LOCAL_PREFIXES: [(&str, Kind); 2] = [
    ("/temp-queue/", Kind::TemporaryQueue),
    ("/temp-topic/", Kind::TemporaryTopic),
];

/// The protocol's own headers never pass as properties, so a sender cannot forge them for a receiver.
fn is_reserved(name: &str) -> bool {
    matches!(
        name,
        "destination"
            | "message-id"
            | "subscription"
            | "ack"
            | "receipt"
            | "transaction"
            | "content-length"
            | "persistent"
            | "expires"
            | "priority"
            | "timestamp"
            | "correlation-id"
            | "reply-to"
            | "type"
            | "redelivered"
            | "original-destination"
            | "browser"
            | "amq-msg-type"
            | "JMSXUserID"
            | BODY_HEADER
            | PRODUCER_HEADER
            | SEQUENCE_HEADER
    )
}

pub(super) fn required<'a>(frame: &'a Frame<'_>, name: &'static str) -> Result<&'a str, Refusal> {
    frame.header(name).ok_or(Refusal::MissingHeader(name))
}

pub(super) fn parse_number<T: FromStr>(name: &str, text: &str) -> Result<T, Refusal> {
    text.trim().parse().map_err(|_| Refusal::BadValue {
        name: name.into(),
        expected: "a whole number in its range",
    })
}

/// Strict, because a `persistent:yes` that was taken for false would lose messages quietly.
pub(super) fn parse_flag(name: &str, text: &str) -> Result<bool, Refusal> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("true") => Ok(true),
        text if text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(Refusal::BadValue {
            name: name.into(),
            expected: "true or false",
        }),
    }
}

fn number<T: FromStr>(frame: &Frame<'_>, name: &str) -> Result<Option<T>, Refusal> {
    let text = frame.header(name);
    text.map(|text| parse_number(name, text)).transpose()
}

/// Whether a frame asks for maps in JSON. Any other transformation that changes a body is refused.
pub(super) fn wants_maps(frame: &Frame<'_>) -> Result<bool, Refusal> {
    match frame.header(TRANSFORMATION).map(str::trim) {
        None | Some("jms-byte") => Ok(false),
        Some(MAP_JSON) => Ok(true),
        Some(other) => Err(Refusal::UnknownTransformation(format!("{other:.40}"))),
    }
}

/// The body of a SEND. As in ActiveMQ, only text is ever transformed.
pub(super) fn read_body<'a>(frame: &Frame<'a>) -> Result<(Format, Cow<'a, [u8]>), Refusal> {
    match (frame.header("amq-msg-type"), frame.header("content-length")) {
        (Some("text"), _) | (None, None) if wants_maps(frame)? => read_map(frame.body),
        (Some("text"), _) | (None, None) => Ok((Format::Text, frame.body.into())),
        (Some("bytes"), _) | (None, Some(_)) => Ok((Format::Bytes, frame.body.into())),
        (Some(_), _) => Err(Refusal::BadHeader {
            name: "amq-msg-type",
            expected: "text or bytes",
        }),
    }
}

fn read_map(text: &[u8]) -> Result<(Format, Cow<'static, [u8]>), Refusal> {
    if text.len() > MAP_JSON_LIMIT {
        return Err(Refusal::Limit {
            what: "bytes in a jms-map-json body",
            limit: MAP_JSON_LIMIT,
        });
    }
    let map = json::to_map(text).ok_or_else(|| Refusal::BadValue {
        name: "a jms-map-json body".into(),
        expected: r#"like {"map":{"entry":[{"string":["city","Oslo"]},{"string":"count","int":3}]}}"#,
    })?;
    let format = Format::Java {
        kind: commands::body::MAP,
        compressed: false,
    };
    Ok((format, Vec::from(map).into()))
}

/// The broker's name for the temporary destination that `owner` calls `name`, if it is one.
pub(super) fn temporary(owner: &str, name: &str) -> Option<String> {
    let (rest, kind) = LOCAL_PREFIXES
        .iter()
        .find_map(|(prefix, kind)| Some((name.strip_prefix(prefix)?, kind)))?;
    Some(format!("{}{owner}:{rest}", kind.prefix()))
}

/// The reverse of [`temporary`]; any other address stays as it is.
fn local_name<'a>(owner: &str, address: &'a str) -> Cow<'a, str> {
    let own = |(prefix, kind): &(&str, Kind)| {
        let rest = address
            .strip_prefix(kind.prefix())?
            .strip_prefix(owner)?
            .strip_prefix(':')?;
        Some(format!("{prefix}{rest}").into())
    };
    LOCAL_PREFIXES
        .iter()
        .find_map(own)
        .unwrap_or(address.into())
}

/// Reads a SEND. `envelope` has the destination, and the id to use unless the client chose one.
pub(super) fn message<'a>(
    frame: &'a Frame<'_>,
    mut envelope: Envelope<'a>,
    reply_to: Option<&'a str>,
    (format, body): (Format, &'a [u8]),
    wall_millis: u64,
) -> Result<Message<'a>, Refusal> {
    if let Some(producer) = frame.header(PRODUCER_HEADER) {
        let sequence =
            number(frame, SEQUENCE_HEADER)?.ok_or(Refusal::MissingHeader(SEQUENCE_HEADER))?;
        envelope = Envelope {
            producer,
            sequence,
            resendable: true,
            ..envelope
        };
    } else if frame.header(SEQUENCE_HEADER).is_some() {
        return Err(Refusal::MissingHeader(PRODUCER_HEADER));
    }
    // ActiveMQ's default is false, under which a restart loses messages that have a receipt.
    envelope.persistent = parse_flag("persistent", frame.header("persistent").unwrap_or("true"))?;
    envelope.expires = number(frame, "expires")?.unwrap_or(0);
    let mut properties: Vec<(&str, Value<'_>)> = Vec::new();
    for (name, value) in frame.headers.iter().filter(|(name, _)| !is_reserved(name)) {
        if properties.iter().all(|(earlier, _)| earlier != name) {
            properties.push((name, Value::Text(value)));
        }
    }
    let details = Details {
        format,
        timestamp: number(frame, "timestamp")?.unwrap_or(wall_millis),
        priority: number::<u8>(frame, "priority")?.unwrap_or(4).min(9),
        correlation: frame.header("correlation-id"),
        reply_to,
        type_name: frame.header("type"),
        properties,
    };
    Ok(Message {
        envelope,
        details,
        body,
    })
}

/// Ends a MESSAGE frame with the message's own headers and body.
pub(super) fn write_message(
    writer: FrameWriter<'_>,
    message: &Message<'_>,
    delivery: &Delivery,
    owner: &str,
) {
    let Message {
        envelope, details, ..
    } = message;
    let (destination, expires) = delivery.destination_and_expiry(envelope);
    let original = (delivery.moved_to.is_some()).then_some(envelope.destination);
    let mut writer = writer
        .header("destination", &local_name(owner, destination))
        .formatted(
            "message-id",
            format_args!("{}:{}", envelope.producer, envelope.sequence),
        )
        .number("timestamp", details.timestamp)
        .number("priority", details.priority)
        .optional("persistent", envelope.persistent.then_some("true"))
        .optional("correlation-id", details.correlation)
        .optional(
            "reply-to",
            details
                .reply_to
                .map(|address| local_name(owner, address))
                .as_deref(),
        )
        .optional("type", details.type_name)
        .number("expires", expires)
        .optional("original-destination", original);
    let (shape, body) = body::plain(message);
    if !matches!(shape, Shape::Text | Shape::Bytes) {
        writer = writer.formatted(BODY_HEADER, shape);
    }
    let is_map = shape == Shape::Map;
    writer = writer.optional(TRANSFORMATION, is_map.then_some(MAP_JSON));
    for (name, value) in &details.properties {
        if !(is_reserved(name) || (is_map && *name == TRANSFORMATION)) {
            writer = writer.formatted(name, value);
        }
    }
    if shape.is_text() && memchr::memchr(0, &body).is_none() {
        writer.body(&body)
    } else {
        writer.number("content-length", body.len()).body(&body)
    }
}
