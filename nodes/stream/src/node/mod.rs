//! One broker, as a state machine without I/O: its replicas, its groups, and its part in the cluster.
//!
//! An input changes some state. It marks the replicas that it affects as *touched*, and the clients'
//! connections as *woken*. [`Node::advance`] then lets each touched replica act. The driver checks
//! the requests that wait on each woken connection.

mod calendar;
mod orders;
mod proposer;
mod refusals;
#[cfg(test)]
mod tests;

use std::{rc::Rc, time::Duration};

use caplab_env::{Instant, Instruments, Role};

use self::{calendar::Calendar, proposer::Proposer, refusals::Refusals};
pub(crate) use self::{
    orders::Outcome,
    proposer::{Write, choose_watermarks, note_watermarks},
};
use crate::{
    cluster::{Cluster, Epoch, OFFSETS_TOPIC, View},
    config::Config,
    error::Error,
    groups::Coordinator,
    instruments::CONTROLLER,
    replication::{Outside, Replicas},
    reports::Report,
};

const LONGEST_REVIEW_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Node {
    pub(crate) config: Rc<Config>,
    pub(crate) instruments: Instruments,
    pub(crate) random: Box<dyn Fn() -> u64>,
    pub(crate) replicas: Replicas,
    pub(crate) groups: Coordinator,
    pub(crate) proposer: Proposer,
    pub(crate) refusals: Refusals,
    /// How many it has handed out since it started.
    pub(crate) producer_ids: u32,
    /// Whether any waiting request may have its answer now.
    pub(crate) wakes_all: bool,
    calendar: Calendar,
    review_at: Instant,
    retention_at: Instant,
    role: (Role, Epoch),
}

impl Node {
    /// `replicas` has the time and the logs. Its `directory` is as the cluster's state knows it.
    pub(crate) fn new(replicas: Replicas, directory: u64, random: Box<dyn Fn() -> u64>) -> Self {
        let mut calendar = Calendar::default();
        calendar.observe(replicas.now, replicas.wall_millis);
        Self {
            config: replicas.config.clone(),
            instruments: replicas.instruments.clone(),
            random,
            groups: Coordinator::default(),
            proposer: Proposer::new(directory, &replicas),
            refusals: Refusals::default(),
            producer_ids: 0,
            wakes_all: false,
            calendar,
            review_at: replicas.now,
            retention_at: replicas.now + replicas.config.retention_check,
            role: (Role::Electing, 0),
            replicas,
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.replicas.now
    }

    pub(crate) fn cluster(&self) -> &Rc<Cluster> {
        &self.replicas.cluster
    }

    /// Takes a new view of the cluster. It fails if another broker has taken this one's id.
    pub(crate) fn see(&mut self, view: View, outside: &mut dyn Outside) -> Result<(), Error> {
        let (id, cluster) = (self.config.id, &view.cluster);
        if (cluster.brokers.get(&id)).is_none_or(|it| it.epoch != self.replicas.epoch) {
            return Err(Error::IdInUse(id));
        }
        let controller = cluster.controller.filter(|it| it.broker == id);
        if controller.is_some() && controller != self.cluster().controller {
            self.instruments.probe(&CONTROLLER);
        }
        self.replicas.cluster = cluster.clone();
        self.proposer.see(view);
        self.place(outside);
        Ok(())
    }

    /// Gives each replica the role that the cluster's state has for it.
    pub(crate) fn place(&mut self, outside: &mut dyn Outside) {
        for key in self.replicas.place(outside) {
            self.groups.follow_leadership(key, &self.replicas);
        }
        self.wakes_all = true;
        self.proposer.stir();
        self.report_role();
    }

    /// Lets each touched replica act.
    pub(crate) fn advance(&mut self, outside: &mut dyn Outside) {
        while let Some(key) = self.replicas.touched.pop_first() {
            self.replicas.advance_watermark(key);
            self.groups.tend_shard(key, &mut self.replicas);
            self.replicas.replicate(key, outside);
        }
    }

    /// What it wants to write to the coordinator. Ask only while the last view is up to date.
    pub(crate) fn next_write(&mut self) -> Option<Write> {
        let (write, has_refused) = self.proposer.next_write(&mut self.replicas);
        self.wakes_all |= has_refused;
        write
    }

    /// When it wants a [`tick`](Self::tick).
    pub(crate) fn deadline(&self) -> Instant {
        self.review_at
            .min(self.replicas.deadline())
            .min(self.groups.deadline())
    }

    /// Gives whether it was time for the review, which comes twice a second at least.
    pub(crate) fn tick(&mut self, outside: &mut dyn Outside) -> bool {
        let (now, replicas) = (self.now(), &mut self.replicas);
        self.groups.expire_members(replicas);
        replicas.retry_fetches();
        let is_review = now >= self.review_at;
        if is_review {
            self.review_at = now + LONGEST_REVIEW_INTERVAL.min(self.config.replica_lag / 4);
            replicas.review(outside);
            self.instruments.state(|| Report::Reviews { now });
            self.proposer.review(replicas);
            self.refusals.expire(now);
        }
        if now >= self.retention_at {
            self.retention_at = now + self.config.retention_check;
            self.calendar.observe(now, replicas.wall_millis);
            let horizon = |age| self.calendar.horizon(now, age);
            replicas.apply_retention(horizon);
            self.groups
                .expire_groups(horizon(self.config.groups.retention), replicas);
        }
        is_review
    }

    /// A broker has many roles, and reports that in the first partition of the oldest topic. While
    /// there is no topic, the controller counts as the leader.
    fn report_role(&mut self) {
        let (id, cluster) = (self.config.id, &self.replicas.cluster);
        let topics = cluster.topics.iter().filter(|it| it.0 != OFFSETS_TOPIC);
        let oldest = topics.map(|it| it.1).min_by_key(|it| it.created);
        let first = oldest.and_then(|it| Some((it.key(0), it.partitions.first()?)));
        let role = match (first, cluster.controller) {
            _ if !cluster.is_live(id) => (Role::Electing, self.role.1),
            (Some((key, state)), _) => {
                let is_behind = state.replicas.contains(&id) && !state.in_sync.contains(&id);
                let role = match state.leader {
                    None => Role::Electing,
                    Some(leader) if leader != id && is_behind => Role::CatchingUp,
                    Some(leader) if leader != id => Role::Follower,
                    Some(_) if self.replicas.get(key).is_some() => Role::Leader,
                    Some(_) => Role::Preparing,
                };
                (role, state.epoch)
            }
            (None, Some(it)) if it.broker == id => (Role::Leader, it.epoch),
            (None, Some(it)) => (Role::Follower, it.epoch),
            (None, None) => (Role::Electing, self.role.1),
        };
        if std::mem::replace(&mut self.role, role) != role {
            self.instruments.role(role.0, role.1 as u64);
        }
    }
}
