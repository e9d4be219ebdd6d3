//! JMS maps and streams in JSON, where each value stands under the name of its type.
//!
//! A map is in the form of ActiveMQ's `jms-map-json`:
//! `{"map":{"entry":[{"string":["city","Oslo"]},{"string":"count","int":3}]}}`. In that form one entry
//! stands alone, without the array, and an empty map is `{"map":""}`. A stream or list is an array, as in
//! `{"stream":[{"int":3},{"string":"Oslo"}]}`.

use std::borrow::Cow;
use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde_json::Value as Json;

use super::body::GROWTH_LIMIT;
use super::codec::Field;
use super::properties::{self, BYTES, CHAR, DEPTH_LIMIT, Entry, LIST, MAP, NULL};
use crate::message::Value;

/// The body of a map message, unless it is malformed or too large.
pub(super) fn from_map(content: &[u8]) -> Option<Vec<u8>> {
    let input = if content.is_empty() { &[0; 4] } else { content };
    Printer::whole(input, |printer| printer.map(0))
}

/// The body of a stream message, likewise.
pub(super) fn from_stream(input: &[u8]) -> Option<Vec<u8>> {
    Printer::whole(input, |printer| {
        printer.array("stream", 0, |_, rest| !rest.is_empty())
    })
}

/// A property as STOMP and the console show it.
impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Text(value) => value.fmt(out),
            Value::Boolean(value) => value.fmt(out),
            Value::Byte(value) => value.fmt(out),
            Value::Short(value) => value.fmt(out),
            Value::Int(value) => value.fmt(out),
            Value::Long(value) => value.fmt(out),
            Value::Float(value) => write!(out, "{value:?}"),
            Value::Double(value) => write!(out, "{value:?}"),
            Value::Java(bytes) => from_property(bytes).fmt(out),
        }
    }
}

/// A property that has no plain text: JSON, or failing that its bytes in Base64.
fn from_property(input: &[u8]) -> String {
    if input == [NULL] {
        return String::new();
    }
    Printer::whole(input, |printer| printer.value(0))
        .and_then(|json| String::from_utf8(json).ok())
        .unwrap_or_else(|| BASE64_STANDARD.encode(input))
}

/// Writes as it reads, since a tree of the values could take hundreds of times the memory.
struct Printer<'a> {
    input: &'a [u8],
    output: Vec<u8>,
}

impl<'a> Printer<'a> {
    fn whole(input: &'a [u8], print: impl FnOnce(&mut Self) -> Option<()>) -> Option<Vec<u8>> {
        let output = Vec::new();
        let mut printer = Printer { input, output };
        printer.object(print)?;
        printer.input.is_empty().then_some(printer.output)
    }

    fn read<T: Field<'a>>(&mut self) -> Option<T> {
        T::read(&mut self.input).ok()
    }

    fn put(&mut self, text: &str) -> Option<()> {
        self.output.extend_from_slice(text.as_bytes());
        (self.output.len() <= GROWTH_LIMIT).then_some(())
    }

    fn object(&mut self, print: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.put("{")?;
        print(self)?;
        self.put("}")
    }

    fn name(&mut self, name: &str) -> Option<()> {
        serde_json::to_writer(&mut self.output, name).ok()?;
        self.put(":")
    }

    fn member(&mut self, name: &str, value: impl Serialize) -> Option<()> {
        self.name(name)?;
        serde_json::to_writer(&mut self.output, &value).ok()
    }

    /// Prints the next value as a member of an object.
    fn value(&mut self, depth: u32) -> Option<()> {
        let code = *self.input.first()?;
        if !matches!(code, NULL | CHAR | BYTES | MAP | LIST) {
            return self.scalar();
        }
        self.read::<u8>()?;
        match code {
            NULL => self.member("null", ""),
            CHAR => {
                let character = char::from_u32(self.read::<u16>()?.into())?;
                self.member("char", character)
            }
            BYTES => {
                let bytes: &[u8] = self.read()?;
                self.member("byte-array", BASE64_STANDARD.encode(bytes))
            }
            _ if depth == DEPTH_LIMIT => None,
            MAP => self.map(depth + 1),
            _ => {
                let count: i32 = self.read()?;
                self.array("list", depth + 1, |done, _| done < count)
            }
        }
    }

    fn scalar(&mut self) -> Option<()> {
        match properties::read_entry(&mut self.input, 0).ok()? {
            Entry::Text(text) => self.member("string", text),
            Entry::Other(Value::Boolean(value)) => self.member("boolean", value),
            Entry::Other(Value::Byte(value)) => self.member("byte", value),
            Entry::Other(Value::Short(value)) => self.member("short", value),
            Entry::Other(Value::Int(value)) => self.member("int", value),
            Entry::Other(Value::Long(value)) => self.member("long", value),
            Entry::Other(Value::Float(value)) => self.real("float", value),
            Entry::Other(Value::Double(value)) => self.real("double", value),
            Entry::Other(Value::Text(_) | Value::Java(_)) => None,
        }
    }

    /// What JSON has no number for is spelled as in Java.
    fn real(&mut self, name: &str, value: impl Serialize + Into<f64> + Copy) -> Option<()> {
        match value.into() {
            f64::INFINITY => self.member(name, "Infinity"),
            f64::NEG_INFINITY => self.member(name, "-Infinity"),
            wide if wide.is_nan() => self.member(name, "NaN"),
            _ => self.member(name, value),
        }
    }

    fn array(&mut self, name: &str, depth: u32, more: impl Fn(i32, &[u8]) -> bool) -> Option<()> {
        self.name(name)?;
        self.put("[")?;
        let mut done = 0;
        while more(done, self.input) {
            self.put(if done > 0 { "," } else { "" })?;
            self.object(|printer| printer.value(depth))?;
            done += 1;
        }
        self.put("]")
    }

    fn map(&mut self, depth: u32) -> Option<()> {
        let (open, close, count) = match self.read::<i32>()? {
            ..=0 => return self.member("map", ""),
            1 => ("", "", 1),
            count => ("[", "]", count),
        };
        self.name("map")?;
        self.object(|printer| {
            printer.name("entry")?;
            for done in 0..count {
                printer.put(if done > 0 { "," } else { open })?;
                printer.object(|printer| printer.entry(depth))?;
            }
            printer.put(close)
        })
    }

    fn entry(&mut self, depth: u32) -> Option<()> {
        let key: Cow<'_, str> = self.read()?;
        if properties::starts_with_text(self.input) {
            let Ok(Entry::Text(text)) = properties::read_entry(&mut self.input, 0) else {
                return None;
            };
            return self.member("string", [key, text]);
        }
        self.member("string", key)?;
        self.put(",")?;
        self.value(depth)
    }
}

/// The body of the map message that `json` describes, if it is in the form above.
pub(crate) fn to_map(json: &[u8]) -> Option<BytesMut> {
    let (json, mut output) = (serde_json::from_slice(json).ok()?, BytesMut::new());
    let ("map", map) = only_member(&json)? else {
        return None;
    };
    write_map(&mut output, map, 0).map(|()| output)
}

fn only_member(json: &Json) -> Option<(&str, &Json)> {
    let members = json.as_object().filter(|members| members.len() == 1)?;
    members.iter().next().map(|(name, value)| (&**name, value))
}

/// ActiveMQ leaves out the quotes of any text that looks like a number or a truth value.
fn text(json: &Json) -> Option<Cow<'_, str>> {
    match json {
        Json::String(text) => Some(text.into()),
        Json::Number(_) | Json::Bool(_) => Some(json.to_string().into()),
        _ => None,
    }
}

fn write_map(output: &mut BytesMut, map: &Json, depth: u32) -> Option<()> {
    let entries = match only_member(map) {
        Some(("entry", Json::Array(entries))) => &entries[..],
        Some(("entry", entry)) => std::slice::from_ref(entry),
        _ if map == "" => &[],
        _ => return None,
    };
    output.put_u32(entries.len() as u32);
    for entry in entries {
        let members = entry.as_object()?;
        let other = members.iter().find(|(name, _)| *name != "string");
        let (key, kind, value) = match (members.get("string")?, other, members.len()) {
            (Json::Array(pair), None, _) if pair.len() == 2 => (&pair[0], "string", &pair[1]),
            (key, Some((kind, value)), 2) => (key, &**kind, value),
            _ => return None,
        };
        let fits = |key: &Cow<'_, str>| cesu8::to_java_cesu8(key).len() <= u16::MAX.into();
        text(key).filter(fits)?.write(output);
        write_value(output, kind, value, depth)?;
    }
    Some(())
}

fn write_value(output: &mut BytesMut, kind: &str, json: &Json, depth: u32) -> Option<()> {
    match kind {
        "map" | "list" if depth == DEPTH_LIMIT => return None,
        "map" => {
            output.put_u8(MAP);
            write_map(output, json, depth + 1)?;
        }
        "list" => {
            let items = json.as_array()?;
            output.put_u8(LIST);
            output.put_u32(items.len() as u32);
            for item in items {
                let (kind, value) = only_member(item)?;
                write_value(output, kind, value, depth + 1)?;
            }
        }
        "null" => output.put_u8(NULL),
        "char" => {
            let character: char = text(json)?.parse().ok()?;
            output.put_u8(CHAR);
            output.put_u16(character.try_into().ok()?);
        }
        "byte-array" => {
            output.put_u8(BYTES);
            let bytes = BASE64_STANDARD.decode(&*text(json)?).ok()?;
            bytes.as_slice().write(output);
        }
        _ => properties::write_value(output, scalar(kind, &text(json)?)?),
    }
    Some(())
}

fn scalar<'a>(kind: &str, text: &'a str) -> Option<Value<'a>> {
    Some(match kind {
        "string" => Value::Text(text),
        "boolean" => Value::Boolean(text.parse().ok()?),
        "byte" => Value::Byte(text.parse().ok()?),
        "short" => Value::Short(text.parse().ok()?),
        "int" => Value::Int(text.parse().ok()?),
        "long" => Value::Long(text.parse().ok()?),
        "float" => Value::Float(text.parse().ok()?),
        "double" => Value::Double(text.parse().ok()?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn every_kind_of_value_crosses_both_ways() {
        let entries = [
            r#"{"string":["a\"\u0000","é😀"]}"#,
            r#"{"string":"b","boolean":true}"#,
            r#"{"string":"c","byte":-1}"#,
            r#"{"string":"d","short":2}"#,
            r#"{"string":"e","int":3}"#,
            r#"{"string":"f","long":-9223372036854775808}"#,
            r#"{"string":"g","float":0.1}"#,
            r#"{"string":"h","double":"-Infinity"}"#,
            r#"{"string":"i","double":"NaN"}"#,
            r#"{"string":"j","char":"€"}"#,
            r#"{"string":"k","byte-array":"AP8="}"#,
            r#"{"string":"l","null":""}"#,
            r#"{"string":"m","list":[{"int":1},{"string":"x"},{"map":""}]}"#,
            r#"{"string":"n","map":{"entry":{"string":["o","p"]}}}"#,
        ];
        let json = format!(r#"{{"map":{{"entry":[{}]}}}}"#, entries.join(","));
        let back = from_map(&to_map(json.as_bytes()).unwrap()).unwrap();
        assert_eq!(String::from_utf8(back).unwrap(), json);
    }

    #[test]
    fn json_of_another_form_is_not_a_map() {
        for json in [
            r#"{"city":"Oslo"}"#,
            r#"{"map":{"entry":{"string":"a","byte":300}}}"#,
            r#"{"map":{"entry":{"string":"a","int":1,"long":2}}}"#,
            r#"{"map":{"entry":{"string":["a","b","c"]}}}"#,
        ] {
            assert_eq!(to_map(json.as_bytes()), None, "{json}");
        }
    }

    #[test]
    fn endless_nesting_is_not_translated() {
        assert_eq!(from_stream(&[LIST, 0, 0, 0, 1].repeat(100_000)), None);
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn whatever_is_printed_is_json(bytes in vec(prop_oneof![Just(0), 0..15u8], 0..24)) {
            for json in [from_map(&bytes), from_stream(&bytes)].into_iter().flatten() {
                prop_assert!(serde_json::from_slice::<Json>(&json).is_ok());
            }
        }
    }
}
