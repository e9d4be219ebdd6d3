//! Rotations that are compressed before they are read.

use std::{fs, io::Write, ops::Range, path::Path, time::Duration};

use flate2::{Compression, write::GzEncoder};

use super::{
    Memory, crash_after, following,
    following::{append, carry},
    in_a_folder, source_of, wait_for,
};
use crate::{LogicalNode, source};

fn numbers(range: Range<usize>) -> String {
    range.map(|it| format!("{it}\n")).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn assert_holds(sink: &Memory, range: Range<usize>) {
    assert!(sink.bodies().into_iter().eq(range.map(|it| it.to_string())));
}

/// Puts `text` under the followed name, as a new file.
fn replace(log: &Path, text: &str) {
    let draft = log.with_file_name("draft");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, log).unwrap();
}

#[test]
fn a_restart_finds_its_place_in_one_and_reads_the_next() {
    for (read, first) in [(3, 5), (1_000, 60_000)] {
        in_a_folder(async |env, folder| {
            let (flow, sink, log) = (following(folder), Memory::default(), folder.join("app.log"));
            fs::write(&log, numbers(0..read)).unwrap();
            carry(env, folder, &flow, &sink, read).await;
            fs::write(folder.join("app.log.3.gz"), gzip(&numbers(0..first))).unwrap();
            let joined = [first..first + 2, first + 2..first + 4].map(|it| gzip(&numbers(it)));
            fs::write(folder.join("app.log.2.gz"), joined.concat()).unwrap();
            // This one is still being compressed.
            let last = numbers(first + 4..first + 6);
            fs::write(folder.join("app.log.1"), &last).unwrap();
            fs::write(folder.join("app.log.1.gz"), gzip(&last[..2])).unwrap();
            replace(&log, &numbers(first + 6..first + 7));
            carry(env, folder, &flow, &sink, first + 7).await;
            assert_holds(&sink, 0..first + 7);
        });
    }
}

#[test]
fn one_that_was_read_before_it_was_compressed_is_not_read_again() {
    for read in [3, 1_000] {
        in_a_folder(async |env, folder| {
            let (flow, sink, log) = (following(folder), Memory::default(), folder.join("app.log"));
            let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
            fs::write(&log, numbers(0..read)).unwrap();
            let rotate = async {
                wait_for(env, || sink.len() == read).await;
                fs::write(folder.join("app.log.1.gz"), gzip(&numbers(0..read))).unwrap();
                replace(&log, &numbers(read..read + 1));
                wait_for(env, || sink.len() > read).await;
            };
            crash_after(&node, source_of(env, &flow), &sink, rotate).await;
            assert_holds(&sink, 0..read + 1);
        });
    }
}

#[test]
fn one_that_cannot_be_read_shows_in_the_status_and_holds_nothing_up() {
    for (name, cause) in [
        ("app.log.1.xz", "is skipped"),
        ("app.log.1.gz", "is damaged"),
    ] {
        in_a_folder(async |env, folder| {
            let (flow, sink, log) = (following(folder), Memory::default(), folder.join("app.log"));
            fs::write(&log, "0\n").unwrap();
            carry(env, folder, &flow, &sink, 1).await;
            fs::write(folder.join(name), "not what gzip writes").unwrap();
            replace(&log, "");
            append(env, &log, "1\n").await;
            let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
            let source = source::of_flow(env, &flow, node.health.clone());
            crash_after(&node, source, &sink, wait_for(env, || sink.len() == 2)).await;
            let status = node.health.borrow().status(env.now(), Duration::MAX);
            assert!(status.error.unwrap().contains(cause), "{name}");
        });
    }
}
