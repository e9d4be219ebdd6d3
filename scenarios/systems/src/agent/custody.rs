//! `kept-until-stored`: a write succeeds, and a spool drops its events, only once the next hop
//! answers for them. That is a collector's durable file; or, for an agent's events that are stored
//! on failure, a collector's memory.
//!
//! A node passes on the events that it answers for in order and skips none, and spools them all
//! before it stops.

use std::{
    collections::{BTreeMap, VecDeque},
    path::Path,
};

use caplab_agent::{
    Batch, EventId, Reliability,
    reports::{Report, Step},
};
use caplab_core::Change;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    archive::parts_of,
    spools::{News, Node, first_of, is_collector, is_trusted_to, name_of, node},
};

/// The events that the collectors' files would keep through a power loss.
#[derive(Clone, Default)]
struct Archives {
    /// On each host, the file being read and the end of its last whole line.
    places: BTreeMap<usize, (String, usize)>,
    stored: FxHashSet<EventId>,
}

impl Archives {
    fn has(&mut self, change: &Change<Report>, id: EventId) -> bool {
        // Most often it is a collector that has just written it.
        let mut hosts = [change.host]
            .into_iter()
            .chain(1..=change.topology().hosts());
        while !self.stored.contains(&id) {
            let Some(host) = hosts.next() else {
                return false;
            };
            self.read_on(change, host);
        }
        true
    }

    fn read_on(&mut self, change: &Change<Report>, host: usize) {
        let (disk, folder) = (change.disk(host), format!("/archive-{host}"));
        let place = self.places.entry(host).or_default();
        for name in disk.list(&folder) {
            if name < place.0 || !name.ends_with(".log") {
                continue;
            }
            let start = if name == place.0 { place.1 } else { 0 };
            let text = (disk.read_from(Path::new(&folder).join(&name), start)).unwrap_or_default();
            *place = (name, start);
            let lines = text.split_inclusive(|it| *it == b'\n');
            for line in lines.filter(|it| it.ends_with(b"\n")) {
                self.stored.extend(parts_of(line).map(|it| it.0));
                place.1 += line.len();
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Custody {
    archives: Archives,
    /// The events, stored on failure, that a collector has accepted.
    collected: FxHashSet<EventId>,
    /// The first event of each batch that a node answers for, and has yet to pass on.
    due: FxHashMap<Node, VecDeque<EventId>>,
}

impl Custody {
    pub(super) fn see(&mut self, change: &Change<Report>, news: &News) -> Result<(), String> {
        let Report::Node(directory, step) = change.now else {
            return Ok(());
        };
        let (batches, deed) = match step {
            Step::Sent(batches) => (batches, "takes its write for done"),
            _ => (&news.dropped, "has dropped a spooled log"),
        };
        (self.follow(change.host, directory, step, news))
            .and_then(|()| self.demand_next_hop(change, directory, batches, deed))
            .map_err(|flaw| format!("{} {flaw}.", name_of(change.host, directory)))
    }

    fn follow(
        &mut self,
        host: usize,
        directory: &Path,
        step: &Step,
        news: &News,
    ) -> Result<(), String> {
        let due = self.due.entry(node(host, directory)).or_default();
        // A collector leaves end-to-end events to their agent, which sends them again.
        let own = |batch: &Batch| {
            first_of(batch).filter(|_| !is_collector(directory) || is_trusted_to(directory, batch))
        };
        match step {
            Step::Opened => *due = news.kept.iter().filter_map(own).collect(),
            Step::Accepted(batch) => {
                due.extend(own(batch));
                if is_trusted_to(directory, batch) {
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
        directory: &Path,
        batches: &[Batch],
        deed: &str,
    ) -> Result<(), String> {
        for batch in batches {
            let is_trusted =
                !is_collector(directory) && batch.reliability() == Reliability::StoreOnFailure;
            // A line with a flaw goes to the dead letters.
            for id in batch
                .events()
                .filter(|it| it.flaw.is_none())
                .map(|it| it.id)
            {
                if is_trusted && !self.collected.contains(&id) {
                    return Err(format!("{deed}, but no collector has accepted {id}"));
                } else if !is_trusted && !self.archives.has(change, id) {
                    return Err(format!("{deed}, but no collector's file would keep {id}"));
                }
            }
        }
        Ok(())
    }
}
