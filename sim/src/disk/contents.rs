//! A file's bytes: what reads see, and what the disk would hold if the power went now.

use std::{borrow::Cow, cell::RefCell, ops::Range, rc::Rc};

use caplab_faults::Random;
use rand::{Rng, RngCore};

use super::{
    overwrites::{Overwrites, Patch},
    pages::Pages,
};
use crate::Hardware;

pub(super) const SECTOR: usize = 512;

pub(super) type Inode = Rc<RefCell<Contents>>;

/// What becomes of unsynced changes. Chance alone would seldom keep or lose all of many sectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    AllKept,
    AllLost,
    /// With `garbles`, a sector can end as neither the old nor the new one.
    PrefixKept {
        garbles: bool,
    },
    EachOnItsOwn {
        garbles: bool,
    },
}

impl Fate {
    pub(super) fn draw(hardware: &Hardware, random: &mut Random) -> Self {
        let garbles = !hardware.atomic_sectors;
        match random.random_range(0..10) {
            0 => Self::AllKept,
            1..5 => Self::AllLost,
            5..7 => Self::PrefixKept { garbles },
            _ => Self::EachOnItsOwn { garbles },
        }
    }
}

/// What a sync covers: the file as it was when the sync began.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    length: usize,
    reserved: usize,
    truncations: usize,
    overwrites: u64,
}

#[derive(Default)]
pub(super) struct Contents {
    /// Counts the drive's files.
    pub(super) number: u64,
    /// The true time of the last write, or else of the creation.
    pub(super) modified: u64,
    /// The type and permissions of a guest's file.
    pub(super) mode: u32,
    /// The time that a guest sees as its last change, by its wall clock.
    pub(super) stamp: u64,
    /// How often a fault has changed its synced bytes.
    pub(super) harms: u32,
    bytes: Pages,
    /// How many of `bytes` the page cache takes to be on the disk.
    synced: usize,
    /// The file's length, where that is more than that of `bytes`. The rest is zeros.
    reserved: usize,
    /// The same, as the disk has it.
    reserved_on_disk: usize,
    /// What the disk holds after those: the part that an unsynced truncation cut off.
    cut_off: Vec<u8>,
    /// The size after each truncation so far.
    truncations: Vec<usize>,
    /// What the disk really holds, at each offset where a sync failed.
    unwritten: Vec<Patch>,
    /// Whether the cache goes on hiding that from those who open the file.
    pub(super) stays_cached: bool,
    /// No byte is both here and in `unwritten`.
    overwrites: Overwrites,
    /// The gaps that unsynced writes have left. Nothing was written there, so nothing garbles them.
    holes: Vec<Range<usize>>,
}

impl Contents {
    pub(super) fn length(&self) -> usize {
        self.bytes.len().max(self.reserved)
    }

    pub(super) fn read(&self, range: Range<usize>) -> Vec<u8> {
        let length = range.end.min(self.length()).saturating_sub(range.start);
        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(&self.bytes.get(range));
        bytes.resize(length, 0);
        bytes
    }

    pub(super) fn written(&self) -> Cow<'_, [u8]> {
        self.bytes.get(0..usize::MAX)
    }

    /// Compresses what is synced, to spare memory.
    pub(super) fn pack(&mut self) {
        self.bytes.pack_before(self.synced);
    }

    pub(super) fn synced(&self) -> usize {
        self.synced
    }

    /// Fills the empty `bytes` with what is left from `offset` on if all unsynced changes are kept,
    /// or none.
    pub(super) fn kept(&self, offset: usize, has_unsynced: bool, bytes: &mut Vec<u8>) {
        let (head, tail) = match has_unsynced {
            true => (self.bytes.len(), &[][..]),
            false => (self.synced, &self.cut_off[..]),
        };
        bytes.extend_from_slice(&self.bytes.get(offset..head));
        for patch in &self.unwritten {
            patch.apply_to_part(bytes, offset);
        }
        if !has_unsynced && !self.overwrites.is_empty() {
            (self.overwrites.undoing()).for_each(|it| it.apply_to_part(bytes, offset));
        }
        bytes.extend_from_slice(tail.get(offset.saturating_sub(head)..).unwrap_or_default());
    }

    /// Writes at `offset`, beyond which nothing is written yet. A gap before it reads as zeros.
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes.append(offset, bytes);
    }

    /// Fills a new file.
    pub(super) fn write_durably(&mut self, bytes: &[u8]) {
        self.write(0, bytes);
        let extent = self.begin_sync();
        self.sync(extent);
    }

    /// How many bytes from `offset` on can be overwritten without more room on the disk.
    pub(super) fn written_from(&self, offset: usize) -> usize {
        self.bytes.len().saturating_sub(offset)
    }

    /// Writes anywhere. What lies beyond the bytes written so far is as an append.
    pub(super) fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        let (inside, beyond) = bytes.split_at(self.written_from(offset).min(bytes.len()));
        if !inside.is_empty() {
            let range = offset..offset + inside.len();
            // It is the disk's bytes that a power loss would bring back, not the cache's.
            for patch in self.take_unwritten(&range) {
                patch.apply(self.bytes.all_mut());
            }
            self.overwrites.record(self.bytes.all_mut(), range.clone());
            self.bytes.all_mut()[range].copy_from_slice(inside);
        }
        if !beyond.is_empty() {
            if offset > self.bytes.len() {
                self.holes.push(self.bytes.len()..offset);
            }
            self.write(offset, beyond);
        }
    }

    /// Takes out what failed syncs left in `range`, which a later sync will write after all.
    fn take_unwritten(&mut self, range: &Range<usize>) -> Vec<Patch> {
        let mut taken = Vec::new();
        for mut patch in std::mem::take(&mut self.unwritten) {
            if patch.offset < range.end && range.start < patch.range().end {
                self.unwritten.push(patch.split_off(range.end));
                taken.push(patch.split_off(range.start));
            }
            self.unwritten.push(patch);
        }
        self.unwritten.retain(|it| !it.bytes.is_empty());
        taken
    }

    pub(super) fn reserve(&mut self, size: usize) {
        self.reserved = self.reserved.max(size);
    }

    pub(super) fn truncate(&mut self, size: usize) {
        self.reserved = self.reserved.min(size);
        if !self.overwrites.is_empty() {
            self.overwrites.truncate(self.bytes.all_mut(), size);
        }
        self.holes.retain_mut(|hole| {
            hole.end = hole.end.min(size);
            hole.start < hole.end
        });
        if size < self.synced {
            self.forget_cache();
            self.cut_off
                .splice(..0, self.bytes.get(size..self.synced).iter().copied());
            self.synced = size;
        }
        self.bytes.truncate(size);
        self.truncations.push(size);
    }

    pub(super) fn begin_sync(&mut self) -> Extent {
        Extent {
            length: self.bytes.len(),
            reserved: self.reserved,
            truncations: self.truncations.len(),
            overwrites: self.overwrites.begin_sync(),
        }
    }

    pub(super) fn sync(&mut self, extent: Extent) {
        let since = &self.truncations[extent.truncations..];
        let covered = since.iter().copied().fold(extent.length, usize::min);
        self.reserved_on_disk = match since.is_empty() {
            true => extent
                .reserved
                .max(self.reserved_on_disk.min(self.reserved)),
            false => self.reserved_on_disk,
        };
        let gained = covered.saturating_sub(self.synced);
        self.synced += gained;
        if !self.overwrites.is_empty() {
            self.overwrites.take_first(extent.overwrites);
        }
        self.holes.retain(|it| it.end > self.synced);
        if since.is_empty() {
            self.cut_off.clear();
        } else {
            self.cut_off.drain(..gained.min(self.cut_off.len()));
        }
    }

    /// The cache marks the pages clean all the same, so no later sync writes them.
    pub(super) fn fail_sync(&mut self, extent: Extent, fate: Fate, random: &mut Random) {
        let offset = self.synced;
        let covered = self.overwrites.take_first(extent.overwrites);
        self.unwritten.extend(covered.meet(fate, random));
        let mut bytes = self.unsynced_after(fate, random);
        let reserved_on_disk = self.reserved_on_disk;
        self.sync(extent);
        self.reserved_on_disk = reserved_on_disk;
        bytes.resize(self.synced - offset, 0);
        self.unwritten.push(Patch { offset, bytes });
        // What was overwritten while the sync ran is still dirty.
        for range in Vec::from_iter(self.overwrites.ranges()) {
            self.take_unwritten(&range);
        }
    }

    /// Shows what failed syncs left on the disk, unless the cache outlasts the process.
    pub(super) fn reopen(&mut self) {
        if !self.stays_cached {
            self.forget_cache();
        }
    }

    /// Shows what failed syncs left on the disk.
    fn forget_cache(&mut self) {
        for patch in self.unwritten.drain(..) {
            patch.apply(self.bytes.all_mut());
        }
    }

    /// Gives whether any write was at risk.
    pub(super) fn lose_power(&mut self, fate: Fate, random: &mut Random) -> bool {
        let is_dirty = self.synced < self.bytes.len() || !self.overwrites.is_empty();
        self.forget_cache();
        // A client outlives its host's power, and its sync in flight must not vouch for lost bytes.
        self.truncations.push(self.synced);
        if self.reserved != self.reserved_on_disk {
            let is_kept = fate == Fate::AllKept || (fate != Fate::AllLost && random.random());
            self.reserved = if is_kept {
                self.reserved
            } else {
                self.reserved_on_disk
            };
            self.reserved_on_disk = self.reserved;
        }
        for patch in self.overwrites.take_all().meet(fate, random) {
            patch.apply(self.bytes.all_mut());
        }
        if self.synced < self.bytes.len() || !self.cut_off.is_empty() {
            let tail = self.unsynced_after(fate, random);
            self.bytes.truncate(self.synced);
            self.bytes.append(self.synced, &tail);
            self.synced = self.bytes.len();
            self.cut_off.clear();
        }
        self.holes.clear();
        is_dirty
    }

    pub(super) fn flip_a_bit(&mut self, random: &mut Random) {
        self.harms += 1;
        self.bytes.all_mut()[random.random_range(0..self.synced)] ^= 1 << random.random_range(0..8);
    }

    /// Cuts the file somewhere in its synced bytes, on the disk and in the cache alike.
    pub(super) fn lose_tail(&mut self, random: &mut Random) {
        let anywhere = random.random_range(0..self.synced);
        let size = match random.random_range(0..5) {
            0 => 0,
            1 | 2 => anywhere - anywhere % SECTOR,
            _ => anywhere,
        };
        self.harms += 1;
        self.truncate(size);
        self.cut_off.clear();
        (self.reserved, self.reserved_on_disk) = (0, 0);
    }

    /// What follows the synced bytes on the disk, if the rest meets `fate`.
    fn unsynced_after(&self, fate: Fate, random: &mut Random) -> Vec<u8> {
        let (old, new) = (&self.cut_off[..], &*self.bytes.get(self.synced..usize::MAX));
        let cut = |length: usize, garbles: bool| match garbles || length == new.len() {
            true => length,
            false => length.saturating_sub((self.synced + length) % SECTOR),
        };
        match fate {
            Fate::AllKept => new.to_vec(),
            Fate::AllLost => old.to_vec(),
            Fate::PrefixKept { garbles } => {
                new[..cut(random.random_range(0..=new.len()), garbles)].to_vec()
            }
            Fate::EachOnItsOwn { garbles } => {
                // The size is written apart from the data.
                let length = match random.random_range(0..4) {
                    0 => old.len(),
                    1 => cut(
                        random.random_range(old.len().min(new.len())..=old.len().max(new.len())),
                        garbles,
                    ),
                    _ => new.len(),
                };
                let mut tail = vec![0; length];
                let mut start = 0;
                while start < length {
                    let end = length.min(start + SECTOR - (self.synced + start) % SECTOR);
                    let sector = &mut tail[start..end];
                    match random.random_range(0..5) {
                        0 if garbles => random.fill_bytes(sector),
                        0..=2 => copy_from(old, start, sector),
                        _ => copy_from(new, start, sector),
                    }
                    start = end;
                }
                for hole in &self.holes {
                    let [start, end] =
                        [hole.start, hole.end].map(|it| it.saturating_sub(self.synced).min(length));
                    copy_from(new, start, &mut tail[start..end]);
                }
                tail
            }
        }
    }
}

/// Fills `sector` from `source` at `start`, as far as that goes.
fn copy_from(source: &[u8], start: usize, sector: &mut [u8]) {
    let source = source.get(start..).unwrap_or_default();
    let length = source.len().min(sector.len());
    sector[..length].copy_from_slice(&source[..length]);
}
