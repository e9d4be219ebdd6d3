//! `g-counter` and `pn-counter`: one counter that need only be right in the end.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use caplab_core::{Evidence, Invariant, Operation, ScenarioError, Seat, Table};
use caplab_history::{
    Value,
    sums::{Sums, final_sum},
};
use futures::future::LocalBoxFuture;
use serde_json::json;

use super::{
    Answer, Audience, Caller, Load, Reply, Request, Rules, finals::Finals,
    message::KEY_DOES_NOT_EXIST,
};

#[derive(Clone, Copy)]
pub(super) struct Counter {
    may_fall: bool,
    finals: Finals,
}

impl Counter {
    pub(super) fn grow_only(top: &Table, audience: Audience) -> Result<Self, ScenarioError> {
        let finals = Finals::read(top, audience)?;
        Ok(Self {
            may_fall: false,
            finals,
        })
    }

    pub(super) fn up_and_down(top: &Table, audience: Audience) -> Result<Self, ScenarioError> {
        let finals = Finals::read(top, audience)?;
        Ok(Self {
            may_fall: true,
            finals,
        })
    }
}

impl Rules for Counter {
    fn load(&self) -> Rc<dyn Load> {
        Rc::new(Adds {
            counter: *self,
            certain: Cell::default(),
            possible: RefCell::default(),
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        let finals = self.finals;
        let judge = move |it: &Evidence<'_>| finals.judge(it, |reads| final_sum(it.history, reads));
        let demand = "Each final read is the sum of the adds that took effect";
        vec![Invariant::of_history("final-sum", judge).demands(demand)]
    }

    fn is_probed(&self) -> bool {
        self.finals.audience == Audience::Clients
    }

    fn settling_time(&self) -> Duration {
        self.finals.settling_time
    }
}

/// What a `[client]` waits to read in the end.
struct Adds {
    counter: Counter,
    /// The sum of the acknowledged deltas.
    certain: Cell<i64>,
    /// The deltas that were sent, and neither acknowledged nor refused.
    possible: RefCell<Vec<i64>>,
}

impl Adds {
    fn add(&self, delta: i64) -> Request {
        self.possible.borrow_mut().push(delta);
        Request::new("add", delta, json!({"type": "add", "delta": delta}))
    }

    /// Notes that the outcome of `add` is known, and gives its delta.
    fn resolve(&self, add: &Request) -> i64 {
        let mut possible = self.possible.borrow_mut();
        let position = (possible.iter()).rposition(|it| add.argument.as_int() == Some(*it));
        position.map_or(0, |it| possible.swap_remove(it))
    }
}

impl Load for Adds {
    fn request(&self, seat: &Seat, operation: Operation) -> Request {
        // Any other delta would leave the replicas a step behind just before the final reads.
        if operation.is_probe {
            return self.add(0);
        }
        // As in Maelstrom, `g-counter` draws like `pn-counter` and drops the negative deltas.
        loop {
            if seat.env.random_below(2) == 0 {
                return self.greeting();
            }
            let delta = seat.env.random_below(10) as i64 - 5;
            if delta >= 0 || self.counter.may_fall {
                return self.add(delta);
            }
        }
    }

    fn greeting(&self) -> Request {
        Request::new("read", (), json!({"type": "read"}))
    }

    fn understand(&self, _: &Seat, request: &Request, reply: Reply) -> Result<Answer, String> {
        let is_client = self.counter.finals.audience == Audience::Clients;
        Ok(match (request.f, reply) {
            ("read", Reply::Ok(body)) => Answer::Done(Some(body.integer("value")?.into())),
            ("read", Reply::Error(error)) if is_client && error.code == KEY_DOES_NOT_EXIST => {
                Answer::Done(Some(0.into()))
            }
            (_, Reply::Ok(_)) => {
                self.certain.update(|it| it + self.resolve(request));
                Answer::Done(None)
            }
            (_, Reply::Error(error)) => {
                if error.is_definite() {
                    self.resolve(request);
                }
                Answer::Unserved(error)
            }
        })
    }

    fn finish<'a>(&'a self, caller: &'a Caller) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {
            let is_right = |read: &Value| {
                let sums = Sums::new(self.certain.get(), self.possible.borrow().iter().copied());
                read.as_int().is_some_and(|it| sums.contains(it))
            };
            self.counter
                .finals
                .make(caller, self.greeting(), is_right)
                .await;
        })
    }
}
