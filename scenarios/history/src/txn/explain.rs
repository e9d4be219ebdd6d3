//! Puts an anomaly into sentences.

use super::anomaly::Anomaly;
use super::consistency::{Consistency, Order};
use super::graph::{Basis, Link};
use super::micro::Tail;
use super::picture::{Dependency, Relation};
use super::table::{StepId, Table};
use crate::finding::Moment;
use crate::{Value, Witness, counted};

/// How many links of a cycle get a sentence.
const MOST_SENTENCES: usize = 8;

/// A witness that names the anomaly and the model, and goes on with `sentences`.
fn witness(
    time: u64,
    model: Consistency,
    anomaly: Anomaly,
    order: Order,
    sentences: &str,
) -> Witness {
    let (name, meaning) = anomaly.words();
    let (suffix, proviso) = match order {
        Order::None => ("", ""),
        Order::Process => ("-process", ", given each client's own order"),
        Order::Realtime => ("-realtime", ", given the order in real time"),
    };
    let summary = format!(
        "The history has {name}{suffix}, which {model} forbids: {meaning}{proviso}. {sentences}"
    );
    let mut witness = Witness::new(time, summary);
    witness.anomalies.push(format!("{name}{suffix}"));
    witness
}

/// For an anomaly in the first of `steps`, a read, whose sentence `clause` ends.
pub(super) fn read(
    table: &Table,
    model: Consistency,
    anomaly: Anomaly,
    steps: &[StepId],
    clause: &str,
) -> Witness {
    let event = table.operation(steps[0]).last_event();
    let (key, value) = (table.key_name(steps[0]), Tail(table.steps[steps[0]].value));
    let sentence = format!(
        "At {}, key {key} was read as {value}, {clause}.",
        Moment::of(event)
    );
    witness(event.time, model, anomaly, Order::None, &sentence)
        .with(steps.iter().map(|it| table.operation(*it)))
}

pub(super) fn cycle(
    table: &Table,
    model: Consistency,
    anomaly: Anomaly,
    order: Order,
    links: &[Link],
) -> Witness {
    let mut links = links.to_vec();
    let earliest = (0..links.len()).min_by_key(|it| links[*it].from);
    links.rotate_left(earliest.unwrap_or(0));
    let mut sentences = String::new();
    for (place, link) in links.iter().enumerate().take(MOST_SENTENCES) {
        let [this, next] = [place, (place + 1) % links.len()].map(|it| format!("T{}", it + 1));
        let reason = reason(table, model, *link, &this, &next);
        sentences += &format!("{this} must come before {next}, because {reason}. ");
    }
    if links.len() > MOST_SENTENCES {
        let more = counted((links.len() - MOST_SENTENCES) as u64, "more step");
        sentences += &format!("After {more}, the cycle is back at T1. ");
    }
    sentences += "So T1 would have to come before itself.";
    let operation = |link: &Link| table.transactions[link.from].operation;
    let time = links.iter().map(|it| operation(it).last_event().time).max();
    // A transaction outside the cycle may be what shows the order of two versions.
    let bystanders = links.iter().flat_map(|link| match link.basis {
        Basis::Listed(read) => vec![read],
        Basis::Timed(earlier, later) => vec![earlier, later],
        Basis::Evident | Basis::ReadFirst(_) => Vec::new(),
    });
    let mut witness = witness(time.unwrap_or(0), model, anomaly, order, &sentences)
        .with(links.iter().map(operation))
        .with(bystanders.map(|it| table.operation(it)));
    witness.cycle.extend(links.iter().map(|link| {
        Dependency {
            index: operation(link).start(),
            relation: link.relation,
            key: link
                .steps
                .map_or(Value::Nil, |it| table.key_name(it.0).clone()),
        }
    }));
    witness
}

/// Why the transaction called `this` comes before the one called `next`.
fn reason(table: &Table, model: Consistency, link: Link, this: &str, next: &str) -> String {
    let Some(steps) = link.steps else {
        return match link.relation {
            Relation::Process => format!("one client finished {this} before it began {next}"),
            _ => format!("{this} finished before {next} began"),
        };
    };
    let key = table.key_name(steps.0);
    let [first, second] = [steps.0, steps.1].map(|it| Tail(table.steps[it].value));
    match (link.relation, table.has_lists) {
        (Relation::Wr, true) => {
            format!(
                "{this} appended {first} to key {key}, and {next} saw that when it read {second}"
            )
        }
        (Relation::Wr, false) => format!("{this} wrote {first} to key {key}, and {next} read it"),
        (Relation::Rw, true) => {
            format!("{this} read key {key} as {first}, without the {second} that {next} appended")
        }
        (Relation::Rw, false) => format!(
            "{this} read key {key} as {first}, and missed the later {second} that {next} wrote{}",
            proof(table, model, link.basis, steps, next)
        ),
        (_, true) => format!(
            "{this} appended {first} to key {key} before {next} appended {second}{}",
            proof(table, model, link.basis, steps, next)
        ),
        (_, false) => format!(
            "{this} wrote {first} to key {key} before {next} wrote {second}{}",
            proof(table, model, link.basis, steps, next)
        ),
    }
}

/// How it is known that the second of `steps`, a write by `next`, is the later. It is in brackets.
fn proof(
    table: &Table,
    model: Consistency,
    basis: Basis,
    steps: (StepId, StepId),
    next: &str,
) -> String {
    let [first, second] = [steps.0, steps.1].map(|it| table.steps[it].value);
    let deed = |step: StepId| {
        if table.steps[step].is_write {
            "write"
        } else {
            "read"
        }
    };
    match basis {
        Basis::Evident => String::new(),
        Basis::Listed(read) if table.elements(read).contains(second) => {
            " (a read has them in that order)".to_owned()
        }
        Basis::Listed(_) => format!(" (a read has {first} and not yet {second})"),
        Basis::ReadFirst(_) => format!(" ({next} had read {first} first)"),
        Basis::Timed(earlier, later) => {
            let (earlier, later) = (deed(earlier), deed(later));
            match model.order() {
                Order::Process => format!(
                    " (one client finished a {earlier} of {first} before it began a {later} of {second})"
                ),
                _ => {
                    format!(" (a {earlier} of {first} finished before a {later} of {second} began)")
                }
            }
        }
    }
}
