//! The file into which `shrink` and `hunt` write a failing scenario.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use caplab_core::{Catalog, Scenario, Shrinker, Shrunk};

use super::{
    Error,
    output::{about, prepare_file, progress_bar, write_file},
};

pub(super) struct ScenarioFile<'a> {
    path: PathBuf,
    scenario: &'a Scenario,
    /// A device or a link, such as /dev/stdout, must not be replaced, and is written once.
    is_plain: bool,
}

impl<'a> ScenarioFile<'a> {
    /// Refuses a bad `path` before the work, and not after it.
    pub(super) fn prepare(path: &Path, scenario: &'a Scenario) -> Result<Self, Error> {
        prepare_file(path)?;
        spare_other_files(path)?;
        Ok(Self {
            path: path.to_owned(),
            scenario,
            is_plain: !fs::symlink_metadata(path).is_ok_and(|it| !it.is_file()),
        })
    }

    /// A new file in the current folder, with a number after `stem` if that is taken.
    pub(super) fn create(stem: &str, scenario: &'a Scenario) -> Result<Self, Error> {
        let mut path = PathBuf::from(format!("{stem}.toml"));
        for number in 2.. {
            match File::create_new(&path) {
                Ok(_) => break,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    path = format!("{stem}-{number}.toml").into();
                }
                Err(error) => return Err(about(&path, format!("{error}; name a file with -o"))),
            }
        }
        Self::prepare(&path, scenario)
    }

    pub(super) fn name(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }

    pub(super) fn replay_line(&self, catalog: &Catalog) -> String {
        let words = [
            catalog.program().unwrap_or_default().into(),
            self.path.to_string_lossy(),
        ];
        let [program, path] = words.map(shell_escape::unix::escape);
        format!("Replay: {program} run {path}\n")
    }

    /// Runs `shrinker`, and keeps the smallest failure so far in the file.
    pub(super) fn follow(&self, shrinker: &Shrinker) -> Option<Shrunk> {
        let bar = progress_bar(Shrinker::MOST_RUNS);
        let shrunk = shrinker.run(|so_far| {
            bar.set_position(so_far.runs);
            bar.set_message(format!("at most ({} faults)", so_far.faults));
            if let Some(text) = so_far.file.as_ref().filter(|_| self.is_plain) {
                // If this fails, so will `finish`, which reports it.
                let _ = self.replace(text);
            }
        });
        bar.finish_and_clear();
        shrunk
    }

    /// Writes the last `text`.
    pub(super) fn finish(&self, text: &str) -> Result<(), Error> {
        // A file can be writable in a folder that is not.
        match self.is_plain && self.replace(text).is_ok() {
            true => Ok(()),
            false => self.write(&self.path, text),
        }
    }

    /// Replaces the file in one step, so that it is whole whenever the command is killed.
    fn replace(&self, text: &str) -> Result<(), Error> {
        let draft = self.path.with_added_extension("new");
        self.write(&draft, text)?;
        fs::rename(draft, &self.path).map_err(|error| about(&self.path, error))
    }

    fn write(&self, path: &Path, text: &str) -> Result<(), Error> {
        let placed = match self.path.parent().filter(|_| self.is_plain) {
            Some(folder) => self.scenario.file_for(text, folder),
            None => text.to_owned(),
        };
        write_file(path, |file| file.write_all(placed.as_bytes()))
    }
}

/// The option is easily taken to name what is to be shrunk, such as a program.
fn spare_other_files(path: &Path) -> Result<(), Error> {
    let is_toml = (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("toml"));
    if is_toml || !fs::symlink_metadata(path).is_ok_and(|it| it.is_file() && it.len() > 0) {
        return Ok(());
    }
    match fs::read_to_string(path) {
        Ok(text) if text.lines().any(|it| it == "[workload]") => Ok(()),
        _ => Err(about(
            path,
            "the small scenario would replace this file; name a new one",
        )),
    }
}
