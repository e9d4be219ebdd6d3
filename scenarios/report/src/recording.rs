//! A finished run, with all that it takes to tell of it.

use std::{sync::OnceLock, time::Duration};

use caplab_faults::Topology;
use caplab_history::{Check, History};
use caplab_sim::Trace;

use crate::{Metrics, Record, RunResult, text::Cause};

/// A finished run. Its `Display` is what `caplab run` prints.
pub struct Recording {
    /// What was asked for.
    pub setup: Setup,
    /// The verdict, the checks and the figures.
    pub result: RunResult,
    /// What the runner saw.
    pub record: Record,
    /// What the servers did.
    pub trace: Trace,
    /// What the figures come from.
    pub metrics: Metrics,
    /// Found when it is first asked for, since that reads the whole trace.
    pub(crate) cause: OnceLock<Option<Cause>>,
}

/// What a report says of a run's scenario.
pub struct Setup {
    /// What it is about.
    pub description: String,
    /// Its hosts and services.
    pub topology: Topology,
    /// How many clients there are.
    pub clients: usize,
    /// How many operations they are to do.
    pub operations: u64,
    /// How long the load lasts.
    pub duration: Duration,
    /// The checks that it sets out to violate.
    pub demonstrates: Vec<Check>,
    /// The command, or the line of Rust, that does this run again.
    pub replay: String,
}

impl Recording {
    /// A recording with these fields.
    pub fn new(
        setup: Setup,
        result: RunResult,
        record: Record,
        trace: Trace,
        metrics: Metrics,
    ) -> Self {
        Self {
            setup,
            result,
            record,
            trace,
            metrics,
            cause: OnceLock::new(),
        }
    }

    pub(crate) fn history(&self) -> &History {
        &self.record.history
    }
}
