//! The share of operations that were served: overall, during faults, and on each side.

use std::ops::AddAssign;

use super::{Exposures, Reach};
use crate::{Availability, OperationCounts, Outcome, Sample};

/// The operations that were scheduled under some condition, such as a fault.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    pub(crate) scheduled: u64,
    /// Those that were served before the condition ended.
    pub(crate) served: u64,
    /// Those that waited it out.
    pub(crate) served_afterwards: u64,
}

impl Window {
    fn count(&mut self, sample: &Sample, end: u64) {
        self.scheduled += 1;
        match sample.outcome {
            Outcome::Ok if sample.end() < end => self.served += 1,
            Outcome::Ok => self.served_afterwards += 1,
            Outcome::Failed | Outcome::Unknown => {}
        }
    }

    fn share(&self) -> Option<f64> {
        (self.scheduled > 0).then(|| self.served as f64 / self.scheduled as f64)
    }
}

impl AddAssign for Window {
    fn add_assign(&mut self, other: Self) {
        self.scheduled += other.scheduled;
        self.served += other.served;
        self.served_afterwards += other.served_afterwards;
    }
}

/// The scheduled operations, counted by what their clients were exposed to. Tallies add up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// All of them.
    pub ops: OperationCounts,
    pub(crate) during_faults: Window,
    pub(crate) majority: Window,
    pub(crate) minority: Window,
}

impl Tally {
    pub(crate) fn new(samples: &[Sample], exposures: &Exposures) -> Self {
        let mut tally = Self::default();
        for sample in samples {
            tally.ops.count(sample.outcome);
            if let Some(calm) = exposures.calm_at(sample) {
                tally.during_faults.count(sample, calm);
            }
            match exposures.reach(sample) {
                Some((Reach::Majority, until)) => tally.majority.count(sample, until),
                Some((Reach::Minority, until)) => tally.minority.count(sample, until),
                None => {}
            }
        }
        tally
    }

    /// The shares that were served.
    pub fn availability(&self) -> Availability {
        Availability {
            overall: self.ops.share_ok().unwrap_or(0.0),
            during_faults: self.during_faults.share(),
            majority: self.majority.share(),
            minority: self.minority.share(),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.ops += other.ops;
        self.during_faults += other.during_faults;
        self.majority += other.majority;
        self.minority += other.minority;
    }
}
