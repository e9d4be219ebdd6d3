//! A file's text with the changes made to it, and errors that point into it.

use std::{fmt, fs::File, io::Read, path::Path};

use toml::{
    Value,
    de::{DeTable, DeValue},
};

const LARGEST_FILE: u64 = 8 << 20;

/// Bad input: what is wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    /// A file, a built-in scenario or a `--set`.
    origin: String,
    /// The number and the text of the line.
    line: Option<(usize, String)>,
    message: String,
}

impl Error {
    /// An error about `origin` as a whole. An empty one is left out of the message.
    pub fn new(origin: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self {
            origin: origin.to_string(),
            line: None,
            message: message.to_string(),
        }
    }

    /// The origin, the line's number and the cause, for a message that must not quote the line.
    pub fn into_parts(self) -> (String, Option<usize>, String) {
        let number = self.line.map(|(number, _)| number);
        (self.origin, number, self.message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            origin, message, ..
        } = self;
        match &self.line {
            Some((number, text)) => {
                write!(out, "{origin}:{number}: {message}\n  {number} | {text}")
            }
            None if origin.is_empty() => out.write_str(message),
            None => write!(out, "{origin}: {message}"),
        }
    }
}

/// A TOML file.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The path or the built-in name, as the user gave it.
    pub origin: String,
    /// As it was read, without a byte order mark.
    pub text: String,
    /// The text as parsed, with the changes applied.
    pub document: toml::Table,
    /// Each dotted key that was set, and its value as typed.
    pub changes: Vec<(String, String)>,
}

impl Source {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let failure = |cause: &dyn fmt::Display| Error::new(path.display(), cause);
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| failure(&error))?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(failure(&format!(
                "a TOML file may have {} MiB at most",
                LARGEST_FILE >> 20
            )));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| failure(&"the file is not UTF-8 text; save it as UTF-8"))?;
        Self::parse(&path.display().to_string(), &text)
    }

    /// Reads `text`, which errors call `origin`.
    pub fn parse(origin: &str, text: &str) -> Result<Self, Error> {
        let mut source = Self {
            origin: origin.to_owned(),
            text: text.trim_start_matches('\u{feff}').to_owned(),
            ..Self::default()
        };
        source.document = source.text.parse().map_err(|error: toml::de::Error| {
            let mut error = source.error_at(error.span().map(|it| it.start), error.message());
            let line = error.line.as_ref().map_or("", |(_, text)| text);
            if line.contains(['“', '”', '‘', '’']) {
                error.message = "this line has curly quotes; TOML needs straight ones (\")".into();
            } else if line.contains('\u{a0}') {
                error.message = "this line has a no-break space; type a plain one".into();
            }
            error
        })?;
        Ok(source)
    }

    /// Sets a dotted key. The value is TOML or, failing that, plain text.
    pub fn set(&mut self, key: &str, typed: &str) -> Result<(), Error> {
        let (key, typed) = (key.trim(), typed.trim());
        let refusal = |cause: String| Error::new(format!("--set {key}={typed}"), cause);
        let mut document = Value::Table(self.document.clone());
        let mut slot = &mut document;
        for step in key.split('.') {
            slot = match slot {
                Value::Table(table) => table
                    .entry(step)
                    .or_insert(Value::Table(toml::Table::new())),
                Value::Array(items) => {
                    let count = items.len();
                    let item = step.parse().ok().and_then(|it: usize| items.get_mut(it));
                    item.ok_or_else(|| {
                        refusal(format!(
                            "`{step}` must be a position below {count}, counted from 0"
                        ))
                    })?
                }
                _ => {
                    return Err(refusal(format!(
                        "what comes before `{step}` is a value, not a table"
                    )));
                }
            };
        }
        *slot = typed.parse().unwrap_or_else(|_| Value::from(typed));
        if let Value::Table(table) = document {
            self.document = table;
        }
        self.changes.retain(|(known, _)| known != key);
        self.changes.push((key.to_owned(), typed.to_owned()));
        Ok(())
    }

    /// Gives a value to a dotted key of a table, as if the file had it.
    pub fn insert(&mut self, key: &str, value: Value) {
        let mut table = Some(&mut self.document);
        let mut steps = key.split('.');
        let last = steps.next_back().unwrap_or(key);
        for step in steps {
            let inner = table.map(|it| it.entry(step).or_insert(toml::Table::new().into()));
            table = inner.and_then(Value::as_table_mut);
        }
        table.map(|it| it.insert(last.to_owned(), value));
    }

    /// Takes a dotted key out, and with it any table that it leaves empty.
    pub fn remove(&mut self, key: &str) {
        fn remove(table: &mut toml::Table, key: &str) {
            let (first, rest) = key.split_once('.').unwrap_or((key, ""));
            if let Some(Value::Table(inner)) = table.get_mut(first) {
                remove(inner, rest);
                if !inner.is_empty() {
                    return;
                }
            }
            table.remove(first);
        }
        remove(&mut self.document, key);
        self.changes.retain(|(known, _)| known != key);
    }

    /// An error about the key at `path`, or about the nearest table above it that the text has.
    pub(crate) fn error(&self, path: &[String], message: impl fmt::Display) -> Error {
        let overlaps = |key: &str| {
            key.split('.')
                .zip(path)
                .all(|(step, wanted)| step == wanted)
        };
        let (offset, is_exact) = self.locate(path);
        let change =
            self.changes.iter().rev().find(|(key, _)| {
                overlaps(key) && (key.split('.').count() <= path.len() || !is_exact)
            });
        match change {
            Some((key, typed)) => Error::new(format!("--set {key}={typed}"), message),
            None => self.error_at(offset, message),
        }
    }

    /// The offset of as much of `path` as the text has, and whether that is all of it.
    fn locate(&self, path: &[String]) -> (Option<usize>, bool) {
        let Ok(top) = DeTable::parse(&self.text) else {
            return (None, false);
        };
        let top = DeValue::Table(top.into_inner());
        let (mut value, mut offset) = (&top, None);
        for step in path {
            let next = match step.parse::<usize>() {
                Ok(position) if value.is_array() => value.get(position),
                _ => value.get(step.as_str()),
            };
            let Some(next) = next else {
                return (offset, false);
            };
            (value, offset) = (next.get_ref(), Some(next.span().start));
        }
        (offset, true)
    }

    fn error_at(&self, offset: Option<usize>, message: impl fmt::Display) -> Error {
        let line = offset.map(|offset| {
            let before = self
                .text
                .bytes()
                .take(offset)
                .filter(|it| *it == b'\n')
                .count();
            let text = self.text.lines().nth(before).unwrap_or_default();
            let printable = text.chars().filter(|it| !it.is_control() || *it == '\t');
            (before + 1, printable.take(160).collect())
        });
        Error {
            line,
            ..Error::new(&self.origin, message)
        }
    }
}
