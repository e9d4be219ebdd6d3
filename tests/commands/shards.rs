//! Sweeps in shards, their merge, and sweeps that go on after an interruption.

use std::{fs, os::unix::fs::symlink, process::Stdio, thread, time::Duration};

use serde_json::{Value, json};

use crate::{Finished, Folder, command};

pub(crate) const CALM: &str =
    "duration = '1s'\n[workload]\nkind = 'register'\nrate = 5\n[kv]\nmode = 'leaderless'";
/// Most seeds fail, since concurrent writes overwrite each other.
const LOSSY: &str = "duration = '100ms'\npromises = ['no-loss']\n[workload]\nkind = 'set'\nrate = 1000\n\
                     [kv]\nmode = 'leaderless'\nversions = 'wall-clock'";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("calm.toml", CALM);
    folder.write("lossy.toml", LOSSY);
    folder
}

fn timeless(finished: &Finished) -> Value {
    let mut result = finished.json();
    result["wall_s"].take();
    result
}

/// `text` without the number that follows each `marker`.
fn without_number(text: &str, marker: &str) -> String {
    let is_numeric = |it: char| it.is_ascii_digit() || it == '.';
    let pieces = text.split(marker);
    pieces.map(|it| it.trim_start_matches(is_numeric)).collect()
}

#[test]
fn merged_shards_give_the_result_and_the_reports_of_one_sweep() {
    let folder = folder();
    let sweep = "sweep lossy.toml calm.toml --seeds 3..28";
    let whole = folder.caplab(&format!("{sweep} --json --out whole --junit whole.xml"));
    assert!(whole.json()["failed"].as_array().unwrap().len() > 20);
    for index in 0..3 {
        let shard = folder.caplab(&format!("{sweep} --shard {index}/3 --out {index} --json"));
        assert_eq!(shard.json()["shard"], format!("{index}/3"));
    }
    let merged = folder.caplab("merge 2 0 1 --json --out merged --junit merged.xml");
    assert_eq!((merged.status, &*merged.stderr), (1, ""));
    assert_eq!(timeless(&merged), timeless(&whole));
    let [whole, merged] = ["whole", "merged"].map(|name| {
        let report = folder.read(&format!("{name}/report.html"));
        let report = without_number(&report, "\"Real time\",\"");
        let junit = without_number(&folder.read(&format!("{name}.xml")), "time=\"");
        (without_number(&report, "messages, in "), junit)
    });
    assert!(whole == merged);
}

#[test]
fn a_merge_names_each_shard_that_is_amiss_and_does_not_pass() {
    let folder = folder();
    let shard = |more: &str| folder.caplab(&format!("sweep --seeds 0..2 {more}")).status;
    assert_eq!(shard("calm.toml --shard 0/3 --out a"), 0);
    assert_eq!(shard("calm.toml --shard 1/3 --out b"), 0);
    assert_eq!(shard("calm.toml --shard 2/3 --out empty"), 3);
    assert_eq!(folder.caplab("merge a b empty").status, 0);
    let is_named = |folders: &str, problem: &str| {
        let merged = folder.caplab(&format!("merge {folders} --out all --junit all.xml"));
        assert_eq!(merged.status, 3, "{folders}: {}", merged.stderr);
        for text in [
            merged.stdout,
            folder.read("all/result.json"),
            folder.read("all/report.html"),
            folder.read("all.xml"),
        ] {
            assert!(text.contains(problem), "{problem}: {}", merged.stderr);
        }
    };
    is_named("a empty", "shard 1/3 is missing");
    is_named("a", "shards 1/3 to 2/3 are missing");
    is_named("a b empty b", "shard 1/3 is repeated in b and b");
    is_named("a b empty nowhere", "nowhere cannot be read");
    for (other, problem) in [
        (
            "lossy.toml --shard 1/3",
            "c is from another scenario (lossy, not calm)",
        ),
        (
            "calm.toml --shard 1/3 --set hosts=5",
            "calm with other settings",
        ),
        (
            "calm.toml --shard 1/2",
            "another number of shards (2, not 3)",
        ),
        (
            "calm.toml --shard 1/3 --check-determinism",
            "with --check-determinism",
        ),
    ] {
        shard(&format!("{other} --out c"));
        is_named("c a empty", problem);
    }
    let progress = folder.read("b/progress.json");
    for (old, new, problem) in [
        ("\"build\": \"", "\"build\": \"1", "b is from another build"),
        (
            "\"end\": 2",
            "\"end\": 3",
            "b is from other seeds (0..3, not 0..2)",
        ),
        ("\"runs\": 1", "\"runs\": 0", "its counts disagree"),
        (
            "\"format\": 1",
            "\"format\": 2",
            "b was written by a newer caplab",
        ),
    ] {
        folder.write("b/progress.json", progress.replace(old, new));
        is_named("a b empty", problem);
    }
    assert_eq!(shard("calm.toml --shard 1/3 --out b"), 2);
    folder.write("b/progress.json", progress);
    for file in ["result.json", "progress.json"] {
        let path = format!("b/{file}");
        folder.write(&path, &folder.read(&path)[..100]);
        is_named("a b empty", &format!("truncated or damaged {file}"));
        assert_eq!(shard("calm.toml --shard 1/3 --out b"), 0);
        assert_eq!(folder.caplab("merge a b empty").status, 0);
    }
}

#[test]
fn misuse_is_refused_and_overwrites_nothing() {
    let folder = folder();
    folder.caplab("sweep calm.toml --seeds 0..2 --shard 0/2 --out a");
    let before = folder.read("a/result.json");
    for (line, reason) in [
        (
            "sweep calm.toml --seeds 0..2 --shard 2/2",
            "the last shard is 1/2",
        ),
        (
            "sweep calm.toml --seeds 0..2 --shard 0/0",
            "N must be from 1",
        ),
        ("sweep calm.toml --seeds 0..2 --shard 1", "write K/N"),
        (
            "sweep calm.toml --seeds 0..2 --shard 1/2 --out a",
            "holds shard 0/2",
        ),
        ("merge a --out ./a", "--out must not be"),
        ("merge .", "holds no sweep"),
    ] {
        let Finished { status, stderr, .. } = folder.caplab(line);
        assert!(status == 2 && stderr.contains(reason), "{line}: {stderr}");
    }
    assert_eq!(folder.read("a/result.json"), before);
}

#[test]
fn a_killed_sweep_keeps_its_failures_and_goes_on() {
    let folder = folder();
    let line = "sweep lossy.toml --seeds 0..1000000 --jobs 1 --out kept";
    let mut sweep = command(folder.0.path(), line);
    let mut sweep = sweep.stdout(Stdio::null()).spawn().unwrap();
    let progress = folder.0.path().join("kept/progress.json");
    while !fs::read_to_string(&progress).is_ok_and(|it| it.contains("replay")) {
        assert!(sweep.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(5));
    }
    let rival = folder.caplab(line);
    sweep.kill().unwrap();
    sweep.wait().unwrap();
    assert!(rival.status == 75 && rival.stderr.contains("another sweep is running"));
    assert!(!folder.0.path().join("kept/result.json").exists());
    let kept = folder.caplab("merge kept --json");
    assert!(kept.status == 1 && kept.stderr.contains("is unfinished"));
    let other = folder.caplab("sweep calm.toml --seeds 0..2 --out kept");
    assert!(other.status == 2 && other.stderr.contains("an interrupted sweep"));
    let again = folder.caplab(&format!("{line} --fail-fast --json"));
    assert!(again.stderr.contains("going on from there"));
    assert_eq!(again.json()["failed"], kept.json()["failed"]);
}

#[test]
fn a_passing_trouble_has_its_own_status_and_a_wrong_path_does_not() {
    let folder = folder();
    let sweep = |more: &str| {
        folder
            .caplab(&format!("sweep calm.toml --seeds 0..2 {more}"))
            .status
    };
    let lock = folder.lock("kept");
    assert_eq!(sweep("--out kept"), 75);
    lock.unlock().unwrap();
    if cfg!(target_os = "linux") {
        assert_eq!(sweep("--out kept --junit /dev/full"), 75);
        let draft = folder.0.path().join("kept/progress.new");
        symlink("/dev/full", &draft).unwrap();
        assert_eq!(sweep("--out kept"), 75);
        fs::remove_file(draft).unwrap();
    }
    assert_eq!(sweep("--out kept"), 0);
    for wrong in ["--out calm.toml", "--out calm.toml/a", "--junit kept"] {
        assert_eq!(sweep(wrong), 2, "{wrong}");
    }
}

#[test]
fn a_sweep_in_two_sittings_gives_the_result_of_one() {
    let folder = folder();
    let line = "sweep lossy.toml calm.toml --seeds 0..4 --json";
    let first = folder.caplab(&format!("{line} --out kept --fail-fast"));
    assert_eq!(first.json()["runs"], json!(1));
    let rest = folder.caplab(&format!("{line} --out kept"));
    assert!(rest.stderr.contains("has 1 of 8 runs"), "{}", rest.stderr);
    assert_eq!(timeless(&rest), timeless(&folder.caplab(line)));
}
