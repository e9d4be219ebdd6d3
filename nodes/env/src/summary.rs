//! Summaries of messages, which are made only if a world asks for them.
//!
//! A summary names each client's message or value that it carries as [`carried`] does, such as
//! `index 12: «7080»`. A report can then pick one out, and follow it through the run.

use std::{
    cell::Cell,
    collections::VecDeque,
    fmt,
    hash::{DefaultHasher, Hasher},
};

/// What a name stands between.
pub const NAME_MARKS: [char; 2] = ['«', '»'];
/// Ends the summary of a message that a client keeps until its application asks for the next one.
pub const TO_PREFETCH: &str = " to prefetch";
/// The most characters of a payload in its name.
const LONGEST_NAME: usize = 24;
/// More entries than a summary has room to name.
const MOST_UNACKNOWLEDGED: usize = 10_000;

/// Names `payload` for a summary, in the same way wherever it travels.
///
/// The name is the number that the payload starts with, or else the payload itself if that is a
/// short text, or else a fingerprint. An empty payload has no name.
///
/// ```
/// use caplab_env::summary::carried;
///
/// assert_eq!(carried(b"7080 and the rest"), "«7080»");
/// assert_eq!(carried(b"order 5"), "«order 5»");
/// ```
pub fn carried(payload: &[u8]) -> String {
    let [open, close] = NAME_MARKS;
    let trimmed = payload.trim_ascii_end();
    let first = trimmed.split(|it| *it == b' ').next().unwrap_or_default();
    let is_plain = |text: &&str| {
        let is_awkward = |it: char| it.is_control() || NAME_MARKS.contains(&it);
        (1..=LONGEST_NAME).contains(&text.chars().count()) && !text.contains(is_awkward)
    };
    let number = (str::from_utf8(first).ok()).filter(|it| it.parse::<i64>().is_ok());
    match number.or_else(|| str::from_utf8(trimmed).ok().filter(is_plain)) {
        Some(name) => format!("{open}{name}{close}"),
        None if payload.is_empty() => String::new(),
        None => {
            let mut hasher = DefaultHasher::new();
            hasher.write(payload);
            format!("{open}#{:08x}{close}", hasher.finish() >> 32)
        }
    }
}

/// The names in `summary`, without their marks.
pub fn names(summary: &str) -> impl Iterator<Item = &str> {
    let [open, close] = NAME_MARKS;
    let starts = summary.split(open).skip(1);
    starts.filter_map(move |it| Some(it.split_once(close)?.0))
}

/// Those of `parts` that are not empty, with a space between them.
pub fn joined(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join(" ")
}

/// The names in the log entries that a replica has received and not yet acknowledged. An
/// acknowledgement gives only a position, and with this its summary can name what it covers.
#[derive(Debug, Default)]
pub struct Unacknowledged(VecDeque<(u64, String)>);

impl Unacknowledged {
    /// Notes the entry at `position`, which takes the place of any from there on.
    pub fn receive(&mut self, position: u64, summary: &str) {
        let [open, close] = NAME_MARKS;
        let names = joined(names(summary).map(|it| format!("{open}{it}{close}")));
        self.0
            .truncate(self.0.partition_point(|it| it.0 < position));
        // A long run stops asking for summaries, and so for what acknowledgements cover.
        if self.0.len() == MOST_UNACKNOWLEDGED {
            self.0.pop_front();
        }
        self.0.push_back((position, names));
    }

    /// Takes the names through `position`.
    pub fn acknowledge(&mut self, position: u64) -> String {
        let covered = self.0.partition_point(|it| it.0 <= position);
        joined(self.0.drain(..covered).map(|it| it.1))
    }

    /// Forgets all entries, as when the replica turns to another leader.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// Calls `summary` when it is first formatted, and so never in most runs.
#[inline]
pub(crate) fn lazy<S: fmt::Display>(summary: impl FnOnce() -> S) -> impl fmt::Display {
    let summary = Cell::new(Some(summary));
    fmt::from_fn(move |out| summary.take().map_or(Ok(()), |it| it().fmt(out)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_payload_but_an_empty_one_gets_one_name_of_its_own() {
        let long = ["a", "b"].map(|end| "x".repeat(40) + end);
        let payloads = [
            "7", "70 1", "a»b«c", "\u{1}", "\u{2}", " ", &long[0], &long[1],
        ];
        let summary = joined(
            payloads
                .iter()
                .chain(&[""])
                .map(|it| carried(it.as_bytes())),
        );
        let found = std::collections::BTreeSet::from_iter(names(&summary));
        assert_eq!(found.len(), payloads.len(), "{summary}");
        assert!(found.contains("7") && found.contains("70"));
        assert_eq!(Vec::from_iter(names("«1» «23…")), ["1"]);
    }

    #[test]
    fn an_acknowledgement_names_each_entry_once_and_none_that_was_replaced() {
        let mut entries = Unacknowledged::default();
        for (position, summary) in [(1, "k «a»"), (2, "«b»"), (3, "«c»"), (2, "«d»")] {
            entries.receive(position, summary);
        }
        let named = [1, 1, 3].map(|it| entries.acknowledge(it));
        assert_eq!(named, ["«a»", "", "«d»"]);
    }
}
