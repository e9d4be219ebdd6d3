//! `store-logs-fit`: whenever the power fails, a replica's files make up a state that the cluster
//! had.
//!
//! Its log is part of one master's, so that the last record speaks for all of it. Its checkpoint is
//! the state at a committed record, and the log goes on from there.

use std::collections::VecDeque;

use caplab_store::{KeptReplica, Position, Report, Standing};
use rustc_hash::FxHashMap;

use super::{
    audit::Verdict,
    facts::{Facts, reads_the_disk},
    reigns::words,
};

#[derive(Clone)]
pub(super) struct Logs {
    /// The last record of each host's log that was found to fit.
    checked: Vec<Position>,
    /// The units of several records that each master has yet to write: the last, and the first
    /// index.
    units: Vec<VecDeque<(Position, u64)>>,
    /// For an index and the digest of the records through it: the state's hash, and who had it.
    states: FxHashMap<(u64, u64), (u64, usize)>,
}

impl Logs {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            checked: vec![Position::default(); hosts],
            units: vec![VecDeque::new(); hosts],
            states: FxHashMap::default(),
        }
    }

    pub(super) fn judge(&mut self, facts: &Facts, host: usize, report: &Report) -> Verdict {
        let replica = &facts.replicas[host];
        let (name, disk) = (&replica.name, &replica.disk);
        let is_in_use = matches!(disk.standing(), Standing::Voter | Standing::Wiped);
        match report {
            // The link is made anew and hides the mistake, until the guard is the one that is
            // wrong.
            Report::Breach { cause } => {
                Err(format!("{name} dropped a link to another replica: {cause}"))
            }
            &Report::Appended { first, last } => {
                let epoch = facts.reign_of(host).map_or(0, |it| it.epoch);
                self.units[host].push_back((Position { epoch, index: last }, first));
                Ok(())
            }
            &Report::Captured {
                index,
                digest,
                state,
            } => {
                let first = *self.states.entry((index, digest)).or_insert((state, host));
                match first.0 == state {
                    true => Ok(()),
                    false => Err(format!(
                        "{name} has another state at index {index} than {} had after the same \
                         records",
                        facts.name(first.1)
                    )),
                }
            }
            _ if reads_the_disk(report) && replica.is_answerable && is_in_use => {
                let flaw = (self.checkpoint(facts, disk))
                    .and_then(|()| self.records(facts, host))
                    .and_then(|()| self.whole_units(disk, host));
                flaw.map_err(|flaw| format!("A power loss would leave {name} with {flaw}"))
            }
            _ => Ok(()),
        }
    }

    fn checkpoint(&self, facts: &Facts, disk: &KeptReplica) -> Verdict {
        let Some(checkpoint) = disk.checkpoint().filter(|_| !disk.log().is_damaged()) else {
            return Err("a damaged log or checkpoint".into());
        };
        let (at, log) = (checkpoint.last, disk.log());
        let needed = checkpoint.needed.clamp(1, at.index + 1);
        let flaw = if !self.states.contains_key(&(at.index, checkpoint.digest)) {
            "whose state is that of another index".into()
        } else if facts.terms.lasts && !facts.reigns.has(facts.committed, at) {
            "which is not committed".into()
        } else if log.first_index() > needed {
            format!(
                "which needs the records from {needed} on, and a log that begins at {}",
                log.first_index()
            )
        } else if log.last_index() < at.index || !facts.reigns.has(disk.last(), at) {
            format!(
                "and a log that lacks that record and ends at index {}",
                log.last_index()
            )
        } else {
            return Ok(());
        };
        Err(format!("a checkpoint at {}, {flaw}", words(at)))
    }

    fn whole_units(&mut self, disk: &KeptReplica, host: usize) -> Verdict {
        while let Some((last, first)) = self.units[host].pop_front_if(|it| it.0 <= disk.last()) {
            let is_own = |index| {
                disk.position(index)
                    .is_some_and(|it| it.epoch == last.epoch)
            };
            if let Some(end) =
                (first..last.index).find(|it| is_own(*it) && !disk.is_within_a_unit(*it))
            {
                return Err(format!(
                    "a log that ends a unit of work at index {end}, though it goes on to {}",
                    words(last)
                ));
            }
        }
        Ok(())
    }

    fn records(&mut self, facts: &Facts, host: usize) -> Verdict {
        let (disk, checked) = (&facts.replicas[host].disk, &mut self.checked[host]);
        if disk.position(checked.index) != Some(*checked) {
            let first = disk.position(disk.log().first_index());
            *checked = first.unwrap_or(disk.last());
        }
        while let Some(next) = disk.position(checked.index + 1) {
            let is_first = next.epoch != checked.epoch;
            let follows = match facts.reigns.base(next.epoch) {
                Some(base) if is_first => base == *checked,
                base => base.is_some_and(|it| it.index < checked.index),
            };
            if !follows {
                let (next, before) = (words(next), words(*checked));
                return Err(format!(
                    "a log in which {next} follows {before}, as in no master's"
                ));
            } else if is_first && disk.is_within_a_unit(checked.index) {
                return Err(format!("half a unit of work, and after it {}", words(next)));
            }
            *checked = next;
        }
        Ok(())
    }
}
