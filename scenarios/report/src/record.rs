//! What the runner saw of a run, beside the servers' trace.

use caplab_history::{Check, Finding, History, Operation, Witness};
use caplab_sim::Episode;

use crate::Log;

/// What the runner saw.
#[derive(Default)]
pub struct Record {
    /// Everything that clients saw.
    pub history: History,
    /// The operations of the load.
    pub samples: Vec<Sample>,
    /// Why some events of the history happened, in the order of their index.
    pub causes: Vec<(u32, Cause)>,
    /// What became of each fault.
    pub episodes: Vec<Episode>,
    /// The index of the first event after clients were asked to finish, if they were.
    pub final_phase: Option<usize>,
    /// Whether they all did finish.
    pub finished: bool,
    /// The first time that progress was due and did not come.
    pub stall: Option<Witness>,
    /// How the replicas differed at the end.
    pub divergence: Option<Witness>,
    /// What each invariant over the servers' states found.
    pub state_findings: Vec<(Check, Finding)>,
    /// The first of those to be violated before the load, and how many steps had been taken by
    /// then. Times cannot tell, since all are 0 until the load begins.
    pub early_violation: Option<(Check, usize)>,
    /// On real processes, the faults and checks that were left out.
    pub skipped: Option<Vec<String>>,
    /// The name and the output of each real process, or of each program in a simulation.
    pub logs: Vec<(String, Vec<u8>)>,
    /// The output of those programs, line by line.
    pub output: Vec<Log>,
    /// Whether a service that elects a leader turned out to tell no epochs.
    pub lacks_epochs: bool,
}

impl Record {
    /// Each call that belongs to an operation of the load, with the position of that one's sample.
    pub fn calls(&self) -> impl Iterator<Item = (Operation<'_>, usize)> {
        let last = self.samples.iter().map(|it| it.number).max().unwrap_or(0);
        let mut positions = vec![None; last as usize + 1];
        for (position, sample) in (0_u32..).zip(&self.samples) {
            positions[sample.number as usize] = Some(position);
        }
        let mut causes = self.causes.iter().peekable();
        self.history.operations().filter_map(move |call| {
            let start = call.start() as u32;
            while causes.next_if(|(index, _)| *index < start).is_some() {}
            match causes.next_if(|(index, _)| *index == start)?.1 {
                Cause::Operation(number) => {
                    Some((call, (*positions.get(number as usize)?)? as usize))
                }
                Cause::Fault(_) => None,
            }
        })
    }
}

/// What an event of the history belongs to.
#[derive(Clone, Copy)]
pub enum Cause {
    /// The operation of this number.
    Operation(u32),
    /// The fault at this position in the plan.
    Fault(u32),
}

/// One scheduled operation.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Whose it is.
    pub client: usize,
    /// Its number in the run.
    pub number: u64,
    /// Nanoseconds since the load began.
    pub scheduled: u64,
    /// From then until it ended.
    pub latency: u64,
    /// How it ended.
    pub outcome: Outcome,
}

impl Sample {
    /// When it ended.
    pub fn end(&self) -> u64 {
        self.scheduled + self.latency
    }
}

/// How an operation counts towards availability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was served. A compare-and-set that is rightly refused was served too.
    Ok,
    /// It was not, and certainly had no effect.
    Failed,
    /// It was not, and may have had an effect.
    Unknown,
}
