//! The evidence of a violation.

use caplab_history::{Span, Witness};
use serde_json::{Value, json};

use super::{Allowance, allowance::clip};
use crate::metrics::seconds;

const MOST_OPERATIONS: usize = 60;

pub(super) fn describe(witness: &Witness, allowance: &mut Allowance) -> Value {
    let what = "operations of a witness";
    let spans = allowance.first(&witness.operations, MOST_OPERATIONS, what);
    let operation = |span: &Span| {
        let value = Some(&span.value).filter(|it| !it.is_nil() || &*span.f == "read");
        let label = value.map_or(span.f.to_string(), |it| format!("{} {it}", span.f));
        json!({
            "label": clip(&label, 40),
            "text": allowance.text(&span.to_string()),
            "outcome": span.outcome,
            "first": span.index,
            "last": span.end_index,
        })
    };
    json!({
        "operations": spans.iter().map(operation).collect::<Vec<_>>(),
        "summary": allowance.text(&witness.summary),
        "time": seconds(witness.time),
    })
}
