//! The key `command`, and what it means that one has ended.

use std::process::ExitStatus;

use caplab_core::{ScenarioError, Table};
use caplab_guest::Command;
use regex_lite::{Captures, Regex};

const PATH_ADVICE: &str = "A path beside the scenario file begins with $CAPLAB_FILES, \
    and a script needs Unix line ends";

/// Reads the `command` of `table`.
pub(crate) fn read(table: &Table) -> Result<Command, ScenarioError> {
    let text = table.text("command")?;
    let text =
        text.ok_or_else(|| table.missing("command", "command = \"sh $CAPLAB_FILES/start\""))?;
    if text.trim().is_empty() || text.contains('\0') {
        return Err(table.error("command", "`command` must be a shell command"));
    }
    let files = table.files()?;
    let would_split = files
        .to_string_lossy()
        .contains([' ', '\t', '\n', '*', '?', '[']);
    // In a here-document, quotes would be text.
    Ok(match would_split && !text.contains("<<") {
        true => Command::new(with_files_quoted(text), files),
        false => Command::new(text, files),
    })
}

/// `text` with quotes around each `$CAPLAB_FILES` that has none, so that the path stays one word.
fn with_files_quoted(text: &str) -> String {
    let pieces = r#"'[^']*'|"(?:[^"\\]|\\.)*"|\\.|(\$CAPLAB_FILES\b|\$\{CAPLAB_FILES\})"#;
    let pieces = Regex::new(pieces).expect("the pattern is valid");
    let quote = |piece: &Captures| match piece.get(1) {
        Some(variable) => format!("\"{}\"", variable.as_str()),
        None => piece[0].to_owned(),
    };
    pieces.replace_all(text, quote).into_owned()
}

/// Advice for `command`, which ended before it was ready, if it may have missed a file.
pub(crate) fn advice_on_paths(command: &Command) -> Option<&'static str> {
    let is_placed = command.text.contains("CAPLAB_FILES") || command.text.contains(" /");
    (!is_placed).then_some(
        "it starts in a directory of its own; a path beside the scenario file begins with $CAPLAB_FILES",
    )
}

/// Whether the shell could not run the program at all.
pub(crate) fn is_missing(status: ExitStatus) -> bool {
    matches!(status.code(), Some(126 | 127))
}

/// How it ended, in a clause that has the program as its subject.
pub(crate) fn ending(status: ExitStatus) -> String {
    match (status.code(), caplab_guest::fatal_signal(status)) {
        (Some(126), _) => "could not start: its program cannot be executed (status 126)".to_owned(),
        (Some(127), _) => {
            format!("could not start: its program was not found (status 127). {PATH_ADVICE}")
        }
        (Some(code), Some(signal)) => {
            format!("exited by itself with status {code}, a shell's for {signal}")
        }
        (Some(code), None) => format!("exited by itself with status {code}"),
        (None, _) => format!("died of {}", status.to_string().replace(':', "")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_folder_gets_quotes() {
        assert_eq!(
            with_files_quoted("sh $CAPLAB_FILES/a --in=${CAPLAB_FILES}"),
            r#"sh "$CAPLAB_FILES"/a --in="${CAPLAB_FILES}""#
        );
        let others = r#"sh "a \" $CAPLAB_FILES" '$CAPLAB_FILES' \$CAPLAB_FILES $CAPLAB_FILES_2"#;
        assert_eq!(with_files_quoted(others), others);
    }
}
