//! What a program wrote, with the simulated time of each line.

use std::{collections::VecDeque, fmt};

use crate::{clip, count};

/// The output of one process, through all its lives. Its `Display` is the file `NAME.log`.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// Such as `etcd-1` or `client-0`.
    pub name: String,
    pub(crate) first: Vec<Line>,
    /// How many lines came between the first and the last.
    pub(crate) omitted: u64,
    pub(crate) last: VecDeque<Line>,
    /// What the lines of each part count for.
    bytes: [usize; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    /// Nanoseconds, negative before the load began.
    pub(crate) time: i64,
    pub(crate) text: String,
}

impl Line {
    /// The overhead bounds the number of empty lines.
    fn bytes(&self) -> usize {
        self.text.len() + 16
    }

    pub(crate) fn seconds(&self) -> f64 {
        (self.time / 1_000) as f64 / 1e6
    }
}

impl Log {
    /// How much is kept of the start of the output, and how much of its end.
    pub const PART_BYTES: usize = 1 << 20;
    /// The most characters in a line. One that was longer ends in `…`.
    pub const LONGEST_LINE: usize = 4_000;

    /// The log of the process `name`, with nothing in it.
    pub fn new(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    /// Whether it has no line.
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    /// Adds a line that was written at `time`, in nanoseconds.
    pub fn push(&mut self, time: u64, text: &str) {
        let line = Line {
            time: time as i64,
            text: clip(text, Self::LONGEST_LINE),
        };
        if self.bytes[0] < Self::PART_BYTES {
            self.bytes[0] += line.bytes();
            return self.first.push(line);
        }
        self.bytes[1] += line.bytes();
        self.last.push_back(line);
        while let Some(oldest) = (self.last).pop_front_if(|_| self.bytes[1] > Self::PART_BYTES) {
            self.bytes[1] -= oldest.bytes();
            self.omitted += 1;
        }
    }

    /// The same log with `origin` as its time 0.
    #[must_use]
    pub fn since(mut self, origin: u64) -> Self {
        for line in self.first.iter_mut().chain(&mut self.last) {
            line.time -= origin as i64;
        }
        self
    }
}

impl fmt::Display for Log {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, line) in self.first.iter().chain(&self.last).enumerate() {
            if position == self.first.len() && self.omitted > 0 {
                writeln!(out, "[caplab] lines left out here: {}", count(self.omitted))?;
            }
            writeln!(out, "{:11.6} {}", line.seconds(), line.text)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_start_and_its_end_and_says_what_is_missing() {
        let mut log = Log::new("flood-1".to_owned());
        for number in 0..5_000 {
            log.push(number * 1_000_000, &format!("{number:<1008}"));
        }
        let text = log.since(2_000_000).to_string();
        let lines = Vec::from_iter(text.lines().map(str::trim));
        assert_eq!(lines[0], "-0.002000 0");
        assert_eq!(lines[1_024], "[caplab] lines left out here: 2,952");
        assert_eq!(lines[2_048..], ["4.997000 4999"]);
    }
}
