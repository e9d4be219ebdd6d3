//! Turns `--bin` and its arguments into the `command` of a scenario file.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use shell_escape::unix::escape;

use super::{Error, output::about};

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
        // A node starts in a directory of its own, where a relative path would mean nothing.
        let argument = |text: &String| {
            let path = Path::new(text);
            match path.is_relative() && text.contains(['.', '/']) && path.is_file() {
                true if is_command => Ok(format!("\"$CAPLAB_FILES\"/{}", quote(path))),
                true => path::absolute(path).map(|it| quote(&it)),
                false => Ok(quote(path)),
            }
        };
        let mut words = vec!["exec".to_owned(), program];
        for text in arguments {
            words.push(argument(text)?);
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
