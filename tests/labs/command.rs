//! What the command prints and writes, and what it refuses.

use std::fs;

use caplab::Catalog;
use caplab_teach::{
    Lab,
    Language::{Go, Python, Rust},
    Lesson, Program,
};

use crate::desk::{Desk, WORK, finish};

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[test]
fn every_lesson_of_a_lab_exists_and_every_check_that_can_fail_has_a_hint() {
    let desk = Desk::new("counter", Python);
    let program = Program::of_command("/".as_ref(), "true".to_owned()).unwrap();
    let listed = desk.json(0, &["lab"]);
    for (position, lab) in Lab::all().iter().enumerate() {
        for lesson in listed[position]["lessons"].as_array().unwrap() {
            Lesson::find(lesson.as_str().unwrap()).unwrap();
        }
        let scenarios = lab.scenarios(&program, &Catalog::new()).unwrap();
        for (stage, scenario) in lab.stages().iter().zip(scenarios) {
            // That one is undecided at worst.
            let checks = scenario.promises().iter().map(|it| it.name());
            for check in checks.filter(|it| *it != "each-kind-served") {
                assert!(stage.hint(check).is_some(), "{}: {check}", scenario.name());
            }
        }
    }
}

#[test]
fn a_lesson_leads_to_its_lab_and_the_task_to_the_next_commands() {
    let desk = Desk::new("durability", Python);
    assert_has(
        &desk.caplab(0, &["learn", "memory-and-disk"]),
        "caplab lab durability",
    );
    let task = desk.caplab(0, &["lab", "5"]);
    assert_has(&task, "caplab learn memory-and-disk");
    assert_has(&task, "caplab lab durability --start python");
    let started = desk.caplab(0, &["lab", "durability", "--start", "python"]);
    assert_has(&started, "caplab lab durability --grade durability");
    assert!(desk.path("durability/main.py").is_file());
}

#[test]
fn a_starter_never_replaces_work() {
    let desk = Desk::new("counter", Python);
    desk.write("mine");
    fs::remove_file(desk.path(WORK).join("node.py")).unwrap();
    for language in ["python", "go"] {
        let refusal = desk.caplab(2, &["lab", "counter", "--start", language, "--into", WORK]);
        assert_has(&refusal, "main.py is there already");
    }
    assert_eq!(fs::read_dir(desk.path(WORK)).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(desk.main_file()).unwrap(), "mine");
}

#[test]
fn bad_usage_is_refused_with_advice() {
    let desk = Desk::new("counter", Go);
    for (line, advice) in [
        ("lab 6", "from 1 to 5"),
        ("lab countr", "`counter`"),
        ("lab counter --start pyton", "`python`"),
        ("lab --start go", "<NAME>"),
        ("lab counter --seeds 0..5", "--grade"),
        ("lab counter --grade . -- word", "cannot be used with"),
        ("lab counter --grade nowhere", "no such folder"),
        ("lab counter --grade .", "none of main.py"),
        ("lab counter --bin nowhere", "nowhere: No such file"),
        ("lab counter --bin .", "not a file"),
    ] {
        assert_has(&desk.caplab(2, &Vec::from_iter(line.split(' '))), advice);
    }
    let mut grade = desk.command(&["lab", "counter", "--grade", WORK]);
    let refusal = finish(2, grade.current_dir(desk.path(WORK)));
    assert_has(&refusal, "use `--grade .`");
    let mut grade = desk.command(&["lab", "counter", "--grade", WORK]);
    let refusal = finish(2, grade.env("PATH", desk.path(WORK)));
    assert_has(&refusal, "needs `go`, which is not on your PATH");
}

#[test]
fn a_failure_is_shrunk_told_and_replayed() {
    let Some(desk) = Desk::for_grading("unique-ids", Rust) else {
        return;
    };
    let text = desk.caplab(1, &["lab", "unique-ids", "--grade", WORK, "--budget", "1h"]);
    for part in [
        "was given out twice",
        "What happened\n  - ",
        "Hint: Find out who",
        "report.html",
    ] {
        assert_has(&text, part);
    }
    let folder = desk.path(WORK).join("grade");
    let replayed = desk.json(1, &["run", folder.join("failure.toml").to_str().unwrap()]);
    assert_has(&text, replayed["digest"].as_str().unwrap());
    assert_eq!(replayed["faults"].as_array().unwrap().len(), 1);
    let report = fs::read_to_string(folder.join("report.html")).unwrap();
    assert_has(&report, "was given out twice");
}

#[test]
fn a_program_that_does_not_build_or_start_gets_no_grade() {
    let Some(desk) = Desk::for_grading("counter", Rust) else {
        return;
    };
    desk.edit("node.run();", "node.walk();");
    let refusal = desk.caplab(2, &["lab", "counter", "--grade", WORK]);
    assert_has(&refusal, "`cargo build` failed");
    assert_has(&refusal, "no method named `walk`");

    let words = [
        "lab",
        "counter",
        "--bin",
        "/bin/echo",
        "--out",
        "out",
        "--",
        "a  $b",
    ];
    assert_has(&desk.caplab(2, &words), "a  $b");
    assert!(desk.path("out/failure.toml").is_file());
}

#[test]
fn a_pass_counts_its_runs_and_tells_how_to_look_harder() {
    let Some(desk) = Desk::for_grading("unique-ids", Rust) else {
        return;
    };
    desk.write(include_str!("solutions/unique-ids.rs"));
    let stages = Lab::find("unique-ids").unwrap().stages().len();
    let text = desk.caplab(0, &["lab", "1", "--grade", WORK, "--seeds", "19..20"]);
    assert_has(&text, &format!("every stage held, in {stages} runs"));
    let harder = r"caplab lab unique-ids --grade 'my $work'\''s' --seeds 0..200";
    assert_has(&text, harder);
}

#[test]
fn a_reply_of_the_wrong_type_stops_the_grading_and_says_where() {
    let Some(desk) = Desk::for_grading("counter", Rust) else {
        return;
    };
    // Only a partition makes it give this error.
    desk.edit(r#""type": "error""#, r#""type": "sorry""#);
    let text = desk.caplab(2, &["lab", "counter", "--grade", WORK]);
    for part in [
        "calm        passed 1 seed",
        "partitions  STOPPED",
        "in the stage `partitions`, at seed 0",
        "Hint: A reply must fit",
    ] {
        assert_has(&text, part);
    }
}

#[test]
fn a_node_may_not_lean_on_the_services() {
    let Some(desk) = Desk::for_grading("register", Rust) else {
        return;
    };
    desk.edit("node.ids[0].clone()", r#""lin-kv".to_owned()"#);
    assert_has(
        &desk.caplab(2, &["lab", "register", "--grade", WORK]),
        "lin-kv",
    );
}
