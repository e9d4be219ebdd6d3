//! Reads histories that Jepsen or caplab saved: EDN, JSON, JSON Lines, or log lines.
//!
//! The content decides the format. Entries are parsed one at a time, so memory goes to the history
//! and not to a syntax tree of the whole file.

mod clojure;
mod entries;
mod events;
mod fields;
mod fit;
mod log;
#[cfg(test)]
mod tests;

use self::clojure::{Reader, skip_blanks};
use self::events::Builder;
use self::fields::Fields;
use crate::{History, Model, Value};

/// Why a file is not a history of the model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ReadError {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

/// An error at a byte offset. Lines are counted only when there is one to report.
struct Mistake(usize, String);

impl Mistake {
    fn new(offset: usize, cause: &str) -> Self {
        Self(offset, cause.to_owned())
    }

    /// For a mistake in a part of the file that begins at `offset`.
    fn after(self, offset: usize) -> Self {
        Self(offset + self.0, self.1)
    }
}

/// Takes an entry and its offset.
type Sink<'a> = dyn FnMut(usize, Fields) -> Result<(), Mistake> + 'a;

/// Reads a history, and makes sure that its operations are those of `model`.
///
/// Jepsen's `[key value]` pairs for independent objects become keys. A process that has a name gets
/// a negative number. An entry that is neither an operation nor a fault is an error.
pub fn read(file: &[u8], model: Model) -> Result<History, ReadError> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    parse(file, model).map_err(|Mistake(offset, cause)| {
        let breaks = file[..offset].iter().enumerate().filter(|&(at, &byte)| {
            byte == b'\n' || byte == b'\r' && file.get(at + 1) != Some(&b'\n')
        });
        ReadError {
            line: breaks.count() + 1,
            cause,
        }
    })
}

fn parse(file: &[u8], model: Model) -> Result<History, Mistake> {
    let text = str::from_utf8(file).map_err(|error| {
        Mistake(
            error.valid_up_to(),
            "this is not UTF-8 text; save the file as UTF-8".to_owned(),
        )
    })?;
    let (mut builder, mut offsets) = (Builder::new(model), Vec::new());
    entries::for_each(text, &mut |offset, fields| {
        offsets.push(offset);
        builder.push(fields).map_err(|cause| Mistake(offset, cause))
    })?;
    let mut history = builder.history;
    fit::fit(&mut history, model).map_err(|(index, cause)| Mistake(offsets[index], cause))?;
    Ok(history)
}

/// Reads one value as a history would have it, in JSON or EDN.
pub fn read_value(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).or_else(|_| {
        let mut reader = Reader::new(text);
        let value = reader.form().ok();
        let whole = value.filter(|_| skip_blanks(reader.rest()).is_empty());
        whole.ok_or_else(|| r#"write one value, such as 0, nil, [1 2] or "two words""#.to_owned())
    })
}
