//! Runs tests by name, and gives each a folder in which to run `caplab`.

use std::{
    env, fs,
    panic::catch_unwind,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;

pub(crate) type Case = (&'static str, fn());

macro_rules! named {
    ($($case:ident,)*) => { &[$((stringify!($case), $case),)*] };
}
pub(crate) use named;

/// Runs the tests whose names hold one of the `arguments`, or all of them.
pub(crate) fn run(arguments: &[String], of_guests: &[Case], others: &[Case]) {
    let mut cases = others.to_vec();
    match caplab_guest::check() {
        Ok(()) => cases.extend(of_guests),
        Err(refusal) => {
            assert!(env::var_os("CI").is_none(), "{refusal}");
            eprintln!("the tests of guests are left out: {refusal}");
        }
    }
    let filters = Vec::from_iter(arguments.iter().filter(|it| !it.starts_with('-')));
    let mut failed = Vec::new();
    for (name, case) in cases {
        if filters.is_empty() || filters.iter().any(|it| name.contains(*it)) {
            let has_passed = catch_unwind(case).is_ok();
            let outcome = if has_passed { "ok" } else { "FAILED" };
            println!("test {name} ... {outcome}");
            failed.extend((!has_passed).then_some(name));
        }
    }
    assert!(failed.is_empty(), "{failed:?}");
}

/// A folder that has this test program as `mine/program`.
pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(folder.path("mine")).unwrap();
        fs::hard_link(env::current_exe().unwrap(), folder.path("mine/program")).unwrap();
        for (name, text) in files {
            fs::write(folder.path(name), text).unwrap();
        }
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str, more: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_caplab"));
        command.current_dir(self.0.path()).env_remove("RUST_LOG");
        command.args(line.split(' ')).args(more);
        command
    }

    /// Runs the words of `line` and then `more`, requires `status`, and gives both outputs.
    #[track_caller]
    pub(crate) fn caplab(&self, status: i32, line: &str, more: &[&str]) -> (String, String) {
        let output = self.command(line, more).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let account = format!("{line} {more:?}\n{stdout}{stderr}");
        assert_eq!(output.status.code(), Some(status), "{account}");
        (stdout, stderr)
    }

    #[track_caller]
    pub(crate) fn json(&self, status: i32, line: &str, more: &[&str]) -> Value {
        serde_json::from_str(&self.caplab(status, &format!("{line} --json"), more).0).unwrap()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Kills `caplab` once it has so many `programs` whose files are `mine`. They must end too.
    pub(crate) fn assert_programs_end_with_caplab(
        &self,
        programs: usize,
        line: &str,
        more: &[&str],
    ) {
        let mut caplab = self
            .command(line, more)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        // Each of them has this variable, and no other process on the machine does.
        let mark = format!("CAPLAB_FILES={}", self.path("mine").display());
        let is_ours = |entry: &fs::DirEntry| {
            let variables = fs::read(entry.path().join("environ")).unwrap_or_default();
            String::from_utf8_lossy(&variables).contains(&mark)
        };
        let comes_to = |is_reached: &dyn Fn(usize) -> bool| {
            (0..1_000).any(|_| {
                thread::sleep(Duration::from_millis(10));
                is_reached(
                    fs::read_dir("/proc")
                        .unwrap()
                        .flatten()
                        .filter(is_ours)
                        .count(),
                )
            })
        };
        let has_started = comes_to(&|count| count >= programs);
        caplab.kill().and_then(|()| caplab.wait()).unwrap();
        assert!(has_started && comes_to(&|count| count == 0));
    }
}

pub(crate) fn check<'a>(result: &'a Value, name: &str) -> &'a Value {
    let mut checks = result["checks"].as_array().unwrap().iter();
    checks.find(|it| it["name"] == name).unwrap()
}
