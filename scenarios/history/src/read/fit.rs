//! Makes sure that a history has the shape its model expects. A checker skips what it does not
//! know, so without this the wrong model would find every file valid.

use crate::txn::micro;
use crate::{Event, History, Kind, Model, Value};

/// On a mismatch, returns the index of the event and the cause.
pub(super) fn fit(history: &mut History, model: Model) -> Result<(), (usize, String)> {
    let is_independent = (history.operations()).any(|it| names_key_in_value(it.invocation));
    history.try_for_each_operation(|invocation, completion| {
        fit_invocation(invocation, is_independent, model).map_err(|it| (invocation.index, it))?;
        completion.map_or(Ok(()), |completion| {
            fit_completion(completion, invocation, is_independent, model)
                .map_err(|it| (completion.index, it))
        })
    })?;
    // A key that is misspelt or left out would move its operation to another object, unseen.
    let first_with = |has_key| history.operations().find(|it| it.key().is_nil() != has_key);
    match (first_with(true), first_with(false)) {
        (Some(_), Some(keyless)) if model != Model::Queue => Err((
            keyless.start(),
            format!(
                "this {} has no `key`, but other operations have one",
                keyless.f()
            ),
        )),
        _ => Ok(()),
    }
}

fn fit_invocation(event: &mut Event, is_independent: bool, model: Model) -> Result<(), String> {
    if is_independent {
        split_key(event)?;
    }
    check_shape(event, model)?;
    match model.has_transactions() {
        true => micro::check_shape(&event.value, None, model),
        false => Ok(()),
    }
}

fn fit_completion(
    event: &mut Event,
    invocation: &mut Event,
    is_independent: bool,
    model: Model,
) -> Result<(), String> {
    let has_result = event.kind == Kind::Ok && returns_value(&event.f);
    // Where the result does not matter, anything may stand in place of the pair.
    let repeats_key = (event.value.as_pair()).is_some_and(|(key, _)| *key == invocation.key);
    if is_independent && (has_result || repeats_key) {
        split_key(event)?;
    }
    if event.key.is_nil() {
        event.key = invocation.key.clone();
    } else if invocation.key.is_nil() {
        invocation.key = event.key.clone();
    } else if event.key != invocation.key {
        return Err(format!(
            "this {} was invoked on the key {}, but ends on {}",
            event.f, invocation.key, event.key
        ));
    }
    if model.has_transactions() && event.kind == Kind::Ok {
        micro::check_shape(&event.value, Some(&invocation.value), model)?;
    }
    if event.value.is_nil() && !returns_value(&event.f) {
        event.value = invocation.value.clone();
    }
    check_shape(event, model)
}

/// Whether the value that matters is that of the completion.
pub(super) fn returns_value(f: &str) -> bool {
    matches!(f, "read" | "get" | "dequeue" | "drain")
}

/// Whether this can only be `[key value]`: a read of `[key nil]`, or a cas of `[key [old new]]`.
fn names_key_in_value(event: &Event) -> bool {
    event
        .value
        .as_pair()
        .filter(|_| event.key.is_nil())
        .is_some_and(|(key, value)| match &*event.f {
            "read" | "get" | "dequeue" | "drain" | "acquire" | "release" => value.is_nil(),
            "cas" => value.as_pair().is_some() && !matches!(key, Value::Nil | Value::List(_)),
            _ => false,
        })
}

fn split_key(event: &mut Event) -> Result<(), String> {
    let Some((key, value)) = event.value.as_pair() else {
        return Err(format!(
            "other entries have [key value] pairs, but this one has {}",
            event.value
        ));
    };
    (event.key, event.value) = (key.clone(), value.clone());
    Ok(())
}

fn check_shape(event: &Event, model: Model) -> Result<(), String> {
    let (f, value) = (&event.f, &event.value);
    if !model.has(f) {
        let other = Model::ALL.iter().find(|other| other.has(f));
        return Err(format!(
            "the {model} model has no operation `{}`, only {}{}",
            f.escape_debug(),
            model.operations().join(", "),
            other
                .map(|other| format!("; is this a {other} history?"))
                .unwrap_or_default()
        ));
    }
    let expected = match (&**f, event.kind) {
        ("cas", Kind::Invoke) if value.as_pair().is_none() => "[expected new]",
        ("append", Kind::Invoke) if value.as_text().is_none() => "a string",
        ("enqueue", Kind::Invoke) if value.is_nil() => "a message",
        ("add", Kind::Invoke) | ("read", Kind::Ok)
            if model == Model::Counter && value.as_int().is_none() =>
        {
            "a whole number"
        }
        ("read" | "drain", Kind::Ok)
            if matches!(model, Model::Set | Model::Queue)
                && value.as_list().is_none()
                && !value.is_nil() =>
        {
            "a list or a set"
        }
        _ => return Ok(()),
    };
    Err(format!(
        "the value of this {f} must be {expected}, but is {value}"
    ))
}
