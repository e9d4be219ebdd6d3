//! Finds a followed file, and the one after it, among the names that rotation gives them.
//!
//! A file is known by its inode together with a checksum of the bytes before the reader's place,
//! since inodes are reused and files are emptied in place. Compression gives it another inode, and
//! it is then known by its text alone.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use caplab_env::{Disk, FileStatus};
use serde::{Deserialize, Serialize};

use super::text::Text;

/// How many bytes before a place its checksum covers.
pub(super) const CHECKED_BYTES: u64 = 256;
/// Far enough into a file to be past a heading that all files share.
pub(super) const HEAD_BYTES: u64 = 1024;
const MOST_FINISHED: usize = 8;
const GZIP: &str = ".gz";
const OTHER_COMPRESSIONS: [&str; 6] = [".bz2", ".lz4", ".xz", ".zip", ".zst", ".Z"];
/// No inode has this number.
pub(super) const NO_FILE: u64 = 0;

/// An offset in a file, and what stands before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) offset: u64,
    checksum: u32,
}

impl Place {
    /// The place at the end of `bytes`, which lie at `start` and reach back far enough.
    pub(super) fn after(start: u64, bytes: &[u8]) -> Self {
        Self {
            offset: start + bytes.len() as u64,
            checksum: crc32fast::hash(&bytes[bytes.len().saturating_sub(CHECKED_BYTES as usize)..]),
        }
    }

    async fn is_in(self, text: &mut Text) -> io::Result<bool> {
        let start = self.offset.saturating_sub(CHECKED_BYTES);
        let bytes = text.read_at(start, (self.offset - start) as usize).await?;
        Ok(Self::after(start, &bytes) == self)
    }
}

/// How far one file is read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    /// Its inode.
    pub(super) number: u64,
    /// The end of its last whole line.
    pub(super) place: Place,
    /// The place at [`HEAD_BYTES`], by which a copy is known even if it ends before `place`.
    pub(super) head: Option<Place>,
}

impl Mark {
    /// Whether `found` is this file, or a copy that holds nothing unread.
    async fn covers(&self, found: &mut Found) -> io::Result<bool> {
        let (size, offset) = (found.text.stated_size().await?, self.place.offset);
        let may_be_compressed = match self.head {
            // This comes first, since the place can lie far into a compressed file.
            Some(head) if !head.is_in(&mut found.text).await? => return Ok(false),
            Some(_) if size <= offset => return Ok(true),
            Some(_) => true,
            None => size == offset,
        };
        let may_be_it = self.number == found.status.number
            || (may_be_compressed && matches!(found.text, Text::Gzip(_)));
        Ok(may_be_it && self.place.is_in(&mut found.text).await?)
    }
}

/// How far the files that have had one name are read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub(super) path: PathBuf,
    pub(super) current: Mark,
    /// When the current file was modified, as first seen. No later one can be older.
    since: Duration,
    /// The last files that were read to their end, which late writes can make look new.
    finished: Vec<Mark>,
}

pub(super) struct Found {
    pub(super) text: Text,
    pub(super) status: FileStatus,
    /// Whether it has the followed name now.
    pub(super) is_current: bool,
    /// The rotations that could not be opened when it was chosen as the next. Their age is not
    /// known, so any of them may come before it.
    pub(super) unreadable: Vec<(String, ErrorKind)>,
}

/// Files beside the followed one.
#[derive(Default)]
struct Neighbours {
    /// The oldest first.
    readable: Vec<(String, FileStatus)>,
    unreadable: Vec<(String, ErrorKind)>,
}

pub(super) async fn open(disk: &Disk, path: &Path) -> io::Result<Found> {
    let file = disk.open_read_only(path).await?;
    Ok(Found {
        status: file.status().await?,
        text: Text::Plain(file),
        is_current: true,
        unreadable: Vec::new(),
    })
}

pub(super) async fn open_if_there(disk: &Disk, path: &Path) -> io::Result<Option<Found>> {
    match open(disk, path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether `name` is `followed` with a number or a date added, as in `app.log.1` or `app.log.2.gz`.
pub(crate) fn is_rotation_of(followed: &str, name: &str) -> bool {
    let name = name.strip_suffix(GZIP).unwrap_or(name);
    let added = name
        .strip_prefix(followed)
        .and_then(|it| it.strip_prefix(['.', '-', '_']));
    added.is_some_and(|added| {
        added.starts_with(|it: char| it.is_ascii_digit())
            && added
                .chars()
                .all(|it| it.is_ascii_digit() || ".-_:T".contains(it))
    })
}

fn is_foreign_archive_of(followed: &str, name: &str) -> bool {
    let mut stems = OTHER_COMPRESSIONS
        .iter()
        .filter_map(|it| name.strip_suffix(it));
    stems.any(|stem| is_rotation_of(followed, stem))
}

impl Cursor {
    /// A cursor after the rotations that exist now, and before any other file.
    pub(super) async fn before_first_file(disk: &Disk, path: &Path) -> io::Result<Self> {
        let mut cursor = Self {
            path: path.to_owned(),
            current: Mark::default(),
            since: Duration::ZERO,
            finished: Vec::new(),
        };
        let followed = cursor.name();
        let older = cursor
            .neighbours(disk, |name| is_rotation_of(&followed, name))
            .await?;
        if let Some((_, newest)) = older.readable.last() {
            cursor.since = newest.modified + Duration::from_nanos(1);
        }
        Ok(cursor)
    }

    pub(super) fn move_to(&mut self, next: FileStatus) {
        if self.finished.len() == MOST_FINISHED {
            self.finished.remove(0);
        }
        self.finished.push(std::mem::take(&mut self.current));
        self.current.number = next.number;
        self.since = self.since.max(next.modified);
    }

    /// The file that this cursor is in, under whatever name, or else a copy of it.
    pub(super) async fn find(&self, disk: &Disk) -> io::Result<Option<Found>> {
        let Mark { number, place, .. } = self.current;
        if let Some(mut found) = open_if_there(disk, &self.path).await?
            && found.status.number == number
            && place.is_in(&mut found.text).await?
        {
            return Ok(Some(found));
        }
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut copy = None;
        for (name, status) in self
            .neighbours(disk, |name| name.starts_with(&*stem))
            .await?
            .readable
        {
            let may_be_copy = place.offset > 0
                && status.modified >= self.since
                && is_rotation_of(&self.name(), &name);
            if status.number == number || may_be_copy {
                let mut found = self.open_again(disk, &name, status).await?;
                match place.is_in(&mut found.text).await? {
                    true if status.number == number => return Ok(Some(found)),
                    true => copy = Some(found),
                    false => {}
                }
            }
        }
        Ok(copy)
    }

    /// The oldest unread file that has had the followed name and lost it, or else `current`.
    pub(super) async fn next(
        &self,
        disk: &Disk,
        current: Option<Found>,
    ) -> io::Result<Option<Found>> {
        let followed = self.name();
        let wanted =
            |name: &str| is_rotation_of(&followed, name) || is_foreign_archive_of(&followed, name);
        let Neighbours {
            mut readable,
            unreadable,
        } = self.neighbours(disk, wanted).await?;
        readable.retain(|(name, status)| {
            is_rotation_of(&followed, name) && status.size > 0 && status.modified >= self.since
        });
        let mut next = current;
        'files: for (name, status) in readable {
            let mut found = self.open_again(disk, &name, status).await?;
            for mark in self.finished.iter().chain([&self.current]) {
                if mark.covers(&mut found).await? {
                    continue 'files;
                }
            }
            next = Some(found);
            break;
        }
        Ok(next.map(|found| Found {
            unreadable,
            ..found
        }))
    }

    /// The rotations that lie between a file last written `after` and `next`, and are compressed
    /// in a way that cannot be read. With no such time, the cursor's own file may be among them.
    pub(super) async fn passed_over(
        &self,
        disk: &Disk,
        after: Option<Duration>,
        next: FileStatus,
    ) -> io::Result<Vec<String>> {
        let followed = self.name();
        let wanted = |name: &str| is_foreign_archive_of(&followed, name);
        let between = after.map_or(self.since, |it| it + Duration::from_nanos(1))..=next.modified;
        let mut all = self.neighbours(disk, wanted).await?.readable;
        all.retain(|(_, status)| between.contains(&status.modified));
        Ok(all.into_iter().map(|it| it.0).collect())
    }

    async fn open_again(&self, disk: &Disk, name: &str, seen: FileStatus) -> io::Result<Found> {
        let found = open_if_there(disk, &self.path.with_file_name(name)).await?;
        let found = found.filter(|it| it.status.number == seen.number);
        let found = found.ok_or_else(|| io::Error::other(format!("{name} is being rotated")))?;
        Ok(Found {
            text: match name.ends_with(GZIP) {
                true => Text::gzip(found.text.file().clone()),
                false => found.text,
            },
            is_current: false,
            ..found
        })
    }

    fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// The other files of the directory that are `wanted`. None stays open, since there can be
    /// thousands.
    async fn neighbours(
        &self,
        disk: &Disk,
        wanted: impl Fn(&str) -> bool,
    ) -> io::Result<Neighbours> {
        let directory = self.path.parent().filter(|it| !it.as_os_str().is_empty());
        let (directory, own) = (directory.unwrap_or(Path::new(".")), self.name());
        let list = async || {
            let mut names = match disk.list(directory).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                outcome => outcome?,
            };
            names.retain(|name| *name != own && wanted(name));
            io::Result::Ok(names)
        };
        loop {
            let (names, mut all) = (list().await?, Neighbours::default());
            // A compressed file may be half written for as long as its original is there.
            let has_original = |name: &str| {
                let original = name.strip_suffix(GZIP);
                original.is_some_and(|it| names.binary_search(&it.to_owned()).is_ok())
            };
            for name in names.iter().filter(|name| !has_original(name)) {
                match open(disk, &directory.join(name)).await {
                    Ok(found) => all.readable.push((name.clone(), found.status)),
                    Err(error) => match error.kind() {
                        ErrorKind::NotFound => {}
                        // These last, so to wait for an old file would stop the flow for good.
                        kind @ (ErrorKind::InvalidInput | ErrorKind::PermissionDenied) => {
                            all.unreadable.push((name.clone(), kind));
                        }
                        ErrorKind::CrossesDevices if !is_rotation_of(&own, name) => {}
                        _ => return Err(error),
                    },
                }
            }
            // A rotation meanwhile may have moved a file to a name that was not listed.
            if list().await? == names {
                // Among files of one clock tick, `.2` is older than `.1`.
                all.readable.reverse();
                all.readable.sort_by_key(|(_, status)| status.modified);
                return Ok(all);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_dates_are_rotations_and_other_endings_are_not() {
        for name in [
            "a.log.1",
            "a.log.2.gz",
            "a.log-20260101",
            "a.log.2026-01-01T10",
        ] {
            assert!(is_rotation_of("a.log", name), "{name}");
        }
        for name in [
            "a.log",
            "a.log.",
            "a.log.gz",
            "a.log2",
            "a.log.bak",
            "b.log.1",
        ] {
            assert!(!is_rotation_of("a.log", name), "{name}");
        }
    }
}
