//! Opens a journal after a stop, a crash or a power loss.

use std::{
    io,
    path::{Path, PathBuf},
};

use caplab_env::Env;

use crate::{
    Damage, Error, Options, Record,
    directory::{Listing, segment_path},
    files::{self, Stored},
    instruments::{
        DAMAGE, DAMAGE_AS_TORN_TAIL, MENDED, TORN_TAIL, TRUST_CACHED_TAIL, UNNOTICED_TRUNCATION,
    },
    manifest::{self, Entry, Manifest},
    padding,
    scanner::Scanner,
    writer::{Segment, Writer},
};

/// What [`Journal::open`](crate::Journal::open) found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recovery {
    /// There was no journal: the directory is new, or was wiped.
    pub fresh: bool,
    /// Records that were durable may be missing from the end of what was recovered. The files
    /// are left as they are until the journal is first changed. From then on, those that it lets
    /// go of are set aside. Every later open reports damage too, until
    /// [`mark_repaired`](crate::Journal::mark_repaired) or
    /// [`mark_unrepairable`](crate::Journal::mark_unrepairable).
    pub damage: Option<Damage>,
    /// An unreadable last write was cut off. Most likely it was never synced, but two bad sectors in
    /// a synced one look the same.
    pub has_cut_tail: bool,
}

/// How the scan of a journal ended.
enum Ending {
    /// Everything known to be synced is there. These whole records follow it.
    Tail(Vec<Record>),
    Damaged(PathBuf),
}

/// Fills `writer` with what is on disk, showing each record to `visit`.
pub(crate) async fn recover(
    writer: &mut Writer,
    visit: &mut impl FnMut(u64, &Record),
) -> Result<Recovery, Error> {
    let (env, directory) = (writer.env.clone(), writer.directory.clone());
    let failed = Error::at(&directory);
    let created = env.disk().create_directory(&directory).await;
    created.map_err(&failed)?;
    let listing = Listing::read(&env, &directory).await.map_err(&failed)?;
    writer.last_number = listing.last_number();

    let manifest = find_manifest(writer, &listing).await?;
    writer.spared = (manifest.as_ref().unwrap_or(&Manifest::default())).spared(&listing);
    let mut recovery = Recovery {
        fresh: manifest.as_ref().is_some_and(|it| it.segments.is_empty()),
        ..Recovery::default()
    };
    let ending = match &manifest {
        Some(manifest) => scan(writer, manifest, visit).await?,
        None => Ending::Damaged(directory.join(manifest::NAME)),
    };

    recovery.has_cut_tail = writer.has_cut_tail;
    let tail = match ending {
        Ending::Tail(tail) => tail,
        Ending::Damaged(_) if env.instruments().planted(&DAMAGE_AS_TORN_TAIL) => Vec::new(),
        Ending::Damaged(path) => {
            env.instruments().probe(&DAMAGE);
            writer.note_damage();
            writer.sync().await.map_err(&failed)?;
            let index = writer.next;
            recovery.damage = Some(Damage { path, index });
            return Ok(recovery);
        }
    };
    for (record, index) in tail.iter().zip(writer.next..) {
        visit(index, record);
    }
    if let Some(manifest) = manifest {
        // Starts that keep failing must not fill the disk with the segments they began.
        manifest.tidy(&env, &directory).await.map_err(&failed)?;
    }
    // Syncing the tail where it lies would not do. If the last run ended in a failed sync, the
    // tail can be readable, not durable, and skipped by every later sync.
    let file = writer.begin_segment(writer.next, &tail).await;
    writer.file = Some(file.map_err(&failed)?);
    recovery.damage = writer.damaged.then(|| Damage {
        path: directory.to_path_buf(),
        index: writer.next,
    });
    Ok(recovery)
}

/// Shows `visit` what [`Journal::open`](crate::Journal::open) would, and changes nothing in
/// `directory`, which must exist. The last records need not be durable.
pub async fn inspect(
    env: &Env,
    directory: impl AsRef<Path>,
    mut visit: impl FnMut(u64, &Record),
) -> Result<Recovery, Error> {
    let directory = directory.as_ref();
    let writer = &mut Writer::new(env, directory, Options::default());
    let listing = Listing::read(env, directory).await;
    let manifest = find_manifest(writer, &listing.map_err(Error::at(directory))?).await?;
    let ending = match &manifest {
        Some(manifest) => scan(writer, manifest, &mut visit).await?,
        None => Ending::Damaged(directory.join(manifest::NAME)),
    };
    let (tail, damaged) = match ending {
        Ending::Tail(tail) => (tail, writer.damaged.then(|| directory.to_owned())),
        Ending::Damaged(path) => (Vec::new(), Some(path)),
    };
    for (record, index) in tail.iter().zip(writer.next..) {
        visit(index, record);
    }
    let index = writer.next + tail.len() as u64;
    Ok(Recovery {
        fresh: manifest.is_some_and(|it| it.segments.is_empty()),
        damage: damaged.map(|path| Damage { path, index }),
        has_cut_tail: writer.has_cut_tail,
    })
}

/// The manifest or its copy, an empty one for a new journal, or none if it is lost.
async fn find_manifest(writer: &mut Writer, listing: &Listing) -> Result<Option<Manifest>, Error> {
    let path = writer.directory.join(manifest::NAME);
    let stored = [
        files::load(&writer.env, &path).await?,
        files::load(&writer.env, &writer.directory.join(manifest::COPY)).await?,
    ];
    let is_missing = stored.iter().all(|it| *it == Stored::Missing);
    if !is_missing {
        // A crashed process may have left names that a power loss could still undo.
        let synced = writer.env.disk().sync_directory(&writer.directory).await;
        synced.map_err(|cause| writer.failure(cause))?;
    }
    let [first, copy] = stored.each_ref().map(Manifest::decode);
    // A number that either file lists must never name another segment.
    let listed = first.iter().chain(&copy).map(Manifest::last_number);
    writer.last_number = listed.fold(writer.last_number, u64::max);
    if first.is_some() {
        return Ok(first);
    }
    let Some(manifest) = copy.or(is_missing.then(Manifest::default)) else {
        return Ok(None);
    };
    // A segment is created before a manifest lists it. One with data may have been listed since.
    for &number in &listing.segments {
        if number > manifest.last_number() && !is_blank(writer, number).await? {
            return Ok(None);
        }
    }
    if !is_missing {
        tracing::warn!("{} is damaged or missing: using its copy", path.display());
    }
    Ok(Some(manifest))
}

async fn is_blank(writer: &Writer, number: u64) -> Result<bool, Error> {
    let path = segment_path(&writer.directory, number);
    let file = writer.env.disk().open(&path).await;
    let mut scanner = Scanner::new(file.map_err(Error::at(&path))?, number);
    Ok(scanner.end().await.map_err(Error::at(&path))?.used == 0)
}

async fn scan(
    writer: &mut Writer,
    manifest: &Manifest,
    visit: &mut impl FnMut(u64, &Record),
) -> Result<Ending, Error> {
    writer.damaged = manifest.damaged;
    let mut tail = Vec::new();
    for (position, &entry) in manifest.segments.iter().enumerate() {
        let path = segment_path(&writer.directory, entry.number);
        let successor = manifest.segments.get(position + 1).map(|it| it.first);
        let scanned = scan_segment(writer, manifest, entry, successor, visit).await;
        match scanned.map_err(Error::at(&path))? {
            Some(records) => tail = records,
            None => return Ok(Ending::Damaged(path)),
        }
    }
    Ok(Ending::Tail(tail))
}

/// Adds a segment to `writer`. Unless it is damaged, gives the records to be copied out of it.
async fn scan_segment(
    writer: &mut Writer,
    manifest: &Manifest,
    entry: Entry,
    successor: Option<u64>,
    visit: &mut impl FnMut(u64, &Record),
) -> io::Result<Option<Vec<Record>>> {
    writer.next = entry.first;
    let path = segment_path(&writer.directory, entry.number);
    let mut scanner = match writer.env.disk().open(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => Scanner::new(outcome?, entry.number),
    };
    let mut segment = Segment::new(entry);
    segment.unsynced = manifest.trailer.is_none_or(|it| it.lazy);
    if let Some(first) = successor {
        adopt(writer, &mut scanner, segment, first, u32::MAX, visit).await?;
        return Ok((writer.next == first).then(Vec::new));
    }

    let end = scanner.end().await?;
    let synced = manifest.synced.max(end.header.synced);
    let is_cut = manifest.trailer.is_some()
        && padding::is_cut(scanner.size(), end.header.end())
        && !writer.env.instruments().planted(&UNNOTICED_TRUNCATION);
    // All of a lazy journal's last segment may be unsynced, which is too much to copy. Nothing is
    // copied out of a damaged one, since the files are left as they are.
    let in_place = is_cut
        || manifest.trailer.map_or(writer.options.lazy, |it| it.lazy)
        || writer.env.instruments().planted(&TRUST_CACHED_TAIL);
    segment.unsynced |= in_place;
    let stop = if in_place { u32::MAX } else { synced };
    let mut sector = adopt(writer, &mut scanner, segment, u64::MAX, stop, visit).await?;
    if is_cut || sector < synced {
        return Ok(None);
    }

    // The rest may or may not have been synced. It ends at the first group that parity cannot mend.
    let (instruments, mut tail) = (writer.env.instruments(), Vec::new());
    while let Some(group) = scanner.group(sector).await? {
        if group.mended {
            instruments.probe(&MENDED);
        }
        tail.extend(group.records);
        sector = group.end;
    }
    // A lazy journal's sectors vouch for nothing, yet a crash alone leaves no gap between them.
    if manifest.trailer.is_some_and(|it| it.lazy) && end.header.start > sector {
        return Ok(None);
    }
    if sector < end.used {
        instruments.probe(&TORN_TAIL);
        writer.has_cut_tail = true;
        let directory = writer.directory.display();
        tracing::info!("{directory}: cut a write that was never synced");
    }
    Ok(Some(tail))
}

/// Adds `segment` to `writer` with its flawless groups, as far as index `stop_index` or sector
/// `stop_sector`. Gives the sector after them.
async fn adopt(
    writer: &mut Writer,
    scanner: &mut Scanner,
    mut segment: Segment,
    stop_index: u64,
    stop_sector: u32,
    visit: &mut impl FnMut(u64, &Record),
) -> io::Result<u32> {
    while writer.next < stop_index && segment.end < stop_sector {
        // Parity could mend this too, but a disk that changes synced data is to be reported.
        let Some(group) = scanner.group(segment.end).await?.filter(|it| !it.mended) else {
            break;
        };
        segment.note_group(writer.next);
        segment.end = group.end;
        for (record, index) in group.records.iter().zip(writer.next..stop_index) {
            visit(index, record);
            writer.next += 1;
        }
    }
    let end = segment.end;
    writer.segments.push(segment);
    Ok(end)
}
