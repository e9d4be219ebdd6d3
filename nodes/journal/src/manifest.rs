//! The list of a journal's segments, whose replacement is the journal's one atomic step.
//!
//! It is stored twice. A step is over only when both files are durable, so if a crash leaves them
//! different, nothing has relied on the newer yet and either will do.

use std::{io, path::Path};

use caplab_env::Env;
use serde::{Deserialize, Serialize};

use crate::{
    directory::{Listing, Spared, join},
    files::{self, Stored},
};

pub(crate) const NAME: &str = "manifest";
pub(crate) const COPY: &str = "manifest.copy";

/// Stored in postcard, so fields cannot be moved within a format version.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Oldest first.
    pub(crate) segments: Vec<Entry>,
    /// How many sectors of the last segment were synced before this was written.
    pub(crate) synced: u32,
    /// Synced records were lost, and the owner has not yet fetched them again.
    pub(crate) damaged: bool,
    /// Stored after the rest. A manifest without it has a last segment without padding.
    #[serde(skip)]
    pub(crate) trailer: Option<Trailer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) number: u64,
    /// The index of its first record. From here on, earlier segments' records are void.
    pub(crate) first: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trailer {
    /// The last segment was begun by a lazy journal, so any segment may be unsynced.
    pub(crate) lazy: bool,
    pub(crate) spared: Spared,
}

impl Manifest {
    /// The manifest in `stored`, if it is intact.
    pub(crate) fn decode(stored: &Stored) -> Option<Self> {
        let Stored::Intact(bytes) = stored else {
            return None;
        };
        let (mut manifest, rest) = postcard::take_from_bytes::<Self>(bytes).ok()?;
        if !rest.is_empty() {
            manifest.trailer = Some(postcard::from_bytes(rest).ok()?);
        }
        Some(manifest)
    }

    pub(crate) fn last_number(&self) -> u64 {
        self.segments.last().map_or(0, |last| last.number)
    }

    /// Replaces the stored manifest, and then lets go of the segments that it does not list. Unless
    /// those are known to be the `released` ones, it lists the directory.
    pub(crate) async fn install(
        &self,
        env: &Env,
        directory: &Path,
        released: Option<Vec<u64>>,
    ) -> io::Result<()> {
        let buffer = Vec::with_capacity(64 + 8 * self.segments.len());
        let content = postcard::to_extend(&(self, self.trailer.unwrap_or_default()), buffer);
        let bytes = files::seal(content.expect("a manifest serialises").into());
        for name in [NAME, COPY] {
            files::put_in_place(env, &join(directory, name), bytes.clone()).await?;
        }
        files::sync_names(env, directory).await?;
        let Some(released) = released else {
            return self.tidy(env, directory).await;
        };
        let listing = Listing::of(released);
        let spared = self.spared(&listing);
        listing.tidy(env, directory, |_| false, spared).await
    }

    pub(crate) async fn tidy(&self, env: &Env, directory: &Path) -> io::Result<()> {
        let listing = Listing::read(env, directory).await?;
        let spared = self.spared(&listing);
        let find = |number| self.segments.binary_search_by_key(&number, |it| it.number);
        (listing.tidy(env, directory, |number| find(number).is_ok(), spared)).await
    }

    /// What is set aside stays for good, if the manifest does not say otherwise.
    pub(crate) fn spared(&self, listing: &Listing) -> Spared {
        let all = Spared {
            through: listing.last_aside(),
            for_good: listing.last_aside(),
        };
        self.trailer.map_or(all, |it| it.spared)
    }
}
