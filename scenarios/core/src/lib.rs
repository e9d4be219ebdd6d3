//! Scenario files, and what runs and judges them.
//!
//! Data flows one way: a [`Scenario`] and a seed give a plan; the plan gives a [`Run`], with a
//! history and a trace; those give the checks and figures of a [`RunResult`]; and that is printed.
//! The runner knows no system under test: those come as a [`Workload`] and its [`Service`]s, or
//! as a [`Test`] made of closures.

mod catalog;
mod compare;
mod console;
mod damage;
mod harness;
mod hunt;
mod invariant;
mod recorder;
mod run;
mod scenario;
mod service;
mod shrink;
mod sweep;
mod timeout;
mod workload;

pub use caplab_report::{
    Availability, CheckResult, CompareResult, Doubt, FailedRun, FaultCounts, FaultResult, Latency,
    OperationCounts, Outcome, Report, RunResult, Shard, SweepError, SweepResult, Variant, Varied,
    Verdict,
};
pub use caplab_settings::{Error as ScenarioError, Setting};
pub use caplab_sim::{Effort, Episode};
pub use catalog::{Bundle, Catalog, Programs};
pub use compare::Comparison;
pub use console::Console;
pub use damage::Damage;
pub use harness::{Test, refused};
pub use hunt::{Hunt, HuntResult};
pub use invariant::{Change, Invariant, Judgement};
pub use recorder::{Call, Recorder};
pub use run::Run;
#[cfg(feature = "real")]
pub use run::{RealError, RealServers};
pub use scenario::{Scenario, Table, Tunable};
pub use service::{Service, Site};
pub use shrink::{ShrinkProgress, Shrinker, Shrunk};
pub use sweep::Sweep;
pub use timeout::Timeout;
pub use workload::{Client, Evidence, Operation, Seat, Tolerance, Workload};
