//! Messages and timers for a node. Your own code goes into main.rs.
//!
//! A message is a line of JSON on standard input or output, so print only with `eprintln!`, whose
//! lines the report shows. One handler or timer runs at a time: each gets the node with its
//! `state`, and none should sleep.

#![allow(dead_code, reason = "no lab needs all of this")]

use std::{
    collections::BTreeMap,
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

const NOT_SUPPORTED: u32 = 10;

#[derive(Clone)]
pub struct Message {
    pub src: String,
    pub body: Value,
}

type Handler<S> = fn(&mut Node<S>, Message);
type Callback<S> = Box<dyn FnOnce(&mut Node<S>, Option<Value>)>;
type Action<S> = Box<dyn FnOnce(&mut Node<S>)>;

#[derive(Default)]
pub struct Node<S> {
    /// Whatever your node remembers.
    pub state: S,
    /// This and the next two are empty until `init` has come, which is before any other message.
    pub id: String,
    /// All nodes, in the same order everywhere.
    pub ids: Vec<String>,
    /// All but this one.
    pub peers: Vec<String>,
    handlers: BTreeMap<&'static str, Handler<S>>,
    calls: BTreeMap<u64, Callback<S>>,
    timers: BTreeMap<(Instant, u64), Action<S>>,
    last_number: u64,
}

impl<S: 'static> Node<S> {
    /// Gives `handler` each message of this type. One for `init` need not reply.
    pub fn on(&mut self, kind: &'static str, handler: Handler<S>) {
        self.handlers.insert(kind, handler);
    }

    /// Sends a message once. Nothing tells whether it arrived.
    pub fn send(&self, dest: &str, body: Value) {
        let line = json!({"src": self.id, "dest": dest, "body": body}).to_string();
        println!("{line}");
    }

    /// Answers a client's request, or another node's `call`.
    pub fn reply(&self, request: &Message, mut body: Value) {
        body["in_reply_to"] = request.body["msg_id"].clone();
        self.send(&request.src, body);
    }

    /// Sends a request once. `then` gets the body of its reply, or `None` after the timeout.
    pub fn call(
        &mut self,
        dest: &str,
        mut body: Value,
        timeout: Duration,
        then: impl FnOnce(&mut Self, Option<Value>) + 'static,
    ) {
        let number = self.next_number();
        self.calls.insert(number, Box::new(then));
        body["msg_id"] = number.into();
        self.send(dest, body);
        self.after(timeout, move |node| node.end_call(number, None));
    }

    /// Runs `action` once, when `delay` has passed.
    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + 'static) {
        let key = (Instant::now() + delay, self.next_number());
        self.timers.insert(key, Box::new(action));
    }

    /// Runs `action` again and again, one `period` apart.
    pub fn every(&mut self, period: Duration, action: fn(&mut Self)) {
        self.after(period, move |node| {
            action(node);
            node.every(period, action);
        });
    }

    /// Handles messages and timers until the input ends.
    pub fn run(mut self) {
        // Standard input cannot be read with a timeout, and a channel can.
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut input = io::stdin().lines().map_while(Result::ok);
            input.try_for_each(|line| sender.send(line))
        });
        loop {
            let wait = match self.timers.first_entry() {
                Some(timer) if timer.key().0 <= Instant::now() => {
                    timer.remove()(&mut self);
                    Duration::ZERO
                }
                Some(timer) => timer.key().0.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };
            match lines.recv_timeout(wait) {
                Ok(line) => self.receive(&line),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn end_call(&mut self, number: u64, answer: Option<Value>) {
        if let Some(then) = self.calls.remove(&number) {
            then(self, answer);
        }
    }

    fn receive(&mut self, line: &str) {
        let mut fields: Value = serde_json::from_str(line).expect("a message is JSON");
        let (src, body) = (text(&fields["src"]), fields["body"].take());
        if let Some(number) = body["in_reply_to"].as_u64() {
            return self.end_call(number, Some(body));
        }
        let kind = text(&body["type"]);
        let (handler, message) = (self.handlers.get(&*kind).copied(), Message { src, body });
        if kind == "init" {
            self.id = text(&message.body["node_id"]);
            let ids = message.body["node_ids"].as_array().into_iter().flatten();
            self.ids = ids.map(text).collect();
            self.peers = self.ids.clone();
            self.peers.retain(|it| *it != self.id);
            if let Some(handler) = handler {
                handler(self, message.clone());
            }
            self.reply(&message, json!({"type": "init_ok"}));
        } else if let Some(handler) = handler {
            handler(self, message);
        } else {
            let text = format!("no handler for {kind}");
            eprintln!("{text}");
            if message.body["msg_id"].is_number() {
                let error = json!({"type": "error", "code": NOT_SUPPORTED, "text": text});
                self.reply(&message, error);
            }
        }
    }
}

/// A field that must be a whole number.
#[track_caller]
pub fn integer(field: &Value) -> i64 {
    field.as_i64().expect("the field is a whole number")
}

/// A field that must be a string.
#[track_caller]
pub fn text(field: &Value) -> String {
    field.as_str().expect("the field is a string").to_owned()
}
