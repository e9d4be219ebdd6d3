//! Decides an election from the ballots that a candidate holds.
//!
//! A commit reaches a quorum, and so does an election, so some voter in the election holds every
//! committed record. A log that is as good as a quorum's, by last epoch and then by position,
//! therefore holds them too. A replica that has lost data cannot be that witness, and has no vote.

use caplab_env::Instruments;
use serde::{Deserialize, Serialize};

use crate::{
    format::Standing,
    instruments::RANK_BY_POSITION,
    lineage::{Lineage, Position},
    report::Report,
};

/// A replica's account of its log, given after its promise is durable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub(crate) standing: Standing,
    /// False if its own last candidacy or reign failed: it may be cut off from the rest.
    pub(crate) willing: bool,
    pub(crate) lineage: Lineage,
    pub(crate) last: u64,
    /// Its state may reflect the log this far, so a cut before here takes a new copy.
    pub(crate) commit: u64,
}

impl Ballot {
    pub(crate) fn report(&self) -> Report {
        let (standing, epoch, index) = (self.standing, self.lineage.last_epoch(), self.last);
        let last = Position { epoch, index };
        Report::Voted {
            standing,
            last,
            reigns: self.lineage.beginnings(),
        }
    }
}

/// A ballot, and whose it is.
#[derive(Clone, Copy)]
pub(crate) struct Cast<'a> {
    pub(crate) identity: u64,
    pub(crate) weight: u32,
    pub(crate) ballot: &'a Ballot,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Too few have voted.
    NoQuorum,
    /// The candidate may lead.
    Lead,
    /// This replica is better, and ready to take over.
    Yield(u64),
    /// Only this replica is known to be safe, but it is unwilling. More ballots may change that.
    LastResort(u64),
}

pub(crate) fn tally<'a>(
    own: Cast<'a>,
    others: &[Cast<'a>],
    replicas: usize,
    instruments: &Instruments,
) -> Verdict {
    let log = |cast: &Cast<'_>| match instruments.planted(&RANK_BY_POSITION) {
        true => (0, cast.ballot.last),
        false => (cast.ballot.lineage.last_epoch(), cast.ballot.last),
    };
    let rank = |cast: &Cast<'_>| (log(cast), cast.weight);
    let all = || others.iter().copied().chain([own]);
    let voters = || all().filter(|cast| cast.ballot.standing == Standing::Voter);
    let intact = || all().filter(|cast| cast.ballot.standing != Standing::Damaged);
    let quorum = replicas / 2 + 1;

    // With everyone here, waiting brings back nothing that was wiped. What is damaged might be
    // restored, so every quorum must then have had a member that is still a voter.
    let restorable = intact().count() < all().count() && voters().count() + quorum <= replicas;
    let everyone = all().count() >= replicas && !restorable;
    if voters().count() < quorum && !everyone {
        return Verdict::NoQuorum;
    }
    let better = || intact().filter(|cast| rank(cast) > rank(&own));
    if let Some(heir) = better().filter(|it| it.ballot.willing).max_by_key(rank) {
        return Verdict::Yield(heir.identity);
    }
    let covered = voters().filter(|cast| log(cast) <= log(&own)).count();
    match better().max_by_key(rank) {
        Some(best) if covered < quorum && log(&best) > log(&own) => {
            Verdict::LastResort(best.identity)
        }
        _ => Verdict::Lead,
    }
}

#[cfg(test)]
mod tests {
    use Standing::{Damaged, Voter, Wiped};

    use super::*;

    /// Standing, last epoch, last index, weight and willingness. Identities count from 0, which is
    /// the candidate's.
    type Entry = (Standing, u64, u64, u32, bool);

    fn verdict(replicas: usize, entries: &[Entry]) -> Verdict {
        let ballot = |&(standing, epoch, last, _, willing): &Entry| {
            let mut lineage = Lineage::default();
            lineage.note(1, epoch);
            Ballot {
                standing,
                willing,
                lineage,
                last,
                commit: 0,
            }
        };
        let ballots: Vec<_> = entries.iter().map(ballot).collect();
        let casts: Vec<_> = (0..)
            .zip(entries.iter().zip(&ballots))
            .map(|(identity, (entry, ballot))| Cast {
                identity,
                weight: entry.3,
                ballot,
            })
            .collect();
        tally(casts[0], &casts[1..], replicas, &Instruments::default())
    }

    #[test]
    fn epoch_outranks_position_and_position_outranks_weight() {
        let own = (Voter, 2, 10, 5, true);
        assert_eq!(verdict(3, &[own]), Verdict::NoQuorum);
        assert_eq!(verdict(3, &[own, own]), Verdict::Lead);
        assert_eq!(verdict(3, &[own, (Voter, 1, 99, 9, true)]), Verdict::Lead);
        assert_eq!(verdict(3, &[own, (Voter, 2, 9, 9, true)]), Verdict::Lead);
        for better in [(3, 5, 1), (2, 11, 1), (2, 10, 6)] {
            let other = (Voter, better.0, better.1, better.2, true);
            assert_eq!(verdict(3, &[own, other]), Verdict::Yield(1));
        }
    }

    #[test]
    fn an_unwilling_replica_is_passed_over_only_where_that_is_safe() {
        let (own, ahead) = ((Voter, 2, 10, 1, true), (Voter, 2, 11, 1, false));
        assert_eq!(verdict(3, &[own, ahead]), Verdict::LastResort(1));
        assert_eq!(verdict(3, &[own, ahead, own]), Verdict::Lead);
    }

    #[test]
    fn a_replica_that_lost_data_makes_no_quorum() {
        let (own, wiped) = ((Voter, 2, 10, 1, true), (Wiped, 0, 0, 1, true));
        let damaged = (Damaged, 3, 20, 1, true);
        assert_eq!(verdict(3, &[own, wiped]), Verdict::NoQuorum);
        assert_eq!(verdict(3, &[own, damaged]), Verdict::NoQuorum);
        assert_eq!(verdict(3, &[own, damaged, damaged]), Verdict::NoQuorum);
        assert_eq!(verdict(3, &[own, wiped, damaged]), Verdict::NoQuorum);
    }

    #[test]
    fn with_everyone_present_the_best_that_is_left_leads() {
        let (whole, wiped) = ((Voter, 2, 10, 1, true), (Wiped, 0, 0, 1, true));
        assert_eq!(verdict(1, &[wiped]), Verdict::Lead);
        assert_eq!(verdict(3, &[wiped, wiped, whole]), Verdict::Yield(2));
        assert_eq!(
            verdict(2, &[whole, (Damaged, 2, 10, 1, true)]),
            Verdict::Lead
        );
    }
}
