//! Shows that the comparison can fail: changes what a run showed, one thing at a time, and expects
//! a mismatch each time.

use serde_json::Value;

use crate::expected::Expected;
use crate::outputs::Shown;
use crate::wording::numbers;
use crate::{compare, run};

/// `text` once for each of its numbers, with that one's last digit changed.
fn with_a_wrong_number(text: &str) -> Vec<String> {
    let doctor = |number: &str| {
        let last = number.as_ptr().addr() - text.as_ptr().addr() + number.len() - 1;
        // A smaller change could name another message of the same transaction, and be true.
        let digit = (text.as_bytes()[last] - b'0' + 5) % 10;
        format!("{}{digit}{}", &text[..last], &text[last + 1..])
    };
    numbers(text).map(doctor).collect()
}

/// The JSON pointers to the numbers in `value`, which is at `pointer`.
fn pointers(pointer: String, value: &Value) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Number(_) => return vec![pointer],
        Value::Object(it) => it.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(it) => {
            (it.iter().enumerate().map(|(key, it)| (key.to_string(), it))).collect()
        }
        _ => Vec::new(),
    };
    (children
        .into_iter()
        .flat_map(|(key, it)| pointers(format!("{pointer}/{key}"), it)))
    .collect()
}

struct Trial {
    shown: Shown,
    expected: Expected,
}

impl Trial {
    /// A short run with a partition, a failover, and messages both lost and duplicated.
    fn new() -> Self {
        let (shown, expected) = run("async-replication-loss --set workload.rate=10");
        assert_eq!(compare::all(&shown, &expected).mismatches, [""; 0]);
        Self { shown, expected }
    }

    fn notices(&self, what: &str, doctor: impl FnOnce(&mut Shown)) {
        let mut shown = self.shown.clone();
        doctor(&mut shown);
        let audit = compare::all(&shown, &self.expected);
        assert!(!audit.mismatches.is_empty(), "unnoticed: {what}");
    }

    /// Doctors each number of the text that `field` picks, and returns how many there were.
    fn notices_each_number(&self, field: impl Fn(&mut Shown) -> &mut String) -> usize {
        let texts = with_a_wrong_number(field(&mut self.shown.clone()));
        for text in &texts {
            self.notices(text, |it| field(it).clone_from(text));
        }
        texts.len()
    }
}

#[test]
fn a_wrong_number_in_the_report_is_noticed() {
    let trial = Trial::new();
    let report = &trial.shown.report;
    let tiles = (0..report.tiles.len())
        .map(|tile| trial.notices_each_number(|it| &mut it.report.tiles[tile].1));
    assert!(tiles.sum::<usize>() >= 12);
    let paragraphs = (0..report.story.len())
        .map(|paragraph| trial.notices_each_number(|it| &mut it.report.story[paragraph].text));
    assert!(paragraphs.sum::<usize>() >= 30);
    assert!(trial.notices_each_number(|it| &mut it.report.headline) >= 2);
    for part in 0..6 {
        trial.notices("a bar", |it| {
            it.report.load.sides[0].bars[1][part] = 77.into()
        });
    }
}

#[test]
fn a_wrong_number_in_the_terminal_is_noticed() {
    let trial = Trial::new();
    let marks = [
        "Operations",
        "Availability",
        "Latency",
        "Failover",
        "Deliveries",
        "Throughput",
        "PASS",
        " lost",
        "partition of",
        "never delivered",
        "and again",
    ];
    for mark in marks {
        let line = trial.shown.terminal.lines().find(|it| it.contains(mark));
        let texts = with_a_wrong_number(line.unwrap());
        assert!(!texts.is_empty(), "{mark}");
        for text in texts {
            trial.notices(&text, |it| {
                it.terminal = it.terminal.replacen(line.unwrap(), &text, 1)
            });
        }
    }
}

#[test]
fn a_wrong_number_in_the_json_is_noticed() {
    let trial = Trial::new();
    let fields = "ops availability latency_ms failovers_ms faults deliveries throughput";
    for field in fields.split(' ') {
        let pointers = pointers(format!("/{field}"), &trial.shown.result[field]);
        assert!(!pointers.is_empty(), "{field}");
        for pointer in pointers {
            trial.notices(&pointer, |it| {
                let number = it.result.pointer_mut(&pointer).unwrap();
                *number = match number.as_u64() {
                    Some(count) => (count + 1).into(),
                    None => (number.as_f64().unwrap() * 1.03).into(),
                };
            });
        }
    }
}

#[test]
fn an_acknowledgement_by_the_wrong_process_is_noticed() {
    let mut trial = Trial::new();
    let wrong = |text: &mut String| *text = text.replace(" s by broker-", " s by coordinator-");
    trial.notices("the terminal", |it| wrong(&mut it.terminal));
    trial.notices("the story", |it| {
        it.report
            .story
            .iter_mut()
            .for_each(|it| wrong(&mut it.text))
    });

    // A history that credits the cut-off master with a send from the other side.
    let history = &mut trial.expected.history;
    let cut = history.faults[0].clone();
    let master = cut.near[0].replace("host", "broker");
    let mut calls = history.calls.iter_mut().filter(|it| it.request.is_some());
    let elsewhere = calls
        .find(|it| cut.in_force(it.start) && it.node.as_ref().is_some_and(|node| *node != master));
    elsewhere.unwrap().node = Some(master);
    let mismatches = compare::all(&trial.shown, &trial.expected).mismatches;
    assert!(mismatches.iter().any(|it| it.starts_with("history node")));
}

#[test]
fn a_figure_that_is_new_or_missing_is_noticed() {
    let trial = Trial::new();
    trial.notices("a new sentence", |it| {
        it.report.story[0].text += " Clients got 12 served."
    });
    trial.notices("a new tile", |it| {
        it.report.tiles.push(("Retries".into(), "3".into()))
    });
    trial.notices("a new field", |it| it.result["ops"]["retried"] = 3.into());
    trial.notices("a missing tile", |it| drop(it.report.tiles.pop()));
    trial.notices("a missing field", |it| {
        it.result["availability"]["minority"] = Value::Null
    });
}
