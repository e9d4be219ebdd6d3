//! Opens a data directory, and finds out what has become of its files.

use std::path::Path;

use caplab_env::Env;
use caplab_journal::{
    Journal, LogFiles, Options, Record, claim_directory,
    files::{self, Stored},
    identity,
};

use super::marks::Marks;
use crate::{
    application::Application,
    config::Sizes,
    error::Error,
    format::{CHECKPOINT, Checkpoint, SLOTS, Standing, VOTE, Vote, parse},
    protocol::{Log, Outline, Recovered},
    registry::{Origin, Unmarked},
};

const ROLE: &str = "store";
const FORMAT: u32 = 1;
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

/// Opens the [claimed](claim) `directory`, and restores `application` from its checkpoint. The
/// journals' files are in the order of the [`SLOTS`].
pub(crate) async fn open(
    env: &Env,
    directory: &Path,
    sizes: Sizes,
    application: &mut dyn Application,
) -> Result<(Recovered, [LogFiles; 2]), Error> {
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
    let ((journal, log_files), (spare, spare_files)) = (journal.split(), spare.split());
    let files = match checkpoint.second_slot {
        false => [log_files, spare_files],
        true => [spare_files, log_files],
    };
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
    let recovered = Recovered {
        vote: vote.unwrap_or(blank),
        checkpoint,
        log,
        spare,
        damage,
    };
    Ok((recovered, files))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use caplab_env::real;

    use super::*;
    use crate::{ApplyError, format::Kind};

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
            let (
                Recovered {
                    spare: mut second, ..
                },
                [_, mut files],
            ) = open().await.unwrap();
            second.append(Kind::Closing.record(1, "kept".into()));
            files.flush(&mut second.journal).await.unwrap();
            env.disk()
                .remove(root.path().join(CHECKPOINT))
                .await
                .unwrap();
            let (found, _) = open().await.unwrap();
            assert_eq!((found.log.last(), found.spare.last()), (1, 0));
            assert!(found.checkpoint.second_slot && found.damage.is_some());
        };
        real::run(test).unwrap();
    }
}
