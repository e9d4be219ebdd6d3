//! The names of a journal's numbered files, and what becomes of those that it lets go of.

use std::{
    io,
    path::{Path, PathBuf},
};

use caplab_env::Env;
use serde::{Deserialize, Serialize};

const SEGMENT: &str = "segment";
const SEGMENT_ASIDE: &str = "segment.aside";
const MANIFEST_ASIDE: &str = "manifest.aside";

/// As `Path::join`, in one allocation.
pub(crate) fn join(directory: &Path, name: &str) -> PathBuf {
    let mut path = PathBuf::with_capacity(directory.as_os_str().len() + 1 + name.len());
    path.extend([directory, Path::new(name)]);
    path
}

fn path(directory: &Path, number: u64, kind: &str) -> PathBuf {
    join(directory, &format!("{number:010}.{kind}"))
}

pub(crate) fn segment_path(directory: &Path, number: u64) -> PathBuf {
    path(directory, number, SEGMENT)
}

/// Which files are set aside in place of being removed, since they may hold the only copy of
/// records that damage has put out of reach. It is part of the manifest.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Spared {
    /// Those numbered up to this.
    pub(crate) through: u64,
    /// Those numbered up to this stay even after a repair.
    pub(crate) for_good: u64,
}

/// The numbered files in a journal's directory.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// Whether the manifest lists them or not.
    pub(crate) segments: Vec<u64>,
    aside: Vec<(u64, String)>,
}

impl Listing {
    pub(crate) async fn read(env: &Env, directory: &Path) -> io::Result<Self> {
        let mut listing = Self::default();
        for name in env.disk().list(directory).await? {
            let (number, kind) = name.split_once('.').unwrap_or_default();
            match (number.parse(), kind) {
                (Ok(number), SEGMENT) => listing.segments.push(number),
                (Ok(number), SEGMENT_ASIDE | MANIFEST_ASIDE) => listing.aside.push((number, name)),
                _ => {}
            }
        }
        Ok(listing)
    }

    pub(crate) fn of(segments: Vec<u64>) -> Self {
        let aside = Vec::new();
        Self { segments, aside }
    }

    pub(crate) fn last_number(&self) -> u64 {
        (self.segments.iter().copied()).fold(self.last_aside(), u64::max)
    }

    pub(crate) fn last_aside(&self) -> u64 {
        self.aside.iter().map(|it| it.0).max().unwrap_or(0)
    }

    /// Removes or sets aside the segments that are not listed, and removes what is not spared.
    pub(crate) async fn tidy(
        self,
        env: &Env,
        directory: &Path,
        is_listed: impl Fn(u64) -> bool,
        spared: Spared,
    ) -> io::Result<()> {
        for number in self.segments.into_iter().filter(|it| !is_listed(*it)) {
            let segment = segment_path(directory, number);
            let outcome = match number <= spared.through {
                true => env
                    .disk()
                    .rename(segment, path(directory, number, SEGMENT_ASIDE)),
                false => env.disk().remove(segment),
            };
            match outcome.await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome?,
            }
        }
        for (_, name) in self.aside.iter().filter(|it| it.0 > spared.through) {
            env.disk().remove(directory.join(name)).await?;
        }
        Ok(())
    }
}

/// Keeps a copy of the manifest `name`, which tells where each segment's records belong.
pub(crate) async fn set_manifest_aside(
    env: &Env,
    directory: &Path,
    name: &str,
    number: u64,
) -> io::Result<()> {
    let bytes = match env.disk().read(directory.join(name)).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        outcome => outcome?,
    };
    let aside = path(directory, number, MANIFEST_ASIDE);
    let file = env.disk().create(aside).await?;
    file.append_and_sync(bytes).await?;
    drop(file);
    env.disk().sync_directory(directory).await
}
