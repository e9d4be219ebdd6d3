//! Who gets in when the broker has all the clients that it may have.
//!
//! Followers come by a port of the clients, and a crowd there must not keep them from their leader.
//! So a few connections beyond the limit are taken *on trial*, and stay if they show a follower's.

use std::{collections::BTreeMap, time::Duration};

use caplab_env::{ConnectionId, Instant, ListenerId};
use caplab_journal::identity::ClusterId;

use super::Broker;
use crate::{cluster::BrokerId, peer::Fetch};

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
}

impl Broker {
    pub(super) fn on_accepted(&mut self, port: ListenerId, connection: ConnectionId) {
        let admission = &mut self.admission;
        let listener = admission.ports.iter().position(|it| *it == port);
        let listener = listener.expect("the broker opened the port");
        let others = admission.followers.len() + admission.on_trial.len();
        let limit = self.config.capacity(&self.env).0;
        let is_full = self.clients.count() >= limit + others;
        if !std::mem::replace(&mut admission.is_crowded, is_full) && is_full {
            tracing::warn!(
                "turning clients away: there are {limit}, which is all that max.connections and \
                 the limit on open files allow"
            );
        }
        if is_full && listener != 0 {
            return self.hub.close(connection);
        }
        self.hub.allow_half_close(connection);
        self.clients.add(connection, listener, self.now);
        if is_full {
            admission.on_trial.insert(connection, self.now);
        }
        self.end_trials();
    }

    /// Closes the connections that have been on trial for too long, or are too many.
    pub(super) fn end_trials(&mut self) {
        while let Some((&oldest, &since)) = self.admission.on_trial.first_key_value()
            && (self.admission.on_trial.len() > MOST_ON_TRIAL || self.now - since > TRIAL)
        {
            self.disconnect(oldest);
        }
    }

    /// Gives whether `fetch` is from a broker of this cluster, and keeps its connection if so.
    pub(super) fn recognise(&mut self, connection: ConnectionId, fetch: &Fetch) -> bool {
        let admission = &mut self.admission;
        if fetch.cluster != self.cluster.id {
            if admission.stranger.replace(fetch.cluster) != Some(fetch.cluster) {
                let (met, own) = (ClusterId(fetch.cluster), ClusterId(self.cluster.id));
                tracing::warn!(
                    "refused broker {} of cluster {met}, which takes this address for one of its \
                     own: this is cluster {own}",
                    fetch.follower
                );
            }
            return false;
        }
        let is_member = self.cluster.brokers.contains_key(&fetch.follower);
        if is_member && admission.followers.get(&fetch.follower) < Some(&connection) {
            admission.on_trial.remove(&connection);
            admission.followers.retain(|_, it| *it != connection);
            admission.followers.insert(fetch.follower, connection);
        }
        is_member
    }
}
