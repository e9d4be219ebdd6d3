//! The consistency models, and what each forbids.

use std::{fmt, str::FromStr};

use caplab_settings::{UnknownName, canonical, find_name};

/// What a model demands of reads and writes, apart from any order in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Isolation {
    ReadUncommitted,
    ReadCommitted,
    CursorStability,
    MonotonicAtomicView,
    ReadAtomic,
    ConsistentView,
    Snapshot,
    Serializable,
}

/// Which transactions must take effect in the order in which they ran. Each includes those before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    None,
    /// Those of one session.
    Process,
    /// All that did not overlap.
    Realtime,
}

macro_rules! models {
    ($($(#[$attribute:meta])* $variant:ident $name:literal $isolation:ident $order:ident,)*) => {
        /// A consistency model for transactions, under Elle's name for it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Consistency {
            $(#[doc = concat!("`", $name, "`")] $(#[$attribute])* $variant,)*
        }

        impl Consistency {
            /// Every model.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name on the command line.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(super) fn isolation(self) -> Isolation {
                match self { $(Self::$variant => Isolation::$isolation,)* }
            }

            pub(super) fn order(self) -> Order {
                match self { $(Self::$variant => Order::$order,)* }
            }
        }
    };
}

// Some models differ only in reads by a predicate, which these histories do not have.
models! {
    ReadUncommitted "read-uncommitted" ReadUncommitted None,
    ReadCommitted "read-committed" ReadCommitted None,
    CursorStability "cursor-stability" CursorStability None,
    MonotonicAtomicView "monotonic-atomic-view" MonotonicAtomicView None,
    ReadAtomic "read-atomic" ReadAtomic None,
    ConsistentView "consistent-view" ConsistentView None,
    ParallelSnapshotIsolation "parallel-snapshot-isolation" ConsistentView None,
    SnapshotIsolation "snapshot-isolation" Snapshot None,
    RepeatableRead "repeatable-read" Serializable None,
    Serializable "serializable" Serializable None,
    StrongSessionReadUncommitted "strong-session-read-uncommitted" ReadUncommitted Process,
    StrongSessionReadCommitted "strong-session-read-committed" ReadCommitted Process,
    StrongSessionSnapshotIsolation "strong-session-snapshot-isolation" Snapshot Process,
    StrongSessionSerializable "strong-session-serializable" Serializable Process,
    StrongReadUncommitted "strong-read-uncommitted" ReadUncommitted Realtime,
    StrongReadCommitted "strong-read-committed" ReadCommitted Realtime,
    StrongSnapshotIsolation "strong-snapshot-isolation" Snapshot Realtime,
    #[default]
    StrictSerializable "strict-serializable" Serializable Realtime,
}

/// Other names for the same models: Elle's, and the usual short ones.
const ALIASES: &[(&str, Consistency)] = &[
    ("pl-1", Consistency::ReadUncommitted),
    ("pl-2", Consistency::ReadCommitted),
    ("pl-cs", Consistency::CursorStability),
    ("pl-2+", Consistency::ConsistentView),
    ("si", Consistency::SnapshotIsolation),
    ("psi", Consistency::ParallelSnapshotIsolation),
    ("pl-si", Consistency::SnapshotIsolation),
    ("pl-2.99", Consistency::RepeatableRead),
    ("pl-3", Consistency::Serializable),
    ("conflict-serializable", Consistency::Serializable),
    (
        "strong-session-pl-1",
        Consistency::StrongSessionReadUncommitted,
    ),
    (
        "strong-session-pl-2",
        Consistency::StrongSessionReadCommitted,
    ),
    ("strong-pl-1", Consistency::StrongReadUncommitted),
    ("strong-pl-2", Consistency::StrongReadCommitted),
    ("pl-ss", Consistency::StrictSerializable),
    ("strong-serializable", Consistency::StrictSerializable),
];

/// Elle's models that are not decided here, by the model that is nearest in meaning.
const UNSUPPORTED: &[(&str, Consistency)] = &[
    (
        "monotonic-view pl-2l monotonic-snapshot-read pl-msr",
        Consistency::MonotonicAtomicView,
    ),
    (
        "causal-cerone prefix update-atomic",
        Consistency::ReadAtomic,
    ),
    (
        "forward-consistent-view pl-fcv update-serializable pl-3u",
        Consistency::ConsistentView,
    ),
    ("view-serializable 1sr", Consistency::Serializable),
    (
        "session-serializable sequential",
        Consistency::StrongSessionSerializable,
    ),
    (
        "causal pram monotonic-reads read-your-writes",
        Consistency::StrongSessionSnapshotIsolation,
    ),
    (
        "monotonic-writes writes-follow-reads",
        Consistency::StrongSessionReadCommitted,
    ),
    ("linearizable", Consistency::StrictSerializable),
];

impl FromStr for Consistency {
    type Err = UnknownName;

    fn from_str(given: &str) -> Result<Self, UnknownName> {
        let name = canonical(given);
        let name = name.trim_start_matches(':');
        let among = |table: &[(&str, Self)]| {
            let row = table
                .iter()
                .find(|row| row.0.split(' ').any(|it| it == name));
            row.map(|row| row.1)
        };
        if let Some(nearest) = among(UNSUPPORTED) {
            let what = "or unsupported consistency model";
            return Err(UnknownName::new(what, given, [nearest.name()]));
        }
        let names = Self::ALL.iter().map(|it| (it.name(), *it));
        among(ALIASES).map_or_else(|| find_name("consistency model", name, names), Ok)
    }
}

impl fmt::Display for Consistency {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}
