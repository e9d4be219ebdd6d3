//! The fields of a reply that succeeded. An error is a clause that has its writer as the subject.

use caplab_history::Value;
use serde::Deserialize;

use super::quoted;

/// A body whose `type` ends in `_ok`. Fields that nobody asks for make no difference.
#[derive(Debug)]
pub(crate) struct Body {
    pub(super) fields: serde_json::Value,
    /// The whole message, in which no long number has been rounded.
    pub(super) line: String,
}

impl Body {
    pub(super) fn flaw(&self, flaw: &str) -> String {
        let kind = self.fields["type"].as_str().unwrap_or_default();
        let asked = kind.trim_end_matches("_ok");
        format!(
            "answered `{asked}` with {}, {flaw}",
            quoted(&self.fields.to_string())
        )
    }

    pub(super) fn json(&self, name: &str) -> Result<&serde_json::Value, String> {
        (self.fields.get(name)).ok_or_else(|| self.flaw(&format!("which has no `{name}`")))
    }

    /// What `read` makes of a field. If that is nothing, the field is not as `expected`.
    pub(super) fn field<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&serde_json::Value) -> Option<T>,
    ) -> Result<T, String> {
        read(self.json(name)?)
            .ok_or_else(|| self.flaw(&format!("whose `{name}` must be {expected}")))
    }

    pub(super) fn integer(&self, name: &str) -> Result<i64, String> {
        self.field(name, "a whole number", integer)
    }

    /// A field that gives back what caplab wrote, which is only numbers.
    pub(super) fn numbers(&self, name: &str) -> Result<Value, String> {
        let value = self.json(name)?;
        // Any other strange value may be the servers' doing, and is for the checks to judge.
        let is_quoted =
            |it: &serde_json::Value| it.as_str().is_some_and(|it| it.parse::<u64>().is_ok());
        if is_quoted(value) || value.as_array().into_iter().flatten().any(is_quoted) {
            return Err(self.flaw("which has text where a number was written"));
        }
        Value::deserialize(value).map_err(|_| self.flaw("which has too large a number"))
    }
}

/// Some languages write 3 as 3.0.
pub(super) fn integer(number: &serde_json::Value) -> Option<i64> {
    value(number)?.as_int()
}

pub(super) fn value(json: &serde_json::Value) -> Option<Value> {
    Value::deserialize(json).ok()
}

/// Some languages write an empty list as `null`.
pub(super) fn list(json: &serde_json::Value) -> Option<&[serde_json::Value]> {
    match json {
        serde_json::Value::Null => Some(&[]),
        _ => json.as_array().map(Vec::as_slice),
    }
}

/// And an empty object too.
pub(super) fn entries(
    json: &serde_json::Value,
) -> Option<impl Iterator<Item = (&String, &serde_json::Value)>> {
    (json.is_null() || json.is_object()).then(|| json.as_object().into_iter().flatten())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_that_comes_back_as_text_is_the_writers_mistake() {
        let read = |fields| {
            Body {
                fields,
                line: String::new(),
            }
            .numbers("value")
        };
        assert!(read(json!({"value": "17"})).is_err());
        assert!(read(json!({"value": [1, "2"]})).is_err());
        assert!(read(json!({})).is_err());
        assert_eq!(read(json!({"value": "garbled"})), Ok("garbled".into()));
    }
}
