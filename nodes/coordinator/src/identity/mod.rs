//! Which ensemble a server belongs to, and whom it may talk to.
//!
//! *Naming.* A candidate that holds no [`Naming`] draws one. It goes out with the new epoch, and is
//! saved with each promise. A quorum holds it by the time that the epoch is established, and every
//! later leader is one of those servers or has followed one, so it never changes again. A server
//! that has seen an epoch established is *settled*: it marks its directory before it serves.
//!
//! *Greeting.* Each connection between servers begins with their [`Card`]s. The [`Roll`] keeps those
//! of the servers that this one has dialled, and says from them whether it belongs here. It takes a
//! majority to turn a server away, or to lend an empty directory its identity.
//!
//! Directories from before identities have only their history to go by: their [`Lineage`].

mod lineage;
mod roll;
#[cfg(test)]
mod tests;

use caplab_journal::identity::ClusterId;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    lineage::{Ancestry, Lineage},
    roll::{Roll, Verdict},
};
use crate::{
    ServerId,
    zab::{Epoch, Epochs, Memory},
};

/// An identity as a leader proposes it. This encoding is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Naming {
    pub(crate) cluster: ClusterId,
    /// Whether it was last led by a standalone server.
    pub(crate) standalone: bool,
    pub(crate) lineage: Lineage,
}

/// What two servers can tell about each other. The order is that of the evidence's weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kinship {
    Unknown,
    Shared,
    Foreign,
}

/// What a server says of itself in a greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub(crate) from: ServerId,
    pub(crate) cluster: Option<ClusterId>,
    /// Whether `cluster` is final, and not only proposed.
    pub(crate) settled: bool,
    /// The epoch whose history it holds, or 0.
    current: Epoch,
    lineage: Lineage,
    /// From a server that is part of a working quorum: a hash of the addresses of its ensemble,
    /// without the two servers that greet.
    others: Option<u64>,
}

impl Card {
    /// `mark` is the directory's, and `lineage` counts only where `epochs` has no naming.
    pub(crate) fn new(
        from: ServerId,
        mark: Option<ClusterId>,
        epochs: Epochs,
        lineage: Lineage,
    ) -> Self {
        Self {
            from,
            cluster: mark.or(epochs.naming.map(|it| it.cluster)),
            settled: mark.is_some(),
            current: match epochs.memory {
                Memory::Intact => epochs.current,
                Memory::Lost | Memory::Blank => 0,
            },
            lineage: epochs.naming.map_or(lineage, |it| it.lineage),
            others: None,
        }
    }

    /// Whether it has nothing that could tie it to an ensemble.
    fn is_empty(&self) -> bool {
        !self.settled && self.current == 0
    }

    /// Whether `other`, which does not have this identity, has been in an epoch that it could not
    /// have been in without learning it.
    fn excludes(&self, other: &Self) -> bool {
        let named_by = [
            Some(self.current).filter(|current| self.settled && *current > 0),
            self.lineage.end.filter(|_| other.cluster.is_none()),
        ];
        let mut epochs = named_by.into_iter().flatten();
        epochs.any(|epoch| other.current >= epoch)
    }
}
