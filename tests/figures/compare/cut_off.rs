//! The story's "While cut off, broker-3 acknowledged 122 more messages, the last at 16.9 s".

use std::collections::{BTreeMap, BTreeSet};

use crate::audit::Audit;
use crate::cluster::Place;
use crate::figure::Figure;
use crate::history::{Fault, History, Type};
use crate::wording::{find, items};

/// Compares `sentence`, if it is such a one, with what its processes answered during `fault`.
pub(super) fn claim(sentence: &str, fault: &Fault, history: &History, audit: &mut Audit) -> bool {
    let Some([clause, last]) = find("While cut off, {}, the last at {}", sentence) else {
        return false;
    };
    let verbs = [" acknowledged ", " answered ", " delivered "];
    let first_verb = verbs.iter().filter_map(|it| clause.find(it)).min();
    let (nodes, deeds) = clause.split_at(first_verb.unwrap());
    let nodes: Vec<_> = items(nodes).collect();
    let kind = "story while cut off";
    let are_hit = nodes.iter().all(|it| Place::named(it).is_hit_by(fault));
    audit.claim(kind, fault.kind == "partition" && are_hit, sentence);

    // The answer to a call that began before the cut may have been on its way already.
    let answered = history.calls.iter().filter(|it| {
        it.outcome == Type::Ok
            && it.node.as_deref().is_some_and(|it| nodes.contains(&it))
            && fault.in_force(it.start)
            && fault.in_force(it.end)
    });
    let mut done = BTreeMap::<_, usize>::new();
    let mut sent = BTreeSet::new();
    for call in answered.clone() {
        let (deed, number) = match call.f.as_str() {
            // A topic records one send for each subscriber.
            "enqueue" | "send" => {
                let is_new = sent.insert(call.argument.to_string());
                ("acknowledged more message", usize::from(is_new))
            }
            "dequeue" => ("delivered message", 1),
            "poll" => ("delivered message", call.value.as_array().unwrap().len()),
            "write" | "cas" | "add" => ("acknowledged more write", 1),
            "read" | "local-read" => ("answered read", 1),
            _ => ("answered other request", 1),
        };
        *done.entry(deed).or_default() += number;
    }

    for deed in items(deeds.trim()) {
        let [verb, number, noun] = find("{} {} {}", deed).unwrap();
        let deed = format!("{verb} {}", noun.trim_end_matches('s'));
        audit.count(kind, number, done.remove(deed.as_str()).unwrap_or(0));
    }
    if done.values().any(|it| *it > 0) {
        audit.mismatch(format!("{sentence}: it leaves out {done:?}"));
    }
    let latest = answered.map(|it| it.end).max();
    audit.text(kind, last, &latest.map_or(Figure::Absent, Figure::Moment));
    true
}
