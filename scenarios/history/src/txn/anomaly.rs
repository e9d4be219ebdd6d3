//! The anomalies, and the levels of isolation that forbid them.

use super::consistency::Isolation;

/// The plainest come first, and the first that is found gives the witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Anomaly {
    GarbageRead,
    DuplicateElements,
    G1a,
    DirtyUpdate,
    IncompatibleOrder,
    G1b,
    FutureRead,
    Internal,
    CyclicVersions,
    G0,
    G1c,
    LostUpdate,
    /// The G-single of two transactions in which one sees a part of the other.
    FracturedRead,
    GSingle,
    GNonadjacent,
    G2Item,
}

impl Anomaly {
    /// Elle's name, and what it means.
    pub(super) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::GarbageRead => ("garbage-read", "a read of what nobody wrote"),
            Self::DuplicateElements => ("duplicate-elements", "an append that took effect twice"),
            Self::G1a => ("G1a", "a read of an aborted write"),
            Self::DirtyUpdate => ("dirty-update", "a write on top of an aborted one"),
            Self::IncompatibleOrder => ("incompatible-order", "a list with two different pasts"),
            Self::G1b => ("G1b", "a read of another transaction's unfinished work"),
            Self::FutureRead => ("future-read", "a read of a write that was yet to come"),
            Self::Internal => ("internal", "a transaction that disagrees with itself"),
            Self::CyclicVersions => ("cyclic-versions", "a key whose values fit no order"),
            Self::G0 => ("G0", "a cycle in the order of writes"),
            Self::G1c => ("G1c", "a cycle in the flow of information"),
            Self::LostUpdate => ("lost-update", "two updates that began from the same value"),
            Self::FracturedRead => ("G-single", "a read of only a part of another transaction"),
            Self::GSingle => (
                "G-single",
                "a cycle in which one transaction missed a write",
            ),
            Self::GNonadjacent => (
                "G-nonadjacent",
                "a cycle in which several transactions missed a write, but no two in a row",
            ),
            Self::G2Item => (
                "G2-item",
                "a cycle in which two transactions in a row missed a write",
            ),
        }
    }

    pub(super) fn is_forbidden_at(self, level: Isolation) -> bool {
        use Isolation::*;
        let has_snapshots = matches!(level, ConsistentView | Snapshot | Serializable);
        match self {
            Self::GarbageRead | Self::DuplicateElements | Self::CyclicVersions | Self::G0 => true,
            Self::G1a
            | Self::DirtyUpdate
            | Self::IncompatibleOrder
            | Self::G1b
            | Self::FutureRead
            | Self::G1c => level != ReadUncommitted,
            Self::Internal => has_snapshots || level == ReadAtomic,
            Self::LostUpdate => has_snapshots || level == CursorStability,
            // The stronger levels forbid it as any other G-single.
            Self::FracturedRead => matches!(level, MonotonicAtomicView | ReadAtomic),
            Self::GSingle => has_snapshots,
            Self::GNonadjacent => matches!(level, Snapshot | Serializable),
            Self::G2Item => level == Serializable,
        }
    }
}
