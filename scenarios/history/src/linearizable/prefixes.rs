//! States for strings that grow by appending.
//!
//! A string matters only while it is a prefix of one that somebody read. With those sorted, such a
//! prefix is a place in the first string that begins with it, and that place is its state. So the
//! search never builds, hashes or stores a string, and all other strings are one state.

use super::steps::{State, UNSEEN};
use crate::{Text, Value};

pub(super) struct Prefixes {
    /// The text of every value, by its number.
    texts: Vec<Text>,
    /// The strings that were read, sorted, each with the state of its own empty prefix.
    read: Vec<(Text, State)>,
}

impl Prefixes {
    pub(super) fn new(values: &[&Value], read: impl Iterator<Item = u32>) -> Self {
        let text = |value: &&Value| match value {
            Value::Nil => Text::default(),
            Value::Text(text) => text.clone(),
            other => serde_json::to_string(other).unwrap_or_default().into(),
        };
        let texts: Vec<_> = values.iter().map(text).collect();
        let mut numbers: Vec<_> = read.collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut read: Vec<_> = numbers
            .iter()
            .map(|&number| (texts[number as usize].clone(), UNSEEN))
            .collect();
        read.sort_unstable();
        let mut next = UNSEEN + 1;
        for (text, base) in &mut read {
            *base = next;
            next += text.len() as State + 1;
        }
        Self { texts, read }
    }

    /// The state in which the string is the value with this number.
    pub(super) fn whole(&self, value: u32) -> State {
        self.read
            .first()
            .map_or(UNSEEN, |(_, empty)| self.append(*empty, value))
    }

    /// The state after the value with this number is appended.
    pub(super) fn append(&self, state: State, value: u32) -> State {
        if state == UNSEEN {
            return UNSEEN;
        }
        let first = self.read.partition_point(|(_, base)| *base <= state) - 1;
        let (text, base) = &self.read[first];
        let length = (state - base) as usize;
        let (prefix, rest) = text.as_bytes().split_at(length);
        let suffix = self.texts[value as usize].as_bytes();
        if rest.starts_with(suffix) {
            return state + suffix.len() as State;
        }
        let later = &self.read[first..];
        let place = later.partition_point(|(text, _)| {
            text.as_bytes()
                .strip_prefix(prefix)
                .is_some_and(|rest| rest < suffix)
        });
        match later.get(place) {
            Some((text, base))
                if text
                    .as_bytes()
                    .strip_prefix(prefix)
                    .is_some_and(|rest| rest.starts_with(suffix)) =>
            {
                base + (length + suffix.len()) as State
            }
            _ => UNSEEN,
        }
    }
}
