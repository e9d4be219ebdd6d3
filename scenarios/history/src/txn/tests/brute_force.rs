//! The models as a database would carry them out. Nothing here knows of graphs.

use crate::txn::consistency::{Consistency, Isolation, Order};
use crate::txn::micro::{Action, Micro};
use crate::{History, Kind, Operation, Value};

/// Committed transactions, one bit for each.
type Set = u32;

fn micros(operation: Operation<'_>) -> Vec<Micro<'_>> {
    let micros = operation.value().as_list().unwrap();
    micros.iter().map(|it| Micro::parse(it).unwrap()).collect()
}

fn writes<'a>(operation: Operation<'a>, key: &Value) -> Vec<Micro<'a>> {
    let is_write = |it: &Micro| it.action != Action::Read && it.key == key;
    micros(operation).into_iter().filter(is_write).collect()
}

pub(super) fn apply(state: &Value, write: Micro) -> Value {
    let elements = state.as_list().unwrap_or_default().iter();
    match write.action {
        Action::Append => elements.chain([write.value]).cloned().collect(),
        _ => write.value.clone(),
    }
}

fn state(committed: &[Operation], key: &Value) -> Value {
    let writes = committed.iter().flat_map(|it| writes(*it, key));
    writes.fold(Value::Nil, |state, write| apply(&state, write))
}

/// Whether each read of `operation` gives what `start` has for its key, with its own writes.
fn reads_from(operation: Operation, start: impl Fn(&Value) -> Value) -> bool {
    let micros = micros(operation);
    let mut reads = (0..micros.len()).filter(|it| micros[*it].action == Action::Read);
    !operation.is_ok()
        || reads.all(|at| {
            let Micro { key, value, .. } = micros[at];
            let own = micros[..at]
                .iter()
                .filter(|it| it.action != Action::Read && it.key == key);
            own.fold(start(key), |state, write| apply(&state, *write)) == *value
        })
}

/// Whether each read gives a state that its key has been in, committed or by its own writes.
fn reads_committed(operation: Operation, committed: &[Operation]) -> bool {
    let micros = micros(operation);
    let mut reads = (0..micros.len()).filter(|it| micros[*it].action == Action::Read);
    !operation.is_ok()
        || reads.all(|at| {
            let Micro { key, value, .. } = micros[at];
            let mut states =
                Vec::from_iter((0..=committed.len()).map(|it| state(&committed[..it], key)));
            for own in micros[..at]
                .iter()
                .filter(|it| it.action != Action::Read && it.key == key)
            {
                states.push(apply(states.last().unwrap(), *own));
            }
            states.contains(value)
        })
}

fn must_precede(first: Operation, second: Operation, order: Order) -> bool {
    first.end() < second.start()
        && match order {
            Order::None => false,
            Order::Process => first.invocation.process == second.invocation.process,
            Order::Realtime => true,
        }
}

fn conflicts(one: Operation, other: Operation) -> bool {
    (micros(one).iter()).any(|it| it.action != Action::Read && !writes(other, it.key).is_empty())
}

/// Whether each key is as the last of the `visible` transactions that wrote it left it.
fn reads_visible(next: Operation, committed: &[Operation], visible: Set) -> bool {
    reads_from(next, |key| {
        let wrote = |at: &usize| visible >> at & 1 == 1 && !writes(committed[*at], key).is_empty();
        let last = (0..committed.len()).rfind(wrote);
        state(&committed[..last.map_or(0, |it| it + 1)], key)
    })
}

/// What `next` may see under parallel snapshot isolation: each transaction that wrote one of its
/// keys, and with any transaction, all that that one saw.
fn causal_views(next: Operation, committed: &[Operation], views: &[Set]) -> Vec<Set> {
    let is_closed = |visible: Set| {
        (0..committed.len()).all(|at| match visible >> at & 1 {
            1 => views[at] & !visible == 0,
            _ => !conflicts(next, committed[at]),
        })
    };
    let all = 0..1 << committed.len();
    Vec::from_iter(all.filter(|it| is_closed(*it) && reads_visible(next, committed, *it)))
}

fn may_commit(next: Operation, committed: &[Operation], model: Consistency) -> bool {
    match model.isolation() {
        Isolation::Serializable => reads_from(next, |key| state(committed, key)),
        Isolation::Snapshot => (0..=committed.len()).any(|taken| {
            let (snapshot, missed) = committed.split_at(taken);
            !(missed.iter())
                .any(|it| conflicts(next, *it) || must_precede(*it, next, model.order()))
                && reads_from(next, |key| state(snapshot, key))
        }),
        // An append goes to the list as it stands, even if the transaction sees an older one.
        Isolation::ReadAtomic if !reads_committed(next, committed) => false,
        Isolation::ReadAtomic => {
            (0..1 << committed.len()).any(|it| reads_visible(next, committed, it))
        }
        Isolation::ReadCommitted => reads_committed(next, committed),
        other => panic!("no definition of {other:?}"),
    }
}

/// `views` has what each of `committed` saw, where the model needs that.
fn extends<'a>(
    committed: &[Operation<'a>],
    views: &[Set],
    left: &[Operation<'a>],
    model: Consistency,
) -> bool {
    !left.iter().any(Operation::is_ok)
        || (0..left.len()).any(|at| {
            let (next, rest) = (left[at], [&left[..at], &left[at + 1..]].concat());
            let goes_on = |view| {
                let (committed, views) = ([committed, &[next]].concat(), [views, &[view]].concat());
                extends(&committed, &views, &rest, model)
            };
            !rest.iter().any(|it| must_precede(*it, next, model.order()))
                && match model.isolation() {
                    Isolation::ConsistentView => causal_views(next, committed, views)
                        .into_iter()
                        .any(goes_on),
                    _ => may_commit(next, committed, model) && goes_on(0),
                }
        })
}

/// Tries every order of commits, with each transaction in doubt committed or not.
pub(super) fn allows(history: &History, model: Consistency) -> bool {
    let possible = history.operations().filter(|it| it.outcome() != Kind::Fail);
    extends(&[], &[], &possible.collect::<Vec<_>>(), model)
}
