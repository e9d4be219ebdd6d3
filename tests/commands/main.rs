//! The two commands, run as a user would run them.

mod bad_input;
mod check;
mod cluster;
mod help;
mod hunt;
mod plants;
mod real;
mod results;
mod servers;
mod shards;

use std::process::{Command, Output};

use serde_json::Value;

struct Finished {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Finished {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// `caplab` with the words of `line`, to be run in `directory`.
fn command(directory: &std::path::Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_caplab"));
    command
        .current_dir(directory)
        .args(line.split_whitespace())
        .env_remove("RUST_LOG");
    command
}

/// A folder to run commands in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn caplab(&self, line: &str) -> Finished {
        command(self.0.path(), line).output().unwrap().into()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// Makes the folder `name`, and holds it as a running sweep would.
    fn lock(&self, name: &str) -> std::fs::File {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(&path).unwrap();
        let handle = std::fs::File::open(path).unwrap();
        handle.lock().unwrap();
        handle
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
