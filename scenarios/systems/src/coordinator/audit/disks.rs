//! What each server would find in its directory after a power loss.

use std::path::Path;

use caplab_coordinator::{
    report::{self, EPOCHS_FILE, Epochs, Event, Message, Report, SNAPSHOT_FILE},
    wire::Zxid,
};
use caplab_core::Change;
use caplab_env::{DiskView, Generation};
use caplab_journal::{
    KeptLog,
    files::{self, Stored},
};

use crate::strikes;

pub(super) const DIRECTORY: &str = "/coordinator";

#[derive(Clone, Copy)]
pub(super) struct Kept {
    pub(super) epochs: Epochs,
    /// The last entry that the snapshot and the log reach without a gap.
    pub(super) last: Zxid,
    pub(super) last_index: u64,
    /// Whether the journal would report damage.
    pub(super) is_damaged: bool,
}

#[derive(Clone)]
pub(super) struct Disks(Vec<Disk>);

#[derive(Clone)]
struct Disk {
    /// The harms that it had suffered when its server last began to read it.
    harms_at_start: u32,
    /// The same, for the last reading whose result can be trusted.
    harms_noticed: u32,
    generation: Option<Generation>,
    epochs: Epochs,
    snapshot: (u64, Zxid),
    log: KeptLog,
}

impl Disks {
    pub(super) fn new(hosts: usize) -> Self {
        let disk = Disk {
            harms_at_start: 0,
            harms_noticed: 0,
            generation: None,
            epochs: Epochs::default(),
            snapshot: (0, 0),
            log: KeptLog::of_tags(DIRECTORY),
        };
        Self(vec![disk; hosts])
    }

    pub(super) fn see(&mut self, change: &Change<'_, Report>) {
        let disk = &mut self.0[change.host - 1];
        match change.now.event {
            Event::Started => disk.harms_at_start = change.disk(change.host).harms(),
            // What it may have lost unawares is back once it has a leader's history.
            Event::Opened { .. } if strikes::may_hide_rot(change) => {}
            Event::Opened { .. } | Event::Established | Event::Sent(_, Message::Synced) => {
                disk.harms_noticed = disk.harms_at_start;
            }
            _ => {}
        }
    }

    /// `None` if a fault has harmed the disk, and its server has had no chance to notice.
    pub(super) fn kept(&mut self, change: &Change<'_, Report>, host: usize) -> Option<Kept> {
        let (disk, view) = (&mut self.0[host - 1], change.disk(host));
        (view.harms() == disk.harms_noticed && !view.is_foreign()).then(|| disk.read(view))
    }

    /// The same for the server that has reported.
    pub(super) fn own(&mut self, change: &Change<'_, Report>) -> Option<Kept> {
        self.kept(change, change.host)
    }
}

impl Disk {
    fn read(&mut self, view: &DiskView) -> Kept {
        let revision = self.log.revision();
        self.log.refresh(view);
        // A new generation always brings a new revision, which is cheaper to ask for.
        let generation = (self.log.revision() != revision).then(|| view.generation(DIRECTORY));
        if generation.is_some_and(|it| self.generation.replace(it) != Some(it)) {
            let content = |name| match files::kept(view, Path::new(DIRECTORY).join(name)) {
                Stored::Intact(content) => Some(content),
                Stored::Missing | Stored::Damaged => None,
            };
            let epochs = content(EPOCHS_FILE).and_then(report::decode_epochs);
            let snapshot = content(SNAPSHOT_FILE).and_then(report::snapshot_end);
            (self.epochs, self.snapshot) = (epochs.unwrap_or_default(), snapshot.unwrap_or((0, 0)));
        }
        let (log, (index, zxid)) = (&self.log, self.snapshot);
        let continues = match log.tag(index) {
            Some(tag) => tag == zxid,
            None => log.first_index() == index + 1,
        };
        let (last_index, last) = match log.tag(log.last_index()).filter(|_| continues) {
            Some(tag) => (log.last_index(), tag),
            None => self.snapshot,
        };
        Kept {
            epochs: self.epochs,
            last,
            last_index,
            is_damaged: log.is_damaged(),
        }
    }
}
