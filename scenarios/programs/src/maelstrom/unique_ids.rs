//! `unique-ids`: each request gets an id, which may be any JSON value, and no two are the same.

use std::{collections::BTreeMap, rc::Rc};

use caplab_core::{Invariant, Operation, Seat};
use caplab_history::{Value, replies};
use serde::de::IgnoredAny;
use serde_json::{from_str, json, value::RawValue};

use super::{Answer, Load, Reply, Request, Rules};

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

fn fields(object: &str) -> Option<BTreeMap<String, &RawValue>> {
    from_str(object).ok()
}

/// The same text for values that are the same. A number stays as it was written, since rounding a
/// long one could make two ids one.
fn canonical(json: &str) -> Option<String> {
    let joined = |parts: Option<Vec<String>>| Some(parts?.join(","));
    Some(match json.chars().next()? {
        '[' => {
            let items = from_str::<Vec<&RawValue>>(json).ok()?.into_iter();
            format!(
                "[{}]",
                joined(items.map(|it| canonical(it.get())).collect())?
            )
        }
        '{' => {
            let entry = |(key, it): (String, &RawValue)| {
                Some(format!("{}:{}", json!(key), canonical(it.get())?))
            };
            format!(
                "{{{}}}",
                joined(fields(json)?.into_iter().map(entry).collect())?
            )
        }
        '"' => from_str::<serde_json::Value>(json).ok()?.to_string(),
        _ => json.to_owned(),
    })
}

/// The id in the message `line`, as the history has it. That has no fractions and no objects, so
/// such an id is its JSON text, and so is a string that could be taken for one.
fn id_in(line: &str) -> Option<Value> {
    let id = fields(fields(line)?.get("body")?.get())?.get("id")?.get();
    Some(match (id.parse::<i64>(), from_str::<String>(id)) {
        (Ok(number), _) => number.into(),
        (_, Ok(text)) if from_str::<IgnoredAny>(&text).is_err() => text.into(),
        _ => canonical(id)?.into(),
    })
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
            Reply::Ok(body) => {
                let id = id_in(&body.line).ok_or_else(|| body.flaw("which has no `id`"))?;
                Answer::Done(Some(id))
            }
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
        let id = |id: &str| id_in(&format!(r#"{{"body": {{"id": {id} }} }}"#)).unwrap();
        let ids = r#"1 "1" 1.0 1.5 "1.5" "a" "\"a\"" null "null" {"a":1} [["a",1]]
            340282366920938463463374607431768211456 340282366920938463463374607431768211457
            [0.10000000000000001] [0.10000000000000002]"#;
        let ids = ids.split_whitespace();
        assert_eq!(BTreeSet::from_iter(ids.clone().map(id)).len(), ids.count());
        assert_eq!(
            id(r#"{"a": [1, "b"], "c": 2}"#),
            id(r#"{"c":2,"a":[1,"\u0062"]}"#)
        );
    }
}
