//! The map of typed values that carries a message's properties, and a connection's options.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};

use super::codec::{Field, WireError, java_string, take};
use crate::message::Value;

/// The most properties of one message, and how deeply maps and lists may nest in one.
const ENTRY_LIMIT: i32 = 1000;
pub(super) const DEPTH_LIMIT: u32 = 32;

pub(super) const NULL: u8 = 0;
const BOOLEAN: u8 = 1;
const BYTE: u8 = 2;
pub(super) const CHAR: u8 = 3;
const SHORT: u8 = 4;
const INT: u8 = 5;
const LONG: u8 = 6;
const DOUBLE: u8 = 7;
const FLOAT: u8 = 8;
const STRING: u8 = 9;
pub(super) const BYTES: u8 = 10;
pub(super) const MAP: u8 = 11;
pub(super) const LIST: u8 = 12;
const BIG_STRING: u8 = 13;

/// A decoded map. It owns only the strings that Java encodes differently from UTF-8.
#[derive(Debug, Default)]
pub(crate) struct Properties<'a>(Vec<(Cow<'a, str>, Entry<'a>)>);

#[derive(Debug)]
pub(super) enum Entry<'a> {
    Text(Cow<'a, str>),
    Other(Value<'a>),
}

impl<'a> Properties<'a> {
    pub(crate) fn read(bytes: Option<&'a [u8]>) -> Result<Self, WireError> {
        let Some(mut input) = bytes else {
            return Ok(Self::default());
        };
        let count = i32::read(&mut input)?;
        if count > ENTRY_LIMIT {
            return Err(WireError::CrowdedMap);
        }
        let entries =
            (0..count).map(|_| Ok((Field::read(&mut input)?, read_entry(&mut input, 0)?)));
        entries.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        self.0.iter().map(|(name, entry)| match entry {
            Entry::Text(text) => (&**name, Value::Text(text)),
            Entry::Other(value) => (&**name, *value),
        })
    }
}

pub(super) fn starts_with_text(input: &[u8]) -> bool {
    matches!(input, [STRING | BIG_STRING, ..])
}

pub(super) fn read_entry<'a>(input: &mut &'a [u8], depth: u32) -> Result<Entry<'a>, WireError> {
    let start = *input;
    let as_it_came = |rest: &[u8]| Entry::Other(Value::Java(&start[..start.len() - rest.len()]));
    let value = match u8::read(input)? {
        BOOLEAN => Value::Boolean(Field::read(input)?),
        BYTE => Value::Byte(Field::read(input)?),
        SHORT => Value::Short(Field::read(input)?),
        INT => Value::Int(Field::read(input)?),
        LONG => Value::Long(Field::read(input)?),
        DOUBLE => Value::Double(Field::read(input)?),
        FLOAT => Value::Float(Field::read(input)?),
        code @ (STRING | BIG_STRING) => {
            let length = if code == STRING {
                u16::read(input)?.into()
            } else {
                u32::read(input)?
            };
            // A Java string may hold half a surrogate pair, which no Rust string can.
            let text = java_string(take(input, length as usize)?);
            return Ok(text.map_or_else(|_| as_it_came(input), Entry::Text));
        }
        code => {
            skip(code, input, depth)?;
            return Ok(as_it_came(input));
        }
    };
    Ok(Entry::Other(value))
}

/// Steps over a value that only Java clients understand.
fn skip(code: u8, input: &mut &[u8], depth: u32) -> Result<(), WireError> {
    match code {
        NULL => Ok(()),
        CHAR => u16::read(input).map(drop),
        BYTES => <&[u8]>::read(input).map(drop),
        MAP | LIST if depth == DEPTH_LIMIT => Err(WireError::CrowdedMap),
        MAP | LIST => (0..i32::read(input)?).try_for_each(|_| {
            if code == MAP {
                Cow::<str>::read(input)?;
            }
            read_entry(input, depth + 1).map(drop)
        }),
        _ => Err(WireError::UnexpectedType(code)),
    }
}

pub(crate) fn write(output: &mut BytesMut, properties: &[(&str, Value<'_>)]) {
    output.put_u32(properties.len() as u32);
    for &(name, value) in properties {
        Cow::from(name).write(output);
        write_value(output, value);
    }
}

pub(super) fn write_value(output: &mut BytesMut, value: Value<'_>) {
    fn typed<'a>(output: &mut BytesMut, code: u8, value: impl Field<'a>) {
        output.put_u8(code);
        value.write(output);
    }
    match value {
        Value::Text(text) if text.len() < 8000 => typed(output, STRING, Cow::from(text)),
        Value::Text(text) => typed(output, BIG_STRING, &*cesu8::to_java_cesu8(text)),
        Value::Boolean(value) => typed(output, BOOLEAN, value),
        Value::Byte(value) => typed(output, BYTE, value),
        Value::Short(value) => typed(output, SHORT, value),
        Value::Int(value) => typed(output, INT, value),
        Value::Long(value) => typed(output, LONG, value),
        Value::Float(value) => typed(output, FLOAT, value),
        Value::Double(value) => typed(output, DOUBLE, value),
        Value::Java(bytes) => output.put_slice(bytes),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn every_kind_of_value_survives() {
        let long = "😀".repeat(20_000);
        let values = [
            Value::Text("a\0é"),
            Value::Text(&long),
            Value::Boolean(true),
            Value::Byte(-1),
            Value::Short(-2),
            Value::Int(-3),
            Value::Long(i64::MIN),
            Value::Float(1.5),
            Value::Double(-2.5),
            Value::Java(&[LIST, 0, 0, 0, 2, NULL, CHAR, 0, 65]),
            Value::Java(&[STRING, 0, 3, 0xed, 0xa0, 0x80]),
        ];
        let properties = values.map(|value| ("name", value));
        let mut bytes = BytesMut::new();
        write(&mut bytes, &properties);
        assert_eq!(
            Properties::read(Some(&bytes))
                .unwrap()
                .iter()
                .collect::<Vec<_>>(),
            properties
        );
    }

    #[test]
    fn endless_nesting_is_refused() {
        let bytes = [&[0, 0, 0, 1, 0, 0][..], &[LIST, 0, 0, 0, 1].repeat(100_000)].concat();
        assert_eq!(
            Properties::read(Some(&bytes)).unwrap_err(),
            WireError::CrowdedMap
        );
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn arbitrary_bytes_give_an_error_or_the_count_they_claim(
            count in 0..4u8,
            entries in vec(prop_oneof![Just(0), 0..15u8], 0..60),
        ) {
            let bytes = [&[0, 0, 0, count][..], &entries].concat();
            if let Ok(properties) = Properties::read(Some(&bytes)) {
                prop_assert_eq!(properties.iter().count(), usize::from(count));
            }
        }
    }
}
