//! Anti-entropy: each node in turn pulls what it lacks from each of the others.
//!
//! The two compare a tree of digests (partitions, then leaves, then keys), so an exchange between
//! equal replicas is one short message each way.
//!
//! A node that is new, wiped or damaged *refills* by the same exchange, with every peer, twice.
//! The first pass proves that all have had its greeting, and so no longer count what it
//! acknowledged before (see [`Rounds::forget`](super::rounds::Rounds::forget)). Every write that
//! did count it is complete by then, and the second pass finds it on another replica. One pass
//! would miss a write that reached that replica just after the pull.
//!
//! That other replica may have lost the write too. So each peer says whether it is intact, and the
//! refill is sure of its result only if fewer than `w` of any key's replicas were not.

use std::collections::BTreeSet;

use caplab_env::Instruments;

use super::{
    key::Key,
    message::{Answer, Request, Topic},
    peers::Peers,
    replica::Replica,
    ring::{Leaf, NodeId, PARTITIONS, Ring},
};
use crate::instruments::ANTI_ENTROPY;

const REFILL_PASSES: u8 = 2;
/// The most digests in one request. Leaving some out only costs bandwidth.
const MAX_KNOWN: usize = 100_000;

struct Exchange {
    /// The pass of the refill in which it began.
    pass: u8,
    /// The leaves that differ, the one being fetched last.
    leaves: Vec<Leaf>,
    is_peer_intact: bool,
}

pub(super) struct AntiEntropy {
    /// A refill ends only once the directory has its identity, for which all members must meet too.
    /// So a replica that has answered reads at strict quorums cannot pass for a blank one elsewhere.
    pub(super) may_finish: bool,
    ring: Ring,
    instruments: Instruments,
    exchanges: Vec<Option<Exchange>>,
    turn: usize,
    pass: u8,
    /// The peers that this pass of the refill has yet to pull from.
    unvisited: Vec<NodeId>,
    /// The peers that were not intact at the last pull from each.
    lossy: BTreeSet<NodeId>,
}

impl AntiEntropy {
    pub(super) fn new(
        ring: Ring,
        instruments: Instruments,
        replica: &mut Replica,
        peers: &mut Peers,
    ) -> Self {
        let mut this = Self {
            may_finish: false,
            ring,
            instruments,
            exchanges: (0..ring.nodes).map(|_| None).collect(),
            turn: peers.me.into(),
            pass: 0,
            unvisited: Vec::new(),
            lossy: BTreeSet::new(),
        };
        this.refill(replica, peers);
        this
    }

    /// The peers that a refill is waiting for.
    pub(super) fn awaited(&self) -> &[NodeId] {
        &self.unvisited
    }

    /// Begins an exchange with the next peer that is connected.
    pub(super) fn take_turn(&mut self, replica: &Replica, peers: &mut Peers) {
        let mut following = (1..=self.ring.nodes).map(|it| (self.turn + it) % self.ring.nodes);
        let is_peer = |node: NodeId| node != peers.me && peers.is_up(node);
        if let Some(node) = following.find(|&node| is_peer(node as NodeId)) {
            self.turn = node;
            self.begin(node as NodeId, replica, peers);
        }
    }

    /// Moves a refill on, if there is one.
    pub(super) fn refill(&mut self, replica: &mut Replica, peers: &mut Peers) {
        while self.unvisited.is_empty() {
            let Some(header) = replica.table.header.filter(|it| !it.is_whole) else {
                return;
            };
            if self.pass == REFILL_PASSES {
                if self.may_finish {
                    replica.finish_refill(header, &self.lossy);
                }
                return;
            }
            self.pass += 1;
            self.unvisited.extend(peers.others());
        }
        for node in self.unvisited.clone() {
            self.begin(node, replica, peers);
        }
    }

    fn begin(&mut self, node: NodeId, replica: &Replica, peers: &mut Peers) {
        let (ring, exchange) = (self.ring, &mut self.exchanges[usize::from(node)]);
        if exchange.is_some() || !peers.is_up(node) {
            return;
        }
        let shared = (0..PARTITIONS).filter(|&it| ring.owns(node, it) && ring.owns(peers.me, it));
        let digests = shared.map(|it| (it as u8, replica.table.partition_digests[it]));
        let request = Request::Compare(digests.collect());
        peers.ask(node, Topic::AntiEntropy, request);
        *exchange = Some(Exchange {
            pass: self.pass,
            leaves: Vec::new(),
            is_peer_intact: false,
        });
    }

    pub(super) fn link_lost(&mut self, node: NodeId) {
        self.exchanges[usize::from(node)] = None;
    }

    pub(super) fn handle_answer(
        &mut self,
        node: NodeId,
        answer: Answer,
        replica: &mut Replica,
        peers: &mut Peers,
    ) {
        let Some(mut exchange) = self.exchanges[usize::from(node)].take() else {
            return;
        };
        let from = match answer {
            Answer::Leaves {
                digests,
                floor,
                is_intact,
            } => {
                exchange.is_peer_intact = is_intact;
                replica.table.raise_floor(floor);
                let own = &replica.table.leaf_digests;
                let differs = |&(leaf, digest): &(Leaf, u64)| {
                    own.get(usize::from(leaf)).is_some_and(|&own| own != digest)
                };
                exchange.leaves = digests.into_iter().filter(differs).map(|it| it.0).collect();
                Key::default()
            }
            Answer::Objects { objects, next } => {
                let before = replica.table.last_index;
                for (key, object, age) in objects {
                    replica.store(key, object, age, None);
                }
                if replica.table.last_index > before {
                    self.instruments.probe(&ANTI_ENTROPY);
                }
                exchange.leaves.pop_if(|_| next.is_none());
                next.unwrap_or_default()
            }
            _ => return,
        };
        if let Some(&leaf) = exchange.leaves.last() {
            let own = replica.table.leaf(leaf, from.clone()).take(MAX_KNOWN);
            let mut known: Vec<_> = own.map(|(_, entry)| entry.digest).collect();
            known.sort_unstable();
            let request = Request::Fetch { leaf, from, known };
            peers.ask(node, Topic::AntiEntropy, request);
            self.exchanges[usize::from(node)] = Some(exchange);
        } else {
            match exchange.is_peer_intact {
                true => self.lossy.remove(&node),
                false => self.lossy.insert(node),
            };
            if exchange.pass == self.pass {
                self.unvisited.retain(|&it| it != node);
            }
            self.refill(replica, peers);
        }
    }
}
