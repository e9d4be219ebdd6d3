//! A followed file, however it is rotated and written.

use std::{fs, path::Path, time::Duration};

use bytes::Bytes;
use caplab_env::{Env, real};

use super::{Memory, crash_after, following, in_a_folder, source_of, wait_for};
use crate::{Flow, LogicalNode, Reliability, Seen, sink};

pub(super) async fn append(env: &Env, path: impl AsRef<Path>, text: &'static str) {
    let file = env.disk().open(path).await.unwrap();
    file.append(Bytes::from(text)).await.unwrap();
}

/// Runs `flow` into `sink` until that has `count` events, and stops it.
pub(super) async fn carry(env: &Env, folder: &Path, flow: &Flow, sink: &Memory, count: usize) {
    let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
    let stop = wait_for(env, || sink.len() >= count);
    let carrying = node.carry(source_of(env, flow), Box::new(sink.clone()), stop);
    carrying.await.unwrap();
}

#[test]
fn it_is_followed_through_renaming_and_emptying() {
    in_a_folder(async |env, folder| {
        let (flow, sink, log) = (following(folder), Memory::default(), folder.join("app.log"));
        let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
        fs::write(&log, "1\n").unwrap();
        let rotate = async {
            wait_for(env, || sink.len() == 1).await;
            fs::rename(&log, folder.join("app.log.1")).unwrap();
            fs::write(&log, "").unwrap();
            env.sleep(Duration::from_millis(200)).await;
            // The writer has not been told yet.
            append(env, folder.join("app.log.1"), "2").await;
            append(env, &log, "3\n").await;
            wait_for(env, || sink.len() == 3).await;
            // As `copytruncate` does it, and the file is soon as long as before.
            fs::write(folder.join("app.log.2"), "3\n4\n").unwrap();
            fs::write(&log, "5\n").unwrap();
            wait_for(env, || sink.len() == 5).await;
        };
        crash_after(&node, source_of(env, &flow), &sink, rotate).await;
        assert_eq!(sink.bodies(), ["1", "2", "3", "4", "5"]);
    });
}

#[test]
fn a_restart_takes_up_files_that_were_rotated_meanwhile() {
    for &reliability in Reliability::ALL {
        in_a_folder(async |env, folder| {
            let (mut flow, sink, log) =
                (following(folder), Memory::default(), folder.join("app.log"));
            flow.reliability = reliability;
            fs::write(folder.join("app.log.3"), "from before the flow\n").unwrap();
            env.sleep(Duration::from_millis(30)).await;
            fs::write(&log, "1\n").unwrap();
            carry(env, folder, &flow, &sink, 1).await;
            append(env, &log, "2\n").await;
            fs::rename(&log, folder.join("app.log.2")).unwrap();
            fs::write(folder.join("app.log.1"), "3\n").unwrap();
            fs::write(folder.join("app.log.bak"), "no rotation\n").unwrap();
            fs::write(&log, "4\n").unwrap();
            carry(env, folder, &flow, &sink, 4).await;
            assert_eq!(sink.bodies(), ["1", "2", "3", "4"], "{reliability}");
        });
    }
}

#[test]
fn what_a_crash_makes_it_send_again_keeps_its_identity() {
    for &reliability in Reliability::ALL {
        let folder = tempfile::tempdir().unwrap();
        let (mut flow, sink) = (following(folder.path()), Memory::default());
        flow.reliability = reliability;
        let log = folder.path().join("app.log");
        fs::write(&log, "").unwrap();
        for lines in [&["1\n", "2\n"][..], &["3\n"]] {
            // A run ends only after its disk operations, so none reaches into the next life.
            let life = real::run(async |env| {
                let node = LogicalNode::new(&env, folder.path().join("spool"), flow.node_options());
                let write = async {
                    for line in lines {
                        append(&env, &log, line).await;
                        wait_for(&env, || sink.bodies().iter().any(|it| it == line.trim())).await;
                    }
                };
                crash_after(&node, source_of(&env, &flow), &sink, write).await;
            });
            life.unwrap();
        }
        let (mut seen, mut events) = (Seen::default(), sink.events.take());
        events.retain(|it| seen.insert(it.0));
        assert_eq!(
            Vec::from_iter(events.iter().map(|it| &it.1)),
            ["1", "2", "3"],
            "{reliability}"
        );
    }
}

#[test]
fn a_messy_file_gives_clean_lines_and_dead_letters() {
    in_a_folder(async |env, folder| {
        let mut flow = following(folder);
        flow.max_line_bytes = 8;
        let long = "x".repeat(600_000);
        let parts: [&[u8]; 4] = [
            "\u{feff}one\r\n\r\n".as_bytes(),
            long.as_bytes(),
            b"\n\xff\r\n",
            b"two",
        ];
        fs::write(folder.join("app.log"), parts.concat()).unwrap();
        fs::create_dir_all(folder.join("out")).unwrap();
        fs::write(folder.join("out/n.00000001.log"), "whole\nhal").unwrap();
        let written = |name| fs::read(folder.join("out").join(name)).unwrap_or_default();
        let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
        let stop = wait_for(env, || written("n.00000002.log") == b"one\ntwo\n");
        let carrying = node.carry(source_of(env, &flow), sink::of_flow(env, "n", &flow), stop);
        carrying.await.unwrap();
        assert_eq!(written("n.00000001.log"), b"whole\n");
        let dead = written("n.00000001.dead");
        let without_origin = dead.split_inclusive(|it| *it == b'\n').map(|it| &it[16..]);
        assert_eq!(
            Vec::from_iter(without_origin),
            [&b"-1\ttoo-long\txxxxxxxx\n"[..], b"-2\tnot-utf8\t\xff\n"]
        );
    });
}

#[test]
fn a_file_that_is_rotated_before_it_is_ever_seen_is_read() {
    in_a_folder(async |env, folder| {
        let (flow, sink) = (following(folder), Memory::default());
        let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
        let is_missed = wait_for(env, || node.health.borrow().fault.is_some());
        node.carry(source_of(env, &flow), Box::new(sink.clone()), is_missed)
            .await
            .unwrap();
        fs::write(folder.join("app.log.1"), "1\n").unwrap();
        fs::write(folder.join("app.log"), "2\n").unwrap();
        carry(env, folder, &flow, &sink, 2).await;
        assert_eq!(sink.bodies(), ["1", "2"]);
    });
}

#[test]
fn a_copy_that_ends_before_the_readers_place_is_not_read_again() {
    in_a_folder(async |env, folder| {
        let (flow, sink, log) = (following(folder), Memory::default(), folder.join("app.log"));
        let copied = String::from_iter((0..500).map(|it| format!("{it}\n")));
        fs::write(&log, format!("{copied}late\n")).unwrap();
        carry(env, folder, &flow, &sink, 501).await;
        fs::write(folder.join("app.log.1"), copied).unwrap();
        fs::write(&log, "new\n").unwrap();
        carry(env, folder, &flow, &sink, 502).await;
        assert_eq!(sink.bodies()[500..], ["late", "new"]);
    });
}

#[test]
fn a_source_that_is_changed_and_changed_back_keeps_its_place() {
    in_a_folder(async |env, folder| {
        let (flow, sink) = (following(folder), Memory::default());
        let mut other = flow.clone();
        other.source = crate::SourceKind::File(folder.join("other.log"));
        fs::write(folder.join("app.log"), "1\n").unwrap();
        fs::write(folder.join("other.log"), "2\n").unwrap();
        carry(env, folder, &flow, &sink, 1).await;
        carry(env, folder, &other, &sink, 2).await;
        append(env, folder.join("app.log"), "3\n").await;
        carry(env, folder, &flow, &sink, 3).await;
        assert_eq!(sink.bodies(), ["1", "2", "3"]);
    });
}

#[test]
fn a_line_that_a_block_buffer_cuts_is_waited_for() {
    in_a_folder(async |env, folder| {
        let (flow, sink, log) = (following(folder), Memory::default(), folder.join("app.log"));
        let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
        fs::write(&log, format!("{:4092}\nhal", "first")).unwrap();
        let write = async {
            wait_for(env, || sink.len() == 1).await;
            env.sleep(5 * flow.last_line_after).await;
            append(env, &log, "ves\n").await;
            wait_for(env, || sink.len() >= 2).await;
        };
        crash_after(&node, source_of(env, &flow), &sink, write).await;
        assert_eq!(sink.bodies()[1], "halves");
    });
}
