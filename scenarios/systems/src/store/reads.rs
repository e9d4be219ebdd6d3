//! `reads-confirmed`: a linearizable read misses no write that was committed when it came.
//!
//! If a majority has answered the master since then, no later master was elected before it.

use std::collections::VecDeque;

use caplab_core::{Change, Invariant};
use caplab_kv::primary::{ReadReport, Reader};

use super::{
    audit::{Audit, Verdict},
    facts::Facts,
    terms::Terms,
};

#[derive(Clone, Copy)]
struct Read {
    reader: Reader,
    /// The number of the report that it came, and the index that was committed then.
    number: u64,
    committed: u64,
}

pub(super) fn invariant(terms: Terms) -> Invariant {
    let mut waiting = vec![VecDeque::new(); terms.hosts];
    let judge = move |change: &Change<'_, ReadReport>| {
        let (facts, host) = (&Audit::of(change, terms).facts, change.host - 1);
        let reads = &mut waiting[host];
        match *change.now {
            ReadReport::Listening => reads.clear(),
            ReadReport::Asked(reader) => reads.push_back(Read {
                reader,
                number: change.number(),
                committed: facts.committed.index,
            }),
            ReadReport::Answered(reader) => {
                // Reads are answered in order, so those before it were refused.
                let read = std::iter::from_fn(|| reads.pop_front()).find(|it| it.reader == reader);
                if !facts.is_beyond_tolerance {
                    return answer(facts, host, read);
                }
            }
        }
        Ok(())
    };
    Invariant::of_state("reads-confirmed", judge).demands(
        "A master answers a read only after a majority has answered it since the read came",
    )
}

fn answer(facts: &Facts, host: usize, read: Option<Read>) -> Verdict {
    let (name, applied) = (facts.name(host), facts.replicas[host].applied);
    let Some((read, claim)) = read.zip(facts.reign_of(host)) else {
        return Err(format!("{name} answered a read, and was not master"));
    };
    let slaves = claim
        .answers
        .iter()
        .filter(|it| it.number > read.number)
        .count();
    if !facts.terms.is_majority(slaves + 1) {
        Err(format!(
            "{name} answered a read in epoch {}, though only {slaves} of its slaves had answered \
             it since the read came",
            claim.epoch
        ))
    } else if applied < read.committed {
        Err(format!(
            "{name} answered a read from its state at index {applied}, though index {} was \
             committed when the read came",
            read.committed
        ))
    } else {
        Ok(())
    }
}
