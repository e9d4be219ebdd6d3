//! What each spool would have after a power loss, read from its disk.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
};

use caplab_agent::{
    Batch, EventId, Reliability,
    reports::{Report, Spooled},
};
use caplab_core::Change;
use caplab_journal::KeptLog;

/// Where a logical node is: its host, and the directory of its spool.
pub(super) type Node = (usize, PathBuf);

pub(super) fn is_collector(directory: &Path) -> bool {
    directory.starts_with("/collector")
}

/// Such as `agent-2/lines`.
pub(super) fn name_of(host: usize, directory: &Path) -> String {
    let service = ["agent", "collector"][usize::from(is_collector(directory))];
    let node = directory.file_name().unwrap_or_default().display();
    format!("{service}-{host}/{node}")
}

pub(super) fn first_of(batch: &Batch) -> Option<EventId> {
    batch.events().next().map(|it| it.id)
}

/// Whether its sender may let go of it, once the node in `directory` has it in memory.
pub(super) fn is_trusted_to(directory: &Path, batch: &Batch) -> bool {
    is_collector(directory) && batch.reliability() == Reliability::StoreOnFailure
}

/// An event has one copy, so nothing is promised once a disk has lost what it had synced.
pub(super) fn is_any_disk_harmed(change: &Change<Report>) -> bool {
    (1..=change.topology().hosts()).any(|host| change.disk(host).harms() > 0)
}

/// What has changed in a spool.
#[derive(Default)]
pub(super) struct News {
    pub(super) records: Vec<Spooled>,
    /// The events that a restart would no longer find.
    pub(super) dropped: Vec<Batch>,
}

#[derive(Clone)]
pub(super) struct Spool {
    log: KeptLog,
    last: u64,
    /// The index, the log and the events of each record that is not retired.
    kept: VecDeque<(u64, u64, Batch)>,
}

impl Spool {
    pub(super) fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.kept.iter().map(|it| &it.2)
    }
}

#[derive(Clone, Default)]
pub(super) struct Spools(BTreeMap<Node, Spool>);

impl Spools {
    /// Reads on in the spool in `directory`, on the host of whoever has reported.
    pub(super) fn look(&mut self, change: &Change<Report>, directory: &Path) -> (&Spool, News) {
        let spool = (self.0.entry((change.host, directory.to_owned()))).or_insert_with(|| Spool {
            log: KeptLog::new(directory),
            last: 0,
            kept: VecDeque::new(),
        });
        let (Spool { log, last, kept }, mut news) = (&mut *spool, News::default());
        log.refresh(change.disk(change.host));
        for index in (*last + 1).max(log.first_index())..=log.last_index() {
            let Some(record) = log.get(index).and_then(Spooled::decode) else {
                continue;
            };
            kept.extend(record.batch.clone().map(|it| (index, record.log, it)));
            while let Some(gone) = kept.pop_front_if(|it| record.retires && it.1 < record.log) {
                news.dropped.push(gone.2);
            }
            news.records.push(record);
        }
        *last = log.last_index();
        while let Some(gone) = kept.pop_front_if(|it| it.0 < log.first_index()) {
            news.dropped.push(gone.2);
        }
        (spool, news)
    }
}
