//! `g-set`: one set that only grows, and that need only be consistent in the end.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use caplab_core::{Invariant, Operation, ScenarioError, Table};
use caplab_env::Env;
use caplab_history::Value;
use futures::future::LocalBoxFuture;
use serde_json::json;

use super::{
    Answer, Caller, Load, Reply, Request, Rules,
    message::{KEY_DOES_NOT_EXIST, value_read},
    quoted,
};

/// The pause between two final reads of one client.
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct GSet {
    settling_time: Duration,
}

impl GSet {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let (usual, longest) = (Duration::from_secs(30), Duration::from_secs(3_600));
        let table = top.table("workload")?;
        let settling_time = table.duration("settling_time", usual, Duration::ZERO..=longest)?;
        Ok(Self { settling_time })
    }
}

impl Rules for GSet {
    fn load(&self) -> Rc<dyn Load> {
        Rc::new(Elements {
            settling_time: self.settling_time,
            acknowledged: RefCell::default(),
            settling: Cell::default(),
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        Invariant::of_sets()
    }

    fn settling_time(&self) -> Duration {
        self.settling_time
    }
}

struct Elements {
    settling_time: Duration,
    acknowledged: RefCell<BTreeSet<Value>>,
    /// How many clients still wait to see all of them.
    settling: Cell<usize>,
}

fn read() -> Request {
    Request {
        f: "read",
        key: Value::Nil,
        argument: Value::Nil,
        body: json!({"type": "read"}),
    }
}

impl Elements {
    /// Whether `caller` reads every acknowledged element within the settling time.
    async fn settle(&self, caller: &Caller) -> bool {
        let env = &caller.seat().env;
        let end = env.now() + self.settling_time;
        loop {
            let value = caller.insist(read()).await;
            let present = BTreeSet::from_iter(value.as_list().unwrap_or_default());
            let is_whole = (self.acknowledged.borrow().iter()).all(|it| present.contains(it));
            if is_whole || env.now() >= end {
                return is_whole;
            }
            env.sleep(PAUSE).await;
        }
    }
}

impl Load for Elements {
    fn request(&self, env: &Env, operation: Operation) -> Request {
        if !operation.is_probe && env.random_below(2) == 0 {
            return read();
        }
        Request {
            f: "add",
            key: Value::Nil,
            argument: operation.number.into(),
            body: json!({"type": "add", "element": operation.number}),
        }
    }

    fn greeting(&self) -> Request {
        read()
    }

    fn understand(&self, request: &Request, reply: Reply) -> Result<Answer, String> {
        Ok(match (request.f, reply) {
            ("read", Reply::Ok(body)) if !body["value"].is_array() => {
                let body = quoted(&body.to_string());
                return Err(format!(
                    "answered `read` with {body}, whose `value` must be a list"
                ));
            }
            ("read", Reply::Ok(body)) => Answer::Done(Some(value_read(&body)?)),
            ("read", Reply::Error(error)) if error.code == KEY_DOES_NOT_EXIST => {
                Answer::Done(Some(Value::List([].into())))
            }
            (_, Reply::Ok(_)) => {
                self.acknowledged
                    .borrow_mut()
                    .insert(request.argument.clone());
                Answer::Done(None)
            }
            (_, Reply::Error(error)) => Answer::Unserved(error),
        })
    }

    fn finish<'a>(&'a self, caller: &'a Caller) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {
            self.settling.update(|it| it + 1);
            let is_whole = self.settle(caller).await;
            self.settling.update(|it| it - 1);
            // The check goes by the last read, which must not be that of a luckier client.
            if !is_whole {
                caller.seat().env.sleep(PAUSE).await;
                caller.await_zero(&self.settling).await;
                caller.insist(read()).await;
            }
        })
    }
}
