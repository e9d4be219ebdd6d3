//! How long an element takes to reach every reader, as Jepsen's `set-full` measures it.

use rustc_hash::FxHashMap;

use super::{adds, elements, reads};
use crate::{History, Value};

/// What the reads so far, in the order of their starts, say of one element.
struct Progress {
    /// When it was acknowledged or first returned by a read, whichever was sooner.
    known: u64,
    /// How many reads there were up to the last that had it.
    present_until: usize,
    /// The start of the last read before that one which lacked it.
    last_absent: u64,
}

/// For each element that `counts` and that the last read has, the nanoseconds from when it was known
/// to the start of the last read that lacked it, or else 0. They are in rising order.
pub fn stable_latencies(history: &History, counts: impl Fn(&Value) -> bool) -> Vec<u64> {
    let mut all = FxHashMap::default();
    for add in adds(history).filter(|it| counts(it.argument())) {
        let progress = Progress {
            known: add.acknowledgement().map_or(u64::MAX, |it| it.time),
            present_until: 0,
            last_absent: 0,
        };
        all.insert(add.argument(), progress);
    }
    let (mut earlier_reads, mut previous_start) = (0, 0);
    for read in reads(history) {
        for element in elements(read) {
            if let Some(progress) = all.get_mut(element) {
                progress.known = progress.known.min(read.last_event().time);
                if progress.present_until < earlier_reads {
                    progress.last_absent = previous_start;
                }
                progress.present_until = earlier_reads + 1;
            }
        }
        (earlier_reads, previous_start) = (earlier_reads + 1, read.invocation.time);
    }
    let stable = (all.values()).filter(|it| it.present_until == earlier_reads.max(1));
    let mut latencies = Vec::from_iter(stable.map(|it| it.last_absent.saturating_sub(it.known)));
    latencies.sort_unstable();
    latencies
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    #[test]
    fn an_element_is_stable_after_the_last_read_that_lacks_it() {
        // Each event takes a millisecond, and `does` makes two.
        for (text, expected) in [
            ("0 does add 1; 0 does read [1]", &[0][..]),
            ("0 does read []; 0 does add 1; 0 does read [1]", &[0]),
            ("0 does add 1; 1 does read []; 0 does read [1,1]", &[1]),
            (
                "0 does add 1; 0 does read [1]; 1 does read []; 0 does read [1]",
                &[3],
            ),
            (
                "0 invoke add 1; 1 does read [1]; 2 does read []; 1 does read [1]",
                &[1],
            ),
            ("0 does add 1; 0 does read [1]; 1 does read []", &[]),
            ("0 does add 1", &[]),
            ("0 does add 9; 0 does read [9]", &[]),
        ] {
            let latencies = stable_latencies(&script(text), |it| *it != Value::Int(9));
            let latencies = Vec::from_iter(latencies.iter().map(|it| it / 1_000_000));
            assert_eq!(latencies, expected, "{text}");
        }
    }
}
