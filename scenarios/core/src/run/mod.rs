//! One run of a scenario.

mod conductor;
mod judge;
mod load;
#[cfg(feature = "real")]
mod real;
mod settle;
mod simulated;

use std::{fmt, io};

use caplab_history::{Check, History};
use caplab_report::{Metrics, Record, Recording, Setup};
use caplab_sim::{Effort, Trace};

#[cfg(feature = "real")]
pub use self::real::{RealError, RealServers};
pub(crate) use self::{
    conductor::PROBES,
    simulated::{Keep, simulate},
};
use crate::{Report, RunResult, Scenario, Verdict};

/// A finished run. Its `Display` is what `caplab run` prints.
pub struct Run {
    /// With nothing left to draw.
    pub(crate) scenario: Scenario,
    /// Whether it had to violate what its scenario demonstrates.
    demonstrating: bool,
    pub(crate) recording: Recording,
}

impl Scenario {
    /// Simulates `seed`, and keeps the detail that a report needs. The same seed gives the same
    /// run within one version of caplab.
    pub fn run(&self, seed: u64) -> Run {
        let drawn = self.drawn(seed);
        let (record, trace) = simulate(&drawn, Keep::Detail);
        Run::new(drawn, record, trace, self.is_unchanged(seed))
    }

    /// The same run as one of many: without detail, and with nothing to demonstrate.
    pub(crate) fn run_briefly(&self, seed: u64) -> Run {
        let drawn = self.drawn(seed);
        let (record, trace) = simulate(&drawn, Keep::Verdict);
        Run::new(drawn, record, trace, false)
    }

    /// Runs a scenario that has been [drawn](Self::drawn), and keeps the abstract states.
    pub(crate) fn explore(self) -> Run {
        let (record, trace) = simulate(&self, Keep::States);
        Run::new(self, record, trace, false)
    }

    /// The same run again, with detail.
    pub(crate) fn replay(&self) -> Run {
        let (record, trace) = simulate(self, Keep::Detail);
        Run::new(self.clone(), record, trace, false)
    }
}

impl Run {
    fn new(scenario: Scenario, mut record: Record, trace: Trace, demonstrating: bool) -> Self {
        settle::samples(&mut record);
        record.samples.sort_by_cached_key(|it| it.scheduled);
        let setup = Setup {
            description: scenario.description.clone(),
            topology: scenario.topology(),
            clients: scenario.clients,
            operations: scenario.operations,
            duration: scenario.duration,
            demonstrates: scenario.demonstrates.clone(),
            replay: scenario.command("run", scenario.seed),
        };
        let metrics = Metrics::new(&setup.topology, &record, &trace);
        let result = judge::result(&scenario, &record, &trace, &metrics, demonstrating);
        let recording = Recording::new(setup, result, record, trace, metrics);
        Self {
            scenario,
            demonstrating,
            recording,
        }
    }

    /// The verdict, the checks and the figures.
    pub fn result(&self) -> &RunResult {
        &self.recording.result
    }

    /// The broken promise that says most about the cause: a panic, else an invariant among the
    /// servers, else what clients saw. `recovers` comes last.
    pub(crate) fn first_broken_promise(&self) -> Option<Check> {
        let broken = self.result().broken_promises().map(|it| it.name);
        broken.min_by_key(|it| *it != Check::NoPanic)
    }

    /// How much work the simulator did for this run.
    pub fn effort(&self) -> Effort {
        self.recording.trace.effort
    }

    /// Everything that the clients saw.
    pub fn history(&self) -> &History {
        &self.recording.record.history
    }

    /// The name and the output of each server, if they were real processes, or else of each
    /// program that the simulation ran.
    pub fn server_logs(&self) -> &[(String, Vec<u8>)] {
        &self.recording.record.logs
    }

    /// Writes the history as JSON lines, and says in it which operation of the load or which fault
    /// each event belongs to.
    pub fn write_history(&self, out: impl io::Write) -> io::Result<()> {
        self.recording.write_history(out)
    }

    /// A scenario file that replays this run, with every drawn fault, speed and size written out.
    pub fn replay_file(&self) -> String {
        let scenario = &self.scenario;
        scenario.to_toml(scenario.seed, &scenario.faults, self.demonstrating)
    }

    /// What happened, in a few sentences.
    pub fn story(&self) -> Vec<String> {
        self.recording.story()
    }

    /// What led to the first violation, in a few sentences that end with it. Empty if there is none.
    pub fn causes(&self) -> Vec<String> {
        self.recording.causes()
    }

    /// The timeline that `caplab run` prints.
    pub fn timeline(&self) -> String {
        self.recording.timeline()
    }

    /// The story, the timeline, the cluster, the messages and the witnesses, as a page.
    pub fn report(&self) -> Report {
        self.recording.report()
    }

    /// For tests: panics with the full account unless the verdict is a pass.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.recording.result.verdict == Verdict::Pass, "\n{self}");
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.recording.fmt(out)
    }
}
