//! What nodes say to each other. A node connects to each peer, greets it, and sends its requests
//! there. Each gets exactly one answer on that connection, in any order.

use std::time::Duration;

use caplab_env::summary::joined;
use serde::{Deserialize, Serialize};

use super::{
    Versions,
    key::Key,
    membership::Standing,
    object::{Clock, Content, Object},
    ring::{Leaf, NodeId},
};
use crate::summary::entry;

/// What all nodes of a cluster, and all runs on a data directory, must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub(super) nodes: usize,
    pub(super) n: usize,
    pub(super) versions: Versions,
}

impl std::fmt::Display for Layout {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { nodes, n, versions } = self;
        write!(out, "{nodes} members, n = {n} and {versions} versions")
    }
}

/// All that travels on a connection: requests one way, answers the other, and greetings both.
#[derive(Serialize, Deserialize)]
pub(super) enum Frame<T> {
    Hello(Hello),
    Message(Topic, T),
}

/// Each end's first message on a connection.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) from: NodeId,
    pub(super) to: NodeId,
    pub(super) layout: Layout,
    /// A digest of the sender's `members`.
    pub(super) members: u64,
    /// Drawn anew each time the process starts.
    pub(super) incarnation: u64,
    /// It may have lost writes that it once acknowledged.
    pub(super) refilling: bool,
    pub(super) standing: Standing,
}

/// How the previous release greets: sender, receiver, layout, incarnation and whether it refills.
pub(super) type PreviousHello = (NodeId, NodeId, Layout, u64, bool);

/// What a request is for. Its answer carries this back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Topic {
    Round(u64),
    Handoff(u64),
    AntiEntropy,
    ReadRepair,
}

/// A `hint` names the owner that the receiver stands in for.
///
/// An object travels with its `age`: for how long it has been a tombstone, at least. Otherwise
/// replicas that forget one at different moments would hand it back and forth for ever.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Read {
        key: Key,
    },
    Store {
        key: Key,
        object: Object,
        age: Duration,
        hint: Option<NodeId>,
    },
    /// Gives a write its place in a version vector.
    Mint {
        key: Key,
        context: Clock,
        content: Content,
        hint: Option<NodeId>,
    },
    /// The sender's digest of each partition that both own.
    Compare(Vec<(u8, u64)>),
    /// Asks for a leaf's objects from a key on, but for those with the `known` digests, sorted.
    Fetch {
        leaf: Leaf,
        from: Key,
        known: Vec<u64>,
    },
}

/// A `floor` is the sender's [`Table::floor`](super::table::Table::floor).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    Object {
        object: Object,
        age: Duration,
        floor: u64,
    },
    Stored,
    /// The replica is refilling, or its disk is far behind. Nothing was done.
    NotNow,
    /// The key has too many siblings, or too large ones, to take another.
    Crowded,
    /// The digests of the leaves that hold anything, in the partitions that differ.
    Leaves {
        digests: Vec<(Leaf, u64)>,
        floor: u64,
        /// The sender has every write that it ever acknowledged, or a newer one.
        is_intact: bool,
    },
    Objects {
        objects: Vec<(Key, Object, Duration)>,
        /// Where to go on, if not all fitted.
        next: Option<Key>,
    },
}

fn summary(key: &[u8], object: &Object) -> String {
    entry(key, object.siblings.iter().flat_map(|(_, it)| &it.value))
}

impl Request {
    pub(super) fn summary(&self) -> String {
        match self {
            Self::Read { key } => entry(key, None),
            Self::Store { key, object, .. } => summary(key, object),
            Self::Mint { key, content, .. } => entry(key, &content.value),
            Self::Compare(_) | Self::Fetch { .. } => String::new(),
        }
    }

    pub(super) fn name(&self, topic: Topic) -> &'static str {
        match (self, topic) {
            (_, Topic::Handoff(_)) => "handoff",
            (_, Topic::ReadRepair) => "read-repair",
            (Self::Read { .. }, _) => "read",
            (Self::Store { .. }, _) => "store",
            (Self::Mint { .. }, _) => "mint",
            (Self::Compare(_), _) => "compare",
            (Self::Fetch { .. }, _) => "fetch",
        }
    }
}

impl Answer {
    pub(super) fn summary(&self) -> String {
        match self {
            Self::Object { object, .. } => summary(b"", object),
            Self::Objects { objects, .. } => {
                joined(objects.iter().map(|(key, it, _)| summary(key, it)))
            }
            Self::Stored | Self::NotNow | Self::Crowded | Self::Leaves { .. } => String::new(),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Object { .. } => "object",
            Self::Stored => "stored",
            Self::NotNow => "not-now",
            Self::Crowded => "crowded",
            Self::Leaves { .. } => "leaves",
            Self::Objects { .. } => "objects",
        }
    }
}
