//! The evidence of a violation.

use caplab_history::{Span, Witness, txn::Arrow};
use serde_json::{Value, json};

use super::{Allowance, allowance::clip};
use crate::metrics::seconds;

const MOST_OPERATIONS: usize = 60;

pub(super) fn describe(witness: &Witness, allowance: &mut Allowance) -> Value {
    let what = "operations of a witness";
    let spans = allowance.first(&witness.operations, MOST_OPERATIONS, what);
    let arrows = Vec::from_iter(witness.arrows());
    let shown = allowance.first(&arrows, MOST_OPERATIONS, "transactions of a cycle");
    let arrow = |it: &Arrow| {
        json!({
            "name": it.name,
            "steps": clip(&it.span.steps().unwrap_or_default(), 200),
            "relation": it.relation,
            "label": clip(&it.label, 80),
            "meaning": it.meaning,
        })
    };
    let operation = |span: &Span| {
        let value = Some(&span.value).filter(|it| !it.is_nil() || &*span.f == "read");
        let label = value.map_or(span.f.to_string(), |it| format!("{} {it}", span.f));
        let name = witness.name(span.index);
        let label = name.clone().or_else(|| span.steps()).unwrap_or(label);
        let text = name.map_or(span.to_string(), |it| format!("{it} is {span}"));
        json!({
            "label": clip(&label, 40),
            "text": allowance.text(&text),
            "outcome": span.outcome,
            "first": span.index,
            "last": span.end_index,
        })
    };
    json!({
        "operations": spans.iter().map(operation).collect::<Vec<_>>(),
        "anomalies": witness.anomalies,
        "cycle": shown.iter().map(arrow).collect::<Vec<_>>(),
        "cycleLength": arrows.len(),
        "summary": allowance.text(&witness.summary),
        "time": seconds(witness.time),
    })
}
