//! `caplab check`.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{Finished, Folder, command};

const VALID: &str = "0 :invoke :write 1\n0 :ok :write 1\n0 :invoke :write 2\n0 :ok :write 2\n\
                     0 :invoke :write 1\n0 :ok :write 1\n1 :invoke :read nil\n1 :ok :read 1\n";
const INVALID: &str =
    "[{:process 0 :type :invoke :f :read}\n{:process 0 :type :ok :f :read :value 7}]";
const MALFORMED: &str = "{\"process\":0,\"type\":\"invoke\",\"f\":\"read\"}\n{\"process\":0,,}\n";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("valid", VALID);
    folder.write("invalid", INVALID);
    folder.write("malformed", MALFORMED);
    folder
}

#[test]
fn the_exit_status_is_that_of_the_worst_file() {
    let folder = folder();
    for (arguments, status) in [
        ("valid", 0),
        ("valid invalid", 1),
        ("valid --time-limit 0s", 3),
        ("valid invalid --time-limit 0s", 1),
        ("invalid missing", 2),
        ("valid --time-limit 30", 2),
    ] {
        let outcome = folder.caplab(&format!("check --model CAS_REGISTER {arguments}"));
        assert_eq!(outcome.status, status, "{arguments}: {}", outcome.stderr);
    }
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 3);
}

#[test]
fn a_malformed_file_is_named_and_the_others_are_still_checked() {
    let folder = folder();
    let arguments = "check malformed valid invalid --model cas-register --json --out results";
    let Finished {
        status,
        stdout: printed,
        stderr: errors,
    } = folder.caplab(arguments);
    assert_eq!(status, 2);
    assert!(
        errors.starts_with("error: malformed:2: invalid JSON"),
        "{errors}"
    );
    let lines: Vec<Value> = printed.lines().map(|it| it.parse().unwrap()).collect();
    let results: Vec<_> = lines.iter().map(|line| &line["result"]).collect();
    assert_eq!(results, ["error", "valid", "invalid"]);
    assert_eq!(lines[2]["witness"]["operations"][0]["value"], 7);
    let saved = folder.read("results/result.json");
    assert_eq!(saved.parse::<Value>().unwrap(), Value::from(lines));
}

/// `caplab check` on a file of `tests/histories`.
fn check_sample(arguments: &str) -> Finished {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/histories");
    let mut check = command(&samples, &format!("check {arguments}"));
    check.output().unwrap().into()
}

#[test]
fn each_sample_has_its_right_answer() {
    let register = "cas-register";
    for (file, model, result, operations) in [
        ("tuples.edn", register, "invalid", 2),
        ("named-processes.jsonl", register, "invalid", 2),
        ("empty.edn", register, "unknown", 0),
        ("starts-at-zero.edn", register, "invalid", 2),
        ("starts-at-zero.edn --initial 0", register, "valid", 2),
        ("starts-at-zero.edn --initial -1", register, "invalid", 2),
        ("whole-log.log", register, "valid", 2),
        ("print-logger.log", register, "valid", 1),
        ("multiline-error.txt", register, "valid", 3),
        ("number-forms.edn", register, "valid", 1),
        ("var-in-exception.edn", register, "valid", 2),
        ("string-escapes.edn", register, "valid", 2),
        ("broadcast.edn", "set", "valid", 2),
        ("drain-timed-out.edn", "queue", "unknown", 2),
        ("drain-in-doubt.edn", "queue", "valid", 2),
    ] {
        let json = check_sample(&format!("{file} --model {model} --json")).json();
        assert_eq!(
            json!([json["result"], json["model"], json["operations"]]),
            json!([result, model, operations]),
            "{json}"
        );
    }
    let Finished { status, stderr, .. } = check_sample("no-value-field.jsonl --model cas-register");
    assert!(
        status == 2 && stderr.contains(":1: this entry has no `value`"),
        "{stderr}"
    );
}

#[test]
fn an_initial_value_is_suggested_only_where_it_may_help() {
    let hint = |file: &str| {
        let printed = check_sample(&format!("{file} --model cas-register")).stdout;
        Some(printed.split('`').nth(1)?.to_owned())
    };
    assert_eq!(hint("starts-at-zero.edn").as_deref(), Some("--initial 0"));
    assert_eq!(hint("starts-at-zero.edn --initial 1"), None);
    assert_eq!(hint("tuples.edn"), None);
}

#[test]
fn every_key_starts_with_the_initial_value() {
    let folder = folder();
    folder.write(
        "strings",
        "0 :invoke :append [1 \"b\"]\n0 :ok :append [1 \"b\"]\n0 :invoke :get [1 nil]\n\
         0 :ok :get [1 \"ab\"]\n0 :invoke :get [2 nil]\n0 :ok :get [2 \"a\"]",
    );
    for (arguments, status) in [
        ("kv", 1),
        ("kv --initial a", 0),
        ("kv --initial \"a\"", 0),
        ("kv --initial b", 1),
        ("kv --initial [1", 2),
    ] {
        let outcome = folder.caplab(&format!("check strings --model {arguments}"));
        assert_eq!(outcome.status, status, "{arguments}: {}", outcome.stderr);
    }
    let refused = folder.caplab("check valid --model set --initial 0");
    assert!(refused.status == 2 && refused.stderr.contains("a set has no initial value"));
}

#[test]
fn the_text_and_the_report_say_what_judged_how_much() {
    let folder = folder();
    let printed = folder
        .caplab("check valid invalid --model kv --out results")
        .stdout;
    let report = folder.read("results/report.html");
    for line in [
        "valid: valid (4 operations, judged as kv)",
        "invalid: invalid (1 operation, judged as kv)",
    ] {
        assert!(printed.contains(line) && report.contains(line), "{printed}");
    }
    assert!(report.contains("1 invalid and 1 valid (5 operations, judged as kv)"));
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let folder = folder();
    let sparse = fs::File::create(folder.0.path().join("huge")).unwrap();
    sparse.set_len(2 << 30).unwrap();
    let Finished {
        status,
        stderr: errors,
        ..
    } = folder.caplab("check huge --model kv");
    assert!(status == 2 && errors.contains("at most 1 GiB"), "{errors}");
}

#[test]
fn a_runs_saved_history_gets_the_runs_verdict() {
    let folder = folder();
    for (scenario, model, status) in [
        ("sloppy-quorum", "cas-register", 1),
        ("sloppy-quorum --set kv.sloppy=false", "cas-register", 0),
        ("last-write-wins", "set", 1),
        ("last-write-wins --set kv.versions=vector", "set", 0),
    ] {
        assert_eq!(
            folder.caplab(&format!("run {scenario} --out run")).status,
            0
        );
        let outcome = folder.caplab(&format!("check run/history.jsonl --model {model}"));
        assert_eq!(outcome.status, status, "{scenario}: {}", outcome.stdout);
    }
}

#[test]
fn a_verdict_on_transactions_names_their_anomalies() {
    let skew = "write-skew.edn --model list-append --consistency-models";
    let read_skew = "read-skew.edn --model rw-register --consistency-models";
    let stale = "stale-register.jsonl --model rw-register";
    for (arguments, status, anomalies) in [
        (format!("{skew} snapshot-isolation"), 0, json!([])),
        (
            format!("{skew} read-committed,serializable"),
            1,
            json!(["G2-item"]),
        ),
        (
            format!("{stale} --consistency-models serializable"),
            0,
            json!([]),
        ),
        (format!("{read_skew} read-committed"), 0, json!([])),
        (format!("{read_skew} SI"), 1, json!(["G-single"])),
        (stale.to_owned(), 1, json!(["G-single-realtime"])),
    ] {
        let outcome = check_sample(&format!("{arguments} --json"));
        let verdict: Value = outcome.stdout.parse().unwrap();
        assert_eq!(
            (outcome.status, &verdict["anomalies"]),
            (status, &anomalies),
            "{arguments}"
        );
    }
    let printed = check_sample(stale).stdout;
    assert!(
        printed.contains("rw-register under strict-serializable): G-single-realtime\n"),
        "{printed}"
    );
    assert!(
        printed.contains("└───┘   rw on key 1: T2 missed T1's write"),
        "{printed}"
    );
}

/// Transactions that are serializable only if each pigeon gets a hole of its own, of which there is
/// one too few. A pigeon is in a hole if their key got 2 before 1.
fn pigeons(holes: usize) -> String {
    let mut text = String::new();
    for (pigeon, hole) in (0..=holes).flat_map(|it| (0..holes).map(move |hole| (it, hole))) {
        let (own, next) = (format!("{pigeon}-{hole}"), (hole + 1) % holes);
        let others = (0..=holes).filter(|it| *it != pigeon);
        let others = String::from_iter(others.map(|it| format!("[:r :in{it}-{hole} 1]")));
        for steps in [
            format!("[:w :k{own} 1] [:w :in{own} 1]"),
            format!("[:w :k{own} 2] [:w :out{own} 1]"),
            format!("[:r :k{own} 1] [:r :out{pigeon}-{next} 1]"),
            format!("[:r :k{own} 2] {others}"),
        ] {
            text += &format!("0 :invoke :txn [{steps}]\n0 :ok :txn [{steps}]\n");
        }
    }
    text
}

#[test]
fn a_verdict_says_if_the_order_of_writes_was_left_open() {
    let folder = Folder::new();
    for (holes, status, is_open) in [(2, 1, Value::Null), (12, 0, json!(true))] {
        folder.write("pigeons", pigeons(holes));
        let command = "check pigeons --model rw-register --consistency-models serializable";
        let printed = folder.caplab(command);
        let says_so = printed
            .stdout
            .contains("order of some writes was left open");
        assert_eq!((printed.status, says_so), (status, is_open == true));
        let verdict: Value = folder
            .caplab(&format!("{command} --json"))
            .stdout
            .parse()
            .unwrap();
        assert_eq!(verdict["write_order_open"], is_open);
    }
}

#[test]
fn transactions_and_counters_of_the_wrong_shape_are_refused_with_the_line() {
    let folder = Folder::new();
    for (options, f, request, result, message) in [
        (
            "list-append",
            "txn",
            "[:r 1 nil]",
            "nil",
            "1: a micro-operation must be [r key value]",
        ),
        (
            "list-append",
            "txn",
            "[[:w 1 2]]",
            "nil",
            "1: the list-append model has no `w 1 2`",
        ),
        (
            "list-append",
            "txn",
            "[[:r 1 nil]]",
            "[[:r 1 2]]",
            "2: a read must give a list",
        ),
        (
            "rw-register",
            "txn",
            "[[:r 1 nil]]",
            "nil",
            "2: the value of a txn must be a list",
        ),
        (
            "rw-register",
            "txn",
            "[[:r 1 nil]]",
            "[]",
            "2: this txn was invoked with 1 micro-",
        ),
        (
            "rw-register",
            "txn",
            "[[:w 1 2]]",
            "[[:w 1 3]]",
            "2: this txn was invoked with `w 1 2`",
        ),
        (
            "counter",
            "add",
            "1.5",
            "1.5",
            "1: the value of this add must be a whole number",
        ),
        (
            "counter",
            "read",
            "nil",
            "[1]",
            "2: the value of this read must be a whole number",
        ),
        (
            "counter --consistency-models serializable",
            "add",
            "1",
            "1",
            "a counter has no transactions",
        ),
        (
            "rw-register --consistency-models prefix",
            "txn",
            "[]",
            "[]",
            "did you mean `read-atomic`",
        ),
    ] {
        folder.write(
            "history",
            format!("0 :invoke :{f} {request}\n0 :ok :{f} {result}\n"),
        );
        let Finished { status, stderr, .. } =
            folder.caplab(&format!("check history --model {options}"));
        assert!(
            status == 2 && stderr.contains(message),
            "{message}: {stderr}"
        );
    }
}
