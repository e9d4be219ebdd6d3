//! The masters' logs, as a tree.
//!
//! Each master continues a prefix of an earlier one's log. So a position stands for a whole log,
//! and two logs can be compared by their last records. `store-logs-fit` holds the disks to this
//! tree.

use std::collections::BTreeMap;

use caplab_store::Position;

/// For each epoch that has had a master, the record that its first one follows.
#[derive(Clone, Default)]
pub(super) struct Reigns(BTreeMap<u64, Position>);

impl Reigns {
    /// The master of `epoch` continues the log that ends at `base`.
    pub(super) fn begin(&mut self, epoch: u64, base: Position) {
        if base.epoch < epoch {
            self.0.entry(epoch).or_insert(base);
        }
    }

    /// The record that the first one of `epoch` follows, if that epoch has had a master.
    pub(super) fn base(&self, epoch: u64) -> Option<Position> {
        self.0.get(&epoch).copied()
    }

    /// The record at `index` in the log of the master of `epoch`.
    pub(super) fn at(&self, mut epoch: u64, index: u64) -> Position {
        while let Some(base) = self.base(epoch).filter(|it| index <= it.index) {
            epoch = base.epoch;
        }
        Position { epoch, index }
    }

    /// Whether the log that ends at `last` has `record`.
    pub(super) fn has(&self, last: Position, record: Position) -> bool {
        record.index <= last.index && self.at(last.epoch, record.index) == record
    }

    /// The last record of the log that ends at `last` which the master of `epoch` has too.
    pub(super) fn shared(&self, mut last: Position, epoch: u64) -> Position {
        let index = u64::MAX;
        let mut other = Position { epoch, index };
        while last.epoch != other.epoch {
            let later = if last > other { &mut last } else { &mut other };
            *later = self.base(later.epoch).unwrap_or_default();
        }
        last.min(other)
    }
}

/// A record, for a witness.
pub(super) fn words(Position { epoch, index }: Position) -> String {
    format!("index {index} of epoch {epoch}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_logs_share_the_records_before_their_branches_part() {
        let at = |epoch, index| Position { epoch, index };
        let mut reigns = Reigns::default();
        for (epoch, base) in [(1, at(0, 0)), (2, at(1, 5)), (3, at(1, 3)), (5, at(2, 7))] {
            reigns.begin(epoch, base);
        }
        assert_eq!([5, 7, 8].map(|it| reigns.at(5, it).epoch), [1, 2, 5]);
        assert!(reigns.has(at(5, 8), at(1, 5)) && !reigns.has(at(5, 8), at(1, 6)));
        assert!(reigns.has(at(3, 9), at(0, 0)) && !reigns.has(at(3, 9), at(1, 4)));
        assert_eq!(reigns.shared(at(5, 9), 3), at(1, 3));
        assert_eq!(reigns.shared(at(2, 9), 5), at(2, 7));
        assert_eq!(reigns.shared(at(1, 2), 5), at(1, 2));
    }
}
