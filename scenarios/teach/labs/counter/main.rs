//! The first node keeps the counter, and the others pass their requests on to it.

mod node;

use std::time::Duration;

use node::{Message, Node, integer};
use serde_json::json;

const TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    total: i64,
}

fn serve(node: &mut Node<State>, request: Message) {
    let keeper = node.ids[0].clone();
    if node.id != keeper {
        let body = request.body.clone();
        node.call(&keeper, body, TIMEOUT, move |node, answer| {
            let error = json!({"type": "error", "code": 0, "text": "the keeper did not answer"});
            node.reply(&request, answer.unwrap_or(error));
        });
    } else if request.body["type"] == "add" {
        node.state.total += integer(&request.body["delta"]);
        node.reply(&request, json!({"type": "add_ok"}));
    } else {
        let total = node.state.total;
        node.reply(&request, json!({"type": "read_ok", "value": total}));
    }
}

fn main() {
    let mut node = Node::default();
    node.on("add", serve);
    node.on("read", serve);
    node.run();
}
