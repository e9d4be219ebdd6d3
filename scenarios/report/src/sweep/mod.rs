//! The sum of many runs, and the folder that keeps it while they go on.

mod error;
mod failed_run;
mod folder;
mod merge;
mod plan;
mod result;
mod shard;

pub use self::{
    error::SweepError,
    failed_run::{FailedRun, Rerun},
    folder::SweepFolder,
    plan::SweepPlan,
    result::SweepResult,
    shard::Shard,
};
