//! Micro-operations: the `[f key value]` steps of a transaction.

use std::fmt;

use crate::{Model, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Read,
    Append,
    Write,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Micro<'a> {
    pub(super) action: Action,
    pub(super) key: &'a Value,
    pub(super) value: &'a Value,
}

impl<'a> Micro<'a> {
    pub(super) fn parse(micro: &'a Value) -> Option<Self> {
        const NAMES: [(&str, Action); 6] = [
            ("r", Action::Read),
            ("append", Action::Append),
            ("w", Action::Write),
            ("read", Action::Read),
            ("a", Action::Append),
            ("write", Action::Write),
        ];
        let (f, key, value) = match micro.as_list()? {
            [f, key, value] => (f, key, value),
            _ => return None,
        };
        let f = f.as_text()?.trim().trim_start_matches(':');
        let (_, action) = *NAMES.iter().find(|it| it.0.eq_ignore_ascii_case(f))?;
        Some(Self { action, key, value })
    }
}

/// Such as `append 3 7` or `r 3 [5 7]`.
impl fmt::Display for Micro<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let f = match self.action {
            Action::Read => "r",
            Action::Append => "append",
            Action::Write => "w",
        };
        write!(out, "{f} {} {}", self.key, Tail(self.value))
    }
}

/// A value for a sentence. A long list keeps its end, since lists that grow differ there.
pub(super) struct Tail<'a>(pub(super) &'a Value);

impl fmt::Display for Tail<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ITEMS: usize = 6;
        match self.0.as_list() {
            Some(items) if items.len() > ITEMS => {
                out.write_str("[…")?;
                let mut last = items[items.len() - ITEMS..].iter();
                last.try_for_each(|it| write!(out, " {it}"))?;
                out.write_str("]")
            }
            _ => self.0.fmt(out),
        }
    }
}

/// Such as `r 3 [5], append 3 7`, if `transaction` is a list of micro-operations.
pub(crate) fn describe(transaction: &Value) -> Option<String> {
    const MOST: usize = 12;
    let all = transaction.as_list().filter(|it| !it.is_empty())?;
    let shown = (all.iter().take(MOST)).map(|it| Some(Micro::parse(it)?.to_string()));
    let shown = shown.collect::<Option<Vec<_>>>()?.join(", ");
    Some(match all.len().saturating_sub(MOST) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    })
}

/// Makes sure that `transaction` is one of `model`. A result has the `request` that it answers.
pub(crate) fn check_shape(
    transaction: &Value,
    request: Option<&Value>,
    model: Model,
) -> Result<(), String> {
    let (write, example, other) = match model {
        Model::ListAppend => (Action::Append, "append", Model::RwRegister),
        _ => (Action::Write, "w", Model::ListAppend),
    };
    let micros = transaction.as_list().ok_or_else(|| {
        format!(
            "the value of a txn must be a list such as [[r 1 nil] [{example} 1 2]], but is {transaction}"
        )
    })?;
    let asked = request.and_then(Value::as_list);
    if let Some(asked) = asked.filter(|it| it.len() != micros.len()) {
        let [asked, answered] = [asked.len(), micros.len()];
        let asked = crate::counted(asked as u64, "micro-operation");
        return Err(format!(
            "this txn was invoked with {asked}, but ends with {answered}"
        ));
    }
    for (position, value) in micros.iter().enumerate() {
        let micro = Micro::parse(value).ok_or_else(|| {
            format!("a micro-operation must be [r key value] or [{example} key value], but one is {value}")
        })?;
        let is_read = micro.action == Action::Read;
        if !is_read && micro.action != write {
            return Err(format!(
                "the {model} model has no `{micro}`; try the {other} model"
            ));
        }
        let Some(asked) = asked.and_then(|it| Micro::parse(&it[position])) else {
            continue;
        };
        let is_same = (asked.action, asked.key) == (micro.action, micro.key);
        if !is_same || !is_read && asked.value != micro.value {
            return Err(format!(
                "this txn was invoked with `{asked}`, but ends with `{micro}` in its place"
            ));
        }
        let is_list = micro.value.is_nil() || micro.value.as_list().is_some();
        if is_read && model == Model::ListAppend && !is_list {
            return Err(format!(
                "a read must give a list or nil, but one is `{micro}`"
            ));
        }
    }
    Ok(())
}
