//! Reports, the playground's server and the course. `tests/browser` looks at the pages themselves.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
    time::Duration,
};

use caplab::{Report, Scenario, Sweep};
use caplab_teach::Lesson;
use serde_json::{Value, json};

fn caplab() -> Command {
    Command::new(env!("CARGO_BIN_EXE_caplab"))
}

macro_rules! lessons {
    ($($name:ident,)*) => {
        $(#[test]
        fn $name() {
            let taught = Lesson::find(stringify!($name)).unwrap().teach(None).unwrap();
            taught.check_exercise().unwrap();
        })*

        #[test]
        fn are_all_tested() {
            assert_eq!([$(stringify!($name)),*].len(), Lesson::all().len());
        }
    };
}

/// Each fails unless its runs bear out every claim of its text and of its exercise.
mod lessons {
    use super::*;

    lessons! {
        cap,
        choosing_consistency,
        choosing_availability,
        latency,
        quorums,
        asynchronous_replication,
        memory_and_disk,
        stale_reads,
        clocks,
        fencing,
        tuning,
        end_to_end,
        in_sync_sets,
        regions,
        partial_partition,
        rolling_restart,
    }

    /// These show no rare anomaly, so a student may give them any seed.
    #[test]
    fn about_the_leaders_place_hold_on_other_seeds() {
        for name in ["regions", "partial-partition", "rolling-restart"] {
            let lesson = Lesson::find(name).unwrap();
            let answer = lesson.teach(None).unwrap().answer();
            for seed in 2..=6 {
                let taught = lesson.teach(Some(seed)).unwrap();
                taught.check_exercise().unwrap();
                assert_eq!(taught.answer(), answer, "{name}, seed {seed}");
            }
        }
    }
}

#[test]
fn a_lesson_needs_no_terminal_and_quotes_its_own_run() {
    let output = caplab()
        .args(["learn", "4"])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap().replace('\n', " ");
    let scenario = Scenario::named("quorum-latency").unwrap();
    let run = scenario
        .set_all([("kv.r", "1"), ("kv.w", "1")])
        .unwrap()
        .run(scenario.seed());
    let median = run.result().latency_ms.p50.unwrap();
    assert!(text.contains(&format!("took {median:.1} ms")), "{text}");
    assert!(
        text.contains("Predict:") && text.contains("caplab run quorum-latency"),
        "{text}"
    );
}

#[test]
fn an_unknown_lesson_is_refused() {
    for (lesson, advice) in [("99", "from 1 to 16"), ("fensing", "`fencing`")] {
        let output = caplab().args(["learn", lesson]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains(advice));
    }
}

#[test]
fn the_story_counts_what_the_history_holds() {
    let run = Scenario::named("stale-read").unwrap().run(1);
    let fault = &run.result().faults[0];
    let server = fault.hit[0].replace("host", "kv");
    let [start, end] = [fault.start_s, fault.end_s].map(|it| (it.unwrap() * 1e9) as u64);
    let reads = run.history().operations().filter(|it| {
        let answer = it.acknowledgement().filter(|it| it.time < end);
        it.f() == "read"
            && it.invocation.time >= start
            && answer.is_some_and(|it| it.node.as_deref() == Some(&server))
    });
    let sentence = format!("While cut off, {server} answered {} reads", reads.count());
    assert!(
        run.story().iter().any(|it| it.contains(&sentence)),
        "{sentence}: {:#?}",
        run.story()
    );
}

#[test]
fn the_timeline_shows_who_led_and_who_was_served() {
    let run = Scenario::named("zookeeper-failover").unwrap().run(1);
    let timeline = run.timeline();
    let row = |name: &str| {
        let row = timeline
            .lines()
            .find(|it| it.trim_start().starts_with(name));
        Vec::from_iter(row.unwrap().chars().skip(19))
    };
    let deposed = row(&run.result().faults[0].hit[0].replace("host", "coordinator"));
    let late_in_the_cut = row("partition").len() - 3;
    assert_eq!(
        [deposed[0], deposed[late_in_the_cut], deposed[59]],
        ['L', '?', '-'],
        "{timeline}"
    );
    assert_eq!(
        [
            row("majority")[late_in_the_cut],
            row("minority")[late_in_the_cut]
        ],
        ['█', '.'],
        "{timeline}"
    );
    assert!(
        timeline.lines().all(|it| it.chars().count() <= 80),
        "{timeline}"
    );
}

#[test]
fn detail_does_not_change_a_run() {
    let shortened = |name| {
        Scenario::named(name)
            .unwrap()
            .set("duration", "8s")
            .unwrap()
    };
    let scenarios = ["activemq-chaos", "zookeeper-chaos", "kv-leaderless-chaos"].map(shortened);
    // The first of a seed's two runs has no detail, and the second has.
    Sweep::new(scenarios, 0..2)
        .check_determinism(true)
        .run(|_| {})
        .assert_passed();
}

#[test]
fn a_report_of_too_much_is_cut_and_says_so() {
    let fault = |number| {
        format!("[[fault]]\nkind = 'latency'\nat = '{number}ms'\nfor = '1ms'\ntargets = ['all']\n")
    };
    let text = format!(
        "description = '{}'\nduration = '2s'\n[workload]\nkind = 'znode'\n{}",
        "<".repeat(Report::LARGEST / 4),
        String::from_iter((0..500).map(fault)),
    );
    let page = Scenario::parse("crowded", &text)
        .unwrap()
        .run(1)
        .report()
        .html();
    assert!(page.len() < Report::LARGEST);
    for admission in ["Of 500 faults", "Long texts end in", "The story skips"] {
        assert!(page.contains(admission), "{admission}");
    }
}

struct Playground {
    server: Child,
    address: String,
}

impl Playground {
    fn start() -> Self {
        Self::start_with(caplab().arg("play"))
    }

    fn start_with(command: &mut Command) -> Self {
        let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
        let announcement = BufReader::new(server.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let address = announcement.split('/').nth(2).unwrap().to_owned();
        Self { server, address }
    }

    /// The status and the body of the answer. `OWN` in `head` stands for the playground's address.
    fn ask(&self, head: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let head = head.replace("OWN", &self.address).replace('\n', "\r\n");
        stream
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (
            answer[9..12].parse().unwrap(),
            answer.split_once("\r\n\r\n").unwrap().1.to_owned(),
        )
    }

    fn run(&self, experiment: &Value) -> Value {
        let body = experiment.to_string();
        let head = format!(
            "POST /run HTTP/1.1\nHost: OWN\nOrigin: http://OWN\nContent-Length: {}",
            body.len()
        );
        serde_json::from_str(&self.ask(&head, &body).1).unwrap()
    }
}

impl Drop for Playground {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

#[test]
fn the_playground_answers_only_its_own_page() {
    let playground = Playground::start();
    assert!(playground.address.starts_with("127.0.0.1:"));
    for (head, status) in [
        ("GET / HTTP/1.1\nHost: other.example", 403),
        ("GET / HTTP/1.1", 403),
        (
            "GET / HTTP/1.1\nHost: OWN\nOrigin: http://other.example",
            403,
        ),
        ("POST /run HTTP/1.1\nHost: OWN\nOrigin: null", 403),
        ("POST /run HTTP/1.1\nHost: OWN", 403),
        ("POST /run HTTP/1.1\nHost: OWN\nOrigin: http://OWN", 400),
        (
            "POST /run HTTP/1.1\nHost: OWN\nContent-Length: 99999999999",
            413,
        ),
        ("GET /Cargo.toml HTTP/1.1\nHost: OWN", 404),
        (
            &format!("GET / HTTP/1.1\nHost: OWN\nCookie: {}", "x".repeat(40_000)),
            431,
        ),
        ("hello", 400),
        ("GET /?from=notes HTTP/1.1\nHost: OWN", 200),
    ] {
        assert_eq!(playground.ask(head, "").0, status, "{head:.80}");
    }
}

#[test]
fn the_playground_bounds_a_body_of_any_form_and_waits_for_no_one() {
    let playground = Playground::start();
    let mut idle = TcpStream::connect(&playground.address).unwrap();
    let post = "POST /run HTTP/1.1\nHost: OWN\nOrigin: http://OWN";
    let large = "x".repeat(300_000);
    for (framing, body, status) in [
        ("Content-Length: 300000", large.clone(), 413),
        (
            "Transfer-Encoding: chunked",
            format!("{:x}\r\n{large}\r\n0\r\n\r\n", large.len()),
            413,
        ),
        ("Content-Length: 2", "{".to_owned(), 408),
    ] {
        assert_eq!(
            playground.ask(&format!("{post}\n{framing}"), &body).0,
            status,
            "{framing}"
        );
    }
    idle.set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
}

#[test]
fn the_playground_reads_no_file_and_bounds_each_run() {
    let playground = Playground::start();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("valid.toml");
    fs::write(&file, Scenario::named("stale-read").unwrap().text()).unwrap();
    let changed = |key: &str, value: &str| json!({"scenario": "stale-read", "set": {key: value}});
    let crashes = vec![json!({"kind": "crash", "targets": ["all"]}); 1_001];
    for (experiment, cause) in [
        (json!({"scenario": file}), "no scenario of that name"),
        (changed("hosts", "10"), "9 hosts at most"),
        (changed("duration", "11m"), "10 minutes"),
        (changed("workload.rate", "4000"), "100000 operations"),
        (
            json!({"scenario": "stale-read", "faults": crashes}),
            "1000 faults",
        ),
        (changed("kv.reads", "locl"), "`local`"),
    ] {
        let answer = playground.run(&experiment);
        assert!(
            answer["error"]
                .as_str()
                .is_some_and(|it| it.contains(cause)),
            "{answer}"
        );
    }
    let answer = playground.run(&changed("duration", "1s"));
    let run = Scenario::parse("download", answer["file"].as_str().unwrap())
        .unwrap()
        .run(1);
    assert_eq!(answer["run"]["digest"], run.result().digest);
}

#[cfg(feature = "programs")]
#[test]
fn the_playground_runs_no_command_that_came_in_a_request() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mine.toml");
    let text = "[workload]\nkind = 'g-set'\n[server.db]\ncommand = 'cat $CAPLAB_FILES/note'\n\
                ports = [7000]\n[client]\ncommand = 'cat'";
    fs::write(&file, text).unwrap();
    fs::write(folder.path().join("note"), "from the file\n").unwrap();
    let playground = Playground::start_with(caplab().arg("play").arg(&file));
    for scenario in ["mine", "zookeeper-failover"] {
        for (key, value) in [
            ("server.coordinator.command", "echo sent"),
            (" server.db.command ", "echo sent"),
            ("server", "{db = {command = 'echo sent', ports = []}}"),
            ("client.command", "echo sent"),
            ("node.command", "echo sent"),
            ("files", "."),
        ] {
            let answer = playground.run(&json!({"scenario": scenario, "set": {key: value}}));
            let error = answer["error"].as_str().unwrap();
            assert!(error.contains("runs no command"), "{key}: {error}");
        }
    }
    let fault = json!({"kind": "crash", "targets": ["all"], "server": {"db": {"command": "echo"}}});
    let answer = playground.run(&json!({"scenario": "mine", "faults": [fault]}));
    assert!(
        answer["error"]
            .as_str()
            .unwrap()
            .contains("unknown key `server`")
    );
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        let answer = playground.run(&json!({"scenario": "mine", "set": {"hosts": "1"}}));
        assert!(
            answer["error"].as_str().unwrap().contains("from the file"),
            "{answer}"
        );
    }
}
