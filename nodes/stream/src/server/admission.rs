//! Who gets in when the broker has all the clients that it may have.
//!
//! Followers come by a port of the clients, and a crowd there must not keep them from their leader.
//! So a few connections beyond the limit are taken *on trial*, and stay if they show a follower's.

use std::{collections::BTreeMap, time::Duration};

use caplab_env::{ConnectionId, Instant, ListenerId};
use caplab_journal::identity::ClusterId;

use crate::{
    cluster::{BrokerId, Cluster},
    replication::Fetch,
};

const MOST_ON_TRIAL: usize = 8;
/// A follower speaks as soon as it has connected.
const TRIAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Admission {
    /// In the order of the listeners.
    ports: Vec<ListenerId>,
    /// Each follower's latest connection, which does not count as a client's.
    followers: BTreeMap<BrokerId, ConnectionId>,
    /// With when each came.
    on_trial: BTreeMap<ConnectionId, Instant>,
    /// So that a crowd, or a stranger, is logged once.
    is_crowded: bool,
    stranger: Option<u64>,
}

impl Admission {
    pub(super) fn new(ports: Vec<ListenerId>) -> Self {
        Self {
            ports,
            ..Self::default()
        }
    }

    pub(super) fn is_on_trial(&self, connection: ConnectionId) -> bool {
        self.on_trial.contains_key(&connection)
    }

    pub(super) fn forget(&mut self, connection: ConnectionId) {
        self.on_trial.remove(&connection);
        self.followers.retain(|_, it| *it != connection);
    }

    /// Gives the position of the listener that `connection` came by, unless it is turned away. There
    /// are `open` connections besides, and room for `limit` clients.
    pub(super) fn admit(
        &mut self,
        (port, connection): (ListenerId, ConnectionId),
        open: usize,
        limit: usize,
        now: Instant,
    ) -> Option<usize> {
        let listener = self.ports.iter().position(|it| *it == port);
        let listener = listener.expect("the broker opened the port");
        let is_full = open >= limit + self.followers.len() + self.on_trial.len();
        if !std::mem::replace(&mut self.is_crowded, is_full) && is_full {
            tracing::warn!(
                "turning clients away: there are {limit}, which is all that max.connections and \
                 the limit on open files allow"
            );
        }
        if is_full && listener != 0 {
            return None;
        }
        if is_full {
            self.on_trial.insert(connection, now);
        }
        Some(listener)
    }

    /// A connection that has been on trial for too long, or is one too many.
    pub(super) fn next_failed_trial(&self, now: Instant) -> Option<ConnectionId> {
        let (&oldest, &since) = self.on_trial.first_key_value()?;
        (self.on_trial.len() > MOST_ON_TRIAL || now - since > TRIAL).then_some(oldest)
    }

    /// Gives whether `fetch` is from a broker of this cluster, and keeps its connection if so.
    pub(super) fn recognise(
        &mut self,
        connection: ConnectionId,
        fetch: &Fetch,
        cluster: &Cluster,
    ) -> bool {
        if fetch.cluster != cluster.id {
            if self.stranger.replace(fetch.cluster) != Some(fetch.cluster) {
                let (met, own) = (ClusterId(fetch.cluster), ClusterId(cluster.id));
                tracing::warn!(
                    "refused broker {} of cluster {met}, which takes this address for one of its \
                     own: this is cluster {own}",
                    fetch.follower
                );
            }
            return false;
        }
        let is_member = cluster.brokers.contains_key(&fetch.follower);
        if is_member && self.followers.get(&fetch.follower) < Some(&connection) {
            self.on_trial.remove(&connection);
            self.followers.retain(|_, it| *it != connection);
            self.followers.insert(fetch.follower, connection);
        }
        is_member
    }
}
