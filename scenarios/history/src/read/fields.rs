//! The fields of one entry, whatever its format.

use crate::{Text, Value};

#[derive(Default)]
pub(super) struct Fields {
    pub(super) process: Option<Value>,
    pub(super) kind: Option<Value>,
    pub(super) f: Option<Value>,
    pub(super) key: Option<Value>,
    pub(super) value: Option<Value>,
    pub(super) time: Option<Value>,
    pub(super) client: Option<Value>,
    pub(super) node: Option<Value>,
    pub(super) unanswered: Option<Value>,
    pub(super) error: Option<Value>,
}

impl Fields {
    /// From the names and values of a map. It may have any other fields.
    pub(super) fn of_map(
        entries: impl Iterator<Item = (impl AsRef<str>, Value)>,
    ) -> Result<Self, String> {
        let mut fields = Self::default();
        for (name, value) in entries {
            let name = name.as_ref();
            if fields
                .named(name)
                .and_then(|it| it.replace(value))
                .is_some()
            {
                return Err(format!("this entry has `{}` twice", name.trim()));
            }
        }
        Ok(fields)
    }

    /// From `[process type f value]`, as Knossos once wrote them. An error may come last.
    pub(super) fn of_tuple(items: Vec<Value>) -> Result<Self, String> {
        if !(3..=5).contains(&items.len()) {
            return Err("expected [process type f value], such as [3 :ok :read 1]".to_owned());
        }
        let names = ["process", "type", "f", "value", "error"];
        Self::of_map(names.into_iter().zip(items))
    }

    fn named(&mut self, name: &str) -> Option<&mut Option<Value>> {
        let name = name.trim().trim_start_matches(':');
        let fields = [
            ("process", &mut self.process),
            ("type", &mut self.kind),
            ("f", &mut self.f),
            ("key", &mut self.key),
            ("value", &mut self.value),
            ("time", &mut self.time),
            ("client", &mut self.client),
            ("node", &mut self.node),
            ("unanswered", &mut self.unanswered),
            ("error", &mut self.error),
        ];
        fields
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, field)| field)
    }
}

/// A name as people and exporters spell it: in any case, with or without a keyword's colon.
pub(super) fn name(value: &Value) -> Option<Text> {
    let name = value.as_text()?.trim().trim_start_matches(':');
    Some(if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    })
}

/// A whole number, perhaps in quotes.
pub(super) fn number<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    let quoted = || value.as_text()?.trim().parse().ok();
    value.as_int().or_else(quoted)?.try_into().ok()
}
