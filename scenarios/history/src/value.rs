//! The keys and values that operations carry.

use std::fmt;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::{List, Text};

/// A key, argument or result: as much of JSON and EDN as the checkers tell apart.
///
/// Keywords and fractions are read as text, sets as lists, and maps as lists of pairs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Value {
    /// No value: `nil` or `null`.
    #[default]
    Nil,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A string.
    Text(Text),
    /// A sequence, such as the `[expected, new]` of a compare-and-set.
    List(List),
}

impl Value {
    /// A list of two values.
    pub fn pair(first: impl Into<Value>, second: impl Into<Value>) -> Self {
        Self::List([first.into(), second.into()].into())
    }

    /// Whether there is no value.
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    /// The number, if this is one.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    /// The string, if this is one.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The elements, if this is a list.
    pub fn as_list(&self) -> Option<&[Value]> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }

    /// Both elements, if this is a list of two.
    pub fn as_pair(&self) -> Option<(&Value, &Value)> {
        match self.as_list()? {
            [first, second] => Some((first, second)),
            _ => None,
        }
    }
}

macro_rules! from_integer {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Value {
            fn from(number: $integer) -> Self {
                i64::try_from(number).map_or_else(|_| number.to_string().into(), Self::Int)
            }
        }
    )*};
}
from_integer!(i32, i64, u32, u64, usize);

impl From<()> for Value {
    fn from((): ()) -> Self {
        Self::Nil
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<Text> for Value {
    fn from(text: Text) -> Self {
        Self::Text(text)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// For a sentence: long lists and strings are cut short.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ITEMS: usize = 8;
        const CHARACTERS: usize = 48;
        match self {
            Self::Nil => out.write_str("nil"),
            Self::Bool(flag) => write!(out, "{flag}"),
            Self::Int(number) => write!(out, "{number}"),
            // The end is kept, because values that grow by appending differ there.
            Self::Text(text) => match text.char_indices().nth_back(CHARACTERS) {
                Some((cut, _)) => write!(out, "…{:?}", &text[cut..]),
                None => write!(out, "{text:?}"),
            },
            Self::List(items) => {
                out.write_str("[")?;
                for (position, item) in items.iter().take(ITEMS).enumerate() {
                    write!(out, "{}{item}", if position == 0 { "" } else { " " })?;
                }
                if items.len() > ITEMS {
                    write!(out, " and {} more", items.len() - ITEMS)?;
                }
                out.write_str("]")
            }
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nil => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(number) => serializer.serialize_i64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items.iter()),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Nil)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    /// JSON has one kind of number, and some writers spell 3 as 3.0.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        // Two whole numbers this large could be rounded to one.
        if number.abs() >= i64::MAX as f64 {
            return Err(E::custom(
                "this number is too large to read exactly; write it as a string",
            ));
        }
        let whole = number as i64;
        Ok(if whole as f64 == number {
            whole.into()
        } else {
            number.to_string().into()
        })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Value>().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some((key, value)) = entries.next_entry::<Value, Value>()? {
            pairs.push(Value::pair(key, value));
        }
        pairs.sort_unstable();
        Ok(Value::List(pairs.into()))
    }
}
