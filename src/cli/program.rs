//! Turns `--bin` and its arguments into the `command` of a scenario file.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use shell_escape::unix::escape;

use super::{Error, output::about};

/// The options after which an interpreter takes a folder of code. Any other folder may be for data.
const SEARCH_PATHS: [&str; 4] = ["-cp", "-classpath", "--class-path", "-I"];

/// A shell command, and the folder that it knows as `CAPLAB_FILES`.
pub(super) struct Program {
    pub(super) command: String,
    pub(super) folder: PathBuf,
}

impl Program {
    /// `bin` is a file or, failing that, a command such as `python3`.
    pub(super) fn new(bin: &Path, arguments: &[String]) -> Result<Self, Error> {
        let is_on_path = || {
            let folders = env::var_os("PATH").unwrap_or_default();
            env::split_paths(&folders).any(|it| it.join(bin).is_file())
        };
        let is_command = bin.components().count() == 1 && !bin.is_file() && is_on_path();
        let (folder, program) = match is_command {
            true => (env::current_dir()?, quote(bin)),
            false => {
                check(bin)?;
                // A link keeps its own name, by which a Python finds its virtual environment.
                let whole = path::absolute(bin)?;
                let (folder, name) = (whole.parent(), whole.file_name());
                let name = quote(name.unwrap_or_default().as_ref());
                (
                    folder.unwrap_or(&whole).to_owned(),
                    format!("\"$CAPLAB_FILES\"/{name}"),
                )
            }
        };
        let mut words = vec!["exec".to_owned(), program];
        for (position, text) in arguments.iter().enumerate() {
            let (path, before) = (Path::new(text), arguments[..position].last());
            let is_code =
                before.is_some_and(|it| SEARCH_PATHS.contains(&it.as_str())) && path.exists();
            let is_file = text.contains(['.', '/']) && path.is_file();
            // A node starts in a directory of its own, where a relative path would mean nothing.
            words.push(match path.is_relative() && (is_file || is_code) {
                true if is_command => format!("\"$CAPLAB_FILES\"/{}", quote(path)),
                true => quote(&path::absolute(path)?),
                false => quote(path),
            });
        }
        let command = words.join(" ");
        Ok(Self { command, folder })
    }
}

pub(super) fn quote(path: &Path) -> String {
    escape(path.to_string_lossy()).into_owned()
}

/// Names the usual reasons for which a file does not start. A shell's own words for them mislead.
fn check(bin: &Path) -> Result<(), Error> {
    let refuse = |cause: &str| Err(about(bin, cause));
    if !bin.exists() && bin.to_string_lossy().contains(' ') {
        return refuse("there is no such file; a program's arguments go at the end, after `--`");
    }
    let metadata = fs::metadata(bin).map_err(|cause| about(bin, cause))?;
    if !metadata.is_file() {
        return refuse("this is not a file; --bin names the node's program");
    } else if metadata.permissions().mode() & 0o111 == 0 {
        return refuse(&format!(
            "this is not executable; run `chmod +x {}`",
            quote(bin)
        ));
    }
    let (file, mut first_line) = (
        fs::File::open(bin).map_err(|it| about(bin, it))?,
        Vec::new(),
    );
    BufReader::new(file.take(256)).read_until(b'\n', &mut first_line)?;
    let is_script = ["py", "rb", "js", "mjs", "pl", "clj"]
        .iter()
        .any(|it| bin.extension() == Some(it.as_ref()));
    if first_line.starts_with("\u{feff}#!".as_bytes()) {
        refuse("a byte order mark hides its `#!` line; save it as UTF-8 without one")
    } else if first_line.starts_with(b"#!") && first_line.ends_with(b"\r\n") {
        refuse("its `#!` line has a Windows line end; save it with Unix line ends")
    } else if is_script && !first_line.starts_with(b"#!") {
        refuse("its first line must name its interpreter, as `#!/usr/bin/env python3` does")
    } else {
        Ok(())
    }
}
