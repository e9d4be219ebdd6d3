//! A data directory: its files, and what opening them reveals.
//!
//! The structures here are stored in postcard, so no field or variant can be added or moved
//! within a format version.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use caplab_env::Env;
use caplab_journal::{
    Journal, Options, Record, claim_directory,
    files::{self, Stored},
    identity,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Application, Error, Sizes,
    admission::{Origin, Unmarked},
    lineage::Lineage,
    log::{Log, Outline},
    marks::Marks,
};

const ROLE: &str = "store";
const FORMAT: u32 = 1;
pub(crate) const VOTE: &str = "vote";
pub(crate) const CHECKPOINT: &str = "checkpoint";
/// One holds the log. The other takes a new copy, and is empty otherwise.
pub(crate) const SLOTS: [&str; 2] = ["journal-a", "journal-b"];

/// How far a replica's log can be trusted to hold all that the replica ever acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// The directory is new, and the coordinator has yet to say whether it replaces another.
    New,
    /// It can be trusted.
    Voter,
    /// The directory replaces one that had a vote.
    Wiped,
    /// Synced data has changed.
    Damaged,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Vote {
    /// Drawn when the directory was made, to tell it from an earlier one in its place.
    pub(crate) incarnation: u64,
    pub(crate) standing: Standing,
    /// Masters of earlier epochs are refused.
    pub(crate) epoch: u64,
    /// The claim that `epoch` was promised to.
    pub(crate) claim: u64,
}

/// What precedes the application's state in a checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Whether the log is in the second of the [`SLOTS`].
    pub(crate) second_slot: bool,
    /// The last record that the state reflects.
    pub(crate) index: u64,
    /// The hash of all records through `index`.
    pub(crate) digest: u64,
    /// The first record that the log must have.
    pub(crate) needed: u64,
    pub(crate) lineage: Lineage,
}

impl Checkpoint {
    /// Works in the state's own buffer, since a backlog makes that tens of megabytes long.
    pub(crate) fn encode(&self, mut state: Vec<u8>) -> Bytes {
        let header = postcard::to_stdvec(self).expect("a checkpoint serialises");
        state.splice(..0, header);
        state.into()
    }
}

/// A value, and the bytes after it.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &Bytes) -> Option<(T, Bytes)> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    Some((value, bytes.slice_ref(rest)))
}

impl Vote {
    pub(crate) fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a vote serialises").into()
    }
}

/// An open data directory.
pub(crate) struct Contents {
    pub(crate) vote: Vote,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) log: Log,
    pub(crate) spare: Log,
    /// A file that is damaged, or that contradicts the others.
    pub(crate) damage: Option<PathBuf>,
}

/// What `directory`, which has these `marks`, says of its cluster. It changes nothing.
pub(crate) async fn origin(
    env: &Env,
    directory: &Path,
    marks: &Marks<'_>,
) -> Result<Origin, Error> {
    let names = &marks.names;
    if names.is_empty() {
        return Ok(Origin::Empty);
    }
    // Where there is a format mark this only checks it, and another role's is no stranger's.
    if names.iter().any(|name| name.contains(".format-")) {
        claim_directory(env, directory, ROLE, FORMAT).await?;
    }
    if let Some(cluster) = identity::read(env, directory).await? {
        return Ok(Origin::Marked(cluster));
    }
    let is_data = |name: &String| [VOTE, CHECKPOINT].contains(&&**name) || SLOTS.contains(&&**name);
    Ok(
        match parse::<Vote>(&files::read(env, directory.join(VOTE)).await?) {
            // It has taken part in nothing.
            Some((vote, _)) if vote.standing == Standing::New => Origin::Empty,
            Some((vote, _)) => Origin::Unmarked(Unmarked {
                incarnation: vote.incarnation,
                epoch: vote.epoch,
                claim: vote.claim,
            }),
            None if names.iter().any(is_data) => Origin::Unmarked(Unmarked::default()),
            None => Origin::Empty,
        },
    )
}

/// Creates `directory` if need be, and marks it as a store's.
pub(crate) async fn claim(env: &Env, directory: &Path) -> Result<(), Error> {
    Ok(claim_directory(env, directory, ROLE, FORMAT).await?)
}

/// Opens the [claimed](claim) `directory`, and restores `application` from its checkpoint.
pub(crate) async fn open(
    env: &Env,
    directory: &Path,
    sizes: Sizes,
    application: &mut dyn Application,
) -> Result<Contents, Error> {
    let (vote_path, checkpoint_path) = (directory.join(VOTE), directory.join(CHECKPOINT));
    let vote_file = files::read(env, &vote_path).await?;
    let vote = parse::<Vote>(&vote_file).map(|(vote, _)| vote);
    let saved = parse::<Checkpoint>(&files::read(env, &checkpoint_path).await?);
    let has_checkpoint = saved.is_some();
    let mut checkpoint = Checkpoint::default();
    if let Some((header, state)) = saved {
        let index = header.index;
        let restored = application.restore(&state);
        restored.map_err(|cause| Error::Application { index, cause })?;
        checkpoint = header;
    }

    let mut options = Options::default();
    (options.segment_bytes, options.cache_bytes) = (sizes.segment_bytes, sizes.cache_bytes);
    options.group_bytes = options.group_bytes.min(sizes.batch_bytes);
    let slot = |second: bool| directory.join(SLOTS[usize::from(second)]);
    let mut outline = Outline {
        lineage: checkpoint.lineage.clone(),
        sealed: checkpoint.index,
    };
    let mut spare_outline = Outline::default();
    let note = |index, record: &Record| outline.note(index, record);
    let note_spare = |index, record: &Record| spare_outline.note(index, record);
    let (live, spare) = futures::future::join(
        Journal::open(env, slot(checkpoint.second_slot), options, note),
        Journal::open(env, slot(!checkpoint.second_slot), options, note_spare),
    )
    .await;
    let ((journal, recovery), (spare, _)) = (live?, spare?);
    let mut log = Log { journal, outline };
    let mut spare = Log {
        journal: spare,
        outline: spare_outline,
    };
    // Only the checkpoint says which is the log. The next copy empties the spare before it has
    // anything in its place, so that must be the one that holds less.
    if !has_checkpoint && spare.reach() > log.reach() {
        std::mem::swap(&mut log, &mut spare);
        checkpoint.second_slot = true;
    }

    let blank = Vote {
        incarnation: env.random(),
        standing: Standing::New,
        epoch: 0,
        claim: 0,
    };
    // The vote is a new directory's last file, so whatever it finds missing was lost.
    let unused = vote_file == Stored::Missing && log.last() == 0 && spare.last() == 0;
    let complete = log.journal.first_index() <= checkpoint.needed.max(1)
        && log.last() >= checkpoint.index
        && !recovery.fresh;
    let damage = if let Some(damage) = recovery.damage {
        Some(damage.path)
    } else if unused && checkpoint.index == 0 {
        let empty = checkpoint.encode(application.checkpoint());
        files::write(env, &checkpoint_path, empty).await?;
        files::write(env, &vote_path, blank.encode()).await?;
        None
    } else if !has_checkpoint {
        Some(checkpoint_path)
    } else if !complete {
        Some(slot(checkpoint.second_slot))
    } else {
        // A promise is saved before any record of its epoch.
        let sound = vote.is_some_and(|vote| vote.epoch >= log.outline.lineage.last_epoch());
        (!sound).then_some(vote_path)
    };
    Ok(Contents {
        vote: vote.unwrap_or(blank),
        checkpoint,
        log,
        spare,
        damage,
    })
}

pub(crate) fn parse<T: DeserializeOwned>(file: &Stored) -> Option<(T, Bytes)> {
    match file {
        Stored::Intact(bytes) => decode(bytes),
        Stored::Missing | Stored::Damaged => None,
    }
}

#[cfg(test)]
mod tests {
    use caplab_env::real;

    use super::*;
    use crate::{ApplyError, log::Kind};

    struct Stateless;

    impl Application for Stateless {
        fn apply(&mut self, _: u64, _: &Bytes) -> Result<(), ApplyError> {
            Ok(())
        }

        fn checkpoint(&self) -> Vec<u8> {
            Vec::new()
        }

        fn restore(&mut self, _: &[u8]) -> Result<(), ApplyError> {
            Ok(())
        }
    }

    #[test]
    fn without_its_checkpoint_a_log_in_the_second_slot_is_not_taken_for_the_spare() {
        let root = tempfile::tempdir().unwrap();
        let test = async |env: Env| {
            let open = async || open(&env, root.path(), Sizes::default(), &mut Stateless).await;
            let mut second = open().await.unwrap().spare;
            second.append(Kind::Closing.record(1, "kept".into()));
            second.journal.flush().await.unwrap();
            env.disk()
                .remove(root.path().join(CHECKPOINT))
                .await
                .unwrap();
            let found = open().await.unwrap();
            assert_eq!((found.log.last(), found.spare.last()), (1, 0));
            assert!(found.checkpoint.second_slot && found.damage.is_some());
        };
        real::run(test).unwrap();
    }
}
