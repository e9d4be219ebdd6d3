//! What the registry makes of a directory, and how it comes by its cluster.

use caplab_journal::identity::ClusterId;

use super::{
    nodes::{Applicant, Cluster, Member, Origin, Registry, Unmarked},
    refusal::{Cause, Refusal},
};
use crate::config::{Config, MAX_REPLICAS};

pub(crate) enum Step {
    /// The directory is this cluster's, or may become so.
    Enter(ClusterId),
    /// It may enter once the registry is this.
    Write(Registry),
    /// No cluster has the path yet: see [`Registry::applying`].
    Apply,
    /// The master of this cluster decides.
    AskMaster(ClusterId),
    Refuse(Refusal),
}

impl Applicant {
    pub(crate) fn new(config: &Config, kind: &str, origin: Origin) -> Self {
        let member = Member {
            identity: config.identity(),
            incarnation: None,
            start: None,
            next_start: None,
            weight: config.weight,
            replicas: config.replicas,
            group: config.group.clone(),
        };
        Self {
            member,
            kind: kind.to_owned(),
            origin,
        }
    }

    /// Its origin, with all unmarked directories alike.
    fn party(&self) -> Origin {
        match self.origin {
            Origin::Unmarked(_) => Origin::Unmarked(Unmarked::default()),
            other => other,
        }
    }
}

impl Registry {
    /// The identity of a cluster from before there were any. It follows from the registry, so a
    /// copy of that which is restored later names the same cluster.
    fn implied_id(&self) -> Option<ClusterId> {
        Some(ClusterId(self.founders.first()?.incarnation))
    }

    /// Whether such a registry knows `own` for one of its directories.
    fn recognises(&self, own: &Applicant) -> bool {
        let mut incarnations = self.founders.iter().map(|it| it.incarnation);
        match own.origin {
            Origin::Empty => false,
            Origin::Unmarked(vote) => incarnations.any(|it| it == vote.incarnation),
            Origin::Marked(id) => Some(id) == self.implied_id(),
        }
    }

    pub(crate) fn judge(&self, own: &Applicant) -> Step {
        let Some(id) = self.cluster.as_ref().map(|it| it.id).or(self.implied_id()) else {
            return Step::Apply;
        };
        let outcome = match (own.origin, &self.cluster) {
            (Origin::Marked(other), _) if other != id => Err(Cause::OtherCluster(other)),
            // This registry never issued that epoch.
            (Origin::Unmarked(vote), None) if vote.epoch > self.epoch => Err(Cause::Unproven),
            (_, None) => Ok(Step::Apply),
            (_, Some(cluster)) if cluster.kind != own.kind => {
                Err(Cause::OtherKind(cluster.kind.clone()))
            }
            (Origin::Marked(_), Some(_)) => Ok(Step::Enter(id)),
            (Origin::Unmarked(vote), Some(it)) => self.judge_unmarked(it, &own.member, vote),
            (Origin::Empty, Some(cluster)) => self.judge_empty(cluster, &own.member),
        };
        outcome.unwrap_or_else(|cause| Step::Refuse(Refusal { cluster: id, cause }))
    }

    /// A directory is the cluster's if it is a founder's, or last promised the same claim as one
    /// that is: a claim's token is random.
    fn judge_unmarked(
        &self,
        cluster: &Cluster,
        own: &Member,
        vote: Unmarked,
    ) -> Result<Step, Cause> {
        let place = cluster
            .members
            .iter()
            .find(|it| it.identity == own.identity);
        let held_by = place.map(|it| it.incarnation);
        let is_founder = (cluster.founders.iter()).any(|it| it.incarnation == vote.incarnation);
        let is_witnessed = cluster.old_claims.contains(&vote.claim);
        let is_copy = (cluster.members.iter()).any(|it| it.incarnation == Some(vote.incarnation))
            && (cluster.founders.iter()).all(|it| it.identity != own.identity);
        let mut changed = cluster.clone();
        match held_by {
            // It has run elsewhere, or its original is here.
            _ if !cluster.trusts_unmarked && (vote.epoch > cluster.old_epoch || is_copy) => {
                return Err(Cause::Unproven);
            }
            // It had the mark, and may have been used on its own since that was taken away.
            Some(Some(it)) if it == vote.incarnation => return Err(Cause::Unproven),
            _ if is_founder || is_witnessed => {}
            Some(None) if cluster.trusts_unmarked => {}
            None if cluster.trusts_unmarked && cluster.members.len() < cluster.replicas => {
                changed.members.push(own.clone());
            }
            _ => return Err(Cause::Unproven),
        }
        if !is_witnessed && vote.epoch > 0 {
            changed.old_claims.push(vote.claim);
        }
        Ok(self.entering(changed))
    }

    fn judge_empty(&self, cluster: &Cluster, own: &Member) -> Result<Step, Cause> {
        let members = &cluster.members;
        if cluster.has(own.identity) {
            return Ok(Step::Enter(cluster.id));
        }
        if let Some(other) = members.first()
            && members.iter().all(|it| it.replicas != own.replicas)
        {
            return Err(Cause::OtherSize(other.replicas));
        }
        // Replicas may each have a name of their own, so only one that they share says anything.
        let groups: Vec<_> = members.iter().filter_map(|it| it.group.as_ref()).collect();
        if let (Some(own), [first, others @ ..]) = (&own.group, &groups[..])
            && !others.is_empty()
            && others.iter().all(|it| it == first)
            && own != *first
        {
            return Err(Cause::OtherGroup((*first).clone()));
        }
        // Otherwise a free place may be that of a replica with data, which has yet to come.
        let is_expected = cluster.began_empty
            || own.replicas > cluster.replicas
            || (cluster.founders.iter()).any(|it| it.identity == own.identity);
        if members.len() < own.replicas && is_expected {
            let mut changed = cluster.clone();
            changed.members.push(own.clone());
            return Ok(self.entering(changed));
        }
        match own.replicas {
            1 => Err(Cause::Taken),
            _ => Ok(Step::AskMaster(cluster.id)),
        }
    }

    pub(super) fn entering(&self, changed: Cluster) -> Step {
        match self.cluster.as_ref() == Some(&changed) {
            true => Step::Enter(changed.id),
            false => Step::Write(Self {
                cluster: Some(changed),
                ..self.clone()
            }),
        }
    }

    /// The registry with `own` among the applicants, or with the cluster that this settles, if
    /// that is a change. `fresh` is the identity for a cluster that has none.
    pub(crate) fn applying(&self, own: &Applicant, fresh: Option<ClusterId>) -> Option<Self> {
        if self.applicants.contains(own) {
            return None;
        }
        let mut changed = self.clone();
        let applicants = &mut changed.applicants;
        applicants.retain(|it| it.member.identity != own.member.identity);
        applicants.drain(..applicants.len().saturating_sub(2 * MAX_REPLICAS));
        applicants.push(own.clone());
        if let Some(cluster) = changed.settled_by(own, fresh) {
            changed.cluster = Some(cluster);
            (changed.applicants, changed.founders) = (Vec::new(), Vec::new());
        }
        Some(changed)
    }

    fn settled_by(&self, own: &Applicant, fresh: Option<ClusterId>) -> Option<Cluster> {
        let (replicas, implied) = (own.member.replicas, self.implied_id());
        let is_peer = |it: &&Applicant| {
            let mut places = self.founders.iter().map(|founder| founder.identity);
            (it.kind == own.kind && it.member.replicas == replicas)
                && (implied.is_none() || places.any(|place| place == it.member.identity))
        };
        let peers = || self.applicants.iter().filter(is_peer);
        let allies: Vec<_> = peers().filter(|it| it.party() == own.party()).collect();
        let mut with_data = peers()
            .map(|it| it.party())
            .filter(|it| *it != Origin::Empty);
        let first = with_data.next().unwrap_or(Origin::Empty);

        let (party, members) = if self.recognises(own) {
            (Origin::Marked(implied?), vec![own])
        } else if implied.is_none() && allies.len() > replicas / 2 {
            (own.party(), allies)
        } else if peers().count() == replicas && with_data.all(|it| it == first) {
            // Everyone is here, so waiting brings no better witness.
            (first, peers().collect())
        } else {
            return None;
        };
        let id = match party {
            Origin::Marked(id) => id,
            Origin::Empty | Origin::Unmarked(_) => implied.or(fresh)?,
        };
        let promised = |it: &&Applicant| match it.origin {
            Origin::Unmarked(vote) if vote.epoch > 0 => Some(vote.claim),
            _ => None,
        };
        Some(Cluster {
            id,
            kind: own.kind.clone(),
            replicas,
            members: members.iter().map(|it| it.member.clone()).collect(),
            began_empty: party == Origin::Empty && implied.is_none(),
            founders: self.founders.clone(),
            old_epoch: self.epoch,
            old_claims: members.iter().filter_map(promised).collect(),
            trusts_unmarked: matches!(party, Origin::Unmarked(_)),
        })
    }

    /// Whom a registry without a cluster waits for.
    pub(crate) fn awaited(&self) -> &'static str {
        match self.implied_id() {
            Some(_) => {
                "one of the directories that this cluster began with; if none is left, give every \
                 replica another path"
            }
            None => "a quorum of replicas whose directories are all empty, or all of one cluster",
        }
    }
}
