//! Brings the samples into line with the history, so that figures from either are the same.

use caplab_history::Kind;
use caplab_report::{Cause, Outcome, Record};
use rustc_hash::FxHashMap;

/// Tasks take turns, so an operation returns up to so many nanoseconds after its last answer. A
/// fault may end in between, since the conductor heals some as soon as a probe is answered.
const TURNS: u64 = 1_000_000;

/// An operation ends with its last call, and has certainly failed if all of its calls have, even
/// if that became known only after its timeout.
pub(super) fn samples(record: &mut Record) {
    let mut causes = record.causes.iter().peekable();
    let mut endings = FxHashMap::<u64, (u64, bool)>::default();
    for call in record.history.operations() {
        while causes.next_if(|(index, _)| *index < call.start()).is_some() {}
        if let Some((_, Cause::Operation(number))) = causes.next_if(|it| it.0 == call.start()) {
            let (end, all_failed) = endings.entry(*number).or_insert((0, true));
            *end = call.completion.map_or(u64::MAX, |it| it.time).max(*end);
            *all_failed &= call.outcome() == Kind::Fail;
        }
    }
    for sample in &mut record.samples {
        let Some(&(end, all_failed)) = endings.get(&sample.number) else {
            continue;
        };
        if sample.end().checked_sub(end).is_some_and(|it| it < TURNS) {
            sample.latency = end.saturating_sub(sample.scheduled);
        }
        if all_failed && sample.outcome == Outcome::Unknown {
            sample.outcome = Outcome::Failed;
        }
    }
}
