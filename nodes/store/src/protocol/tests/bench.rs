//! Three replicas stepped by hand: messages arrive in the order sent, disks finish when the network
//! is quiet, and time passes only when nothing else can happen.

use std::{collections::BTreeMap, mem, time::Duration};

use bytes::Bytes;
use caplab_env::{Address, Instant, Instruments, Role};
use caplab_journal::{self as journal, LogState, identity::ClusterId};

use super::world::{Id, REPLICAS, SESSION_TIMEOUT, World};
use crate::{
    Application, ApplyError, Config, Event, Sizes, Standing, Status,
    format::{Checkpoint, Vote},
    protocol::{Input, Log, Node, Outline, Recovered},
    registry::{Applicant, Card, Cluster, Origin},
};

const CLUSTER: ClusterId = ClusterId(1);

/// The application: each record is a letter, and the state is all of them in order.
#[derive(Default)]
struct Letters(String);

impl Application for Letters {
    fn apply(&mut self, _: u64, record: &Bytes) -> Result<(), ApplyError> {
        self.0.push_str(str::from_utf8(record)?);
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        self.0.clone().into()
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), ApplyError> {
        self.0 = str::from_utf8(checkpoint)?.to_owned();
        Ok(())
    }
}

struct Server {
    node: Node,
    letters: Letters,
    /// The latest promise that is on its disk.
    saved_epoch: u64,
    /// Which journal a restart would take for the log.
    saved_slot: usize,
    confirmed: u64,
}

impl Server {
    /// A member of the cluster with an empty log, and its entry in the registry.
    fn new(id: Id, sizes: Sizes) -> (Self, Applicant) {
        let address = Address::new("host", id);
        let mut config = Config::new(
            "data",
            address.clone(),
            vec![Address::new("coordinator", 1)],
        );
        (config.sizes, config.session_timeout) = (sizes, SESSION_TIMEOUT);
        let (identity, letters) = (id.into(), Letters::default());
        let card = Card {
            identity,
            name: id.to_string(),
            address,
            weight: config.weight,
        };
        let mut own = Applicant::new(&config, letters.kind(), Origin::Marked(CLUSTER));
        (own.member.identity, own.member.incarnation) = (identity, Some(identity));
        let empty = || Log {
            journal: LogState::in_memory(),
            outline: Outline::default(),
        };
        let recovered = Recovered {
            vote: Vote {
                incarnation: identity,
                standing: Standing::Voter,
                epoch: 0,
                claim: 0,
            },
            checkpoint: Checkpoint::default(),
            log: empty(),
            spare: empty(),
            damage: None,
        };
        let instruments = Instruments::default();
        let node = Node::new(
            config,
            (card, own.clone()),
            recovered,
            &letters,
            instruments,
        );
        let server = Self {
            node: node.unwrap(),
            letters,
            saved_epoch: 0,
            saved_slot: 0,
            confirmed: 0,
        };
        (server, own)
    }

    /// Gives the replica an input, lets it act, and writes down what has changed.
    fn step(&mut self, input: Option<Input>, world: &mut World) {
        let (now, before, slot) = (world.now, self.node.status(), self.node.log_slot());
        if let Some(input) = input {
            self.node.handle(input, now, world).unwrap();
        }
        let last = self.node.status().last;
        if last < before.last {
            world.note(&format!("cuts its log after {last}"));
        }
        let start = world.transcript.len();
        while let Some(event) = self.node.next_event(&mut self.letters, now, world).unwrap() {
            world.note(&match event {
                Event::Promoted { epoch } => format!("serves as master of epoch {epoch}"),
                Event::Demoted => format!("stops serving at {:?}", now - Instant::ZERO),
                Event::Committed { index } => {
                    format!("applies through {index}: {:?}", self.letters.0)
                }
                Event::Confirmed { round } => {
                    self.confirmed = round;
                    format!("has round {round} confirmed")
                }
                Event::Read { index, .. } => format!("has read {index}"),
            });
        }
        if self.node.log_slot() != slot {
            world.note(&format!("makes the copy its log: {:?}", self.letters.0));
        }
        match (before.role, self.node.status().role) {
            (before, after) if before == after => {}
            (_, Role::Preparing) => {
                // It has sent its first record in the same step.
                let sent = world.transcript.split_off(start);
                world.note("is elected");
                world.transcript.push_str(&sent);
            }
            (_, Role::Follower) => world.note("is a slave that has caught up"),
            (Role::Follower, _) => world.note("has lost its master"),
            _ => {}
        }
    }

    /// Finishes one piece of work on its disk, if there is any.
    fn work_disk(&mut self, world: &mut World) -> bool {
        let Some(slot) = (0..2).find(|it| self.node.journal_in(*it).has_new_work()) else {
            return false;
        };
        let (epoch, is_log) = (self.node.status().epoch, slot == self.node.log_slot());
        let log = self.node.journal_in(slot);
        let (first, durable) = (log.first_index(), log.durable());
        let event = log.pretend().expect("the log is all in memory");
        if log.durable() > durable.max(first - 1) {
            world.note(&format!("syncs its log through {}", log.durable()));
        }
        let is_save = is_log && matches!(event, journal::Event::Done { .. });
        if is_save && mem::replace(&mut self.saved_epoch, epoch) < epoch {
            world.note(&format!("saves its promise of epoch {epoch}"));
        }
        if is_save && mem::replace(&mut self.saved_slot, slot) != slot {
            world.note("saves the checkpoint, and with it the switch to the copy");
        }
        self.step(Some(Input::Journal(slot, Ok(event))), world);
        let kept = self.node.journal_in(slot).first_index();
        if kept > first {
            world.note(&format!(
                "saves a checkpoint, and drops the records before {kept}"
            ));
        }
        true
    }
}

pub(super) struct Bench {
    servers: BTreeMap<Id, Server>,
    world: World,
}

impl Bench {
    /// Three replicas that have just started.
    pub(super) fn new(sizes: Sizes) -> Self {
        let (mut servers, mut members) = (BTreeMap::new(), Vec::new());
        for id in REPLICAS {
            let (server, own) = Server::new(id, sizes);
            servers.insert(id, server);
            members.push(own.member);
        }
        let mut world = World::default();
        world.registry.cluster = Some(Cluster {
            id: CLUSTER,
            kind: Letters::default().kind().into(),
            replicas: REPLICAS.len(),
            members,
            began_empty: false,
            founders: Vec::new(),
            old_epoch: 0,
            old_claims: Vec::new(),
            trusts_unmarked: false,
        });
        world.notify();
        world.narrate("1.2 is the record of epoch 1 at index 2, and -x a message that is lost");
        Self { servers, world }
    }

    /// Three replicas that have elected 1, and applied its record `a`.
    pub(super) fn running(sizes: Sizes) -> Self {
        let mut bench = Self::new(sizes);
        let start = bench.world.transcript.len();
        bench.wait(0);
        bench.append(1, "a");
        assert_eq!(bench.states(), ["a"; 3]);
        bench.world.transcript.truncate(start);
        bench.narrate("1 is the master, and every log ends at 1.2, which holds a");
        bench
    }

    pub(super) fn narrate(&mut self, text: &str) {
        self.world.narrate(text);
    }

    pub(super) fn transcript(&self) -> &str {
        &self.world.transcript
    }

    /// Writes down heartbeats and their answers too.
    pub(super) fn show_rounds(&mut self, shows_rounds: bool) {
        self.world.shows_rounds = shows_rounds;
    }

    pub(super) fn status(&self, id: Id) -> Status {
        self.servers[&id].node.status()
    }

    /// What each running replica has applied.
    pub(super) fn states(&self) -> Vec<&str> {
        self.servers.values().map(|it| &*it.letters.0).collect()
    }

    /// The replicas that take themselves for the master.
    pub(super) fn masters(&self) -> Vec<Id> {
        let ids = self.servers.keys().copied();
        ids.filter(|it| self.status(*it).role == Role::Leader)
            .collect()
    }

    /// Which of its two journals is the log. A whole copy changes that.
    pub(super) fn log_slot(&self, id: Id) -> usize {
        self.servers[&id].node.log_slot()
    }

    pub(super) fn confirmed(&self, id: Id) -> u64 {
        self.servers[&id].confirmed
    }

    pub(super) fn cut_off(&mut self, id: Id) {
        self.narrate(&format!("{id} is cut off from the other replicas"));
        self.world.cut_off = Some(id);
    }

    pub(super) fn isolate(&mut self, id: Id) {
        self.narrate(&format!(
            "{id} is cut off from the other replicas and the coordinator"
        ));
        self.world.cut_off = Some(id);
        self.world.silent = Some((id, self.world.now + SESSION_TIMEOUT));
    }

    pub(super) fn crash(&mut self, id: Id) {
        self.narrate(&format!("{id} loses power"));
        self.servers.remove(&id);
        self.world.cut_off = Some(id);
        self.world.silent = Some((id, self.world.now + SESSION_TIMEOUT));
    }

    pub(super) fn heal(&mut self) {
        self.narrate("the network heals");
        self.world.heal();
    }

    /// Also waits long enough for the slaves to be told of a commit.
    pub(super) fn append(&mut self, id: Id, letter: &'static str) {
        self.narrate(&format!("{id} is asked to append {letter}"));
        let node = &mut self.servers.get_mut(&id).unwrap().node;
        node.append([letter.into()].into_iter()).expect("it serves");
        self.step(id, None);
        self.wait(100);
    }

    /// Gives the round that the read waits for.
    pub(super) fn confirm(&mut self, id: Id) -> u64 {
        let node = &mut self.servers.get_mut(&id).unwrap().node;
        let round = node.confirm().expect("it serves");
        self.narrate(&format!(
            "a read comes to {id}, and waits for round {round}"
        ));
        self.step(id, None);
        self.wait(0);
        round
    }

    pub(super) fn wait(&mut self, millis: u64) {
        let end = self.world.now + Duration::from_millis(millis);
        for _ in 0..10_000 {
            if let Some((id, input)) = self.world.in_flight.pop_front() {
                self.step(id, Some(input));
            } else if !self.work_disk() && !self.reach_deadline(end) {
                return self.world.now = end;
            }
        }
        panic!("the replicas never come to rest:\n{}", self.transcript());
    }

    fn step(&mut self, id: Id, input: Option<Input>) {
        self.world.current = id;
        if let Some(server) = self.servers.get_mut(&id) {
            server.step(input, &mut self.world);
        }
    }

    fn work_disk(&mut self) -> bool {
        self.servers.iter_mut().any(|(id, server)| {
            self.world.current = *id;
            server.work_disk(&mut self.world)
        })
    }

    /// Goes on to the next deadline, unless that is after `end`.
    fn reach_deadline(&mut self, end: Instant) -> bool {
        let deadlines = self
            .servers
            .iter()
            .map(|(id, it)| (it.node.deadline(), *id));
        let ((deadline, id), expiry) = (deadlines.min().unwrap(), self.world.claim_expiry());
        if deadline.min(expiry) > end {
            return false;
        }
        self.world.now = self.world.now.max(deadline.min(expiry));
        match deadline <= expiry {
            true => self.step(id, Some(Input::Deadline)),
            false => self.world.expire_claim(),
        }
        true
    }
}
