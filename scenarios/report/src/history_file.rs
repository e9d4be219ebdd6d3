//! `history.jsonl`: the history, with what it takes to work out a run's figures from it.

use std::io;

use caplab_history::{Event, Kind};
use rustc_hash::FxHashMap;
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
        let mut extras = self.extras();
        for event in self.history().events() {
            let extra = extras.remove(&event.index);
            serde_json::to_writer(&mut out, &Line { event, extra })?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }

    /// By the index of their event.
    fn extras(&self) -> FxHashMap<usize, Extra> {
        let (record, topology) = (&self.record, &self.setup.topology);
        let samples: FxHashMap<_, _> = record.samples.iter().map(|it| (it.number, it)).collect();
        let failures = record.history.operations().filter_map(|it| {
            let failure = it.completion.filter(|it| it.kind == Kind::Fail)?;
            Some((it.start(), failure.index))
        });
        let failures: FxHashMap<_, _> = failures.collect();
        let mut extras = FxHashMap::default();
        for &(index, cause) in &record.causes {
            match cause {
                Cause::Operation(request) => {
                    let Some(sample) = samples.get(&request) else {
                        continue;
                    };
                    let scheduled = sample.scheduled;
                    extras.insert(index, Extra::Request { request, scheduled });
                    let refusal = (failures.get(&index)).filter(|_| sample.outcome == Outcome::Ok);
                    extras.extend(refusal.map(|it| (*it, Extra::Refusal { served: true })));
                }
                Cause::Fault(fault) => {
                    let episode = &record.episodes[fault];
                    let others = episode.strike.iter().map(|it| &it.others);
                    let extra = Extra::Fault {
                        fault,
                        from: others.flat_map(|it| topology.names(it)).collect(),
                        one_way: episode.fault.effect.is_one_way(),
                    };
                    extras.insert(index, extra);
                }
            }
        }
        extras
    }
}
