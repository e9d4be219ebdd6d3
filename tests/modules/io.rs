//! The protocols are state machines: they hold no socket, file or timer, and never wait.

use std::fs;

use crate::source::{Mention, files, in_repository, mentions};

const PROTOCOLS: &[&str] = &[
    "nodes/broker/src/exchange",
    "nodes/broker/src/ledger",
    "nodes/coordinator/src/database",
    "nodes/coordinator/src/zab",
    "nodes/kv/src/leaderless",
    "nodes/store/src/protocol",
    "nodes/store/src/registry",
    "nodes/stream/src/api",
    "nodes/stream/src/cluster",
    "nodes/stream/src/groups",
    "nodes/stream/src/log",
    "nodes/stream/src/node",
    "nodes/stream/src/replication",
];

/// The files among them whose job is I/O.
const DRIVERS: &[&str] = &[
    "nodes/kv/src/leaderless/admission.rs",
    "nodes/kv/src/leaderless/directory.rs",
    "nodes/kv/src/leaderless/driver.rs",
    "nodes/kv/src/leaderless/mesh.rs",
    "nodes/kv/src/leaderless/source.rs",
];

fn does_io(mention: &Mention) -> bool {
    let segments: Vec<_> = mention.segments.iter().map(String::as_str).collect();
    // What follows a type is its member, such as the variant `Input::Journal`.
    let mut types = segments
        .iter()
        .filter(|it| it.starts_with(char::is_uppercase));
    match types.next().copied() {
        Some("Env" | "Reactor" | "Connections" | "Timer") => true,
        Some("Disk" | "File" | "Journal" | "LogFiles") => true,
        // A crate may have settings of these names. The sockets are caught where they are imported.
        Some("Stream" | "Listener") => {
            segments.len() > 1 && segments[0].starts_with(char::is_lowercase) && !is_own(&segments)
        }
        _ => matches!(segments[..], ["await"] | ["caplab_env", "*"]),
    }
}

fn is_own(segments: &[&str]) -> bool {
    matches!(segments[0], "crate" | "self" | "super")
}

/// Each with its line.
fn offences(source: &str) -> Vec<String> {
    let found = mentions(source).into_iter().filter(does_io);
    let describe = |it: Mention| format!("{}: {}", it.line, it.segments.join("::"));
    found.map(describe).collect()
}

fn offences_in(paths: &[&str], exempt: &[&str]) -> Vec<String> {
    let all = |paths: &[&str]| -> Vec<_> {
        let paths = paths.iter().map(|it| in_repository(it));
        paths.flat_map(|it| files(&it)).collect()
    };
    let (exempt, mut found) = (all(exempt), Vec::new());
    for file in all(paths).iter().filter(|it| !exempt.contains(it)) {
        let offences = offences(&fs::read_to_string(file).unwrap());
        found.extend(offences.iter().map(|it| format!("{}:{it}", file.display())));
    }
    found
}

#[test]
fn the_protocols_do_no_io() {
    let found = offences_in(PROTOCOLS, DRIVERS);
    assert!(
        found.is_empty(),
        "a protocol must leave I/O to its driver:\n{}",
        found.join("\n")
    );
}

#[test]
fn each_exempt_driver_would_be_caught() {
    for driver in DRIVERS {
        let found = offences_in(&[driver], &[]);
        assert!(!found.is_empty(), "{driver} needs no exemption");
    }
}

#[test]
#[should_panic(expected = "is missing")]
fn a_module_that_has_moved_is_not_passed_over() {
    offences_in(&["nodes/store/src/no_such_module"], &[]);
}

#[test]
fn io_is_caught_however_it_is_named() {
    let source = r#"use caplab_env::{self as env, Instant, Stream as Socket};
        struct Master<'a> { clock: &'a Timer, port: env::Listener, quote: [char; '"' as usize] }
        enum Log { Open(Journal), Closed { files: caplab_journal::LogFiles } }
        #[cfg(test)]
        use helpers::{one, other};
        async fn save(env: &Env) { File::create("http://host").await }
        use caplab_env::*;"#;
    let expected = [
        "1: caplab_env::Stream",
        "2: Timer",
        "2: env::Listener",
        "3: Journal",
        "3: caplab_journal::LogFiles",
        "6: Env",
        "6: File::create",
        "6: await",
        "7: caplab_env::*",
    ];
    assert_eq!(offences(source), expected);
}

#[test]
fn prose_variants_settings_and_tests_are_no_offence() {
    let source = r##"use crate::config::Listener; // Not an Env.
        /* Nor a
           Reactor. */
        enum Input { Journal(usize), #[default] Timer }
        fn name(listener: &Listener) -> &str { "\" Disk"; r#"" File"#; Input::Journal(0) }
        #[cfg(test)]
        mod tests { struct Disk; }"##;
    assert_eq!(offences(source), [""; 0]);
}
