//! Each start has a number of its own, which is on the disk before the first id.

mod node;

use std::{
    fs::File,
    io::{self, Write},
};

use node::{Message, Node};
use serde_json::json;

#[derive(Default)]
struct State {
    start: u64,
    count: u64,
}

/// The length of a file counts the starts, so that no content can be torn.
fn count_start() -> io::Result<u64> {
    let mut file = File::options().create(true).append(true).open("starts")?;
    file.write_all(b".")?;
    file.sync_all()?;
    File::open(".")?.sync_all()?;
    Ok(file.metadata()?.len())
}

fn generate(node: &mut Node<State>, request: Message) {
    node.state.count += 1;
    let id = format!("{}-{}-{}", node.id, node.state.start, node.state.count);
    node.reply(&request, json!({"type": "generate_ok", "id": id}));
}

fn main() -> io::Result<()> {
    let mut node = Node::<State>::default();
    node.state.start = count_start()?;
    node.on("generate", generate);
    node.run();
    Ok(())
}
