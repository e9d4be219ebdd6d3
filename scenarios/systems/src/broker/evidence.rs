//! What the messaging workloads read from a history, beyond the checks of any queue.

use caplab_core::Evidence;
use caplab_history::{Finding, Harm, Kind, Operation, Value, Witness, queue};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;

use super::{VALUES_PER_OPERATION, settings::Shape};

fn operations<'a>(
    evidence: &Evidence<'a>,
    f: &'static str,
) -> impl Iterator<Item = Operation<'a>> + use<'a> {
    evidence
        .history
        .operations()
        .filter(move |it| it.f() == f && it.outcome() != Kind::Fail)
}

/// A delivery whose acknowledgement is in doubt names its message only in its completion.
fn message<'a>(operation: &Operation<'a>) -> (&'a Value, &'a Value) {
    (operation.key(), &operation.last_event().value)
}

/// On a topic, a send is in the history once for each subscriber, but it is one message.
pub(super) fn no_loss(evidence: &Evidence<'_>, shape: Shape) -> Finding {
    let finding = queue::no_loss(evidence.history, evidence.finished);
    match shape {
        Shape::Queue { .. } => finding,
        Shape::Topic { .. } => finding.with_harm(|| {
            let (mut sends, mut seen) = (queue::missing(evidence.history), FxHashSet::default());
            sends.retain(|it| seen.insert(it.argument()));
            Some(Harm::describe_loss("message", sends) + " to one subscriber or more")
        }),
    }
}

/// A transaction of unknown outcome arrived whole or not at all. An acknowledged one is covered by
/// the plain check for loss.
pub(super) fn whole_transactions(evidence: &Evidence<'_>) -> Finding {
    let number = |it: &Operation<'_>| {
        message(it)
            .1
            .as_int()
            .map(|value| value / VALUES_PER_OPERATION)
    };
    let doubtful: Vec<_> = operations(evidence, "enqueue")
        .filter(|it| evidence.finished && !it.is_ok())
        .collect();
    let numbers: FxHashSet<_> = doubtful.iter().map(number).collect();
    let arrivals: Vec<_> = operations(evidence, "dequeue")
        .filter(|it| numbers.contains(&number(it)))
        .collect();
    let arrived: FxHashSet<_> = arrivals.iter().map(message).collect();
    let by_number: FxHashMap<_, _> = arrivals.iter().map(|it| (number(it), *it)).collect();
    let mut missing = doubtful
        .into_iter()
        .filter(|send| !arrived.contains(&message(send)));
    let witness = missing.find_map(|send| {
        let sibling = *by_number.get(&number(&send))?;
        let summary = format!(
            "Message {} never arrived on {}, although {} of the same send did on {}.",
            send.value(),
            send.key(),
            message(&sibling).1,
            sibling.key()
        );
        Some(Witness::new(send.last_event().time, summary).with([send, sibling]))
    });
    witness.into()
}

/// Messages a second while the load ran, and what became of the messages. On a topic, a send is in
/// the history once for each subscriber: it counts once, and each copy counts as a delivery.
pub(super) fn measures(evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
    let end = evidence.load_end;
    let done = |f| operations(evidence, f).filter(|it| it.is_ok() && it.last_event().time < end);
    let per_second = |count: usize| (count as f64 * 1e10 / end.max(1) as f64).round() / 10.0;
    let sent = FxHashSet::from_iter(done("enqueue").map(|it| it.argument())).len();
    let [sent, delivered] = [sent, done("dequeue").count()].map(per_second);
    let harm = queue::harm(evidence.history, evidence.finished);
    vec![
        (
            "throughput",
            json!({ "sent_per_s": sent, "delivered_per_s": delivered }),
        ),
        ("deliveries", json!(harm)),
    ]
}

#[cfg(test)]
mod tests {
    use caplab_history::{Completion, History};

    use super::*;

    #[test]
    fn half_a_transaction_is_a_violation_and_none_of_it_is_not() {
        for (arrived, violated) in [(&[][..], false), (&[10], true), (&[10, 11], false)] {
            let mut history = History::new();
            for value in [10, 11] {
                let send = history.invoke(1, 0, "enqueue", "orders", value);
                history.complete(send, 2, Completion::info("timed out"));
            }
            for &value in arrived {
                let delivery = history.invoke(3, 1, "dequeue", "orders", Value::Nil);
                let completion = match value {
                    10 => Completion::ok(),
                    _ => Completion::info("the acknowledgement got no answer"),
                };
                history.complete(delivery, 4, completion.value(value));
            }
            let evidence = Evidence::new(&history);
            assert_eq!(
                whole_transactions(&evidence).is_violated(),
                violated,
                "{arrived:?}"
            );
        }
    }
}
