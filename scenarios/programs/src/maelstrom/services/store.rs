//! The requests of a key-value service, and a store that carries them out one after another.

use std::{collections::BTreeMap, fmt, rc::Rc};

use caplab_report::clip;
use serde_json::{Value, json};

use crate::maelstrom::message::{KEY_DOES_NOT_EXIST, PRECONDITION_FAILED};

/// A key or a value, as its JSON text. That takes less room than a tree, and has a plain size.
pub(super) type Json = Rc<str>;

pub(super) struct Command {
    pub(super) key: Json,
    action: Action,
}

enum Action {
    Read,
    Write(Json),
    Cas { from: Json, to: Json, creates: bool },
}

impl Command {
    /// A field that is missing counts as `null`, as in Maelstrom.
    pub(super) fn read(request: &Value) -> Option<Self> {
        let field = |name: &str| {
            let mut value = request[name].clone();
            value.sort_all_objects();
            Json::from(value.to_string())
        };
        let action = match request["type"].as_str()? {
            "read" => Action::Read,
            "write" => Action::Write(field("value")),
            "cas" => Action::Cas {
                from: field("from"),
                to: field("to"),
                creates: request["create_if_not_exists"] == true,
            },
            _ => return None,
        };
        Some(Self {
            key: field("key"),
            action,
        })
    }

    /// The reply where the key has the value `held`, and what is then written.
    pub(super) fn outcome(&self, held: Option<&Json>) -> (Value, Option<&Json>) {
        let error =
            |code: i64, text: &str| (json!({"type": "error", "code": code, "text": text}), None);
        match (&self.action, held) {
            (Action::Write(value), _) => (json!({"type": "write_ok"}), Some(value)),
            (Action::Read, Some(held)) => {
                let value: Value = serde_json::from_str(held).expect("it was written as JSON");
                (json!({"type": "read_ok", "value": value}), None)
            }
            (Action::Read | Action::Cas { creates: false, .. }, None) => {
                error(KEY_DOES_NOT_EXIST, "key does not exist")
            }
            (Action::Cas { from, .. }, Some(held)) if from != held => {
                let [held, from] = [held, from].map(|it| clip(it, 200));
                error(
                    PRECONDITION_FAILED,
                    &format!("current value {held} is not {from}"),
                )
            }
            (Action::Cas { to, .. }, _) => (json!({"type": "cas_ok"}), Some(to)),
        }
    }
}

/// A store has no room for a write.
#[derive(Debug)]
pub(super) struct Full;

impl fmt::Display for Full {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "which is full: it holds {} MiB at most",
            Store::MOST_BYTES >> 20
        )
    }
}

#[derive(Default)]
pub(super) struct Store {
    values: BTreeMap<Json, Json>,
    bytes: usize,
}

impl Store {
    const MOST_BYTES: usize = 256 << 20;
    /// About what a key costs beyond its text and that of its value.
    const ENTRY_BYTES: usize = 128;

    pub(super) fn get(&self, key: &Json) -> Option<&Json> {
        self.values.get(key)
    }

    pub(super) fn put(&mut self, key: &Json, value: &Json) -> Result<(), Full> {
        let size = |value: &Json| Self::ENTRY_BYTES + key.len() + value.len();
        let bytes = self.bytes - self.get(key).map_or(0, size) + size(value);
        if bytes > Self::MOST_BYTES {
            return Err(Full);
        }
        self.bytes = bytes;
        self.values.insert(key.clone(), value.clone());
        Ok(())
    }

    pub(super) fn apply(&mut self, command: &Command) -> Result<Value, Full> {
        let (reply, written) = command.outcome(self.get(&command.key));
        written.map_or(Ok(()), |it| self.put(&command.key, it))?;
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_store_still_holds_takes_up_its_room() {
        let (mut store, large) = (Store::default(), Json::from("7".repeat(1 << 20)));
        let mut put = |key: usize| store.put(&key.to_string().into(), &large).is_ok();
        assert!((0..1_000).all(|_| put(0)));
        assert_eq!((0..1_000).position(|it| !put(it)), Some(255));
    }
}
