//! What a server has promised, what its word is worth, and which sets of servers can decide.

use serde::{Deserialize, Serialize};

use crate::{ServerId, identity::Naming, wire::Zxid};

/// A leader's term of office, and the upper half of its transactions' zxids.
pub type Epoch = u32;

/// Whether a server still has all that it ever acknowledged. This encoding is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    /// Its data was damaged or wiped, and no leader has restored it yet.
    Lost,
    /// Its directory is empty. It cannot know whether it is new or was wiped.
    #[default]
    Blank,
    Intact,
}

/// To follow nobody in an earlier epoch, and nobody else in this one. This encoding is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promise {
    pub epoch: Epoch,
    pub leader: ServerId,
}

impl Promise {
    pub(super) fn allows(self, next: Self) -> bool {
        next.epoch > self.epoch || next == self
    }
}

/// What a server keeps beside its log. This encoding is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs {
    /// ZooKeeper's `acceptedEpoch`.
    pub promise: Promise,
    /// The last epoch whose leader's history the log took on: ZooKeeper's `currentEpoch`.
    pub current: Epoch,
    pub memory: Memory,
    /// What the leader of the promise proposed as the ensemble's identity.
    pub naming: Option<Naming>,
}

/// A server's claim to lead. The order of the fields is the order of merit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Credentials {
    pub memory: Memory,
    pub current: Epoch,
    pub last: Zxid,
    pub id: ServerId,
}

impl Credentials {
    pub(super) fn votes(self) -> bool {
        self.memory == Memory::Intact
    }

    /// Whether this server may hold a committed transaction that `other` lacks.
    pub(super) fn is_fresher_than(self, other: Self) -> bool {
        self.votes() && (self.current, self.last) > (other.current, other.last)
    }
}

/// A count of some of an ensemble's servers.
pub(super) struct Tally {
    ensemble: usize,
    majority: usize,
    present: usize,
    voters: usize,
    lost: usize,
    with_history: usize,
}

impl Tally {
    pub(super) fn of(
        ensemble: usize,
        majority: usize,
        servers: impl IntoIterator<Item = Credentials>,
    ) -> Self {
        let mut tally = Self {
            ensemble,
            majority,
            present: 0,
            voters: 0,
            lost: 0,
            with_history: 0,
        };
        for server in servers {
            tally.present += 1;
            tally.voters += usize::from(server.votes());
            tally.lost += usize::from(server.memory == Memory::Lost);
            tally.with_history += usize::from(server.current > 0);
        }
        tally
    }

    /// Whether the ensemble is new. It takes every server to say so: a majority of blank ones
    /// could be one that was wiped and one that never heard of the history on the third.
    pub(super) fn is_founding(&self) -> bool {
        self.present == self.ensemble
            && self.with_history == 0
            && (self.lost == 0 || meets_every_majority(self.voters, self.ensemble))
    }

    /// Whether these servers hold every committed transaction and exclude any rival set.
    /// Only a founding begins a history, so that every server with a vote knows the identity.
    pub(super) fn is_quorum(&self) -> bool {
        let is_whole = self.present == self.ensemble;
        let has_votes = self.voters >= self.majority
            || (is_whole && meets_every_majority(self.voters, self.ensemble));
        self.is_founding() || (has_votes && self.with_history > 0)
    }

    /// Whether `candidate`, which is one of these servers, could lead them.
    pub(super) fn elects(&self, candidate: Credentials) -> bool {
        match candidate.memory {
            Memory::Lost => false,
            Memory::Blank => self.is_founding(),
            Memory::Intact => self.is_quorum(),
        }
    }
}

pub(crate) fn majority(ensemble: usize) -> usize {
    ensemble / 2 + 1
}

pub(crate) fn meets_every_majority(servers: usize, ensemble: usize) -> bool {
    servers + majority(ensemble) > ensemble
}

#[cfg(test)]
mod tests {
    use super::{Memory::*, *};

    fn decides(ensemble: usize, servers: &[(Memory, Epoch)]) -> bool {
        let credentials = |&(memory, current)| Credentials {
            memory,
            current,
            last: 0,
            id: 1,
        };
        Tally::of(
            ensemble,
            majority(ensemble),
            servers.iter().map(credentials),
        )
        .is_quorum()
    }

    #[test]
    fn a_server_without_its_data_does_not_complete_a_majority() {
        assert!(decides(3, &[(Intact, 4), (Intact, 0)]));
        assert!(!decides(3, &[(Intact, 4), (Lost, 0)]));
        assert!(!decides(3, &[(Intact, 4), (Blank, 0), (Blank, 0)]));
    }

    #[test]
    fn founding_takes_every_server() {
        assert!(!decides(3, &[(Blank, 0), (Blank, 0)]));
        assert!(decides(3, &[(Blank, 0), (Blank, 0), (Intact, 0)]));
        assert!(!decides(3, &[(Blank, 0), (Blank, 0), (Lost, 0)]));
        assert!(!decides(3, &[(Intact, 0), (Intact, 0)]));
        assert!(decides(3, &[(Intact, 0), (Intact, 0), (Lost, 0)]));
    }

    #[test]
    fn one_of_a_pair_can_restore_the_other() {
        assert!(decides(2, &[(Intact, 4), (Blank, 0)]));
        assert!(!decides(2, &[(Intact, 4)]));
    }
}
