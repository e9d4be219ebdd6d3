//! A small Maelstrom node, whose arguments say how careful it is.
//!
//! It floods each `broadcast` once, and repeats nothing unless it has `gossip`, or `push`, with
//! which it sends all that it has at each `broadcast`. With `log` it writes
//! each message to a file, and with `sync` it also syncs that. It hands each request for a register to
//! the node or the service that follows `to`.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    sync::Mutex,
    thread,
    time::Duration,
};

use serde_json::{Value, json};

#[derive(Default)]
struct State {
    name: Value,
    neighbours: Vec<Value>,
    seen: BTreeSet<u64>,
    /// The requests that a service has been asked about, by `msg_id`.
    asked: Vec<Value>,
}

static STATE: Mutex<Option<State>> = Mutex::new(None);

fn send(source: &Value, destination: &Value, body: Value) {
    println!(
        "{}",
        json!({"src": source, "dest": destination, "body": body})
    );
}

impl State {
    fn reply(&self, request: &Value, mut body: Value) {
        body["in_reply_to"] = request["body"]["msg_id"].clone();
        send(&self.name, &request["src"], body);
    }

    fn spread(&self, messages: &BTreeSet<u64>) {
        for neighbour in &self.neighbours {
            send(
                &self.name,
                neighbour,
                json!({"type": "news", "messages": messages}),
            );
        }
    }

    fn learn(&mut self, messages: &Value, arguments: &[String]) -> io::Result<()> {
        let messages = messages
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_u64);
        let new = BTreeSet::from_iter(messages.filter(|it| self.seen.insert(*it)));
        if new.is_empty() {
            return Ok(());
        }
        if arguments.iter().any(|it| it == "log") {
            let mut log = File::options().create(true).append(true).open("log")?;
            // A torn line has no closing bracket.
            log.write_all(format!("\n{}", json!(new)).as_bytes())?;
            if arguments.iter().any(|it| it == "sync") {
                log.sync_all().and_then(|()| File::open(".")?.sync_all())?;
            }
        }
        let is_pushed = arguments.iter().any(|it| it == "push");
        self.spread(if is_pushed { &self.seen } else { &new });
        Ok(())
    }

    fn take(&mut self, mut message: Value, arguments: &[String]) -> io::Result<()> {
        let body = message["body"].clone();
        let kind = body["type"].as_str().unwrap();
        let mut reply = json!({"type": format!("{kind}_ok")});
        if let Some(id) = body["in_reply_to"].as_u64() {
            self.reply(&self.asked[id as usize], body);
            return Ok(());
        } else if body.get("key").is_some() {
            let last = &json!(arguments.last());
            let (me, to) = (
                &self.name,
                if self.name == *last {
                    &json!("lin-kv")
                } else {
                    last
                },
            );
            if to.as_str().unwrap().starts_with('n') {
                send(&message["src"], to, body);
                return Ok(());
            }
            let mut question = body;
            question["msg_id"] = self.asked.len().into();
            send(me, to, question);
            self.asked.push(message.take());
            return Ok(());
        }
        match kind {
            "init" => {
                self.name = body["node_id"].clone();
                let log = fs::read("log").unwrap_or_default();
                let lines = log
                    .split(|it| *it == b'\n')
                    .map(serde_json::from_slice::<Vec<u64>>);
                self.seen.extend(lines.flatten().flatten());
                eprintln!("{} starts with {} messages", self.name, self.seen.len());
            }
            "topology" => {
                let neighbours = &body["topology"][self.name.as_str().unwrap()];
                self.neighbours = neighbours.as_array().cloned().unwrap_or_default();
            }
            "news" => return self.learn(&body["messages"], arguments),
            "broadcast" => self.learn(&json!([body["message"]]), arguments)?,
            "read" => reply["messages"] = json!(self.seen),
            _ => reply["echo"] = body["echo"].clone(),
        }
        self.reply(&message, reply);
        Ok(())
    }
}

pub(crate) fn serve(arguments: &[String]) -> io::Result<()> {
    if arguments.iter().any(|it| it == "gossip") {
        thread::spawn(|| {
            loop {
                thread::sleep(Duration::from_millis(300));
                STATE
                    .lock()
                    .unwrap()
                    .iter()
                    .for_each(|it| it.spread(&it.seen));
            }
        });
    }
    for line in io::stdin().lines() {
        let message = serde_json::from_str(&line?)?;
        STATE
            .lock()
            .unwrap()
            .get_or_insert_default()
            .take(message, arguments)?;
    }
    Ok(())
}
