//! A student's program, built and ready to be a node.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

use super::Language;
use crate::Error;

/// What a scenario needs to start a student's node.
#[derive(Debug)]
pub struct Program {
    /// The absolute path of the folder that the command knows as `CAPLAB_FILES`.
    pub(super) files: String,
    pub(super) command: String,
}

impl Program {
    /// The program in a starter's folder. It is built first if its language needs that.
    pub fn in_folder(folder: &Path) -> Result<Self, Error> {
        let language = Language::of(folder)?;
        let folder = fs::canonicalize(folder)?;
        let tool = |name, arguments: &[&str]| run(name, arguments, &folder, language);
        let main = folder.join(language.main_file());
        // An interpreter is asked where it is, since the name on the PATH may be a version
        // manager's script, which would slow every start of every node.
        let words: Vec<PathBuf> = match language {
            Language::Python => {
                let path = tool("python3", &["-c", "import sys; print(sys.executable)"])?;
                vec![path.trim_end().into(), main]
            }
            Language::JavaScript => {
                let path = tool("node", &["--print", "process.execPath"])?;
                vec![path.trim_end().into(), main]
            }
            Language::Go => {
                tool("go", &["build", "-buildvcs=false", "-o", "target/node"])?;
                vec![folder.join("target/node")]
            }
            Language::Rust => {
                let format = "--message-format=json-render-diagnostics";
                vec![executable(&tool("cargo", &["build", "--quiet", format])?)?]
            }
        };
        Self::new(&folder, &words)
    }

    /// A shell `command` that knows the absolute path `folder` as `CAPLAB_FILES`.
    pub fn of_command(folder: &Path, command: String) -> Result<Self, Error> {
        let files = text(folder)?.to_owned();
        Ok(Self { files, command })
    }

    fn new(folder: &Path, paths: &[PathBuf]) -> Result<Self, Error> {
        let mut command = "exec".to_owned();
        for path in paths {
            command += &match path.strip_prefix(folder) {
                Ok(inner) => format!(" \"$CAPLAB_FILES\"/{}", quoted(text(inner)?)),
                Err(_) => format!(" {}", quoted(text(path)?)),
            };
        }
        Self::of_command(folder, command)
    }
}

fn text(path: &Path) -> Result<&str, String> {
    (path.to_str()).ok_or_else(|| format!("{}: this path is not UTF-8", path.display()))
}

fn quoted(word: &str) -> String {
    shell_escape::unix::escape(word.into()).into_owned()
}

/// What the tool `name` prints on standard output.
fn run(name: &str, arguments: &[&str], folder: &Path, language: Language) -> Result<String, Error> {
    let mut command = Command::new(name);
    command.args(arguments).current_dir(folder);
    let output = (command.stdin(Stdio::null()).output()).map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!(
            "{} needs `{name}`, which is not on your PATH; install it, or --start in another language",
            language.main_file()
        ),
        _ => format!("`{name}` could not be run: {error}"),
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let (folder, errors) = (folder.display(), String::from_utf8_lossy(&output.stderr));
    let (first, errors) = (arguments[0], errors.trim_end());
    Err(format!("`{name} {first}` failed in {folder}, so nothing was graded:\n{errors}").into())
}

/// The one program that cargo's `messages` tell of. Settings can put it anywhere.
fn executable(messages: &str) -> Result<PathBuf, Error> {
    let messages = messages.lines().flat_map(serde_json::from_str::<Value>);
    let paths = messages.filter_map(|it| it["executable"].as_str().map(PathBuf::from));
    let paths = Vec::from_iter(paths);
    let count = paths.len();
    let [path] = <[_; 1]>::try_from(paths)
        .map_err(|_| format!("cargo built {count} programs; name the node with --bin"))?;
    Ok(path)
}
