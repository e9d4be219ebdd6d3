//! What a replica tells the invariants of a simulation, and what they can read of its directory.
//!
//! Reports say what was sent or decided, and are made where that happens. Whether it was right is
//! for the invariants to work out, from the disks and from the other replicas' reports.

use std::path::{Path, PathBuf};

use caplab_env::{ConnectionId, DiskView, Generation, Instant};
use caplab_journal::{KeptLog, files};

use crate::{
    log::{self, Kind},
    stored::{self, CHECKPOINT, Checkpoint, SLOTS, Standing, VOTE, Vote},
};

/// A record of a log. The order is that by which logs rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The epoch of the master that wrote it.
    pub epoch: u64,
    /// Its index. Every log begins with an imagined record 0 of epoch 0.
    pub index: u64,
}

/// One step of a replica. A claim is named by its token, and times are by the replica's own clock.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Report {
    /// The process has started, and has read nothing yet. Its peers know it by `identity`.
    Starting { identity: u64 },
    /// It has recovered its directory.
    Opened,
    /// It was asked to stop.
    Closing,
    /// It has found synced data changed or missing.
    FoundDamage,
    /// Its journal has finished a change.
    Wrote,
    /// It asks the coordinator for `epoch`.
    Claimed { claim: u64, epoch: u64 },
    /// It asks the coordinator to delete a claim.
    Withdrew { claim: Option<u64> },
    /// It has learnt which claim its session holds.
    Saw { own_claim: Option<u64> },
    /// It begins to gather ballots.
    Stood { claim: u64, at: Instant },
    /// It has opened a link to the holder of `claim`.
    Dialled { claim: u64 },
    /// It has cast a ballot for the claim that it last dialled or stood on. `reigns` has the first
    /// record of each of the latest epochs in its log.
    Voted {
        standing: Standing,
        last: Position,
        reigns: Vec<Position>,
    },
    /// It gives its candidacy to the replica with the identity `heir`.
    Yielded { heir: u64 },
    /// It is master, and its first record has the index `first`.
    Elected { first: u64 },
    /// Its application has appended several records as one unit of work.
    Appended { first: u64, last: u64 },
    /// It is neither candidate nor master any more.
    Left,
    /// A message has come to a candidate or a master.
    Heard { link: ConnectionId, at: Instant },
    /// A candidate or a master, which has let in these `links`, considers whether to go on. Each
    /// comes with the identity of its replica.
    Heartbeat {
        links: Vec<(ConnectionId, u64)>,
        at: Instant,
    },
    /// It has answered the master, and vouched for the records through `stored`.
    Acknowledged { stored: u64 },
    /// It drops a link because its peer broke the protocol.
    Breach { cause: String },
    /// It has committed or applied more.
    Advanced { commit: u64, applied: u64 },
    /// It has taken or restored a checkpoint. `digest` is the hash of the records through `index`,
    /// and `state` that of the application's state.
    Captured { index: u64, digest: u64, state: u64 },
    /// It has told its application to serve.
    Promoted,
    /// It has told its application to stop serving.
    Demoted,
    /// A read has come to its application, while it was master. The application reports this.
    ReadAsked(Reader),
    /// Its application answers a read from its state, and reports this too.
    ReadAnswered(Reader),
}

/// Tells a read from the others that one process has had: its connection, and its number there.
pub type Reader = (ConnectionId, u64);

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
            log: KeptLog::new(directory.join(SLOTS[0])),
            directory,
            generation: None,
            vote: None,
            checkpoint: None,
            slot: 0,
        }
    }

    /// Reads what has changed on `disk`.
    pub fn refresh(&mut self, disk: &DiskView) {
        let generation = Some(disk.generation(&self.directory));
        if std::mem::replace(&mut self.generation, generation) != generation {
            let read = |name| files::kept(disk, self.directory.join(name));
            self.vote = stored::parse(&read(VOTE)).map(|it| it.0);
            let header = stored::parse::<Checkpoint>(&read(CHECKPOINT)).map(|it| it.0);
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
                self.log = KeptLog::new(self.directory.join(SLOTS[slot]));
            }
        }
        self.log.refresh(disk);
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
        let epoch = log::epoch_of(self.log.get(index)?);
        Some(Position { epoch, index })
    }

    /// The last record of the log, or else of the checkpoint.
    pub fn last(&self) -> Position {
        let last = self.position(self.log.last_index());
        (last.or(self.checkpoint.map(|it| it.last))).unwrap_or_default()
    }

    /// Whether the log has a record at `index` that leaves its unit of work unfinished.
    pub fn is_within_a_unit(&self, index: u64) -> bool {
        (self.log.get(index)).is_some_and(|it| Kind::of(it) == Kind::Continued)
    }
}
