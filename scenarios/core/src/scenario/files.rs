//! The folder that a scenario's programs know as `CAPLAB_FILES`.
//!
//! Once read, it is the key `files` with an absolute path, so that every change keeps it.

use std::{
    fs, iter,
    path::{Path, PathBuf},
};

use toml::Value;

use super::{Scenario, Table, table::Read};

pub(super) const KEY: &str = "files";

impl Table {
    /// The absolute path of the folder that the key `files` names, or else of the file's own.
    pub fn files(&self) -> Read<PathBuf> {
        let given = self.top.text(KEY)?.unwrap_or_default();
        let path = Path::new(".").join(&*self.folder).join(given);
        let flaw = match fs::canonicalize(&path) {
            Ok(found) if !found.is_dir() => "it is a file".to_owned(),
            Ok(found) if found.to_str().is_none() => "its path is not UTF-8".to_owned(),
            Ok(found) => return Ok(found),
            Err(error) => error.to_string(),
        };
        let path = self.folder.join(given);
        let message = format!("`{KEY}` must be a folder; {}: {flaw}", path.display());
        Err(self.top.error(KEY, message))
    }
}

impl Scenario {
    /// The folder that its programs know as `CAPLAB_FILES`, if it runs any.
    pub fn files(&self) -> Option<&str> {
        let folder = self.source.document.get(KEY)?.as_str();
        folder.filter(|_| self.system.has_programs())
    }

    /// `text`, a replay file or a shrunk file of this scenario, as it should be saved in `folder`.
    /// It then names the programs' folder by a relative path, so that the two can move together.
    pub fn file_for(&self, text: &str, folder: &Path) -> String {
        let folder = fs::canonicalize(Path::new(".").join(folder));
        let (Some(files), Ok(folder)) = (self.files(), folder) else {
            return text.to_owned();
        };
        let line = |path: &str| format!("{KEY} = {}\n", Value::from(path));
        let nearer = relative(Path::new(files), &folder);
        let nearer = nearer.as_deref().and_then(Path::to_str).unwrap_or(files);
        text.replacen(&line(files), &line(nearer), 1)
    }
}

/// The way from `folder` to `path`, unless they have only the root in common.
fn relative(path: &Path, folder: &Path) -> Option<PathBuf> {
    let mut ancestors = folder
        .ancestors()
        .take_while(|it| it.parent().is_some())
        .enumerate();
    let (steps, rest) = ancestors.find_map(|(up, it)| Some((up, path.strip_prefix(it).ok()?)))?;
    let way = PathBuf::from_iter(iter::repeat_n("..".as_ref(), steps).chain(rest));
    Some(if way.as_os_str().is_empty() {
        ".".into()
    } else {
        way
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_is_relative_within_a_common_folder() {
        let way = |path: &str, folder: &str| relative(path.as_ref(), folder.as_ref());
        assert_eq!(way("/a/b", "/a/b"), Some(".".into()));
        assert_eq!(way("/a/b", "/a/b/out"), Some("..".into()));
        assert_eq!(way("/a/b/c", "/a/d/e"), Some("../../b/c".into()));
        assert_eq!(way("/a/b", "/c"), None);
    }
}
