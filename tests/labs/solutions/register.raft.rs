//! Raft, with no disk and no snapshots. Every request goes through the log, reads too.

mod node;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use node::{Message, Node, integer, text};
use serde_json::{Value, json};

const TICK: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_millis(500);

/// A term, and a request or else `null`.
type Entry = (i64, Value);

#[derive(Default)]
struct State {
    term: i64,
    vote: Option<String>,
    leader: Option<String>,
    deadline: Option<Instant>,
    log: Vec<Entry>,
    committed: usize,
    /// For each peer of a leader, where to send from and how much it is known to have.
    progress: BTreeMap<String, (usize, usize)>,
    /// By the position of its entry, each waiting request and that entry's term.
    waiting: BTreeMap<usize, (i64, Message)>,
    values: BTreeMap<i64, Value>,
}

type Replica = Node<State>;

impl State {
    fn wait_for_a_leader(&mut self) {
        let jitter = Duration::from_millis(RandomState::new().hash_one(0) % 500);
        self.deadline = Some(Instant::now() + TIMEOUT + jitter);
    }

    /// Follows a later term, and tells whether `body` is of the current one.
    fn is_current(&mut self, body: &Value) -> bool {
        let term = integer(&body["term"]);
        if term > self.term {
            (self.term, self.vote, self.leader) = (term, None, None);
        }
        term == self.term
    }

    fn term_before(&self, position: usize) -> i64 {
        self.log[..position].last().map_or(0, |it| it.0)
    }

    fn last(&self) -> (i64, usize) {
        (self.term_before(self.log.len()), self.log.len())
    }

    fn apply(&mut self, request: &Value) -> Value {
        let value = self.values.entry(integer(&request["key"])).or_default();
        let (new, answer) = match &*text(&request["type"]) {
            "write" => (&request["value"], "write_ok"),
            _ if value.is_null() => return error(20),
            "read" => return json!({"type": "read_ok", "value": value}),
            _ if *value == request["from"] => (&request["to"], "cas_ok"),
            _ => return error(22),
        };
        *value = new.clone();
        json!({"type": answer})
    }
}

fn error(code: u32) -> Value {
    json!({"type": "error", "code": code})
}

fn leads(node: &Replica) -> bool {
    node.state.leader.as_ref() == Some(&node.id)
}

fn commit(node: &mut Replica, length: usize) {
    for position in node.state.committed..length {
        node.state.committed += 1;
        let (term, request) = node.state.log[position].clone();
        let answer = request.is_object().then(|| node.state.apply(&request));
        let waiting = node.state.waiting.remove(&position);
        if let Some((answer, (_, client))) = answer.zip(waiting.filter(|it| it.0 == term)) {
            node.reply(&client, answer);
        }
    }
}

fn stand(node: &mut Replica) {
    let state = &mut node.state;
    state.wait_for_a_leader();
    (state.term, state.vote, state.leader) = (state.term + 1, Some(node.id.clone()), None);
    let ask = json!({"type": "vote", "term": state.term, "last": state.last()});
    for peer in node.peers.clone() {
        node.call(&peer, ask.clone(), TIMEOUT, |node, answer| {
            let state = &mut node.state;
            // Of three nodes, one more is a majority.
            let has_won = answer.is_some_and(|it| state.is_current(&it) && it["ok"] == true);
            if has_won && state.leader.is_none() {
                let start = |it: &String| (it.clone(), (state.log.len(), 0));
                state.progress = node.peers.iter().map(start).collect();
                state.leader = Some(node.id.clone());
                state.log.push((state.term, Value::Null));
                replicate(node);
            }
        });
    }
}

fn vote(node: &mut Replica, request: Message) {
    let (body, state) = (&request.body, &mut node.state);
    let last: (i64, usize) = serde_json::from_value(body["last"].clone()).expect("a pair");
    let ok = state.is_current(body) && state.vote.is_none() && last >= state.last();
    if ok {
        state.vote = Some(request.src.clone());
        state.wait_for_a_leader();
    }
    let answer = json!({"type": "voted", "term": state.term, "ok": ok});
    node.reply(&request, answer);
}

fn replicate(node: &mut Replica) {
    for (peer, (from, _)) in node.state.progress.clone() {
        let state = &node.state;
        let (term, end) = (state.term, state.log.len().min(from + 100));
        let append = json!({
            "type": "append",
            "term": term,
            "from": from,
            "before": state.term_before(from),
            "entries": state.log[from..end],
            "committed": state.committed,
        });
        node.call(&peer.clone(), append, TIMEOUT, move |node, answer| {
            let answer = answer.filter(|it| node.state.is_current(it) && it["term"] == term);
            let Some(answer) = answer.filter(|_| leads(node)) else {
                return;
            };
            let (next, known) = node.state.progress.entry(peer).or_default();
            if answer["ok"] == false {
                *next = (integer(&answer["committed"]) as usize).min(*next);
                return;
            }
            *known = end.max(*known);
            *next = *known;
            if node.state.term_before(end) == term {
                commit(node, end);
            }
        });
    }
}

fn append(node: &mut Replica, mut request: Message) {
    let (body, state) = (&mut request.body, &mut node.state);
    let from = integer(&body["from"]) as usize;
    let mut ok = state.is_current(body);
    if ok {
        state.leader = Some(request.src.clone());
        state.wait_for_a_leader();
        ok = from <= state.log.len() && body["before"] == state.term_before(from);
    }
    if ok {
        let entries: Vec<Entry> = serde_json::from_value(body["entries"].take()).expect("entries");
        let end = from + entries.len();
        for (position, entry) in (from..).zip(entries) {
            if state.log.get(position).is_none_or(|it| it.0 != entry.0) {
                state.log.truncate(position);
                state.log.push(entry);
            }
        }
        commit(node, end.min(integer(&body["committed"]) as usize));
    }
    let (term, committed) = (node.state.term, node.state.committed);
    let answer = json!({"type": "appended", "term": term, "ok": ok, "committed": committed});
    node.reply(&request, answer);
}

fn serve(node: &mut Replica, request: Message) {
    match node.state.leader.clone() {
        Some(_) if leads(node) => {
            let state = &mut node.state;
            let position = state.log.len();
            state.log.push((state.term, request.body.clone()));
            state.waiting.insert(position, (state.term, request));
            replicate(node);
        }
        Some(leader) if !node.ids.contains(&request.src) => {
            let body = request.body.clone();
            node.call(&leader, body, TIMEOUT, move |node, answer| {
                node.reply(&request, answer.unwrap_or(error(0)));
            });
        }
        _ => node.reply(&request, error(11)),
    }
}

fn main() {
    let mut node = Replica::default();
    for kind in ["read", "write", "cas"] {
        node.on(kind, serve);
    }
    node.on("vote", vote);
    node.on("append", append);
    node.on("init", |node, _| node.state.wait_for_a_leader());
    node.every(TICK, |node| {
        if leads(node) {
            replicate(node);
        } else if node.state.deadline.is_some_and(|it| it < Instant::now()) {
            stand(node);
        }
    });
    node.run();
}
