//! `history.jsonl`: the history, with what it takes to work out a run's figures from it.

use std::io;

use caplab_history::{Event, Kind};
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::Recording;
use crate::{Cause, Outcome};

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    event: &'a Event,
    #[serde(flatten)]
    extra: Option<Extra>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Extra {
    /// An invocation that belongs to an operation of the load.
    Request { request: u64, scheduled: u64 },
    /// A failure that was the right answer, like that of a compare-and-set.
    Refusal { served: bool },
    Fault {
        /// Its position among the result's faults.
        fault: usize,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        from: Vec<String>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        one_way: bool,
    },
}

impl Recording {
    /// Writes the history as JSON lines, and says in it which operation of the load or which fault
    /// each event belongs to.
    pub fn write_history(&self, mut out: impl io::Write) -> io::Result<()> {
        let record = &self.record;
        let mut calls = record.calls().peekable();
        let faults = record.causes.iter().filter_map(|it| match *it {
            (index, Cause::Fault(fault)) => Some((index as usize, fault as usize)),
            (_, Cause::Operation(_)) => None,
        });
        let mut faults = faults.peekable();
        // The indexes of those that are still to come.
        let mut refusals = FxHashSet::default();
        for event in self.history().events() {
            let extra =
                if let Some((call, sample)) = calls.next_if(|it| it.0.start() == event.index) {
                    let sample = &record.samples[sample];
                    if call.outcome() == Kind::Fail && sample.outcome == Outcome::Ok {
                        refusals.insert(call.last_event().index);
                    }
                    Some(Extra::Request {
                        request: sample.number,
                        scheduled: sample.scheduled,
                    })
                } else if let Some((_, fault)) = faults.next_if(|it| it.0 == event.index) {
                    Some(self.extra_of_fault(fault))
                } else {
                    refusals
                        .remove(&event.index)
                        .then_some(Extra::Refusal { served: true })
                };
            serde_json::to_writer(&mut out, &Line { event, extra })?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }

    fn extra_of_fault(&self, fault: usize) -> Extra {
        let episode = &self.record.episodes[fault];
        let others = episode.strike.iter().map(|it| &it.others);
        Extra::Fault {
            fault,
            from: others
                .flat_map(|it| self.setup.topology.names(it))
                .collect(),
            one_way: episode.fault.effect.is_one_way(),
        }
    }
}
