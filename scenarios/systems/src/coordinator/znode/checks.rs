//! ZooKeeper's promises about ephemeral nodes and watches, judged from the history.

use caplab_history::{Event, Finding, History, Kind, Operation, Value, Witness};
use rustc_hash::FxHashMap;

/// What `check` finds if the operations called `reads` are taken for reads. Beside them it looks
/// only at those called `others`, and at none that failed.
pub(super) fn with_reads(
    history: &History,
    reads: &[&str],
    others: &[&str],
    check: fn(&History) -> Finding,
) -> Finding {
    let mut matters = vec![false; history.events().len()];
    for operation in history.operations().filter(|it| it.outcome() != Kind::Fail) {
        if reads.contains(&operation.f()) || others.contains(&operation.f()) {
            matters[operation.start()] = true;
            matters[operation.last_event().index] = true;
        }
    }
    let excerpt = history.events().iter().filter(|it| matters[it.index]);
    let finding = check(&as_reads(excerpt, reads));
    match finding {
        Finding::Held => Finding::Held,
        // A witness names events by their places in the whole history.
        _ => check(&as_reads(history.events().iter(), reads)),
    }
}

fn as_reads<'a>(events: impl Iterator<Item = &'a Event>, names: &[&str]) -> History {
    let mut renamed = History::new();
    for mut event in events.cloned() {
        if names.contains(&&*event.f) {
            event.f = "read".into();
        }
        renamed
            .push(event)
            .expect("it is paired as the original is");
    }
    renamed
}

fn succeeded<'a>(history: &'a History, f: &'static str) -> impl Iterator<Item = Operation<'a>> {
    history
        .operations()
        .filter(move |it| it.f() == f && it.is_ok())
}

fn join_of<'a>(history: &'a History, member: &Value) -> Option<Operation<'a>> {
    history
        .operations()
        .find(|it| it.f() == "join" && it.key() == member)
}

/// An ephemeral node stays for as long as its session is served.
pub(super) fn members_stay(history: &History) -> Finding {
    let missing = succeeded(history, "find").find(|it| *it.value() == Value::Bool(false));
    let witness = missing.map(|find| {
        let summary = format!(
            "Client {}'s ephemeral node {} vanished while its session lived.",
            find.client(),
            find.key()
        );
        Witness::new(find.last_event().time, summary)
            .with(join_of(history, find.key()))
            .with([find])
    });
    witness.into()
}

/// No ephemeral node outlives its session.
pub(super) fn members_go(history: &History) -> Finding {
    let leftover =
        succeeded(history, "leftovers").find_map(|it| Some((it, it.value().as_list()?.first()?)));
    let witness = leftover.map(|(listing, member)| {
        let summary = format!(
            "Client {}'s ephemeral node {member} was still there long after its session had ended.",
            listing.client()
        );
        Witness::new(listing.last_event().time, summary)
            .with(join_of(history, member))
            .with([listing])
    });
    witness.into()
}

/// A session that watches a node hears of a change before it can read it.
pub(super) fn watches_fire(history: &History) -> Finding {
    let relevant = |it: &Operation| {
        matches!(
            it.f(),
            "watch" | "watch-node" | "read" | "local-read" | "look" | "notified" | "new-session"
        )
    };
    let mut by_end: Vec<_> = history
        .operations()
        .filter(|it| it.is_ok() && relevant(it))
        .collect();
    by_end.sort_by_key(Operation::end);
    let mut watches = FxHashMap::<_, Operation>::default();
    for operation in by_end {
        let (client, key) = (operation.client(), operation.key());
        match (operation.f(), watches.get(&(client, key))) {
            ("new-session", _) => watches.retain(|(watcher, _), _| *watcher != client),
            ("notified", _) => drop(watches.remove(&(client, key))),
            (_, Some(watch)) if watch.value() != operation.value() => {
                let summary = format!(
                    "Client {client} watched {key} at the value {}, and read {} without having been notified.",
                    watch.value(),
                    operation.value()
                );
                return Finding::Violated(
                    Witness::new(operation.last_event().time, summary).with([*watch, operation]),
                );
            }
            ("watch" | "watch-node", _) => drop(watches.insert((client, key), operation)),
            _ => {}
        }
    }
    Finding::Held
}

#[cfg(test)]
mod tests {
    use caplab_history::Completion;

    use super::*;

    /// One client's successful operations on one key.
    fn history(operations: &[(&str, Value)]) -> History {
        let mut history = History::new();
        for (f, value) in operations {
            let ticket = history.invoke(0, 0, *f, 7, value.clone());
            history.complete(ticket, 0, Completion::ok());
        }
        history
    }

    #[test]
    fn a_change_must_be_announced_before_it_is_read() {
        let around = |between| {
            watches_fire(&history(&[
                ("watch", 1.into()),
                (between, 1.into()),
                ("local-read", 2.into()),
            ]))
        };
        assert_eq!(around("notified"), Finding::Held);
        assert_eq!(around("new-session"), Finding::Held);
        assert!(around("local-read").is_violated());
    }

    #[test]
    fn a_witness_keeps_its_places_in_the_whole_history() {
        let history = history(&[
            ("join", Value::Nil),
            ("add", 1.into()),
            ("list", [2].into_iter().collect()),
        ]);
        let finding = with_reads(&history, &["list"], &["add"], caplab_history::set::no_loss);
        let operations = &finding.witness().unwrap().operations;
        assert_eq!(Vec::from_iter(operations.iter().map(|it| it.index)), [2, 4]);
    }

    #[test]
    fn a_member_must_be_found() {
        assert_eq!(
            members_stay(&history(&[("find", true.into())])),
            Finding::Held
        );
        assert!(
            members_stay(&history(&[("join", Value::Nil), ("find", false.into())])).is_violated()
        );
    }

    #[test]
    fn no_member_may_be_left_over() {
        let ending = |members: &[i64]| {
            members_go(&history(&[
                ("join", Value::Nil),
                ("leftovers", members.iter().copied().collect()),
            ]))
        };
        assert_eq!(ending(&[]), Finding::Held);
        assert_eq!(ending(&[7]).witness().unwrap().operations.len(), 2);
    }
}
