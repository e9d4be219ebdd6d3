//! Which cluster a node belongs to, and whether its peers belong to the same.
//!
//! **Agreeing.** Node 1 proposes an identity once every member says that it has none. The others
//! take the lowest proposal that they hear of, and a node that sees every member hold its proposal
//! makes that final. A node's proposal only ever falls, so no two can become final. A majority
//! would not do in place of every member: a wiped node would vote twice. Until then the members
//! work together without an identity, so nothing waits for one that is away.
//!
//! **Judging.** Only the answers from the addresses in `members` count, so a node that merely calls
//! us has no say. One that has seen a majority share its identity is *confirmed* until it stops.
//!
//! | Our directory | What the members say | We |
//! |---|---|---|
//! | Has an identity | [`Config::witnesses`] of them share it | Open it and serve |
//! | Has an identity | A majority, or a confirmed node, has another | Stop |
//! | Has none | Half of them, or a confirmed node, has one | Take that |
//!
//! Otherwise we wait. In particular, one directory among empty ones is not believed: it could be the
//! last of ours or the first of somebody else's.

use std::rc::Rc;

use caplab_journal::identity::ClusterId;
use serde::{Deserialize, Serialize};

use super::{Config, message::Hello, ring::NodeId};

/// What a data directory says of its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Mark {
    /// It is new or was wiped.
    Blank,
    /// It has data in format 1, which had no identity. A cluster that has agreed on one did so
    /// without this directory.
    Unnamed,
    /// It is blank, and this run has found that its cluster is one of unnamed directories.
    AmongUnnamed,
    Proposed(ClusterId),
    Agreed(ClusterId),
}

impl Mark {
    fn id(self) -> Option<ClusterId> {
        match self {
            Self::Proposed(id) | Self::Agreed(id) => Some(id),
            Self::Blank | Self::Unnamed | Self::AmongUnnamed => None,
        }
    }

    pub(super) fn agreed(self) -> Option<ClusterId> {
        self.id().filter(|&id| self == Self::Agreed(id))
    }

    /// Whether nodes with these marks may exchange data.
    pub(super) fn is_kin(self, other: Self) -> bool {
        match (self, other) {
            (Self::Agreed(id), other) | (other, Self::Agreed(id)) => other.id() == Some(id),
            (Self::Blank, Self::Unnamed) | (Self::Unnamed, Self::Blank) => false,
            _ => true,
        }
    }

    /// Whether it cannot come to join any cluster but its own.
    pub(super) fn is_bound(self) -> bool {
        matches!(self, Self::Unnamed | Self::Agreed(_))
    }
}

/// What a node tells its peers about itself, at each greeting and whenever it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Standing {
    pub(super) mark: Mark,
    /// Its directory last served under other `members`, and has not been opened since.
    pub(super) has_moved: bool,
    /// It has opened its directory, and takes requests.
    pub(super) is_open: bool,
    pub(super) is_confirmed: bool,
}

/// The outcome of our connection to a member's address.
#[derive(Clone, Copy, Debug)]
pub(super) enum Report {
    Awaited,
    Unreachable,
    Heard(Hello),
}

pub(super) struct Membership {
    pub(super) own: Standing,
    config: Rc<Config>,
    members_digest: u64,
    reports: Vec<Report>,
}

impl Membership {
    pub(super) fn new(config: Rc<Config>, mark: Mark, has_moved: bool) -> Self {
        let mut reports = vec![Report::Awaited; config.members.len()];
        reports[usize::from(config.me())] = Report::Unreachable;
        Self {
            own: Standing {
                mark,
                has_moved,
                is_open: false,
                is_confirmed: false,
            },
            members_digest: config.members_digest(),
            config,
            reports,
        }
    }

    pub(super) fn set_report(&mut self, peer: NodeId, report: Report) {
        self.reports[usize::from(peer)] = report;
        self.confirm();
    }

    pub(super) fn set_mark(&mut self, mark: Mark) {
        self.own.mark = mark;
        self.confirm();
    }

    fn confirm(&mut self) {
        self.own.is_confirmed |= self.own.mark.agreed().is_some() && self.is_majority(self.kin());
    }

    pub(super) fn heard_from(&self, peer: NodeId) -> Option<&Hello> {
        match &self.reports[usize::from(peer)] {
            Report::Heard(hello) => Some(hello),
            Report::Awaited | Report::Unreachable => None,
        }
    }

    /// Each member that has answered, with what it said.
    fn heard(&self) -> impl Iterator<Item = (NodeId, &Hello)> {
        let peers = 0..self.reports.len() as NodeId;
        peers.filter_map(|peer| Some((peer, self.heard_from(peer)?)))
    }

    /// Whether the sender's settings make it our peer `from`.
    pub(super) fn fits(&self, from: NodeId, hello: &Hello) -> bool {
        let me = self.config.me();
        (hello.from, hello.to, hello.layout) == (from, me, self.config.layout())
            && from != me
            && usize::from(from) < self.reports.len()
    }

    /// Whether requests may pass between us and the sender.
    pub(super) fn works_with(&self, from: NodeId, hello: &Hello) -> bool {
        let (own, other) = (self.own, hello.standing);
        self.fits(from, hello) && own.is_open && other.is_open && own.mark.is_kin(other.mark)
    }

    fn is_majority(&self, count: usize) -> bool {
        2 * count > self.reports.len()
    }

    fn is_half(&self, count: usize) -> bool {
        2 * count >= self.reports.len()
    }

    /// The members known to be of our cluster, this one included.
    pub(super) fn kin(&self) -> usize {
        let is_kin = |(_, hello): &(_, &Hello)| self.own.mark.is_kin(hello.standing.mark);
        1 + self.heard().filter(is_kin).count()
    }

    /// The final identities that the peers have, once for each peer.
    pub(super) fn identities(&self) -> impl Iterator<Item = ClusterId> {
        self.heard().filter_map(|(_, it)| it.standing.mark.agreed())
    }

    fn holders(&self, id: ClusterId) -> impl Iterator<Item = &Hello> {
        let all = self.heard().map(|(_, hello)| hello);
        all.filter(move |it| it.standing.mark == Mark::Agreed(id))
    }

    /// Whether `id` is surely the identity of the cluster that `members` names. A confirmed node
    /// speaks for the majority of its own `members`, which need not be ours.
    fn is_established(&self, id: ClusterId) -> bool {
        let count = self.holders(id).count();
        let vouches = |it: &Hello| {
            it.standing.is_confirmed && (it.members == self.members_digest || self.is_half(count))
        };
        self.is_majority(count) || self.holders(id).any(vouches)
    }

    /// Whether half of the members have `id`, in directories that have not moved. Of two members,
    /// that is the other one.
    fn is_half_at_home(&self, id: ClusterId) -> bool {
        self.is_half(self.holders(id).filter(|it| !it.standing.has_moved).count())
    }

    /// The members' cluster, if our directory has turned out not to be part of it.
    pub(super) fn stranger_in(&self) -> Option<ClusterId> {
        let Standing { mark, .. } = self.own;
        let is_in_doubt = mark.is_bound() && !self.own.is_confirmed;
        let mut others = self.identities().filter(|&id| Some(id) != mark.id());
        let outranks_us = |id| self.own.has_moved && self.is_half_at_home(id);
        others.find(|&id| is_in_doubt && (self.is_established(id) || outranks_us(id)))
    }

    /// The members, this one included, that must share its identity before it opens its directory.
    pub(super) fn witnesses(&self) -> usize {
        match self.own.has_moved {
            true => self.reports.len() / 2 + 1,
            false => self.config.witnesses(),
        }
    }

    /// Whether the directory may be opened. `has_waited` gives up on the peers that are silent.
    pub(super) fn may_open(&self, has_waited: bool) -> bool {
        let (mark, kin) = (self.own.mark, self.kin());
        let is_surely_ours =
            self.is_majority(kin) || mark.id().is_some_and(|id| self.is_established(id));
        let all_replied = !self.reports.iter().any(|it| matches!(it, Report::Awaited));
        let is_outnumbered = self.identities().any(|id| self.holders(id).count() > kin);
        let is_likely_ours =
            kin >= self.witnesses() && !is_outnumbered && (all_replied || has_waited);
        !mark.is_bound() || is_surely_ours || is_likely_ours
    }

    /// The mark that our open directory should get next. Call [`set_mark`](Self::set_mark) once
    /// that is durable, and ask for no other meanwhile.
    pub(super) fn next_mark(&self, draw: impl FnOnce() -> ClusterId) -> Option<Mark> {
        let mark = self.own.mark;
        if mark.agreed().is_some() {
            return None;
        }
        let is_ours = |&id: &ClusterId| {
            Some(id) == mark.id() || self.is_established(id) || self.is_half_at_home(id)
        };
        if !mark.is_bound()
            && let Some(id) = self.identities().find(is_ours)
        {
            return Some(Mark::Agreed(id));
        }
        // One unnamed directory could be a stranger's, unless no member knows better.
        let marks = || self.heard().map(|(_, it)| it.standing.mark);
        let unnamed = marks().filter(|&it| it == Mark::Unnamed).count();
        let undecided = marks().filter(|it| it.agreed().is_none()).count();
        if mark == Mark::Blank
            && unnamed > 0
            && (self.is_half(unnamed) || undecided + 1 == self.reports.len())
        {
            return Some(Mark::AmongUnnamed);
        }

        let partners = self.heard().filter(|(peer, it)| self.works_with(*peer, it));
        let held: Vec<_> = partners.map(|(_, it)| it.standing.mark.id()).collect();
        let lowest = held.iter().flatten().copied().chain(mark.id()).min();
        if lowest != mark.id() {
            return lowest.map(Mark::Proposed);
        }
        if held.len() + 1 < self.reports.len() || held.iter().any(|&id| id != lowest) {
            return None;
        }
        match lowest {
            Some(id) => Some(Mark::Agreed(id)),
            None => (self.config.me() == 0).then(|| Mark::Proposed(draw())),
        }
    }
}

#[cfg(test)]
mod tests;
