//! Every batch that any leader of a partition has appended.
//!
//! Each leadership adds a branch to the log that it inherited, so the batches form a tree. A
//! replica's log is the path from the root to its last batch, and is named by that position.

use std::collections::BTreeMap;

use bytes::Bytes;
use caplab_kafka::batch::Header;
use caplab_stream::reports::Position;

#[derive(Clone, Default)]
pub(super) struct Lineage {
    /// By epoch: the end of the inherited log, and the batches that followed.
    branches: BTreeMap<i32, (Position, Vec<Bytes>)>,
    /// The highest watermark of any leader.
    pub(super) committed: Position,
    /// The epoch of that leader.
    pub(super) committed_in: i32,
}

pub(super) fn header(batch: &[u8]) -> Header<'_> {
    Header::parse(batch).expect("a log holds only batches")
}

/// How a witness names a position.
pub(super) fn batch_at(position: Position) -> String {
    format!("batch {} of epoch {}", position.index, position.epoch)
}

impl Lineage {
    pub(super) fn begin(&mut self, epoch: i32, inherited: Position) {
        self.branches
            .entry(epoch)
            .or_insert((inherited, Vec::new()));
    }

    pub(super) fn append(&mut self, epoch: i32, batch: Bytes) {
        if let Some((_, batches)) = self.branches.get_mut(&epoch) {
            batches.push(batch);
        }
    }

    /// The end of the log that the leader of `epoch` began with.
    pub(super) fn inherited(&self, epoch: i32) -> Option<Position> {
        Some(self.branches.get(&epoch)?.0)
    }

    /// The end of its log now.
    pub(super) fn end(&self, epoch: i32) -> Option<Position> {
        let (inherited, batches) = self.branches.get(&epoch)?;
        let index = inherited.index + batches.len() as u64;
        Some(match batches.is_empty() {
            true => *inherited,
            false => Position { epoch, index },
        })
    }

    /// The last batch of each earlier epoch in the log that ends at `end`, from the latest back.
    pub(super) fn epoch_ends(&self, end: Position) -> impl Iterator<Item = Position> {
        let before = |end: &Position| self.inherited(end.epoch).filter(|it| it.epoch < end.epoch);
        std::iter::successors(before(&end), before)
    }

    /// The batch at `index` of the log that ends at `end`.
    pub(super) fn get(&self, mut end: Position, index: u64) -> Option<(Position, &Bytes)> {
        while index <= end.index {
            let (epoch, (inherited, batches)) = (end.epoch, self.branches.get(&end.epoch)?);
            if let Some(place) = index.checked_sub(inherited.index + 1) {
                return Some((Position { epoch, index }, batches.get(place as usize)?));
            }
            end = Some(*inherited).filter(|it| it.epoch < epoch)?;
        }
        None
    }

    /// Whether the log that ends at `end` begins with the one that ends at `part`.
    pub(super) fn extends(&self, end: Position, part: Position) -> bool {
        part == Position::default() || self.get(end, part.index).is_some_and(|it| it.0 == part)
    }

    /// The batches of the log that ends at `end`, from the last to the first.
    pub(super) fn back_from(&self, end: Position) -> impl Iterator<Item = &Bytes> {
        ((1..=end.index).rev()).map_while(move |index| Some(self.get(end, index)?.1))
    }

    /// The offset that follows the log that ends at `end`.
    pub(super) fn offset_after(&self, end: Position) -> i64 {
        (self.back_from(end).next()).map_or(0, |it| header(it).next_offset())
    }

    /// The committed batches, from the one with `offset` on.
    pub(super) fn committed_from(&self, offset: i64) -> impl Iterator<Item = &Bytes> {
        let batch = move |index| Some(self.get(self.committed, index)?.1);
        let (mut low, mut high) = (1, self.committed.index + 1);
        while low < high {
            let middle = low.midpoint(high);
            match batch(middle).is_some_and(|it| header(it).next_offset() > offset) {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        (low..).map_while(batch)
    }
}
