//! Checks for queues: `enqueue` and `dequeue`, with the queue's name as the key.
//!
//! A message is its key and value. A `dequeue` that is `ok` with a value is a delivery. One that
//! ends `info` with a value may have consumed it: that excuses its absence, and is no duplicate.
//! Jepsen's `drain`, which returns a list, counts as one delivery for each element.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::finding::{Acknowledged, Moment, On, first_of};
use crate::harm::vouched_for;
use crate::index::Index;
use crate::{Finding, Harm, History, Kind, Operation, Value, Witness};

type Message<'a> = (&'a Value, &'a Value);

fn sent<'a>(send: Operation<'a>) -> Message<'a> {
    (send.key(), send.argument())
}

/// An empty index of sends by their message, with room for those of the history.
fn index_of_sends<'a>(history: &'a History) -> Index<u32, impl Fn(u32) -> Message<'a>> {
    let capacity = history.numbered("enqueue").count();
    Index::new(capacity, |number| sent(history.operation(number)))
}

/// What `operation` took from its queue.
fn taken(operation: Operation<'_>) -> &[Value] {
    let value = &operation.last_event().value;
    match operation.f() {
        "dequeue" if !value.is_nil() => std::slice::from_ref(value),
        "drain" => value.as_list().unwrap_or_default(),
        _ => &[],
    }
}

/// A message in a consumer's hands: the number of the operation, and which of those that it took.
#[derive(Clone, Copy)]
struct Receipt(u32, u32);

impl Receipt {
    fn operation(self, history: &History) -> Operation<'_> {
        history.operation(self.0)
    }

    fn message(self, history: &History) -> Message<'_> {
        let operation = self.operation(history);
        let value = &taken(operation)[self.1 as usize];
        (&operation.last_event().key, value)
    }
}

/// The receipts with these outcomes: outcome by outcome, in the order of arrival.
fn receipts(history: &History, outcomes: &[Kind]) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for outcome in outcomes {
        let start = receipts.len();
        for (number, operation) in (0..).zip(history.operations()) {
            if operation.outcome() == *outcome {
                receipts.extend((0..taken(operation).len() as u32).map(|it| Receipt(number, it)));
            }
        }
        receipts[start..].sort_by_key(|it| it.operation(history).last_event().index);
    }
    receipts
}

/// The successful sends whose messages did not arrive.
pub fn missing(history: &History) -> Vec<Operation<'_>> {
    let receipts = receipts(history, &[Kind::Ok, Kind::Info]);
    let message = |(receipt, _): (Receipt, u32)| receipt.message(history);
    let mut delivered = Index::new(receipts.len(), message);
    for receipt in receipts {
        delivered.or_insert((receipt, 0)).1 += 1;
    }
    let sends = history.numbered("enqueue").map(|(_, send)| send);
    let missing = sends.filter(Operation::is_ok).filter(|send| {
        match delivered.get_mut(sent(*send)) {
            Some((_, count @ 1..)) => *count -= 1,
            _ => return true,
        }
        false
    });
    missing.collect()
}

/// Each delivery of a message but its first, after the one before it.
fn repeats(history: &History) -> Vec<(Message<'_>, Operation<'_>, Operation<'_>)> {
    let receipts = receipts(history, &[Kind::Ok]);
    let mut deliveries = Index::new(receipts.len(), |it: Receipt| it.message(history));
    let repeats = receipts.into_iter().filter_map(|receipt| {
        let earlier = deliveries.replace(receipt)?.operation(history);
        Some((
            receipt.message(history),
            earlier,
            receipt.operation(history),
        ))
    });
    repeats.collect()
}

/// The messages that [`no_loss`] finds lost, and the deliveries that [`no_duplicates`] finds
/// repeated: a message that arrives three times counts as two.
pub fn harm(history: &History, drained: bool) -> Harm {
    let lost = Some(missing(history).len()).filter(|&lost| drained || lost == 0);
    Harm::new(lost, repeats(history).len())
}

/// Every acknowledged message was delivered.
///
/// `drained` says that consumers emptied the queues at the end. Without that, a message that is
/// missing may still be waiting, and the finding is unknown.
pub fn no_loss(history: &History, drained: bool) -> Finding {
    let missing = missing(history);
    match drained {
        true => lost(missing),
        false => waiting(missing, "the final drain did not finish"),
    }
}

/// [`no_loss`] for a history that has only its own word on whether its queues were drained.
///
/// With `drain` operations, a missing message is lost if one began after its send and succeeded,
/// and none may have taken it unreported. Without them, the `dequeue`s are taken for the drain.
pub(crate) fn no_loss_by_drains(history: &History) -> Finding {
    let called = |f| history.operations().filter(move |it| it.f() == f);
    let has_drains = called("drain").next().is_some();
    let (mut last_starts, mut in_doubt) = (FxHashMap::default(), FxHashSet::default());
    for drain in called(if has_drains { "drain" } else { "dequeue" }) {
        match drain.outcome() {
            Kind::Ok => _ = last_starts.insert(drain.key(), drain.start()),
            Kind::Info if has_drains && drain.last_event().value.as_list().is_none() => {
                in_doubt.insert(drain.key());
            }
            _ => {}
        }
    }
    let (drained, undrained): (Vec<_>, Vec<_>) = (missing(history).into_iter())
        .partition(|send| last_starts.get(send.key()) > Some(&send.end()));
    let (unreported, gone) = (drained.into_iter()).partition(|send| in_doubt.contains(send.key()));
    lost(gone)
        .and_then(|| waiting(unreported, "a drain did not say what it had taken"))
        .and_then(|| waiting(undrained, "the queue was never drained to the end"))
}

fn waiting(sends: Vec<Operation<'_>>, cause: &str) -> Finding {
    if sends.is_empty() {
        return Finding::Held;
    }
    let messages = vouched_for("message", sends, ["has", "have"]);
    Finding::Unknown(format!("{cause}, and {messages} not arrived"))
}

fn lost(lost: Vec<Operation<'_>>) -> Finding {
    first_of(lost.iter(), |&send| {
        let summary = format!(
            "Message {}{} was {}, and never delivered.",
            send.argument(),
            On(send.key()),
            Acknowledged(send)
        );
        Witness::new(send.last_event().time, summary).with([send])
    })
    .with_harm(|| Some(Harm::describe_loss("message", lost)))
}

/// Every delivered message had been sent, by a send that did not certainly fail.
pub fn no_phantom(history: &History) -> Finding {
    let mut sends = index_of_sends(history);
    for (number, _) in history.numbered("enqueue") {
        let known = sends.or_insert(number);
        if history.operation(*known).outcome() == Kind::Fail {
            *known = number;
        }
    }
    let phantoms = (receipts(history, &[Kind::Ok, Kind::Info]).into_iter()).filter_map(|receipt| {
        let (message, delivery) = (receipt.message(history), receipt.operation(history));
        let send = sends.get(message).map(|it| history.operation(it));
        let cause = match send {
            None => "nobody sent it",
            Some(send) if send.outcome() == Kind::Fail => {
                "its sender was told that the send failed"
            }
            Some(send) if send.start() > delivery.end() => "it had not been sent yet",
            Some(_) => return None,
        };
        Some((message, delivery, send, cause))
    });
    first_of(phantoms, |((key, value), delivery, send, cause)| {
        let event = delivery.last_event();
        let summary = format!(
            "Message {value}{} was delivered at {}, but {cause}.",
            On(key),
            Moment::of(event)
        );
        Witness::new(event.time, summary)
            .with(send)
            .with([delivery])
    })
}

/// No message was delivered twice.
pub fn no_duplicates(history: &History) -> Finding {
    let repeats = repeats(history);
    first_of(
        repeats.iter(),
        |&(message @ (key, value), earlier, again)| {
            let summary = format!(
                "Message {value}{} was delivered at {} and again at {}.",
                On(key),
                Moment::of(earlier.last_event()),
                Moment::of(again.last_event())
            );
            let send = history
                .numbered("enqueue")
                .map(|(_, send)| send)
                .find(|it| sent(*it) == message);
            Witness::new(again.last_event().time, summary)
                .with(send)
                .with([earlier, again])
        },
    )
    .with_harm(|| {
        Some(Harm::describe(
            repeats.len(),
            "duplicate message",
            "delivered",
        ))
    })
}

/// No consumer got an acknowledged message after one that its producer sent later to that queue.
///
/// Only each message's first delivery counts. A send with an unknown outcome may take effect late.
pub fn in_order(history: &History) -> Finding {
    let mut undelivered = index_of_sends(history);
    for (number, _) in history.numbered("enqueue") {
        undelivered.replace(number);
    }
    let mut newest = FxHashMap::default();
    let overtaken = receipts(history, &[Kind::Ok])
        .into_iter()
        .filter_map(|receipt| {
            let (message, delivery) = (receipt.message(history), receipt.operation(history));
            let send = history.operation(undelivered.remove(message)?);
            let ahead = newest
                .entry((message.0, send.client(), delivery.client()))
                .or_insert((send, delivery));
            if ahead.0.start() <= send.start() {
                *ahead = (send, delivery);
                return None;
            }
            send.is_ok().then_some([send, delivery, ahead.0, ahead.1])
        });
    first_of(overtaken, |operations @ [send, delivery, later_send, _]| {
        let summary = format!(
            "Client {} sent {} before {}{}, but they arrived the other way round.",
            send.client(),
            send.argument(),
            later_send.argument(),
            On(send.key())
        );
        Witness::new(delivery.last_event().time, summary).with(operations)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Completion;
    use crate::script::script;

    fn summary(finding: Finding) -> String {
        finding.witness().expect("a violation").summary.clone()
    }

    #[test]
    fn a_lost_message_is_named_with_its_acknowledgement() {
        let mut history = History::new();
        for value in [7, 8] {
            let send = history.invoke(1, 0, "enqueue", "orders", value);
            history.complete(send, 1_500_000_000, Completion::ok().node("broker-2"));
        }
        assert_eq!(
            summary(no_loss(&history, true)),
            "Message 7 on \"orders\" was acknowledged at 1.5000 s by broker-2, and never delivered. \
             The same happened to 1 more."
        );
        assert_eq!(no_loss(&history, false).name(), "unknown");
    }

    /// Sends that all succeed, each answered by the node given, and of which nothing arrives.
    fn sent(nodes: impl IntoIterator<Item = Option<&'static str>>) -> History {
        let mut history = History::new();
        for (value, node) in nodes.into_iter().enumerate() {
            let send = history.invoke(1, 0, "enqueue", (), value);
            let completion = node.map_or(Completion::sent(), |it| Completion::ok().node(it));
            history.complete(send, 2_000_000_000, completion);
        }
        history
    }

    fn clause(finding: &Finding) -> &str {
        finding.witness().unwrap().harm.as_deref().unwrap()
    }

    #[test]
    fn the_harm_counts_every_lost_message_and_is_true_of_each() {
        let answered = Some("broker-1");
        for (history, expected) in [
            (sent([answered]), "1 acknowledged message was lost"),
            (
                sent([answered; 1200]),
                "1,200 acknowledged messages were lost",
            ),
            (
                sent([None]),
                "1 message that had been reported as sent was lost",
            ),
            (
                sent([None, answered]),
                "2 messages that had been acknowledged or reported as sent were lost",
            ),
            (
                script("0 does enqueue 1"),
                "1 acknowledged message was lost",
            ),
        ] {
            assert_eq!(clause(&no_loss(&history, true)), expected);
            assert_eq!(harm(&history, true).lost, Some(history.operations().len()));
            assert_eq!(harm(&history, false).lost, None);
        }
    }

    #[test]
    fn a_send_that_no_server_answered_is_not_called_acknowledged() {
        let history = sent([None]);
        assert_eq!(
            summary(no_loss(&history, true)),
            "Message 0 was reported as sent at 2.0000 s, and never delivered."
        );
        assert!(!format!("{:?}", no_loss(&history, false)).contains("acknowledged"));
    }

    #[test]
    fn every_delivery_after_the_first_is_counted() {
        let history =
            script("0 does enqueue 1; 1 does dequeue 1; 1 does dequeue 1; 1 does drain [1]");
        assert_eq!(harm(&history, false), Harm::new(Some(0), 2));
        assert_eq!(
            clause(&no_duplicates(&history)),
            "2 duplicate messages were delivered"
        );
    }

    #[test]
    fn only_acknowledged_messages_must_arrive_and_on_their_own_queue() {
        let fine = "0 does enqueue 1; 0 invoke enqueue 2; 0 info enqueue 2; 1 invoke enqueue 3; 2 does drain [1]";
        assert_eq!(no_loss(&script(fine), true), Finding::Held);
        assert!(no_loss(&script("0 does enqueue 1 10; 1 does dequeue 1 11"), true).is_violated());
        assert!(
            no_loss(
                &script("0 does enqueue 1; 0 does enqueue 1; 1 does dequeue 1"),
                true
            )
            .is_violated()
        );
    }

    #[test]
    fn a_drain_that_timed_out_can_still_show_a_phantom() {
        assert!(no_phantom(&script("1 invoke drain; 1 info drain [9]")).is_violated());
    }

    #[test]
    fn a_missing_message_is_lost_only_if_its_queue_was_drained() {
        for (ending, expected) in [
            ("1 does drain []", "violated"),
            ("1 does dequeue", "violated"),
            ("1 invoke drain; 1 fail drain; 1 does drain []", "violated"),
            (
                "1 invoke drain; 1 info drain [5]; 2 does drain []",
                "violated",
            ),
            ("1 invoke drain; 1 info drain [1]", "held"),
            ("1 does drain [1]; 0 does enqueue 2", "unknown"),
            ("0 does enqueue 2", "unknown"),
            ("1 invoke drain", "unknown"),
            ("1 invoke drain; 1 fail drain", "unknown"),
            ("1 invoke drain; 1 info drain [5]", "unknown"),
            ("1 invoke drain; 1 info drain; 2 does drain []", "unknown"),
            ("1 does drain [] 8", "unknown"),
            ("1 does dequeue null", "violated"),
            ("1 does dequeue 1; 0 does enqueue 2", "unknown"),
            ("0 does enqueue 2 8; 1 does dequeue 2 8", "unknown"),
            ("1 invoke drain null 8; 2 does drain []", "violated"),
        ] {
            let history = script(&format!("0 does enqueue 1; {ending}"));
            assert_eq!(no_loss_by_drains(&history).name(), expected, "{ending}");
        }
    }

    #[test]
    fn phantoms_are_unsent_failed_or_early() {
        for (text, cause) in [
            ("1 does dequeue 1", "nobody sent it"),
            (
                "0 invoke enqueue 1; 0 fail enqueue 1; 1 does dequeue 1",
                "the send failed",
            ),
            ("1 does dequeue 1; 0 does enqueue 1", "not been sent yet"),
        ] {
            assert!(summary(no_phantom(&script(text))).contains(cause), "{text}");
        }
        assert_eq!(
            no_phantom(&script(
                "0 invoke enqueue 1; 1 does dequeue 1; 1 does dequeue"
            )),
            Finding::Held
        );
    }

    #[test]
    fn a_second_delivery_is_a_duplicate() {
        let once = "0 does enqueue 1; 1 does dequeue 1";
        assert_eq!(no_duplicates(&script(once)), Finding::Held);
        let twice = no_duplicates(&script(&format!("{once}; 2 does dequeue 1")));
        assert_eq!(twice.witness().unwrap().operations.len(), 3);
    }

    #[test]
    fn order_binds_first_deliveries_of_one_producers_acknowledged_messages() {
        let swapped = "5 does dequeue 2; 5 does dequeue 1";
        assert!(
            in_order(&script(&format!(
                "0 does enqueue 1; 0 does enqueue 2; {swapped}"
            )))
            .is_violated()
        );
        for sends in [
            "0 does enqueue 1; 1 does enqueue 2",
            "0 invoke enqueue 1; 0 info enqueue 1; 0 does enqueue 2",
            "0 does enqueue 1; 0 does enqueue 2; 5 does dequeue 1",
        ] {
            assert_eq!(
                in_order(&script(&format!("{sends}; {swapped}"))),
                Finding::Held,
                "{sends}"
            );
        }
    }
}
