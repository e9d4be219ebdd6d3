//! Where results go: standard output, `--out`, and the exit status.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use caplab_core::{Report, Verdict};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::Error;

#[derive(Args)]
pub(crate) struct Output {
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
    /// Write the result and its report into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Output {
    /// Makes the folder, so that a bad one is refused before the work and not after it.
    pub(crate) fn prepare(&self) -> Result<(), Error> {
        self.out.as_deref().map_or(Ok(()), make_folder)
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.out.as_deref()
    }

    /// Whether the result is only for a person to read, as text.
    #[cfg(feature = "teach")]
    pub(crate) fn is_plain(&self) -> bool {
        !self.json && self.out.is_none()
    }

    /// Writes the file `name`, if there is a folder for it.
    pub(crate) fn save(
        &self,
        name: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        self.out
            .as_ref()
            .map_or(Ok(()), |folder| write_file(&folder.join(name), write))
    }

    /// Removes those of the files `names` that the folder has.
    pub(crate) fn remove(&self, names: &[&str]) -> Result<(), Error> {
        let paths = (self.out.iter()).flat_map(|folder| names.iter().map(|it| folder.join(it)));
        (paths.filter(|it| it.is_file()))
            .try_for_each(|it| fs::remove_file(&it).map_err(|error| unwritable(&it, error)))
    }

    /// Writes `report.html`. Without a folder for it, the report is never made.
    pub(crate) fn report(&self, report: impl FnOnce() -> Report) -> Result<(), Error> {
        self.save("report.html", |file| {
            file.write_all(report().html().as_bytes())
        })
    }

    /// Prints `result` as JSON or as `text`, and saves it as `result.json`.
    pub(crate) fn deliver(
        &self,
        result: &impl Serialize,
        text: &impl Display,
    ) -> Result<(), Error> {
        self.show(result, text)?;
        self.save_result(result)
    }

    /// Prints `result` as a line of JSON or as `text`.
    pub(crate) fn show(&self, result: &impl Serialize, text: &impl Display) -> Result<(), Error> {
        match self.json {
            true => print(format_args!("{}\n", serde_json::to_string(result)?))?,
            false => print(text)?,
        }
        Ok(())
    }

    pub(crate) fn save_result(&self, result: &impl Serialize) -> Result<(), Error> {
        self.save("result.json", |file| {
            serde_json::to_writer_pretty(&mut *file, result)?;
            writeln!(file)
        })
    }
}

/// A file or folder that could not be written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub(crate) struct Unwritable {
    pub(crate) path: PathBuf,
    pub(crate) cause: io::Error,
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    let path = path.to_owned();
    Unwritable { path, cause }.into()
}

pub(crate) fn about(path: &Path, error: impl Display) -> Error {
    format!("{}: {error}", path.display()).into()
}

/// Makes the folder of a file that is written after the work.
pub(crate) fn prepare_file(path: &Path) -> Result<(), Error> {
    if path.is_dir() {
        return Err(about(path, "this is a folder; name a file"));
    }
    make_folder(path.parent().unwrap_or(path))
}

fn make_folder(folder: &Path) -> Result<(), Error> {
    if folder.is_file() {
        let cause = "this is a file, where a folder is needed";
        return Err(unwritable(
            folder,
            io::Error::new(io::ErrorKind::AlreadyExists, cause),
        ));
    }
    fs::create_dir_all(folder).map_err(|error| unwritable(folder, error))
}

pub(crate) fn write_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        write(&mut file)?;
        file.flush()
    });
    written.map_err(|error| unwritable(path, error))
}

/// A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: impl Display) -> io::Result<()> {
    match write!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// A bar on standard error, drawn only if that is a terminal.
pub(crate) fn progress_bar(runs: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} runs, {eta} left {msg}");
    ProgressBar::new(runs).with_style(style.expect("the template is valid"))
}

/// A program that could not be run is bad input, and no verdict.
pub(crate) fn unless_refused(refusal: Option<&String>) -> Result<(), Error> {
    refusal.map_or(Ok(()), |it| Err(it.clone().into()))
}

pub(crate) fn exit_status(verdict: Verdict) -> ExitCode {
    match verdict {
        Verdict::Pass => ExitCode::SUCCESS,
        Verdict::Fail => ExitCode::from(1),
        Verdict::Unknown => ExitCode::from(3),
    }
}
