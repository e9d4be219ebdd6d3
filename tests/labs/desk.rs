//! A student's folder, and the `caplab` command in it.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use caplab_teach::{Lab, Language, Program};
use serde_json::Value;

/// Every command must keep this as text.
pub(crate) const WORK: &str = "my $work's";

pub(crate) struct Desk {
    folder: tempfile::TempDir,
    pub(crate) lab: &'static str,
    pub(crate) language: Language,
}

impl Desk {
    /// With a starter in [`WORK`].
    pub(crate) fn new(lab: &'static str, language: Language) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let desk = Self {
            folder,
            lab,
            language,
        };
        desk.caplab(
            0,
            &["lab", lab, "--start", &language.to_string(), "--into", WORK],
        );
        // The tests share cargo's folder, so each needs a name of its own for its program.
        let manifest = desk.path(WORK).join("Cargo.toml");
        if let Ok(text) = fs::read_to_string(&manifest) {
            fs::write(manifest, text.replace(lab, &program_name())).unwrap();
        }
        desk
    }

    /// The same, unless this machine cannot grade it. In CI it must.
    pub(crate) fn for_grading(lab: &'static str, language: Language) -> Option<Self> {
        let tool = match language {
            Language::Python => "python3",
            Language::JavaScript => "node",
            Language::Go => "go",
            Language::Rust => "cargo",
        };
        let lack = match Command::new(tool).arg("--help").output() {
            Ok(_) => caplab_guest::check().err().map(|it| it.to_string()),
            Err(error) => Some(format!("{tool}: {error}")),
        };
        let Some(lack) = lack else {
            return Some(Self::new(lab, language));
        };
        assert!(env::var_os("CI").is_none(), "{lack}");
        // The test harness would hide an `eprintln!`.
        let note = format!("grading {lab} in {language} is left out: {lack}\n");
        io::stderr().write_all(note.as_bytes()).unwrap();
        None
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn main_file(&self) -> PathBuf {
        self.path(WORK).join(self.language.main_file())
    }

    pub(crate) fn write(&self, code: &str) {
        fs::write(self.main_file(), code).unwrap();
    }

    /// Replaces the one `old` in the student's code.
    #[track_caller]
    pub(crate) fn edit(&self, old: &str, new: &str) {
        let code = fs::read_to_string(self.main_file()).unwrap();
        assert_eq!(code.matches(old).count(), 1, "{old}");
        self.write(&code.replace(old, new));
    }

    pub(crate) fn command(&self, words: &[&str]) -> Command {
        self.tool(env!("CARGO_BIN_EXE_caplab"), words)
    }

    fn tool(&self, name: &str, words: &[&str]) -> Command {
        let mut command = Command::new(name);
        command.args(words).current_dir(self.folder.path());
        // caplab's own build has fetched serde_json, and the starters share one build of it.
        command
            .env("CARGO_NET_OFFLINE", "true")
            .env("CARGO_TARGET_DIR", target());
        command.env_remove("RUST_LOG");
        command
    }

    /// Requires `status`, and gives standard output and then standard error.
    #[track_caller]
    pub(crate) fn caplab(&self, status: i32, words: &[&str]) -> String {
        finish(status, &mut self.command(words))
    }

    #[track_caller]
    pub(crate) fn json(&self, status: i32, words: &[&str]) -> Value {
        serde_json::from_str(&self.caplab(status, &[words, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_passes(&self) {
        let text = self.caplab(0, &["lab", self.lab, "--grade", WORK]);
        assert!(text.contains("every stage held"), "{text}");
    }

    /// The stages before `stage` pass, and that one violates `check`.
    #[track_caller]
    pub(crate) fn assert_fails(&self, stage: &str, check: &str) {
        let grade = self.json(1, &["lab", self.lab, "--grade", WORK, "--budget", "0s"]);
        let failure = &grade["failure"];
        assert_eq!(
            [&failure["stage"], &failure["check"]],
            [stage, check],
            "{grade:#}"
        );
        assert_eq!(failure["result"]["verdict"], "fail", "{grade:#}");
        assert!(failure["hint"].is_string(), "{grade:#}");
    }

    /// The node in Rust fails `stage` with its usual seeds. The stages before it are not run.
    #[track_caller]
    pub(crate) fn assert_fails_alone(&self, stage: &str) {
        finish(
            0,
            self.tool("cargo", &["build"]).current_dir(self.path(WORK)),
        );
        let command = format!(r#"exec "$CAPLAB_FILES"/debug/{}"#, program_name());
        let program = Program::of_command(&target(), command).unwrap();
        let lab = Lab::find(self.lab).unwrap();
        let stage = lab.stages().iter().find(|it| it.name() == stage).unwrap();
        fs::write(self.path("stage.toml"), stage.file(&program)).unwrap();
        let seeds = format!("0..{}", serde_json::to_value(stage).unwrap()["seeds"]);
        self.caplab(
            1,
            &["sweep", "stage.toml", "--seeds", &seeds, "--fail-fast"],
        );
    }
}

fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("labs")
}

fn program_name() -> String {
    thread::current().name().unwrap().replace("::", "-")
}

#[track_caller]
pub(crate) fn finish(status: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{text}");
    text
}
