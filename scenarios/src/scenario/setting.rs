//! The settings that a scenario's workload and services read.

use serde::Serialize;

use super::Scenario;

/// A key that [`Scenario::set`] takes, with a single value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// Dotted, such as `store.sync`.
    pub key: String,
    /// What the file or the default says, as `--set` takes it. Empty for a default with no name.
    pub value: String,
    /// The values that it may have, if they are named.
    pub choices: Vec<String>,
    /// The least and the greatest value of a number or a duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<[String; 2]>,
}

impl Scenario {
    /// Its settings, in the order in which they are read. Lists and faults are not among them.
    pub fn settings(&self) -> &[Setting] {
        &self.settings
    }

    /// How many operations a run schedules.
    pub fn operations(&self) -> u64 {
        self.operations
    }
}
