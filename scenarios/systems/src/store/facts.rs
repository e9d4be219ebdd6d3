//! What the judges go by: the disks, and what the replicas told each other.
//!
//! Hosts count from 0 here.

use caplab_core::Change;
use caplab_faults::{Place, Topology};
use caplab_store::{KeptReplica, Position, Report, Standing};
use rustc_hash::FxHashMap;

use super::{reigns::Reigns, terms::Terms};
use crate::strikes;

/// One attempt to become master.
#[derive(Clone)]
pub(super) struct Claim {
    pub(super) token: u64,
    pub(super) host: usize,
    pub(super) epoch: u64,
    pub(super) is_elected: bool,
    pub(super) ballots: Vec<Ballot>,
    /// What each host has acknowledged to it.
    pub(super) answers: Vec<Answers>,
}

#[derive(Clone, Copy)]
pub(super) struct Ballot {
    pub(super) host: usize,
    pub(super) standing: Standing,
    pub(super) last: Position,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Answers {
    pub(super) stored: u64,
    /// The number of the report of the last one.
    pub(super) number: u64,
}

#[derive(Clone)]
pub(super) struct Replica {
    pub(super) name: String,
    pub(super) place: Place,
    pub(super) identity: u64,
    /// The token of the claim that it last dialled or stood on.
    claim: Option<u64>,
    /// Whether that is its own, and it is elected and has not left.
    is_master: bool,
    /// How far it has applied the log.
    pub(super) applied: u64,
    /// Whether a fault has ever wiped, damaged or swapped its disk.
    pub(super) is_harmed: bool,
    /// False from a fault that harms its disk until it has restarted and cast a ballot. It cannot
    /// know of the harm before it reads its files, and has noted it on disk only by then.
    pub(super) is_answerable: bool,
    harms_at_start: u32,
    harms_known: u32,
    /// What a power loss would leave, as of its last write.
    pub(super) disk: KeptReplica,
    /// What a crash would leave. It is read only in the modes that rely on it.
    memory: KeptReplica,
}

impl Replica {
    pub(super) fn copy(&self, is_synced: bool) -> &KeptReplica {
        if is_synced { &self.disk } else { &self.memory }
    }
}

#[derive(Clone)]
pub(super) struct Facts {
    pub(super) terms: Terms,
    pub(super) replicas: Vec<Replica>,
    pub(super) claims: FxHashMap<u64, Claim>,
    pub(super) reigns: Reigns,
    /// How many reports there have been, which is the number of the last.
    pub(super) reports: u64,
    /// The last committed record, where commits are final.
    pub(super) committed: Position,
    /// Once half of the disks are harmed, even the coordinator may issue an epoch twice.
    pub(super) is_beyond_tolerance: bool,
}

impl Facts {
    /// Those of the service that the process at `place` belongs to.
    pub(super) fn new(terms: Terms, topology: &Topology, place: Place) -> Self {
        let service = topology.service(place).expect("only replicas report");
        let directory = format!("/{}", topology.services()[service]);
        let replica = |place| Replica {
            name: topology.name(place),
            place,
            identity: 0,
            claim: None,
            is_master: false,
            applied: 0,
            is_harmed: false,
            is_answerable: true,
            harms_at_start: 0,
            harms_known: 0,
            disk: KeptReplica::new(&directory),
            memory: KeptReplica::new(&directory),
        };
        Self {
            terms,
            replicas: topology.processes(service).map(replica).collect(),
            claims: FxHashMap::default(),
            reigns: Reigns::default(),
            reports: 0,
            committed: Position::default(),
            is_beyond_tolerance: false,
        }
    }

    pub(super) fn name(&self, host: usize) -> &str {
        &self.replicas[host].name
    }

    /// The claim that `host` last dialled or stood on.
    pub(super) fn claim_of(&self, host: usize) -> Option<&Claim> {
        self.claims.get(&self.replicas[host].claim?)
    }

    /// The claim on which `host` is master.
    pub(super) fn reign_of(&self, host: usize) -> Option<&Claim> {
        (self.claim_of(host)).filter(|_| self.replicas[host].is_master)
    }

    /// What the worst fault that a final commit must survive would leave of the replica on `host`.
    pub(super) fn lasting(&self, host: usize) -> &KeptReplica {
        self.replicas[host].copy(self.terms.all_sync())
    }

    /// The same, if the replica would come back with a vote.
    pub(super) fn voter(&self, host: usize) -> Option<&KeptReplica> {
        let copy = self.lasting(host);
        (self.replicas[host].is_answerable && copy.standing() == Standing::Voter).then_some(copy)
    }

    pub(super) fn note(&mut self, change: &Change<'_, Report>) {
        let (host, disk) = (change.host - 1, change.disk(change.host));
        self.reports += 1;
        let replica = &mut self.replicas[host];
        let claim = replica.claim.and_then(|it| self.claims.get_mut(&it));
        match (change.now, claim) {
            (&Report::Starting { identity }, _) => {
                (replica.identity, replica.harms_at_start) = (identity, disk.harms());
                (replica.claim, replica.is_master, replica.applied) = (None, false, 0);
            }
            (&Report::Claimed { claim, epoch }, _) => {
                let attempt = Claim {
                    token: claim,
                    host,
                    epoch,
                    is_elected: false,
                    ballots: Vec::new(),
                    answers: vec![Answers::default(); self.terms.hosts],
                };
                self.claims.insert(claim, attempt);
            }
            (&Report::Dialled { claim } | &Report::Stood { claim, .. }, _) => {
                replica.claim = Some(claim);
            }
            (&Report::Voted { standing, last, .. }, Some(claim)) => {
                if !claim.is_elected {
                    claim.ballots.push(Ballot {
                        host,
                        standing,
                        last,
                    });
                }
                if !strikes::may_hide_rot(change) {
                    replica.harms_known = replica.harms_at_start;
                }
            }
            (&Report::Elected { first }, Some(claim)) => {
                let own = claim.ballots.iter().rfind(|it| it.host == host);
                let base = self.reigns.at(own.map_or(0, |it| it.last.epoch), first - 1);
                self.reigns.begin(claim.epoch, base);
                (claim.is_elected, replica.is_master) = (true, true);
            }
            (Report::Left, _) => replica.is_master = false,
            (&Report::Acknowledged { stored }, Some(claim)) => {
                let answers = &mut claim.answers[host];
                (answers.stored, answers.number) = (answers.stored.max(stored), self.reports);
            }
            (&Report::Advanced { applied, .. }, _) => replica.applied = applied,
            _ => {}
        }
        if reads_the_disk(change.now) {
            replica.disk.refresh(disk);
            if !self.terms.all_sync() {
                replica.memory.refresh(&disk.with_unsynced());
            }
        }
        for (host, replica) in (1..).zip(&mut self.replicas) {
            let harms = change.disk(host).harms();
            (replica.is_harmed, replica.is_answerable) = (harms > 0, harms == replica.harms_known);
        }
        let unharmed = self.replicas.iter().filter(|it| !it.is_harmed).count();
        self.is_beyond_tolerance = !self.terms.is_majority(unharmed);
    }
}

/// Whether the replica's files are read again at this report.
pub(super) fn reads_the_disk(report: &Report) -> bool {
    matches!(
        report,
        Report::Opened | Report::Wrote | Report::Voted { .. }
    )
}
