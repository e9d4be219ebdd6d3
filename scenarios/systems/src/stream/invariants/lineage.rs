//! Every batch that any leader of a partition has appended.
//!
//! Each leadership adds a branch to the log that it inherited, so the batches form a tree. A
//! replica's log is the path from the root to its last batch, and is named by that position.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use caplab_kafka::batch::{HEADER_SIZE, Header, Sequence};
use caplab_stream::reports::{GroupEntry, Position};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Default)]
pub(super) struct Lineage {
    /// By rising epoch.
    branches: Vec<Branch>,
    /// Whether it is of the offsets topic, whose records the judges read.
    has_entries: bool,
    /// The highest watermark of any leader.
    pub(super) committed: Position,
    /// The epoch of that leader.
    pub(super) committed_in: i32,
}

/// What one leader has added.
#[derive(Clone, Default)]
struct Branch {
    epoch: i32,
    /// The end of the log that it began with.
    inherited: Position,
    batches: Vec<Summary>,
    /// The same batches in full, in the offsets topic only.
    entries: Vec<Bytes>,
    /// Where each idempotent producer's batches are among them.
    producers: BTreeMap<i64, Vec<u32>>,
}

/// What is remembered of a batch.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    /// Of all its bytes.
    pub(super) digest: u64,
    /// Of those behind its header, which the leader leaves as the producer sent them.
    pub(super) records_digest: u64,
    pub(super) base_offset: i64,
    next_offset: i64,
    pub(super) sequence: Option<Sequence>,
    pub(super) record_count: i32,
    pub(super) size: u32,
}

pub(super) fn digest(batch: &[u8]) -> u64 {
    xxh3_64(batch)
}

pub(super) fn records_digest(batch: &[u8]) -> u64 {
    xxh3_64(&batch[HEADER_SIZE..])
}

pub(super) fn header(batch: &[u8]) -> Header<'_> {
    Header::parse(batch).expect("a log holds only batches")
}

/// How a witness names a position.
pub(super) fn batch_at(position: Position) -> String {
    format!("batch {} of epoch {}", position.index, position.epoch)
}

impl Summary {
    fn of(batch: &[u8]) -> Self {
        let header = header(batch);
        Self {
            digest: digest(batch),
            records_digest: records_digest(batch),
            base_offset: header.base_offset(),
            next_offset: header.next_offset(),
            sequence: header.sequence(),
            record_count: header.record_count(),
            size: batch.len() as u32,
        }
    }
}

impl Branch {
    /// The index of the batch at `place` among its own.
    fn index(&self, place: usize) -> u64 {
        self.inherited.index + 1 + place as u64
    }
}

impl Lineage {
    pub(super) fn new(has_entries: bool) -> Self {
        Self {
            has_entries,
            ..Self::default()
        }
    }

    /// Where the branch of `epoch` is, or would be. Most often it is the latest.
    fn find(&self, epoch: i32) -> Result<usize, usize> {
        match self.branches.last() {
            Some(last) if last.epoch == epoch => Ok(self.branches.len() - 1),
            _ => self.branches.binary_search_by_key(&epoch, |it| it.epoch),
        }
    }

    fn branch(&self, epoch: i32) -> Option<&Branch> {
        self.find(epoch).ok().map(|it| &self.branches[it])
    }

    pub(super) fn begin(&mut self, epoch: i32, inherited: Position) {
        if let Err(place) = self.find(epoch) {
            let branch = Branch {
                epoch,
                inherited,
                ..Branch::default()
            };
            self.branches.insert(place, branch);
        }
    }

    pub(super) fn append(&mut self, epoch: i32, batch: &Bytes) {
        let Ok(place) = self.find(epoch) else {
            return;
        };
        let (branch, summary) = (&mut self.branches[place], Summary::of(batch));
        if let Some(first) = summary.sequence {
            let places = branch.producers.entry(first.producer_id).or_default();
            places.push(branch.batches.len() as u32);
        }
        branch.batches.push(summary);
        if self.has_entries {
            branch.entries.push(batch.clone());
        }
    }

    /// The end of the log that the leader of `epoch` began with.
    pub(super) fn inherited(&self, epoch: i32) -> Option<Position> {
        Some(self.branch(epoch)?.inherited)
    }

    /// The end of its log now.
    pub(super) fn end(&self, epoch: i32) -> Option<Position> {
        let branch = self.branch(epoch)?;
        Some(match branch.batches.len().checked_sub(1) {
            None => branch.inherited,
            Some(last) => Position {
                epoch,
                index: branch.index(last),
            },
        })
    }

    /// The last batch of each earlier epoch in the log that ends at `end`, from the latest back.
    pub(super) fn epoch_ends(&self, end: Position) -> impl Iterator<Item = Position> {
        let before = |end: &Position| self.inherited(end.epoch).filter(|it| it.epoch < end.epoch);
        std::iter::successors(before(&end), before)
    }

    /// The branch with the batch at `index` of the log that ends at `end`, and its place there.
    fn locate(&self, mut end: Position, index: u64) -> Option<(&Branch, usize)> {
        while index <= end.index {
            let branch = self.branch(end.epoch)?;
            if let Some(place) = index.checked_sub(branch.index(0)) {
                return Some((branch, place as usize));
            }
            end = Some(branch.inherited).filter(|it| it.epoch < branch.epoch)?;
        }
        None
    }

    /// The batch at `index` of the log that ends at `end`.
    pub(super) fn get(&self, end: Position, index: u64) -> Option<(Position, &Summary)> {
        let (branch, place) = self.locate(end, index)?;
        let epoch = branch.epoch;
        Some((Position { epoch, index }, branch.batches.get(place)?))
    }

    /// What that batch says of a group.
    pub(super) fn entry(&self, end: Position, index: u64) -> Option<(&str, GroupEntry)> {
        let (branch, place) = self.locate(end, index)?;
        GroupEntry::decode(branch.entries.get(place)?)
    }

    /// Whether the log that ends at `end` begins with the one that ends at `part`.
    pub(super) fn extends(&self, end: Position, part: Position) -> bool {
        part == Position::default() || self.get(end, part.index).is_some_and(|it| it.0 == part)
    }

    /// The branches of the log that ends at `end`, from the latest back, each with the batches that
    /// it gives to that log. They stop at a batch that no leader has appended.
    fn path(&self, end: Position) -> impl Iterator<Item = (&Branch, &[Summary])> {
        let ending_at = move |index| {
            let (branch, place) = self.locate(end, index)?;
            Some((branch, branch.batches.get(..=place)?))
        };
        let mut index = end.index;
        std::iter::from_fn(move || ending_at(index).inspect(|it| index = it.0.inherited.index))
    }

    /// The batches of the log that ends at `end` with their indexes, from the last to the first.
    pub(super) fn back_from(&self, end: Position) -> impl Iterator<Item = (u64, &Summary)> {
        let batches = self.path(end).flat_map(|it| it.1.iter().rev());
        (1..end.index + 1).rev().zip(batches)
    }

    /// The last `count` batches of each idempotent producer in that log, in the same way.
    pub(super) fn producers(
        &self,
        end: Position,
        count: usize,
    ) -> BTreeMap<i64, VecDeque<(u64, &Summary)>> {
        let mut all = BTreeMap::<i64, VecDeque<_>>::new();
        for (branch, batches) in self.path(end) {
            for (id, places) in &branch.producers {
                let within = places.partition_point(|it| (*it as usize) < batches.len());
                if within > 0 {
                    let recent = all.entry(*id).or_default();
                    let places = places[..within].iter().rev().map(|it| *it as usize);
                    let earlier = places.map(|it| (branch.index(it), &batches[it]));
                    recent.extend(earlier.take(count - recent.len()));
                }
            }
        }
        all
    }

    /// The offset that follows the log that ends at `end`.
    pub(super) fn offset_after(&self, end: Position) -> i64 {
        self.get(end, end.index).map_or(0, |it| it.1.next_offset)
    }

    /// The committed batches, from the one with `offset` on.
    pub(super) fn committed_from(&self, offset: i64) -> impl Iterator<Item = &Summary> {
        let mut first = self.committed.index + 1;
        for (branch, batches) in self.path(self.committed) {
            // Clients are mostly near the end, so the search widens from there.
            let is_passed = |it: &Summary| it.next_offset <= offset;
            let mut width = 2;
            while width < batches.len() && !is_passed(&batches[batches.len() - width]) {
                width *= 4;
            }
            let start = batches.len().saturating_sub(width);
            let passed = start + batches[start..].partition_point(is_passed);
            first = branch.index(passed);
            if passed > 0 {
                break;
            }
        }
        (first..).map_while(|index| Some(self.get(self.committed, index)?.1))
    }
}

#[cfg(test)]
mod tests {
    use caplab_kafka::batch::{Builder, stamp};

    use super::*;

    fn at(epoch: i32, index: u64) -> Position {
        Position { epoch, index }
    }

    /// Each batch has two records. Producer 1 has the odd indexes, and producer 0 the even.
    /// Epoch 2 forks off epoch 1 after batch 20, and epoch 3 adds nothing.
    fn lineage() -> Lineage {
        let mut lineage = Lineage::default();
        let branches = [
            (1, at(0, 0), 30),
            (2, at(1, 20), 21),
            (3, at(2, 21), 21),
            (4, at(2, 21), 60),
        ];
        for (epoch, inherited, last) in branches {
            lineage.begin(epoch, inherited);
            for index in inherited.index as i64 + 1..=last {
                let mut builder = Builder::default();
                (0..2).for_each(|_| builder.push(1, None, Some(b"value")));
                let mut bytes = builder
                    .finish(Some(Sequence::new(index % 2, 0, 0)))
                    .to_vec();
                stamp(&mut bytes, 2 * (index - 1), epoch);
                lineage.append(epoch, &bytes.into());
            }
        }
        lineage
    }

    #[test]
    fn an_offset_is_found_on_the_committed_path_only() {
        let mut lineage = lineage();
        lineage.committed = at(4, 50);
        let digest_at = |index| lineage.get(at(4, 50), index).unwrap().1.digest;
        assert_ne!(digest_at(25), lineage.get(at(1, 30), 25).unwrap().1.digest);
        for offset in 0..110 {
            let found = Vec::from_iter(lineage.committed_from(offset).map(|it| it.digest));
            let wanted = Vec::from_iter((offset as u64 / 2 + 1..=50).map(digest_at));
            assert_eq!(found, wanted, "{offset}");
        }
    }

    #[test]
    fn a_producers_last_batches_reach_back_over_epochs() {
        let lineage = lineage();
        let indexes =
            |end, id| Vec::from_iter(lineage.producers(end, 3)[&id].iter().map(|it| it.0));
        assert_eq!(indexes(at(4, 23), 1), [23, 21, 19]);
        assert_eq!(indexes(at(2, 21), 0), [20, 18, 16]);
        assert_eq!(indexes(at(1, 30), 0), [30, 28, 26]);
        assert!(!lineage.producers(at(1, 1), 3).contains_key(&0));
        assert!(
            lineage
                .back_from(at(4, 23))
                .map(|it| it.0)
                .eq((1..=23).rev())
        );
    }
}
