//! One step of a client's command: the same request to each of a key's replicas, and who answered.

use std::time::Duration;

use caplab_env::Instant;

use super::{
    Versions,
    key::Key,
    message::{Request, Topic},
    object::{Clock, Content, Object},
    peers::Peers,
    ring::{NodeId, Ring, leaf_of, partition_of},
};
use crate::{command::Form, front::Caller, resp::Reply};

pub(super) enum Step {
    /// Ask `r` replicas for their copies, to answer the client.
    Read(Form),
    /// The same, to learn what this write has to replace.
    Survey(Content),
    /// Have one replica stamp a version. The number counts how many were asked.
    Mint(Clock, Content, usize),
    /// Put a client's write on `w` replicas.
    Store,
    /// Put what a read found on `w` replicas, so that no later read finds less.
    WriteBack,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Unsent,
    Asked,
    /// Asked, and silent for longer than our patience.
    Late,
    /// It said "not now", and is asked again after a while.
    Refused,
    /// It holds the object with this digest.
    Answered(u64),
}

pub(super) struct Target {
    pub(super) node: NodeId,
    /// The owner whose place it fills: itself, unless it stands in.
    pub(super) seat: NodeId,
    pub(super) state: State,
}

impl Target {
    pub(super) fn hint(&self) -> Option<NodeId> {
        (self.seat != self.node).then_some(self.seat)
    }

    fn is_due(&self, peers: &Peers) -> bool {
        self.state == State::Unsent && peers.is_up(self.node)
    }

    fn has_answered(&self) -> bool {
        matches!(self.state, State::Answered(_))
    }
}

pub(super) struct Round {
    pub(super) key: Key,
    pub(super) step: Step,
    /// The owners, then the stand-ins.
    pub(super) targets: Vec<Target>,
    /// What has been read so far, or what is being stored.
    pub(super) object: Object,
    /// For how long the object has been a tombstone, at least.
    pub(super) age: Duration,
    /// The client, until it has its reply. The round goes on a little, for the other replicas.
    pub(super) caller: Option<Caller>,
    /// The reply to give on success.
    pub(super) reply: Reply,
    pub(super) deadline: Instant,
    ring: Ring,
    partition: usize,
}

impl Round {
    pub(super) fn new(ring: Ring, key: Key, step: Step, caller: Caller, deadline: Instant) -> Self {
        let partition = partition_of(leaf_of(&key));
        let owners = ring.preference(partition).take(ring.n).map(|node| Target {
            node,
            seat: node,
            state: State::Unsent,
        });
        Self {
            key,
            step,
            targets: owners.collect(),
            object: Object::default(),
            age: Duration::ZERO,
            caller: Some(caller),
            reply: Reply::OK,
            deadline,
            ring,
            partition,
        }
    }

    /// Merges a replica's copy into what has been read, and gives that copy's digest.
    pub(super) fn absorb(&mut self, object: Object, age: Duration, versions: Versions) -> u64 {
        let copies = [(self.object.clone(), self.age), (object.clone(), age)];
        let digest = object.digest(&self.key);
        self.object.merge(object, versions);
        let same = (copies.iter()).filter(|(copy, age)| !age.is_zero() && *copy == self.object);
        self.age = same.map(|(_, age)| *age).max().unwrap_or_default();
        digest
    }

    /// How many seats have answered. An owner and its stand-in count once, because handoff will
    /// make one copy of their two.
    pub(super) fn answers(&self) -> usize {
        let seats = self.targets.iter().take(self.ring.n);
        let is_filled = |seat| self.in_seat(seat).any(Target::has_answered);
        seats.filter(|owner| is_filled(owner.seat)).count()
    }

    fn in_seat(&self, seat: NodeId) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(move |it| it.seat == seat)
    }

    /// Gives each seat that has nobody likely to answer the next healthy node on the ring.
    /// Returns whether it found any.
    pub(super) fn add_stand_ins(&mut self, peers: &Peers) -> bool {
        let before = self.targets.len();
        for seat in self.ring.preference(self.partition).take(self.ring.n) {
            let is_promising = |target: &Target| match target.state {
                State::Answered(_) => true,
                State::Unsent | State::Asked => !peers.is_suspect(target.node),
                State::Late | State::Refused => false,
            };
            if self.in_seat(seat).any(is_promising) {
                continue;
            }
            let is_free = |node: &NodeId| {
                !peers.is_suspect(*node) && self.targets.iter().all(|it| it.node != *node)
            };
            let found = self.ring.preference(self.partition).find(is_free);
            let state = State::Unsent;
            self.targets
                .extend(found.map(|node| Target { node, seat, state }));
        }
        self.targets.len() > before
    }

    /// Sends the request to those who have not had it; to mint, to one at a time.
    pub(super) fn dispatch(&mut self, number: u64, peers: &mut Peers) {
        let Step::Mint(.., asked) = &mut self.step else {
            for position in 0..self.targets.len() {
                if self.targets[position].is_due(peers) {
                    self.ask(position, number, peers);
                }
            }
            return;
        };
        if self.targets.iter().any(|it| it.state == State::Asked) {
            return;
        }
        let due = (self.targets.iter().enumerate()).filter(|(_, it)| it.is_due(peers));
        let best = due.min_by_key(|(_, it)| {
            let is_remote = it.node != peers.me;
            (peers.is_suspect(it.node), it.hint().is_some(), is_remote)
        });
        if let Some((position, _)) = best {
            *asked += 1;
            self.ask(position, number, peers);
        }
    }

    fn ask(&mut self, position: usize, number: u64, peers: &mut Peers) {
        let request = self.request(self.targets[position].hint());
        let target = &mut self.targets[position];
        peers.ask(target.node, Topic::Round(number), request);
        target.state = State::Asked;
    }

    fn request(&self, hint: Option<NodeId>) -> Request {
        let key = self.key.clone();
        match &self.step {
            Step::Read(_) | Step::Survey(_) => Request::Read { key },
            Step::Mint(context, content, _) => Request::Mint {
                key,
                context: context.clone(),
                content: content.clone(),
                hint,
            },
            Step::Store | Step::WriteBack => {
                let (object, age) = (self.object.clone(), self.age);
                Request::Store {
                    key,
                    object,
                    age,
                    hint,
                }
            }
        }
    }
}
