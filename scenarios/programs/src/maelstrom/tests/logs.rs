//! `kafka`.

use std::collections::BTreeMap;

use caplab_env::Env;
use serde_json::{Map, Value, json};

use super::{Toy, assert_passes, assert_violates, kind, run};

#[derive(Clone, Copy, PartialEq)]
enum Mistake {
    None,
    /// Each of these strikes one send in twenty.
    Drops,
    StoresTwice,
    StoresAndRefuses,
    ReusesAnOffset,
    /// The second host never gives out the last record of a log.
    Lags,
    /// Each host hands out offsets from a range of its own.
    Ranges,
    OffsetsFall,
    PollsFromTheStart,
}

/// Offsets begin at `first` and rise by `step`. A poll gives `most` records of each log.
fn logs(first: i64, step: i64, most: usize, mistake: Mistake) -> impl Toy {
    let mut logs = BTreeMap::<String, BTreeMap<i64, Value>>::new();
    let (mut next, mut committed) = (first, Map::new());
    move |env: &Env, host, request: &Value| match kind(request) {
        "send" => {
            let log = logs
                .entry(request["key"].as_str().unwrap().into())
                .or_default();
            let (strikes, mut offset) = (env.random_below(20) == 0, next);
            next += 2 * step;
            match mistake {
                Mistake::Drops if strikes => return json!({"offset": offset}),
                Mistake::StoresTwice if strikes => {
                    drop(log.insert(offset + step, request["msg"].clone()))
                }
                Mistake::ReusesAnOffset if strikes => {
                    offset = *log.keys().last().unwrap_or(&offset)
                }
                Mistake::Ranges => offset += 10_000 * host as i64,
                Mistake::OffsetsFall => offset = 10_000 - offset,
                _ => {}
            }
            log.insert(offset, request["msg"].clone());
            match mistake == Mistake::StoresAndRefuses && strikes {
                true => json!({"code": 11}),
                false => json!({"offset": offset}),
            }
        }
        "poll" => {
            let poll = |(key, from): (&String, &Value)| {
                let from = from
                    .as_i64()
                    .filter(|_| mistake != Mistake::PollsFromTheStart);
                let records = logs.get(key).map(|log| {
                    let mut records = log.range(from.unwrap_or(0)..);
                    if mistake == Mistake::Lags && host == 2 {
                        records.next_back();
                    }
                    Vec::from_iter(records.take(most))
                });
                (key.clone(), json!(records))
            };
            json!({"msgs": Map::from_iter(request["offsets"].as_object().unwrap().iter().map(poll))})
        }
        "commit_offsets" => {
            committed.extend(request["offsets"].as_object().unwrap().clone());
            json!({})
        }
        _ => json!({"offsets": (!committed.is_empty()).then_some(&committed)}),
    }
}

#[test]
fn offsets_may_be_sparse_and_begin_anywhere_and_polls_may_be_short() {
    for (first, step, most) in [(0, 1, 100), (1, 1, 1), (1_000, 7, 3)] {
        let workload = "kafka\navailability = 'total'\nmax_writes_per_key = 80";
        assert_passes(workload, move || logs(first, step, most, Mistake::None));
    }
}

#[test]
fn a_poll_that_gets_records_is_followed_by_their_commit() {
    let run = run("kafka\nclients = 1", || logs(0, 1, 100, Mistake::None));
    let load = (run.history().operations()).filter(|it| it.invocation.time < 9_000_000_000);
    let full =
        |it: &caplab_history::Operation| it.f() == "poll" && it.value().as_list() != Some(&[]);
    let commits = load.clone().filter(|it| it.f() == "commit_offsets").count();
    assert!(
        commits > 10 && commits == load.filter(full).count(),
        "{commits}"
    );
    assert!(run.result().measures["messages_per_op"]["all"].as_f64() > Some(5.0));
}

#[test]
fn each_anomaly_has_its_check() {
    for (mistake, check, words) in [
        (Mistake::Drops, "no-loss", "no poll ever had it"),
        (
            Mistake::Lags,
            "no-loss",
            "missing from the final polls of n1.",
        ),
        (Mistake::StoresTwice, "no-duplicates", "twice, at offsets"),
        (Mistake::StoresAndRefuses, "no-phantom", "the send failed"),
        (Mistake::ReusesAnOffset, "unique-offsets", "held both"),
        (Mistake::Ranges, "in-order", "It skipped record"),
        (Mistake::OffsetsFall, "in-order", "gave them the offsets"),
        (Mistake::PollsFromTheStart, "in-order", "began at offset"),
    ] {
        assert_violates(
            &run("kafka", move || logs(0, 1, 100, mistake)),
            check,
            words,
        );
    }
}
