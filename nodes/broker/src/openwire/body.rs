//! A message's body for readers other than Java. Nothing is left out: what cannot be translated goes as
//! OpenWire carried it.

use std::borrow::Cow;
use std::fmt;

use super::commands::body;
use super::json;
use super::translate::read_text;
use crate::message::{Format, Message};

/// Inflating and translating stop here, so that a small message cannot claim all memory.
pub(super) const GROWTH_LIMIT: usize = 100 << 20;

/// What a plain body holds. Its name goes to STOMP consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Text,
    Bytes,
    /// In JSON.
    Map,
    /// In JSON.
    Stream,
    /// In Java's serialisation.
    Object,
    Untranslated {
        kind: u8,
        compressed: bool,
    },
}

impl Shape {
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Shape::Text | Shape::Map | Shape::Stream)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Shape::Text => out.write_str("text"),
            Shape::Bytes => out.write_str("bytes"),
            Shape::Map => out.write_str("map"),
            Shape::Stream => out.write_str("stream"),
            Shape::Object => out.write_str("object"),
            Shape::Untranslated { kind, compressed } => {
                let suffix = if compressed { "-compressed" } else { "" };
                write!(out, "openwire-{kind}{suffix}")
            }
        }
    }
}

pub(crate) fn plain<'a>(message: &Message<'a>) -> (Shape, Cow<'a, [u8]>) {
    let content = message.body;
    match message.details.format {
        Format::Text => (Shape::Text, content.into()),
        Format::Bytes => (Shape::Bytes, content.into()),
        Format::Java { kind, compressed } => translate(kind, compressed, content)
            .unwrap_or((Shape::Untranslated { kind, compressed }, content.into())),
    }
}

fn translate(kind: u8, compressed: bool, content: &[u8]) -> Option<(Shape, Cow<'_, [u8]>)> {
    let inflate =
        |bytes| miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(bytes, GROWTH_LIMIT).ok();
    let content: Cow<'_, [u8]> = match (compressed && !content.is_empty(), kind) {
        (false, _) => content.into(),
        // The length comes first. The client compresses its whole buffer, which may be longer.
        (true, body::BYTES) => {
            let (length, deflated) = content.split_first_chunk()?;
            let mut bytes = inflate(deflated)?;
            bytes.truncate(u32::from_be_bytes(*length) as usize);
            bytes.into()
        }
        (true, _) => inflate(content)?.into(),
    };
    Some(match kind {
        body::PLAIN | body::TEXT if content.is_empty() => (Shape::Text, content),
        body::TEXT => (Shape::Text, read_text(&content)?.into_owned().into()),
        body::BYTES => (Shape::Bytes, content),
        body::MAP => (Shape::Map, json::from_map(&content)?.into()),
        body::STREAM => (Shape::Stream, json::from_stream(&content)?.into()),
        body::OBJECT => (Shape::Object, content),
        _ => return None,
    })
}
