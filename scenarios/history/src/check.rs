//! The names of the properties that a run can promise.

use std::{fmt, str::FromStr, sync::Mutex};

use caplab_settings::{UnknownName, find_name};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! checks {
    ($($variant:ident $name:literal $description:literal,)*) => {
        /// A property of a run. Names ignore letter case, and `_` reads as `-`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Check {
            /// One that a workload defines. [`Check::named`] makes it.
            Own(&'static str),
            $(#[doc = $description] $variant,)*
        }

        impl Check {
            /// Every built-in check, in the order of reports.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in scenario files and results.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Own(name) => name,
                    $(Self::$variant => $name,)*
                }
            }

            /// What a built-in check demands, in plain words. Empty for any other.
            pub fn description(self) -> &'static str {
                match self {
                    Self::Own(_) => "",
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
    Recovers "recovers" "Operations succeed again soon after enough hosts are healthy",
    NoPanic "no-panic" "No node panics, spins while time stands still, or dies for lack of descriptors",
}

impl Check {
    /// The built-in check that `name` spells, or else a workload's own of exactly that name.
    pub fn named(name: &str) -> Self {
        // Each distinct name is kept for good, so that a check can be `Copy`.
        static NAMES: Mutex<Vec<&'static str>> = Mutex::new(Vec::new());
        name.parse().unwrap_or_else(|_| {
            let mut names = NAMES.lock().expect("nothing panics under this lock");
            let known = names.iter().copied().find(|it| *it == name);
            Self::Own(known.unwrap_or_else(|| names.push_mut(name.to_owned().leak())))
        })
    }
}

impl From<&str> for Check {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

/// Reads the name of a built-in check.
impl FromStr for Check {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        find_name("check", name, Self::ALL.iter().map(|it| (it.name(), *it)))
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
        Ok(Self::named(&String::deserialize(deserializer)?))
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

    #[test]
    fn any_other_name_is_a_check_of_its_own_and_can_be_stored() {
        assert_eq!(Check::named("No_Loss"), Check::NoLoss);
        let own = Check::named("index never falls");
        assert_eq!(own, Check::Own("index never falls"));
        let stored = serde_json::to_string(&own).unwrap();
        assert_eq!(serde_json::from_str::<Check>(&stored).unwrap(), own);
    }
}
