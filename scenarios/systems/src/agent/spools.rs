//! What each spool would have after a power loss, read from its disk.

use std::{
    collections::VecDeque,
    fmt,
    path::{Path, PathBuf},
};

use caplab_agent::{
    Batch, EventId, Reliability,
    reports::{Report, Spooled, Step},
};
use caplab_core::Change;
use caplab_env::DiskView;
use caplab_journal::KeptLog;

/// A logical node.
#[derive(Clone)]
pub(super) struct Node {
    /// From 0, in the order of their first reports.
    pub(super) number: usize,
    host: usize,
    /// Of its spool.
    directory: PathBuf,
    pub(super) is_collector: bool,
    pub(super) follows_a_file: bool,
}

impl Node {
    /// Whether the sender of `batch` may let go of it, once this node has it in memory.
    pub(super) fn is_trusted_with(&self, batch: &Batch) -> bool {
        self.is_collector && batch.reliability() == Reliability::StoreOnFailure
    }
}

/// Such as `agent-2/lines`.
impl fmt::Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let service = ["agent", "collector"][usize::from(self.is_collector)];
        let name = self.directory.file_name().unwrap_or_default().display();
        write!(out, "{service}-{}/{name}", self.host)
    }
}

pub(super) fn first_of(batch: &Batch) -> Option<EventId> {
    batch.events().next().map(|it| it.id)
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
pub(super) struct Spools(Vec<(Node, Spool)>);

impl Spools {
    /// The node in `directory` on the reporting host, and what its `step` has changed in its spool.
    pub(super) fn see(
        &mut self,
        change: &Change<Report>,
        directory: &Path,
        step: &Step,
    ) -> (&Node, News) {
        let (node, spool) = self.find(change.host, directory);
        let mut news = News::default();
        if let Step::Opened | Step::Synced | Step::Stopped = step {
            news = spool.read_on(change.disk(change.host));
        }
        if let Step::Opened | Step::Stopped = step {
            news.kept.extend(spool.kept.iter().map(|it| it.2.clone()));
        }
        (node, news)
    }

    fn find(&mut self, host: usize, directory: &Path) -> &mut (Node, Spool) {
        let is_it =
            |it: &Node| it.host == host && it.directory.as_os_str() == directory.as_os_str();
        let known = self.0.iter().position(|it| is_it(&it.0));
        let number = known.unwrap_or(self.0.len());
        if known.is_none() {
            let node = Node {
                number,
                host,
                directory: directory.to_owned(),
                is_collector: directory.starts_with("/collector"),
                follows_a_file: directory.ends_with("log"),
            };
            let spool = Spool {
                log: KeptLog::new(directory),
                last: 0,
                kept: VecDeque::new(),
            };
            self.0.push((node, spool));
        }
        &mut self.0[number]
    }
}
