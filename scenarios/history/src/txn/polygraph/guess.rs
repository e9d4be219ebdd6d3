//! The order of versions that the topological order suggests, and where it may not work.

use std::collections::BTreeSet;

use super::versions::Versions;
use crate::txn::table::{StepId, TransactionId};

pub(super) struct Guess<'a> {
    versions: &'a Versions<'a>,
    /// The place of each transaction's commit.
    places: Vec<u32>,
    /// Each version, by its key and that place.
    sorted: BTreeSet<(usize, u32, StepId)>,
    /// The versions that have to be compared with the next of their key.
    pub(super) unchecked: BTreeSet<StepId>,
}

impl<'a> Guess<'a> {
    pub(super) fn new(versions: &'a Versions<'a>, places: Vec<u32>) -> Self {
        let mut guess = Self {
            versions,
            places,
            sorted: BTreeSet::new(),
            unchecked: BTreeSet::new(),
        };
        guess.sorted = versions.all().iter().map(|it| guess.entry(*it)).collect();
        guess
    }

    fn entry(&self, version: StepId) -> (usize, u32, StepId) {
        let step = &self.versions.table.steps[version];
        (step.key, self.places[step.transaction], version)
    }

    /// Each version with the next of its key.
    pub(super) fn neighbours(&self) -> impl Iterator<Item = (StepId, StepId)> {
        let pairs = self.sorted.iter().zip(self.sorted.iter().skip(1));
        pairs.filter_map(|(one, next)| (one.0 == next.0).then_some((one.2, next.2)))
    }

    pub(super) fn after(&self, version: StepId) -> Option<StepId> {
        let entry = self.entry(version);
        let next = self.sorted.range(entry..).nth(1)?;
        (next.0 == entry.0).then_some(next.2)
    }

    fn uncheck_previous(&mut self, version: StepId) {
        let entry = self.entry(version);
        let previous = self.sorted.range(..entry).next_back();
        (self.unchecked).extend(previous.filter(|it| it.0 == entry.0).map(|it| it.2));
    }

    /// Notes that something changed about a transaction, which now commits at `place`.
    pub(super) fn update(&mut self, id: TransactionId, place: u32) {
        let versions = self.versions;
        for &version in versions.written_by(id) {
            self.uncheck_previous(version);
            self.sorted.remove(&self.entry(version));
        }
        self.places[id] = place;
        for &version in versions.written_by(id) {
            self.sorted.insert(self.entry(version));
            self.uncheck_previous(version);
            self.unchecked.insert(version);
        }
        self.unchecked.extend(versions.read_by(id));
    }
}
