//! Reads a line of a node's output as a message. Its body is passed on as it was written.

use std::{collections::BTreeMap, fmt};

use serde_json::value::RawValue;

use crate::maelstrom::quoted;

const SHAPE: &str = r#"{"src": "n0", "dest": "c0", "body": {"type": ...}}"#;
const DEBUG_PRINT: &str = "A debug print on standard output is the usual cause; \
    write logs to standard error";

type Object<'a> = BTreeMap<String, &'a RawValue>;

pub(super) struct Message<'a> {
    pub(super) source: String,
    pub(super) destination: String,
    /// A JSON object.
    pub(super) body: &'a str,
    /// The whole line.
    pub(super) line: &'a str,
}

impl<'a> Message<'a> {
    /// An error is a clause that has the writer as its subject.
    pub(super) fn read(line: &'a str) -> Result<Self, String> {
        let flaw = |flaw: &str, advice: &str| {
            let expected = format!("Each line there must be one message, {SHAPE}");
            let line = quoted(line);
            format!("wrote {line} to its standard output, {flaw}. {expected}. {advice}")
        };
        let object: Object = serde_json::from_str(line).map_err(|error| {
            let mut values = serde_json::Deserializer::from_str(line).into_iter::<Object>();
            if values.next().is_some_and(|it| it.is_ok()) {
                flaw("which goes on after a message", "End each with a newline")
            } else if error.is_eof() && line.trim_start().starts_with('{') {
                flaw("which is not whole JSON", "Do not spread one over lines")
            } else if error.is_data() && serde_json::from_str::<&RawValue>(line).is_ok() {
                flaw("which is not a JSON object", DEBUG_PRINT)
            } else {
                flaw("which is not JSON", DEBUG_PRINT)
            }
        })?;
        let name = |key: &str| match object.get(key).map(|it| serde_json::from_str(it.get())) {
            Some(Ok(name)) => Ok(name),
            Some(Err(_)) => {
                let advice = "A node learns its own from `init`";
                Err(flaw(&format!("whose `{key}` is not a name"), advice))
            }
            None => Err(flaw(&format!("which has no `{key}`"), DEBUG_PRINT)),
        };
        let (source, destination) = (name("src")?, name("dest")?);
        let body = object.get("body").map(|it| it.get());
        let no_body = || flaw("whose `body` is not an object", "It holds the `type`");
        Ok(Self {
            body: body.filter(|it| it.starts_with('{')).ok_or_else(no_body)?,
            source,
            destination,
            line,
        })
    }

    /// A key of its body, if that has the type `T`.
    pub(super) fn field<T: serde::de::DeserializeOwned>(&self, key: &str) -> Option<T> {
        field(self.body, key)
    }

    /// A clause on what is wrong with it, with its writer as the subject.
    pub(super) fn flaw(&self, flaw: impl fmt::Display) -> String {
        format!("wrote {}, {flaw}", quoted(self.line))
    }
}

/// A key of the JSON object `body`, if it has the type `T`.
pub(super) fn field<T: serde::de::DeserializeOwned>(body: &str, key: &str) -> Option<T> {
    let object: Object = serde_json::from_str(body).ok()?;
    serde_json::from_str(object.get(key)?.get()).ok()
}

/// Writes the keys of `body` but its type, with the numbers of requests last.
pub(super) fn summarize(body: &str, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let object: Object = serde_json::from_str(body).unwrap_or_default();
    let mut keys = Vec::from_iter(object.iter().filter(|it| it.0 != "type"));
    keys.sort_by_key(|(key, _)| ["msg_id", "in_reply_to"].contains(&key.as_str()));
    for (position, (key, value)) in keys.into_iter().enumerate() {
        write!(out, "{}{key}={value}", if position == 0 { "" } else { " " })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_stays_as_it_was_written() {
        let body = r#"{"z": 1.0, "a": 123456789012345678901234567890}"#;
        let line = format!(r#" {{"id": 3, "body": {body}, "dest": "n1", "src": "n0"}}"#);
        let message = Message::read(&line).unwrap();
        assert_eq!((&*message.destination, message.body), ("n1", body));
    }

    #[test]
    fn a_bad_line_is_shown_with_its_flaw() {
        for (line, flaw) in [
            ("got a message", "not JSON. Each line"),
            ("{'src': 'n0'}", "A debug print"),
            ("42", "not a JSON object"),
            ("3 nodes", "not JSON"),
            ("{", "over lines"),
            ("{}{}", "with a newline"),
            (r#"{"type": "init_ok"}"#, "has no `src`"),
            (r#"{"src": null, "dest": "c0"}"#, "`src` is not a name"),
            (r#"{"src": "n0", "dest": "c0", "body": "{}"}"#, "`body` is"),
        ] {
            let error = Message::read(line).err().unwrap();
            assert!(error.contains(line) && error.contains(flaw), "{error}");
        }
    }
}
