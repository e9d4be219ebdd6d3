//! Scenario files, and what runs and judges them.
//!
//! Data flows one way: a [`Scenario`] and a seed give a plan; the plan gives a [`Run`], with a
//! history and a trace; those give the checks and metrics of a [`RunResult`]; and that is printed.
//! The runner knows no system under test: those come as a [`Workload`] and its [`Service`]s.

mod catalog;
mod compare;
mod damage;
mod metrics;
mod recorder;
mod report;
mod result;
mod run;
mod scenario;
mod service;
mod services;
mod shrink;
mod sides;
mod sweep;
mod text;
mod timeout;
mod workload;
mod workloads;

pub use catalog::Catalog;
pub use compare::{CompareResult, Comparison, Variant};
pub use damage::Damage;
pub use recorder::{Call, Recorder};
pub use report::Report;
use result::Doubt;
pub use result::{
    Availability, CheckResult, FaultCounts, FaultResult, Latency, OperationCounts, RunResult,
    Verdict,
};
pub use run::{RealError, RealServers, Run};
pub use scenario::{Scenario, ScenarioError, Setting, Table};
pub use service::{Service, Site};
pub use shrink::Shrunk;
pub use sweep::{FailedRun, Shard, Sweep, SweepError, SweepResult};
pub use timeout::Timeout;
pub use workload::{Client, Evidence, Operation, Outcome, Seat, Tolerance, Workload};

/// Figures as results print them, for the course.
#[doc(hidden)]
pub mod figures {
    pub use crate::text::{count, percent, time};
}

/// The version of the scenario and result formats that this build writes.
const FORMAT: u32 = 1;
