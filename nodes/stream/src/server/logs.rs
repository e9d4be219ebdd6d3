//! The files of a broker's logs: opening, creating and deleting them, and doing their work.

use std::{
    collections::BTreeMap,
    path::Path,
    task::{Context, Poll, Waker},
};

use caplab_env::{Env, Reactor};
use caplab_journal::{
    self as journal, Journal, LogFiles, Record,
    files::{self, Stored},
};
use caplab_kafka::batch::Header;
use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

use super::{source::Source, storage::Storage};
use crate::{
    cluster::{Epoch, Key},
    error::Error,
    log::{Ledger, Log, Recovered, START, Sizing, Start, newest},
    replication::{LogChange, Replicas},
    reports::Report,
};

pub(super) struct OpenLog {
    pub(super) folder: String,
    pub(super) log: Log,
    files: LogFiles,
}

impl OpenLog {
    /// `must_exist` if the log was in use before.
    pub(super) async fn open(
        env: &Env,
        storage: &Storage,
        (key, folder): (Key, String),
        sizing: Sizing,
        checked_from: Epoch,
        must_exist: bool,
    ) -> Result<Self, journal::Error> {
        let directory: &Path = &storage.path(&folder);
        let start_path = directory.join(START);
        let start = match files::read(env, &start_path).await? {
            Stored::Missing => Some(Start::default()),
            Stored::Intact(bytes) => postcard::from_bytes(&bytes).ok(),
            Stored::Damaged => None,
        };
        let has_start = start.is_some();
        let mut ledger = Ledger::new(start.unwrap_or_default(), sizing.index_bytes);
        let now_ms = env.wall_clock().as_millis() as i64;
        let visit = |index, record: &Record| {
            if index == ledger.end().index + 1 && Header::parse(&record.body).is_ok() {
                ledger.commit(record.tag);
                ledger.append(&record.body, newest(&record.body, checked_from, now_ms));
            }
        };
        let (journal, recovery) = Journal::open(env, directory, sizing.options, visit).await?;
        let is_whole = has_start && journal.last_index() == ledger.end().index;
        let at_fault = match recovery.damage {
            Some(damage) => Some(damage.path),
            None if must_exist && recovery.fresh => Some(directory.to_owned()),
            None => (!is_whole).then(|| start_path.clone()),
        };
        let (end, is_whole) = (ledger.end().position(), must_exist && at_fault.is_none());
        (env.instruments()).state(|| Report::Opens { key, end, is_whole });
        let (journal, files) = journal.split();
        let recovered = Recovered {
            journal,
            ledger,
            damaged: at_fault,
        };
        let log = Log::new(
            (key, directory),
            recovered,
            sizing,
            checked_from,
            env.instruments().clone(),
        );
        Ok(Self { folder, log, files })
    }

    pub(super) async fn flush(&mut self) -> Result<(), journal::Error> {
        self.files.flush(self.log.journal()).await?;
        self.log.mark_flushed();
        Ok(())
    }
}

/// A log being created, or with `None` one being deleted.
type Change = LocalBoxFuture<'static, Result<Option<(Key, OpenLog)>, Error>>;

struct Held {
    folder: String,
    files: LogFiles,
    waker: Waker,
}

pub(super) struct Logs {
    env: Env,
    pub(super) storage: Storage,
    held: BTreeMap<Key, Held>,
    changes: FuturesUnordered<Change>,
    changes_waker: Waker,
}

impl Logs {
    pub(super) fn new(env: &Env, storage: Storage, reactor: &mut Reactor<Source>) -> Self {
        Self {
            env: env.clone(),
            storage,
            held: BTreeMap::new(),
            changes: FuturesUnordered::new(),
            changes_waker: reactor.waker(Source::LogChanges),
        }
    }

    /// Keeps the files of a log, and gives the rest to `replicas`.
    pub(super) fn hold(
        &mut self,
        key: Key,
        open: OpenLog,
        replicas: &mut Replicas,
        reactor: &mut Reactor<Source>,
    ) {
        let (OpenLog { folder, log, files }, waker) = (open, reactor.waker(Source::Log(key)));
        self.held.insert(
            key,
            Held {
                folder,
                files,
                waker,
            },
        );
        replicas.hold(key, log);
    }

    /// Begins the creations and deletions that `replicas` has asked for.
    pub(super) fn begin_changes(&mut self, replicas: &mut Replicas, reactor: &mut Reactor<Source>) {
        for change in replicas.log_changes.drain(..) {
            let (env, storage) = (self.env.clone(), self.storage.clone());
            let checked_from = replicas.cluster.checked_from();
            self.changes.push(match change {
                LogChange::Create(key, folder, sizing) => Box::pin(async move {
                    env.disk().create_directory(storage.path(&folder)).await?;
                    let open =
                        OpenLog::open(&env, &storage, (key, folder), sizing, checked_from, false)
                            .await?;
                    storage.mark(&open.folder).await?;
                    Ok(Some((key, open)))
                }),
                LogChange::Delete(key, mut log) => {
                    let Held {
                        folder, mut files, ..
                    } = self.held.remove(&key).expect("it was held");
                    reactor.forget(Source::Log(key));
                    Box::pin(async move {
                        // A write that is under way could put a file back.
                        files.flush(log.journal()).await?;
                        storage.delete(&folder).await?;
                        Ok(None)
                    })
                }
            });
            self.changes_waker.wake_by_ref();
        }
    }

    /// The next log whose creation has ended.
    pub(super) fn next_created(&mut self) -> Result<Option<(Key, OpenLog)>, Error> {
        let context = &mut Context::from_waker(&self.changes_waker);
        while let Poll::Ready(Some(outcome)) = self.changes.poll_next_unpin(context) {
            if let created @ Some(_) = outcome? {
                return Ok(created);
            }
        }
        Ok(None)
    }

    /// Does a log's queued work, and gives the next thing that has ended.
    pub(super) fn next_event(
        &mut self,
        key: Key,
        replicas: &mut Replicas,
    ) -> Result<Option<journal::Event>, Error> {
        let (Some(held), Some(replica)) = (self.held.get_mut(&key), replicas.all.get_mut(&key))
        else {
            return Ok(None);
        };
        replica.log.forget_read();
        match held
            .files
            .poll(replica.log.journal(), &mut Context::from_waker(&held.waker))
        {
            Poll::Ready(event) => Ok(Some(event?)),
            Poll::Pending => Ok(None),
        }
    }

    pub(super) async fn flush(&mut self, replicas: &mut Replicas) -> Result<(), Error> {
        for (key, replica) in &mut replicas.all {
            let held = self.held.get_mut(key).expect("each replica has files");
            held.files.flush(replica.log.journal()).await?;
        }
        Ok(())
    }
}
