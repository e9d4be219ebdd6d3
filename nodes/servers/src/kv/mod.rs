//! The key-value server's configuration file, in TOML. Its keys are those of a scenario's `[kv]`
//! and `[store]` tables, and the addresses and the directory that a scenario leaves to the runner.

mod leaderless;
mod port;
mod primary;
mod serve;
#[cfg(test)]
mod tests;
mod write;

use std::path::Path;

use caplab_settings::{Error, Table};

pub use self::leaderless::read_replication;
use crate::{
    Remark,
    files::{Loaded, expand_home, toml},
};

/// A key-value server's settings.
#[derive(Debug)]
pub enum KvToml {
    /// One replica of the primary mode.
    Primary(caplab_kv::primary::Config),
    /// One leaderless node.
    Leaderless(caplab_kv::leaderless::Config),
}

impl KvToml {
    /// Reads the file at `path`. A relative `directory` in it is taken from the file's folder.
    pub(crate) fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let top = toml::read(path)?;
        let is_primary = top.choice("mode", true, [("primary", true), ("leaderless", false)])?;
        let directory = expand_home(top.text("directory")?.unwrap_or_default());
        let directory = directory.map_err(|cause| top.error("directory", cause))?;
        let directory = path.parent().unwrap_or(Path::new("")).join(directory);
        // Both are read, so that a mistake in the other mode's keys does not lie in wait.
        let primary = primary::read(&top, &directory)?;
        let leaderless = leaderless::read(&top, &directory)?;
        top.refuse_unknown_keys()?;
        if !top.has("directory") {
            return Err(top.missing("directory", "directory = \"data\"").into());
        }
        let mut warnings = Vec::from_iter(misplaced(&top, is_primary)?);
        let config = if is_primary {
            warnings.extend(primary::risk(&top, &primary)?);
            Self::Primary(primary)
        } else {
            leaderless::check(&leaderless, &top, path)?;
            Self::Leaderless(leaderless)
        };
        let warnings = warnings.into_iter().map(Remark::from).collect();
        Ok(Loaded { config, warnings })
    }
}

/// The warning for a file that holds settings of the mode that it does not run in, if these show
/// that its writer expects something else.
fn misplaced(top: &Table, is_primary: bool) -> Result<Option<Error>, Error> {
    let store = top.table("store")?;
    Ok(match is_primary {
        true if !top.has("mode") && top.has("members") => {
            let cause = "`members` has no effect, since `mode` is left out and so is \"primary\"";
            Some(top.error("members", cause))
        }
        false if store.has("security_token") => {
            let cause =
                "`store.security_token` has no effect: leaderless peers are not authenticated";
            Some(store.error("security_token", cause))
        }
        _ => None,
    })
}
