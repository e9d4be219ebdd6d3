//! What the systems' configuration files have in common: their text, their formats and their paths.

pub(crate) mod dialect;
pub(crate) mod properties;
mod source;
pub(crate) mod toml;

use std::path::{Path, PathBuf};

pub(crate) use self::source::{Property, Source};
use crate::{Error, Remark};

/// What a configuration file says, and what its reader has to say about it.
#[derive(Debug)]
pub(crate) struct Loaded<T> {
    /// The settings.
    pub(crate) config: T,
    /// One for each setting that is ignored or risky.
    pub(crate) warnings: Vec<Remark>,
}

impl<T> Loaded<T> {
    /// Logs the warnings, and gives the settings.
    pub(crate) fn logged(self) -> T {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
        self.config
    }
}

/// Replaces a leading `~` by the home directory. The error is a message for the user.
pub(crate) fn expand_home(path: &str) -> Result<PathBuf, String> {
    match Path::new(path).strip_prefix("~") {
        Ok(rest) => std::env::home_dir()
            .map(|home| home.join(rest))
            .ok_or_else(|| format!("cannot expand {path}: the home directory is unknown")),
        Err(_) if path.starts_with('~') => Err(format!(
            "cannot expand {path}: only ~/ is understood, not ~USER/"
        )),
        Err(_) => Ok(path.into()),
    }
}

/// `path` as text, for a configuration file or a command.
pub(crate) fn utf8(path: &Path) -> Result<&str, Error> {
    path.to_str()
        .ok_or_else(|| Error::Usage(format!("the path {} is not UTF-8", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_own_home_is_expanded() {
        assert_eq!(
            expand_home("~/a"),
            Ok(std::env::home_dir().unwrap().join("a"))
        );
        assert_eq!(expand_home("a/~"), Ok("a/~".into()));
        assert!(expand_home("~other/a").is_err());
    }
}
