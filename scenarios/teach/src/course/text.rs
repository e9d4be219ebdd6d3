//! Lessons in a terminal.

use std::fmt;

use super::{Lesson, Taught};
use crate::prose::{heading, wrapped};

impl Lesson {
    /// Its line in the table of contents.
    pub fn entry(&self) -> String {
        format!("{:>2}  {:<26}{}\n", self.number, self.name, self.title)
    }

    /// The letters of its predictions.
    pub fn letters(&self) -> impl Iterator<Item = char> + Clone {
        ('a'..).take(self.choices.len())
    }
}

/// All that comes before the prediction.
impl fmt::Display for Lesson {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("Lesson {}: {}", self.number, self.title);
        writeln!(out, "{}", heading(&title))?;
        writeln!(out, "{}", wrapped("", &self.introduction))?;
        out.write_str(&wrapped("", &format!("Predict: {}", self.question)))?;
        for (letter, choice) in self.letters().zip(&self.choices) {
            out.write_str(&wrapped(&format!("  {letter}) "), &choice.text))?;
        }
        Ok(())
    }
}

/// All that comes after it.
impl fmt::Display for Taught {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lesson = &self.lesson;
        for (variant, run) in self.labelled_runs() {
            writeln!(
                out,
                "\nRun: {}\n{}",
                variant.label,
                run.timeline().trim_end()
            )?;
        }
        let letter = lesson.letters().nth(self.answer).unwrap_or_default();
        writeln!(
            out,
            "\n{}",
            wrapped(
                &format!("Answer: {letter}) "),
                &lesson.choices[self.answer].text
            )
        )?;
        writeln!(out, "{}", wrapped("", &self.explanation))?;
        let exercise = wrapped("", &format!("Your turn: {}", lesson.exercise.text));
        writeln!(out, "{exercise}\n  {}", self.command)?;
        for lab in lesson.labs() {
            writeln!(out, "\nIn code: {}.\n\n  {}", lab.title(), lab.command())?;
        }
        Ok(())
    }
}
