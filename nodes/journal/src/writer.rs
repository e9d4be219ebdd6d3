//! Turns each change to a journal into disk operations.
//!
//! One change is in flight at a time, and a failure ends the journal. So the books are kept as a
//! change starts, and the future that carries it out owns all that it needs.

use std::{
    cell::OnceCell,
    io, mem,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use bytes::Bytes;
use caplab_env::{Env, File, Io};
use futures::future::join;

use crate::{
    Options, Record,
    directory::{Spared, segment_path, set_manifest_aside},
    files,
    group::{self, Place, SECTOR, count_within},
    instruments::{HEAD_DROPPED, RETRY_FAILED_SYNC},
    manifest::{self, Entry, Manifest, Trailer},
    padding::Padding,
};

/// A segment with so many records is full, however small they are.
const MOST_RECORDS: u64 = 1 << 31;

/// The number and the file of the segment that was read last, once it is open.
pub(crate) type OpenSegment = Rc<(u64, OnceCell<File>)>;

/// A segment, and where its groups begin.
#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) entry: Entry,
    /// For each group, how many records come before it in this segment, and its first sector.
    pub(crate) groups: Vec<(u32, u32)>,
    /// The sector after the last group.
    pub(crate) end: u32,
    /// Whether it may have been left behind without a sync.
    pub(crate) unsynced: bool,
}

impl Segment {
    pub(crate) fn new(entry: Entry) -> Self {
        Self {
            entry,
            groups: Vec::new(),
            end: 0,
            unsynced: false,
        }
    }

    /// Notes that the group which begins at index `first` comes next.
    pub(crate) fn note_group(&mut self, first: u64) {
        let before = u32::try_from(first - self.entry.first).expect("it was full long before");
        self.groups.push((before, self.end));
    }

    fn bytes(&self) -> u64 {
        u64::from(self.end) * SECTOR as u64
    }

    /// The bytes that add `records` to this segment, from index `first` on.
    fn extend(
        &mut self,
        mut first: u64,
        records: &[Record],
        synced: u32,
        group_bytes: usize,
    ) -> Bytes {
        let size = groups(records, group_bytes).map(group::encoded_size).sum();
        let (mut bytes, begin) = (Vec::with_capacity(size), self.end);
        for group in groups(records, group_bytes) {
            let place = Place {
                segment: self.entry.number,
                sector: self.end,
            };
            group::encode(&mut bytes, place, synced, group);
            self.note_group(first);
            self.end = begin + (bytes.len() / SECTOR) as u32;
            first += group.len() as u64;
        }
        bytes.into()
    }
}

fn groups(mut records: &[Record], group_bytes: usize) -> impl Iterator<Item = &[Record]> {
    std::iter::from_fn(move || {
        let count = count_within(records, group_bytes);
        records.split_off(..count).filter(|it| !it.is_empty())
    })
}

fn write(file: &File, bytes: Bytes, syncs: bool) -> Io<()> {
    match syncs {
        true => file.append_and_sync(bytes),
        false => file.append(bytes),
    }
}

pub(crate) struct Writer {
    pub(crate) env: Env,
    pub(crate) directory: Rc<Path>,
    pub(crate) options: Options,
    pub(crate) segments: Vec<Segment>,
    /// The last segment, once this run has begun one: nothing is appended to an earlier run's.
    pub(crate) file: Option<File>,
    /// Dropped whenever segments are removed, or it would hold on to their space.
    pub(crate) last_read: Option<OpenSegment>,
    /// The index that the next record on disk will have.
    pub(crate) next: u64,
    pub(crate) last_number: u64,
    pub(crate) damaged: bool,
    /// Whether recovery has left out an unreadable last write.
    pub(crate) has_cut_tail: bool,
    pub(crate) spared: Spared,
    /// Whether the stored manifest is still the one under which files were spared.
    has_old_manifest: bool,
    /// Whether the journal was lazy when it began the last segment.
    began_lazy: bool,
    /// The segments that the next manifest lets go of. `None` if only a listing can tell, since
    /// an earlier run may have left files behind, or some are spared.
    released: Option<Vec<u64>>,
    padding: Padding,
    /// How many sectors of the last segment are synced when the change in flight is done.
    synced: u32,
}

impl Writer {
    pub(crate) fn new(env: &Env, directory: &Path, options: Options) -> Self {
        Self {
            env: env.clone(),
            directory: directory.into(),
            options,
            segments: Vec::new(),
            file: None,
            last_read: None,
            next: 1,
            last_number: 0,
            damaged: false,
            has_cut_tail: false,
            spared: Spared::default(),
            has_old_manifest: false,
            began_lazy: false,
            released: None,
            padding: Padding::default(),
            synced: 0,
        }
    }

    /// Whether [`begin_segment`](Self::begin_segment) must come before an append.
    pub(crate) fn needs_segment(&self) -> bool {
        let limit = self.options.segment_bytes.max(1);
        let is_full =
            |it: &Segment| it.bytes() >= limit || self.next >= it.entry.first + MOST_RECORDS;
        self.file.is_none()
            || self.segments.last().is_none_or(is_full)
            || self.began_lazy != self.options.is_lazy()
    }

    pub(crate) fn append(&mut self, records: &[Record]) -> Io<()> {
        let (Some(file), Some(segment)) = (self.file.clone(), self.segments.last_mut()) else {
            unreachable!("a segment is begun before an append");
        };
        let bytes = segment.extend(self.next, records, self.synced, self.options.group_bytes);
        self.next += records.len() as u64;
        let growth = (self.padding).grow(segment.bytes(), bytes.len() as u64, &self.options);
        let (end, syncs) = (segment.end, self.options.sync);
        // New padding hides a cut that comes just before it, so the manifest vouches for the data.
        let vouched = (growth.as_ref().filter(|it| it.needs_sync))
            .map(|_| self.install_manifest(Box::pin(async { Ok(()) })));
        if syncs {
            self.synced = end;
        }
        let retries = syncs && self.env.instruments().planted(&RETRY_FAILED_SYNC);
        if growth.is_none() && !retries {
            return write(&file, bytes, syncs);
        }
        Box::pin(async move {
            if let Some(vouched) = vouched {
                vouched.await?;
            }
            if let Some(growth) = growth {
                growth.apply(&file).await?;
            }
            if retries {
                file.append(bytes).await?;
                while file.sync().await.is_err() {}
                return Ok(());
            }
            write(&file, bytes, syncs).await
        })
    }

    /// Makes every appended record durable.
    pub(crate) fn sync(&mut self) -> Io<()> {
        let behind = self.segments.iter_mut();
        let behind = behind.filter_map(|it| mem::take(&mut it.unsynced).then_some(it.entry.number));
        let paths: Vec<_> = behind.map(|it| segment_path(&self.directory, it)).collect();
        let (disk, last) = (self.env.disk().clone(), self.sync_last());
        Box::pin(async move {
            last.await?;
            for path in paths {
                disk.open(path).await?.sync().await?;
            }
            Ok(())
        })
    }

    fn sync_unless_lazy(&mut self) -> Io<()> {
        match self.options.is_lazy() && self.file.is_some() {
            true => Box::pin(async { Ok(()) }),
            false => self.sync(),
        }
    }

    fn sync_last(&mut self) -> Io<()> {
        match (&self.file, self.segments.last()) {
            (Some(file), Some(last)) if self.synced < last.end => {
                self.synced = last.end;
                file.sync()
            }
            _ => Box::pin(async { Ok(()) }),
        }
    }

    pub(crate) fn save(&mut self, path: PathBuf, content: Bytes) -> Io<()> {
        let (env, synced) = (self.env.clone(), self.sync_unless_lazy());
        Box::pin(async move {
            synced.await?;
            files::replace(&env, &path, content).await
        })
    }

    /// Begins a segment at index `first` that holds `records`, and so cuts what lay from there on.
    /// The caller puts the file that this gives in [`file`](Self::file).
    pub(crate) fn begin_segment(&mut self, first: u64, records: &[Record]) -> Io<File> {
        // Recovery takes any segment with a successor to be whole.
        let synced = self.sync_unless_lazy();
        if let (Some(_), Some(last)) = (&self.file, self.segments.last_mut()) {
            last.unsynced |= self.synced < last.end;
            last.groups.shrink_to_fit();
        }
        let checked = self.file.take().map(|file| self.padding.check(file));
        (self.last_read, self.began_lazy) = (None, self.options.is_lazy());
        let old_manifest = mem::take(&mut self.has_old_manifest).then_some(self.spared.through);
        self.last_number += 1;
        let number = self.last_number;
        let mut segment = Segment::new(Entry { number, first });
        let bytes = segment.extend(first, records, 0, self.options.group_bytes);
        self.next = first + records.len() as u64;
        self.synced = segment.end;
        let size = self.padding.begin(segment.bytes(), &self.options);
        let kept = self.segments.partition_point(|it| it.entry.first < first);
        self.release(kept..self.segments.len());
        self.segments.push(segment);

        let (env, directory) = (self.env.clone(), self.directory.clone());
        let (manifest, released) = (self.manifest(), self.released.replace(Vec::new()));
        Box::pin(async move {
            synced.await?;
            if let Some(checked) = checked {
                checked.await?;
            }
            let file = env.disk().create(segment_path(&directory, number)).await?;
            file.reserve(size).await?;
            // Names persist in any order, and the manifest must not outlive a file that it lists.
            let named = env.disk().sync_directory(&directory);
            let (filled, named) = join(file.append_and_sync(bytes), named).await;
            filled.and(named)?;
            if let Some(number) = old_manifest {
                set_manifest_aside(&env, &directory, manifest::NAME, number).await?;
            }
            manifest.install(&env, &directory, released).await?;
            Ok(file)
        })
    }

    /// Removes the segments whose records all lie before `index`.
    pub(crate) fn drop_before(&mut self, index: u64) -> Io<()> {
        let begun = self.segments.partition_point(|it| it.entry.first <= index);
        if begun < 2 {
            return self.sync_unless_lazy();
        }
        self.env.instruments().probe(&HEAD_DROPPED);
        self.release(0..begun - 1);
        self.last_read = None;
        let synced = self.sync_unless_lazy();
        self.install_manifest(synced)
    }

    /// Takes the segments at these `positions` off the list.
    pub(crate) fn release(&mut self, positions: Range<usize>) {
        let numbers = self.segments.drain(positions).map(|it| it.entry.number);
        if let Some(released) = &mut self.released {
            released.extend(numbers);
        }
    }

    /// Spares every file that is there, since any may hold records that are out of reach.
    pub(crate) fn note_damage(&mut self) {
        self.damaged = true;
        self.spare();
    }

    /// Spares every file that is there, from the next manifest on, whatever is repaired later.
    pub(crate) fn spare_for_good(&mut self) -> Io<()> {
        self.spare();
        self.spared.for_good = self.spared.through;
        self.sync()
    }

    fn spare(&mut self) {
        (self.has_old_manifest, self.released) = (true, None);
        // The old manifest is set aside under a number of its own.
        self.last_number += 1;
        self.spared.through = self.last_number;
    }

    /// Ends the reports of damage, and removes the files that it spared unless they are to `keep`.
    pub(crate) fn settle_damage(&mut self, keep: bool) -> Io<()> {
        let synced = self.sync();
        if !mem::take(&mut self.damaged) {
            return synced;
        }
        self.released = None;
        match keep {
            true => self.spared.for_good = self.spared.through,
            false => self.spared.through = self.spared.for_good,
        }
        self.install_manifest(synced)
    }

    fn install_manifest(&mut self, synced: Io<()>) -> Io<()> {
        let (env, directory) = (self.env.clone(), self.directory.clone());
        let (manifest, released) = (self.manifest(), self.released.replace(Vec::new()));
        Box::pin(async move {
            synced.await?;
            manifest.install(&env, &directory, released).await
        })
    }

    fn manifest(&self) -> Manifest {
        Manifest {
            segments: self.segments.iter().map(|it| it.entry).collect(),
            synced: self.synced,
            damaged: self.damaged,
            trailer: Some(Trailer {
                lazy: self.began_lazy,
                spared: self.spared,
            }),
        }
    }

    pub(crate) fn failure(&self, cause: io::Error) -> crate::Error {
        crate::Error::at(&self.directory)(cause)
    }
}
