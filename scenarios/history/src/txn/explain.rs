//! Puts an anomaly into sentences.

use super::analysis::Analysis;
use super::anomaly::Anomaly;
use super::consistency::{Consistency, Order};
use super::graph::{Basis, Link};
use super::micro::Tail;
use super::picture::{Dependency, Relation};
use super::table::{StepId, Table, TransactionId};
use crate::finding::Moment;
use crate::{Operation, Value, Witness, counted};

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

/// Explains the picture that [`drawn`] made of `links`.
pub(super) fn cycle(analysis: &Analysis, mut witness: Witness, links: &[Link]) -> Witness {
    let table = analysis.table;
    let name = |id: TransactionId| witness.name(table.transactions[id].operation.start());
    let text = sentences(table, analysis.model, links, |id| {
        name(id).unwrap_or_default()
    });
    witness.summary += &text;
    witness
}

/// The same cycle, beginning with its earliest transaction.
fn rotated(links: &[Link]) -> impl Iterator<Item = &Link> {
    let earliest = (0..links.len()).min_by_key(|it| links[*it].from);
    let (before, after) = links.split_at(earliest.unwrap_or(0));
    after.iter().chain(before)
}

/// The links of a cycle that [`sentences`] mentions.
pub(super) fn told(links: &[Link]) -> impl Iterator<Item = &Link> {
    rotated(links).take(MOST_SENTENCES + 1)
}

/// The transactions of `links`, and those outside that show the order of two versions.
pub(super) fn evidence<'a, 'b>(
    table: &Table<'a>,
    links: impl Iterator<Item = &'b Link>,
) -> impl Iterator<Item = Operation<'a>> {
    links.flat_map(|link| {
        let steps = match link.basis {
            Basis::Listed(read) => vec![read],
            Basis::Timed(earlier, later) | Basis::Assumed(earlier, later) => vec![earlier, later],
            Basis::Evident | Basis::ReadFirst(_) => Vec::new(),
        };
        let bystanders = steps.into_iter().map(|it| table.operation(it));
        bystanders.chain([table.transactions[link.from].operation])
    })
}

/// A witness with the picture of a cycle, whose summary has yet to explain it.
pub(super) fn drawn(
    analysis: &Analysis,
    anomaly: Anomaly,
    order: Order,
    links: &[Link],
) -> Witness {
    let (table, model) = (analysis.table, analysis.model);
    let operation = |id: TransactionId| table.transactions[id].operation;
    let times = links.iter().map(|it| operation(it.from).last_event().time);
    let mut witness = witness(times.max().unwrap_or(0), model, anomaly, order, "")
        .with(evidence(table, links.iter()));
    witness.cycle.extend(rotated(links).map(|link| {
        Dependency {
            index: operation(link.from).start(),
            relation: link.relation,
            key: link
                .steps
                .map_or(Value::Nil, |it| table.key_name(it.0).clone()),
            assumes: (link.assumes(table)).map(|it| [it.0, it.1].map(|id| operation(id).start())),
        }
    }));
    witness
}

/// Why each transaction of a cycle must come before the next.
pub(super) fn sentences(
    table: &Table,
    model: Consistency,
    links: &[Link],
    name: impl Fn(TransactionId) -> String,
) -> String {
    let (shown, mut text) = (Vec::from_iter(told(links)), String::new());
    for (place, link) in shown.iter().enumerate().take(MOST_SENTENCES) {
        let [this, next] = [link, &shown[(place + 1) % shown.len()]].map(|it| name(it.from));
        let mut reason = reason(table, model, **link, &this, &next);
        if let Some((first, second)) = link.assumes(table) {
            reason += &format!(
                " (in this case, {} wrote before {})",
                name(first),
                name(second)
            );
        }
        text += &format!("{this} must come before {next}, because {reason}. ");
    }
    let first = name(shown[0].from);
    if links.len() > MOST_SENTENCES {
        let more = counted((links.len() - MOST_SENTENCES) as u64, "more step");
        text += &format!("After {more}, the cycle is back at {first}. ");
    }
    text + &format!("So {first} would have to come before itself.")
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
        Basis::Evident | Basis::Assumed(..) => String::new(),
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
