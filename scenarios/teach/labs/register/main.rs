//! The first node is the primary, and the others keep copies.
//!
//! They pass their requests on to it. If it does not answer, they use their copy.

mod node;

use std::{collections::BTreeMap, time::Duration};

use node::{Message, Node, integer, text};
use serde_json::{Value, json};

const KEY_DOES_NOT_EXIST: u32 = 20;
const PRECONDITION_FAILED: u32 = 22;
const TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    values: BTreeMap<i64, i64>,
}

/// Carries out a request on this node's values, and gives the answer.
fn apply(node: &mut Node<State>, body: &Value) -> Value {
    let (kind, key) = (text(&body["type"]), integer(&body["key"]));
    let value = match (&*kind, node.state.values.get(&key)) {
        ("write", _) => integer(&body["value"]),
        (_, None) => return json!({"type": "error", "code": KEY_DOES_NOT_EXIST}),
        ("read", Some(value)) => return json!({"type": "read_ok", "value": value}),
        (_, Some(value)) if body["from"] == *value => integer(&body["to"]),
        _ => return json!({"type": "error", "code": PRECONDITION_FAILED}),
    };
    node.state.values.insert(key, value);
    for peer in &node.peers {
        node.send(peer, json!({"type": "copy", "key": key, "value": value}));
    }
    json!({"type": format!("{kind}_ok")})
}

fn serve(node: &mut Node<State>, request: Message) {
    let (primary, body) = (node.ids[0].clone(), request.body.clone());
    if node.id == primary {
        let answer = apply(node, &body);
        return node.reply(&request, answer);
    }
    node.call(&primary, body, TIMEOUT, move |node, answer| {
        let answer = answer.unwrap_or_else(|| apply(node, &request.body));
        node.reply(&request, answer);
    });
}

fn copy(node: &mut Node<State>, news: Message) {
    let (key, value) = (integer(&news.body["key"]), integer(&news.body["value"]));
    node.state.values.insert(key, value);
}

fn main() {
    let mut node = Node::default();
    node.on("read", serve);
    node.on("write", serve);
    node.on("cas", serve);
    node.on("copy", copy);
    node.run();
}
