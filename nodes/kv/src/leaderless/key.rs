//! A key's bytes. Each message and report copies its key, so a short one is held in place.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Visitor};

/// The most that fits without making a key larger than a [`Bytes`].
const SHORT: usize = 23;

/// A key. It compares, and is encoded, as its bytes are.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(Storage);

/// Each key has only one form, so equal keys are equal here.
#[derive(Clone, PartialEq, Eq)]
enum Storage {
    /// The length, and the bytes followed by zeros.
    Short(u8, [u8; SHORT]),
    Long(Bytes),
}

impl Key {
    /// A copy of `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        let mut short = [0; SHORT];
        Self(match short.get_mut(..bytes.len()) {
            Some(start) => {
                start.copy_from_slice(bytes);
                Storage::Short(bytes.len() as u8, short)
            }
            None => Storage::Long(Bytes::copy_from_slice(bytes)),
        })
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::new(text.as_bytes())
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Short(length, bytes) => &bytes[..usize::from(*length)],
            Storage::Long(bytes) => bytes,
        }
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match self == other {
            true => Ordering::Equal,
            false => self[..].cmp(other),
        }
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self);
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\"{}\"", self.escape_ascii())
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(KeyVisitor)
    }
}

struct KeyVisitor;

impl Visitor<'_> for KeyVisitor {
    type Value = Key;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the bytes of a key")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Key, E> {
        Ok(Key::new(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_any_length_behave_as_their_bytes() {
        let lengths = [0, 1, SHORT, SHORT + 1];
        let all = Vec::from_iter(lengths.iter().flat_map(|it| [vec![0; *it], vec![7; *it]]));
        for bytes in &all {
            let (key, encoded) = (Key::new(bytes), postcard::to_stdvec(bytes).unwrap());
            assert_eq!(postcard::to_stdvec(&key).unwrap(), encoded);
            assert_eq!(postcard::from_bytes::<Key>(&encoded).unwrap(), key);
            for other in &all {
                assert_eq!(key.cmp(&Key::new(other)), bytes.cmp(other));
            }
        }
    }
}
