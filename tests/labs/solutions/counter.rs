//! A PN-counter: for each node, what it has added and what it has taken away.

mod node;

use std::{collections::BTreeMap, time::Duration};

use node::{Message, Node, integer};
use serde_json::json;

type Counts = BTreeMap<String, (i64, i64)>;

fn add(node: &mut Node<Counts>, request: Message) {
    let delta = integer(&request.body["delta"]);
    let (added, taken) = node.state.entry(node.id.clone()).or_default();
    *(if delta < 0 { taken } else { added }) += delta.abs();
    node.reply(&request, json!({"type": "add_ok"}));
}

fn read(node: &mut Node<Counts>, request: Message) {
    let sum: i64 = node.state.values().map(|it| it.0 - it.1).sum();
    node.reply(&request, json!({"type": "read_ok", "value": sum}));
}

fn merge(node: &mut Node<Counts>, mut news: Message) {
    let heard: Counts = serde_json::from_value(news.body["counts"].take()).expect("counts");
    for (id, (added, taken)) in heard {
        let known = node.state.entry(id).or_default();
        *known = (known.0.max(added), known.1.max(taken));
    }
}

fn main() {
    let mut node = Node::default();
    node.on("add", add);
    node.on("read", read);
    node.on("merge", merge);
    node.every(Duration::from_secs(1), |node| {
        for peer in &node.peers {
            node.send(peer, json!({"type": "merge", "counts": node.state}));
        }
    });
    node.run();
}
