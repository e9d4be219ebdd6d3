//! One run of a scenario.

mod conductor;
mod history_file;
mod judge;
mod load;
mod real;
mod settle;
mod simulated;

use caplab_history::History;
use caplab_sim::Trace;

pub use self::real::{RealError, RealServers};
pub(crate) use self::{conductor::Record, load::Sample};
use crate::{RunResult, Scenario, Verdict, metrics::Metrics};

/// A finished run. Its `Display` is what `caplab run` prints.
pub struct Run {
    pub(crate) scenario: Scenario,
    pub(crate) result: RunResult,
    pub(crate) record: Record,
    pub(crate) trace: Trace,
    pub(crate) metrics: Metrics,
}

impl Scenario {
    /// Simulates `seed`, and keeps the detail that a report needs. The same seed gives the same
    /// run within one version of caplab.
    pub fn run(&self, seed: u64) -> Run {
        let (record, trace) = simulated::run(self, seed, true);
        Run::new(self, seed, record, trace, self.is_unchanged(seed))
    }

    /// The same run as one of many: without detail, and with nothing to demonstrate.
    pub(crate) fn run_briefly(&self, seed: u64) -> Run {
        let (record, trace) = simulated::run(self, seed, false);
        Run::new(self, seed, record, trace, false)
    }
}

impl Run {
    fn new(
        scenario: &Scenario,
        seed: u64,
        mut record: Record,
        trace: Trace,
        demonstrating: bool,
    ) -> Self {
        settle::samples(&mut record);
        record.samples.sort_by_key(|it| it.scheduled);
        let metrics = Metrics::new(scenario, &record, &trace);
        Self {
            result: judge::result(scenario, seed, &record, &trace, &metrics, demonstrating),
            scenario: scenario.clone(),
            record,
            trace,
            metrics,
        }
    }

    /// The verdict, the checks and the figures.
    pub fn result(&self) -> &RunResult {
        &self.result
    }

    /// Everything that the clients saw.
    pub fn history(&self) -> &History {
        &self.record.history
    }

    /// The name and the output of each server, if they were real processes.
    pub fn server_logs(&self) -> &[(String, Vec<u8>)] {
        &self.record.logs
    }

    /// A scenario file that replays this run, with every drawn fault written out.
    pub fn replay_file(&self) -> String {
        let (scenario, seed) = (&self.scenario, self.result.seed);
        scenario.to_toml(seed, &scenario.plan(seed), scenario.is_unchanged(seed))
    }

    /// For tests: panics with the full account unless the verdict is a pass.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.result.verdict == Verdict::Pass, "\n{self}");
    }
}
