//! Events as they move: in runs that share one buffer.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{EventId, Flaw, Lines};

/// What a flow promises. Its events carry it with them, so a collector serves all three at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Reliability {
    /// Logged to disk first, and resent until the end of the flow has stored them.
    #[default]
    EndToEnd,
    /// The next hop's word is trusted. Events go to disk only while that hop fails.
    StoreOnFailure,
    /// No disk, acknowledgement or retry.
    BestEffort,
}

impl Reliability {
    /// Every level, the strongest first.
    pub const ALL: &[Self] = &[Self::EndToEnd, Self::StoreOnFailure, Self::BestEffort];

    /// Its name in settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::EndToEnd => "end-to-end",
            Self::StoreOnFailure => "store-on-failure",
            Self::BestEffort => "best-effort",
        }
    }
}

impl fmt::Display for Reliability {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Reliability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = |name: &str| Self::ALL.iter().find(|it| it.name() == name);
        let found =
            named(text).or_else(|| named(&text.trim().to_lowercase().replace(['_', ' '], "-")));
        found.copied().ok_or_else(|| {
            format!("`{text}` is no reliability: write end-to-end, store-on-failure or best-effort")
        })
    }
}

/// By hand, since each batch has one and a derived reader would copy its name.
impl<'de> Deserialize<'de> for Reliability {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Name;

        impl de::Visitor<'_> for Name {
            type Value = Reliability;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a string")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Reliability, E> {
                text.parse().map_err(E::custom)
            }
        }
        input.deserialize_str(Name)
    }
}

impl From<Reliability> for &str {
    fn from(reliability: Reliability) -> Self {
        reliability.name()
    }
}

/// One line, and its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    /// The same in every copy.
    pub id: EventId,
    /// The line without its ending: UTF-8, unless it has a flaw.
    pub body: &'a [u8],
    /// Why it belongs with the dead letters, if it does.
    pub flaw: Option<Flaw>,
}

/// Consecutive events of one origin. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    first: EventId,
    reliability: Reliability,
    /// Each line, and a newline after it.
    text: Bytes,
    /// By the line's place in `text`, ascending.
    flaws: Vec<(u64, Flaw)>,
}

impl Batch {
    /// Numbers `lines` from `first` on.
    pub fn new(first: EventId, reliability: Reliability, lines: Lines) -> Self {
        Self {
            first,
            reliability,
            text: lines.text.into(),
            flaws: lines.flaws,
        }
    }

    /// What its flow promises.
    pub fn reliability(&self) -> Reliability {
        self.reliability
    }

    /// Its events, in order.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let (mut start, mut flaws) = (0, self.flaws.iter().peekable());
        let ends = memchr::memchr_iter(b'\n', &self.text).zip(0..);
        ends.map(move |(end, place)| Event {
            id: EventId::new(self.first.origin, self.first.sequence.wrapping_add(place)),
            body: &self.text[std::mem::replace(&mut start, end + 1)..end],
            flaw: flaws.next_if(|it| it.0 == place).map(|it| it.1),
        })
    }

    pub(crate) fn first(&self) -> EventId {
        self.first
    }

    pub(crate) fn count(&self) -> u64 {
        memchr::memchr_iter(b'\n', &self.text).count() as u64
    }

    pub(crate) fn flawed(&self) -> u64 {
        self.flaws.len() as u64
    }

    /// About the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        self.text.len() + size_of_val(&*self.flaws) + size_of::<Self>()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_a_peer_sends_can_be_walked(sequence: u64, rest in prop::collection::vec(0..12u8, 0..40)) {
            let start = (EventId::new(1, sequence | (u64::MAX << 1)), Reliability::EndToEnd);
            let bytes = [postcard::to_stdvec(&start).unwrap(), rest].concat();
            if let Ok(batch) = postcard::from_bytes::<Batch>(&bytes) {
                prop_assert_eq!(batch.events().count() as u64, batch.count());
            }
        }
    }
}
