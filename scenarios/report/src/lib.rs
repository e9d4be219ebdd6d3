//! Results as plain data, and all the ways in which they are shown.
//!
//! The runner hands over a [`Recording`]. Each figure is computed once, in [`Metrics`], and the
//! terminal text, the story, the JSON and the HTML page all show that value. Nothing here runs
//! anything, or knows any system under test.

mod comparison;
mod history_file;
mod html;
mod log;
mod metrics;
mod naming;
mod record;
mod recording;
mod result;
mod sides;
mod sweep;
mod text;

pub use comparison::{CompareResult, Variant};
pub use html::{Report, clip};
pub use log::Log;
pub use metrics::{Metrics, Tally, seconds};
pub use record::{Cause, Outcome, Record, Sample};
pub use recording::{Recording, Setup};
pub use result::{
    Availability, CheckResult, Doubt, FaultCounts, FaultResult, Latency, OperationCounts,
    RunResult, Varied, Verdict,
};
pub use sweep::{FailedRun, Rerun, Shard, SweepError, SweepFolder, SweepPlan, SweepResult};
pub use text::{count, counted, percent, time};

/// The version of the scenario and result formats that this build writes.
pub const FORMAT: u32 = 1;
