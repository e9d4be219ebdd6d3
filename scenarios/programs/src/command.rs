//! The key `command`, and what it means that one has ended.

use std::process::ExitStatus;

use caplab_core::{ScenarioError, Table};
use caplab_guest::Command;

const PATH_ADVICE: &str = "A path beside the scenario file begins with \"$CAPLAB_FILES\", in quotes, \
    and a script needs Unix line ends";

/// Reads the `command` of `table`.
pub(crate) fn read(table: &Table) -> Result<Command, ScenarioError> {
    let text = table.text("command")?;
    let text =
        text.ok_or_else(|| table.missing("command", "command = \"sh $CAPLAB_FILES/start\""))?;
    if text.trim().is_empty() || text.contains('\0') {
        return Err(table.error("command", "`command` must be a shell command"));
    }
    Ok(Command::new(text, table.files()?))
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
