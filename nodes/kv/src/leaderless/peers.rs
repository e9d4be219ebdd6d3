//! The requests on their way out, and which nodes seem to be answering.

use std::{collections::VecDeque, time::Duration};

use caplab_env::Instant;

use super::{
    message::{Request, Topic},
    ring::NodeId,
};

#[derive(Clone, Default)]
struct Link {
    is_up: bool,
    /// When the unanswered requests were sent. Each answer is taken to be for the oldest.
    asked: VecDeque<Instant>,
    /// The last answer, or the request that ended a time with none outstanding.
    silent_since: Instant,
}

/// Every node, this one included: it sends itself requests like any other.
pub(super) struct Peers {
    pub(super) me: NodeId,
    pub(super) now: Instant,
    pub(super) outbox: VecDeque<(NodeId, Topic, Request)>,
    links: Vec<Link>,
    patience: Duration,
}

impl Peers {
    pub(super) fn new(me: NodeId, nodes: usize, patience: Duration) -> Self {
        let mut links = vec![Link::default(); nodes];
        links[usize::from(me)].is_up = true;
        Self {
            me,
            now: Instant::ZERO,
            outbox: VecDeque::new(),
            links,
            patience,
        }
    }

    pub(super) fn others(&self) -> impl Iterator<Item = NodeId> + use<> {
        let me = self.me;
        (0..self.links.len() as NodeId).filter(move |&node| node != me)
    }

    /// Sends `request`, unless there is no connection to `node`.
    pub(super) fn ask(&mut self, node: NodeId, topic: Topic, request: Request) -> bool {
        let link = &mut self.links[usize::from(node)];
        if link.is_up {
            if link.asked.is_empty() {
                link.silent_since = self.now;
            }
            link.asked.push_back(self.now);
            self.outbox.push_back((node, topic, request));
        }
        link.is_up
    }

    pub(super) fn answered(&mut self, node: NodeId) {
        let link = &mut self.links[usize::from(node)];
        link.asked.pop_front();
        link.silent_since = self.now;
    }

    /// A connection began or ended. Nothing that was asked before will be answered.
    pub(super) fn set_up(&mut self, node: NodeId, is_up: bool) {
        self.links[usize::from(node)] = Link {
            is_up,
            ..Link::default()
        };
        self.outbox.retain(|(to, ..)| *to != node);
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        self.links[usize::from(node)].is_up
    }

    /// How long `node` has owed an answer and given none.
    pub(super) fn silence(&self, node: NodeId) -> Duration {
        match &self.links[usize::from(node)] {
            link if link.asked.is_empty() => Duration::ZERO,
            link => self.now - link.silent_since,
        }
    }

    /// How long the oldest unanswered request to `node` has waited.
    pub(super) fn lag(&self, node: NodeId) -> Duration {
        let oldest = self.links[usize::from(node)].asked.front();
        oldest.map_or(Duration::ZERO, |&it| self.now - it)
    }

    /// Only a guess: a partition looks just like a slow node.
    pub(super) fn is_suspect(&self, node: NodeId) -> bool {
        !self.is_up(node) || self.silence(node) >= self.patience
    }
}
