//! `lin-kv`: registers that clients read, write and compare-and-set.
//!
//! Every written value is the number of its operation, so a read names the write that it saw.

use std::{cell::Cell, rc::Rc};

use caplab_core::{Invariant, Operation, ScenarioError, Seat, Table};
use caplab_history::{Value, swaps};
use futures::future::LocalBoxFuture;
use serde_json::json;

use super::{
    Answer, Caller, Load, Reply, Request, Rules,
    message::{KEY_DOES_NOT_EXIST, PRECONDITION_FAILED},
};

pub(crate) struct LinKv {
    keys: usize,
}

impl LinKv {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let keys = top.table("workload")?.integer("keys", 4, 1..=1_000)?;
        Ok(Self { keys })
    }
}

impl Rules for LinKv {
    fn load(&self) -> Rc<dyn Load> {
        let latest = vec![Cell::new(0); self.keys];
        Rc::new(Registers { latest })
    }

    fn invariants(&self) -> Vec<Invariant> {
        vec![Invariant::of_registers()]
    }
}

struct Registers {
    /// For each key, the value that was acknowledged last, or else 0, which nobody writes.
    latest: Vec<Cell<u64>>,
}

fn read(key: usize) -> Request {
    Request {
        f: "read",
        key: key.into(),
        argument: Value::Nil,
        body: json!({"type": "read", "key": key}),
    }
}

impl Load for Registers {
    fn request(&self, seat: &Seat, operation: Operation) -> Request {
        let env = &seat.env;
        let key = env.random_below(self.latest.len() as u64) as usize;
        let (from, to) = (self.latest[key].get(), operation.number);
        let kind = if operation.is_probe {
            0
        } else {
            env.random_below(3)
        };
        let (f, argument, body) = match kind {
            0 => (
                "write",
                to.into(),
                json!({"type": "write", "key": key, "value": to}),
            ),
            1 => (
                "cas",
                Value::pair(from, to),
                json!({"type": "cas", "key": key, "from": from, "to": to}),
            ),
            _ => return read(key),
        };
        Request {
            f,
            key: key.into(),
            argument,
            body,
        }
    }

    fn greeting(&self) -> Request {
        read(0)
    }

    fn understand(&self, _: &Seat, request: &Request, reply: Reply) -> Result<Answer, String> {
        Ok(match (request.f, reply) {
            ("read", Reply::Ok(body)) => Answer::Done(Some(body.numbers("value")?)),
            (_, Reply::Ok(_)) => {
                let argument = &request.argument;
                let written = argument.as_pair().map_or(argument, |(_, to)| to);
                if let (Some(key), Some(value)) = (request.key.as_int(), written.as_int()) {
                    self.latest[key as usize].set(value as u64);
                }
                Answer::Done(None)
            }
            (f, Reply::Error(error)) => match (f, error.code) {
                ("read", KEY_DOES_NOT_EXIST) => Answer::Done(Some(Value::Nil)),
                ("cas", KEY_DOES_NOT_EXIST | PRECONDITION_FAILED) => {
                    Answer::Declined(swaps::MISMATCH)
                }
                _ => Answer::Unserved(error),
            },
        })
    }

    /// Each key has a client, and each client has a key, so that every server is asked.
    fn finish<'a>(&'a self, caller: &'a Caller) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {
            let (keys, clients) = (self.latest.len(), caller.clients);
            let host = caller.seat().site.host();
            for turn in (caller.seat().number..keys.max(clients)).step_by(clients) {
                caller.insist(host, read(turn % keys)).await;
            }
        })
    }
}
