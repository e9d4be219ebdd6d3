//! What the replicas keep in the coordinator, as JSON that `zkCli.sh` can show.

use bytes::Bytes;
use caplab_env::Address;
use caplab_journal::identity::ClusterId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{error::Error, format::Standing};

/// How a replica is known to the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) identity: u64,
    pub(crate) name: String,
    pub(crate) address: Address,
    pub(crate) weight: u32,
}

/// The ephemeral node `master`: who stands, or reigns, in the latest epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) epoch: u64,
    /// Drawn for each attempt. It tells two claims apart even if the coordinator loses its data
    /// and issues an epoch twice.
    pub(crate) token: u64,
    #[serde(flatten)]
    pub(crate) card: Card,
    /// Where its web console listens. This is not on the card, which also travels in postcard,
    /// where a reader cannot skip a field that it does not know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) console: Option<Address>,
}

/// The persistent node `registry`. It changes in the same transaction as the claim.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Registry {
    /// The latest epoch that was issued.
    pub(crate) epoch: u64,
    /// Whom the last candidate found better than itself.
    pub(crate) heir: Option<u64>,
    /// The cluster that has the path, once the `applicants` have settled that.
    pub(crate) cluster: Option<Cluster>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) applicants: Vec<Applicant>,
    /// The founders of a registry that was written before clusters had identities. They move into
    /// `cluster`, and the release that needs them here then stops, where it would drop the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) founders: Vec<Founder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) id: ClusterId,
    /// The [kind](crate::Application::kind) of its application.
    pub(crate) kind: String,
    /// How many replicas it had when it took the path.
    pub(crate) replicas: usize,
    /// The replicas that count towards a quorum. Were there more than the setting says, two
    /// quorums need not overlap.
    pub(crate) members: Vec<Member>,
    /// Whether it began here with empty directories. Only then can a new directory be a founder.
    pub(crate) began_empty: bool,
    /// The first directories to join, one for each replica at most.
    pub(crate) founders: Vec<Founder>,
    /// The latest epoch that the path had issued before. No unmarked directory of its has a later.
    #[serde(default)]
    pub(crate) old_epoch: u64,
    /// The claims that its directories had last promised, when they had no mark yet.
    pub(crate) old_claims: Vec<u64>,
    /// Whether it took the path with unmarked directories, and no founder was there to judge them.
    pub(crate) trusts_unmarked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Its [place](crate::Config::identity).
    pub(crate) identity: u64,
    /// Its directory's, once that is marked and open.
    pub(crate) incarnation: Option<u64>,
    /// The token of its latest [start](super::Start).
    pub(crate) start: Option<u64>,
    /// That of a start which is under way, and which its directory may have already.
    pub(crate) next_start: Option<u64>,
    pub(crate) weight: u32,
    pub(crate) replicas: usize,
    pub(crate) group: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Founder {
    pub(crate) identity: u64,
    pub(crate) incarnation: u64,
    pub(crate) weight: u32,
}

/// What a directory says of its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Empty,
    /// It has data from before clusters had identities, or from a standalone store.
    Unmarked(Unmarked),
    Marked(ClusterId),
}

/// An unmarked directory's vote. All is zero if that cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unmarked {
    pub(crate) incarnation: u64,
    pub(crate) epoch: u64,
    pub(crate) claim: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Applicant {
    pub(crate) member: Member,
    pub(crate) kind: String,
    pub(crate) origin: Origin,
}

/// Both nodes, as one read found them.
pub(crate) struct View {
    pub(crate) claim: Option<Claim>,
    /// Whether this session made the claim.
    pub(crate) owns_claim: bool,
    pub(crate) registry: Registry,
    /// The registry's. There is none until the first replica creates the node.
    pub(crate) version: Option<i32>,
}

/// A new registry, and what becomes of the claim in the same transaction.
pub(crate) enum Write {
    Registry(Registry),
    Claim(Registry, Claim),
    Withdraw(Registry),
}

impl Cluster {
    pub(crate) fn has(&self, identity: u64) -> bool {
        self.members.iter().any(|it| it.identity == identity)
    }

    /// The cluster with `own` added or brought up to date, if there is room and that is a change.
    pub(crate) fn enrolling(&self, own: &Member) -> Option<Self> {
        let Member {
            identity, weight, ..
        } = *own;
        let mut changed = self.clone();
        match self.members.iter().position(|it| it.identity == identity) {
            Some(place) => changed.members[place] = own.clone(),
            None if self.members.len() < own.replicas => changed.members.push(own.clone()),
            None => return None,
        }
        if let Some(incarnation) = own.incarnation
            && self.began_empty
            && self.founders.len() < self.replicas
            && self.founders.iter().all(|it| it.identity != identity)
        {
            changed.founders.push(Founder {
                identity,
                incarnation,
                weight,
            });
        }
        (changed != *self).then_some(changed)
    }

    /// The cluster with `newcomer` in the place of the member `absent`, or else in a free one.
    pub(crate) fn replacing(&self, absent: Option<u64>, newcomer: Member) -> Option<Self> {
        let mut changed = self.clone();
        changed.members.retain(|it| Some(it.identity) != absent);
        if self.has(newcomer.identity) || changed.members.len() >= newcomer.replicas {
            return None;
        }
        changed.members.push(newcomer);
        // The absent member may have acknowledged records before it could enrol as a founder.
        changed.began_empty = false;
        Some(changed)
    }

    /// What a new directory is, once it has enrolled if it can. Any but a founder takes the place
    /// of one that may have acknowledged records.
    pub(crate) fn standing(&self, own: &Member) -> Standing {
        let same =
            |it: &Founder| (it.identity, Some(it.incarnation)) == (own.identity, own.incarnation);
        match self.founders.iter().any(same) {
            true => Standing::Voter,
            false => Standing::Wiped,
        }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("nodes serialise").into()
}

pub(crate) fn decode<T: DeserializeOwned>(path: &str, data: Option<Bytes>) -> Result<T, Error> {
    serde_json::from_slice(&data.unwrap_or_default()).map_err(|cause| Error::ForeignNode {
        path: path.to_owned(),
        cause: cause.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(identity: u64, incarnation: u64, replicas: usize) -> Member {
        Member {
            identity,
            incarnation: Some(incarnation),
            start: None,
            next_start: None,
            weight: 1,
            replicas,
            group: None,
        }
    }

    fn cluster(replicas: usize) -> Cluster {
        Cluster {
            id: ClusterId(1),
            kind: "broker".into(),
            replicas,
            members: Vec::new(),
            began_empty: true,
            founders: Vec::new(),
            old_epoch: 0,
            old_claims: Vec::new(),
            trusts_unmarked: false,
        }
    }

    fn join(cluster: &mut Cluster, own: Member) -> Standing {
        if let Some(changed) = cluster.enrolling(&own) {
            *cluster = changed;
        }
        cluster.standing(&own)
    }

    #[test]
    fn only_the_first_directory_in_each_of_the_first_places_votes_at_once() {
        let cluster = &mut cluster(2);
        assert_eq!(join(cluster, member(1, 10, 2)), Standing::Voter);
        assert_eq!(join(cluster, member(1, 10, 2)), Standing::Voter);
        assert_eq!(join(cluster, member(1, 11, 2)), Standing::Wiped);
        assert_eq!(join(cluster, member(2, 20, 2)), Standing::Voter);
        assert_eq!(join(cluster, member(3, 30, 2)), Standing::Wiped);
        assert!(!cluster.has(3));
    }

    #[test]
    fn replicas_that_are_added_cannot_outvote_the_one_with_the_data() {
        let cluster = &mut cluster(1);
        assert_eq!(join(cluster, member(1, 10, 1)), Standing::Voter);
        assert_eq!(join(cluster, member(2, 20, 3)), Standing::Wiped);
        assert!(cluster.has(2));
    }

    #[test]
    fn a_claim_round_trips_and_other_data_is_refused_by_its_path() {
        let claim = Claim {
            cluster: Some(ClusterId(u64::MAX)),
            epoch: 7,
            token: u64::MAX,
            card: Card {
                identity: u64::MAX,
                name: "a".into(),
                address: Address::new("host-1", 61619),
                weight: 1,
            },
            console: Some(Address::new("0.0.0.0", 8161)),
        };
        let older = r#"{"epoch":1,"token":2,"identity":3,"name":"a","address":"a:1","weight":1}"#;
        let older: Claim = decode("/a/master", Some(older.into())).unwrap();
        assert_eq!(older.console, None);
        let read: Claim = decode("/a/master", Some(encode(&claim))).unwrap();
        assert_eq!(read.console, claim.console);
        assert_eq!(
            (read.cluster, read.epoch, read.token, read.card),
            (claim.cluster, 7, u64::MAX, claim.card)
        );
        let refusal = decode::<Claim>("/a/master", None).unwrap_err();
        assert!(refusal.to_string().contains("/a/master"));
    }
}
