//! The result of a comparison, as `--json` gives it.

use std::collections::BTreeMap;

use caplab_history::Check;
use serde::Serialize;

use crate::{Availability, FaultCounts, Latency, OperationCounts};

/// What each variant paid. Its `Display` is what `caplab compare` prints.
#[derive(Clone, Debug, Serialize)]
pub struct CompareResult {
    /// The version of this format.
    pub format: u32,
    /// The scenario's name.
    pub scenario: String,
    /// In the order given, with the last key changing fastest.
    pub variants: Vec<Variant>,
    /// Why a program could not be run. The comparison ended with that run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// The runs of one choice of settings, taken together.
#[derive(Clone, Debug, Serialize)]
pub struct Variant {
    /// The keys that were varied, each with its value as typed.
    pub set: BTreeMap<String, String>,
    /// How many runs there were.
    pub runs: u64,
    /// How many of them violated any check, promised or not.
    pub anomalous_runs: u64,
    /// The faults of its runs.
    pub faults: FaultCounts,
    /// The scheduled operations.
    pub ops: OperationCounts,
    /// The share of them that succeeded.
    pub availability: Availability,
    /// Of those that did, to three significant digits.
    pub latency_ms: Latency,
    /// The median of its failovers.
    pub failover_ms: Option<f64>,
    /// For each check that was violated, in how many runs.
    pub violations: BTreeMap<Check, u64>,
    /// For each check that could not decide, in how many runs.
    pub undecided: BTreeMap<Check, u64>,
    /// What these settings promise.
    pub promises: Vec<Check>,
}
