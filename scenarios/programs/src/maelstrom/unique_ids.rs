//! `unique-ids`: each request gets an id, which may be any JSON value, and no two are the same.

use std::rc::Rc;

use caplab_core::{Invariant, Operation, Seat};
use caplab_history::{Value, replies};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Answer, Load, Reply, Request, Rules, message::canonical};

pub(super) struct UniqueIds;

impl Rules for UniqueIds {
    fn load(&self) -> Rc<dyn Load> {
        Rc::new(Self)
    }

    fn invariants(&self) -> Vec<Invariant> {
        let unique = Invariant::of_history("unique-ids", |it| replies::unique_ids(it.history));
        vec![unique.demands("No id is given out twice")]
    }
}

/// An id as the history has it. That has no fractions and no objects, so such an id is its JSON
/// text, and so is a string that could be taken for one.
fn recorded(id: &serde_json::Value) -> Value {
    match (id.as_i64(), id.as_str()) {
        (Some(number), _) => number.into(),
        (_, Some(text)) if serde_json::from_str::<IgnoredAny>(text).is_err() => text.into(),
        _ => canonical(id).into(),
    }
}

impl Load for UniqueIds {
    fn request(&self, _: &Seat, _: Operation) -> Request {
        self.greeting()
    }

    fn greeting(&self) -> Request {
        Request::new("generate", (), json!({"type": "generate"}))
    }

    fn understand(&self, _: &Seat, _: &Request, reply: Reply) -> Result<Answer, String> {
        Ok(match reply {
            Reply::Ok(body) => Answer::Done(Some(recorded(body.json("id")?))),
            Reply::Error(error) => Answer::Unserved(error),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ids_are_the_same_only_if_their_json_is() {
        let ids =
            json!([1, "1", 1.0, 1.5, "1.5", "a", "\"a\"", null, "null", {"a": 1}, [["a", 1]]]);
        let ids = ids.as_array().unwrap();
        assert_eq!(
            BTreeSet::from_iter(ids.iter().map(recorded)).len(),
            ids.len()
        );
        assert_eq!(
            recorded(&json!({"a": 1, "b": 2})),
            recorded(&json!({"b": 2, "a": 1}))
        );
    }
}
