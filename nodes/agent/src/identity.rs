//! What names an event, and how it travels as a record of the stream.
//!
//! | Part of the record | Holds |
//! |---|---|
//! | Key | The [`EventId`] as text |
//! | Value | The line, without its ending or a byte-order mark |
//! | Header `flaw` | A [`Flaw`]'s name, on a bad line only |
//! | Partition | [`EventId::partition`], so all copies of an event meet one consumer |
//!
//! An origin's events usually arrive in order, but a failover between collectors can repeat and
//! reorder them. [`Seen`](crate::Seen) drops the repeats in any order.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An event's name, which is the same in every copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventId {
    /// Drawn at random by the logical node that first accepted the event.
    pub origin: u64,
    /// Counts that origin's events from 0, without gaps.
    pub sequence: u64,
}

impl EventId {
    /// An identity with these fields.
    pub fn new(origin: u64, sequence: u64) -> Self {
        Self { origin, sequence }
    }

    /// Reads what `Display` writes, such as `00c0ffee00c0ffee-17`. Another producer's key gives
    /// `None`.
    pub fn from_key(key: &[u8]) -> Option<Self> {
        let (origin, rest) = key.split_first_chunk::<16>()?;
        let sequence = rest.strip_prefix(b"-").filter(|it| !it.is_empty())?;
        let number = |digits: &[u8], radix: u32| {
            digits.iter().try_fold(0_u64, |number, digit| {
                let digit = char::from(*digit).to_digit(radix)?;
                number.checked_mul(radix.into())?.checked_add(digit.into())
            })
        };
        Some(Self::new(number(origin, 16)?, number(sequence, 10)?))
    }

    /// Appends its text.
    pub(crate) fn put(self, out: &mut Vec<u8>) {
        let digit = |place: u32| b"0123456789abcdef"[(self.origin >> (4 * place)) as usize & 15];
        out.extend((0..16).rev().map(digit));
        out.push(b'-');
        out.extend_from_slice(itoa::Buffer::new().format(self.sequence).as_bytes());
    }

    /// Which of a topic's `partitions` takes it, from 0.
    pub fn partition(self, partitions: usize) -> usize {
        (self.origin % partitions.max(1) as u64) as usize
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.put(&mut text);
        out.pad(&String::from_utf8_lossy(&text))
    }
}

/// Why a line belongs with the dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flaw {
    /// It was over the limit, and only its beginning is kept.
    TooLong,
    /// It is not UTF-8. Its bytes are kept as they were.
    NotUtf8,
}

impl Flaw {
    /// The record header that holds a flaw's [`name`](Self::name).
    pub const HEADER: &str = "flaw";

    /// `too-long` or `not-utf8`.
    pub fn name(self) -> &'static str {
        match self {
            Self::TooLong => "too-long",
            Self::NotUtf8 => "not-utf8",
        }
    }

    /// The flaw with this name.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        [Self::TooLong, Self::NotUtf8]
            .into_iter()
            .find(|flaw| flaw.name().as_bytes() == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_keys_are_identities() {
        let id = EventId::new(0xc0ffee, 17);
        assert_eq!(id.to_string(), "0000000000c0ffee-17");
        assert_eq!(EventId::from_key(b"0000000000c0ffee-17"), Some(id));
        for key in ["", "ab-17", "0000000000c0ffee-", "0000000000c0ffee-+1"] {
            assert_eq!(EventId::from_key(key.as_bytes()), None, "{key}");
        }
    }
}
