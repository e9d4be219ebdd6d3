//! The key `command`, and what it means that one has ended.

use std::process::ExitStatus;

use caplab_core::{ScenarioError, Table};
use caplab_guest::Command;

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
    match status.code() {
        Some(126) => "could not start: its program cannot be executed (status 126)".to_owned(),
        Some(127) => "could not start: its program was not found (status 127)".to_owned(),
        Some(code) => format!("exited by itself with status {code}"),
        None => format!("died of {}", status.to_string().replace(':', "")),
    }
}
