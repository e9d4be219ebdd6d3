//! A node as its clients see it: it coordinates each command through rounds with the replicas.
//!
//! | Command | Rounds |
//! |---|---|
//! | Read | read; with blocking repair, write back unless `w` replicas already hold the result |
//! | Write, wall clock | store |
//! | Write, logical | survey, store under a counter greater than any seen |
//! | Write, vector | survey unless the client gave a context, mint, store |
//!
//! Strict quorums with `r + w > n`, logical versions and blocking repair are the algorithm of
//! Attiya, Bar-Noy and Dolev, with many writers.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use caplab_env::{Instant, Instruments};

use super::{
    Config, ReadRepair, Versions,
    key::Key,
    message::{Answer, Request, Topic},
    object::{Clock, Content, Object, Stamp},
    peers::Peers,
    reports::{Report, Ticket},
    ring::NodeId,
    round::{Round, State, Step},
};
use crate::{
    command::Form,
    front::Caller,
    instruments::{READ_REPAIR, STAND_IN, WRITE_BACK},
    resp::Reply,
};

pub(super) struct Rounds {
    /// The replies that the driver has yet to send.
    pub(super) replies: Vec<(Caller, Reply)>,
    config: Rc<Config>,
    instruments: Instruments,
    open: BTreeMap<u64, Box<Round>>,
    /// When to look at each round again, in order.
    reviews: VecDeque<(Instant, u64)>,
    last_number: u64,
    /// Counts on from a random start, to tell apart writes with the same counter.
    last_actor: u64,
    /// The greatest counter that any round has read, or that a replica has forgotten.
    lamport: u64,
}

impl Rounds {
    pub(super) fn new(config: Rc<Config>, instruments: Instruments, random: u64) -> Self {
        Self {
            replies: Vec::new(),
            config,
            instruments,
            open: BTreeMap::new(),
            reviews: VecDeque::new(),
            last_number: 0,
            last_actor: random,
            lamport: 0,
        }
    }

    pub(super) fn read(&mut self, caller: Caller, key: Key, form: Form, peers: &mut Peers) {
        let round = self.round(caller, key, Step::Read(form), peers);
        self.begin(round, peers);
    }

    pub(super) fn write(
        &mut self,
        caller: Caller,
        key: Key,
        context: Option<Clock>,
        content: Content,
        peers: &mut Peers,
    ) {
        let mut round = self.round(caller, key, Step::Store, peers);
        match (self.config.versions, context) {
            // A delete reads first in any case, to say whether there was a value.
            (Versions::WallClock, _) if content.value.is_some() => self.stamp(&mut round, content),
            (Versions::Vector, Some(context)) => round.step = Step::Mint(context, content, 0),
            _ => round.step = Step::Survey(content),
        }
        self.begin(round, peers);
    }

    fn round(&self, caller: Caller, key: Key, step: Step, peers: &Peers) -> Box<Round> {
        let deadline = peers.now + self.config.timeout;
        Box::new(Round::new(self.config.ring(), key, step, caller, deadline))
    }

    /// Makes `content` the next version after what the round has read.
    fn stamp(&mut self, round: &mut Round, content: Content) {
        let counter = match self.config.versions {
            Versions::Vector => {
                round.step = Step::Mint(round.object.clock.clone(), content, 0);
                return;
            }
            Versions::WallClock => content.written_at,
            Versions::Logical => {
                self.lamport = self.lamport.saturating_add(1);
                self.lamport
            }
        };
        self.last_actor = self.last_actor.wrapping_add(1);
        let actor = self.last_actor;
        round.object = Object::single(Stamp { counter, actor }, content);
        (round.step, round.age) = (Step::Store, Duration::ZERO);
    }

    /// Each round has its own number, so a late answer to one never counts for the next.
    fn begin(&mut self, round: Box<Round>, peers: &mut Peers) {
        self.last_number += 1;
        if let Some(caller) = round.caller {
            (self.instruments).state(|| Report::Began(Ticket(caller), self.last_number));
        }
        let review = peers.now + self.config.patience;
        self.reviews.push_back((review, self.last_number));
        self.advance(self.last_number, round, peers);
    }

    fn needed(&self, round: &Round) -> usize {
        match round.step {
            Step::Read(_) | Step::Survey(_) => self.config.r,
            Step::Mint(..) => 1,
            Step::Store | Step::WriteBack => self.config.w,
        }
    }

    /// Does what the round's answers now allow, and keeps it if more is to come.
    fn advance(&mut self, number: u64, mut round: Box<Round>, peers: &mut Peers) {
        if round.caller.is_some() && round.answers() >= self.needed(&round) {
            if self.conclude(&mut round) {
                return self.begin(round, peers);
            }
            let reply = std::mem::replace(&mut round.reply, Reply::OK);
            self.replies.extend(round.caller.take().zip(Some(reply)));
        }
        if round.caller.is_none() && matches!(round.step, Step::Read(_)) {
            if self.config.read_repair == ReadRepair::Off {
                return;
            }
            self.repair(&mut round, peers);
        } else {
            if self.config.sloppy && round.add_stand_ins(peers) {
                self.instruments.probe(&STAND_IN);
            }
            round.dispatch(number, peers);
        }
        if round.caller.is_some() || round.targets.iter().any(|it| it.state == State::Asked) {
            self.open.insert(number, round);
        }
    }

    /// Acts on a quorum. Returns whether the round has become another that must run first.
    fn conclude(&mut self, round: &mut Round) -> bool {
        let mut holds = None;
        match &round.step {
            Step::Store | Step::WriteBack => return false,
            Step::Read(form) => {
                let digest = round.object.digest(&round.key);
                holds = Some(State::Answered(digest));
                round.reply = round.object.to_reply(*form);
                let holders = round.targets.iter().filter(|it| Some(it.state) == holds);
                let is_blocking = self.config.read_repair == ReadRepair::Blocking;
                if !is_blocking || digest == 0 || holders.count() >= self.config.w {
                    return false;
                }
                self.instruments.probe(&WRITE_BACK);
                round.step = Step::WriteBack;
            }
            Step::Survey(content) => {
                let content = content.clone();
                if content.value.is_none() {
                    round.reply = round.object.to_reply(Form::Exists);
                }
                self.stamp(round, content);
            }
            Step::Mint(..) => {
                holds = Some(State::Answered(round.object.digest(&round.key)));
                round.step = Step::Store;
            }
        }
        for target in round
            .targets
            .iter_mut()
            .filter(|it| Some(it.state) != holds)
        {
            target.state = State::Unsent;
        }
        true
    }

    /// Sends what a read found to the owners that answered with less.
    fn repair(&self, round: &mut Round, peers: &mut Peers) {
        let digest = round.object.digest(&round.key);
        for target in round.targets.iter_mut().filter(|it| it.hint().is_none()) {
            if matches!(target.state, State::Answered(held) if held != digest) {
                self.instruments.probe(&READ_REPAIR);
                target.state = State::Answered(digest);
                let request = Request::Store {
                    key: round.key.clone(),
                    object: round.object.clone(),
                    age: round.age,
                    hint: None,
                };
                peers.ask(target.node, Topic::ReadRepair, request);
            }
        }
    }

    pub(super) fn handle_answer(
        &mut self,
        node: NodeId,
        number: u64,
        answer: Answer,
        peers: &mut Peers,
    ) {
        let Some(mut round) = self.open.remove(&number) else {
            return;
        };
        let state = match (answer, &round.step) {
            (Answer::Stored, Step::Store | Step::WriteBack) => State::Answered(0),
            (
                Answer::Object { object, age, floor },
                Step::Read(_) | Step::Survey(_) | Step::Mint(..),
            ) => {
                self.lamport = self.lamport.max(object.counter()).max(floor);
                // What a survey read must not travel as if the minting replica held it.
                if matches!(round.step, Step::Mint(..)) {
                    round.object = Object::default();
                }
                State::Answered(round.absorb(object, age, self.config.versions))
            }
            (Answer::Crowded, Step::Mint(.., 1)) => {
                let cause = "the key has too many siblings; VGET it, and VSET their merge";
                let refusal = round.caller.zip(Some(Reply::invalid(cause)));
                return self.replies.extend(refusal);
            }
            _ => State::Refused,
        };
        for target in round.targets.iter_mut().filter(|it| it.node == node) {
            target.state = state;
        }
        self.advance(number, round, peers);
    }

    /// Asks `node` again, now or once it is connected, for all that it had yet to answer.
    pub(super) fn link_changed(&mut self, node: NodeId, peers: &mut Peers) {
        self.ask_again(node, peers, |state| !matches!(state, State::Answered(_)));
    }

    /// Stops counting on `node`, which has lost its data. Its acknowledgement from before could
    /// otherwise complete a write that is then on fewer than `w` replicas, and that its refill
    /// has already missed.
    pub(super) fn forget(&mut self, node: NodeId, peers: &mut Peers) {
        self.ask_again(node, peers, |_| true);
    }

    fn ask_again(&mut self, node: NodeId, peers: &mut Peers, is_void: fn(State) -> bool) {
        for (number, mut round) in std::mem::take(&mut self.open) {
            for target in &mut round.targets {
                if target.node == node && is_void(target.state) {
                    target.state = State::Unsent;
                }
            }
            self.advance(number, round, peers);
        }
    }

    /// When [`review`](Self::review) has work next.
    pub(super) fn deadline(&mut self) -> Instant {
        let is_over = |(_, number): &mut (Instant, u64)| !self.open.contains_key(number);
        while self.reviews.pop_front_if(is_over).is_some() {}
        self.reviews.front().map_or(Instant::NEVER, |it| it.0)
    }

    /// Looks past the replicas that are late, and gives up on rounds that are.
    pub(super) fn review(&mut self, peers: &mut Peers) {
        let now = peers.now;
        while let Some((_, number)) = self.reviews.pop_front_if(|(due, _)| *due <= now) {
            let Some(mut round) = self.open.remove(&number) else {
                continue;
            };
            if round.deadline <= now {
                let (answers, needed) = (round.answers(), self.needed(&round));
                let cause = format!("{answers} of the {needed} replicas needed answered in time");
                let reply = match round.step {
                    Step::Store | Step::Mint(.., 1..) => Reply::unknown(cause),
                    _ => Reply::try_again(cause),
                };
                self.replies.extend(round.caller.zip(Some(reply)));
                continue;
            }
            for target in &mut round.targets {
                target.state = match target.state {
                    State::Asked => State::Late,
                    State::Refused => State::Unsent,
                    other => other,
                };
            }
            self.reviews.push_back((now + self.config.patience, number));
            self.advance(number, round, peers);
        }
    }
}
