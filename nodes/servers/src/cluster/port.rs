//! The ports of one host.

/// A port that every host has. With a base port, they are numbered in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Port {
    /// The coordinator's clients.
    Coordinator,
    /// A coordinator's followers.
    Quorum,
    /// The coordinators' election.
    Election,
    /// The broker's STOMP clients.
    Stomp,
    /// The broker's OpenWire clients.
    OpenWire,
    /// The broker's web console.
    Console,
    /// The broker's store.
    Replication,
    /// The key-value service's clients.
    Kv,
    /// Its store, or its leaderless peers.
    KvPeer,
    /// The stream's clients and brokers.
    Stream,
}

impl Port {
    /// Its number in the original system.
    pub(super) fn usual(self) -> u16 {
        match self {
            Self::Coordinator => 2181,
            Self::Quorum => 2888,
            Self::Election => 3888,
            Self::Stomp => 61613,
            Self::OpenWire => 61616,
            Self::Console => 8161,
            Self::Replication => 61619,
            Self::Kv => 6379,
            Self::KvPeer => 16379,
            Self::Stream => 9092,
        }
    }
}
