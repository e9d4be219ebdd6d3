//! Tells a file's format, and splits EDN and JSON into entries.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::clojure::{Reader, is_blank, skip_blanks};
use super::fields::Fields;
use super::{Mistake, Sink, log};
use crate::{Text, Value};

/// Hands each entry of `text` to `sink`, with its offset.
pub(super) fn for_each(text: &str, sink: &mut Sink) -> Result<(), Mistake> {
    let start = skip_blanks(text);
    let within = start.strip_prefix(['[', '(']).map(skip_blanks);
    // A bracket may also open the first of many tuples, or a line of a log.
    let within =
        within.filter(|it| it.is_empty() || it.starts_with(['{', '[', '(', '#', ']', ')']));
    let first = within.unwrap_or(start);
    let entry = match first.chars().next() {
        Some('{') if first[1..].trim_start().starts_with('"') => json_entry,
        None | Some('{' | '#' | ']' | ')') => edn_entry,
        Some('[' | '(') => match first[1..]
            .split(is_blank)
            .filter(|it| !it.is_empty())
            .nth(1)
        {
            Some(kind) if kind.starts_with('"') => json_entry,
            Some(kind) if kind.starts_with(':') => edn_entry,
            _ if within.is_some() => edn_entry,
            _ => return log::for_each(text, sink),
        },
        Some(_) => return log::for_each(text, sink),
    };
    let closer = within.map(|_| if start.starts_with('[') { ']' } else { ')' });
    sequence(text, first, closer, entry, sink)
}

/// The fields of the entry that begins a text, and what follows it. Offsets count from the entry.
/// A message of a JSON log that is not an operation has no fields.
type Entry<'a> = Result<(Option<Fields>, &'a str), Mistake>;

/// The entries of `text` from `rest` on, up to `closer` if they are in brackets.
fn sequence<'a>(
    text: &str,
    mut rest: &'a str,
    closer: Option<char>,
    entry: fn(&'a str) -> Entry<'a>,
    sink: &mut Sink,
) -> Result<(), Mistake> {
    let offset = |rest: &str| text.len() - rest.len();
    loop {
        rest = skip_blanks(rest);
        let mut blanks = Reader::new(rest);
        blanks.skip().map_err(|it| it.after(offset(rest)))?;
        rest = blanks.rest();
        if let Some(after) = closer.and_then(|closer| rest.strip_prefix(closer)) {
            return match skip_blanks(after) {
                "" => Ok(()),
                more => Err(Mistake::new(
                    offset(more),
                    "there is more after the end of the history",
                )),
            };
        }
        if rest.is_empty() {
            return closer.map_or(Ok(()), |closer| {
                Err(Mistake(
                    text.trim_end().len(),
                    format!("the file ends before the history's closing `{closer}`"),
                ))
            });
        }
        let (fields, after) = entry(rest).map_err(|it| it.after(offset(rest)))?;
        fields.map_or(Ok(()), |fields| sink(offset(rest), fields))?;
        rest = after;
    }
}

fn json_entry(text: &str) -> Entry<'_> {
    let (fields, rest) = if text.starts_with('[') {
        let (items, rest) = json(text)?;
        (Fields::of_tuple(items), rest)
    } else {
        let (object, rest) = json::<BTreeMap<Text, Value>>(text)?;
        // With `--logging-json`, each line of `jepsen.log` is such an object.
        let text_of = |name| object.get(name).and_then(Value::as_text);
        if let Some((logger, message)) = text_of("logger_name").zip(text_of("message"))
            && !object.contains_key("process")
        {
            let fields = log::message(logger, message).map_err(|cause| Mistake(0, cause))?;
            return Ok((fields, rest));
        }
        (Fields::of_map(object.into_iter()), rest)
    };
    Ok((Some(fields.map_err(|cause| Mistake(0, cause))?), rest))
}

/// The value that begins `text`, and what follows it.
fn json<T: DeserializeOwned + Default>(text: &str) -> Result<(T, &str), Mistake> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<T>();
    let value = stream.next().transpose().map_err(|error| {
        if error.is_eof() {
            return Mistake::new(0, "the file ends inside this entry");
        }
        let lines_before = text
            .split_inclusive('\n')
            .take(error.line().saturating_sub(1));
        let message = error.to_string();
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause);
        Mistake(
            lines_before.map(str::len).sum(),
            format!("invalid JSON: {cause}"),
        )
    })?;
    Ok((value.unwrap_or_default(), &text[stream.byte_offset()..]))
}

fn edn_entry(text: &str) -> Entry<'_> {
    let mut reader = Reader::new(text);
    reader.skip_tag();
    let fields = match reader.rest().chars().next() {
        Some('{') => edn_map(&reader.items('}')?),
        Some('[') => Fields::of_tuple(reader.items(']')?),
        Some('(') => Fields::of_tuple(reader.items(')')?),
        _ => Err(
            "expected an entry such as {:process 0, :type :invoke, :f :read, :value nil}".into(),
        ),
    };
    let fields = fields.map_err(|cause| Mistake(0, cause))?;
    Ok((Some(fields), reader.rest()))
}

fn edn_map(items: &[Value]) -> Result<Fields, String> {
    let (entries, []) = items.as_chunks() else {
        return Err("invalid EDN: a key of this entry has no value".to_owned());
    };
    let named = (entries.iter()).filter_map(|[name, value]| Some((name.as_text()?, value.clone())));
    Fields::of_map(named)
}
