//! Compare-and-sets that were refused for a mismatch. A failed operation has no effect, so the search
//! for a linearization leaves it out. But such a refusal is an answer too, and can be wrong.

use rustc_hash::FxHashMap;

use crate::finding::{On, first_of};
use crate::{Finding, History, Kind, Operation, Value, Witness};

/// The error of a `cas` that failed because the key held something else than it expected.
pub const MISMATCH: &str = "it held another value";

/// No `cas` failed with [`MISMATCH`] while its key certainly held what it expected: the write of
/// that value had ended, and no other could take effect between that write and the refusal.
///
/// Keys start as nil, and no value is written twice.
pub fn rightly_refused(history: &History) -> Finding {
    // For each key and value, its write, and the index at which the next write of that key began.
    // A write that another may have overtaken is left out.
    let mut reigns = FxHashMap::<(&Value, &Value), (Option<Operation>, usize)>::default();
    // For each key, the value last written, and the latest end of any write so far.
    let mut latest = FxHashMap::<&Value, (&Value, Option<usize>)>::default();
    let mut wrong = Vec::new();
    for operation in history.operations() {
        let key = operation.key();
        let (value, end) = latest.entry(key).or_insert_with(|| {
            reigns.insert((key, &Value::Nil), (None, usize::MAX));
            (&Value::Nil, None)
        });
        let written = match operation.f() {
            _ if operation.outcome() == Kind::Fail => continue,
            "write" => operation.argument(),
            "cas" => operation
                .argument()
                .as_pair()
                .map_or(&Value::Nil, |it| it.1),
            _ => continue,
        };
        if let Some((_, until)) = reigns.get_mut(&(key, *value)) {
            *until = operation.start();
        }
        if operation.is_ok() && *end < Some(operation.start()) {
            reigns.insert((key, written), (Some(operation), usize::MAX));
        }
        let own_end = if operation.is_ok() {
            operation.end()
        } else {
            usize::MAX
        };
        (*value, *end) = (written, Some(own_end).max(*end));
    }
    for swap in history.operations().filter(|it| it.f() == "cas") {
        let is_refused = swap.last_event().error.as_deref() == Some(MISMATCH);
        if let Some((expected, _)) = swap.argument().as_pair().filter(|_| is_refused)
            && let Some(&(write, until)) = reigns.get(&(swap.key(), expected))
            && write.is_none_or(|it| it.end() < swap.start())
            && swap.last_event().index < until
        {
            wrong.push((write, swap, expected));
        }
    }
    first_of(wrong.into_iter(), |(write, swap, expected)| {
        let summary = format!(
            "A compare-and-set{} was refused, although the value was certainly {expected}, as it expected.",
            On(swap.key())
        );
        Witness::new(swap.last_event().time, summary)
            .with(write)
            .with([swap])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Completion;

    /// Each step invokes a write of 1 or 2 or the swap that expects 1, or else ends it.
    fn is_wrong(steps: &str) -> bool {
        let (mut history, mut open) = (History::new(), FxHashMap::default());
        for step in steps.chars() {
            let Some(ticket) = open.remove(&step) else {
                let ticket = match step.to_digit(10) {
                    Some(value) => history.invoke(0, value, "write", 0, i64::from(value)),
                    None => history.invoke(0, 0, "cas", 0, Value::pair(1, 3)),
                };
                open.insert(step, ticket);
                continue;
            };
            let refusal = (step == 's').then(|| Completion::fail(MISMATCH));
            history.complete(ticket, 0, refusal.unwrap_or_else(Completion::ok));
        }
        rightly_refused(&history).is_violated()
    }

    #[test]
    fn a_refusal_is_wrong_only_if_no_other_value_could_be_there() {
        for steps in ["11ss", "2211ss", "11ss22"] {
            assert!(is_wrong(steps), "{steps}");
        }
        for steps in [
            "ss", "1ss1", "1ss", "1122ss", "11s2s2", "2121ss", "1221ss", "211ss",
        ] {
            assert!(!is_wrong(steps), "{steps}");
        }
    }
}
