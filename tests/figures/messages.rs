//! What became of the messages, records and elements that clients sent.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::history::{Call, History, Nanos, Type};

/// A key, and a number that was sent to it.
type Message<'a> = (&'a str, u64);

fn message<'a>(call: &'a Call, number: &Value) -> Option<Message<'a>> {
    Some((&call.key, number.as_u64()?))
}

/// What a read or a poll gave. A record of a stream is its offset and its number.
fn entries(call: &Call) -> impl Iterator<Item = Message<'_>> {
    let entries = call.value.as_array().into_iter().flatten();
    entries.filter_map(|it| message(call, it.get(1).unwrap_or(it)))
}

/// How often each message arrived, or is in the last read of its key.
fn arrivals<'a>(history: &'a History, workload: &str) -> BTreeMap<Message<'a>, usize> {
    let mut found = Vec::new();
    if matches!(workload, "set" | "stream") {
        let last_reads: BTreeMap<_, _> = history.ok("read").map(|it| (&it.key, it)).collect();
        found.extend(last_reads.into_values().flat_map(entries));
    } else {
        found.extend((history.ok("dequeue")).filter_map(|it| message(it, &it.value)));
    }
    let mut arrivals = BTreeMap::new();
    for message in found {
        *arrivals.entry(message).or_default() += 1;
    }
    arrivals
}

pub(crate) struct Fates {
    /// Sent with success or polled, and not there at the end.
    pub(crate) lost: usize,
    /// The same, but a message counts once however many subscribers missed it.
    pub(crate) lost_once: usize,
    /// The acknowledged records that a stream kept, and its consumer group never saw.
    pub(crate) skipped: usize,
    /// The messages that arrived more than once.
    pub(crate) duplicated: usize,
    /// The arrivals after a message's first.
    pub(crate) extra_arrivals: usize,
}

pub(crate) fn fates(history: &History, workload: &str) -> Fates {
    let arrivals = arrivals(history, workload);
    // A consumer that never learnt whether its acknowledgement counted may have taken the message.
    let perhaps_taken: BTreeSet<_> = (history.calls.iter())
        .filter(|it| it.f == "dequeue" && it.outcome == Type::Info)
        .filter_map(|it| message(it, &it.value))
        .collect();
    let sends = ["enqueue", "send", "add"].map(|f| history.ok(f));
    let sent = (sends.into_iter().flatten()).filter_map(|it| message(it, &it.argument));
    let sent: BTreeSet<_> = sent.collect();
    let polled: BTreeSet<_> = match workload {
        "stream" => history.ok("poll").flat_map(entries).collect(),
        _ => sent.clone(),
    };
    let is_lost = |it: &&Message| !arrivals.contains_key(it) && !perhaps_taken.contains(it);
    Fates {
        lost: sent.union(&polled).filter(is_lost).count(),
        lost_once: BTreeSet::from_iter(sent.iter().filter(is_lost).map(|it| it.1)).len(),
        skipped: sent.difference(&polled).filter(|it| !is_lost(it)).count(),
        duplicated: arrivals.values().filter(|it| **it > 1).count(),
        extra_arrivals: arrivals.values().map(|it| it - 1).sum(),
    }
}

/// How many messages were sent and delivered by `end`. A topic records a send once for each
/// subscriber, but it is one message.
pub(crate) fn traffic(history: &History, end: Nanos) -> (usize, usize) {
    let until_end = |f| history.ok(f).filter(move |it| it.end <= end);
    let sent: BTreeSet<_> = until_end("enqueue")
        .map(|it| it.argument.as_u64())
        .collect();
    (sent.len(), until_end("dequeue").count())
}

/// How many acknowledged messages first reached a consumer after a later one of their producer had.
pub(crate) fn overtaken(history: &History) -> usize {
    let sends: BTreeMap<_, _> = (history.calls.iter().filter(|it| it.f == "enqueue"))
        .filter_map(|it| Some((message(it, &it.argument)?, it)))
        .collect();
    let mut deliveries: Vec<_> = history.ok("dequeue").collect();
    deliveries.sort_by_key(|it| it.end_index);
    let (mut arrived, mut latest_sends) = (BTreeSet::new(), BTreeMap::new());
    let mut overtaken = 0;
    for delivery in deliveries {
        let first = message(delivery, &delivery.value).filter(|it| arrived.insert(*it));
        if let Some(send) = first.and_then(|it| sends.get(&it)) {
            let latest = latest_sends
                .entry((&send.key, send.client, delivery.client))
                .or_default();
            *latest = send.index.max(*latest);
            overtaken += usize::from(send.outcome == Type::Ok && send.index < *latest);
        }
    }
    overtaken
}
