//! `reads-confirmed`: a linearizable read misses no write that was committed when it came.
//!
//! If a majority has answered the master since then, no later master was elected before it.

use std::collections::VecDeque;

use caplab_store::{Reader, Report};

use super::{audit::Verdict, facts::Facts};

/// Those that wait at each host.
#[derive(Clone)]
pub(super) struct Reads(Vec<VecDeque<Read>>);

#[derive(Clone, Copy)]
struct Read {
    reader: Reader,
    /// The number of the report that it came, and the index that was committed then.
    number: u64,
    committed: u64,
}

impl Reads {
    pub(super) fn new(hosts: usize) -> Self {
        Self(vec![VecDeque::new(); hosts])
    }

    pub(super) fn judge(&mut self, facts: &Facts, host: usize, report: &Report) -> Verdict {
        let reads = &mut self.0[host];
        match *report {
            Report::Starting { .. } => reads.clear(),
            Report::ReadAsked(reader) => reads.push_back(Read {
                reader,
                number: facts.reports,
                committed: facts.committed.index,
            }),
            Report::ReadAnswered(reader) => {
                // Reads are answered in order, so those before it were refused.
                let read = std::iter::from_fn(|| reads.pop_front()).find(|it| it.reader == reader);
                return answer(facts, host, read);
            }
            _ => {}
        }
        Ok(())
    }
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
