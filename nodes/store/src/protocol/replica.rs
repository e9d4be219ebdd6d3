//! What a replica keeps in every role: its log, its vote, and the state built from the log.

use std::{
    collections::VecDeque,
    mem,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use caplab_env::{Instruments, Step};
use caplab_journal::{LogState, Record, Ticket};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{ballot::Ballot, log::Log};
use crate::{
    application::Application,
    config::{Config, Sizes},
    error::Error,
    format::{self, Checkpoint, Kind, Standing, Vote},
    instruments::{
        ACKNOWLEDGE_BEFORE_SYNC, CHECKPOINT, CHECKPOINT_AHEAD, COPY, DAMAGED, FORGET_PROMISE,
    },
    report::Report,
};

/// Keeps a ballot within its frame. A slave that parted earlier than this takes a new copy.
const REIGNS_TOLD: usize = 1024;
/// What a write costs on disk beyond its records. Records that commit together mostly shared one.
const WRITE_OVERHEAD: u64 = 1 << 10;

/// What a replica found in its directory.
pub(crate) struct Recovered {
    pub(crate) vote: Vote,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) log: Log,
    pub(crate) spare: Log,
    /// A file that is damaged, or that contradicts the others.
    pub(crate) damage: Option<PathBuf>,
}

/// A file on its way to disk.
enum Saving {
    Vote,
    /// Once it is there, the records before this index can go.
    Checkpoint(u64),
    /// The checkpoint that makes a new copy the log.
    Switch,
}

pub(crate) struct Replica {
    pub(crate) instruments: Instruments,
    /// Names what a record holds, for the story of a simulated run.
    pub(crate) summarize: fn(&Bytes) -> String,
    pub(crate) sizes: Sizes,
    pub(crate) log: Log,
    /// Takes a new copy, so that the log stays whole until the copy is.
    pub(crate) spare: Log,
    pub(crate) vote: Vote,
    /// Records through this index may be applied.
    pub(crate) commit: u64,
    pub(crate) applied: u64,
    digest: u64,
    /// Whether the last record applied left its unit unfinished.
    in_unit: bool,
    /// Whether a commit is final, whatever fails.
    settled: bool,
    alone: bool,
    directory: PathBuf,
    second_slot: bool,
    saves: VecDeque<(Ticket, Saving)>,
    checkpoint_index: u64,
    /// The bytes of journal to apply before the next checkpoint.
    checkpoint_in: u64,
    /// The most bytes that the application has needed since the last one.
    most_needed: u64,
    /// The read of committed records that have left the cache, and then its result.
    replay: Option<Ticket>,
    replayed: Vec<Record>,
}

impl Replica {
    /// `application` has been restored from the checkpoint.
    pub(crate) fn new(
        config: &Config,
        contents: Recovered,
        application: &dyn Application,
        instruments: Instruments,
    ) -> Result<Self, Error> {
        let sizes = config.sizes.usable();
        let checkpoint = contents.checkpoint;
        let mut replica = Self {
            instruments,
            summarize: application.summarizer(),
            sizes,
            log: contents.log,
            spare: contents.spare,
            vote: contents.vote,
            commit: checkpoint.index,
            applied: checkpoint.index,
            digest: checkpoint.digest,
            in_unit: false,
            settled: config.sync.durable_copies(config.replicas) > config.replicas / 2,
            alone: config.replicas == 1,
            directory: config.directory.clone(),
            second_slot: checkpoint.second_slot,
            saves: VecDeque::new(),
            checkpoint_index: checkpoint.index,
            checkpoint_in: sizes.checkpoint_bytes,
            most_needed: application.needed_bytes(),
            replay: None,
            replayed: Vec::new(),
        };
        replica.report_state(|| xxh3_64(&application.checkpoint()));
        if let Some(path) = contents.damage {
            replica.found_damage(&path)?;
        } else if replica.vote.standing == Standing::Damaged && replica.alone {
            return Err(Error::BeyondRepair(replica.directory));
        } else if replica.vote.standing != Standing::Damaged && replica.spare.last() > 0 {
            replica.spare.reset(0);
        }
        let votes = replica.vote.standing == Standing::Voter;
        replica
            .instruments
            .remembers(votes.then_some(replica.vote.epoch));
        replica.report();
        replica.tell_start();
        Ok(replica)
    }

    /// The slot that holds the log. The other has the spare.
    pub(crate) fn log_slot(&self) -> usize {
        usize::from(self.second_slot)
    }

    pub(crate) fn journal_in(&mut self, slot: usize) -> &mut LogState {
        match slot == self.log_slot() {
            true => &mut self.log.journal,
            false => &mut self.spare.journal,
        }
    }

    pub(crate) fn ballot(&self, willing: bool) -> Ballot {
        Ballot {
            standing: self.vote.standing,
            willing,
            lineage: self.log.outline.lineage.recent(REIGNS_TOLD),
            last: self.log.last(),
            commit: self.commit,
        }
    }

    /// Gives up the vote and the log, until a master has sent a new copy.
    pub(crate) fn found_damage(&mut self, path: &Path) -> Result<(), Error> {
        self.instruments.state(|| Report::FoundDamage);
        if self.alone {
            return Err(Error::BeyondRepair(path.to_owned()));
        }
        let path = path.display();
        tracing::warn!("{path} is damaged: this replica has no vote until it has a new copy");
        self.instruments.probe(&DAMAGED);
        self.set_standing(Standing::Damaged);
        (self.commit, self.replay) = (self.applied, None);
        self.replayed.clear();
        Ok(())
    }

    pub(crate) fn set_standing(&mut self, standing: Standing) {
        self.vote.standing = standing;
        self.save(format::VOTE, self.vote.encode(), Saving::Vote);
    }

    /// Promises `epoch` to `claim`, unless that would break an earlier promise. Nobody may be told
    /// until the replica [is quiet](Self::is_quiet).
    pub(crate) fn promise(&mut self, epoch: u64, claim: u64) -> bool {
        if epoch > self.vote.epoch {
            (self.vote.epoch, self.vote.claim) = (epoch, claim);
            if !self.instruments.planted(&FORGET_PROMISE) {
                self.save(format::VOTE, self.vote.encode(), Saving::Vote);
            }
        }
        (self.vote.epoch, self.vote.claim) == (epoch, claim)
    }

    /// Whether the vote and the checkpoint are on disk as they are in memory.
    pub(crate) fn is_quiet(&self) -> bool {
        self.saves.is_empty()
    }

    /// The last record that may be acknowledged.
    pub(crate) fn stored(&self, on_disk: bool) -> u64 {
        let journal = &self.log.journal;
        match self.saves.front() {
            // A restart would still find the old log.
            Some((_, Saving::Switch)) => 0,
            _ if !on_disk => journal.written(),
            _ if self.instruments.planted(&ACKNOWLEDGE_BEFORE_SYNC) => journal.last_index(),
            _ => journal.durable(),
        }
    }

    fn save(&mut self, name: &str, content: Bytes, saving: Saving) {
        let ticket = self.log.journal.save(self.directory.join(name), content);
        self.saves.push_back((ticket, saving));
    }

    /// Follows up a finished save. Records from `wanted` on are kept for a slave or a reader.
    pub(crate) fn saved(&mut self, ticket: Ticket, wanted: u64) {
        match self.saves.pop_front_if(|save| save.0 == ticket) {
            Some((_, Saving::Checkpoint(needed))) => {
                self.log.journal.drop_before(needed.min(wanted));
                let first = self.log.journal.first_index();
                self.log.outline.lineage.drop_before(first - 1);
            }
            Some((_, Saving::Switch)) => self.spare.reset(0),
            Some((_, Saving::Vote)) => self.instruments.step(|| {
                let (epoch, file) = (self.vote.epoch, format::VOTE);
                Step::routine(format!(
                    "finished replacing its file `{file}`, having «promised epoch {epoch}»"
                ))
            }),
            None => {}
        }
    }

    /// Takes the result of a read, if it was for [`apply`](Self::apply).
    pub(crate) fn take_replay(&mut self, ticket: Ticket, records: &mut Vec<Record>) -> bool {
        let ours = self.replay.take_if(|it| *it == ticket).is_some();
        if ours {
            records.truncate((self.commit - self.applied) as usize);
            self.replayed = mem::take(records);
        }
        ours
    }

    pub(crate) fn is_checkpoint_due(&self) -> bool {
        self.checkpoint_in == 0 && self.is_quiet()
    }

    /// Saves a checkpoint if one is due. Then applies the committed records that are at hand, and
    /// says whether there were any.
    pub(crate) fn apply(&mut self, application: &mut dyn Application) -> Result<bool, Error> {
        assert!(
            self.applied <= self.commit,
            "only committed records are applied"
        );
        if self.is_checkpoint_due() {
            self.save_checkpoint(application);
        }
        if self.applied == self.commit || self.replay.is_some() {
            return Ok(false);
        }
        let (before, replayed) = (self.applied, mem::take(&mut self.replayed));
        let mut replayed = replayed.iter();
        while self.applied < self.commit {
            let index = self.applied + 1;
            let Some(record) = replayed.next().or_else(|| self.log.journal.get(index)) else {
                self.replay = Some(self.log.read(index, self.sizes.read_bytes()));
                break;
            };
            let kind = Kind::of(record.tag);
            let in_unit = mem::replace(&mut self.in_unit, kind == Kind::Continued);
            if kind == Kind::Accession {
                assert!(
                    !in_unit,
                    "half a unit of work was applied before index {index}"
                );
            } else {
                let outcome = application.apply(index, &record.body);
                outcome.map_err(|cause| Error::Application { index, cause })?;
            }
            self.digest = xxh3_64_with_seed(&record.body, self.digest ^ record.tag);
            self.checkpoint_in = self.checkpoint_in.saturating_sub(record.size() as u64);
            self.applied = index;
            // For each record: two replicas that differ need not end a batch at the same index.
            self.report();
        }
        // What waits for its commit is bounded by the master's window. What waits behind a replay
        // is not.
        let held = self.replay.map_or(self.applied + 1, |_| u64::MAX);
        self.log.journal.hold_from(held);
        if self.applied > before {
            self.checkpoint_in = self.checkpoint_in.saturating_sub(WRITE_OVERHEAD);
            let needed = application.needed_bytes();
            self.most_needed = self.most_needed.max(needed);
            if self.most_needed - needed >= self.sizes.checkpoint_bytes.max(needed / 2) {
                self.checkpoint_in = 0;
            }
        }
        Ok(self.applied > before)
    }

    fn report(&self) {
        self.instruments
            .applied(self.applied, self.digest, self.settled);
    }

    fn report_state(&self, hash: impl FnOnce() -> u64) {
        self.instruments.state(|| Report::Captured {
            index: self.applied,
            digest: self.digest,
            state: hash(),
        });
    }

    /// The state as it is now, and what describes it.
    pub(crate) fn checkpoint(&self, application: &dyn Application) -> (Checkpoint, Vec<u8>) {
        let state = application.checkpoint();
        self.report_state(|| xxh3_64(&state));
        let mut lineage = self.log.outline.lineage.clone();
        lineage.truncate_after(self.applied);
        let checkpoint = Checkpoint {
            second_slot: self.second_slot,
            index: self.applied,
            digest: self.digest,
            needed: application.oldest_needed().unwrap_or(self.applied + 1),
            lineage,
        };
        (checkpoint, state)
    }

    fn save_checkpoint(&mut self, application: &dyn Application) {
        self.instruments.probe(&CHECKPOINT);
        let (mut checkpoint, state) = self.checkpoint(application);
        if self.instruments.planted(&CHECKPOINT_AHEAD) {
            checkpoint.index = self.log.outline.sealed;
        }
        self.instruments.step(|| {
            let (applied, index) = (self.applied, checkpoint.index);
            Step::routine(format!(
                "saved its state as of index {applied} as the checkpoint of «index {index}»"
            ))
        });
        let content = checkpoint.encode(state);
        // The records since the checkpoint before stay, so that a short absence needs no copy.
        let needed = checkpoint.needed.min(self.checkpoint_index + 1);
        (self.checkpoint_index, self.most_needed) = (self.applied, application.needed_bytes());
        self.checkpoint_in = self.sizes.checkpoint_bytes.max(content.len() as u64);
        self.save(format::CHECKPOINT, content, Saving::Checkpoint(needed));
    }

    /// Makes the copy in the spare journal the log. On disk that is one step, the saving of the
    /// checkpoint, and all later changes queue behind it.
    pub(crate) fn switch(
        &mut self,
        mut checkpoint: Checkpoint,
        state: &[u8],
        application: &mut dyn Application,
    ) -> Result<(), Error> {
        assert!(self.is_quiet(), "the old journal has no file left to save");
        self.instruments.probe(&COPY);
        let index = checkpoint.index;
        let restored = application.restore(state);
        restored.map_err(|cause| Error::Application { index, cause })?;
        self.log.journal.hold_from(u64::MAX);
        mem::swap(&mut self.log, &mut self.spare);
        self.second_slot = !self.second_slot;
        checkpoint.second_slot = self.second_slot;
        let content = checkpoint.encode(state.to_vec());
        self.save(format::CHECKPOINT, content, Saving::Switch);

        (self.commit, self.applied, self.checkpoint_index) = (index, index, index);
        (self.digest, self.in_unit) = (checkpoint.digest, false);
        self.checkpoint_in = self.sizes.checkpoint_bytes;
        self.replay = None;
        self.replayed.clear();
        self.report();
        self.report_state(|| xxh3_64(&application.checkpoint()));
        self.tell(|end| {
            format!("replaced its log with a copy of the master's, which ends at {end}")
        });
        Ok(())
    }
}
