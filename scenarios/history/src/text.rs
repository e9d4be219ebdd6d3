//! The strings of a history.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use lean_string::LeanStr;
use serde::{Deserialize, Serialize};

/// An immutable string that is cheap to clone, and that does not allocate up to 16 bytes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text(LeanStr);

impl Text {
    /// A copy of `text`.
    pub fn new(text: impl AsRef<str>) -> Self {
        Self(text.as_ref().into())
    }

    /// Its characters.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(out)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(out)
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.as_str().to_owned()
    }
}

macro_rules! from_string {
    ($($string:ty),*) => {$(
        impl From<$string> for Text {
            #[inline]
            fn from(text: $string) -> Self {
                Self::new(text)
            }
        }
    )*};
}
from_string!(&str, String, &String, Box<str>, Arc<str>, Cow<'_, str>);

macro_rules! equals_string {
    ($($string:ty),*) => {$(
        impl PartialEq<$string> for Text {
            #[inline]
            fn eq(&self, other: &$string) -> bool {
                self[..] == other[..]
            }
        }

        impl PartialEq<Text> for $string {
            #[inline]
            fn eq(&self, other: &Text) -> bool {
                other == self
            }
        }
    )*};
}
equals_string!(str, &str, String);
