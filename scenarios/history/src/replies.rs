//! Checks that need only what each operation returned.

use rustc_hash::FxHashMap;

use crate::finding::{Answerer, Moment, first_of};
use crate::{Finding, History, Operation, Witness};

/// Each operation that succeeded returned its argument.
pub fn same_payload(history: &History) -> Finding {
    let wrong = (history.operations()).filter(|it| it.value() != it.argument());
    first_of(wrong, |echo| {
        let (node, sent, returned) = (Answerer(echo), echo.argument(), echo.value());
        let summary = format!("Asked to echo {sent}, {node} answered {returned}.");
        Witness::new(echo.last_event().time, summary).with([echo])
    })
}

/// No two operations returned the same value.
pub fn unique_ids(history: &History) -> Finding {
    let mut firsts = FxHashMap::default();
    let repeats = (history.operations().filter(Operation::is_ok)).filter_map(|again| {
        let first = *firsts.entry(again.value()).or_insert(again);
        (first.start() != again.start()).then_some([first, again])
    });
    first_of(repeats, |both| {
        let [first, again] =
            both.map(|it| format!("by {} at {}", Answerer(it), Moment::of(it.last_event())));
        let id = both[0].value();
        let summary = format!("The id {id} was given out twice: {first}, and {again}.");
        Witness::new(both[1].last_event().time, summary).with(both)
    })
}
