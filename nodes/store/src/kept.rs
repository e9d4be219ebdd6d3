//! What the invariants of a simulation can read of a replica's directory.

use std::path::{Path, PathBuf};

use caplab_env::{DiskView, Generation};
use caplab_journal::{KeptLog, files};

use crate::{
    format::{self, CHECKPOINT, Checkpoint, Kind, SLOTS, Standing, VOTE, Vote},
    lineage::Position,
};

/// A replica's directory as a [`DiskView`] shows it. Call [`refresh`](Self::refresh) before each
/// look, always with the same view.
#[derive(Clone, Debug)]
pub struct KeptReplica {
    directory: PathBuf,
    generation: Option<Generation>,
    vote: Option<Vote>,
    checkpoint: Option<KeptCheckpoint>,
    slot: usize,
    log: KeptLog,
    last: Position,
}

/// What a checkpoint file says of itself.
#[derive(Clone, Copy, Debug)]
pub struct KeptCheckpoint {
    /// The last record that its state reflects.
    pub last: Position,
    /// The hash of the records through that one.
    pub digest: u64,
    /// The first record that the log must have.
    pub needed: u64,
}

impl KeptReplica {
    /// The replica in `directory`, of which nothing is read yet.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        let directory = directory.as_ref().to_owned();
        Self {
            log: KeptLog::of_tags(directory.join(SLOTS[0])),
            directory,
            generation: None,
            vote: None,
            checkpoint: None,
            slot: 0,
            last: Position::default(),
        }
    }

    /// Reads what has changed on `disk`.
    pub fn refresh(&mut self, disk: &DiskView) {
        let generation = Some(disk.generation(&self.directory));
        if std::mem::replace(&mut self.generation, generation) != generation {
            let read = |name| files::kept(disk, self.directory.join(name));
            self.vote = format::parse(&read(VOTE)).map(|it| it.0);
            let header = format::parse::<Checkpoint>(&read(CHECKPOINT)).map(|it| it.0);
            let slot = usize::from(header.as_ref().is_some_and(|it| it.second_slot));
            self.checkpoint = header.map(|it| KeptCheckpoint {
                last: Position {
                    epoch: it.lineage.last_epoch(),
                    index: it.index,
                },
                digest: it.digest,
                needed: it.needed,
            });
            if std::mem::replace(&mut self.slot, slot) != slot {
                self.log = KeptLog::of_tags(self.directory.join(SLOTS[slot]));
            }
        }
        self.log.refresh(disk);
        let last = self.position(self.log.last_index());
        self.last = (last.or(self.checkpoint.map(|it| it.last))).unwrap_or_default();
    }

    /// Its standing, which is `New` without a legible vote.
    pub fn standing(&self) -> Standing {
        self.vote.map_or(Standing::New, |it| it.standing)
    }

    /// The epoch that it has promised, and the claim that has that promise.
    pub fn promise(&self) -> (u64, u64) {
        self.vote.map_or((0, 0), |it| (it.epoch, it.claim))
    }

    /// Its checkpoint, if that is legible.
    pub fn checkpoint(&self) -> Option<KeptCheckpoint> {
        self.checkpoint
    }

    /// The journal that the checkpoint names as the log.
    pub fn log(&self) -> &KeptLog {
        &self.log
    }

    /// The record at `index`, if the log has it.
    pub fn position(&self, index: u64) -> Option<Position> {
        let epoch = format::epoch_of(self.log.tag(index)?);
        Some(Position { epoch, index })
    }

    /// The last record of the log, or else of the checkpoint.
    pub fn last(&self) -> Position {
        self.last
    }

    /// Whether the log has a record at `index` that leaves its unit of work unfinished.
    pub fn is_within_a_unit(&self, index: u64) -> bool {
        (self.log.tag(index)).is_some_and(|it| Kind::of(it) == Kind::Continued)
    }
}
