//! Keeps the summaries of a trace's messages short, and all of them together bounded.

use std::{
    cell::Cell,
    fmt::{self, Write},
};

use caplab_env::summary::NAME_MARKS;

use crate::{Message, Trace};

/// The most characters in a summary that names payloads. A batch needs room for all of its names,
/// or a report would lose track of the later ones.
const LONGEST_NAMING: usize = 16_000;

/// The bytes that are left for a trace's summaries.
pub(crate) struct Summaries(Cell<usize>);

impl Summaries {
    pub(crate) fn new() -> Self {
        Self(Cell::new(Trace::MOST_SUMMARY_BYTES))
    }

    /// `summary` as one short line. `None` if it is empty, or the trace has had its fill.
    pub(crate) fn clip(&self, summary: &dyn fmt::Display) -> Option<Box<str>> {
        if self.0.get() == 0 {
            return None;
        }
        let mut line = Line::default();
        if write!(line, "{summary}").is_err() {
            line.text.pop();
            line.text.push('…');
        }
        let left = self.0.get().checked_sub(line.text.len());
        self.0.set(left.unwrap_or(0));
        (left.is_some() && !line.text.is_empty()).then(|| line.text.into())
    }
}

/// Fails once it is full, which spares formatting the rest of a large message.
#[derive(Default)]
struct Line {
    text: String,
    characters: usize,
    has_names: bool,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            let longest = match self.has_names {
                true => LONGEST_NAMING,
                false => Message::LONGEST_SUMMARY,
            };
            if self.characters == longest {
                return Err(fmt::Error);
            }
            self.has_names |= character == NAME_MARKS[0];
            self.characters += 1;
            self.text.push(if character.is_control() {
                ' '
            } else {
                character
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_keeps_its_names_up_to_a_limit() {
        let clipped = |names| Summaries::new().clip(&"«12» ".repeat(names)).unwrap();
        assert_eq!(clipped(1_000).matches('»').count(), 1_000);
        assert_eq!(clipped(9_000).chars().count(), LONGEST_NAMING);
    }

    #[test]
    fn summaries_end_when_their_room_is_used_up() {
        let summaries = Summaries(Cell::new(7));
        let kept = ["abc", "", "def", "gh", "i"].map(|it| summaries.clip(&it));
        assert_eq!(
            kept,
            [Some("abc".into()), None, Some("def".into()), None, None]
        );
    }
}
