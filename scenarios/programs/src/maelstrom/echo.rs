//! `echo`: each request has a payload, which must come back.

use std::rc::Rc;

use caplab_core::{Invariant, Operation, Seat};
use caplab_history::replies;
use serde_json::json;

use super::{Answer, Load, Reply, Request, Rules, body};

pub(super) struct Echo;

impl Rules for Echo {
    fn load(&self) -> Rc<dyn Load> {
        Rc::new(Self)
    }

    fn is_local(&self) -> bool {
        true
    }

    fn invariants(&self) -> Vec<Invariant> {
        let same = Invariant::of_history("same-payload", |it| replies::same_payload(it.history));
        vec![same.demands("Each reply has the payload of its request")]
    }
}

fn echo(number: u64) -> Request {
    let payload = format!("Please echo {number}");
    Request::new("echo", &*payload, json!({"type": "echo", "echo": payload}))
}

impl Load for Echo {
    fn request(&self, _: &Seat, operation: Operation) -> Request {
        echo(operation.number)
    }

    fn greeting(&self) -> Request {
        echo(0)
    }

    fn understand(&self, _: &Seat, _: &Request, reply: Reply) -> Result<Answer, String> {
        Ok(match reply {
            Reply::Ok(body) => {
                Answer::Done(Some(body.field("echo", "the payload", body::value)?))
            }
            Reply::Error(error) => Answer::Unserved(error),
        })
    }
}
