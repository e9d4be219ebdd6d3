//! What a broker wants changed in the cluster's state.
//!
//! It works out the next state from the last that it saw, and writes that by compare-and-set. Whether
//! or not the write wins, it looks again and starts afresh, so a lost answer needs no special care.

use std::time::Duration;

use caplab_env::Instant;

use super::orders::{Orders, Outcome};
use crate::{
    cluster::{Cluster, Offer, Order, View, session_name},
    replication::{Replicas, RoleState},
};

/// Leaders note their watermarks in the state. A directory that was emptied or restored from a backup
/// looks whole, and only a record kept elsewhere can show what it lacks. Each note rewrites the whole
/// state, so they are rare.
const NOTE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) enum Write {
    /// The ephemeral node of this name, which shows that the broker is alive.
    Session(String),
    State(Cluster),
}

pub(crate) struct Proposer {
    view: View,
    /// The number of the first look that begins from now on. The driver keeps it up to date.
    pub(crate) next_look: u64,
    /// Whether it waits for that look.
    pub(crate) wants_look: bool,
    orders: Orders,
    /// Tells this broker's data directory from an earlier one.
    directory: u64,
    /// Whether it may want something that it has not yet tried to write.
    is_stirred: bool,
    note_at: Instant,
    rebalance_at: Instant,
}

impl Proposer {
    pub(super) fn new(directory: u64, replicas: &Replicas) -> Self {
        Self {
            view: View::default(),
            next_look: 0,
            wants_look: false,
            orders: Orders::default(),
            directory,
            is_stirred: true,
            note_at: replicas.now,
            rebalance_at: replicas.now + replicas.config.leader_rebalance.unwrap_or(Duration::MAX),
        }
    }

    /// Asks for a fresh view, and gives the number of the look that will be one.
    pub(crate) fn refresh(&mut self) -> u64 {
        self.wants_look = true;
        self.next_look
    }

    /// Whether the view is from that look or a later one.
    pub(crate) fn has_seen(&self, look: u64) -> bool {
        self.view.look >= look
    }

    /// All waiting requests are woken when the outcome is there.
    pub(crate) fn order(&mut self, topic: &str, order: Order) -> Outcome {
        let look = self.refresh();
        self.orders.place(topic, order, look)
    }

    pub(super) fn see(&mut self, view: View) {
        self.orders.see(&view.cluster);
        self.view = view;
    }

    pub(super) fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub(super) fn review(&mut self, replicas: &mut Replicas) {
        let is_due = replicas.now >= self.note_at;
        if is_due {
            self.note_at = replicas.now + NOTE_INTERVAL;
        }
        self.is_stirred |= choose_watermarks(replicas, is_due) || replicas.now >= self.rebalance_at;
    }

    /// The next write, if it wants one, and whether an order was refused.
    pub(super) fn next_write(&mut self, replicas: &mut Replicas) -> (Option<Write>, bool) {
        if !(std::mem::take(&mut self.is_stirred) | std::mem::take(&mut replicas.has_proposals)) {
            return (None, false);
        }
        let (config, cluster) = (&replicas.config, &replicas.cluster);
        let session = session_name(config.id, replicas.epoch);
        if !self.view.sessions.contains(&session) {
            return (Some(Write::Session(session)), false);
        }
        let mut next = (**cluster).clone();
        note_watermarks(replicas, &mut next);
        for (&key, replica) in &replicas.all {
            let topic = &replica.topic;
            match &replica.role {
                RoleState::Leader(leader) => {
                    if let Some(proposal) = &leader.proposal {
                        next.amend(config, topic, key, proposal);
                    }
                }
                RoleState::Follower(follower) if follower.has_more => {
                    next.depose(config, topic, key, replica.state.epoch);
                }
                RoleState::Idle if replica.state.needs_offers() => {
                    if let Some(partition) = next.partition_mut(topic, key) {
                        let end = replica.log.ledger().end().position();
                        let is_intact = replica.log.damage().is_none()
                            && !(end.index == 0 && cluster.predates(partition, self.directory));
                        partition.offers.insert(config.id, Offer { end, is_intact });
                    }
                }
                _ => {}
            }
        }
        let has_refused = self.orders.apply(self.view.look, &mut next, config);
        let rebalance = replicas.now >= self.rebalance_at;
        if let Some(interval) = config.leader_rebalance.filter(|_| rebalance) {
            self.rebalance_at = replicas.now + interval;
        }
        next.control(config, &self.view.sessions, rebalance);
        (
            (next != **cluster).then_some(Write::State(next)),
            has_refused,
        )
    }
}

/// Chooses the watermarks to note: `all`, or else any partition's first. Gives whether any is new.
pub(crate) fn choose_watermarks(replicas: &mut Replicas, all: bool) -> bool {
    let mut has_news = false;
    for replica in replicas.all.values_mut() {
        if let RoleState::Leader(leader) = &mut replica.role
            && (all || replica.state.committed == 0)
        {
            leader.noted = replica.log.ledger().committed().index;
            has_news |= leader.noted > replica.state.committed;
        }
    }
    has_news
}

/// Puts the chosen watermarks into `next`.
pub(crate) fn note_watermarks(replicas: &Replicas, next: &mut Cluster) {
    for (&key, replica) in &replicas.all {
        if let RoleState::Leader(leader) = &replica.role {
            next.note_committed(&replica.topic, key, replica.state.epoch, leader.noted);
        }
    }
}
