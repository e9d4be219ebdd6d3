//! Whom a master lets in: members of its own cluster, and newcomers in place of absent ones.

use std::collections::BTreeMap;

use caplab_env::Instant;

use crate::{
    protocol::{
        common::Common,
        election::Succession,
        message::{Hello, PROTOCOL},
    },
    registry::Member,
};

pub(super) enum Answer {
    Welcome,
    /// It is no member now, and may ask again.
    Later,
    Refusal(String),
}

pub(super) struct Door {
    opened: Instant,
    /// When each member was last known to be there.
    seen: BTreeMap<u64, Instant>,
}

impl Door {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            opened: now,
            seen: BTreeMap::new(),
        }
    }

    pub(super) fn saw(&mut self, identity: u64, now: Instant) {
        self.seen.insert(identity, now);
    }

    /// `present` has the identities of the connected slaves. Only a master that `serves` gives
    /// places away, since only then has a quorum all that the absent member had.
    pub(super) fn answer(
        &mut self,
        hello: &Hello,
        present: &[u64],
        serves: bool,
        common: &mut Common,
    ) -> Answer {
        if let Some(cause) = objection(hello, common) {
            return Answer::Refusal(cause);
        }
        let (identity, replicas) = (hello.card.identity, common.config.replicas);
        let Some(cluster) = common.election.cluster() else {
            return Answer::Later;
        };
        if present.iter().filter(|it| **it != identity).count() + 1 >= replicas {
            return Answer::Refusal(format!("all {replicas} replicas are there already"));
        } else if cluster.has(identity) {
            return Answer::Welcome;
        } else if !serves || hello.has_vote {
            // A vote that it kept would speak for records that only the absent member has.
            return Answer::Later;
        }
        let last_seen = |member: &u64| self.seen.get(member).copied().unwrap_or(self.opened);
        let members = cluster.members.iter().map(|it| it.identity);
        let absent = members
            .filter(|it| *it != common.card.identity && !present.contains(it))
            .min_by_key(last_seen)
            .filter(|_| cluster.members.len() >= replicas);
        let now = common.now;
        if now - absent.as_ref().map_or(self.opened, last_seen) >= common.config.session_timeout {
            tracing::info!(
                "admitting {} in place of an absent replica",
                hello.card.address
            );
            self.saw(identity, now);
            let newcomer = Member {
                identity,
                incarnation: None,
                start: None,
                next_start: None,
                weight: hello.card.weight,
                replicas,
                group: None,
            };
            common.election.propose(Succession { absent, newcomer });
        }
        Answer::Later
    }
}

fn objection(hello: &Hello, common: &Common) -> Option<String> {
    let own = common.election.cluster_id()?;
    Some(match hello.cluster {
        _ if hello.protocol != PROTOCOL => "it runs a release with another protocol".into(),
        Some(other) if other != own => format!("it belongs to cluster {other}, not to {own}"),
        None => format!("it does not belong to cluster {own}"),
        _ if !same_secret(&hello.security_token, &common.config.security_token) => {
            "its security token differs".into()
        }
        _ if hello.replicas != common.config.replicas => {
            "it is set to another number of replicas".into()
        }
        _ if hello.card.identity == common.card.identity => {
            "it has this replica's own hostname and port".into()
        }
        _ => return None,
    })
}

/// Takes the same time wherever the two differ.
fn same_secret(one: &str, other: &str) -> bool {
    let difference = one
        .bytes()
        .zip(other.bytes())
        .fold(0, |all, (a, b)| all | (a ^ b));
    one.len() == other.len() && std::hint::black_box(difference) == 0
}
