//! The checks: the stored totals against totals computed from the history alone.
//!
//! | `f` | Key | Value |
//! |---|---|---|
//! | `enqueue` | For a probe, its host | The event's number |
//! | `poll` | A partition | Its records, as far as the workers had counted |
//! | `poll` | `dead-letters` | Pairs of a record and a reason |
//! | `read` | A tally | Pairs of a member and its count |
//!
//! A record is its event's number. A client that gives up in mid-line leaves a torn one, which is
//! the pair of its key and its bytes, and must become a dead letter.
//!
//! The polls settle which unacknowledged events arrived, and in which order, so every count has
//! one right value. None of the workers' code is used to compute it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, UNIX_EPOCH},
};

use caplab_analytics::{Config, FIELDS, Keys};
use caplab_history::{Assurance, Check, Finding, Harm, History, Kind, Operation, Value, Witness};
use caplab_kv::Transaction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::sample::Sample;
use crate::agent::numbers::NumberSet;

pub(super) const DEAD_LETTERS: &str = "dead-letters";

type Tally = BTreeMap<String, i64>;

pub(super) fn window_of(when: i64, config: &Config) -> i64 {
    let length = config.window.as_secs() as i64;
    when / length * length
}

/// What the history says was sent, and what reached the workers.
struct Flow<'a> {
    history: &'a History,
    /// The sends' positions among its operations, by their events' rising numbers.
    sent: Vec<u32>,
    /// The numbers of the sends that may or may not have been taken.
    in_doubt: Vec<i64>,
    /// The host of each probe.
    probes: FxHashMap<i64, i64>,
    /// The first copy of each record.
    partitions: Vec<Vec<&'a Value>>,
    repeats: usize,
    arrived: NumberSet,
    dead_letters: BTreeSet<(&'a Value, &'a str)>,
}

/// The send at `position`, and its event's number.
fn numbered(history: &History, position: u32) -> (i64, Operation<'_>) {
    let send = history.operation(position);
    (send.argument().as_int().expect("others are left out"), send)
}

fn torn_bytes(record: &Value) -> Vec<u8> {
    let text = record.as_pair().and_then(|(_, line)| line.as_text());
    text.unwrap_or_default()
        .chars()
        .map(|it| it as u8)
        .collect()
}

impl<'a> Flow<'a> {
    fn read(history: &'a History) -> Self {
        let (mut sent, mut partitions, mut dead_letters) =
            (Vec::new(), Vec::new(), BTreeSet::new());
        let (mut arrived, mut torn, mut repeats) = (NumberSet::default(), FxHashSet::default(), 0);
        for (position, operation) in (0..).zip(history.operations()) {
            let items = operation.value().as_list().unwrap_or_default();
            match operation.f() {
                "enqueue" => sent.extend(operation.argument().as_int().map(|_| position)),
                "poll" if operation.key().as_text() == Some(DEAD_LETTERS) => {
                    let pairs = items.iter().filter_map(Value::as_pair);
                    dead_letters
                        .extend(pairs.filter_map(|(it, reason)| Some((it, reason.as_text()?))));
                }
                "poll" => {
                    let firsts = Vec::from_iter(items.iter().filter(|it| match it.as_int() {
                        Some(number) => arrived.insert(number as u64),
                        None => torn.insert(*it),
                    }));
                    repeats += items.len() - firsts.len();
                    partitions.push(firsts);
                }
                _ => {}
            }
        }
        sent.sort_unstable_by_key(|it| numbered(history, *it).0);
        let sends = sent.iter().map(|it| numbered(history, *it));
        let in_doubt = sends.clone().filter(|it| it.1.outcome() == Kind::Info);
        let probes = sends.filter_map(|it| Some((it.0, it.1.key().as_int()?)));
        Self {
            in_doubt: in_doubt.map(|it| it.0).collect(),
            probes: probes.collect(),
            history,
            sent,
            partitions,
            repeats,
            arrived,
            dead_letters,
        }
    }

    fn send(&self, number: i64) -> Option<Operation<'a>> {
        let place = (self.sent).binary_search_by_key(&number, |it| numbered(self.history, *it).0);
        Some(self.history.operation(self.sent[place.ok()?]))
    }

    /// Each record that reached the workers, once.
    fn records(&self) -> impl Iterator<Item = &'a Value> {
        self.partitions.iter().flatten().copied()
    }

    fn sample(&self, number: i64) -> Sample {
        Sample::new(number as u64, self.probes.get(&number).copied())
    }

    /// The event that `record` is, or why it is a dead letter.
    fn event(&self, record: &Value) -> Result<Sample, &'static str> {
        match record.as_int().map(|number| self.sample(number)) {
            Some(sample) => sample.flaw.map_or(Ok(sample), Err),
            None if str::from_utf8(&torn_bytes(record)).is_ok() => Err("not-json"),
            None => Err("not-utf8"),
        }
    }

    fn may_arrive(&self, record: &Value) -> bool {
        if let Some(number) = record.as_int() {
            return self
                .send(number)
                .is_some_and(|it| it.outcome() != Kind::Fail);
        }
        let torn = torn_bytes(record);
        (self.in_doubt.iter()).any(|number| self.sample(*number).line().starts_with(&torn))
    }

    fn witness(&self, record: &Value, end: u64, summary: &str) -> Witness {
        let send = record.as_int().and_then(|it| self.send(it));
        let time = send.map_or(end, |it| it.last_event().time);
        Witness::new(time, format!("Event {record} {summary}.")).with(send)
    }

    /// The successful sends whose events never reached the workers.
    fn missing(&self) -> impl Iterator<Item = Operation<'a>> {
        let sends = self.sent.iter().map(|it| numbered(self.history, *it));
        let absent = sends.filter(|it| !self.arrived.contains(it.0 as u64));
        absent.map(|it| it.1).filter(|it| it.is_ok())
    }

    /// The bad events that reached the workers and are not among the dead letters, with their flaws.
    fn unfiled(&self) -> impl Iterator<Item = (&'a Value, &'static str)> {
        let bad = self
            .records()
            .filter_map(|it| Some((it, self.event(it).err()?)));
        bad.filter(|it| !self.dead_letters.contains(it))
    }

    fn lost(&self, end: u64) -> Option<Witness> {
        if let Some(send) = self.missing().next() {
            let assurance = Assurance::of(send).participle();
            let summary = format!("was {assurance}, and never counted");
            return Some(self.witness(send.argument(), end, &summary));
        }
        let (record, flaw) = self.unfiled().min()?;
        let summary = format!("is not among the dead letters as {flaw}");
        Some(self.witness(record, end, &summary))
    }

    fn phantom(&self, end: u64) -> Option<Witness> {
        if let Some(record) = self.records().filter(|it| !self.may_arrive(it)).min() {
            return Some(self.witness(
                record,
                end,
                "was counted, but was never sent or certainly failed",
            ));
        }
        let is_right =
            |record, reason| self.may_arrive(record) && self.event(record).err() == Some(reason);
        let (record, reason) = self.dead_letters.iter().find(|it| !is_right(it.0, it.1))?;
        Some(self.witness(
            record,
            end,
            &format!("is wrongly among the dead letters as {reason}"),
        ))
    }

    /// Every tally, as it would be if it could name any number of values.
    fn tallies(&self, config: &Config) -> BTreeMap<String, Tally> {
        let patience = (config.window.as_secs() + config.lateness.as_secs()) as i64;
        let (mut all_time, mut kept) = (Counts::default(), BTreeMap::<i64, Counts>::new());
        let mut dead = BTreeMap::<&str, i64>::new();
        for partition in &self.partitions {
            let mut newest = 0;
            for record in partition {
                let sample = match self.event(record) {
                    Ok(sample) => sample,
                    Err(reason) => {
                        *dead.entry(reason).or_default() += 1;
                        continue;
                    }
                };
                let window = window_of(sample.when, config);
                let is_late = newest - window >= patience;
                newest = newest.max(sample.when);
                all_time.add(&sample, is_late);
                // A window that is not among the newest so far is not among them at the end.
                if kept.len() < config.keep_windows || kept.keys().next() <= Some(&window) {
                    kept.entry(window).or_default().add(&sample, is_late);
                }
                if kept.len() > config.keep_windows {
                    kept.pop_first();
                }
            }
        }

        let (keys, mut tallies) = (Keys::new(&config.name), BTreeMap::<String, Tally>::new());
        let mut put = |key: String, member: &str, count: i64| {
            if count > 0 {
                tallies
                    .entry(key)
                    .or_default()
                    .insert(member.to_owned(), count);
            }
        };
        let expired = all_time.events - kept.values().map(|it| it.events).sum::<i64>();
        put(keys.totals(), "events", all_time.events);
        put(keys.totals(), "late", all_time.late);
        put(keys.totals(), "expired", expired);
        put(keys.totals(), "duplicates", self.repeats as i64);
        put(keys.totals(), "dead", dead.values().sum());
        for (reason, count) in dead {
            put(keys.dead(), reason, count);
        }
        for (window, counts) in &kept {
            let start = UNIX_EPOCH + Duration::from_secs(*window as u64);
            let start = humantime::format_rfc3339(start).to_string();
            put(keys.windows(), &start, counts.events);
            put(keys.late(), &start, counts.late);
        }
        let windows = kept.into_iter().map(|(window, it)| (Some(window), it));
        for (window, counts) in windows.chain([(None, all_time)]) {
            for (field, values) in FIELDS.iter().zip(counts.values) {
                let values = values
                    .into_iter()
                    .map(|(value, count)| (value.into_owned(), count));
                tallies.insert(keys.top(field, window), values.collect());
            }
        }
        tallies
    }
}

/// The good events of one window, or of all time.
#[derive(Default)]
struct Counts {
    events: i64,
    late: i64,
    values: [FxHashMap<Cow<'static, str>, i64>; FIELDS.len()],
}

impl Counts {
    fn add(&mut self, sample: &Sample, is_late: bool) {
        self.events += 1;
        self.late += i64::from(is_late);
        for (counts, value) in self.values.iter_mut().zip(&sample.values) {
            if let Some(value) = value {
                *counts.entry(value.clone()).or_default() += 1;
            }
        }
    }
}

/// The counts of a final read.
pub(super) fn stored(read: Operation<'_>) -> Tally {
    let row = |row: &Value| {
        let (member, count) = row.as_pair()?;
        Some((member.as_text()?.to_owned(), count.as_int()?))
    };
    read.value()
        .as_list()
        .unwrap_or_default()
        .iter()
        .filter_map(row)
        .collect()
}

/// Two things depend on how the partitions interleaved: which values a full tally names, and how
/// many events came only after their window had gone.
fn allow_for_order(key: &str, stored: &Tally, wanted: &mut Tally, config: &Config) {
    if let Some(at_most) = wanted.get_mut("expired") {
        *at_most = stored.get("expired").map_or(0, |it| *it.min(at_most));
    }
    let is_of_a_window = key.ends_with('Z');
    if is_of_a_window && wanted.len() as u64 > config.most_values {
        let named = stored.keys().filter(|it| *it != Transaction::OTHER);
        let named: BTreeSet<_> = named.take(config.most_values as usize).collect();
        if named.len() as u64 == config.most_values {
            let unnamed = wanted.extract_if(.., |member, _| !named.contains(member));
            let others = unnamed.map(|(_, count)| count).sum();
            wanted.insert(Transaction::OTHER.to_owned(), others);
        }
    }
}

/// The first stored count that is wrong in the way that `check` is about.
fn miscount(check: Check, history: &History, flow: &Flow<'_>, config: &Config) -> Option<Witness> {
    let mut tallies = flow.tallies(config);
    history
        .operations()
        .filter(|it| it.f() == "read")
        .find_map(|read| {
            let (key, stored) = (read.key().as_text()?, stored(read));
            let mut wanted = tallies.remove(key).unwrap_or_default();
            allow_for_order(key, &stored, &mut wanted, config);
            wanted.keys().chain(stored.keys()).find_map(|member| {
                let [stored, wanted] =
                    [&stored, &wanted].map(|it| it.get(member).copied().unwrap_or(0));
                let is_wrong = match check {
                    Check::NoLoss => stored < wanted,
                    Check::NoDuplicates => stored > wanted && wanted > 0,
                    _ => stored > 0 && wanted == 0,
                };
                is_wrong.then(|| {
                    let summary = format!(
                        "{key} has {stored} for {member}, where the history gives {wanted}."
                    );
                    Witness::new(read.last_event().time, summary).with([read])
                })
            })
        })
}

pub(super) fn judge(check: Check, history: &History, config: &Config) -> Finding {
    let Some(end) = history.operations().find(|it| it.f() == "read") else {
        return Finding::Unknown("the totals could not be read".to_owned());
    };
    let (flow, end) = (Flow::read(history), end.last_event().time);
    let misplaced = match check {
        Check::NoLoss => flow.lost(end),
        Check::NoPhantom => flow.phantom(end),
        _ => None,
    };
    let witness = misplaced.or_else(|| miscount(check, history, &flow, config));
    Finding::from(witness).with_harm(|| {
        let Harm {
            lost, duplicated, ..
        } = harm(history, &flow, config);
        match (check, lost?, duplicated) {
            (Check::NoLoss, lost @ 1.., _) if lost == flow.missing().count() => {
                Some(Harm::describe_loss("event", flow.missing()))
            }
            (Check::NoLoss, lost @ 1.., _) => Some(Harm::describe(lost, "event", "lost")),
            (Check::NoDuplicates, _, 1..) => {
                Some(Harm::describe(duplicated, "duplicate event", "counted"))
            }
            _ => None,
        }
    })
}

/// The final read of the totals at `key`.
pub(super) fn final_read<'a>(history: &'a History, key: &str) -> Option<Operation<'a>> {
    let mut operations = history.operations();
    operations.find(|it| it.f() == "read" && it.key().as_text() == Some(key))
}

/// Lost events never reached the workers, are missing from the dead letters, or are missing from
/// the stored total of events. Duplicated ones are what that total has too many.
fn harm(history: &History, flow: &Flow<'_>, config: &Config) -> Harm {
    let key = Keys::new(&config.name).totals();
    let Some(read) = final_read(history, &key) else {
        return Harm::new(None, 0);
    };
    let wanted = flow.tallies(config).remove(&key).unwrap_or_default();
    let [stored, wanted] =
        [stored(read), wanted].map(|it| it.get("events").map_or(0, |it| *it as usize));
    let lost = flow.missing().count() + flow.unfiled().count() + wanted.saturating_sub(stored);
    // With nothing to count, whatever was counted is a phantom.
    let duplicated = if wanted > 0 {
        stored.saturating_sub(wanted)
    } else {
        0
    };
    Harm::new(Some(lost), duplicated)
}

#[cfg(test)]
mod tests {
    use caplab_history::Completion;

    use super::*;

    /// A run in which 1 and a bad event were acknowledged and 2 has failed.
    fn run(polled: &[i64], reason: Option<&str>, totals: &[(&str, i64)]) -> History {
        let bad = (3..)
            .find(|it| Sample::new(*it, None).flaw == Some("bad-time"))
            .unwrap() as i64;
        let mut history = History::new();
        let mut record = |f: &str, key: Value, value: Value, completion| {
            let ticket = history.invoke(0, 0, f, key, value);
            history.complete(ticket, 0, completion);
        };
        for (number, end) in [
            (1, Completion::ok().node("agent-1")),
            (2, Completion::fail("")),
            (bad, Completion::ok()),
        ] {
            record("enqueue", Value::Nil, number.into(), end);
        }
        let letters = reason.map(|it| Value::pair(bad, it));
        let rows = totals
            .iter()
            .map(|(member, count)| Value::pair(*member, *count));
        for (f, key, value) in [
            (
                "poll",
                0.into(),
                polled.iter().copied().chain([bad]).collect::<Value>(),
            ),
            ("poll", DEAD_LETTERS.into(), letters.into_iter().collect()),
            (
                "read",
                "analytics:totals".into(),
                rows.chain([Value::pair("dead", 1)]).collect(),
            ),
        ] {
            record(f, key, Value::Nil, Completion::ok().value(value));
        }
        history
    }

    fn violated(polled: &[i64], reason: Option<&str>, totals: &[(&str, i64)]) -> Vec<Check> {
        let history = run(polled, reason, totals);
        let config = Config::new(Vec::new(), Vec::new());
        let checks = [Check::NoLoss, Check::NoDuplicates, Check::NoPhantom].into_iter();
        checks
            .filter(|it| judge(*it, &history, &config).is_violated())
            .collect()
    }

    #[test]
    fn only_exact_totals_pass() {
        use Check::{NoDuplicates, NoLoss, NoPhantom};
        let (right, one) = (Some("bad-time"), ("events", 1));
        assert_eq!(violated(&[1, 1], right, &[one, ("duplicates", 1)]), []);
        assert_eq!(violated(&[1], right, &[]), [NoLoss]);
        assert_eq!(violated(&[], right, &[]), [NoLoss]);
        assert_eq!(violated(&[1], None, &[one]), [NoLoss]);
        assert_eq!(
            violated(&[1], Some("not-json"), &[one]),
            [NoLoss, NoPhantom]
        );
        assert_eq!(violated(&[1], right, &[("events", 2)]), [NoDuplicates]);
        assert_eq!(violated(&[1], right, &[one, ("late", 1)]), [NoPhantom]);
        assert_eq!(violated(&[1, 2], right, &[("events", 2)]), [NoPhantom]);
    }

    #[test]
    fn the_harm_counts_events_wherever_they_went_astray() {
        use Check::{NoDuplicates, NoLoss};
        let (config, right) = (Config::new(Vec::new(), Vec::new()), Some("bad-time"));
        let harm = |history: &History| harm(history, &Flow::read(history), &config);
        for (history, check, (lost, duplicated), clause) in [
            (
                run(&[], right, &[]),
                NoLoss,
                (1, 0),
                "1 acknowledged event was lost",
            ),
            (run(&[1], None, &[]), NoLoss, (2, 0), "2 events were lost"),
            (
                run(&[1], right, &[("events", 3)]),
                NoDuplicates,
                (0, 2),
                "2 duplicate events were counted",
            ),
        ] {
            assert_eq!(harm(&history), Harm::new(Some(lost), duplicated));
            let finding = judge(check, &history, &config);
            assert_eq!(finding.witness().unwrap().harm.as_deref(), Some(clause));
        }
        assert_eq!(harm(&History::new()).lost, None);
    }

    #[test]
    fn a_torn_line_must_begin_an_event_that_is_in_doubt() {
        let is_phantom = |line: &str, completion| {
            let mut history = History::new();
            let send = history.invoke(0, 0, "enqueue", (), 1);
            history.complete(send, 0, completion);
            !Flow::read(&history).may_arrive(&Value::pair("key", line))
        };
        assert!(!is_phantom("{\"id\":1,", Completion::info("")));
        assert!(is_phantom("{\"id\":2,", Completion::info("")));
        assert!(is_phantom("{\"id\":1,", Completion::ok()));
    }
}
