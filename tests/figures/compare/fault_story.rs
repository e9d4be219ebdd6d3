//! The paragraphs of the story in which a fault starts or ends.

use std::collections::BTreeSet;

use super::cut_off;
use super::story::compare_share;
use crate::audit::Audit;
use crate::availability::{Condition, share};
use crate::cluster::Place;
use crate::expected::Expected;
use crate::failover::terms;
use crate::history::{Fault, History, NEVER, Nanos, PRECISION, SECOND, coincide};
use crate::outputs::Shown;
use crate::wording::{find, is_time, items, lists};

/// For each kind of fault, how it is said to start. The first `{}` is whom it hit.
const STARTS: [(&str, &str); 21] = [
    ("partition", "{} was cut off from {}"),
    ("partition", "{} were cut off from {}"),
    ("partition", "messages from {} stopped reaching {}"),
    ("latency", "the links of {} to {}"),
    ("packet-loss", "the links of {} to {}"),
    ("connection-reset", "the connections of {} to {}"),
    ("crash", "{} crashed{}"),
    ("stop", "{} was shut down{}"),
    ("stop", "{} were shut down{}"),
    ("pause", "{} was paused{}"),
    ("pause", "{} were paused{}"),
    ("power-loss", "{} lost power{}"),
    ("slow-disk", "each disk operation on {} slowed by {}"),
    ("disk-full", "{} ran out of disk space{}"),
    ("disk-error", "disk operations on {} began to fail{}"),
    ("disk-wipe", "{} lost power and everything on disk{}"),
    ("bit-rot", "a stored bit flipped on {}"),
    ("file-truncate", "a synced file lost its tail on {}"),
    ("foreign-disk", "{} restarted with another cluster's disk{}"),
    ("descriptor-limit", "idle clients crowded {}, with {}"),
    ("clock-skew", "the time on {} jumped by {}"),
];

/// Whether `sentence` is `pattern`, with the targets of `fault` as its first `{}`.
fn says(sentence: &str, pattern: &str, fault: &Fault) -> bool {
    let (before, after) = pattern.split_once("{}").unwrap();
    let after = after.trim_end_matches("{}");
    find(&format!("{before}{{}}{after}"), sentence).is_some_and(|[who]| lists(who, &fault.near))
}

fn tells_start(sentence: &str, fault: &Fault) -> bool {
    (STARTS.iter()).any(|(kind, pattern)| *kind == fault.kind && says(sentence, pattern, fault))
}

fn tells_end(sentence: &str, fault: &Fault) -> bool {
    let name = fault.kind.replace('-', " ");
    let plain = match fault.kind.as_str() {
        "partition" => "the partition of {} healed",
        "pause" => "{} resumed",
        "foreign-disk" => "{} restarted with the right disk",
        "crash" | "stop" | "power-loss" | "disk-wipe" => "{} started again",
        _ => &format!("the {name} on {{}} ended"),
    };
    says(sentence, plain, fault) || says(sentence, &format!("the {name} of {{}} ended"), fault)
}

/// The story tells faults of one kind as one if they start or end within 50 ms. These are all the
/// faults that it could mean at `time`.
fn groups(
    history: &History,
    time: Nanos,
    moment: fn(&Fault) -> Nanos,
) -> impl Iterator<Item = Fault> {
    let soon = time - PRECISION..time + SECOND / 20 + PRECISION;
    let mut near: Vec<_> = (history
        .faults
        .iter()
        .filter(|it| soon.contains(&moment(it))))
    .collect();
    near.sort_by_key(|it| moment(it));
    let mut groups: Vec<Fault> = Vec::new();
    for fault in near {
        let alike = groups.iter().filter(|it| it.kind == fault.kind);
        groups.extend(alike.map(|it| joined(it, fault)).collect::<Vec<_>>());
        if coincide(moment(fault), time) {
            groups.push(fault.clone());
        }
    }
    groups.into_iter()
}

fn joined(one: &Fault, other: &Fault) -> Fault {
    let union = |one: &[String], other: &[String]| {
        Vec::from_iter(BTreeSet::from_iter(one.iter().chain(other).cloned()))
    };
    Fault {
        start: one.start.min(other.start),
        end: one.end.max(other.end),
        near: union(&one.near, &other.near),
        far: union(&one.far, &other.far),
        ..one.clone()
    }
}

/// Compares a paragraph, and leaves in `sentences` those that it has no pattern for.
pub(super) fn claim(
    time: Nanos,
    sentences: &mut Vec<&str>,
    shown: &Shown,
    expected: &Expected,
    audit: &mut Audit,
) {
    let first = sentences.remove(0);
    if let Some([client]) = find("client {} was paused while it held the lock", first) {
        let [until] = find("It stood still until {}", sentences.remove(0)).unwrap();
        let is_true = expected.history.calls.iter().any(|it| {
            it.f == "pause"
                && it.client.to_string() == client
                && coincide(it.start, time)
                && (is_time(until, it.end) || (until, it.end) == ("the end", NEVER))
        });
        return audit.claim("story paused holder", is_true, first);
    }
    let mut readings = Vec::new();
    let history = &expected.history;
    for fault in groups(history, time, |it| it.start).filter(|it| tells_start(first, it)) {
        let (mut rest, mut reading) = (sentences.clone(), Audit::default());
        reading.claim("story fault start", true, first);
        rest.retain(|it| {
            !(hit_leaders(it, &fault, shown, &mut reading)
                || cut_off::claim(it, &fault, history, &mut reading))
        });
        readings.push((rest, reading));
    }
    for fault in groups(history, time, |it| it.end).filter(|it| tells_end(first, it)) {
        let (mut rest, mut reading) = (sentences.clone(), Audit::default());
        reading.claim("story fault end", true, first);
        service_during(&fault, &mut rest, expected, &mut reading);
        readings.push((rest, reading));
    }
    // Two faults of one kind can end on one host at one moment, and the sentence fits both.
    match readings
        .into_iter()
        .min_by_key(|(_, it)| it.mismatches.len())
    {
        Some((rest, reading)) => {
            *sentences = rest;
            audit.absorb(first, reading);
        }
        None => audit.mismatch(format!(
            "the history has no such fault at {time} ns: {first}"
        )),
    }
}

fn hit_leaders(sentence: &str, fault: &Fault, shown: &Shown, audit: &mut Audit) -> bool {
    let Some([_, leaders]) = find("That hit the leader{} {}", sentence) else {
        return false;
    };
    let terms = terms(&shown.report);
    let was_hit = |name| {
        let mut terms = terms.iter().filter(|it| it.leader == name);
        terms.any(|it| it.start <= fault.start && fault.start - PRECISION <= it.end)
            && Place::named(name).is_hit_by(fault)
    };
    audit.claim("story leaders hit", items(leaders).all(was_hit), sentence);
    true
}

/// The shares for `fault` alone. The story may not keep quiet about one.
fn service_during(
    fault: &Fault,
    sentences: &mut Vec<&str>,
    expected: &Expected,
    audit: &mut Audit,
) {
    let operations = &expected.history.operations;
    let share = |condition| share(condition, operations, &[fault], &expected.settings);
    let during = share(Condition::DuringFaults);
    let (mut is_told, mut afterwards) = (false, "0");
    let sides = "clients on the minority side had {}, and those on the majority side {}";
    sentences.retain(|sentence| {
        if let Some([minority, majority]) = find(sides, sentence) {
            compare_share(
                "story minority",
                minority,
                share(Condition::Minority),
                audit,
            );
            compare_share(
                "story majority",
                majority,
                share(Condition::Majority),
                audit,
            );
            is_told = true;
        } else if let Some([all]) = find("Meanwhile clients had {}", sentence) {
            compare_share("story meanwhile", all, during, audit);
            is_told = true;
        } else if let Some([late]) = find("Another {} got through only afterwards", sentence) {
            afterwards = late;
        } else {
            return true;
        }
        false
    });
    audit.count("story afterwards", afterwards, during.served_afterwards);
    if !is_told && during.scheduled > 0 {
        audit.mismatch(format!("the story leaves out {during:?}"));
    }
}
