//! Rotations that the agent may not open.

use std::{fs, future::ready, io::ErrorKind, path::Path, rc::Rc, time::Duration};

use caplab_env::{Disk, Env, File, Io, backend::FileSystem};

use super::{Memory, crash_after, following, in_a_folder, wait_for};
use crate::{LogicalNode, Source, State, source};

/// A source's disk that denies `app.log.1`. A file's mode would not stop a test that runs as root.
struct Denying(Disk);

impl FileSystem for Denying {
    fn open(&self, path: &Path) -> Io<File> {
        match path.ends_with("app.log.1") {
            true => Box::pin(ready(Err(ErrorKind::PermissionDenied.into()))),
            false => self.0.open_read_only(path),
        }
    }

    fn list(&self, directory: &Path) -> Io<Vec<String>> {
        self.0.list(directory)
    }

    fn create_directory(&self, _: &Path) -> Io<()> {
        unreachable!("a source only reads")
    }

    fn create(&self, _: &Path) -> Io<File> {
        unreachable!("a source only reads")
    }

    fn rename(&self, _: &Path, _: &Path) -> Io<()> {
        unreachable!("a source only reads")
    }

    fn remove(&self, _: &Path) -> Io<()> {
        unreachable!("a source only reads")
    }

    fn remove_directory(&self, _: &Path) -> Io<()> {
        unreachable!("a source only reads")
    }

    fn sync_directory(&self, _: &Path) -> Io<()> {
        unreachable!("a source only reads")
    }
}

fn denied(env: &Env, folder: &Path) -> (LogicalNode, Box<dyn Source>) {
    let flow = following(folder);
    let node = LogicalNode::new(env, folder.join("spool"), flow.node_options());
    let env = env.with_disk(Disk::new(Rc::new(Denying(env.disk().clone()))));
    let source = source::of_flow(&env, &flow, node.health.clone());
    (node, source)
}

fn note(env: &Env, node: &LogicalNode) -> String {
    let status = node.health.borrow().status(env.now(), Duration::MAX);
    assert_eq!(status.state, State::Running);
    status.error.unwrap_or_default()
}

#[test]
fn one_that_comes_while_the_node_runs_or_is_down_is_named() {
    for is_down in [false, true] {
        in_a_folder(async |env, folder| {
            let (sink, log) = (Memory::default(), folder.join("app.log"));
            fs::write(&log, "1\n").unwrap();
            let rotate = || {
                fs::write(folder.join("app.log.1"), "2\n").unwrap();
                fs::rename(&log, folder.join("app.log.2")).unwrap();
                fs::write(&log, "3\n").unwrap();
            };
            if is_down {
                super::following::carry(env, folder, &following(folder), &sink, 1).await;
                rotate();
            }
            let (node, source) = denied(env, folder);
            let meanwhile = async {
                if !is_down {
                    wait_for(env, || sink.len() == 1).await;
                    rotate();
                }
                wait_for(env, || sink.len() == 2).await;
            };
            crash_after(&node, source, &sink, meanwhile).await;
            assert_eq!(sink.bodies(), ["1", "3"]);
            let note = note(env, &node);
            assert!(note.ends_with(": app.log.1 (permission denied)"), "{note}");
        });
    }
}

#[test]
fn one_from_before_the_flow_holds_nothing_up_and_is_not_named_at_the_start() {
    in_a_folder(async |env, folder| {
        fs::write(folder.join("app.log.1"), "old\n").unwrap();
        fs::write(folder.join("app.log"), "1\n").unwrap();
        let ((node, source), sink) = (denied(env, folder), Memory::default());
        crash_after(&node, source, &sink, wait_for(env, || sink.len() == 1)).await;
        assert_eq!(note(env, &node), "");
    });
}

#[test]
fn a_first_file_that_is_rotated_before_it_is_read_is_named() {
    in_a_folder(async |env, folder| {
        let ((node, source), sink) = (denied(env, folder), Memory::default());
        let meanwhile = async {
            wait_for(env, || node.health.borrow().fault.is_some()).await;
            fs::write(folder.join("app.log.1"), "1\n").unwrap();
            fs::write(folder.join("app.log"), "2\n").unwrap();
            wait_for(env, || sink.len() == 1).await;
        };
        crash_after(&node, source, &sink, meanwhile).await;
        assert!(note(env, &node).contains("app.log.1"));
    });
}
