//! `g-set` and `broadcast`: one set that only grows, and that need only be consistent in the end.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use caplab_core::{Evidence, Invariant, Operation, ScenarioError, Seat, Table};
use caplab_history::{Check, Value, set};
use futures::future::LocalBoxFuture;
use serde_json::json;

use super::{
    Answer, Audience, Caller, Load, Reply, Request, Rules, body,
    finals::{Finals, PAUSE},
    message::KEY_DOES_NOT_EXIST,
    topology::Topology,
};

/// Each read returns the whole set, so the history grows with the square of this: to 5 GB.
const MOST_OPERATIONS: u64 = 50_000;

/// The two workloads differ in their words.
#[derive(Clone, Copy)]
struct Words {
    /// The type of the request that adds, and its field.
    add: &'static str,
    element: &'static str,
    /// The field of the reply to `read`.
    elements: &'static str,
}

#[derive(Clone, Copy)]
pub(super) struct Set {
    words: Words,
    finals: Finals,
    topology: Option<Topology>,
    /// An element is the number of its operation, so any above this is a probe's.
    operations: u64,
}

impl Set {
    pub(super) fn grow_only(top: &Table, audience: Audience) -> Result<Self, ScenarioError> {
        Ok(Self {
            words: Words {
                add: "add",
                element: "element",
                elements: "value",
            },
            finals: Finals::read(top, audience)?,
            topology: None,
            operations: top.operations_up_to(MOST_OPERATIONS)?,
        })
    }

    pub(super) fn broadcast(top: &Table, audience: Audience) -> Result<Self, ScenarioError> {
        let topology = (audience == Audience::Nodes).then(|| Topology::read(top));
        Ok(Self {
            words: Words {
                add: "broadcast",
                element: "message",
                elements: "messages",
            },
            topology: topology.transpose()?,
            ..Self::grow_only(top, audience)?
        })
    }
}

impl Rules for Set {
    fn load(&self) -> Rc<dyn Load> {
        Rc::new(Elements {
            set: *self,
            acknowledged: RefCell::default(),
            settling: Cell::default(),
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        let finals = self.finals;
        let no_loss = move |it: &Evidence<'_>| {
            finals.judge(it, |reads| set::no_loss_anywhere(it.history, reads))
        };
        match finals.audience {
            Audience::Clients => Invariant::of_sets(),
            Audience::Nodes => vec![
                Invariant::of_history(Check::NoLoss, no_loss)
                    .demands("Every node ends with every element that was acknowledged or read"),
                Invariant::of_history(Check::NoPhantom, |it| set::no_phantom(it.history)),
            ],
        }
    }

    fn is_probed(&self) -> bool {
        self.finals.audience == Audience::Clients
    }

    fn settling_time(&self) -> Duration {
        self.finals.settling_time
    }

    fn setup(&self, nodes: &[String]) -> Option<serde_json::Value> {
        self.topology.map(|it| it.request(nodes))
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        let is_of_the_load = |it: &Value| it.as_int() <= Some(self.operations as i64);
        let latencies = set::stable_latencies(evidence.history, is_of_the_load);
        // Jepsen's rank, and its whole milliseconds.
        let at = |percent: usize| {
            let rank = (latencies.len() * percent / 100).min(latencies.len().checked_sub(1)?);
            Some(latencies[rank] / 1_000_000)
        };
        let figure = json!({"p50": at(50), "p95": at(95), "p99": at(99), "max": at(100)});
        vec![("stable_latency_ms", figure)]
    }
}

struct Elements {
    set: Set,
    acknowledged: RefCell<BTreeSet<Value>>,
    /// How many clients still wait to see all of them.
    settling: Cell<usize>,
}

fn read() -> Request {
    Request::new("read", (), json!({"type": "read"}))
}

impl Elements {
    fn is_whole(&self, read: &Value) -> bool {
        let present = BTreeSet::from_iter(read.as_list().unwrap_or_default());
        (self.acknowledged.borrow().iter()).all(|it| present.contains(it))
    }
}

impl Load for Elements {
    fn request(&self, seat: &Seat, operation: Operation) -> Request {
        if !operation.is_probe && seat.env.random_below(2) == 0 {
            return read();
        }
        let (Words { add, element, .. }, number) = (self.set.words, operation.number);
        Request::new(add, number, json!({"type": add, element: number}))
    }

    fn greeting(&self) -> Request {
        read()
    }

    fn understand(&self, _: &Seat, request: &Request, reply: Reply) -> Result<Answer, String> {
        let (name, empty) = (self.set.words.elements, || Value::List([].into()));
        Ok(match (request.f, reply) {
            ("read", Reply::Ok(body)) => {
                let is_empty = body.field(name, "a list", |it| Some(body::list(it)?.is_empty()))?;
                Answer::Done(Some(if is_empty {
                    empty()
                } else {
                    body.numbers(name)?
                }))
            }
            ("read", Reply::Error(error))
                if error.code == KEY_DOES_NOT_EXIST
                    && self.set.finals.audience == Audience::Clients =>
            {
                Answer::Done(Some(empty()))
            }
            (_, Reply::Ok(_)) => {
                (self.acknowledged.borrow_mut()).insert(request.argument.clone());
                Answer::Done(None)
            }
            (_, Reply::Error(error)) => Answer::Unserved(error),
        })
    }

    fn finish<'a>(&'a self, caller: &'a Caller) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {
            self.settling.update(|it| it + 1);
            let is_whole = (self.set.finals.make(caller, read(), |it| self.is_whole(it))).await;
            self.settling.update(|it| it - 1);
            // A `[client]`'s check goes by the last read, which must not be that of a luckier one.
            if !is_whole {
                caller.seat().env.sleep(PAUSE).await;
                caller.await_zero(&self.settling).await;
                caller.insist(None, read()).await;
            }
        })
    }
}
