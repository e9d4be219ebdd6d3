//! Maelstrom's messages: JSON objects, one on a line, with `src`, `dest` and `body`.

use std::fmt;

use caplab_report::clip;
use serde_json::{Value, json};

use super::body::Body;

pub(super) const KEY_DOES_NOT_EXIST: i64 = 20;
pub(super) const PRECONDITION_FAILED: i64 = 22;

/// The name of each code that Maelstrom defines, and whether the request certainly had no effect.
const ERRORS: [(i64, &str, bool); 11] = [
    (0, "timeout", false),
    (1, "node-not-found", true),
    (10, "not-supported", true),
    (11, "temporarily-unavailable", true),
    (12, "malformed-request", true),
    (13, "crash", false),
    (14, "abort", true),
    (KEY_DOES_NOT_EXIST, "key-does-not-exist", true),
    (21, "key-already-exists", true),
    (PRECONDITION_FAILED, "precondition-failed", true),
    (30, "txn-conflict", true),
];

/// The most characters of a program's text in a message.
const LONGEST_QUOTE: usize = 200;

/// The line that sends `body` as the request `id`.
pub(crate) fn envelope(source: &str, destination: &str, id: u64, body: &Value) -> String {
    let mut message = json!({"src": source, "dest": destination, "body": body});
    message["body"]["msg_id"] = id.into();
    format!("{message}\n")
}

/// What a program wrote, fit for a message.
pub(crate) fn quoted(text: &str) -> String {
    let text = clip(text.trim(), LONGEST_QUOTE);
    format!("`{}`", text.replace(char::is_control, " "))
}

/// The body of a reply.
#[derive(Debug)]
pub(crate) enum Reply {
    Ok(Body),
    Error(Error),
}

impl Reply {
    /// Reads `line` as the reply to `request`, which had the number `id`. An error is a clause that
    /// has the writer as its subject.
    pub(crate) fn read(line: &str, id: u64, request: &Value) -> Result<Self, String> {
        let asked = request["type"].as_str().unwrap_or_default();
        let flaw = |flaw: &str| Err(format!("answered `{asked}` with {}, {flaw}", quoted(line)));
        let Ok(mut message) = serde_json::from_str::<Value>(line) else {
            return flaw("which is not JSON; a log belongs on standard error");
        };
        let body = &message["body"];
        if !body.is_object() {
            return flaw("which has no `body`");
        }
        if body["in_reply_to"] != id {
            return flaw(&format!("whose `in_reply_to` must be {id}"));
        }
        match (body["type"].as_str(), body["code"].as_i64()) {
            (Some("error"), Some(code)) => Ok(Self::Error(Error {
                code,
                text: body["text"].as_str().map(quoted),
            })),
            (Some("error"), None) => flaw("whose `code` must be a whole number"),
            (Some(kind), _) if kind.strip_suffix("_ok") == Some(asked) => Ok(Self::Ok(Body {
                fields: message["body"].take(),
                line: line.to_owned(),
            })),
            _ => flaw(&format!("whose `type` must be `{asked}_ok` or `error`")),
        }
    }
}

/// The body of a reply of the type `error`.
#[derive(Debug)]
pub(crate) struct Error {
    pub(super) code: i64,
    text: Option<String>,
}

impl Error {
    /// Whether the request had no effect, and never will. An unknown code does not say so.
    pub(super) fn is_definite(&self) -> bool {
        ERRORS.iter().any(|it| it.0 == self.code && it.2)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "error {}", self.code)?;
        if let Some((_, name, _)) = ERRORS.iter().find(|it| it.0 == self.code) {
            write!(out, " ({name})")?;
        }
        self.text.iter().try_for_each(|it| write!(out, ": {it}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> Result<Reply, String> {
        Reply::read(
            &format!("{{\"body\": {body}}}\r"),
            7,
            &json!({"type": "read"}),
        )
    }

    #[test]
    fn only_the_codes_that_say_so_are_definite() {
        for (code, is_definite) in [
            (0, false),
            (11, true),
            (13, false),
            (14, true),
            (1_000, false),
        ] {
            let reply = read(&format!(
                r#"{{"type": "error", "in_reply_to": 7, "code": {code}}}"#
            ));
            assert!(
                matches!(reply, Ok(Reply::Error(it)) if it.is_definite() == is_definite),
                "{code}"
            );
        }
    }

    #[test]
    fn a_bad_reply_is_quoted_with_its_flaw() {
        for (body, flaw) in [
            ("hello", "not JSON"),
            ("3", "no `body`"),
            (r#"{"type": "read_ok"}"#, "`in_reply_to` must be 7"),
            (
                r#"{"type": "write_ok", "in_reply_to": 7}"#,
                "must be `read_ok` or `error`",
            ),
            (r#"{"type": "error", "in_reply_to": 7}"#, "`code` must be"),
        ] {
            let message = read(body).unwrap_err();
            assert!(
                message.contains(body) && message.contains(flaw),
                "{message}"
            );
        }
    }
}
