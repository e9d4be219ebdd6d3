//! `caplab learn`.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use caplab_teach::{Lesson, site};
use clap::Args;

use super::{
    Error, arguments,
    output::{Output, print},
};

const AFTER_HELP: &str = "\
Examples:
  caplab learn
  caplab learn fencing
  caplab learn --out course

With --out it writes the course as a static site, which begins at index.html.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// A number or a name [default: all, in order]
    lesson: Option<String>,
    /// The seed of the runs, instead of each scenario's own
    #[arg(long, value_name = "N", value_parser = arguments::seed)]
    seed: Option<u64>,
    /// List the lessons
    #[arg(long, exclusive = true)]
    list: bool,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub(crate) fn execute(&self) -> Result<ExitCode, Error> {
        let lessons = match &self.lesson {
            Some(wanted) => vec![Lesson::find(wanted).map_err(|it| it as Error)?],
            None => Lesson::all(),
        };
        if self.list {
            print(lessons.iter().map(Lesson::entry).collect::<String>())?;
        } else if self.output.is_plain() {
            recite(&lessons, self.seed)?;
        } else {
            self.publish(&lessons)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn publish(&self, lessons: &[Lesson]) -> Result<(), Error> {
        self.output.prepare()?;
        let course = lessons
            .iter()
            .map(|it| it.teach(self.seed).map_err(|it| it as Error));
        let course = course.collect::<Result<Vec<_>, _>>()?;
        let Some(folder) = self.output.folder() else {
            return self.output.deliver(&course, &"");
        };
        for (name, page) in site(&course) {
            self.output
                .save(&name, |file| file.write_all(page.as_bytes()))?;
        }
        let index = folder.join("index.html");
        self.output.deliver(
            &course,
            &format_args!("The course begins at {}\n", index.display()),
        )
    }
}

/// Without a terminal nothing is asked, and each answer follows its question.
fn recite(lessons: &[Lesson], seed: Option<u64>) -> Result<(), Error> {
    let is_asking = io::stdin().is_terminal() && io::stdout().is_terminal();
    for (position, lesson) in lessons.iter().enumerate() {
        if position > 0 {
            if is_asking && ask("Press Enter for the next lesson, or q to stop:")?.is_none() {
                break;
            }
            print("\n")?;
        }
        print(lesson)?;
        let mut prediction = None;
        while is_asking && prediction.is_none() {
            let letters: Vec<_> = lesson.letters().map(String::from).collect();
            match ask(&format!(
                "Your prediction ({}; Enter skips, q stops):",
                letters.join(", ")
            ))? {
                None => return Ok(()),
                Some(reply) if reply.is_empty() => break,
                Some(reply) => {
                    prediction = letters
                        .iter()
                        .position(|it| it == reply.trim_end_matches([')', '.']))
                }
            }
        }
        let taught = lesson.teach(seed).map_err(|it| it as Error)?;
        match prediction {
            Some(it) if it == taught.answer() => print("\nRight. Here is why.\n")?,
            Some(_) => print("\nNot quite. Here is what happened.\n")?,
            None => {}
        }
        print(taught)?;
    }
    Ok(())
}

/// The reply in lower case, or `None` for `q` and at the end of input.
fn ask(prompt: &str) -> io::Result<Option<String>> {
    print(format_args!("\n{prompt} "))?;
    io::stdout().flush()?;
    let reply = io::stdin().lines().next().transpose()?;
    Ok(reply
        .map(|it| it.trim().to_lowercase())
        .filter(|it| it != "q"))
}
