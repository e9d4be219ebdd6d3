//! Bounds on unanswered writes, for systems that carry out a session's requests in the order sent.
//!
//! There, an unanswered write takes effect before the session's next acknowledged write, or never.
//! Written values must be unique for each key, so that a read shows which write it saw.

use rustc_hash::FxHashMap;

use crate::{Finding, History, Kind, Operation, Process, Value, Witness};

/// The unanswered `write` and `cas` operations of a history that somebody saw, with their bounds.
pub struct Bounds<'a> {
    history: &'a History,
    bounds: Vec<Bound<'a>>,
}

struct Bound<'a> {
    unanswered: Operation<'a>,
    /// The session's next acknowledged write.
    next: Operation<'a>,
    /// The same on the same key.
    overwrite: Option<Operation<'a>>,
    /// The last operation to begin that found its value.
    sighting: Operation<'a>,
}

fn written<'a>(operation: &Operation<'a>) -> Option<&'a Value> {
    match operation.f() {
        "write" => Some(operation.argument()),
        "cas" => Some(operation.argument().as_pair()?.1),
        _ => None,
    }
}

fn found<'a>(operation: &Operation<'a>) -> Option<&'a Value> {
    match operation.f() {
        "read" if operation.is_ok() => Some(operation.value()),
        "cas" if operation.is_ok() => Some(operation.argument().as_pair()?.0),
        _ => None,
    }
}

impl<'a> Bounds<'a> {
    /// Each client has one session at a time, and an operation called `renewal` begins its next.
    pub fn new(history: &'a History, renewal: &str) -> Self {
        let sighted = history
            .operations()
            .filter_map(|it| Some(((it.key(), found(&it)?), it)));
        let sightings: FxHashMap<_, _> = sighted.collect();
        let mut acknowledged = FxHashMap::<i64, Vec<Operation>>::default();
        let mut bounds = Vec::new();
        for operation in history.operations().rev() {
            let (later, key) = (
                acknowledged.entry(operation.client()).or_default(),
                operation.key(),
            );
            if operation.f() == renewal {
                later.clear();
            }
            match (written(&operation), operation.outcome()) {
                (Some(_), Kind::Ok) => later.push(operation),
                (Some(value), Kind::Info) => {
                    if let (Some(&next), Some(&sighting)) =
                        (later.last(), sightings.get(&(key, value)))
                    {
                        bounds.push(Bound {
                            unanswered: operation,
                            next,
                            overwrite: later.iter().rfind(|it| it.key() == key).copied(),
                            sighting,
                        });
                    }
                }
                _ => {}
            }
        }
        Self { history, bounds }
    }

    /// No unanswered write is found after its session has overwritten it.
    pub fn none_resurfaces(&self) -> Finding {
        let witness = self.bounds.iter().rev().find_map(|bound| {
            let (write, sighting) = (bound.unanswered, bound.sighting);
            let overwrite = bound.overwrite.filter(|it| it.end() < sighting.start())?;
            let summary = format!(
                "Client {}'s unanswered write of {} on {} took effect after its later write of {}, in one session.",
                write.client(),
                written(&write)?,
                write.key(),
                written(&overwrite)?
            );
            Some(Witness::new(sighting.last_event().time, summary).with([write, overwrite, sighting]))
        });
        witness.into()
    }

    /// The history in which each such write succeeds along with its bound, to be checked for
    /// linearizability. `None` if that is the history as it is.
    pub fn narrowed(&self) -> Option<History> {
        if self.bounds.is_empty() {
            return None;
        }
        let mut replaced = FxHashMap::default();
        let mut added = FxHashMap::<usize, Vec<_>>::default();
        for Bound {
            unanswered, next, ..
        } in &self.bounds
        {
            // Its process may go on to other operations before the bound.
            let mut event = unanswered.invocation.clone();
            event.process = Process::Number(i64::MAX - event.index as i64);
            replaced.insert(unanswered.last_event().index, None);
            replaced.insert(unanswered.start(), Some(event.clone()));
            (event.kind, event.time) = (Kind::Ok, next.last_event().time);
            added.entry(next.end()).or_default().push(event);
        }
        let mut narrowed = History::new();
        for (index, event) in self.history.events().iter().enumerate() {
            let event = replaced
                .remove(&index)
                .unwrap_or_else(|| Some(event.clone()));
            for event in added.remove(&index).into_iter().flatten().chain(event) {
                narrowed.push(event).ok()?;
            }
        }
        Some(narrowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Limits, Model, linearizable, script::script};

    /// Client 0's write of 1 on key 7 gets no answer.
    fn after_a_timeout(rest: &str) -> History {
        script(&format!("0 invoke write 1 7; 0 info write 1 7; {rest}"))
    }

    fn is_valid(history: &History) -> bool {
        linearizable(history, Model::CasRegister, Limits::default()) == Finding::Held
    }

    #[test]
    fn a_write_cannot_land_after_the_next_one_on_another_key() {
        let late = after_a_timeout("0 does write 2 8; 1 does read null 7; 1 does read 1 7");
        assert!(is_valid(&late));
        assert!(!is_valid(&Bounds::new(&late, "renew").narrowed().unwrap()));
        let timely = after_a_timeout("1 does read null 7; 0 does write 2 8; 1 does read 1 7");
        assert!(is_valid(&Bounds::new(&timely, "renew").narrowed().unwrap()));
    }

    #[test]
    fn a_write_cannot_land_on_top_of_the_next_one() {
        let late = after_a_timeout("0 does write 2 7; 1 does read 1 7");
        assert!(Bounds::new(&late, "renew").none_resurfaces().is_violated());
        let timely = after_a_timeout("1 does read 1 7; 0 does write 2 7");
        assert_eq!(
            Bounds::new(&timely, "renew").none_resurfaces(),
            Finding::Held
        );
    }

    #[test]
    fn nothing_bounds_a_write_that_nobody_saw_or_whose_session_ended() {
        for rest in [
            "0 does write 2 7; 1 does read 2 7",
            "0 does renew; 0 does write 2 7; 1 does read 1 7",
        ] {
            assert!(
                Bounds::new(&after_a_timeout(rest), "renew")
                    .narrowed()
                    .is_none()
            );
        }
    }
}
