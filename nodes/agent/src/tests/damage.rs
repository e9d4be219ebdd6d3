//! A damaged spool behind a followed file, which can give its lines again.

use std::fs;

use super::{
    Memory, following,
    following::{append, carry},
    in_a_folder, source_of, wait_for,
};
use crate::{LogicalNode, Seen};

#[test]
fn destroyed_events_are_read_again_and_every_copy_keeps_its_identity() {
    in_a_folder(async |env, folder| {
        let (flow, sink, log) = (following(folder), Memory::default(), folder.join("app.log"));
        let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
        sink.is_broken.set(true);
        fs::write(&log, "").unwrap();
        // Each run gives its line a segment of its own.
        for (line, count) in ["first\n", "second\n", "third\n"].into_iter().zip(1..) {
            append(env, &log, line).await;
            let is_spooled = wait_for(env, || node.health.borrow().counts.accepted == count);
            let carrying = node.carry(source_of(env, &flow), Box::new(sink.clone()), is_spooled);
            carrying.await.unwrap();
        }
        for entry in fs::read_dir(folder.join("spool")).unwrap() {
            let path = entry.unwrap().path();
            if memchr::memmem::find(&fs::read(&path).unwrap(), b"second").is_some() {
                fs::write(path, "").unwrap();
            }
        }
        sink.is_broken.set(false);
        carry(env, folder, &flow, &sink, 4).await;
        assert_eq!(sink.bodies(), ["first", "third", "second", "third"]);
        let (mut seen, events) = (Seen::default(), sink.events.take());
        let firsts = events.iter().map(|it| seen.insert(it.0));
        assert!(firsts.eq([true, true, true, false]));
    });
}
