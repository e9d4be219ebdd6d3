//! `store-promises-hold`: once a majority has promised an epoch, no older master can commit.
//!
//! A promise binds a replica even after its disk is wiped, since the coordinator then shows it the
//! latest claim.

use std::collections::BTreeMap;

use caplab_store::Report;

use super::{audit::Verdict, facts::Facts};

#[derive(Clone)]
pub(super) struct Promises {
    /// The epoch of each host's last ballot.
    promised: Vec<u64>,
    /// The claim and the host of each epoch's candidate.
    candidates: BTreeMap<u64, (u64, usize)>,
}

impl Promises {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            promised: vec![0; hosts],
            candidates: BTreeMap::new(),
        }
    }

    pub(super) fn judge(&mut self, facts: &Facts, host: usize, report: &Report) -> Verdict {
        let (replica, promised) = (&facts.replicas[host], self.promised[host]);
        let (name, kept) = (&replica.name, replica.disk.promise());
        let deed = match report {
            Report::Stood { .. } => "stood",
            Report::Voted { .. } => "voted",
            Report::Acknowledged { .. } => "answered a master",
            Report::Opened | Report::Wrote if replica.is_answerable && kept.0 < promised => {
                return Err(format!(
                    "{name} has promised epoch {promised}, but its disk knows only epoch {}",
                    kept.0
                ));
            }
            _ => return Ok(()),
        };
        let Some(claim) = facts.claim_of(host) else {
            return Err(format!(
                "{name} {deed} for a claim that no replica had made"
            ));
        };
        let epoch = claim.epoch;
        if epoch < promised {
            return Err(format!(
                "{name} {deed} in epoch {epoch}, after it had promised epoch {promised}"
            ));
        }
        let first = *self
            .candidates
            .entry(epoch)
            .or_insert((claim.token, claim.host));
        if first.0 != claim.token {
            return Err(format!(
                "{name} {deed} on a claim of {} to epoch {epoch}, which {} had claimed before",
                facts.name(claim.host),
                facts.name(first.1)
            ));
        }
        if matches!(report, Report::Voted { .. }) {
            self.promised[host] = epoch;
            if replica.is_answerable && kept != (epoch, claim.token) {
                return Err(format!(
                    "{name} promised epoch {epoch} to {}, but a power loss would leave it an \
                     earlier promise, of epoch {}",
                    facts.name(claim.host),
                    kept.0
                ));
            }
        }
        Ok(())
    }
}
