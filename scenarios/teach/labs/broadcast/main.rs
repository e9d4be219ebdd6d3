//! Passes each message on to every other node, once.

mod node;

use std::collections::BTreeSet;

use node::{Message, Node, integer};
use serde_json::json;

#[derive(Default)]
struct State {
    messages: BTreeSet<i64>,
}

fn broadcast(node: &mut Node<State>, request: Message) {
    let message = integer(&request.body["message"]);
    node.state.messages.insert(message);
    for peer in &node.peers {
        node.send(peer, json!({"type": "gossip", "messages": [message]}));
    }
    node.reply(&request, json!({"type": "broadcast_ok"}));
}

fn gossip(node: &mut Node<State>, news: Message) {
    let heard = news.body["messages"].as_array().expect("a list");
    node.state.messages.extend(heard.iter().map(integer));
}

fn read(node: &mut Node<State>, request: Message) {
    let messages = &node.state.messages;
    node.reply(&request, json!({"type": "read_ok", "messages": messages}));
}

fn main() {
    let mut node = Node::default();
    node.on("topology", |node, request| {
        node.reply(&request, json!({"type": "topology_ok"}));
    });
    node.on("broadcast", broadcast);
    node.on("gossip", gossip);
    node.on("read", read);
    node.run();
}
