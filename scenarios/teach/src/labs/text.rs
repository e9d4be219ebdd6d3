//! Labs in a terminal.

use std::fmt;

use caplab_core::{Run, Verdict};
use caplab_report::counted;

use super::{Failure, Grade, Lab, Language};
use crate::prose::{heading, wrapped};

const PROTOCOL: &str = "A node reads and writes one JSON message on each line, as in Maelstrom. \
    The starter's library sees to that. These are the bodies of the requests, and of their replies:";

impl Lab {
    /// Its line in the list of labs.
    pub fn entry(&self) -> String {
        format!("{:>2}  {:<13}{}\n", self.number, self.name, self.title)
    }
}

/// The task.
impl fmt::Display for Lab {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("Lab {}: {}", self.number, self.title);
        writeln!(out, "{}\n{}", heading(&title), wrapped("", &self.task))?;
        writeln!(out, "{}", wrapped("", PROTOCOL))?;
        for [request, reply] in &self.requests {
            writeln!(out, "  {request}\n    -> {reply}")?;
        }
        writeln!(out, "\nIt is graded in these stages:\n")?;
        for stage in &self.stages {
            writeln!(out, "  {:<12}{}", stage.name, stage.description)?;
        }
        writeln!(out, "\nIt builds on these lessons:\n")?;
        for lesson in &self.lessons {
            writeln!(out, "  caplab learn {lesson}")?;
        }
        let [first, second, third, last] = Language::ALL;
        let (command, name) = (self.command(), self.name);
        writeln!(
            out,
            "\nWrite a starter in {first}, {second}, {third} or {last}, and grade it:\n\n  \
             {command} --start {first}\n  {command} --grade {name}"
        )
    }
}

impl fmt::Display for Grade<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lab = self.lab;
        writeln!(out, "Lab {}: {}\n", lab.number, lab.title)?;
        for (position, stage) in lab.stages.iter().enumerate() {
            let outcome = match self.sweeps.get(position) {
                None => "not run".to_owned(),
                Some((_, sweep)) if sweep.refusal.is_some() && sweep.failed.is_empty() => {
                    "STOPPED".to_owned()
                }
                Some((_, sweep)) => match sweep.verdict() {
                    Verdict::Pass => format!("passed {}", counted(sweep.runs, "seed")),
                    Verdict::Unknown => "UNDECIDED".to_owned(),
                    Verdict::Fail => "FAILED".to_owned(),
                },
            };
            let (name, description) = (&stage.name, &stage.description);
            writeln!(out, "  {name:<12}{outcome:<16} {description}")?;
        }
        Ok(())
    }
}

impl Grade<'_> {
    /// What to say after a pass. `harder` is a command that grades with more seeds.
    pub fn conclusion(&self, harder: &str) -> String {
        let next = match Lab::all().get(self.lab.number) {
            Some(next) => format!("Next: {}", next.command()),
            None => "That was the last lab. `caplab test` has more workloads.".to_owned(),
        };
        format!(
            "{}: every stage held, in {}. A rare bug can take more. To look harder:\n\n  \
             {harder}\n\n{next}\n",
            Verdict::Pass,
            counted(self.runs(), "run"),
        )
    }
}

impl Failure<'_> {
    /// All that `caplab run` says of `run`, which replays it, and then its story and the hint.
    pub fn account(&self, run: &Run) -> String {
        let story = String::from_iter(run.story().iter().map(|it| wrapped("  - ", it)));
        let hint = self
            .hint()
            .map(|it| format!("\n{}", wrapped("Hint: ", &it)));
        format!("{run}\nWhat happened\n{story}{}", hint.unwrap_or_default())
    }

    /// Where grading stopped because the node could not be run for `reason`, and what to try.
    pub fn refusal(&self, reason: &str) -> String {
        let (stage, seed) = (&self.stage.name, self.seed);
        // The other reasons say all that there is to say.
        let is_mixed_up = reason.contains("whose `type` must be");
        let hint = self.stage.hint("reply-type").filter(|_| is_mixed_up);
        let hint = hint.map(|it| wrapped("Hint: ", &it)).unwrap_or_default();
        format!("grading stopped in the stage `{stage}`, at seed {seed}: {reason}\n{hint}")
    }

    /// What to try next.
    pub fn hint(&self) -> Option<String> {
        self.stage.hint(self.check?)
    }
}
