//! Who acknowledged what. The history must agree, and the process must have been able to.

use crate::audit::Audit;
use crate::cluster::{Place, changes, cuts, halts, in_force};
use crate::expected::Expected;
use crate::history::{Call, Fault, Type};
use crate::outputs::Shown;
use crate::wording::{is_time, numbers};

/// Any acknowledgement could be the one that a witness quotes, so all of them must be possible.
pub(super) fn compare(_: &Shown, expected: &Expected, audit: &mut Audit) {
    let moments = changes(&expected.history.faults);
    for call in expected
        .history
        .calls
        .iter()
        .filter(|it| it.request.is_some())
    {
        let Some(node) = &call.node else { continue };
        let (server, client) = (
            Place::named(node),
            Place::of_client(call.client, &expected.settings),
        );
        let prevents = |it: &&Fault| halts(it, server) || cuts(it, client, server);
        let is_open = |time: &_| {
            !in_force(&expected.history.faults, *time)
                .iter()
                .any(prevents)
        };
        let mut during = moments
            .iter()
            .filter(|it| (call.start..=call.end).contains(it));
        audit.claim(
            "history node",
            is_open(&call.start) || during.any(is_open),
            format_args!("{node} was up and in reach for event {}", call.end_index),
        );
    }
}

/// Compares each `acknowledged at T by NODE` and `reported as sent at T` in `text`.
pub(super) fn compare_text(output: &str, text: &str, expected: &Expected, audit: &mut Audit) {
    for verb in ["acknowledged", "reported as sent"] {
        for (position, phrase) in text.match_indices(&format!("{verb} at ")) {
            let (before, after) = (&text[..position], &text[position + phrase.len()..]);
            let (time, after) = after.split_once(" s").unwrap();
            let node =
                (after.strip_prefix(" by ")).and_then(|it| it.split([' ', ',', ')', '.']).next());
            let is_meant = |call: &Call| {
                call.outcome == Type::Ok
                    && call.node.as_deref() == node
                    && is_subject(before, call)
                    && is_time(time, call.end)
                    && call.unanswered == (verb == "reported as sent")
            };
            let kind = format!("{output} {verb}{}", if node.is_some() { " by" } else { "" });
            audit.claim(&kind, expected.history.calls.iter().any(is_meant), text);
        }
    }
}

/// Whether `text` names what `call` wrote. Of a pair, that is the second.
fn is_subject(text: &str, call: &Call) -> bool {
    match call.argument.get(1).unwrap_or(&call.argument).as_u64() {
        Some(value) => numbers(text).any(|it| it.parse() == Ok(value)),
        None => true,
    }
}
