//! `store-voters-hold`: an election can rely on what each voter has acknowledged.
//!
//! A replica owes the cluster what it has acknowledged, less what a later master lacks. The debt
//! outlasts the loss of its disk: it may have a vote only while it holds what it owes.

use caplab_core::Change;
use caplab_store::{Position, Report, Standing};

use super::{
    audit::Verdict,
    facts::{Facts, reads_the_disk},
    reigns::words,
};

#[derive(Clone)]
pub(super) struct Voters(Vec<Debt>);

#[derive(Clone, Copy, Default)]
struct Debt {
    through: Position,
    /// The epoch of its last ballot, whose master may cut its log.
    epoch: u64,
    /// If that ballot had no vote, how far the master's log reached then. A replica that has lost
    /// data cannot know how much of that it once acknowledged.
    missed: Option<u64>,
}

impl Debt {
    /// Takes account of the master of its epoch, once there is one.
    fn settle(&mut self, facts: &Facts) {
        if let Some(base) = facts.reigns.base(self.epoch) {
            self.through = facts.reigns.shared(self.through, self.epoch);
            if let Some(index) = self.missed.take() {
                self.raise(facts, index.max(base.index));
            }
        }
    }

    fn raise(&mut self, facts: &Facts, index: u64) {
        self.through = facts.reigns.at(self.epoch, index.max(self.through.index));
    }
}

impl Voters {
    pub(super) fn new(hosts: usize) -> Self {
        Self(vec![Debt::default(); hosts])
    }

    pub(super) fn judge(&mut self, facts: &Facts, change: &Change<'_, Report>) -> Verdict {
        let (host, disk) = (change.host - 1, change.disk(change.host));
        let name = facts.name(host);
        match *change.now {
            Report::Opened if disk.is_foreign() => {
                return Err(format!("{name} joined with another cluster's directory"));
            }
            Report::FoundDamage
            | Report::Voted {
                standing: Standing::Wiped,
                ..
            } if !facts.replicas[host].is_harmed => {
                return Err(format!(
                    "{name} gave up its vote, though no fault had harmed its disk"
                ));
            }
            Report::Voted {
                standing,
                last,
                ref reigns,
            } => {
                ballot(facts, host, standing, last)?;
                if standing != Standing::Damaged {
                    lineage(facts, host, reigns)?;
                }
            }
            Report::Acknowledged { stored } => acknowledgement(facts, host, stored)?,
            _ => {}
        }
        if facts.terms.lasts {
            self.keep_account(facts, host, change.now)?;
        }
        Ok(())
    }

    fn keep_account(&mut self, facts: &Facts, host: usize, report: &Report) -> Verdict {
        let debt = &mut self.0[host];
        match (report, facts.claim_of(host)) {
            (&Report::Voted { standing, .. }, Some(claim)) => {
                debt.settle(facts);
                let master = facts.lasting(claim.host).last();
                let reach = if master.epoch == claim.epoch {
                    master.index
                } else {
                    0
                };
                debt.epoch = claim.epoch;
                debt.missed = (standing != Standing::Voter).then_some(reach);
            }
            (&Report::Acknowledged { stored }, _) if stored > 0 => {
                debt.settle(facts);
                debt.raise(facts, stored);
            }
            (&Report::Advanced { commit, .. }, _) if facts.reign_of(host).is_some() => {
                debt.settle(facts);
                debt.raise(facts, commit);
            }
            _ => {}
        }
        let Some(copy) = facts.voter(host).filter(|_| reads_the_disk(report)) else {
            return Ok(());
        };
        debt.settle(facts);
        if facts.reigns.has(copy.last(), debt.through) {
            return Ok(());
        }
        Err(format!(
            "{} has a vote with a log that ends at {}, but the cluster relies on it for {}",
            facts.name(host),
            words(copy.last()),
            words(debt.through)
        ))
    }
}

fn ballot(facts: &Facts, host: usize, standing: Standing, last: Position) -> Verdict {
    let replica = &facts.replicas[host];
    let (name, disk) = (&replica.name, &replica.disk);
    // One that dials its master again may still be writing that master's records.
    let counts =
        standing != Standing::Damaged && facts.claim_of(host).is_some_and(|it| !it.is_elected);
    if !replica.is_answerable {
        Ok(())
    } else if standing != disk.standing() {
        let kept = disk.standing();
        Err(format!(
            "{name} cast a ballot as `{standing:?}`, but its disk says `{kept:?}`"
        ))
    } else if counts && last != disk.last() {
        let (told, kept) = (words(last), words(disk.last()));
        Err(format!(
            "{name} cast a ballot for a log that ends at {told}, but its disk has one that ends \
             at {kept}"
        ))
    } else {
        Ok(())
    }
}

/// The master goes by a ballot's `reigns` when it tells the replica where to cut its log.
fn lineage(facts: &Facts, host: usize, reigns: &[Position]) -> Verdict {
    let is_wrong = |pair: &&[Position]| {
        let base = facts.reigns.base(pair[1].epoch);
        base.is_none_or(|it| (it.epoch, it.index + 1) != (pair[0].epoch, pair[1].index))
    };
    match reigns.windows(2).find(is_wrong) {
        Some(&[before, first]) => Err(format!(
            "{} said in its ballot that epoch {} ends before {}, as in no master's log",
            facts.name(host),
            before.epoch,
            words(first)
        )),
        _ => Ok(()),
    }
}

fn acknowledgement(facts: &Facts, host: usize, stored: u64) -> Verdict {
    let (replica, is_synced) = (&facts.replicas[host], facts.terms.slaves_sync);
    let Some(claim) = facts.claim_of(host).filter(|_| replica.is_answerable) else {
        return Ok(());
    };
    let (record, last) = (
        facts.reigns.at(claim.epoch, stored),
        replica.copy(is_synced).last(),
    );
    if stored == 0 || facts.reigns.has(last, record) {
        return Ok(());
    }
    Err(format!(
        "{} acknowledged {}, but a {} would leave it a log that ends at {}",
        replica.name,
        words(record),
        if is_synced { "power loss" } else { "crash" },
        words(last)
    ))
}
