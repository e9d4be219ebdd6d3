//! Hinted handoff: a stand-in gives each copy to the owner that it was meant for, then drops it.

use std::{collections::BTreeMap, time::Duration};

use caplab_env::{Bug, Instruments, Step};

use super::{
    key::Key,
    message::{Answer, Request, Topic},
    peers::Peers,
    reports::place,
    ring::NodeId,
    table::{Change, Table},
};
use crate::instruments::HANDED_OFF;

static DROP_NEWER_HINT: Bug = Bug::new(
    "drop-newer-hint",
    "generic",
    "kv-sloppy-chaos",
    "A stand-in drops its copy after a hand-off, though a write has changed it meanwhile.",
)
.caught_by("hints-handed-over");

/// The bugs that can be planted in the leaderless mode. The journal has its own.
pub static BUGS: &[&Bug] = &[&DROP_NEWER_HINT];

pub(super) struct Handoff {
    /// The index through which the journal is durable.
    pub(super) durable: u64,
    instruments: Instruments,
    batch_bytes: usize,
    last_number: u64,
    /// The key and the digest of each copy on its way, by owner and request.
    sent: BTreeMap<(NodeId, u64), (Key, u64)>,
}

impl Handoff {
    pub(super) fn new(instruments: Instruments, batch_bytes: usize, durable: u64) -> Self {
        Self {
            durable,
            instruments,
            batch_bytes,
            last_number: 0,
            sent: BTreeMap::new(),
        }
    }

    /// Sends `owner` a batch of its copies, unless one is on its way.
    pub(super) fn offer(&mut self, owner: NodeId, table: &Table, peers: &mut Peers) {
        let mut in_flight = self.sent.range((owner, 0)..(owner, u64::MAX));
        if peers.is_suspect(owner) || in_flight.next().is_some() {
            return;
        }
        let mut size = 0;
        for key in table.hinted(owner) {
            let entry = table.get(key).expect("a hint belongs to an entry");
            // A power loss could take its stamp back, to be issued again for another write.
            if entry.index > self.durable {
                continue;
            }
            self.last_number += 1;
            self.sent
                .insert((owner, self.last_number), (key.clone(), entry.digest));
            let request = Request::Store {
                key: key.clone(),
                object: entry.copy.object.clone(),
                age: table.age(entry),
                hint: None,
            };
            peers.ask(owner, Topic::Handoff(self.last_number), request);
            size += key.len() + entry.copy.object.size();
            if size >= self.batch_bytes {
                break;
            }
        }
    }

    pub(super) fn link_lost(&mut self, node: NodeId) {
        self.sent.retain(|(owner, _), _| *owner != node);
    }

    pub(super) fn handle_answer(
        &mut self,
        (owner, number): (NodeId, u64),
        answer: Answer,
        table: &mut Table,
        peers: &mut Peers,
    ) {
        let (Some((key, digest)), Answer::Stored) = (self.sent.remove(&(owner, number)), answer)
        else {
            return;
        };
        // A write that came meanwhile has not been handed over.
        let is_handed = |it: u64| it == digest || self.instruments.planted(&DROP_NEWER_HINT);
        if let Some(entry) = table.get(&key).filter(|entry| is_handed(entry.digest)) {
            self.instruments.probe(&HANDED_OFF);
            self.instruments.step(|| {
                let (key, owner) = (key.escape_ascii(), place(owner));
                Step::routine(format!("heard that node {owner} had stored the copy of «\"{key}\"» that it was sent, and stopped standing in"))
            });
            let mut copy = entry.copy.clone();
            copy.hints.retain(|&hint| hint != owner);
            match copy.hints.is_empty() {
                true => table.change(Change::Remove(key)),
                false => table.put(key, copy, Duration::ZERO),
            }
        }
        self.offer(owner, table, peers);
    }
}
