//! The languages of the starters, and the files of each.

use std::{
    env, fmt,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    str::FromStr,
};

use caplab_settings::find_name;

use super::Lab;
use crate::Error;

macro_rules! library {
    ($file:literal) => {
        include_str!(concat!("../../labs/library/", $file))
    };
}

/// A language that every lab has a starter in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Language {
    Python,
    JavaScript,
    Go,
    Rust,
}

impl Language {
    /// In the order of their definition.
    pub const ALL: [Self; 4] = [Self::Python, Self::JavaScript, Self::Go, Self::Rust];

    /// The file that a student edits. It also tells which language a folder holds.
    pub fn main_file(self) -> &'static str {
        match self {
            Self::Python => "main.py",
            Self::JavaScript => "main.mjs",
            Self::Go => "main.go",
            Self::Rust => "src/main.rs",
        }
    }

    /// The file with the node library.
    pub fn library_file(self) -> String {
        self.main_file().replace("main", "node")
    }

    /// The language of the program in `folder`.
    pub(super) fn of(folder: &Path) -> Result<Self, Error> {
        let is_there = |it: &Self| folder.join(it.main_file()).is_file();
        let found = Vec::from_iter(Self::ALL.into_iter().filter(is_there));
        let names = |all: &[Self]| Vec::from_iter(all.iter().map(|it| it.main_file())).join(", ");
        let flaw = match found[..] {
            [language] => return Ok(language),
            [] if folder.is_file() => "this is a file; name its folder, or use --bin".to_owned(),
            [] if !folder.is_dir() && is_current(folder) => {
                "you are in that folder already; use `--grade .`".to_owned()
            }
            [] if !folder.is_dir() => "there is no such folder; --start makes one".to_owned(),
            [] => format!(
                "it has none of {}; --start writes one, and --bin grades any program",
                names(&Self::ALL)
            ),
            _ => format!("it has {}; give each its own folder", names(&found)),
        };
        Err(format!("{}: {flaw}", folder.display()).into())
    }
}

/// Whether `folder` names the current one, as seen from further up.
fn is_current(folder: &Path) -> bool {
    let name = folder.strip_prefix(".").unwrap_or(folder);
    env::current_dir().is_ok_and(|it| it.ends_with(name))
}

impl fmt::Display for Language {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Python => "python",
            Self::JavaScript => "javascript",
            Self::Go => "go",
            Self::Rust => "rust",
        })
    }
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let all = Self::ALL.map(|it| (it.to_string(), it));
        Ok(find_name("language", name, all)?)
    }
}

impl Lab {
    /// The name and the text of each file of a starter.
    fn starter(&self, language: Language) -> Vec<(String, String)> {
        let (library, manifest) = match language {
            Language::Python => (library!("node.py"), None),
            Language::JavaScript => (library!("node.mjs"), None),
            Language::Go => (
                library!("node.go"),
                Some(("go.mod", "module LAB\n\ngo 1.19\n")),
            ),
            Language::Rust => (
                library!("node.rs"),
                Some(("Cargo.toml", library!("Cargo.toml.in"))),
            ),
        };
        let main = self.starters[language as usize];
        let mut files = vec![
            (language.main_file().to_owned(), main.to_owned()),
            (language.library_file(), library.to_owned()),
        ];
        files.extend(manifest.map(|(name, text)| (name.into(), text.replace("LAB", self.name))));
        files
    }

    /// Writes a starter into `folder`, and gives its files. It writes nothing if one of them is
    /// there already, or a starter in another language.
    pub fn start(&self, language: Language, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        let files = self.starter(language);
        let names = files.iter().map(|(name, _)| &**name);
        let paths = Vec::from_iter(names.map(|it| folder.join(it)));
        let mains = Language::ALL.map(|it| folder.join(it.main_file()));
        if let Some(taken) = (mains.iter().chain(&paths)).find(|it| it.symlink_metadata().is_ok()) {
            let advice = "nothing was written. Name another folder with --into";
            return Err(format!("{} is there already, so {advice}", taken.display()).into());
        }
        for (path, (_, text)) in paths.iter().zip(&files) {
            fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| File::create_new(path)?.write_all(text.as_bytes()))
                .map_err(|error| format!("{}: {error}", path.display()))?;
        }
        Ok(paths)
    }
}
