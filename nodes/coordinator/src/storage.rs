//! The data directory: the `epochs` file, the `snapshot` file, and a journal of what follows it.
//!
//! A server [surveys](survey) it without a change, and [opens](open) it once it knows that the
//! directory is its ensemble's. One that finds any file damaged starts as if it had nothing, and
//! without its vote. It leaves the snapshot and the log as they are until a leader has sent their
//! replacement.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use bytes::Bytes;
use caplab_env::Env;
use caplab_journal::{
    Journal, Options, Record, claim_directory,
    files::{self, Stored},
    identity::{self, ClusterId},
};

use crate::{
    Config, Error,
    identity::{Ancestry, Lineage},
    instruments::probes,
    report::{Event, tell},
    zab::{Epochs, Log, Memory, Origin, Replica, Snapshot},
};

const FORMAT: u32 = 1;
pub(crate) const EPOCHS: &str = "epochs";
pub(crate) const SNAPSHOT: &str = "snapshot";
const MANIFEST: &str = "manifest";

pub(crate) fn encode_epochs(epochs: Epochs) -> Bytes {
    postcard::to_stdvec(&epochs)
        .expect("epochs serialise")
        .into()
}

/// A file from before identities ends where the naming would begin, and a zero there means none.
pub(crate) fn decode_epochs(bytes: Bytes) -> Option<Epochs> {
    postcard::from_bytes(&[&bytes[..], &[0]].concat()).ok()
}

/// What a directory says of whose it is.
pub(crate) struct Survey {
    pub(crate) mark: Option<ClusterId>,
    pub(crate) epochs: Epochs,
    pub(crate) ancestry: Ancestry,
}

/// Creates the directory if it is missing, and changes nothing in one that has been used.
pub(crate) async fn survey(env: &Env, config: &Config) -> Result<Survey, Error> {
    let directory = &config.data_directory;
    claim_directory(env, directory, "coordinator", FORMAT).await?;
    let mut reader = Reader::new(env, directory);
    let (mark, epochs) = reader.epochs().await?;
    let mut epochs = epochs.unwrap_or_default();
    let mut ancestry = Ancestry::default();
    if epochs.naming.is_none() && epochs.memory == Memory::Intact && !config.is_standalone() {
        let mut history = reader.snapshot().await?;
        let visit = |index, record: &Record| history.extend(index, record);
        let recovery = caplab_journal::inspect(env, directory, visit).await?;
        if reader.damaged.is_some() || recovery.damage.is_some() || history.has_gap {
            // With parts missing, its history might be taken for another ensemble's.
            epochs.memory = Memory::Lost;
        } else {
            ancestry = Ancestry::trace(history.snapshot, &history.log);
        }
    }
    Ok(Survey {
        mark,
        epochs,
        ancestry,
    })
}

/// Reads the directory for use. Unless it is `trusted`, the server starts as after damage.
pub(crate) async fn open(
    env: &Env,
    config: &Rc<Config>,
    lineage: Lineage,
    trusted: bool,
) -> Result<(Journal, Replica), Error> {
    let directory = &config.data_directory;
    let mut reader = Reader::new(env, directory);
    let (mut mark, stored) = reader.epochs().await?;
    let mut epochs = stored.unwrap_or_default();
    let mut history = reader.snapshot().await?;
    if stored.is_some() {
        reader.expect_journal().await?;
    } else if mark.is_some() || history.snapshot.index > 0 {
        reader.damaged.get_or_insert(directory.join(EPOCHS));
    }
    // Opening the journal can hide the signs of these from the next start.
    if let Some(path) = &reader.damaged {
        give_up_vote(env, config, &mut epochs, path).await?;
    }

    let mut options = Options::default();
    (options.segment_bytes, options.cache_bytes) = (config.segment_bytes, 0);
    let visit = |index, record: &Record| history.extend(index, record);
    let (mut journal, recovery) = Journal::open(env, directory, options, visit).await?;
    let History {
        mut snapshot,
        mut log,
        continues,
        ..
    } = history;
    let base = snapshot.index;
    // The last run stopped between saving a leader's snapshot and dropping its own log.
    let is_superseded = !continues || log.last_index() != journal.last_index();
    let misfit = match stored {
        _ if journal.first_index() > base + 1 => Some(SNAPSHOT),
        None if journal.last_index() > 0 => Some(EPOCHS),
        // It has no leader, so the snapshot is not of this log.
        _ if is_superseded && config.is_standalone() => Some(SNAPSHOT),
        _ => None,
    };
    let damaged = recovery.damage.map(|damage| damage.path);
    if let Some(path) = damaged.or(misfit.map(|name| directory.join(name)))
        && reader.damaged.is_none()
    {
        give_up_vote(env, config, &mut epochs, &path).await?;
    } else if !trusted {
        tracing::warn!(
            "nothing shows that the data is this ensemble's: not voting until a leader replaces it"
        );
        forget(env, config, &mut epochs).await?;
    }

    match epochs.memory {
        Memory::Lost if config.is_standalone() => {
            return Err(Error::Damaged {
                path: directory.clone(),
            });
        }
        Memory::Lost => (snapshot, log) = (Snapshot::empty(), Log::after(0, 0)),
        Memory::Blank if !config.is_standalone() => {
            tracing::info!(
                "the data directory is empty: waiting for a leader, or for every server of a new ensemble"
            );
        }
        _ if is_superseded => {
            env.instruments().probe(&probes::LOG_SUPERSEDED);
            log = Log::after(base, snapshot.database.zxid());
            journal.reset(base);
        }
        _ => {}
    }
    journal.flush().await?;
    // Back in its ensemble, the epochs that it had alone would win over what the others committed.
    let was_alone = epochs.naming.is_some_and(|it| it.standalone);
    if let Some(left) = mark.take_if(|_| config.is_standalone() && !was_alone) {
        tracing::warn!("running standalone: the data directory leaves cluster {left} for good");
        identity::remove(env, directory, left).await?;
    }
    let origin = Origin {
        cluster: mark,
        spare: ClusterId::random(env),
        lineage,
    };
    tell(env, || Event::Opened {
        epochs,
        snapshot: snapshot.database.zxid(),
        last: log.last_zxid(),
    });
    let instruments = env.instruments().clone();
    let replica = Replica::new(config.clone(), instruments, origin, epochs, snapshot, log);
    Ok((journal, replica))
}

/// Acts on damage to the file at `path`. A standalone server has nobody to restore it, and stops.
async fn give_up_vote(
    env: &Env,
    config: &Config,
    epochs: &mut Epochs,
    path: &Path,
) -> Result<(), Error> {
    if config.is_standalone() {
        return Err(Error::Damaged { path: path.into() });
    }
    env.instruments().probe(&probes::DAMAGE);
    tracing::warn!(
        "{} is damaged or missing: not voting until a leader restores it",
        path.display()
    );
    forget(env, config, epochs).await
}

async fn forget(env: &Env, config: &Config, epochs: &mut Epochs) -> Result<(), Error> {
    epochs.memory = Memory::Lost;
    let path = config.data_directory.join(EPOCHS);
    Ok(files::write(env, path, encode_epochs(*epochs)).await?)
}

/// A snapshot, and the records of the journal that follow it.
struct History {
    snapshot: Snapshot,
    log: Log,
    /// Whether the journal agrees with the snapshot on that one's last entry.
    continues: bool,
    /// Whether records lie between the two.
    has_gap: bool,
}

impl History {
    fn extend(&mut self, index: u64, record: &Record) {
        let log = &mut self.log;
        if index == log.base() {
            self.continues = record.tag == log.last_zxid();
        } else if index > log.base() && self.continues && record.tag > log.last_zxid() {
            self.has_gap |= index > log.last_index() + 1;
            log.push(record.tag, record.body.clone());
        }
    }
}

/// Reads the small files, and remembers the last one that was unsound.
struct Reader<'a> {
    env: &'a Env,
    directory: &'a Path,
    damaged: Option<PathBuf>,
}

impl<'a> Reader<'a> {
    fn new(env: &'a Env, directory: &'a Path) -> Self {
        Self {
            env,
            directory,
            damaged: None,
        }
    }

    /// The epochs, after the directory's mark.
    async fn epochs(&mut self) -> Result<(Option<ClusterId>, Option<Epochs>), Error> {
        let mark = identity::read(self.env, self.directory).await?;
        Ok((mark, self.load(EPOCHS, decode_epochs).await?))
    }

    async fn snapshot(&mut self) -> Result<History, Error> {
        let snapshot = self.load(SNAPSHOT, |it| Snapshot::decode(it).ok()).await?;
        let snapshot = snapshot.unwrap_or_else(Snapshot::empty);
        Ok(History {
            log: Log::after(snapshot.index, snapshot.database.zxid()),
            snapshot,
            continues: true,
            has_gap: false,
        })
    }

    /// Notes it as damage if the whole journal is gone.
    async fn expect_journal(&mut self) -> Result<(), Error> {
        let manifest = self.directory.join(MANIFEST);
        if files::read(self.env, &manifest).await? == Stored::Missing {
            let recovery = caplab_journal::inspect(self.env, self.directory, |_, _| {}).await?;
            if recovery.fresh {
                self.damaged = Some(manifest);
            }
        }
        Ok(())
    }

    /// A file's content, if it is there and sound.
    async fn load<T>(
        &mut self,
        name: &str,
        decode: impl FnOnce(Bytes) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let path = self.directory.join(name);
        let content = match files::read(self.env, &path).await? {
            Stored::Missing => return Ok(None),
            Stored::Damaged => None,
            Stored::Intact(bytes) => decode(bytes),
        };
        if content.is_none() {
            self.damaged = Some(path);
        }
        Ok(content)
    }
}
