//! Plays a broker's driver: its disk, and the connections of its clients.

use std::{collections::BTreeMap, mem, path::Path, rc::Rc};

use bytes::{Bytes, BytesMut};
use caplab_env::{ConnectionId, Instant, Instruments};
use caplab_journal::LogState;
use caplab_kafka::wire::{self, WireError};

use super::world::{Input, World};
use crate::{
    Config,
    api::{self, Pending, Responder},
    cluster::{Epoch, Key},
    log::{Ledger, Log, Recovered, Start},
    node::Node,
    replication::{LogChange, Replicas, RoleState},
};

/// Takes the answer to a request.
pub(super) type Client = Box<dyn FnOnce(Bytes, &mut World)>;

#[derive(Default)]
struct Outbox(BytesMut);

impl Responder for Outbox {
    fn respond(
        &mut self,
        _: &dyn std::any::Any,
        encode: &dyn Fn(&mut BytesMut) -> Result<(), WireError>,
    ) {
        encode(&mut self.0).unwrap();
    }

    fn turn_away(&mut self, why: String) {
        panic!("a client was turned away: {why}");
    }
}

pub(super) fn unframe(mut bytes: BytesMut) -> Bytes {
    wire::take_frame(&mut bytes, usize::MAX).unwrap().unwrap()
}

/// What was last written down of a replica.
#[derive(Default)]
struct Told {
    role: String,
    end: u64,
    watermark: u64,
}

pub(super) struct Broker {
    pub(super) node: Node,
    pub(super) is_disk_stalled: bool,
    /// Each has a connection of its own.
    requests: BTreeMap<ConnectionId, (Pending, Client)>,
    told: BTreeMap<Key, Told>,
    told_groups: BTreeMap<String, String>,
}

impl Broker {
    pub(super) fn new(config: Config, epoch: Epoch) -> Self {
        let replicas = Replicas::new(Rc::new(config), epoch, Instruments::default());
        Self {
            node: Node::new(replicas, 0, Box::new(|| 0)),
            is_disk_stalled: false,
            requests: BTreeMap::new(),
            told: BTreeMap::new(),
            told_groups: BTreeMap::new(),
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        let requests = self.requests.values();
        requests.fold(self.node.deadline(), |first, it| first.min(it.0.deadline))
    }

    pub(super) fn tick(&mut self, world: &mut World) {
        self.node.tick(world);
        let now = self.node.now();
        let overdue = self.requests.iter().filter(|it| it.1.0.deadline <= now);
        self.node.replicas.woken.extend(overdue.map(|it| *it.0));
    }

    pub(super) fn take(&mut self, input: Input, world: &mut World) {
        let replicas = &mut self.node.replicas;
        match input {
            Input::Fetch(link, fetch) => replicas.take_fetch(link, fetch, world),
            Input::Answer(answer) => replicas.take_answer(answer),
            Input::Closed(link) => replicas.lose_link(link),
            Input::View(view) => {
                self.node.see(view, world).unwrap();
                self.create_logs(world);
            }
        }
    }

    pub(super) fn take_request(&mut self, frame: Bytes, client: Client, world: &mut World) {
        let connection = world.new_connection();
        let pending = api::handle(&mut self.node, (connection, 0), "host", frame).unwrap();
        self.requests.insert(connection, (pending, client));
        self.node.replicas.woken.push_back(connection);
    }

    fn create_logs(&mut self, world: &mut World) {
        for change in mem::take(&mut self.node.replicas.log_changes) {
            let LogChange::Create(key, folder, sizing) = change else {
                panic!("no story deletes a topic");
            };
            let empty = Recovered {
                journal: LogState::in_memory(),
                ledger: Ledger::new(Start::default(), sizing.index_bytes),
                damaged: None,
            };
            let place = (key, Path::new(&folder));
            let log = Log::new(place, empty, sizing, 0, Instruments::default());
            self.node.replicas.hold(key, log);
            self.node.place(world);
        }
    }

    /// Finishes the work of one log on the agenda, if there is any.
    pub(super) fn work_disk(&mut self, world: &mut World) -> bool {
        let replicas = &mut self.node.replicas;
        if self.is_disk_stalled {
            return false;
        }
        let Some(key) = replicas.agenda.borrow_mut().pop() else {
            return false;
        };
        let before = replicas.all[&key].log.stored();
        while let Some(event) = replicas.all.get_mut(&key).unwrap().log.journal().pretend() {
            replicas.take_disk_event(key, event);
        }
        let stored = replicas.all[&key].log.stored();
        if stored > before {
            world.note(&format!("syncs its log through {stored}"));
        }
        true
    }

    /// Lets the node act. A request is looked at only when it is woken, so a missed wake-up shows.
    pub(super) fn settle(&mut self, world: &mut World) {
        loop {
            self.tell_replicas(world);
            self.tell_groups(world);
            self.node.advance(world);
            self.tell_replicas(world);
            if mem::take(&mut self.node.wakes_all) {
                self.node.replicas.woken.extend(self.requests.keys());
            }
            let Some(connection) = self.node.replicas.woken.pop_front() else {
                return;
            };
            if let Some((pending, _)) = self.requests.get_mut(&connection) {
                let (mut outbox, is_overdue) =
                    (Outbox::default(), self.node.now() >= pending.deadline);
                if (pending.attempt)(&mut self.node, &mut outbox, is_overdue) {
                    let (_, client) = self.requests.remove(&connection).unwrap();
                    client(unframe(outbox.0), world);
                }
            }
        }
    }

    fn tell_replicas(&mut self, world: &mut World) {
        for (key, replica) in &self.node.replicas.all {
            let (told, ledger) = (self.told.entry(*key).or_default(), replica.log.ledger());
            let role = match (&replica.role, replica.state.leader) {
                (RoleState::Leader(_), _) => format!("leads in epoch {}", replica.state.epoch),
                (RoleState::Follower(_), Some(leader)) => format!("follows {leader}"),
                _ => "has no leader".to_owned(),
            };
            let (end, watermark) = (ledger.end().index, ledger.committed().index);
            if role != told.role {
                world.note(&role);
            }
            if end < told.end {
                world.note(&format!("cuts its log after {end}"));
            }
            if watermark > told.watermark && replica.leads() {
                world.note(&format!("raises the watermark to {watermark}"));
            }
            *told = Told {
                role,
                end,
                watermark,
            };
        }
    }

    fn tell_groups(&mut self, world: &mut World) {
        for (name, group) in self.node.groups.all().into_iter().flatten() {
            let (state, current) = (group.membership.state(), &group.membership.current);
            let members: Vec<_> = current.members.keys().map(|it| client_of(it)).collect();
            let (number, members) = (current.number, members.join(", "));
            let text = format!("the group is {state}: generation {number}, members [{members}]");
            if self.told_groups.insert(name.clone(), text.clone()).as_ref() != Some(&text) {
                world.note(&text);
            }
        }
    }
}

/// A member's id begins with the name of its client.
pub(super) fn client_of(member: &str) -> &str {
    member.split_once('-').unwrap().0
}
