//! What makes two sweeps the same one, so that their runs may be added up.

use std::{
    env,
    fs::File,
    io::{self, Read},
    ops::Range,
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Shard, SweepError};
use crate::text::listed;

/// Everything that a sweep's runs depend on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepPlan {
    build: String,
    pub(super) scenarios: Vec<Fingerprint>,
    pub(super) seeds: Range<u64>,
    check_determinism: bool,
    pub(super) shard: Shard,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub(super) name: String,
    /// A hash of the keys and values, so neither comments nor the file's place matter.
    settings: String,
}

impl SweepPlan {
    /// `scenarios` has the name of each, and its keys and values as text.
    pub fn new<'a>(
        scenarios: impl Iterator<Item = (&'a str, String)>,
        seeds: Range<u64>,
        shard: Shard,
        check_determinism: bool,
    ) -> Result<Self, SweepError> {
        let fingerprints = scenarios.map(|(name, settings)| Fingerprint {
            name: name.to_owned(),
            settings: format!("{:016x}", xxh3_64(settings.as_bytes())),
        });
        let program = hash_of_this_program()
            .map_err(|error| SweepError::io("this program's file".as_ref(), &error))?;
        Ok(Self {
            build: format!("{}+{program:016x}", env!("CARGO_PKG_VERSION")),
            scenarios: fingerprints.collect(),
            seeds,
            check_determinism,
            shard,
        })
    }

    /// How many runs its shard has.
    pub(super) fn runs(&self) -> u64 {
        let seeds = self.shard.size(&self.seeds);
        seeds.saturating_mul(self.scenarios.len() as u64)
    }

    /// Why this is no shard of the sweep that `wanted` belongs to, as words to follow "is from".
    pub(super) fn difference(&self, wanted: &Self) -> Option<String> {
        let (names, wanted_names) = (self.names(), wanted.names());
        let mut pairs = self.scenarios.iter().zip(&wanted.scenarios);
        Some(if self.build != wanted.build {
            format!("another build ({}, not {})", self.build, wanted.build)
        } else if names != wanted_names {
            let (names, wanted) = (listed(names), listed(wanted_names));
            format!("another scenario ({names}, not {wanted})")
        } else if let Some((changed, _)) = pairs.find(|(a, b)| a.settings != b.settings) {
            format!("another scenario ({} with other settings)", changed.name)
        } else if self.seeds != wanted.seeds {
            format!("other seeds ({:?}, not {:?})", self.seeds, wanted.seeds)
        } else if self.shard.count != wanted.shard.count {
            let (count, wanted) = (self.shard.count, wanted.shard.count);
            format!("another number of shards ({count}, not {wanted})")
        } else if self.check_determinism != wanted.check_determinism {
            let word = if self.check_determinism { "" } else { "out" };
            format!("a sweep with{word} --check-determinism")
        } else {
            return None;
        })
    }

    fn names(&self) -> Vec<&str> {
        self.scenarios.iter().map(|it| it.name.as_str()).collect()
    }
}

/// A version number would not do: it stays the same while code is being changed, and says nothing
/// of a user's own workloads.
fn hash_of_this_program() -> io::Result<u64> {
    // The first still names the running code after a new build has replaced the file.
    let mut file = File::open("/proc/self/exe").or_else(|_| File::open(env::current_exe()?))?;
    let (mut hash, mut buffer) = (Xxh3::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.digest()),
            length => hash.update(&buffer[..length]),
        }
    }
}
