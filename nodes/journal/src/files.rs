//! Checksummed files that are replaced whole, and the mark of a data directory's format.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use caplab_env::{DiskView, Env};

use crate::{Error, instruments::SKIP_DIRECTORY_SYNC};

const MAGIC: &[u8; 4] = b"CLF1";
const HEADER: usize = 8;
const FORMAT_INFIX: &str = ".format-";

/// What [`read`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    /// There is no such file.
    Missing,
    /// The file changed after it was written. A crash or power loss never causes this.
    Damaged,
    /// The content, which is durable.
    Intact(Bytes),
}

/// Replaces the file at `path`, so that a power loss leaves the old content or the new. It uses
/// `path` with `.new` added, so let one write to a path finish before starting the next.
pub async fn write(env: &Env, path: impl AsRef<Path>, content: Bytes) -> Result<(), Error> {
    let path = path.as_ref();
    replace(env, path, content).await.map_err(Error::at(path))
}

pub(crate) async fn replace(env: &Env, path: &Path, content: Bytes) -> io::Result<()> {
    put_in_place(env, path, seal(content)).await?;
    sync_names(env, parent(path)).await
}

/// Puts the header before `content`.
pub(crate) fn seal(content: Bytes) -> Bytes {
    let checksum = crc32fast::hash(&content).to_le_bytes();
    // This reuses the caller's buffer, so that a large checkpoint is in memory only once.
    let mut bytes = Vec::from(content);
    let length = bytes.len();
    bytes.reserve_exact(HEADER);
    bytes.resize(length + HEADER, 0);
    bytes.copy_within(..length, HEADER);
    bytes[..4].copy_from_slice(MAGIC);
    bytes[4..HEADER].copy_from_slice(&checksum);
    bytes.into()
}

/// Replaces a file with [sealed](seal) `bytes`. It is durable after [`sync_names`].
pub(crate) async fn put_in_place(env: &Env, path: &Path, bytes: Bytes) -> io::Result<()> {
    let draft = PathBuf::from(OsString::from_iter([path.as_os_str(), ".new".as_ref()]));
    let file = env.disk().create(&draft).await?;
    file.append_and_sync(bytes).await?;
    env.disk().rename(&draft, path).await
}

pub(crate) async fn sync_names(env: &Env, directory: &Path) -> io::Result<()> {
    if env.instruments().planted(&SKIP_DIRECTORY_SYNC) {
        return Ok(());
    }
    env.disk().sync_directory(directory).await
}

/// The names in `directory`. One that does not exist has none.
pub async fn list(env: &Env, directory: &Path) -> Result<Vec<String>, Error> {
    match env.disk().list(directory).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        outcome => outcome.map_err(Error::at(directory)),
    }
}

/// Reads a file that [`write()`] or [`save`](crate::LogState::save) wrote.
pub async fn read(env: &Env, path: impl AsRef<Path>) -> Result<Stored, Error> {
    let path = path.as_ref();
    let stored = load(env, path).await?;
    if stored != Stored::Missing {
        // A process that crashed between its rename and its directory sync left a name that a
        // power loss could still undo, after we have acted on it.
        let synced = env.disk().sync_directory(parent(path)).await;
        synced.map_err(Error::at(path))?;
    }
    Ok(stored)
}

/// Reads a file whose name may not be durable.
pub(crate) async fn load(env: &Env, path: &Path) -> Result<Stored, Error> {
    let bytes = match env.disk().read(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Stored::Missing),
        outcome => outcome.map_err(Error::at(path))?,
    };
    Ok(decode(bytes))
}

/// What [`read`] would find on `disk`. It is for invariants.
pub fn kept(disk: &DiskView, path: impl AsRef<Path>) -> Stored {
    (disk.read(path)).map_or(Stored::Missing, |it| decode(it.into()))
}

fn decode(bytes: Bytes) -> Stored {
    match bytes.split_at_checked(HEADER) {
        Some((header, content))
            if header[..4] == *MAGIC && header[4..] == crc32fast::hash(content).to_le_bytes() =>
        {
            Stored::Intact(bytes.slice(HEADER..))
        }
        _ => Stored::Damaged,
    }
}

fn parent(path: &Path) -> &Path {
    let named = path.parent().filter(|it| !it.as_os_str().is_empty());
    named.unwrap_or(Path::new("."))
}

/// Creates `directory` if need be, and marks it as holding `role`'s data in format `version`.
/// One marked for another role or a newer format is refused untouched, so call this first.
///
/// The mark is an empty file such as `store.format-1`: a name has no content to tear or rot.
pub async fn claim_directory(
    env: &Env,
    directory: impl AsRef<Path>,
    role: &str,
    version: u32,
) -> Result<(), Error> {
    let (disk, directory) = (env.disk(), directory.as_ref());
    let failed = Error::at(directory);
    disk.create_directory(directory).await.map_err(&failed)?;
    let names = disk.list(directory).await.map_err(&failed)?;
    let marks = names.iter().filter_map(|name| {
        let (owner, found) = name.split_once(FORMAT_INFIX)?;
        Some((owner, found.parse::<u64>().ok()?))
    });
    for (owner, found) in marks {
        let path = directory.to_owned();
        if owner != role {
            let (found, wanted) = (owner.to_owned(), role.to_owned());
            return Err(Error::OtherRole {
                path,
                found,
                wanted,
            });
        }
        if found > version.into() {
            return Err(Error::NewerFormat {
                path,
                found,
                supported: version,
            });
        }
    }
    let mark = format!("{role}{FORMAT_INFIX}{version}");
    if !names.contains(&mark) {
        disk.create(directory.join(mark)).await.map_err(&failed)?;
    }
    disk.sync_directory(directory).await.map_err(&failed)
}
