//! Which master wrote which part of a log.
//!
//! An epoch has one master, which writes each index once. So two logs that have the same epoch at
//! an index are the same up to there, and comparing lineages finds where they part.

use serde::{Deserialize, Serialize};

/// A record of a log. The order is that by which logs rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The epoch of the master that wrote it.
    pub epoch: u64,
    /// Its index. Every log begins with an imagined record 0 of epoch 0.
    pub index: u64,
}

/// The start of one master's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Reign {
    epoch: u64,
    first: u64,
}

/// The reigns of a log, oldest first. Every log begins with an imagined record 0 of epoch 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lineage(Vec<Reign>);

impl Default for Lineage {
    fn default() -> Self {
        Self(vec![Reign { epoch: 0, first: 0 }])
    }
}

impl Lineage {
    pub(crate) fn last_epoch(&self) -> u64 {
        self.0.last().map_or(0, |reign| reign.epoch)
    }

    /// The first record of each reign.
    pub(crate) fn beginnings(&self) -> Vec<Position> {
        let first = |&Reign { epoch, first }| Position {
            epoch,
            index: first,
        };
        self.0.iter().map(first).collect()
    }

    /// Takes note of a record. One that the lineage already covers changes nothing.
    pub(crate) fn note(&mut self, first: u64, epoch: u64) {
        if epoch > self.last_epoch() {
            self.0.push(Reign { epoch, first });
        }
    }

    pub(crate) fn truncate_after(&mut self, index: u64) {
        self.0.retain(|reign| reign.first <= index);
    }

    /// Forgets the reigns that ended before `index`.
    pub(crate) fn drop_before(&mut self, index: u64) {
        let begun = self.0.partition_point(|reign| reign.first <= index);
        self.0.drain(..begun.saturating_sub(1));
    }

    /// The latest `count` reigns.
    pub(crate) fn recent(&self, count: usize) -> Self {
        Self(self.0[self.0.len().saturating_sub(count)..].to_vec())
    }

    /// Each reign's epoch and last index, newest first, in a log that ends at `last`.
    fn endings(&self, last: u64) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().rev().scan(last, |end, reign| {
            let ending = (reign.epoch, *end);
            *end = reign.first.saturating_sub(1);
            Some(ending)
        })
    }

    /// The last index at which two logs agree, unless that is older than either remembers.
    pub(crate) fn shared(&self, last: u64, other: &Self, other_last: u64) -> Option<u64> {
        other.endings(other_last).find_map(|(epoch, other_end)| {
            let (_, end) = self.endings(last).find(|ending| ending.0 == epoch)?;
            Some(end.min(other_end))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn lineage(epochs: &[u64]) -> Lineage {
        let mut lineage = Lineage::default();
        for (index, &epoch) in (1..).zip(epochs) {
            lineage.note(index, epoch);
        }
        lineage
    }

    fn shared(one: &[u64], other: &[u64]) -> Option<u64> {
        lineage(one).shared(one.len() as u64, &lineage(other), other.len() as u64)
    }

    #[test]
    fn a_parting_that_is_forgotten_is_unknown() {
        let mut master = lineage(&[1, 1, 3, 3, 4]);
        master.drop_before(2);
        assert_eq!(master.shared(5, &lineage(&[1, 1, 1]), 3), Some(2));
        master.drop_before(3);
        assert_eq!(master.shared(5, &lineage(&[1, 1, 1]), 3), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each master continues a prefix of some earlier log.
        #[test]
        fn logs_share_their_common_prefix(reigns in vec((any::<[Index; 2]>(), 1..4usize), 1..8)) {
            let mut logs = vec![Vec::new()];
            for (epoch, ([parent, kept], length)) in (1..).zip(reigns) {
                let mut log = parent.get(&logs).clone();
                log.truncate(kept.index(log.len() + 1));
                log.extend(vec![epoch; length]);
                logs.push(log);
            }
            for (one, other) in logs.iter().flat_map(|one| logs.iter().map(move |it| (one, it))) {
                let common = one.iter().zip(other).take_while(|(a, b)| a == b).count();
                prop_assert_eq!(shared(one, other), Some(common as u64));
            }
        }
    }
}
