//! A drive's directories, by path.
//!
//! `Path` parses itself into components to be hashed, compared or split, which cost more than the
//! rest of a disk operation. So a path is kept in one spelling, and looked up by its bytes.

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use rustc_hash::FxHashMap;

use super::directory::Directory;

/// Their order is arbitrary, so sort them before drawing random numbers for them.
#[derive(Default)]
pub(super) struct Directories(FxHashMap<OsString, Directory>);

fn normal(path: &Path) -> OsString {
    PathBuf::from_iter(path.components()).into_os_string()
}

/// The directory and the name of the file at `path`.
pub(super) fn split(path: &Path) -> Option<(&Path, &str)> {
    match path.to_str()?.rsplit_once('/') {
        Some((parent, name)) if !parent.is_empty() && !matches!(name, "" | "." | "..") => {
            Some((Path::new(parent), name))
        }
        _ => Some((path.parent()?, path.file_name()?.to_str()?)),
    }
}

impl Directories {
    pub(super) fn get(&self, path: &Path) -> Option<&Directory> {
        (self.0.get(path.as_os_str())).or_else(|| self.0.get(&normal(path)))
    }

    pub(super) fn get_mut(&mut self, path: &Path) -> Option<&mut Directory> {
        let key: Cow<'_, OsStr> = match self.0.contains_key(path.as_os_str()) {
            true => path.as_os_str().into(),
            false => normal(path).into(),
        };
        self.0.get_mut(&*key)
    }

    /// The directory at `path`, which is made if it is missing.
    pub(super) fn make(&mut self, path: &Path) -> &mut Directory {
        self.0.entry(normal(path)).or_default()
    }

    pub(super) fn remove(&mut self, path: &Path) {
        self.0.remove(&normal(path));
    }

    /// Moves the directory `from`, and all that are in it.
    pub(super) fn rename(&mut self, from: &Path, to: &Path) {
        let moved = Vec::from_iter(self.0.extract_if(|it, _| Path::new(it).starts_with(from)));
        for (path, directory) in moved {
            let rest = Path::new(&path)
                .components()
                .skip(from.components().count());
            *self.make(&PathBuf::from_iter(to.components().chain(rest))) = directory;
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Path, &Directory)> {
        self.0.iter().map(|(path, it)| (Path::new(path), it))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&Path, &mut Directory)> {
        self.0.iter_mut().map(|(path, it)| (Path::new(path), it))
    }

    /// The names of the directories in `parent`.
    pub(super) fn children(&self, parent: &Path) -> impl Iterator<Item = &str> {
        let parent = normal(parent);
        let all = self.iter().filter_map(|(path, _)| split(path));
        all.filter(move |it| it.0.as_os_str() == parent)
            .map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_finds_its_directory() {
        let mut directories = Directories::default();
        directories.make(Path::new("/data//log/"));
        for file in ["/data/log/a", "/data/./log//a", "/data/log/a/"] {
            let (parent, name) = split(Path::new(file)).unwrap();
            assert!(directories.get(parent).is_some() && directories.get_mut(parent).is_some());
            assert_eq!(name, "a");
        }
        assert!(directories.children(Path::new("/data/")).eq(["log"]));
        assert_eq!(split(Path::new("/data")), Some((Path::new("/"), "data")));
    }
}
