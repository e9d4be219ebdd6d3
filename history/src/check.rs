//! The names of the properties that a run can promise.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! checks {
    ($($variant:ident $name:literal $description:literal,)*) => {
        /// A property of a run. Names ignore letter case, and `_` reads as `-`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Check {
            $(#[doc = $description] $variant,)*
        }

        impl Check {
            /// Every check, in the order of reports.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in scenario files and results.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What it demands, in plain words.
            pub fn description(self) -> &'static str {
                match self {
                    $(Self::$variant => $description,)*
                }
            }
        }
    };
}

checks! {
    NoLoss "no-loss" "Everything that was acknowledged is there at the end",
    NoPhantom "no-phantom" "Nothing appears that was never sent, or whose send certainly failed",
    NoDuplicates "no-duplicates" "No message is delivered twice",
    InOrder "in-order" "Each producer's messages first arrive in the order it sent them",
    Linearizable "linearizable" "Each operation seems to happen at one instant between its start and its end",
    MonotonicReads "monotonic-reads" "A client never reads an older value than one it has read before",
    ReadYourWrites "read-your-writes" "A client never reads an older value than one it has written",
    Converges "converges" "Once faults and writes stop, every replica gives the same answer",
    MutualExclusion "mutual-exclusion" "A lock's holder never acts after its successor has",
    SingleLeader "single-leader" "No epoch has two leaders, and no voter forgets the epoch that it promised",
    ReplicasAgree "replicas-agree" "Replicas apply the same entries in the same order",
    Recovers "recovers" "Operations succeed again soon after a majority is healthy",
    NoPanic "no-panic" "No node panics, spins while time stands still, or dies for lack of descriptors",
}

/// A name that is not one of the valid ones.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} `{name}`; did you mean `{nearest}`? Valid names: {}", valid.join(", "))]
pub struct UnknownName {
    what: &'static str,
    name: String,
    nearest: &'static str,
    valid: Vec<&'static str>,
}

/// Finds the one of `all` that `name` spells.
pub(crate) fn find_by_name<T: Copy>(
    what: &'static str,
    name: &str,
    all: &[T],
    name_of: fn(T) -> &'static str,
) -> Result<T, UnknownName> {
    let clean = name.trim().to_ascii_lowercase().replace('_', "-");
    all.iter()
        .copied()
        .find(|&item| name_of(item) == clean)
        .ok_or_else(|| {
            let valid: Vec<_> = all.iter().map(|&item| name_of(item)).collect();
            let nearest = valid
                .iter()
                .min_by_key(|valid| strsim::damerau_levenshtein(valid, &clean));
            UnknownName {
                what,
                name: name.to_owned(),
                nearest: nearest.copied().unwrap_or_default(),
                valid,
            }
        })
}

impl FromStr for Check {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        find_by_name("check", name, Self::ALL, Self::name)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Check {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_people_type_them() {
        assert_eq!(" NO_LOSS".parse(), Ok(Check::NoLoss));
        let error = "linearisable".parse::<Check>().unwrap_err().to_string();
        assert!(error.contains("did you mean `linearizable`"), "{error}");
    }
}
