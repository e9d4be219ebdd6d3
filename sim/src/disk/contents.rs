//! A file's bytes: what reads see, and what the disk would hold if the power went now.

use std::{cell::RefCell, ops::Range, rc::Rc};

use caplab_faults::Random;
use rand::{Rng, RngCore};

const SECTOR: usize = 512;

pub(super) type Inode = Rc<RefCell<Contents>>;

/// What becomes of unsynced changes. Chance alone would seldom keep or lose all of many sectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    AllKept,
    AllLost,
    PrefixKept,
    EachOnItsOwn,
}

impl Fate {
    pub(super) fn draw(random: &mut Random) -> Self {
        match random.random_range(0..10) {
            0 => Self::AllKept,
            1..5 => Self::AllLost,
            5..7 => Self::PrefixKept,
            _ => Self::EachOnItsOwn,
        }
    }
}

/// What a sync covers: the file as it was when the sync began.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    length: usize,
    reserved: usize,
    truncations: usize,
}

#[derive(Default)]
pub(super) struct Contents {
    /// Counts the drive's files.
    pub(super) number: u64,
    /// The true time of the last append, or else of the creation.
    pub(super) modified: u64,
    bytes: Vec<u8>,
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
    unwritten: Vec<(usize, Vec<u8>)>,
}

impl Contents {
    pub(super) fn length(&self) -> usize {
        self.bytes.len().max(self.reserved)
    }

    pub(super) fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.end.min(self.length()).saturating_sub(range.start)];
        copy_from(&self.bytes, range.start, &mut bytes);
        bytes
    }

    pub(super) fn synced(&self) -> usize {
        self.synced
    }

    /// Writes at `offset`, beyond which nothing is written yet. A gap before it reads as zeros.
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes.resize(offset.max(self.bytes.len()), 0);
        self.bytes.extend_from_slice(bytes);
    }

    pub(super) fn reserve(&mut self, size: usize) {
        self.reserved = self.reserved.max(size);
    }

    pub(super) fn truncate(&mut self, size: usize) {
        self.reserved = self.reserved.min(size);
        if size < self.synced {
            self.forget_cache();
            self.cut_off
                .splice(..0, self.bytes[size..self.synced].iter().copied());
            self.synced = size;
        }
        self.bytes.truncate(size);
        self.truncations.push(size);
    }

    pub(super) fn extent(&self) -> Extent {
        Extent {
            length: self.bytes.len(),
            reserved: self.reserved,
            truncations: self.truncations.len(),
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
        if since.is_empty() {
            self.cut_off.clear();
        } else {
            self.cut_off.drain(..gained.min(self.cut_off.len()));
        }
    }

    /// The cache marks the pages clean all the same, so no later sync writes them.
    pub(super) fn fail_sync(&mut self, extent: Extent, random: &mut Random) {
        let start = self.synced;
        let mut on_disk = self.unsynced_after(Fate::draw(random), random);
        let reserved_on_disk = self.reserved_on_disk;
        self.sync(extent);
        self.reserved_on_disk = reserved_on_disk;
        on_disk.resize(self.synced - start, 0);
        self.unwritten.push((start, on_disk));
    }

    /// Shows what failed syncs left on the disk.
    pub(super) fn forget_cache(&mut self) {
        for (start, on_disk) in self.unwritten.drain(..) {
            self.bytes[start..][..on_disk.len()].copy_from_slice(&on_disk);
        }
    }

    pub(super) fn lose_power(&mut self, fate: Fate, random: &mut Random) {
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
        if self.synced < self.bytes.len() || !self.cut_off.is_empty() {
            let tail = self.unsynced_after(fate, random);
            self.bytes.splice(self.synced.., tail);
            self.synced = self.bytes.len();
            self.cut_off.clear();
        }
    }

    pub(super) fn flip_a_bit(&mut self, random: &mut Random) {
        self.bytes[random.random_range(0..self.synced)] ^= 1 << random.random_range(0..8);
    }

    /// Cuts the file somewhere in its synced bytes, on the disk and in the cache alike.
    pub(super) fn lose_tail(&mut self, random: &mut Random) {
        let anywhere = random.random_range(0..self.synced);
        let size = match random.random_range(0..5) {
            0 => 0,
            1 | 2 => anywhere - anywhere % SECTOR,
            _ => anywhere,
        };
        self.truncate(size);
        self.cut_off.clear();
        (self.reserved, self.reserved_on_disk) = (0, 0);
    }

    /// What follows the synced bytes on the disk, if the rest meets `fate`.
    fn unsynced_after(&self, fate: Fate, random: &mut Random) -> Vec<u8> {
        let (old, new) = (&self.cut_off[..], &self.bytes[self.synced..]);
        match fate {
            Fate::AllKept => new.to_vec(),
            Fate::AllLost => old.to_vec(),
            Fate::PrefixKept => new[..random.random_range(0..=new.len())].to_vec(),
            Fate::EachOnItsOwn => {
                // The size is written apart from the data.
                let length = match random.random_range(0..4) {
                    0 => old.len(),
                    1 => random.random_range(old.len().min(new.len())..=old.len().max(new.len())),
                    _ => new.len(),
                };
                let mut tail = vec![0; length];
                let mut start = 0;
                while start < length {
                    let end = length.min(start + SECTOR - (self.synced + start) % SECTOR);
                    let sector = &mut tail[start..end];
                    match random.random_range(0..5) {
                        0 => random.fill_bytes(sector),
                        1 | 2 => copy_from(old, start, sector),
                        _ => copy_from(new, start, sector),
                    }
                    start = end;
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
