//! CASPaxos. Each request takes two rounds: a majority promises to follow its ballot and tells the
//! latest value, and then a majority accepts the changed value.

mod node;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use node::{Message, Node, integer, text};
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Register {
    promised: i64,
    accepted: i64,
    value: Value,
}

#[derive(Default)]
struct State {
    registers: BTreeMap<i64, Register>,
    highest_ballot: i64,
}

type Replica = Node<State>;

/// Answers either round.
fn vote(node: &mut Replica, request: Message) {
    let (body, state) = (&request.body, &mut node.state);
    let ballot = integer(&body["ballot"]);
    state.highest_ballot = state.highest_ballot.max(ballot);
    let register = state.registers.entry(integer(&body["key"])).or_default();
    register.promised = register.promised.max(ballot);
    if body["type"] == "accept" && register.promised == ballot {
        (register.accepted, register.value) = (ballot, body["value"].clone());
    }
    let answer = json!({
        "type": "vote",
        "promised": register.promised,
        "accepted": register.accepted,
        "value": register.value,
    });
    node.reply(&request, answer);
}

/// Gives `then` the votes of the first majority for `body`, or `None` if there is none.
fn round(
    node: &mut Replica,
    body: Value,
    then: impl FnOnce(&mut Replica, Option<Vec<Value>>) + 'static,
) {
    let (all, ballot) = (node.ids.len(), integer(&body["ballot"]));
    let tally = Rc::new(RefCell::new((Vec::new(), 0, Some(then))));
    for id in node.ids.clone() {
        let tally = tally.clone();
        node.call(&id, body.clone(), TIMEOUT, move |node, answer| {
            let (votes, answers, then) = &mut *tally.borrow_mut();
            let promised = answer.as_ref().map_or(0, |it| integer(&it["promised"]));
            node.state.highest_ballot = node.state.highest_ballot.max(promised);
            votes.extend(answer.filter(|_| promised == ballot));
            *answers += 1;
            let has_won = votes.len() > all / 2;
            if let Some(then) = then.take_if(|_| has_won || *answers == all) {
                then(node, has_won.then(|| votes.clone()));
            }
        });
    }
}

/// The value after `request`, and the answer to it.
fn apply(request: &Value, value: Value) -> (Value, Value) {
    match &*text(&request["type"]) {
        "write" => (request["value"].clone(), json!({"type": "write_ok"})),
        _ if value.is_null() => (value, error(20)),
        "read" => (value.clone(), json!({"type": "read_ok", "value": value})),
        _ if value == request["from"] => (request["to"].clone(), json!({"type": "cas_ok"})),
        _ => (value, error(22)),
    }
}

fn error(code: u32) -> Value {
    json!({"type": "error", "code": code})
}

fn serve(node: &mut Replica, request: Message) {
    // No two nodes have the same ballot.
    let (all, position) = (
        node.ids.len(),
        node.ids.iter().position(|it| *it == node.id),
    );
    let next = node.state.highest_ballot / all as i64 + 1;
    let ballot = next * all as i64 + position.expect("it is one of them") as i64;
    node.state.highest_ballot = ballot;
    let key = request.body["key"].clone();
    let prepare = json!({"type": "prepare", "key": key, "ballot": ballot});
    round(node, prepare, move |node, votes| {
        let votes = votes.into_iter().flatten();
        let Some(mut latest) = votes.max_by_key(|it| integer(&it["accepted"])) else {
            return node.reply(&request, error(11));
        };
        let (value, answer) = apply(&request.body, latest["value"].take());
        let accept = json!({"type": "accept", "key": key, "ballot": ballot, "value": value});
        round(node, accept, move |node, votes| {
            // A minority may have accepted it, and a later request may yet find it there.
            node.reply(&request, votes.map_or(error(0), |_| answer));
        });
    });
}

fn main() {
    let mut node = Node::default();
    for kind in ["read", "write", "cas"] {
        node.on(kind, serve);
    }
    node.on("prepare", vote);
    node.on("accept", vote);
    node.run();
}
