//! Appends each element to a file, and reads that file at every start.

mod node;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
};

use node::{Message, Node, integer};
use serde_json::json;

const FILE: &str = "elements";

#[derive(Default)]
struct State {
    elements: BTreeSet<i64>,
}

fn open() -> io::Result<File> {
    File::options().create(true).append(true).open(FILE)
}

fn recover() -> io::Result<BTreeSet<i64>> {
    open()?;
    let content = String::from_utf8_lossy(&fs::read(FILE)?).into_owned();
    // A record that was cut short lacks a bracket, so half of [12] is not taken for 1.
    let parse = |record: &str| record.split_once(']')?.0.parse().ok();
    Ok(content.split('[').skip(1).filter_map(parse).collect())
}

fn append(element: i64) -> io::Result<()> {
    let mut file = open()?;
    file.write_all(format!("[{element}]\n").as_bytes())
}

fn add(node: &mut Node<State>, request: Message) {
    let element = integer(&request.body["element"]);
    append(element).expect("the disk works");
    node.state.elements.insert(element);
    node.reply(&request, json!({"type": "add_ok"}));
}

fn read(node: &mut Node<State>, request: Message) {
    let elements = &node.state.elements;
    node.reply(&request, json!({"type": "read_ok", "value": elements}));
}

fn main() -> io::Result<()> {
    let mut node = Node::<State>::default();
    node.state.elements = recover()?;
    node.on("add", add);
    node.on("read", read);
    node.run();
    Ok(())
}
