//! Reads a tutorial as the steps that its reader takes.
//!
//! The words after a code block's opening fence say what to do with it. GitHub shows none of them.
//!
//! | Words | The block is |
//! |---|---|
//! | `sh` | Commands, one on each line, which must succeed. `\` continues a line |
//! | `sh exit=N` | The same, but the last command must exit with status N |
//! | `text output` | Lines that the last `sh` block printed, in this order. `…` stands for any text |
//! | `diff file=PATH` | A change to one place in that file |
//! | `LANGUAGE file=PATH` | The whole of that file |
//!
//! Any other block is an error, and so is a command in a sentence, since nothing would run them.

use pulldown_cmark::{CodeBlockKind, Event, Tag, TagEnd};

use crate::{line_at, parse};

pub(crate) enum Step {
    Run {
        commands: Vec<String>,
        status: i32,
    },
    Expect {
        lines: String,
    },
    Write {
        path: String,
        text: String,
    },
    Edit {
        path: String,
        old: String,
        new: String,
    },
}

/// Each step, with the line at which its block begins.
pub(crate) fn steps(page: &str) -> Result<Vec<(usize, Step)>, String> {
    let (mut steps, mut label, mut text) = (Vec::new(), String::new(), String::new());
    for (event, range) in parse(page).into_offset_iter() {
        let line = line_at(page, range.start);
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                label = match kind {
                    CodeBlockKind::Fenced(words) => words.into_string(),
                    CodeBlockKind::Indented => String::new(),
                };
                text.clear();
            }
            Event::Text(more) => text.push_str(&more),
            Event::End(TagEnd::CodeBlock) => {
                let step = step(&label, &text);
                steps.push((
                    line,
                    step.ok_or(format!("line {line}: this block is not run"))?,
                ));
            }
            Event::Code(code) if is_command(&code) => {
                return Err(format!("line {line}: `{code}` is not run"));
            }
            _ => {}
        }
    }
    Ok(steps)
}

/// Two words, such as `caplab test`, are only a command's name.
fn is_command(code: &str) -> bool {
    let words = Vec::from_iter(code.split_whitespace());
    words.len() > 2 && ["caplab", "caplabd", "cargo", "sudo"].contains(&words[0])
}

fn step(label: &str, text: &str) -> Option<Step> {
    let run = |status| {
        let joined = text.replace("\\\n", "");
        let commands = joined.lines().map(String::from).collect();
        Step::Run { commands, status }
    };
    Some(match Vec::from_iter(label.split([' ', '=']))[..] {
        _ if text.trim().is_empty() => return None,
        ["sh"] => run(0),
        ["sh", "exit", status] => run(status.parse().ok()?),
        ["text", "output"] => Step::Expect { lines: text.into() },
        ["diff", "file", path] => Step::Edit {
            path: path.into(),
            old: side(text, '-')?,
            new: side(text, '+')?,
        },
        [_, "file", path] => Step::Write {
            path: path.into(),
            text: text.into(),
        },
        _ => return None,
    })
}

/// A diff's unchanged lines, and those with `sign`.
fn side(diff: &str, sign: char) -> Option<String> {
    let mut text = String::new();
    for line in diff.lines() {
        let rest = line.strip_prefix([' ', '-', '+']);
        let rest = rest.or(line.is_empty().then_some(""))?;
        if line.is_empty() || line.starts_with([' ', sign]) {
            text.extend([rest, "\n"]);
        }
    }
    Some(text)
}
