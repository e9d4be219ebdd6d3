//! Tells a register that began with a value from one that made a value up.

use crate::{History, Kind, Operation, Value};

/// The value that `key` seems to start with: one that was found there before any change had ended,
/// and before any write of it had begun.
pub fn apparent_initial<'a>(history: &'a History, key: &Value) -> Option<&'a Value> {
    let operations = history.operations().filter(|it| it.key() == key);
    let (first, value) = (operations.clone().filter(Operation::is_ok))
        .filter_map(|it| Some((it, found(it)?)))
        .min_by_key(|(it, _)| it.end())?;
    let mut others =
        operations.filter(|it| it.start() != first.start() && it.start() < first.end());
    let is_explained = others.any(|it| match it.f() {
        "read" | "get" => false,
        // A write that took effect although it failed is a finding, which a hint must not hide.
        _ if it.outcome() == Kind::Fail => written(it) == Some(value),
        "append" => true,
        _ => it.end() < first.start() || written(it) == Some(value),
    });
    Some(value).filter(|it| !is_explained && !it.is_nil() && it.as_text() != Some(""))
}

fn found(operation: Operation<'_>) -> Option<&Value> {
    match operation.f() {
        "read" | "get" => Some(operation.value()),
        "cas" => Some(operation.argument().as_pair()?.0),
        _ => None,
    }
}

fn written(operation: Operation<'_>) -> Option<&Value> {
    match operation.f() {
        "cas" => Some(operation.argument().as_pair()?.1),
        _ => Some(operation.argument()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    #[test]
    fn only_a_value_that_was_there_first_seems_initial() {
        for (text, expected) in [
            ("0 does read 0; 0 does write 0", Some(0)),
            ("0 does cas [3,4]; 0 does read 4", Some(3)),
            ("1 invoke write 1; 0 does read 0; 1 ok write 1", Some(0)),
            ("1 invoke write 0; 1 fail write 0; 0 does read 0", None),
            ("1 invoke write 5; 1 fail write 5; 0 does read 0", Some(0)),
            ("1 does write 1; 0 does read 0", None),
            ("1 invoke write 0; 0 does read 0", None),
            ("0 does read null; 0 does read 0", None),
            ("0 does read 0 7", None),
        ] {
            let history = script(text);
            let expected = expected.map(Value::Int);
            assert_eq!(
                apparent_initial(&history, &Value::Nil),
                expected.as_ref(),
                "{text}"
            );
        }
    }
}
