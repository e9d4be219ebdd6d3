//! Telling from their histories whether two directories without an identity are of one ensemble.
//!
//! One of them may lag, and either may end in entries that were never committed. So only what no
//! two replicas could differ in counts against them.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Kinship;
use crate::{
    database::{Action, Transaction},
    wire::{self, Zxid},
    zab::{Epoch, Log, Snapshot},
};

/// A transaction's zxid and its time in milliseconds, which two ensembles hardly ever share.
type Stamp = (Zxid, i64);

/// A summary of the history that an ensemble had before it was named. This encoding is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// A hash of the very first transaction, if it is still in the log and surely committed.
    first: Option<u64>,
    /// The creation of the snapshot's oldest node, which is surely committed.
    committed: Option<Stamp>,
    /// The creation of the oldest node that is left at `last`.
    oldest: Option<Stamp>,
    last: Zxid,
    /// The epoch in which the ensemble was named. All of that history is from earlier ones.
    pub(super) end: Option<Epoch>,
}

impl Lineage {
    /// The same, for an ensemble that is named in `epoch`.
    pub(crate) fn ending_in(self, epoch: Epoch) -> Self {
        let end = Some(epoch);
        Self { end, ..self }
    }

    /// Of an ensemble that has had its name from the start.
    pub(crate) fn none() -> Self {
        Self::default().ending_in(1)
    }

    pub(super) fn compare(&self, other: &Self) -> Kinship {
        match self.first.zip(other.first) {
            Some((own, theirs)) if own == theirs => Kinship::Shared,
            Some(_) => Kinship::Foreign,
            None if self.oldest.is_some() && self.oldest == other.oldest => Kinship::Shared,
            None => Kinship::Unknown,
        }
    }
}

/// All that an unnamed directory can show of its history.
#[derive(Default)]
pub(crate) struct Ancestry {
    pub(crate) lineage: Lineage,
    /// The creations of the snapshot's nodes, and each entry of the log.
    stamps: FxHashSet<Stamp>,
    /// Whether the log goes back to the first transaction.
    is_whole: bool,
}

impl Ancestry {
    /// `log` continues from `snapshot`.
    pub(crate) fn trace(mut snapshot: Snapshot, log: &Log) -> Self {
        let mut stamps: FxHashSet<_> = snapshot.database.creations().collect();
        let (committed, is_whole) = (stamps.iter().min().copied(), log.base() == 0);
        // A client can write only once the start of its session is committed.
        let mut has_commit = false;
        for entry in (log.base() + 1..=log.last_index()).map(|index| log.entry(index)) {
            if let Ok(transaction) = wire::take::<Transaction>(&mut entry.body.clone()) {
                stamps.insert((entry.zxid, transaction.time_ms));
                has_commit |= matches!(transaction.action, Action::Write { .. });
            }
        }
        let first = (is_whole && has_commit).then(|| log.entry(1));
        snapshot.replay(log);
        let lineage = Lineage {
            first: first.map(|entry| xxh3_64_with_seed(&entry.body, entry.zxid)),
            committed,
            oldest: snapshot.database.creations().min(),
            last: log.last_zxid(),
            end: None,
        };
        Self {
            lineage,
            stamps,
            is_whole,
        }
    }

    /// Looks for the transactions that a replica of `other` would have to hold.
    pub(super) fn compare(&self, other: &Lineage) -> Kinship {
        let last = self.lineage.last;
        // A whole log has every committed transaction up to its end.
        let committed = other
            .committed
            .map(|it| (it, self.is_whole && it.0 <= last));
        // A replica that is no further than `other` has not committed the deletion of a node that
        // `other` still has. So the creation is in its log, or the node in its snapshot.
        let oldest = other
            .oldest
            .map(|it| (it, (it.0..=other.last).contains(&last)));
        let judge = |(stamp, is_due)| match (self.stamps.contains(&stamp), is_due) {
            (true, _) => Kinship::Shared,
            (false, true) => Kinship::Foreign,
            (false, false) => Kinship::Unknown,
        };
        let findings = committed.into_iter().chain(oldest).map(judge);
        findings.max().unwrap_or(Kinship::Unknown)
    }
}
