//! `txn-list-append` and `txn-rw-register`: transactions, each a list of steps `[f, key, value]`.
//!
//! A step reads a key, or else appends to its list or writes its register. No value is written to a
//! key twice, so a read names the writes that it saw.

use std::{cell::RefCell, rc::Rc};

use caplab_core::{Invariant, Operation, ScenarioError, Seat, Table};
use caplab_history::{
    Finding, History, Value,
    txn::{self, Consistency},
};
use futures::future::LocalBoxFuture;
use serde_json::json;

use super::{
    Answer, Audience, Caller, Load, Reply, Request, Rules,
    body::{self, Body},
    keys::Keys,
};

/// Each takes about 2 KB, in the history and in the checker's graph.
const MOST_OPERATIONS: u64 = 3_000_000;

/// What a key holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Datum {
    List,
    Register,
}

#[derive(Clone)]
pub(super) struct Transactions {
    datum: Datum,
    audience: Audience,
    models: Vec<Consistency>,
    longest: u64,
    /// Each run has a copy, and changes that.
    keys: Keys,
}

impl Transactions {
    pub(super) fn read(
        top: &Table,
        audience: Audience,
        datum: Datum,
    ) -> Result<Self, ScenarioError> {
        top.operations_up_to(MOST_OPERATIONS)?;
        let (table, key) = (top.table("workload")?, "consistency_models");
        let models = table.list(key, str::parse)?;
        if models.as_ref().is_some_and(Vec::is_empty) {
            return Err(table.error(
                key,
                format!("`{key}` must name a model, such as `serializable`"),
            ));
        }
        Ok(Self {
            datum,
            audience,
            models: models.unwrap_or(vec![Consistency::StrictSerializable]),
            longest: table.integer("max_txn_length", 4, 1..=1_000)?,
            keys: Keys::read(top)?,
        })
    }

    fn judge(&self, history: &History) -> Finding {
        match self.datum {
            Datum::List => txn::list_append(history, &self.models),
            Datum::Register => txn::rw_register(history, &self.models),
        }
    }
}

impl Rules for Transactions {
    fn load(&self) -> Rc<dyn Load> {
        let keys = RefCell::new(self.keys.clone());
        Rc::new(Steps {
            rules: self.clone(),
            keys,
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        let (rules, names) = (self.clone(), self.models.iter().map(ToString::to_string));
        let demand = format!(
            "Transactions show no anomaly that {} forbids",
            Vec::from_iter(names).join(" or ")
        );
        vec![Invariant::of_history("consistent", move |it| rules.judge(it.history)).demands(demand)]
    }
}

struct Steps {
    rules: Transactions,
    keys: RefCell<Keys>,
}

fn step(f: &str, key: u64, value: Option<u64>) -> Value {
    Value::from_iter([Value::from(f), key.into(), value.into()])
}

fn transaction(steps: impl IntoIterator<Item = Value>) -> Request {
    let steps = Value::from_iter(steps);
    let body = json!({"type": "txn", "txn": steps});
    Request::new("txn", steps, body)
}

impl Steps {
    /// The steps of the reply, which must be those of the request with the reads filled in.
    fn completed(&self, request: &Request, body: &Body) -> Result<Value, String> {
        let asked = request.argument.as_list().unwrap_or_default();
        let fits = |(asked, done): (&Value, &Value)| match (asked.as_list(), done.as_list()) {
            (Some([f, key, Value::Nil]), Some([same_f, same_key, read])) => {
                let is_list = read.is_nil() || read.as_list().is_some();
                (f, key) == (same_f, same_key) && (is_list || self.rules.datum == Datum::Register)
            }
            _ => asked == done,
        };
        let is_whole = |done: &Value| {
            (done.as_list())
                .is_some_and(|it| it.len() == asked.len() && asked.iter().zip(it).all(fits))
        };
        body::value(body.json("txn")?).filter(is_whole).ok_or_else(|| {
            let result = match self.rules.datum {
                Datum::List => "list",
                Datum::Register => "value",
            };
            let asked = &request.body["txn"];
            body.flaw(&format!("whose `txn` must be {asked}, with the {result} of each read in the place of its `null`"))
        })
    }
}

impl Load for Steps {
    fn request(&self, Seat { env, .. }: &Seat, operation: Operation) -> Request {
        let mut keys = self.keys.borrow_mut();
        let write = match self.rules.datum {
            Datum::List => "append",
            Datum::Register => "w",
        };
        let longest = if operation.is_probe {
            1
        } else {
            self.rules.longest
        };
        transaction((0..=env.random_below(longest)).map(|_| {
            if !operation.is_probe && env.random_below(2) == 0 {
                return step("r", keys.pick(env), None);
            }
            let (key, value) = keys.pick_for_write(env);
            step(write, key, Some(value))
        }))
    }

    fn greeting(&self) -> Request {
        transaction([step("r", 0, None)])
    }

    fn understand(&self, _: &Seat, request: &Request, reply: Reply) -> Result<Answer, String> {
        Ok(match reply {
            Reply::Ok(body) => Answer::Done(Some(self.completed(request, &body)?)),
            Reply::Error(error) => Answer::Unserved(error),
        })
    }

    /// `[client]` programs share out the keys and read each once. Maelstrom has no final reads here.
    fn finish<'a>(&'a self, caller: &'a Caller) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {
            if self.rules.audience == Audience::Nodes {
                return;
            }
            let (seat, used) = (caller.seat(), self.keys.borrow().used());
            let keys = Vec::from_iter((seat.number as u64..used).step_by(caller.clients));
            for keys in keys.chunks(self.rules.longest as usize) {
                let reads = transaction(keys.iter().map(|it| step("r", *it, None)));
                caller.insist(None, reads).await;
            }
        })
    }
}
