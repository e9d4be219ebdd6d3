//! Makes an event of each entry. Only a fault is left out of the operations.

use rustc_hash::FxHashMap;

use super::fields::{Fields, name, number};
use super::fit::returns_value;
use crate::{Event, History, Kind, Label, Model, Process, Text, Value};

pub(super) struct Builder {
    pub(super) history: History,
    model: Model,
    /// The numbers given to processes that have names.
    numbers: FxHashMap<Text, i64>,
}

impl Builder {
    pub(super) fn new(model: Model) -> Self {
        Self {
            history: History::new(),
            model,
            numbers: FxHashMap::default(),
        }
    }

    pub(super) fn push(&mut self, fields: Fields) -> Result<(), String> {
        let event = self.event(fields)?;
        let process = event.process;
        let pushed = self.history.push(event);
        pushed.map_err(|error| match self.history.name_of(process) {
            Some(name) => {
                let name = name.escape_debug().to_string();
                error.to_string().replacen(&process.to_string(), &name, 1)
            }
            None => error.to_string(),
        })
    }

    fn event(&mut self, fields: Fields) -> Result<Event, String> {
        let required = |value: Option<Value>, field| {
            value.ok_or_else(|| format!("this entry has no `{field}`"))
        };
        let time = fields.time.as_ref().and_then(number).unwrap_or(0);
        let Some(process) = self.client_process(&fields)? else {
            let f = fields.f.as_ref().and_then(name).unwrap_or_default();
            let mut fault = Event::new(time, Process::Nemesis, Kind::Info, f);
            fault.value = fields.value.unwrap_or_default();
            return Ok(fault);
        };
        let kind = kind(&required(fields.kind, "type")?)?;
        // Elle never looks at `f`, so some of its histories have none.
        let implied = self.model.has_transactions().then(|| "txn".into());
        let f = required(fields.f.or(implied), "f")?;
        let f = name(&f).ok_or_else(|| format!("`f` must name an operation, but is {f}"))?;
        if fields.value.is_none() && self.model.has(&f) && is_judged_by_value(&f, kind) {
            return Err(format!(
                "this entry has no `value`, which a {f} needs in its {kind}, even if it is nil"
            ));
        }
        let text = |value: Option<Value>| value.as_ref().and_then(Value::as_text).map(Text::from);
        let label = self.history.share(Label {
            client: fields.client.as_ref().and_then(number),
            node: text(fields.node),
            unanswered: fields.unanswered == Some(Value::Bool(true)),
            error: text(fields.error),
            ..Label::new(Process::Number(process), kind, f)
        });
        let [key, value] = [fields.key, fields.value].map(Option::unwrap_or_default);
        Ok(Event::labelled(time, label, key, value))
    }

    /// The number of the entry's process, or nothing for a fault.
    fn client_process(&mut self, fields: &Fields) -> Result<Option<i64>, String> {
        let process = fields
            .process
            .as_ref()
            .ok_or("this entry has no `process`")?;
        let label: Text = match (number::<i64>(process), process.as_text()) {
            (Some(number @ 0..), _) => return Ok(Some(number)),
            (Some(negative), _) => negative.to_string().into(),
            (None, Some(text)) if !text.trim().is_empty() => {
                text.trim().trim_start_matches(':').into()
            }
            _ => {
                return Err(format!(
                    "`process` must be a number or a name, but is {process}"
                ));
            }
        };
        // A fault injector may have any name. It only informs, and never of a client's operation.
        let [kind, f] = [&fields.kind, &fields.f].map(|it| it.as_ref().and_then(name));
        let is_fault = kind.is_some_and(|it| it == "info")
            && f.is_some_and(|it| !self.model.has(&it))
            && !self.numbers.contains_key(&label);
        if is_fault || label.eq_ignore_ascii_case("nemesis") {
            return Ok(None);
        }
        let known = self.numbers.entry(label);
        Ok(Some(*known.or_insert_with_key(|it| {
            self.history.add_name(it.clone())
        })))
    }
}

fn kind(kind: &Value) -> Result<Kind, String> {
    match name(kind).as_deref() {
        Some("invoke") => Ok(Kind::Invoke),
        Some("ok") => Ok(Kind::Ok),
        Some("fail") => Ok(Kind::Fail),
        Some("info") => Ok(Kind::Info),
        _ => Err(format!(
            "the type {kind} is not one of invoke, ok, fail and info"
        )),
    }
}

/// If a missing value were taken for nil here, a file that calls it something else would pass.
fn is_judged_by_value(f: &str, kind: Kind) -> bool {
    match f {
        "acquire" | "release" => false,
        "txn" => matches!(kind, Kind::Invoke | Kind::Ok),
        _ if returns_value(f) => kind == Kind::Ok,
        _ => kind == Kind::Invoke,
    }
}
