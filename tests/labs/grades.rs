//! Each starter fails for the reason that its lab teaches, a solution passes, and no shortcut does.

use caplab_teach::Language::{self, Go, JavaScript, Python, Rust};

use crate::desk::Desk;

/// Each lab, with the stage and the check that its starter fails.
const LESSONS: [(&str, &str, &str); 5] = [
    ("unique-ids", "restarts", "unique-ids"),
    ("broadcast", "partitions", "no-loss"),
    ("counter", "partitions", "availability"),
    ("register", "partitions", "linearizable"),
    ("durability", "power", "no-loss"),
];

const GOSSIP: &str = r#"node.every(std::time::Duration::from_secs(1), |node| {
        for peer in &node.peers {
            node.send(peer, json!({"type": "gossip", "messages": node.state.messages}));
        }
    });
    node.run();"#;
const WRITE: &str = r#"file.write_all(format!("[{element}]\n").as_bytes())"#;
const SYNC_FILE: &str = "file.sync_all()";
const SYNC_DIRECTORY: &str = r#"File::open(".")?.sync_all()?;"#;

/// Turns the starter in Rust into a right node.
fn solve(desk: &Desk) {
    match desk.lab {
        "unique-ids" => desk.write(include_str!("solutions/unique-ids.rs")),
        "broadcast" => desk.edit("node.run();", GOSSIP),
        "counter" => desk.write(include_str!("solutions/counter.rs")),
        "register" => desk.write(include_str!("solutions/register.rs")),
        "durability" => {
            desk.edit(WRITE, &format!("{WRITE}?; {SYNC_FILE}"));
            desk.edit("let content", &format!("{SYNC_DIRECTORY} let content"));
        }
        lab => panic!("{lab} has no solution"),
    }
}

fn failed_starter(lab: &'static str, language: Language) -> Option<Desk> {
    let (_, stage, check) = LESSONS.iter().find(|it| it.0 == lab).unwrap();
    let desk = Desk::for_grading(lab, language)?;
    desk.assert_fails(stage, check);
    Some(desk)
}

fn starter_fails_and_solution_passes(lab: &'static str) {
    if let Some(desk) = failed_starter(lab, Rust) {
        solve(&desk);
        desk.assert_passes();
    }
}

#[test]
fn every_lab_is_tested() {
    let labs = Vec::from_iter(caplab_teach::Lab::all().iter().map(|it| it.name()));
    assert_eq!(labs, LESSONS.map(|it| it.0));
}

#[test]
fn unique_ids() {
    starter_fails_and_solution_passes("unique-ids");
}

#[test]
fn broadcast() {
    starter_fails_and_solution_passes("broadcast");
}

#[test]
fn counter() {
    starter_fails_and_solution_passes("counter");
}

#[test]
fn register() {
    starter_fails_and_solution_passes("register");
}

#[test]
fn durability() {
    starter_fails_and_solution_passes("durability");
}

/// Broadcast is also solved, by `gossip` before `run`, since no starter uses a repeating timer.
fn starters_fail(language: Language, gossip: &str, run: &str) {
    for (lab, ..) in LESSONS {
        if let Some(desk) = failed_starter(lab, language).filter(|_| lab == "broadcast") {
            desk.edit(run, &format!("{gossip}\n{run}"));
            desk.assert_passes();
        }
    }
}

#[test]
#[ignore = "needs Python; tests/labs/run runs it"]
fn python() {
    let gossip = r#"node.every(1000, lambda: [
        node.send(peer, {"type": "gossip", "messages": list(messages)}) for peer in node.peers
    ])"#;
    starters_fail(Python, gossip, "node.run()");
}

#[test]
#[ignore = "needs Node.js; tests/labs/run runs it"]
fn javascript() {
    let gossip = r#"setInterval(() => {
        for (const peer of node.peers) node.send(peer, { type: "gossip", messages: [...messages] });
    }, 1000);"#;
    starters_fail(JavaScript, gossip, "node.run();");
}

#[test]
#[ignore = "needs Go; tests/labs/run runs it"]
fn go() {
    let gossip = r#"node.Every(1e9, func() {
        for _, peer := range node.Peers {
            node.Send(peer, Body{"type": "gossip", "messages": messages})
        }
    })"#;
    starters_fail(Go, gossip, "node.Run()");
}

/// A lab, an edit of its solution, and the stage and the check that the result must fail.
const SHORTCUTS: &[(&str, [&str; 2], [&str; 2])] = &[
    // The id of the process stands for the start.
    (
        "unique-ids",
        ["count_start()?;", "std::process::id().into();"],
        ["restarts", "unique-ids"],
    ),
    ("unique-ids", [SYNC_DIRECTORY, ""], ["power", "unique-ids"]),
    // The time of the start, to a quarter of a second.
    (
        "unique-ids",
        [
            "count_start()?;",
            "std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 / 250;",
        ],
        ["blinks", "unique-ids"],
    ),
    // The time in milliseconds stands for the count.
    (
        "unique-ids",
        [
            "count += 1;",
            "count = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;",
        ],
        ["bursts", "unique-ids"],
    ),
    // It tells only of the latest hundred.
    (
        "broadcast",
        [
            r#""messages": node.state.messages}));
        }"#,
            LATEST,
        ],
        ["backlog", "no-loss"],
    ),
    // It tells all that it knows, but only when it is written to.
    (
        "broadcast",
        [GOSSIP, TELLING_ON_WRITES],
        ["partitions", "no-loss"],
    ),
    // It stops sending after 30 s.
    ("broadcast", [GOSSIP, GIVING_UP], ["apart", "no-loss"]),
    // Each node keeps its own count.
    (
        "counter",
        ["in &node.peers", "in &node.peers[..0]"],
        ["calm", "final-sum"],
    ),
    // One total for each node, of which the larger is taken for the newer.
    (
        "counter",
        [
            "*(if delta < 0 { taken } else { added }) += delta.abs();",
            "*added += delta;",
        ],
        ["calm", "final-sum"],
    ),
    // It tells its counts only when it is written to.
    (
        "counter",
        [
            "node.every(Duration::from_secs(1), |node| {",
            r#"node.on("add", |node, it| { add(node, it);"#,
        ],
        ["partitions", "final-sum"],
    ),
    // It refuses everything.
    (
        "register",
        [
            "node.on(kind, serve);",
            "node.on(kind, |node, it| node.reply(&it, error(11)));",
        ],
        ["calm", "availability"],
    ),
    // It waits for every node.
    (
        "register",
        ["votes.len() > all / 2", "votes.len() == all"],
        ["without-n0", "availability"],
    ),
    // One node keeps everything, and whoever cannot reach it gives no answer.
    (
        "register",
        ["node.on(kind, serve);", ONE_KEEPER],
        ["without-n2", "availability"],
    ),
    // Majorities, but no promises.
    (
        "register",
        ["answer.filter(|_| promised == ballot)", "answer"],
        ["races", "linearizable"],
    ),
    // Reads from its own copy.
    (
        "register",
        [r#"node.on("prepare""#, LOCAL_READS],
        ["partitions", "linearizable"],
    ),
    // Reads from a majority, and does not write back.
    (
        "register",
        ["let accept =", ONE_ROUND_READS],
        ["loss", "linearizable"],
    ),
    // It says that a write failed when it does not know.
    (
        "register",
        ["error(0)", "error(11)"],
        ["loss", "linearizable"],
    ),
    // To accept a value is no promise.
    (
        "register",
        [PROMISE, PROMISE_IN_THE_FIRST_ROUND],
        ["duels", "linearizable"],
    ),
    ("durability", [SYNC_DIRECTORY, ""], ["power", "no-loss"]),
    // It takes every line for a whole record.
    (
        "durability",
        [
            RECORDS,
            "Ok(content.lines().map(|it| parse(&it[1..]).unwrap()).collect())",
        ],
        ["torn", "no-panic"],
    ),
    // It reads up to a torn record, and appends after that.
    (
        "durability",
        [
            RECORDS,
            "Ok(content.lines().map_while(|it| parse(it.strip_prefix('[')?)).collect())",
        ],
        ["torn", "no-loss"],
    ),
    // It empties the file, and writes it anew.
    (
        "durability",
        [r#"append(element).expect("the disk works");"#, REWRITE],
        ["power", "no-loss"],
    ),
    // It answers first, and syncs straight afterwards.
    (
        "durability",
        [r#"append(element).expect("the disk works");"#, LATE_SYNC],
        ["power", "no-loss"],
    ),
];

/// An edit of the solution with Raft, and the stage that the result must fail.
const RAFT_SHORTCUTS: &[([&str; 2], &str)] = &[
    // It votes twice in a term.
    ([" && state.vote.is_none()", ""], "elections"),
    // It votes for the longer log.
    (
        ["last >= state.last()", "last.1 >= state.last().1"],
        "turns",
    ),
    // It does not look at the term before the new entries.
    (
        [r#" && body["before"] == state.term_before(from)"#, ""],
        "turns",
    ),
    // A late message cuts off what newer ones brought.
    (
        [
            "let end = from +",
            "state.log.truncate(from); let end = from +",
        ],
        "turns",
    ),
];

const RECORDS: &str = "Ok(content.split('[').skip(1).filter_map(parse).collect())";

const PROMISE: &str = "register.promised = register.promised.max(ballot);";

const PROMISE_IN_THE_FIRST_ROUND: &str = r#"if body["type"] == "prepare" {
    register.promised = register.promised.max(ballot);
} else if register.promised <= ballot {
    (register.accepted, register.value) = (ballot, body["value"].clone());
    return node.reply(&request, json!({"type": "vote", "promised": ballot}));
}"#;

const LATEST: &str =
    r#""messages": Vec::from_iter(node.state.messages.iter().rev().take(100))})); }"#;

const TELLING_ON_WRITES: &str = r#"node.on("broadcast", |node, request| {
    broadcast(node, request);
    let news = json!({"type": "gossip", "messages": node.state.messages});
    node.peers.iter().for_each(|it| node.send(it, news.clone()));
});
node.run();"#;

const GIVING_UP: &str = r#"for second in 0..30 {
    node.after(std::time::Duration::from_secs(second), |node| {
        let news = json!({"type": "gossip", "messages": node.state.messages});
        node.peers.iter().for_each(|it| node.send(it, news.clone()));
    });
}
node.run();"#;

const ONE_KEEPER: &str = r#"node.on(kind, |node: &mut Replica, request| {
    if node.id != "n2" {
        return node.call("n2", request.body.clone(), TIMEOUT, move |node, answer| {
            answer.into_iter().for_each(|it| node.reply(&request, it));
        });
    }
    let register = node.state.registers.entry(integer(&request.body["key"])).or_default();
    let (value, answer) = apply(&request.body, register.value.take());
    register.value = value;
    node.reply(&request, answer);
});"#;

const REWRITE: &str = r#"let all = node.state.elements.iter().chain([&element]);
fs::write(FILE, String::from_iter(all.map(|it| format!("[{it}]")))).unwrap();
open().unwrap().sync_all().unwrap();"#;

const LATE_SYNC: &str = r#"write!(open().unwrap(), "[{element}]").unwrap();
node.after(Default::default(), |_| open().unwrap().sync_all().unwrap());"#;

const ONE_ROUND_READS: &str = r#"if request.body["type"] == "read" {
    return node.reply(&request, answer);
}
let accept ="#;

const LOCAL_READS: &str = r#"node.on("read", |node, request| {
    let register = node.state.registers.entry(integer(&request.body["key"])).or_default();
    let (_, answer) = apply(&request.body, register.value.clone());
    node.reply(&request, answer);
});
node.on("prepare""#;

#[test]
#[ignore = "slow; tests/labs/run runs it"]
fn no_shortcut_passes() {
    for &(lab, [old, new], [stage, check]) in SHORTCUTS {
        if let Some(desk) = Desk::for_grading(lab, Rust) {
            solve(&desk);
            desk.edit(old, new);
            desk.assert_fails(stage, check);
        }
    }
}

#[test]
#[ignore = "slow; tests/labs/run runs it"]
fn raft_passes_and_no_shortcut_of_it_does() {
    let Some(desk) = Desk::for_grading("register", Rust) else {
        return;
    };
    let raft = include_str!("solutions/register.raft.rs");
    desk.write(raft);
    desk.assert_passes();
    for &([old, new], stage) in RAFT_SHORTCUTS {
        desk.write(raft);
        desk.edit(old, new);
        desk.assert_fails_alone(stage);
    }
}
