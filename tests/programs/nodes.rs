//! Maelstrom's nodes: `caplab test` and `[node]`.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use crate::rig::{Case, Folder, check, named};

pub(crate) const CASES: &[Case] = named![
    a_flood_needs_no_retry_until_there_is_a_partition,
    a_test_replays_from_its_folder_and_from_its_line,
    latency_and_topology_show_in_the_figures,
    a_killed_node_keeps_its_files_and_a_dark_one_what_it_synced,
    a_register_is_as_consistent_as_the_service_behind_it,
    a_bad_node_gets_a_message_that_names_it,
    a_node_that_exits_under_load_fails_the_run,
    a_file_calls_nodes_by_their_names,
    regions_delay_what_nodes_send_each_other,
    no_two_nodes_have_one_process_id_or_time_of_start,
    nodes_must_agree_with_no_write_after_the_heal,
];

pub(crate) const CASES_WITHOUT_GUESTS: &[Case] = named![
    bad_options_and_files_are_refused_by_name,
    real_nodes_meet_faults_and_keep_their_files,
    a_bad_real_node_gets_the_same_message,
    no_real_node_outlives_a_command_that_is_killed,
];

/// The command line of a test of this program, up to its arguments.
fn test(options: &str) -> String {
    format!("test --bin mine/program {options}")
}

fn node<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [&["--", "be-node"], arguments].concat()
}

fn a_flood_needs_no_retry_until_there_is_a_partition() {
    let (folder, line) = (
        Folder::with(&[]),
        test("-w broadcast --time-limit 10 --rate 20"),
    );
    folder.caplab(
        0,
        &format!("{line} --seeds 0..3 --topology line"),
        &node(&[]),
    );
    let line = format!("{line} --nemesis partition --nemesis-interval 2 --availability total");
    folder.caplab(0, &format!("{line} --seeds 0..3"), &node(&["gossip"]));
    let small = folder.json(1, &format!("{line} --shrink small.toml"), &node(&[]));
    assert_eq!(
        (&small["check"], &small["faults_after"]),
        (&"no-loss".into(), &1.into())
    );
    assert!(folder.read("small.toml").contains("targets = [\"n"));
    assert_eq!(
        folder.json(1, "run small.toml", &[])["digest"],
        small["result"]["digest"]
    );
}

fn regions_delay_what_nodes_send_each_other() {
    let text = r#"
        duration = "5s"
        workload = { kind = "broadcast", rate = 40 }
        node.command = "$CAPLAB_FILES/program be-node"
        network = { regions = { east = ["n0", "n1"], west = ["n2"] }, latency.east-west = "300ms" }
    "#;
    let folder = Folder::with(&[("mine/far.toml", text)]);
    let result = folder.json(0, "run mine/far.toml", &[]);
    // A client is beside its own node.
    assert!(result["latency_ms"]["p99"].as_f64().unwrap() < 5.0);
    let spread = result["stable_latency_ms"]["p50"].as_f64().unwrap();
    assert!((150.0..=620.0).contains(&spread), "{result}");
}

fn a_test_replays_from_its_folder_and_from_its_line() {
    let folder = Folder::with(&[]);
    let options = "-w broadcast --node-count 9 --node-count 3 --concurrency 2n --time-limit 5 --latency 7 \
        --latency-dist exponential –-nemesis kill,pause,packet-loss --nemesis-interval 0.5 --key-count 3";
    let (line, careful) = (test(options), node(&["gossip", "log"]));
    let (text, _) = folder.caplab(0, &format!("{line} --seed 7 --out one"), &careful);
    let replay = text
        .rsplit_once("Replay: caplab ")
        .unwrap()
        .1
        .trim()
        .replace('\'', "");
    assert_eq!(folder.caplab(0, &replay, &[]).0, text);
    let digest = &folder.json(0, "run one/scenario.toml", &[])["digest"];
    assert!(text.contains(digest.as_str().unwrap()), "{text}");
    assert!(folder.read("one/n2.log").contains("\"n2\" starts with"));
    assert!(text.contains("crash of n"), "{text}");
    assert!(folder.read("one/report.html").contains("from c1, message="));
    assert!(folder.read("one/scenario.toml").contains("clients = 6"));

    let swept = folder.json(
        0,
        &format!("{line} --seeds 7..9 --check-determinism --out all"),
        &careful,
    );
    assert_eq!(
        folder.json(0, "sweep all/scenario.toml --seeds 7..9", &[])["digest"],
        swept["digest"]
    );
}

fn latency_and_topology_show_in_the_figures() {
    let line = test("-w broadcast --node-count 4 --time-limit 10 --rate 100 --latency 100");
    let figures = |topology| {
        let result =
            Folder::with(&[]).json(0, &format!("{line} --topology {topology}"), &node(&[]));
        let figures = [
            &result["messages_per_op"]["servers"],
            &result["stable_latency_ms"]["max"],
        ];
        figures.map(|it| it.as_f64().unwrap())
    };
    // Half of the operations are broadcasts, and each crosses every link once in each direction.
    let ([few, slow], [many, fast]) = (figures("line"), figures("total"));
    assert!(
        (2.7..3.3).contains(&few) && (5.4..6.6).contains(&many),
        "{few} {many}"
    );
    assert!(
        (250.0..=305.0).contains(&slow) && (50.0..=105.0).contains(&fast),
        "{slow} {fast}"
    );
}

fn a_killed_node_keeps_its_files_and_a_dark_one_what_it_synced() {
    let folder = Folder::with(&[]);
    let line = test("-w broadcast --node-count 1 --time-limit 5 --rate 20 --nemesis-interval 1");
    for (status, fault, care) in [
        (1, "kill", &[][..]),
        (0, "kill,stop", &["log"]),
        (1, "power-loss", &["log"]),
        (0, "power-loss", &["log", "sync"]),
    ] {
        let line = format!("{line} --nemesis {fault} --seeds 0..3 --set workload.timeout=100ms");
        let result = folder.json(status, &line, &node(care));
        assert_eq!(
            result["violations"]["no-loss"].is_u64(),
            status == 1,
            "{result}"
        );
    }
}

fn a_register_is_as_consistent_as_the_service_behind_it() {
    let line = test("--node-count 3 --concurrency 2n --time-limit 5 --rate 50");
    let folder = Folder::with(&[]);
    // Through n1, a request keeps its client's name.
    for (status, service) in [(0, "lin-kv"), (0, "n1"), (1, "seq-kv"), (1, "lww-kv")] {
        let result = folder.json(status, &line, &node(&["to", service]));
        let expected = if status == 0 { "held" } else { "violated" };
        assert_eq!(check(&result, "linearizable")["result"], expected);
    }
    let (_, error) = folder.caplab(
        2,
        &format!("{line} --set node.services=false"),
        &node(&["lin-kv"]),
    );
    assert!(error.contains("this scenario has none"), "{error}");
}

/// The `stderr` of a test of one node that is `script`. `say DEST BODY` writes a message there.
fn error_of(status: i32, options: &str, script: &str) -> String {
    let say = r#"say() { echo "{\"src\":\"n0\",\"dest\":\"$1\",\"body\":{$2}}"; }"#;
    let ready = r#"ready() { read _; say c1 '"type":"init_ok","in_reply_to":1'; }"#;
    let folder = Folder::with(&[(
        "node.sh",
        &format!("{say}\n{ready}\n{script}\nexec cat >/dev/null"),
    )]);
    let line = format!("test -w echo --bin sh --node-count 1 --time-limit 1 {options}-- node.sh");
    let (text, error) = folder.caplab(status, &line, &[]);
    text + &error
}

fn a_bad_node_gets_a_message_that_names_it() {
    for (script, words) in [
        (
            "echo starting up",
            &["`starting up`", "not JSON", "debug print"][..],
        ),
        (
            "",
            &["did not answer `init`", "\"node_id\":\"n0\"", "flushes"],
        ),
        (
            "echo oops >&2; exit 3",
            &["status 3 before it had answered `init`", "oops"],
        ),
        (r#"say c1 '"type":"init"'"#, &["`in_reply_to` must be 1"]),
        (
            r#"echo '{"src":"c1","dest":"n0","body":{}}'"#,
            &["A reply swaps"],
        ),
        (
            "ready; say n7 ''",
            &["\"n7\"", "`dest` is unknown", "the node n0", "lin-kv"],
        ),
        (
            r#"ready; read _; say c1 '"type":"echo_ok"'"#,
            &["must be the `src` of its request"],
        ),
        (
            r#"ready; read _; say c0 '"in_reply_to":99'"#,
            &["99", "c0's last was 1"],
        ),
        (
            r#"ready; read _; say c0 '"type":"ok","in_reply_to":1'"#,
            &["must be `echo_ok`"],
        ),
        (
            r#"ready; read _; say c0 '"type":"echo_ok","in_reply_to":1'"#,
            &["echo_ok", "`echo`"],
        ),
        (
            r#"ready; while read _; do say c0 '"type":"error","code":11,"in_reply_to":1'; done"#,
            &["old request again"],
        ),
        (
            r#"ready; say lin-kv '"type":"get","msg_id":1'"#,
            &["lin-kv", "get"],
        ),
        (
            r#"ready; while :; do say n0 ''; done"#,
            &["more than 10010 messages from nodes in a second"],
        ),
        (
            "head -c 17000000 /dev/zero | tr '\\0' x",
            &["a line of 16 MiB"],
        ),
    ] {
        let error = error_of(2, "", script);
        let is_whole = words.iter().all(|it| error.contains(it));
        assert!(
            error.starts_with("error: n0 ") && is_whole,
            "{script}\n{error}"
        );
    }
}

fn a_node_that_exits_under_load_fails_the_run() {
    let text = error_of(
        1,
        "",
        "sleep 1000 & ready; read request; echo \"no handler for $request\" >&2; exit 1",
    );
    assert!(
        text.contains("n0 exited by itself with status 1") && text.contains("no handler for {"),
        "{text}"
    );
}

const SCENARIO: &str = r#"
duration = "4s"

[workload]
kind = "broadcast"
topology = "line"

[node]
command = '"$CAPLAB_FILES"/program be-node'

[[fault]]
kind = "partition"
at = "1s"
targets = ["n2"]
"#;

fn a_file_calls_nodes_by_their_names() {
    let folder = Folder::with(&[("mine/flood.toml", SCENARIO)]);
    let result = folder.json(1, "run mine/flood.toml", &[]);
    assert_eq!(result["faults"][0]["hit"][0], "n2");
    // No client is parted from its node.
    assert_eq!(result["availability"]["overall"], 1.0);
    fs::rename(folder.path("mine"), folder.path("my [node]")).unwrap();
    let bare = [
        "my [node]/flood.toml",
        "--set=node.command=$CAPLAB_FILES/program be-node",
    ];
    assert_eq!(folder.json(1, "run", &bare)["faults"], result["faults"]);
    fs::rename(folder.path("my [node]"), folder.path("mine")).unwrap();
    for alias in ["host-3", "node-3"] {
        let other = folder.json(
            1,
            &format!("run mine/flood.toml --set fault.0.targets={alias}"),
            &[],
        );
        assert_eq!(other["digest"], result["digest"]);
    }
}

fn no_two_nodes_have_one_process_id_or_time_of_start() {
    let script =
        "echo pid $$ >&2; date +'time %N' >&2; exec \"$CAPLAB_FILES\"/mine/program be-node";
    let folder = Folder::with(&[("node.sh", script)]);
    folder.caplab(
        0,
        "test -w echo --bin sh --time-limit 1 --out out -- node.sh",
        &[],
    );
    for word in [" pid ", " time "] {
        let logs = (0..5).map(|it| folder.read(&format!("out/n{it}.log")));
        let first = |log: String| Some(log.split_once(word)?.1.lines().next()?.to_owned());
        assert_eq!(
            BTreeSet::from_iter(logs.filter_map(first)).len(),
            5,
            "{word}"
        );
    }
}

fn nodes_must_agree_with_no_write_after_the_heal() {
    let folder = Folder::with(&[(
        "mine/flood.toml",
        &SCENARIO.replace("be-node", "be-node push"),
    )]);
    folder.caplab(0, "run mine/flood.toml --set fault.0.for=1s", &[]);
    assert_eq!(
        check(&folder.json(1, "run mine/flood.toml", &[]), "no-loss")["result"],
        "violated"
    );
}

fn bad_options_and_files_are_refused_by_name() {
    let scripts = [
        ("plain", "#!/bin/sh\n"),
        ("dos", "#!/bin/sh\r\n"),
        ("bom", "\u{feff}#!/bin/sh\n"),
        ("bare.py", "pass\n"),
    ];
    let folder = Folder::with(&[&scripts[..], &[("mine/flood.toml", SCENARIO)]].concat());
    for (name, _) in &scripts[1..] {
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    for (line, cause) in [
        ("test --bin nowhere", "nowhere: No such file"),
        (&test("--shrink bare.py"), "would replace this file"),
        (
            "run mine/flood.toml --set fault.0.targets=node:leader",
            "the key `roles`",
        ),
        ("test --bin mine", "not a file"),
        ("test --bin plain", "chmod +x plain"),
        ("test --bin dos", "Windows line end"),
        ("test --bin bom", "byte order mark"),
        ("test --bin bare.py", "must name its interpreter"),
        (&test("-w brodcast"), "broadcast"),
        (&test("--concurrency 2x"), "such as 2n"),
        (&test("--concurrency 900n"), "--concurrency 900n: "),
        (&test("--nemesis partitions"), "did you mean `partition`"),
        (&test("-w broadcast --topology ring"), "--topology ring: "),
        (&test("--availability 2"), "--availability 2: "),
        (
            &test("--real --nemesis kill,power-loss"),
            "power-loss is possible only",
        ),
        (&test("--time-limit 0"), "--time-limit 0: "),
        ("run mine/flood.toml --set fault.0.targets=n3", "n0, n1, n2"),
        (
            "run mine/flood.toml --set fault.0.kind=power-loss --real",
            "only in simulation",
        ),
        (
            "run mine/flood.toml --set workload.kind=queue",
            "one of Maelstrom's workloads",
        ),
        (
            "run mine/flood.toml --set client.command=sh",
            "has no `[client]`",
        ),
    ] {
        let (_, error) = folder.caplab(2, line, &[]);
        assert!(error.contains(cause), "{line}: {error}");
    }
}

fn real_nodes_meet_faults_and_keep_their_files() {
    let scenario = SCENARIO
        .replace("4s", "2s")
        .replace("be-node", "be-node gossip log");
    let faults = ["stop", "pause", "crash"].map(|kind| {
        format!("[[fault]]\nkind = '{kind}'\nat = '1s'\nfor = '300ms'\ntargets = ['n2']\n")
    });
    let folder = Folder::with(&[("mine/flood.toml", &(scenario + &faults.concat()))]);
    let line =
        "run mine/flood.toml --real --set workload.settling_time=2s --set workload.timeout=1s";
    let result = folder.json(0, &format!("{line} --out out"), &[]);
    assert_eq!(result["real"], true);
    let log = folder.read("out/n2.log");
    let starts = Vec::from_iter(log.lines().filter(|it| it.contains("starts with")));
    assert!(
        starts.len() == 2 && !starts[1].contains(" 0 messages"),
        "{log}"
    );

    let careless = "--set=node.command=exec \"$CAPLAB_FILES\"/program be-node";
    assert_eq!(
        check(&folder.json(1, line, &[careless]), "no-loss")["result"],
        "violated"
    );
}

fn a_bad_real_node_gets_the_same_message() {
    assert!(error_of(2, "--real ", "echo hello").contains("n0 wrote `hello`"));
    let text = error_of(
        1,
        "--real --seeds 0..2 ",
        "ready; read _; echo last words >&2; exit 4",
    );
    assert!(
        text.contains("status 4") && text.contains("last words") && text.contains("2 failed"),
        "{text}"
    );
}

fn no_real_node_outlives_a_command_that_is_killed() {
    if cfg!(target_os = "linux") {
        let folder = Folder::with(&[("mine/flood.toml", SCENARIO)]);
        let stubborn = ["--set=node.command=sleep 1000 & sleep 1000"];
        folder.assert_programs_end_with_caplab(6, "run mine/flood.toml --real", &stubborn);
    }
}
