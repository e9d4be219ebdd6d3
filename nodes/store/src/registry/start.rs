//! Tells a member's latest directory from its backups and copies, which have the same identity.
//!
//! A backup would vote as if it had all that the member acknowledged, and a copy that has run
//! elsewhere has epochs that mean something else here. So each start draws a token. The registry
//! takes it beside the last one, then the directory takes it, and then the registry forgets the
//! last one. A crash at any step leaves the directory with a token that the registry has, and the
//! replica votes only after the third.

use super::{
    nodes::{Applicant, Cluster, Member, Origin, Registry},
    refusal::{Cause, Refusal},
    rules::Step,
};

#[derive(Clone, Copy)]
pub(crate) struct Start {
    /// The token in the directory.
    pub(crate) last: Option<u64>,
    pub(crate) fresh: u64,
}

impl Registry {
    /// Like [`judge`](Self::judge), for a replica that has yet to open its directory.
    pub(crate) fn judge_start(&self, own: &Applicant, start: Start) -> Step {
        let cluster = match self.judge(own) {
            Step::Enter(_) => self.cluster.clone(),
            Step::Write(changed) => changed.cluster,
            other => return other,
        };
        let mut cluster = cluster.expect("there is a cluster to enter");
        match cluster.seat(own, start) {
            Some(()) => self.entering(cluster),
            None => Step::Refuse(Refusal {
                cluster: cluster.id,
                cause: Cause::NotLatest,
            }),
        }
    }
}

impl Cluster {
    /// Gives the fresh token to the member whose latest directory this is, if there is one.
    fn seat(&mut self, own: &Applicant, start: Start) -> Option<()> {
        let (address, members) = (own.member.identity, &mut self.members);
        let here = members.iter().position(|it| it.identity == address);
        let has_token =
            |it: &Member| start.last.is_some() && [it.start, it.next_start].contains(&start.last);
        let is_alone = own.member.replicas == 1 && members.len() == 1;
        let place = match (members.iter().position(has_token), here) {
            _ if own.origin == Origin::Empty => here?,
            (Some(place), _) => {
                // A directory keeps its place at a new address, even at another member's.
                if let Some(other) = here {
                    members[other].identity = members[place].identity;
                }
                (members[place].identity, members[place].start) = (address, start.last);
                place
            }
            // An only replica has no peer whose data a backup could displace.
            (None, Some(place)) if members[place].start.is_none() || is_alone => place,
            // The cluster is older than this registry, which has yet to meet all of it.
            (None, None) if !self.began_empty && members.len() < self.replicas => {
                members.push(own.member.clone());
                members.len() - 1
            }
            (None, _) => return None,
        };
        members[place].next_start = Some(start.fresh);
        Some(())
    }
}
