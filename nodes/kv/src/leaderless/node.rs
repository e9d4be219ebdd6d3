//! The parts of a node, joined. Events and the time go in; requests, answers, replies and records
//! come out through queues. Nothing here waits or does I/O.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant, Instruments};

use super::{
    Config, Versions, context,
    entropy::AntiEntropy,
    handoff::Handoff,
    key::Key,
    message::{Answer, Request, Topic},
    object::{Clock, Content, Object},
    peers::Peers,
    replica::Replica,
    reports::Report,
    ring::{NodeId, leaf_of, partition_of},
    rounds::Rounds,
    table::Table,
};
use crate::{
    command::{Command, Form, Write},
    front::Caller,
    instruments::{CLOCK_LEAPT, STAND_IN_PEEKED},
    resp::Reply,
};

/// With this many answers waiting for the disk, further requests are refused.
const MAX_HELD: usize = 16 << 10;

/// An answer, and the connection that it goes back on: none for this node's own request.
pub(super) type Envelope = (Option<ConnectionId>, Topic, Answer);

pub(super) struct Node {
    pub(super) peers: Peers,
    pub(super) replica: Replica,
    pub(super) rounds: Rounds,
    pub(super) entropy: AntiEntropy,
    /// The answers that the driver has yet to send.
    pub(super) answers: VecDeque<Envelope>,
    /// Whether the disk is so far behind that no more is taken on.
    pub(super) is_congested: bool,
    config: Rc<Config>,
    instruments: Instruments,
    handoff: Handoff,
    /// Answers that wait for the journal to be durable through an index, in order.
    held: VecDeque<(u64, Envelope)>,
    durable: u64,
    wall_micros: u64,
    /// The incarnation in which each peer last said that it was refilling.
    refills: Vec<Option<u64>>,
}

impl Node {
    /// `table` has its header, and is durable through `durable`.
    pub(super) fn new(
        config: Rc<Config>,
        instruments: &Instruments,
        table: Table,
        durable: u64,
        incarnation: u64,
    ) -> Self {
        let ring = config.ring();
        let mut peers = Peers::new(config.me(), ring.nodes, config.patience);
        let mut replica = Replica::new(table, config.clone(), instruments.clone(), incarnation);
        Self {
            entropy: AntiEntropy::new(ring, instruments.clone(), &mut replica, &mut peers),
            rounds: Rounds::new(config.clone(), instruments.clone(), incarnation),
            handoff: Handoff::new(instruments.clone(), config.batch_bytes, durable),
            peers,
            replica,
            config,
            instruments: instruments.clone(),
            answers: VecDeque::new(),
            is_congested: false,
            held: VecDeque::new(),
            durable,
            wall_micros: 0,
            refills: vec![None; ring.nodes],
        }
    }

    pub(super) fn set_time(&mut self, now: Instant, wall_micros: u64) {
        let leap = Duration::from_micros(wall_micros.saturating_sub(self.wall_micros));
        let has_leapt = self.wall_micros > 0
            && leap.saturating_sub(now - self.peers.now) > self.config.tombstone_grace;
        (self.peers.now, self.wall_micros) = (now, wall_micros);
        self.replica.set_time(now);
        if has_leapt && self.replica.table.has_tombstones() {
            self.instruments.probe(&CLOCK_LEAPT);
        }
    }

    /// The directory has its cluster's final identity.
    pub(super) fn handle_agreement(&mut self) {
        self.entropy.may_finish = true;
        self.entropy.refill(&mut self.replica, &mut self.peers);
    }

    /// Returns whether the driver must drop our connection to that peer, because answers from
    /// before it lost its data may still be on their way.
    pub(super) fn handle_refilling(&mut self, peer: NodeId, incarnation: u64) -> bool {
        let is_news = self.refills[usize::from(peer)].replace(incarnation) != Some(incarnation);
        if is_news {
            self.handle_link(peer, false);
            self.rounds.forget(peer, &mut self.peers);
        }
        is_news
    }

    pub(super) fn handle_link(&mut self, node: NodeId, is_up: bool) {
        self.peers.set_up(node, is_up);
        self.entropy.link_lost(node);
        self.handoff.link_lost(node);
        self.rounds.link_changed(node, &mut self.peers);
        self.entropy.refill(&mut self.replica, &mut self.peers);
    }

    /// Runs once per anti-entropy interval.
    pub(super) fn handle_tick(&mut self) {
        self.entropy.take_turn(&self.replica, &mut self.peers);
        for owner in self.peers.others() {
            self.handoff
                .offer(owner, &self.replica.table, &mut self.peers);
        }
    }

    pub(super) fn handle_request(
        &mut self,
        origin: Option<ConnectionId>,
        topic: Topic,
        request: Request,
    ) {
        (self.instruments).state(|| Report::received(origin, topic, &request));
        let (answer, index) = match self.is_congested || self.held.len() >= MAX_HELD {
            true => (Answer::NotNow, 0),
            false => self.replica.answer(request),
        };
        if index <= self.durable {
            self.answers.push_back((origin, topic, answer));
        } else {
            let position = self.held.partition_point(|(held, _)| *held <= index);
            self.held.insert(position, (index, (origin, topic, answer)));
        }
    }

    pub(super) fn handle_durable(&mut self, durable: u64) {
        self.durable = durable;
        self.handoff.durable = durable;
        while let Some((_, answer)) = self.held.pop_front_if(|(index, _)| *index <= durable) {
            self.answers.push_back(answer);
        }
    }

    pub(super) fn handle_answer(&mut self, node: NodeId, topic: Topic, answer: Answer) {
        (self.instruments).state(|| Report::heard(node, topic, &answer));
        let (peers, replica) = (&mut self.peers, &mut self.replica);
        peers.answered(node);
        match topic {
            Topic::Round(number) => self.rounds.handle_answer(node, number, answer, peers),
            Topic::Handoff(number) => {
                self.handoff
                    .handle_answer((node, number), answer, &mut replica.table, peers);
            }
            Topic::AntiEntropy if self.is_congested => self.entropy.link_lost(node),
            Topic::AntiEntropy => self.entropy.handle_answer(node, answer, replica, peers),
            Topic::ReadRepair => {}
        }
    }

    pub(super) fn handle_command(&mut self, caller: Caller, command: Command) {
        let reply = match command {
            Command::Read(key, form) => {
                return self
                    .rounds
                    .read(caller, Key::new(&key), form, &mut self.peers);
            }
            Command::Write(key, Write::Set(value)) => {
                return self.write(caller, &key, None, Some(value));
            }
            Command::Write(key, Write::Delete) => return self.write(caller, &key, None, None),
            Command::Write(..) | Command::Tally(..) => Reply::invalid(
                "a tally, or a write that depends on the value, needs mode = \"primary\"; use VGET and VSET here",
            ),
            Command::Atomic(_) => Reply::invalid(
                "a transaction, SETNX or a command on several keys needs mode = \"primary\"",
            ),
            Command::Supersede { .. } if self.config.versions != Versions::Vector => {
                Reply::invalid(
                    "VSET needs versions = \"vector\": other versions would also replace writes that the context has not seen; use SET here",
                )
            }
            Command::Supersede {
                key,
                context,
                value,
            } => match context::read(&context) {
                Some(context) => return self.write(caller, &key, Some(context), Some(value)),
                None => Reply::invalid("the context must be the first string that VGET returned"),
            },
            Command::Peek(key) => self.peek(&Key::new(&key)),
            Command::Info => self.info(),
        };
        self.rounds.replies.push((caller, reply));
    }

    fn write(&mut self, caller: Caller, key: &[u8], context: Option<Clock>, value: Option<Bytes>) {
        let written_at = self.wall_micros;
        let content = Content { value, written_at };
        self.rounds
            .write(caller, Key::new(key), context, content, &mut self.peers);
    }

    fn peek(&self, key: &Key) -> Reply {
        let is_owner = self
            .config
            .ring()
            .owns(self.peers.me, partition_of(leaf_of(key)));
        match self.replica.table.get(key) {
            Some(entry) => {
                if !is_owner {
                    self.instruments.probe(&STAND_IN_PEEKED);
                }
                entry.copy.object.to_reply(Form::Versions)
            }
            None if is_owner => Object::default().to_reply(Form::Versions),
            None => Reply::Value(None),
        }
    }

    fn info(&self) -> Reply {
        let [keys, tombstones, hints] = self.replica.table.counts();
        let healthy = self.peers.others().filter(|&it| !self.peers.is_suspect(it));
        let role = match self.replica.serves_reads() {
            true => "peer",
            false => "refilling",
        };
        let text = format!(
            "mode:leaderless\r\nrole:{role}\r\nhealthy_peers:{}\r\nkeys:{}\r\n\
             tombstones:{tombstones}\r\nhints:{hints}\r\nwrites_may_be_missing:{}\r\n",
            healthy.count(),
            keys - tombstones,
            u8::from(self.replica.may_lack_writes),
        );
        Reply::Value(Some(text.into()))
    }
}
