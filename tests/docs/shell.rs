//! Takes a tutorial's steps in a temporary folder, as its reader would at a terminal.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    read, root,
    script::{self, Step},
};

/// How a tutorial's `Cargo.toml` names the reader's checkout.
const CHECKOUT: &str = "\"../caplab\"";

/// Runs the whole page, or says at which line it stopped, and why.
pub(crate) fn follow(page: &str) -> Result<(), String> {
    let home = tempfile::tempdir().unwrap();
    let mut shell = Shell {
        directory: home.path().to_owned(),
        note: home.path().join(".directory"),
        output: String::new(),
    };
    for (line, step) in script::steps(page)? {
        (shell.take(step)).map_err(|error| format!("line {line}: {error}"))?;
    }
    Ok(())
}

struct Shell {
    directory: PathBuf,
    /// The file in which each command leaves its working directory for the next.
    note: PathBuf,
    /// What the last block of commands printed.
    output: String,
}

impl Shell {
    fn take(&mut self, step: Step) -> Result<(), String> {
        match step {
            Step::Run { commands, status } => {
                self.output.clear();
                let (last, others) = commands.split_last().unwrap();
                others.iter().try_for_each(|it| self.run(it, 0))?;
                self.run(last, status)
            }
            Step::Expect { lines } => {
                let mut printed = self.output.lines();
                match (lines.lines()).find(|quoted| !printed.any(|it| is_quote(quoted, it))) {
                    Some(quoted) => Err(format!("`{quoted}` is not in:\n{}", self.output)),
                    None => Ok(()),
                }
            }
            Step::Write { path, text } if path == "Cargo.toml" => {
                // With the examples' path to caplab and their versions, cargo reuses their build.
                let lock = read(&root().join("examples/foca/Cargo.lock"));
                self.write("Cargo.lock", &lock)?;
                let checkout = format!("'{}'", root().display());
                self.write(&path, &text.replace(CHECKOUT, &checkout))
            }
            Step::Write { path, text } => self.write(&path, &text),
            Step::Edit { path, old, new } => {
                let text = read(&self.directory.join(&path));
                match text.matches(&old).count() {
                    1 => self.write(&path, &text.replace(&old, &new)),
                    count => Err(format!("the change fits {count} places in {path}")),
                }
            }
        }
    }

    fn write(&self, path: &str, text: &str) -> Result<(), String> {
        fs::write(self.directory.join(path), text).map_err(|error| format!("{path}: {error}"))
    }

    fn run(&mut self, command: &str, status: i32) -> Result<(), String> {
        let caplab = Path::new(env!("CARGO_BIN_EXE_caplab"));
        let (programs, inherited) = (caplab.parent().unwrap(), env::var("PATH").unwrap());
        let script = format!("exec 2>&1; trap 'pwd >\"$0\"' EXIT; {command}");
        let ended = Command::new("bash")
            .args(["-c", &script])
            .arg(&self.note)
            .current_dir(&self.directory)
            .env("PATH", format!("{}:{inherited}", programs.display()))
            .env("CARGO_TARGET_DIR", programs.with_file_name("examples"))
            .output()
            .expect("bash is needed");
        self.output += &String::from_utf8_lossy(&ended.stdout);
        if ended.status.code() != Some(status) {
            let (got, output) = (ended.status, &self.output);
            return Err(format!("`{command}` gave {got}, not {status}:\n{output}"));
        }
        self.directory = read(&self.note).trim_end().into();
        Ok(())
    }
}

/// Whether `quoted` is the whole `line`, but for `…` and the widths of columns.
fn is_quote(quoted: &str, line: &str) -> bool {
    let [quoted, line] = [quoted, line].map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    let parts = Vec::from_iter(quoted.split('…').map(regex_lite::escape));
    // A closing ` …` may stand for nothing, and then has no space before it.
    let pattern = format!("^{} ?$", parts.join(".*"));
    let pattern = regex_lite::Regex::new(&pattern).unwrap();
    pattern.is_match(&format!("{line} "))
}
