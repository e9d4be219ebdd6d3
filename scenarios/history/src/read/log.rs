//! Reads `PROCESS TYPE F VALUE [ERROR]` from `jepsen.log`, a console, or `history.txt`.
//!
//! In a log these lines come from one logger, among messages that may hold anything. In
//! `history.txt` they are bare, and only an error goes on over more lines. A line that begins like
//! an operation must be one, wherever an operation may stand.

use super::clojure::Reader;
use super::fields::Fields;
use super::{Mistake, Sink};
use crate::Value;

/// Jepsen's logger of operations, by its old name and its new one.
const LOGGERS: [&str; 2] = ["jepsen.util", "jepsen.print"];
const KINDS: [&str; 4] = ["invoke", "ok", "fail", "info"];

/// What the lines so far have left unfinished.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    Nothing,
    /// The error of an operation.
    Error,
    /// A message that is no operation.
    Message,
}

/// Hands each operation of `text` to `sink`, with the offset of its line.
pub(super) fn for_each(text: &str, sink: &mut Sink) -> Result<(), Mistake> {
    let lines = text.split_inclusive(['\n', '\r']);
    let is_log = lines.clone().any(|line| logged(line).is_some());
    let (mut next, mut open, mut is_empty) = (0, Open::Nothing, true);
    for line in lines {
        let offset = next;
        next += line.len();
        let entry = match logged(line) {
            _ if line.trim().is_empty() => continue,
            Some(entry) => entry,
            // Knossos prints operations again when it explains its verdict.
            None if is_operation(line) && !(is_log && open != Open::Nothing) => line,
            None if !is_empty && line.contains("jepsen.core") && line.contains("Running test") => {
                let cause = "a second test begins here; give each test a file of its own";
                return Err(Mistake::new(offset, cause));
            }
            None if is_log || has_level(line) && !has_kind(line) => {
                open = Open::Message;
                continue;
            }
            None if open != Open::Nothing => continue,
            None => {
                let cause = "this is not EDN, JSON or a line of a Jepsen log";
                return Err(Mistake::new(offset, cause));
            }
        };
        let fields;
        (fields, open) = operation(entry).map_err(|cause| Mistake(offset, cause))?;
        sink(offset, fields)?;
        is_empty = false;
    }
    if is_empty && !ended_before_its_load(text) {
        let cause = "no line of this log is an operation from jepsen.util or jepsen.print";
        return Err(Mistake::new(0, cause));
    }
    Ok(())
}

/// Whether this is a log of Jepsen's with no operation in it, from any logger.
fn ended_before_its_load(text: &str) -> bool {
    let is_invocation = |line: &str| {
        let before = line.split_once(":invoke").map(|it| it.0.trim_end());
        before.is_some_and(|it| !it.ends_with(":type"))
    };
    text.contains("jepsen.") && !text.lines().any(is_invocation)
}

/// The operation in a message that is already apart from its logger, if it is one.
pub(super) fn message(logger: &str, message: &str) -> Result<Option<Fields>, String> {
    let entry = operation_in(message).filter(|_| LOGGERS.contains(&logger));
    entry.map(|it| Ok(operation(it)?.0)).transpose()
}

/// The operation on a line from Jepsen's logger, whatever the layout puts around that name.
fn logged(line: &str) -> Option<&str> {
    let (_, rest) = LOGGERS.iter().find_map(|it| line.split_once(it))?;
    // In a stack trace the name goes on, as in `jepsen.util$real_pmap`.
    let rest = rest.strip_prefix([':', ']', ' ', '\t'])?;
    operation_in(after_separator(rest))
}

fn after_separator(text: &str) -> &str {
    match word(text) {
        (":" | "-" | "--" | "|", rest) => rest.trim_start(),
        _ => text.trim_start(),
    }
}

fn operation_in(message: &str) -> Option<&str> {
    // Some layouts put a thread or a time in brackets first.
    let bracketed = message.strip_prefix('[').and_then(|it| it.split_once(']'));
    let entry = bracketed.map_or(message, |(_, rest)| after_separator(rest));
    let (first, rest) = word(entry);
    (is_number(first) || is_kind(first) || is_kind(word(rest).0)).then_some(entry)
}

/// Whether a line begins like an operation, perhaps a damaged one, and not like prose or data.
fn is_operation(line: &str) -> bool {
    let (process, rest) = word(line);
    let (kind, rest) = word(rest);
    if is_number(process) {
        return kind.starts_with(':') || KINDS.contains(&kind) && rest.starts_with('\t');
    }
    let is_data = line.starts_with(char::is_whitespace) || process.starts_with(['{', '[', '(']);
    process == ":nemesis" && kind.starts_with(':')
        || !is_data && is_kind(kind) && (rest.starts_with('\t') || word(rest).0.starts_with(':'))
}

fn is_number(word: &str) -> bool {
    word.parse::<i64>().is_ok()
}

fn is_kind(word: &str) -> bool {
    word.strip_prefix(':').is_some_and(|it| KINDS.contains(&it))
}

fn has_kind(line: &str) -> bool {
    line.split_whitespace().any(is_kind)
}

fn has_level(line: &str) -> bool {
    let mut words = line.split(|it: char| !it.is_alphabetic());
    words.any(|it| matches!(it, "TRACE" | "DEBUG" | "INFO" | "WARN" | "ERROR"))
}

fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

fn operation(entry: &str) -> Result<(Fields, Open), String> {
    let (process, rest) = word(entry);
    let (kind, rest) = word(rest);
    let (f, rest) = word(rest);
    let mut fields = Fields {
        process: Some(process.trim_matches('"').into()),
        kind: Some(kind.into()),
        f: Some(f.into()),
        ..Fields::default()
    };
    let mut reader = Reader::new(rest);
    let value = reader.form();
    let error = reader.rest().trim_end_matches(['\n', '\r']);
    let open = match value.is_err() || error.starts_with('\t') || !error.trim().is_empty() {
        true => Open::Error,
        false => Open::Nothing,
    };
    let may_have_failed = matches!(kind.trim_start_matches(':'), "fail" | "info");
    // Neither value is judged, and an exception is printed over many lines.
    if process == ":nemesis" || may_have_failed && rest.trim_end().ends_with("#error {") {
        return Ok((fields, open));
    }
    if rest.trim().is_empty() {
        return Err("expected PROCESS TYPE F VALUE, such as `3 :ok :read 1`".to_owned());
    }
    let value = value.map_err(|Mistake(_, cause)| cause)?;
    let is_error = may_have_failed || error.starts_with('\t') || error.trim().starts_with(':');
    if open == Open::Error && !is_error {
        return Err(format!("there is more after the value {value}"));
    }
    // It stands in place of a value, and says that there is none.
    fields.value = Some(value).filter(|it| !may_have_failed || *it != Value::from("timed-out"));
    Ok((fields, open))
}
