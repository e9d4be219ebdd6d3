//! Makes ids from the node's name and a count.

mod node;

use node::{Message, Node};
use serde_json::json;

#[derive(Default)]
struct State {
    count: u64,
}

fn generate(node: &mut Node<State>, request: Message) {
    node.state.count += 1;
    let id = format!("{}-{}", node.id, node.state.count);
    node.reply(&request, json!({"type": "generate_ok", "id": id}));
}

fn main() {
    let mut node = Node::default();
    node.on("generate", generate);
    node.run();
}
