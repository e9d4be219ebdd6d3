//! `caplab::main` as a user's program. This file is that program, and also the test that runs it.

use std::{
    cell::Cell,
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, ExitCode, Stdio},
};

use caplab::{Change, Invariant, Test, env::rpc};

const AS_PROGRAM: &str = "BE_THE_USERS_PROGRAM";

/// Servers that count in memory, and so start again from 0 after a crash.
fn counters() -> Test {
    Test::new("counters")
        .server(async |env, site| {
            let total = Cell::new(0_u64);
            let count = async |(): ()| {
                total.update(|it| it + 1);
                tracing::info!("counted to {}", total.get());
                env.instruments().state(|| total.get());
                Ok(total.get())
            };
            rpc::serve(&env, &site.listen(7000), count).await
        })
        .operation("count", async |it, _| {
            rpc::call::<_, u64>(&it.env, &it.site.address(1, 7000), &()).await
        })
        .invariant(Invariant::of_state("only rises", |it: &Change<u64>| {
            it.before < Some(it.now)
        }))
}

fn main() -> ExitCode {
    if env::var_os(AS_PROGRAM).is_some() {
        return caplab::main(counters());
    }
    let folder = tempfile::tempdir().unwrap();
    let program = env::current_exe().unwrap().to_string_lossy().into_owned();
    let program = &shell_escape::unix::escape(program.into());
    let shrink = printed_lines_work(folder.path(), program);
    a_shrink_that_is_cut_short_leaves_a_failing_file(folder.path(), program, &shrink);
    the_help_and_the_list_are_its_own(folder.path(), program);
    ExitCode::SUCCESS
}

fn shell(folder: &Path, line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(folder);
    command.env(AS_PROGRAM, "").env_remove("RUST_LOG");
    command
}

/// The standard output and error of `line`, which must end with `status`.
#[track_caller]
fn run(folder: &Path, line: &str, status: i32) -> String {
    let output = shell(folder, &format!("{line} 2>&1")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(status), "{line}\n{text}");
    text
}

fn after<'a>(text: &'a str, label: &str) -> &'a str {
    text.lines()
        .find_map(|it| it.strip_prefix(label))
        .expect(text)
}

/// Gives the line that shrinks a failure.
fn printed_lines_work(folder: &Path, program: &str) -> String {
    let sweep = run(
        folder,
        &format!("{program} sweep counters --seeds 0..10 --set hosts=2"),
        1,
    );
    let replay = run(
        folder,
        &format!("RUST_LOG=info {}", after(&sweep, "Replay: ")),
        1,
    );
    assert!(replay.contains("FAIL: violated only rises"), "{replay}");
    let logged = replay
        .lines()
        .find(|it| it.ends_with("counted to 1"))
        .expect(&replay);
    assert!(
        logged.trim().starts_with("0.") && logged.contains("s server-1 "),
        "{logged}"
    );

    let shrink = after(&sweep, "Shrink: ");
    let shrunk = run(folder, shrink, 1);
    assert!(shrunk.contains("faults to 1,"), "{shrunk}");
    assert!(run(folder, after(&shrunk, "Replay: "), 1).contains("FAIL: violated only rises"));
    assert!(
        run(folder, &format!("{shrink} --check only-rise"), 2)
            .contains("did you mean `only rises`")
    );
    shrink.to_owned()
}

fn a_shrink_that_is_cut_short_leaves_a_failing_file(folder: &Path, program: &str, shrink: &str) {
    let file_fails = || {
        assert!(
            run(folder, &format!("{program} run shrunk.toml"), 1).contains("violated only rises")
        );
        fs::remove_file(folder.join("shrunk.toml")).unwrap();
    };
    file_fails();
    assert!(run(folder, &format!("{shrink} --budget 0s"), 1).contains("The budget ran out"));
    file_fails();

    // Once nobody reads its log, the command stands still in the middle of a trial.
    let mut command = shell(folder, &format!("RUST_LOG=info exec {shrink}"));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    while !folder.join("shrunk.toml").exists() {
        log.next().expect("it is still at work").unwrap();
    }
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    file_fails();
}

fn the_help_and_the_list_are_its_own(folder: &Path, program: &str) {
    assert_eq!(run(folder, &format!("{program} list"), 0), "counters\n");
    let help = run(
        folder,
        &format!("{program} --help && {program} sweep --help"),
        0,
    );
    assert!(
        help.contains("sweep counters --seeds") && !help.contains("activemq"),
        "{help}"
    );
    run(
        folder,
        &format!(
            "{program} show counters > mine.toml && {program} run mine.toml --set chaos.kinds=pause"
        ),
        0,
    );
}
