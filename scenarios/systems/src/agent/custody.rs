//! `kept-until-stored`: a write succeeds, and a spool drops its events, only once the next hop
//! answers for them. That is a collector's durable file; or, for an agent's events that are stored
//! on failure, a collector's memory.
//!
//! A node passes on the events that it answers for in order and skips none, and spools them all
//! before it stops.

use std::{collections::VecDeque, path::PathBuf};

use caplab_agent::{
    Batch, EventId, Reliability,
    reports::{Report, Step},
};
use caplab_core::Change;
use caplab_env::{DiskView, Generation};
use rustc_hash::FxHashSet;

use super::{
    archive::parts_of,
    numbers::EventSet,
    spools::{News, Node, first_of},
};

/// The events that the collectors' files would keep through a power loss.
#[derive(Clone, Default)]
struct Archives {
    /// One for each host.
    folders: Vec<Folder>,
    stored: EventSet,
    buffer: Vec<u8>,
}

#[derive(Clone, Default)]
struct Folder {
    path: PathBuf,
    /// When it was last listed.
    generation: Option<Generation>,
    /// The name and the path of the file being read, and the end of its last whole line.
    name: String,
    file: PathBuf,
    end: usize,
}

impl Folder {
    fn read_on(&mut self, disk: &DiskView, buffer: &mut Vec<u8>, stored: &mut EventSet) {
        self.read_file(disk, buffer, stored);
        let generation = disk.generation(&self.path);
        if self.generation.replace(generation) == Some(generation) {
            return;
        }
        for name in disk.list(&self.path) {
            if name > self.name && name.ends_with(".log") {
                (self.file, self.name, self.end) = (self.path.join(&name), name, 0);
                self.read_file(disk, buffer, stored);
            }
        }
    }

    fn read_file(&mut self, disk: &DiskView, buffer: &mut Vec<u8>, stored: &mut EventSet) {
        if self.name.is_empty() || !disk.read_into(&self.file, self.end, buffer) {
            return;
        }
        let lines = buffer.split_inclusive(|it| *it == b'\n');
        for line in lines.filter(|it| it.ends_with(b"\n")) {
            stored.extend(parts_of(line).map(|it| it.0));
            self.end += line.len();
        }
    }
}

impl Archives {
    fn has(&mut self, change: &Change<Report>, id: EventId) -> bool {
        if self.folders.is_empty() {
            let folder = |host| Folder {
                path: format!("/archive-{host}").into(),
                ..Folder::default()
            };
            self.folders
                .extend((1..=change.topology().hosts()).map(folder));
        }
        // Most often it is a collector that has just written it.
        let mut hosts = [change.host].into_iter().chain(1..=self.folders.len());
        while !self.stored.contains(id) {
            let Some(host) = hosts.next() else {
                return false;
            };
            self.folders[host - 1].read_on(change.disk(host), &mut self.buffer, &mut self.stored);
        }
        true
    }
}

#[derive(Clone, Default)]
pub(super) struct Custody {
    archives: Archives,
    /// The events, stored on failure, that a collector has accepted.
    collected: EventSet,
    /// By node, the first event of each batch that it answers for, and has yet to pass on.
    due: Vec<VecDeque<EventId>>,
}

impl Custody {
    pub(super) fn see(
        &mut self,
        change: &Change<Report>,
        node: &Node,
        step: &Step,
        news: &News,
    ) -> Result<(), String> {
        let (batches, deed) = match step {
            Step::Sent(batches) => (&**batches, "takes its write for done"),
            _ => (&news.dropped, "has dropped a spooled log"),
        };
        (self.follow(node, step, news))
            .and_then(|()| self.demand_next_hop(change, node, batches, deed))
            .map_err(|flaw| format!("{node} {flaw}."))
    }

    fn follow(&mut self, node: &Node, step: &Step, news: &News) -> Result<(), String> {
        if self.due.len() <= node.number {
            self.due.resize(node.number + 1, VecDeque::new());
        }
        let due = &mut self.due[node.number];
        // A collector leaves end-to-end events to their agent, which sends them again.
        let own = |batch: &Batch| {
            (!node.is_collector || node.is_trusted_with(batch)).then(|| first_of(batch))?
        };
        match step {
            Step::Opened => *due = news.kept.iter().filter_map(own).collect(),
            Step::Accepted(batch) => {
                due.extend(own(batch));
                if node.is_trusted_with(batch) {
                    self.collected.extend(batch.events().map(|it| it.id));
                }
            }
            Step::Sent(batches) => {
                for sent in batches.iter().filter_map(own) {
                    if due.pop_front_if(|it| *it == sent).is_none() && due.contains(&sent) {
                        return Err(format!("has sent {sent}, and passed over {}", due[0]));
                    }
                }
            }
            Step::Stopped => {
                let kept = FxHashSet::from_iter(news.kept.iter().filter_map(own));
                if let Some(id) = due.iter().find(|it| !kept.contains(it)) {
                    return Err(format!("has stopped, and its spool lacks {id}"));
                }
            }
            Step::Synced | Step::Sending(_) => {}
        }
        Ok(())
    }

    fn demand_next_hop(
        &mut self,
        change: &Change<Report>,
        node: &Node,
        batches: &[Batch],
        deed: &str,
    ) -> Result<(), String> {
        for batch in batches {
            let is_trusted =
                !node.is_collector && batch.reliability() == Reliability::StoreOnFailure;
            // A line with a flaw goes to the dead letters.
            for id in batch
                .events()
                .filter(|it| it.flaw.is_none())
                .map(|it| it.id)
            {
                if is_trusted && !self.collected.contains(id) {
                    return Err(format!("{deed}, but no collector has accepted {id}"));
                } else if !is_trusted && !self.archives.has(change, id) {
                    return Err(format!("{deed}, but no collector's file would keep {id}"));
                }
            }
        }
        Ok(())
    }
}
