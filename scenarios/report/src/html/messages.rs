//! The messages that the space-time diagram can show: all, or those around the moments that matter.

use std::ops::Range;

use caplab_env::{Role, summary::NAME_MARKS};
use caplab_sim::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::{Allowance, payloads};
use crate::{Recording, metrics::seconds, text::count};

const MOST_MESSAGES: usize = 90_000;
/// The room for summaries, in bytes.
const SUMMARY_BYTES: usize = 900_000;
/// How many messages are kept for each value of a witness, wherever in the run they are.
const MOST_CARRIERS: usize = 400;
/// A summary that names a payload is kept this many times as far from the opening moment as another.
const NAMED_REACH: u64 = 16;
/// How many faults and changes of leader get a stretch of messages, and how many ordinary moments.
const STRETCHES: usize = 24;

pub(super) fn describe(run: &Recording, allowance: &mut Allowance) -> Value {
    let all = &run.trace.messages;
    // What was sent before the load has no time of its own.
    let first = all.count_before(1);
    let (witnessed, carriers) = carriers(run, first, allowance);
    let stretches = stretches(run, first, allowance.of(MOST_MESSAGES), &carriers);
    let messages = Vec::from_iter(stretches.iter().flat_map(|it| all.range(it.clone())));
    // For each of `messages`, its position in the trace.
    let origins = Vec::from_iter(stretches.iter().cloned().flatten());
    let kept = messages.len();
    let sent = run.trace.message_count - first as u64;
    if (kept as u64) < sent {
        let [kept, sent] = [kept as u64, sent].map(count);
        allowance.omit(format!(
            "Of {sent} messages, {kept} are kept: those that carry a witness's values, and those \
             around violations, faults, changes of leader and evenly spaced moments."
        ));
    }
    if run.trace.message_count > all.len() as u64 {
        let last = seconds(all.last_time().unwrap_or(0));
        allowance.omit(format!("No message after {last:.1} s was recorded."));
    }

    let is_carrier = |position: usize| carriers.contains(&origins[position]);
    let summarised = summarised(run, &messages, is_carrier, allowance);
    let has_all_summaries = messages.iter().flat_map(|it| &it.summary).count() == summarised.len();
    let stranded = payloads::stranded(run);
    let stranded = Vec::from_iter((0..kept).filter(|it| stranded.contains(&origins[*it])));
    let mut messages = messages.iter().enumerate();
    let (mut names, mut numbers_of_names) = (Vec::new(), FxHashMap::default());
    let mut encode = |stretch: &Range<usize>| {
        let (mut numbers, mut previous) = (Vec::new(), 0);
        for (position, message) in messages.by_ref().take(stretch.len()) {
            let summary = (message.summary.as_deref()).filter(|_| summarised.contains(&position));
            let name = *numbers_of_names
                .entry((message.name, summary))
                .or_insert_with(|| {
                    let name = message.name;
                    names.push(summary.map_or(name.to_owned(), |it| format!("{name}: {it}")));
                    names.len() - 1
                });
            let sent = (message.sent / 1_000) as i64;
            let flight = message.received.map_or(-1, |it| (it / 1_000) as i64 - sent);
            let [from, to] = [message.from, message.to].map(|it| it.index() as i64);
            numbers.extend([sent - previous, flight, name as i64, from, to]);
            previous = sent;
        }
        numbers
    };
    let stretches: Vec<_> = stretches.iter().map(&mut encode).collect();
    json!({
        "names": names,
        "stretches": stretches,
        "complete": kept as u64 == sent,
        "summarised": kept as u64 == sent && has_all_summaries,
        "witnessed": witnessed,
        "stranded": stranded,
    })
}

/// The names of the witnesses' values, and the positions of the messages that carry them.
fn carriers(
    run: &Recording,
    first: usize,
    allowance: &mut Allowance,
) -> (Vec<String>, FxHashSet<usize>) {
    let (mut names, mut positions) = (Vec::new(), FxHashSet::default());
    let focus = run.focus();
    for (name, all) in payloads::witnessed(run, first) {
        let what = format!("messages that carry {name}");
        // The first ones tell where the value came from, however long ago that was.
        let early = all[all.len().min(MOST_CARRIERS / 8) - 1].0;
        let distance =
            |&(at, sent): &(usize, u64)| if at <= early { 0 } else { sent.abs_diff(focus) };
        let kept = allowance.nearest(all, MOST_CARRIERS, &what, distance);
        positions.extend(kept.into_iter().map(|it| it.0));
        names.push(name);
    }
    (names, positions)
}

/// The positions of the messages whose summaries are shown.
fn summarised(
    run: &Recording,
    messages: &[Message],
    is_carrier: impl Fn(usize) -> bool,
    allowance: &mut Allowance,
) -> FxHashSet<usize> {
    let (kept, focus) = (0..messages.len(), run.focus());
    let all: Vec<_> = kept.filter(|it| messages[*it].summary.is_some()).collect();
    let lengths = all.iter().flat_map(|it| &messages[*it].summary);
    let most = SUMMARY_BYTES * all.len() / lengths.map(|it| it.len() + 16).sum::<usize>().max(1);
    let distance = |it: &usize| match (&messages[*it], is_carrier(*it)) {
        (_, true) => 0,
        (Message { summary, sent, .. }, false) => {
            let is_named = summary.iter().any(|it| it.contains(NAME_MARKS[0]));
            1 + sent.abs_diff(focus) / if is_named { NAMED_REACH } else { 1 }
        }
    };
    FxHashSet::from_iter(allowance.nearest(all, most, "summaries of messages", distance))
}

/// At most `most` of the messages from `first` on, and `carriers`, as ranges that are in order and apart.
fn stretches(
    run: &Recording,
    first: usize,
    most: usize,
    carriers: &FxHashSet<usize>,
) -> Vec<Range<usize>> {
    let messages = &run.trace.messages;
    if messages.len() - first <= most {
        return Vec::from_iter(Some(first..messages.len()));
    }
    let focus = run.focus();
    let witnesses = run.result.checks.iter().flat_map(|it| &it.witness);
    let faults = run.record.episodes.iter().flat_map(|it| [it.start, it.end]);
    let leaders = run.trace.roles.iter().filter(|it| it.role == Role::Leader);
    let mut events: Vec<_> = faults.flatten().chain(leaders.map(|it| it.time)).collect();
    super::keep_least(&mut events, STRETCHES, |it| it.abs_diff(focus));
    events.extend(witnesses.map(|it| it.time));
    events.extend((0..STRETCHES as u64).map(|it| run.trace.end / STRETCHES as u64 * it));

    let around = |time: u64, length: usize| {
        let middle = messages.count_before(time).max(first);
        middle.saturating_sub(length / 2).max(first)..messages.len().min(middle + length / 2)
    };
    let each = most * 3 / 4 / events.len();
    let mut ranges: Vec<_> = events.iter().map(|it| around(*it, each)).collect();
    ranges.push(around(focus, most / 4));
    ranges.extend(carriers.iter().map(|it| *it..it + 1));
    ranges.retain(|it| !it.is_empty());
    ranges.sort_by_cached_key(|it| it.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}
