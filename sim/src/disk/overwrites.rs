//! A file's unsynced overwrites, kept as the bytes that they replaced. The cost of a write and of
//! a sync depends on how much was overwritten, and never on the size of the file.

use std::{collections::BTreeMap, ops::Range};

use caplab_faults::Random;
use rand::{Rng, RngCore};

use super::contents::{Fate, SECTOR};

/// From this many overwrites of a sector on, one that repeats an earlier one is not kept apart. So
/// a program that rewrites a page for ever and never syncs takes bounded memory.
const VERSIONS_KEPT: usize = 4;

/// Bytes that the disk holds at `offset`, where reads see others.
pub(super) struct Patch {
    pub(super) offset: usize,
    pub(super) bytes: Vec<u8>,
}

impl Patch {
    pub(super) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes.len()
    }

    pub(super) fn apply(&self, file: &mut [u8]) {
        file[self.range()].copy_from_slice(&self.bytes);
    }

    /// Applies what overlaps `part`, which lies at `offset` of its file.
    pub(super) fn apply_to_part(&self, part: &mut [u8], offset: usize) {
        let (start, end) = (
            self.offset.max(offset),
            self.range().end.min(offset.saturating_add(part.len())),
        );
        if start < end {
            part[start - offset..end - offset]
                .copy_from_slice(&self.bytes[start - self.offset..end - self.offset]);
        }
    }

    /// Leaves what lies before `offset`, and gives the rest.
    pub(super) fn split_off(&mut self, offset: usize) -> Self {
        let kept = offset.saturating_sub(self.offset).min(self.bytes.len());
        Self {
            offset: self.offset + kept,
            bytes: self.bytes.split_off(kept),
        }
    }
}

/// What one write replaced in one sector.
struct Replaced {
    /// Its place in the order of all overwrites.
    number: u64,
    old: Patch,
}

#[derive(Default)]
pub(super) struct Overwrites {
    /// The oldest comes first in each sector.
    sectors: BTreeMap<usize, Vec<Replaced>>,
    count: u64,
    /// The count when the latest sync began.
    count_at_sync: u64,
}

impl Overwrites {
    pub(super) fn is_empty(&self) -> bool {
        self.sectors.is_empty()
    }

    /// Notes that `range` of `file` is about to be overwritten.
    pub(super) fn record(&mut self, file: &[u8], range: Range<usize>) {
        let mut offset = range.start;
        while offset < range.end {
            let end = range.end.min(offset - offset % SECTOR + SECTOR);
            let versions = self.sectors.entry(offset / SECTOR).or_default();
            // A sync in flight will forget the ones that it covers, so those cannot stand in.
            let stands_in = |it: &Replaced| {
                it.number >= self.count_at_sync
                    && it.old.offset <= offset
                    && end <= it.old.range().end
            };
            if versions.len() < VERSIONS_KEPT || !versions.iter().any(stands_in) {
                let bytes = file[offset..end].to_vec();
                versions.push(Replaced {
                    number: self.count,
                    old: Patch { offset, bytes },
                });
                self.count += 1;
            }
            offset = end;
        }
    }

    /// Gives the count of overwrites that a sync which begins now covers.
    pub(super) fn begin_sync(&mut self) -> u64 {
        self.count_at_sync = self.count;
        self.count
    }

    /// Forgets the first `count` overwrites that were ever made, and gives them.
    pub(super) fn take_first(&mut self, count: u64) -> Self {
        let mut taken = Self {
            sectors: std::mem::take(&mut self.sectors),
            count,
            count_at_sync: count,
        };
        taken.sectors.retain(|sector, versions| {
            let later = versions.split_off(versions.partition_point(|it| it.number < count));
            if !later.is_empty() {
                self.sectors.insert(*sector, later);
            }
            !versions.is_empty()
        });
        taken
    }

    pub(super) fn take_all(&mut self) -> Self {
        self.take_first(self.count)
    }

    /// The patches that, applied in order, undo them all.
    pub(super) fn undoing(&self) -> impl Iterator<Item = &Patch> {
        self.sectors.values().flatten().rev().map(|it| &it.old)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.sectors.values().flatten().map(|it| it.old.range())
    }

    /// Forgets those from `size` on, and undoes them in `file`, for a power loss that undoes the
    /// truncation. One that a sync may yet vouch for counts as written.
    pub(super) fn truncate(&mut self, file: &mut [u8], size: usize) {
        for (sector, mut versions) in self.sectors.split_off(&(size / SECTOR)) {
            for version in versions.iter_mut().rev() {
                let cut = version.old.split_off(size);
                if version.number >= self.count_at_sync {
                    cut.apply(file);
                }
            }
            versions.retain(|it| !it.old.bytes.is_empty());
            if !versions.is_empty() {
                self.sectors.insert(sector, versions);
            }
        }
    }

    /// The patches that, applied in order, give what the disk holds if these meet `fate`.
    pub(super) fn meet(self, fate: Fate, random: &mut Random) -> Vec<Patch> {
        let oldest = self.sectors.values().map(|it| it[0].number).min();
        let first_lost = match (fate, oldest) {
            (Fate::AllKept, _) | (_, None) => return Vec::new(),
            (Fate::PrefixKept { .. }, Some(oldest)) => random.random_range(oldest..=self.count),
            (Fate::AllLost | Fate::EachOnItsOwn { .. }, _) => 0,
        };
        let mut patches = Vec::new();
        for mut versions in self.sectors.into_values() {
            let kept = match fate {
                Fate::EachOnItsOwn { garbles } => match random.random_range(0..5) {
                    0 if garbles => {
                        (versions.iter_mut()).for_each(|it| random.fill_bytes(&mut it.old.bytes));
                        0
                    }
                    0..=2 => random.random_range(0..versions.len()),
                    _ => versions.len(),
                },
                _ => versions.partition_point(|it| it.number < first_lost),
            };
            patches.extend(versions.drain(kept..).rev().map(|it| it.old));
        }
        patches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewriting_a_page_without_a_sync_takes_bounded_memory() {
        let (mut overwrites, file) = (Overwrites::default(), [0; 8 * SECTOR]);
        (0..1_000).for_each(|_| overwrites.record(&file, 0..file.len()));
        assert_eq!(overwrites.ranges().count(), 8 * VERSIONS_KEPT);
    }
}
