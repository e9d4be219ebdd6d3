//! One part of a sweep, for one machine.

use std::{fmt, ops::Range, str::FromStr};

use serde::{Deserialize, Serialize};

use super::SweepError;

/// Part K of N, written `K/N`: every Nth seed from the Kth on, so that the parts cost about the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub(super) index: u64,
    pub(super) count: u64,
}

impl Shard {
    const MOST: u64 = 1_000_000;

    /// The only part of a sweep that is not split.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Part `index` of `count`, counted from 0.
    pub fn new(index: u64, count: u64) -> Result<Self, SweepError> {
        if !(1..=Self::MOST).contains(&count) {
            return Err(SweepError::new(format!(
                "N must be from 1 to {}",
                Self::MOST
            )));
        }
        if index >= count {
            let last = count - 1;
            return Err(SweepError::new(format!(
                "K counts from 0, so the last shard is {last}/{count}"
            )));
        }
        Ok(Self { index, count })
    }

    /// How many of `seeds` are this shard's.
    pub fn size(self, seeds: &Range<u64>) -> u64 {
        let all = seeds.end.saturating_sub(seeds.start);
        all.saturating_sub(self.index).div_ceil(self.count)
    }

    /// This shard's seed at `position`.
    pub fn seed(self, seeds: &Range<u64>, position: u64) -> u64 {
        seeds.start + self.index + position * self.count
    }
}

impl FromStr for Shard {
    type Err = SweepError;

    fn from_str(text: &str) -> Result<Self, SweepError> {
        let number = |text: &str| text.trim().parse().ok();
        let numbers = text.split_once('/');
        match numbers.map(|(index, count)| (number(index), number(count))) {
            Some((Some(index), Some(count))) => Self::new(index, count),
            _ => Err(SweepError::new("write K/N, such as 0/8".to_owned())),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.index, self.count)
    }
}

impl TryFrom<String> for Shard {
    type Error = SweepError;

    fn try_from(text: String) -> Result<Self, SweepError> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::Shard;

    #[test]
    fn the_shards_have_each_seed_once() {
        for (seeds, count) in (0..12).flat_map(|size| (1..9).map(move |it| (5..5 + size, it))) {
            let mut all = Vec::new();
            for shard in (0..count).map(|index| Shard::new(index, count).unwrap()) {
                all.extend((0..shard.size(&seeds)).map(|it| shard.seed(&seeds, it)));
            }
            all.sort_unstable();
            assert_eq!(all, seeds.collect::<Vec<_>>());
        }
    }
}
