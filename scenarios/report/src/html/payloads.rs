//! What became of the clients' messages and values that the summaries of a trace name.

use caplab_env::summary::{NAME_MARKS, TO_PREFETCH, names};
use caplab_history::{Kind, Span, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Recording,
    naming::{find_word, name_of},
};

/// How many of the witnesses' values a report offers to follow.
const MOST_WITNESSED: usize = 12;

/// Whether `word` is in `text`, and not as a part of a longer word.
fn mentions(text: &str, word: &str) -> bool {
    find_word(text, word, '_').is_some()
}

/// The names of what the witnesses' operations wrote or read, starting with promised checks.
fn witnessed_names(run: &Recording) -> Vec<String> {
    let mut checks = Vec::from_iter(&run.result.checks);
    checks.sort_by_key(|it| !it.promised);
    let witnesses = checks.into_iter().flat_map(|it| &it.witness);
    let values = witnesses.flat_map(|it| &it.operations).flat_map(|span| {
        let invocation = run.history().events().get(span.index);
        let argument = invocation.map(|it| &it.value).filter(|it| !it.is_nil());
        match argument.unwrap_or(&span.value) {
            // Such as the old and the new value of a compare-and-set.
            Value::List(pair) if pair.len() <= 2 => &pair[..],
            other => std::slice::from_ref(other),
        }
    });
    let mut seen = FxHashSet::default();
    let distinct = (values.filter_map(name_of)).filter(|it| seen.insert(it.clone()));
    distinct.take(MOST_WITNESSED).collect()
}

/// Each of the witnesses' values that travelled, with the position and the time of each message
/// that carried it. Where no summary names anything, as with users' programs, a mention counts.
pub(super) fn witnessed(run: &Recording, first: usize) -> Vec<(String, Vec<(usize, u64)>)> {
    let names = witnessed_names(run).into_iter();
    let mut found = Vec::from_iter(names.map(|name| (name, Vec::new())));
    if found.is_empty() {
        return found;
    }
    let (all, mut has_names) = (&run.trace.messages, false);
    for (position, message) in (first..).zip(all.range(first..all.len())) {
        let Some(summary) = message.summary else {
            continue;
        };
        if !has_names && summary.contains(NAME_MARKS[0]) {
            has_names = true;
            found.iter_mut().for_each(|it| it.1.clear());
        }
        for (name, carriers) in &mut found {
            let is_carrier = match has_names {
                true => self::names(&summary).any(|it| it == name),
                false => mentions(&summary, name),
            };
            carriers.extend(is_carrier.then_some((position, message.sent)));
        }
    }
    found.retain(|it| !it.1.is_empty());
    found
}

/// The positions of the messages that reached a client's prefetch buffer, and that the history
/// never shows its application taking from there.
pub(super) fn stranded(run: &Recording) -> FxHashSet<usize> {
    let operations = |f| run.history().operations().filter(move |it| it.f() == f);
    // The history says nothing of any other message.
    let sent = FxHashSet::from_iter(operations("enqueue").filter_map(|it| name_of(it.argument())));
    if sent.is_empty() {
        return FxHashSet::default();
    }
    let mut buffered = FxHashMap::<_, Vec<_>>::default();
    for (position, message) in run.trace.messages.iter().enumerate() {
        if let (Some(summary), Some(arrival)) = (&message.summary, message.received)
            && summary.ends_with(TO_PREFETCH)
            && let Some(name) = names(summary).next().and_then(|it| sent.get(it))
        {
            let copies = buffered.entry((message.to.index(), name)).or_default();
            copies.push((position, arrival));
        }
    }
    for taking in operations("dequeue").filter(|it| it.outcome() != Kind::Fail) {
        let name = name_of(&taking.last_event().value).and_then(|it| sent.get(&it));
        if let (Some(name), Ok(client)) = (name, usize::try_from(taking.client()))
            && let place = run.setup.topology.client(client)
            && let Some(copies) = buffered.get_mut(&(place.index(), name))
            && let start = Span::from(taking).start
            // A broken connection empties the buffer, so the copy that is taken is the latest.
            && let Some(latest) = copies.iter().rposition(|it| it.1 <= start)
        {
            copies.remove(latest);
        }
    }
    buffered.into_values().flatten().map(|it| it.0).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mention_is_a_whole_word() {
        let texts = [r#"{"value":12}"#, "12", "112 12", "123", "a_12"];
        let found = texts.map(|it| super::mentions(it, "12"));
        assert_eq!(found, [true, true, true, false, false]);
    }
}
