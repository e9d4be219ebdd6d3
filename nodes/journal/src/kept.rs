//! The records that a simulated disk would keep, for invariants across nodes.
//!
//! They are read from the disk's own bytes, so a node that is wrong about what it has synced
//! cannot hide that. Each byte is read once, unless a fault has touched the disk.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
};

use caplab_env::{DiskView, Generation};

use crate::{
    Record,
    directory::segment_path,
    files::{self, Stored},
    group::{Place, SECTOR, Sectors},
    manifest::{self, Entry, Manifest},
};

/// A buffer that has grown beyond this is not kept for the next read.
const KEPT_BUFFER: usize = 64 << 10;

/// A journal as a [`DiskView`] shows it. Call [`refresh`](Self::refresh) before each look, always
/// with the same view.
#[derive(Clone, Debug)]
pub struct KeptLog {
    directory: PathBuf,
    manifests: [PathBuf; 2],
    generation: Option<Generation>,
    /// Up to the first that lacks records which its successor relies on.
    segments: VecDeque<Segment>,
    reader: Reader,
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
    tags: Vec<u64>,
    records: Vec<Record>,
}

impl Segment {
    fn next_index(&self) -> u64 {
        self.entry.first + self.tags.len() as u64
    }
}

/// What is kept of each record.
#[derive(Clone, Copy, Debug)]
enum Detail {
    Whole,
    Tag,
    Digest(fn(&Record) -> u64),
}

#[derive(Clone, Debug)]
struct Reader {
    detail: Detail,
    buffer: Vec<u8>,
}

impl Reader {
    /// Adds the groups that have come since the last call. False if the file is missing.
    fn read_on(&mut self, segment: &mut Segment, disk: &DiskView) -> bool {
        let bytes = &mut self.buffer;
        if !disk.read_into(&segment.path, segment.end as usize * SECTOR, bytes) {
            return false;
        }
        // Recovery reads on into the padding, which can complete a sector that was cut short.
        bytes.resize(bytes.len().next_multiple_of(SECTOR), 0);
        let place = Place {
            segment: segment.entry.number,
            sector: segment.end,
        };
        let sectors = Sectors::at(&bytes[..], place);
        let Segment { tags, records, .. } = segment;
        let mut read_group = |start| {
            let digest: fn(&Record) -> u64 = match self.detail {
                Detail::Tag => return sectors.group_tags(start, tags),
                Detail::Digest(digest) => digest,
                Detail::Whole => |record| record.tag,
            };
            let group = sectors.group(start)?;
            tags.extend(group.records.iter().map(digest));
            if matches!(self.detail, Detail::Whole) {
                records.extend(group.records);
            }
            Some(group.end)
        };
        while let Some(end) = read_group(segment.end) {
            segment.end = end;
        }
        if bytes.capacity() > KEPT_BUFFER {
            *bytes = Vec::new();
        }
        true
    }
}

impl KeptLog {
    /// The journal in `directory`, of which nothing is read yet.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        Self::with_detail(directory.as_ref(), Detail::Whole)
    }

    /// The same, but only each record's [`tag`](Self::tag) is kept, which takes far less memory.
    pub fn of_tags(directory: impl AsRef<Path>) -> Self {
        Self::with_detail(directory.as_ref(), Detail::Tag)
    }

    /// The same, with what `digest` makes of each record in the place of its tag.
    pub fn of_digests(directory: impl AsRef<Path>, digest: fn(&Record) -> u64) -> Self {
        Self::with_detail(directory.as_ref(), Detail::Digest(digest))
    }

    fn with_detail(directory: &Path, detail: Detail) -> Self {
        let buffer = Vec::new();
        Self {
            directory: directory.to_owned(),
            manifests: [manifest::NAME, manifest::COPY].map(|it| directory.join(it)),
            generation: None,
            segments: VecDeque::new(),
            reader: Reader { detail, buffer },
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
        } else if let Some(last) = self.segments.back_mut() {
            self.reader.read_on(last, disk);
        }
    }

    fn read_manifest(&self, disk: &DiskView) -> Manifest {
        let mut damaged = false;
        for path in &self.manifests {
            let stored = files::kept(disk, path);
            match Manifest::decode(&stored) {
                Some(manifest) => return manifest,
                None => damaged |= stored != Stored::Missing,
            }
        }
        Manifest {
            damaged,
            ..Manifest::default()
        }
    }

    fn follow_manifest(&mut self, disk: &DiskView, may_lack_files: bool) {
        let manifest = self.read_manifest(disk);
        (self.is_damaged, self.has_gap) = (manifest.damaged, false);
        self.revision += 1;
        let (segments, listed) = (&mut self.segments, &manifest.segments);
        let oldest = listed.first().map_or(u64::MAX, |it| it.number);
        while segments
            .pop_front_if(|it| it.entry.number < oldest)
            .is_some()
        {}
        let known = segments
            .iter()
            .zip(listed)
            .take_while(|(it, entry)| it.entry == **entry);
        segments.truncate(known.count());
        for (position, &entry) in listed.iter().enumerate() {
            if position == segments.len() {
                segments.push_back(Segment {
                    entry,
                    path: segment_path(&self.directory, entry.number),
                    end: 0,
                    tags: Vec::new(),
                    records: Vec::new(),
                });
            }
            let (segment, successor) = (&mut segments[position], listed.get(position + 1));
            // There may be a thousand, so those that are whole are not read again.
            let is_whole = successor.is_some_and(|it| segment.next_index() >= it.first);
            let is_there = match is_whole {
                true => !may_lack_files || disk.exists(&segment.path),
                false => self.reader.read_on(segment, disk),
            };
            if !is_there {
                (segment.tags, segment.records, segment.end) = (Vec::new(), Vec::new(), 0);
                self.is_damaged = true;
            }
            if successor.is_some_and(|it| segment.next_index() < it.first) {
                self.has_gap = true;
                return segments.truncate(position + 1);
            }
        }
    }

    /// The index of the oldest record; one past [`last_index`](Self::last_index) if there is none.
    pub fn first_index(&self) -> u64 {
        self.segments.front().map_or(1, |it| it.entry.first)
    }

    /// The index of the newest record, or 0 if there is no journal.
    pub fn last_index(&self) -> u64 {
        self.segments.back().map_or(0, |it| it.next_index() - 1)
    }

    /// The segment that would have `index`, and the record's position in it.
    #[inline]
    fn find(&self, index: u64) -> Option<(&Segment, usize)> {
        let has_begun = |it: &Segment| it.entry.first <= index;
        let segment = match self.segments.back().filter(|it| has_begun(it)) {
            Some(last) => last,
            None => &self.segments[self.segments.partition_point(has_begun).checked_sub(1)?],
        };
        Some((segment, (index - segment.entry.first) as usize))
    }

    /// The record at `index`, if whole records are kept.
    pub fn get(&self, index: u64) -> Option<&Record> {
        let (segment, position) = self.find(index)?;
        segment.records.get(position)
    }

    /// The tag of the record at `index`.
    #[inline]
    pub fn tag(&self, index: u64) -> Option<u64> {
        let (segment, position) = self.find(index)?;
        segment.tags.get(position).copied()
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
