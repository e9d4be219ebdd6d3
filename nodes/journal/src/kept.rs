//! The records that a simulated disk would keep, for invariants across nodes.
//!
//! They are read from the disk's own bytes, so a node that is wrong about what it has synced
//! cannot hide that. Each byte is read once, unless a fault has touched the disk.

use std::path::{Path, PathBuf};

use caplab_env::{DiskView, Generation};

use crate::{
    Record,
    directory::segment_path,
    files::{self, Stored},
    group::{Place, SECTOR, Sectors},
    manifest::{self, Entry, Manifest},
};

/// A journal as a [`DiskView`] shows it. Call [`refresh`](Self::refresh) before each look, always
/// with the same view.
#[derive(Clone, Debug)]
pub struct KeptLog {
    directory: PathBuf,
    generation: Option<Generation>,
    /// Up to the first that lacks records which its successor relies on.
    segments: Vec<Segment>,
    is_damaged: bool,
    has_gap: bool,
    revision: u64,
}

#[derive(Clone, Debug)]
struct Segment {
    entry: Entry,
    path: PathBuf,
    /// The sector after the last group that was read.
    end: u32,
    records: Vec<Record>,
}

impl Segment {
    /// Adds the groups that have come since the last call. False if the file is missing.
    fn read_on(&mut self, disk: &DiskView) -> bool {
        let Some(mut bytes) = disk.read_from(&self.path, self.end as usize * SECTOR) else {
            return false;
        };
        // Recovery reads on into the padding, which can complete a sector that was cut short.
        bytes.resize(bytes.len().next_multiple_of(SECTOR), 0);
        let place = Place {
            segment: self.entry.number,
            sector: self.end,
        };
        let sectors = Sectors::check(bytes.into(), place);
        while let Some(group) = sectors.group(self.end) {
            self.records.extend(group.records);
            self.end = group.end;
        }
        true
    }

    fn next_index(&self) -> u64 {
        self.entry.first + self.records.len() as u64
    }
}

impl KeptLog {
    /// The journal in `directory`, of which nothing is read yet.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        Self {
            directory: directory.as_ref().to_owned(),
            generation: None,
            segments: Vec::new(),
            is_damaged: false,
            has_gap: false,
            revision: 0,
        }
    }

    /// Reads what has changed on `disk`.
    pub fn refresh(&mut self, disk: &DiskView) {
        let generation = disk.generation(&self.directory);
        let earlier = self.generation.replace(generation);
        // A later sync can close a gap that a lazy journal has left.
        if earlier != Some(generation) || self.has_gap {
            if earlier.is_some_and(|it| it.disk != generation.disk) {
                self.segments.clear();
            }
            self.follow_manifest(
                disk,
                earlier.is_some_and(|it| it.removals != generation.removals),
            );
        } else if let Some(last) = self.segments.last_mut() {
            last.read_on(disk);
        }
    }

    fn follow_manifest(&mut self, disk: &DiskView, may_lack_files: bool) {
        let read = |name| files::kept(disk, self.directory.join(name));
        let stored = [manifest::NAME, manifest::COPY].map(read);
        let manifest = stored.iter().find_map(Manifest::decode);
        let manifest = manifest.unwrap_or_else(|| Manifest {
            damaged: stored.iter().any(|it| *it != Stored::Missing),
            ..Manifest::default()
        });
        let mut known = std::mem::take(&mut self.segments).into_iter().peekable();
        (self.is_damaged, self.has_gap) = (manifest.damaged, false);
        self.revision += 1;
        for (position, &entry) in manifest.segments.iter().enumerate() {
            if (self.segments.last()).is_some_and(|it| it.next_index() < entry.first) {
                self.has_gap = true;
                return;
            }
            while known.next_if(|it| it.entry.number < entry.number).is_some() {}
            let mut segment = match known.next_if(|it| it.entry.number == entry.number) {
                Some(segment) => segment,
                None => Segment {
                    entry,
                    path: segment_path(&self.directory, entry.number),
                    end: 0,
                    records: Vec::new(),
                },
            };
            // There may be a thousand, so those that are whole are not looked at again.
            let successor = manifest.segments.get(position + 1);
            let is_whole = successor.is_some_and(|it| segment.next_index() >= it.first);
            if (may_lack_files || !is_whole) && !segment.read_on(disk) {
                (segment.records, segment.end) = (Vec::new(), 0);
                self.is_damaged = true;
            }
            self.segments.push(segment);
        }
    }

    /// The index of the oldest record; one past [`last_index`](Self::last_index) if there is none.
    pub fn first_index(&self) -> u64 {
        self.segments.first().map_or(1, |it| it.entry.first)
    }

    /// The index of the newest record, or 0 if there is no journal.
    pub fn last_index(&self) -> u64 {
        self.segments.last().map_or(0, |it| it.next_index() - 1)
    }

    /// The record at `index`.
    pub fn get(&self, index: u64) -> Option<&Record> {
        let begun = self.segments.partition_point(|it| it.entry.first <= index);
        let segment = &self.segments[begun.checked_sub(1)?];
        segment.records.get((index - segment.entry.first) as usize)
    }

    /// Whether the journal has noted damage that is not yet repaired, or lacks a file, or has a gap.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged || self.has_gap
    }

    /// While this stays the same, records are only appended.
    pub fn revision(&self) -> u64 {
        self.revision
    }
}
