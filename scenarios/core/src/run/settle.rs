//! Brings the samples into line with the history, so that figures from either are the same.

use caplab_history::Kind;
use caplab_report::{Outcome, Record};

/// Tasks take turns, so an operation returns up to so many nanoseconds after its last answer. A
/// fault may end in between, since the conductor heals some as soon as a probe is answered.
const TURNS: u64 = 1_000_000;

/// An operation ends with its last call, and has certainly failed if all of its calls have, even
/// if that became known only after its timeout.
pub(super) fn samples(record: &mut Record) {
    let mut endings = vec![None; record.samples.len()];
    for (call, sample) in record.calls() {
        let (end, all_failed) = endings[sample].get_or_insert((0, true));
        *end = call.completion.map_or(u64::MAX, |it| it.time).max(*end);
        *all_failed &= call.outcome() == Kind::Fail;
    }
    for (sample, ending) in record.samples.iter_mut().zip(endings) {
        let Some((end, all_failed)) = ending else {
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
