//! The models as a database would carry them out. Nothing here knows of graphs.

use crate::txn::consistency::{Consistency, Isolation, Order};
use crate::txn::micro::{Action, Micro};
use crate::{History, Kind, Operation, Value};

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

fn may_commit(next: Operation, committed: &[Operation], model: Consistency) -> bool {
    let conflicts = |other: Operation| {
        (micros(next).iter())
            .any(|it| it.action != Action::Read && !writes(other, it.key).is_empty())
    };
    match model.isolation() {
        Isolation::Serializable => reads_from(next, |key| state(committed, key)),
        Isolation::Snapshot => (0..=committed.len()).any(|taken| {
            let (snapshot, missed) = committed.split_at(taken);
            !(missed.iter()).any(|it| conflicts(*it) || must_precede(*it, next, model.order()))
                && reads_from(next, |key| state(snapshot, key))
        }),
        // An append goes to the list as it stands, even if the transaction sees an older one.
        Isolation::ReadAtomic if !reads_committed(next, committed) => false,
        // Each key is as the last of the visible transactions that wrote it left it.
        Isolation::ReadAtomic => (0..1 << committed.len()).any(|visible| {
            reads_from(next, |key| {
                let wrote =
                    |at: &usize| visible >> at & 1 == 1 && !writes(committed[*at], key).is_empty();
                let last = (0..committed.len()).rfind(wrote);
                state(&committed[..last.map_or(0, |it| it + 1)], key)
            })
        }),
        Isolation::ReadCommitted => reads_committed(next, committed),
        other => panic!("no definition of {other:?}"),
    }
}

fn extends<'a>(committed: &[Operation<'a>], left: &[Operation<'a>], model: Consistency) -> bool {
    !left.iter().any(Operation::is_ok)
        || (0..left.len()).any(|at| {
            let (next, rest) = (left[at], [&left[..at], &left[at + 1..]].concat());
            !rest.iter().any(|it| must_precede(*it, next, model.order()))
                && may_commit(next, committed, model)
                && extends(&[committed, &[next]].concat(), &rest, model)
        })
}

/// Tries every order of commits, with each transaction in doubt committed or not.
pub(super) fn allows(history: &History, model: Consistency) -> bool {
    let possible = history.operations().filter(|it| it.outcome() != Kind::Fail);
    extends(&[], &possible.collect::<Vec<_>>(), model)
}
