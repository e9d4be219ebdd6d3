//! What a server holds whatever its role: its epochs, its log, and the database built from that.

use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use caplab_env::Instruments;
use caplab_journal::identity::ClusterId;

use super::{Credentials, Epochs, Log, Memory, Outside, SaveId, majority, quorum::Tally};
use crate::{
    Config,
    database::{Database, Notice, Outcome, Ticket},
    identity::{Lineage, Naming},
    instruments::{bugs, probes},
    wire::{self, Jute, WireError, Zxid, put},
};

/// The database, as it was after the log entry at `index`. This encoding is stored.
pub(crate) struct Snapshot {
    pub(crate) index: u64,
    pub(crate) database: Database,
}

impl Snapshot {
    pub(crate) fn empty() -> Self {
        Self {
            index: 0,
            database: Database::new(),
        }
    }

    pub(crate) fn decode(mut bytes: Bytes) -> Result<Self, WireError> {
        Ok(Self {
            index: wire::take(&mut bytes)?,
            database: wire::take(&mut bytes)?,
        })
    }

    pub(crate) fn encode(&self) -> Bytes {
        let mut output = BytesMut::new();
        put!(&mut output; self.index, self.database);
        output.freeze()
    }

    /// Applies all the rest of `log`, committed or not.
    pub(crate) fn replay(&mut self, log: &Log) {
        while self.index < log.last_index() {
            self.index += 1;
            let (entry, nobody) = (log.entry(self.index), Instruments::default());
            self.database
                .apply(entry.zxid, entry.body.clone(), &mut Vec::new(), &nobody);
        }
    }
}

/// The ensemble's identity, and what this server would make one from.
pub(crate) struct Origin {
    /// Set once it is final.
    pub(crate) cluster: Option<ClusterId>,
    /// A random one.
    pub(crate) spare: ClusterId,
    pub(crate) lineage: Lineage,
}

/// How much has been applied since the last snapshot.
#[derive(Default)]
struct Arrears {
    count: u64,
    bytes: u64,
    /// The last snapshot's own size.
    threshold: u64,
    saving: Option<SaveId>,
}

pub(crate) struct Replica {
    pub(super) config: Rc<Config>,
    pub(super) instruments: Instruments,
    pub(super) origin: Origin,
    pub(super) epochs: Epochs,
    pub(super) log: Log,
    /// The index through which the log is known to be committed.
    pub(super) committed: u64,
    /// Only committed entries are ever applied, so no role has anything to undo here.
    pub(super) applied: Snapshot,
    /// Only a plant sets it: where a leader said that a catch-up would end.
    pub(super) adopted: Zxid,
    arrears: Arrears,
}

impl Replica {
    /// `log` continues from `snapshot`.
    pub(crate) fn new(
        config: Rc<Config>,
        instruments: Instruments,
        origin: Origin,
        epochs: Epochs,
        snapshot: Snapshot,
        log: Log,
    ) -> Self {
        let votes = epochs.memory == Memory::Intact;
        instruments.remembers(votes.then_some(epochs.promise.epoch.into()));
        let replica = Self {
            config,
            instruments,
            origin,
            epochs,
            log,
            committed: snapshot.index,
            applied: snapshot,
            adopted: 0,
            arrears: Arrears::default(),
        };
        replica.report();
        replica.tell_start();
        replica
    }

    /// Where its log ends.
    pub(super) fn position(&self) -> Zxid {
        self.log.last_zxid().max(self.adopted)
    }

    pub(super) fn credentials(&self) -> Credentials {
        let Epochs {
            memory, current, ..
        } = self.epochs;
        let (current, last) = match memory {
            Memory::Intact => (current, self.position()),
            Memory::Lost | Memory::Blank => (0, 0),
        };
        Credentials {
            memory,
            current,
            last,
            id: self.config.id,
        }
    }

    pub(super) fn majority(&self) -> usize {
        let ensemble = self.config.ensemble_size();
        if self.instruments.planted(&bugs::HALF_IS_MAJORITY) {
            return ensemble.div_ceil(2);
        }
        majority(ensemble)
    }

    pub(super) fn tally(&self, servers: impl IntoIterator<Item = Credentials>) -> Tally {
        Tally::of(self.config.ensemble_size(), self.majority(), servers)
    }

    /// For a candidate that has promised itself an epoch: keeps the naming that it holds, which may
    /// be final, or else draws one. An ensemble's naming is not for a standalone server.
    pub(super) fn propose_identity(&mut self, founding: bool) {
        let (standalone, origin) = (self.config.is_standalone(), &self.origin);
        let kept = self.epochs.naming.filter(|it| it.standalone || !standalone);
        let drawn = match founding || standalone {
            true => Lineage::none(),
            false => origin.lineage.ending_in(self.epochs.promise.epoch),
        };
        let held = origin.cluster.or(kept.map(|it| it.cluster));
        self.epochs.naming = Some(Naming {
            cluster: held.unwrap_or(origin.spare),
            standalone,
            lineage: kept.map_or(drawn, |it| it.lineage),
        });
    }

    /// The epoch is established, so a quorum holds its naming.
    pub(super) fn settle_identity(&mut self) {
        self.origin.cluster = self.epochs.naming.map(|it| it.cluster);
    }

    pub(super) fn append(&mut self, zxid: Zxid, body: Bytes, outside: &mut dyn Outside) {
        self.tell_append(zxid, &body);
        self.log.push(zxid, body.clone());
        outside.append(zxid, body);
    }

    /// Replaces the database and the log with a leader's snapshot.
    pub(super) fn install(
        &mut self,
        bytes: Bytes,
        outside: &mut dyn Outside,
    ) -> Result<(), WireError> {
        self.applied = Snapshot::decode(bytes.clone())?;
        self.committed = self.applied.index;
        self.log = Log::after(self.applied.index, self.applied.database.zxid());
        self.arrears = Arrears {
            threshold: bytes.len() as u64,
            ..Arrears::default()
        };
        outside.install_snapshot(bytes, self.applied.index);
        self.report();
        self.tell(|end| {
            format!("replaced its log with its leader's snapshot, which ends at {end}")
        });
        Ok(())
    }

    /// Applies the next committed entry, if there is one.
    pub(super) fn apply_next(&mut self, notices: &mut Vec<Notice>) -> Option<(Ticket, Outcome)> {
        if self.applied.index >= self.committed {
            return None;
        }
        self.applied.index += 1;
        let entry = self.log.entry(self.applied.index);
        self.arrears.count += 1;
        self.arrears.bytes += entry.body.len() as u64;
        let result =
            self.applied
                .database
                .apply(entry.zxid, entry.body.clone(), notices, &self.instruments);
        self.report();
        Some(result)
    }

    /// Takes a snapshot if one is due. Waiting until the log outweighs the last one keeps the
    /// cost per transaction constant, however large the tree.
    pub(super) fn consider_snapshot(&mut self, outside: &mut dyn Outside) {
        let Arrears {
            count,
            bytes,
            threshold,
            saving,
        } = self.arrears;
        let due = count >= self.config.snapshot_count || bytes >= self.config.snapshot_bytes;
        if due && bytes > threshold && saving.is_none() {
            self.instruments.probe(&probes::SNAPSHOT_TAKEN);
            self.tell_snapshot(self.applied.database.zxid());
            self.save_snapshot(self.applied.encode(), outside);
        }
    }

    /// Takes a snapshot of what the whole log comes to.
    pub(super) fn snapshot_log(&mut self, outside: &mut dyn Outside) {
        let mut copy = Snapshot::decode(self.applied.encode()).expect("it was just encoded");
        copy.replay(&self.log);
        self.tell_snapshot(copy.database.zxid());
        self.save_snapshot(copy.encode(), outside);
    }

    fn save_snapshot(&mut self, bytes: Bytes, outside: &mut dyn Outside) {
        self.arrears = Arrears {
            threshold: bytes.len() as u64,
            saving: Some(outside.save_snapshot(bytes, self.applied.index)),
            ..Arrears::default()
        };
    }

    pub(super) fn handle_saved(&mut self, save: SaveId) {
        self.arrears.saving.take_if(|saving| *saving == save);
    }

    fn report(&self) {
        self.instruments
            .applied(self.applied.index, self.applied.database.digest(), true);
    }
}
