//! Keeps commands out of requests.
//!
//! Anyone can write an address or a file for another person to open. So only the file that
//! `caplab play` was started with may say which programs run, and in which folder.

use caplab_core::Scenario;
use toml::Value;

use crate::Error;

/// The top-level keys that say which programs run.
const PROGRAM_KEYS: [&str; 4] = ["server", "client", "node", "files"];

/// Refuses a dotted key that would add or change a program. A setting is never a command, so a
/// workload that has its own under such a key keeps them, if it is among `offered`.
pub(super) fn refuse_key(key: &str, offered: &[Scenario]) -> Result<(), Error> {
    let key = key.trim();
    let mut settings = offered.iter().flat_map(Scenario::settings);
    let top = key.split('.').next().unwrap_or(key);
    match PROGRAM_KEYS.contains(&top) && settings.all(|it| it.key != key) {
        true => Err(refusal(&format!("`{key}`"))),
        false => Ok(()),
    }
}

/// The same for every key of a file.
pub(super) fn refuse_file(document: &toml::Table, offered: &[Scenario]) -> Result<(), Error> {
    document.iter().try_for_each(|(top, value)| match value {
        Value::Table(table) if !table.is_empty() => {
            (table.keys()).try_for_each(|key| refuse_key(&format!("{top}.{key}"), offered))
        }
        _ => refuse_key(top, offered),
    })
}

/// The error for `what`, which names a program or a folder.
pub(super) fn refusal(what: &str) -> Error {
    format!(
        "the playground runs no command and reads no folder that an address or an opened file \
         names, so it refuses {what}. If you trust it, put it in a file and start \
         `caplab play FILE`"
    )
    .into()
}
