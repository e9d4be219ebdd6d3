//! The playground's server. `tests/browser` looks at the page itself.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
    time::Duration,
};

use caplab::Scenario;
use serde_json::{Value, json};

fn caplab() -> Command {
    Command::new(env!("CARGO_BIN_EXE_caplab"))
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

#[test]
fn the_playground_opens_no_file_that_names_a_program_or_a_folder() {
    let playground = Playground::start();
    let open = |text: &str| playground.run(&json!({"scenario": "opened", "file": text}));
    let plain = "duration = '1s'\nworkload.kind = 'register'\n";
    for addition in [
        "[node]\ncommand = 'echo sent'",
        "[server.kv]\ncommand = 'echo sent'",
        "[server]",
        "client.command = 'echo sent'",
        "\"\\u006eode\" = { command = 'echo sent' }",
        "[[server]]\ncommand = 'echo sent'",
        "files = '.'",
    ] {
        let answer = open(&format!("\u{feff}{plain}{addition}"));
        let error = answer["error"].as_str().unwrap();
        assert!(error.contains("runs no command"), "{addition}: {error}");
    }
    let set = json!({"node.command": "echo sent"});
    let answer = playground.run(&json!({"scenario": "opened", "file": plain, "set": set}));
    assert!(answer["error"].to_string().contains("runs no command"));
    // An agent's sources are keys of a real agent's own file, and of no scenario.
    let answer = open(&format!("{plain}[agent]\nsource = 'exec(\"echo sent\")'"));
    assert!(answer["error"].to_string().contains("unknown key `source`"));

    let run = Scenario::parse("plain", plain).unwrap().run(1);
    assert_eq!(open(plain)["run"]["digest"], run.result().digest);
}

#[test]
fn a_second_playground_finds_a_port_of_its_own() {
    let [one, other] = [(); 2].map(|()| Playground::start());
    assert_ne!(one.address, other.address);
    assert_eq!(other.ask("GET / HTTP/1.1\nHost: OWN", "").0, 200);
}

#[test]
fn a_replay_file_lists_promises_only_if_they_do_not_follow_from_it() {
    let scenario = Scenario::named("cap-partition").unwrap();
    let scenario = scenario.set("duration", "1s").unwrap();
    let replayed = |it: &Scenario| Scenario::parse("replay", &it.run(1).replay_file()).unwrap();
    assert_eq!(replayed(&scenario).promises(), scenario.promises());
    let [direct, reopened] = [&scenario, &replayed(&scenario)]
        .map(|it| it.set("kv.mode", "leaderless").unwrap().promises().to_vec());
    assert_eq!(direct, reopened);
    let listed = scenario.set("promises", "converges").unwrap();
    assert_eq!(replayed(&listed).promises(), listed.promises());
}
