//! What each spool would have after a power loss, read from its disk.

use std::{collections::VecDeque, ffi::OsString, path::Path};

use caplab_agent::{
    Batch, EventId, Reliability,
    reports::{Report, Spooled, Step},
};
use caplab_core::Change;
use caplab_env::DiskView;
use caplab_journal::KeptLog;
use rustc_hash::FxHashMap;

/// Where a logical node is: its host, and the directory of its spool.
pub(super) type Node = (usize, OsString);

pub(super) fn node(host: usize, directory: &Path) -> Node {
    (host, directory.into())
}

pub(super) fn is_collector(directory: &Path) -> bool {
    (directory.as_os_str().as_encoded_bytes()).starts_with(b"/collector/")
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

/// What has changed in a spool.
#[derive(Default)]
pub(super) struct News {
    pub(super) records: Vec<Spooled>,
    /// The events that a restart would no longer find.
    pub(super) dropped: Vec<Batch>,
    /// When its node starts or stops, those that it would find.
    pub(super) kept: Vec<Batch>,
}

#[derive(Clone)]
struct Spool {
    log: KeptLog,
    last: u64,
    /// The index, the log and the events of each record that is not retired.
    kept: VecDeque<(u64, u64, Batch)>,
}

impl Spool {
    fn read_on(&mut self, disk: &DiskView) -> News {
        let (Self { log, last, kept }, mut news) = (self, News::default());
        log.refresh(disk);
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
        news
    }
}

#[derive(Clone, Default)]
pub(super) struct Spools(FxHashMap<Node, Spool>);

impl Spools {
    pub(super) fn see(&mut self, change: &Change<Report>) -> News {
        let Report::Node(directory, step @ (Step::Opened | Step::Synced | Step::Stopped)) =
            change.now
        else {
            return News::default();
        };
        let spool = (self.0.entry(node(change.host, directory))).or_insert_with(|| Spool {
            log: KeptLog::new(directory),
            last: 0,
            kept: VecDeque::new(),
        });
        let mut news = spool.read_on(change.disk(change.host));
        if !matches!(step, Step::Synced) {
            news.kept.extend(spool.kept.iter().map(|it| it.2.clone()));
        }
        news
    }
}
