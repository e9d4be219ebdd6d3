//! `quorums-met`: follows each command through the answers that its coordinator hears.

use std::collections::BTreeMap;

use caplab_kv::leaderless::{
    ReadRepair, Versions,
    reports::{Answer, Key, Outcome, Purpose, Question, Report, State, Ticket},
};
use rustc_hash::FxHashMap;

use super::{
    Change, Rules, Verdict, quoted,
    states::{covers, describe, has_seen, join, newest, stamps, values},
};

/// A write of which its client is being told.
pub(super) struct Acknowledged {
    pub(super) key: Key,
    pub(super) state: State,
    /// The replicas whose word for it still stands.
    pub(super) voters: Vec<usize>,
}

/// As much of a question as gives its answer a meaning, with the owner that it names.
#[derive(Clone)]
enum Asked {
    Read,
    Mint(Option<usize>),
    Store(State, Option<usize>),
}

/// What one replica has said during a command.
#[derive(Clone, Default)]
struct Vote {
    /// What it has been asked in this round.
    question: Option<Asked>,
    holds: State,
    has_read: bool,
    /// The owner in whose place it took the write.
    seat: Option<usize>,
}

#[derive(Clone, Default)]
struct Command {
    key: Key,
    writes: bool,
    round: u64,
    /// One for each host.
    votes: Vec<Vote>,
    /// All that was read, merged.
    read: State,
    /// What that has been since `r` replicas had answered, and whether it may be the reply.
    results: Vec<(State, bool)>,
    has_sent_write: bool,
    written: Option<State>,
    /// The most seats that have held it at once.
    seats: usize,
}

impl Command {
    fn ask(&mut self, rules: Rules, to: usize, question: &Question) -> Verdict {
        self.votes[to - 1].question = match question {
            Question::Read(_) => Some(Asked::Read),
            Question::Mint(.., hint) => Some(Asked::Mint(*hint)),
            Question::Store(_, state, _, hint) => Some(Asked::Store(state.clone(), *hint)),
            Question::Compare | Question::Fetch => None,
        };
        self.has_sent_write |= self.writes && !matches!(question, Question::Read(_));
        if let (Question::Mint(key, context, ..), Some((read, _))) =
            (question, self.results.first())
            && !stamps(read).all(|it| has_seen(context, it))
        {
            let (key, read) = (quoted(key), describe(read));
            return Err(format!(
                "wrote {key} without replacing {read}, which it had just read"
            ));
        }
        let Question::Store(key, state, ..) = question else {
            return Ok(());
        };
        if !self.writes || self.written.is_some() {
            return Ok(());
        }
        self.written = Some(state.clone());
        match self.results.first() {
            _ if rules.versions != Versions::Logical => Ok(()),
            None => Err(format!(
                "stamped a write of {} before {} replicas had said what it replaces",
                quoted(key),
                rules.r
            )),
            Some((read, _)) if newest(read) >= newest(state) => Err(format!(
                "wrote {} of {}, though it had just read {}",
                describe(state),
                quoted(key),
                describe(read)
            )),
            Some(_) => Ok(()),
        }
    }

    fn hear(&mut self, rules: Rules, from: usize, answer: &Answer) {
        let own_seat = rules.owns(from, &self.key).then_some(from);
        if own_seat.is_none() && !rules.has_stand_ins {
            return;
        }
        let vote = &mut self.votes[from - 1];
        match (&vote.question, answer) {
            (Some(Asked::Read), Answer::State(state)) => {
                vote.has_read = true;
                join(&mut vote.holds, state);
                join(&mut self.read, state);
                if self.votes.iter().filter(|it| it.has_read).count() >= rules.r {
                    self.results.push((self.read.clone(), false));
                }
            }
            (Some(Asked::Mint(hint)), Answer::State(state)) => {
                (vote.holds, vote.seat) = (state.clone(), own_seat.or(*hint));
                self.written = Some(state.clone());
            }
            (Some(Asked::Store(state, hint)), Answer::Stored) => {
                join(&mut vote.holds, state);
                vote.seat = own_seat.or(*hint);
            }
            _ => return,
        }
        for (result, may_be_given) in self.results.iter_mut().filter(|it| !it.1) {
            let holders = self.votes.iter().filter(|it| covers(&it.holds, result));
            *may_be_given = rules.read_repair != ReadRepair::Blocking
                || result.siblings.is_empty()
                || holders.count() >= rules.w;
        }
        let seats = self.voters().fold(0u128, |all, it| all | 1 << it.1);
        self.seats = self.seats.max(seats.count_ones() as usize);
    }

    /// Each replica that has taken the write, and its seat.
    fn voters(&self) -> impl Iterator<Item = (usize, usize)> {
        (1..).zip(&self.votes).filter_map(|(node, vote)| {
            let has_it = covers(&vote.holds, self.written.as_ref()?);
            Some((node, vote.seat.filter(|_| has_it)?))
        })
    }

    fn judge_read(&self, rules: Rules, outcome: &Outcome) -> Verdict {
        let is_given = |state: &State| match outcome {
            Outcome::Value(None) => values(state).next().is_none(),
            Outcome::Value(Some(value)) => values(state).any(|it| it == value),
            Outcome::Siblings(all) => {
                all.len() == values(state).count() && values(state).all(|it| all.contains(it))
            }
            _ => true,
        };
        let mut given = self.results.iter().filter(|it| is_given(&it.0)).peekable();
        let flaw = if self.results.is_empty() {
            format!("before {} replicas had answered", rules.r)
        } else if given.peek().is_none() {
            format!("with other values than {}", describe(&self.read))
        } else if !given.any(|it| it.1) {
            format!("before {} replicas held the result", rules.w)
        } else {
            return Ok(());
        };
        Err(format!("answered a read of {} {flaw}", quoted(&self.key)))
    }

    fn end(self, rules: Rules, outcome: &Outcome) -> Result<Option<Acknowledged>, String> {
        match outcome {
            Outcome::NoEffect if self.has_sent_write => Err(format!(
                "said that a write of {} had no effect, after sending it to a replica",
                quoted(&self.key)
            )),
            Outcome::NoEffect | Outcome::Error => Ok(None),
            _ if !self.writes => self.judge_read(rules, outcome).map(|()| None),
            _ if self.seats < rules.w => Err(format!(
                "acknowledged a write of {} on the word of {} of the {} replicas needed",
                quoted(&self.key),
                self.seats,
                rules.w
            )),
            _ => Ok(Some(Acknowledged {
                voters: self.voters().map(|it| it.0).collect(),
                state: self.written.unwrap_or_default(),
                key: self.key,
            })),
        }
    }
}

/// One run of a node.
#[derive(Clone, Default)]
struct Coordinator {
    open: FxHashMap<Ticket, Box<Command>>,
    rounds: FxHashMap<u64, Ticket>,
    /// The incarnation in which each peer last said that it refills.
    warnings: BTreeMap<usize, u64>,
}

impl Coordinator {
    fn command(&mut self, round: u64) -> Option<&mut Command> {
        Some(self.open.get_mut(self.rounds.get(&round)?)?)
    }

    fn see(&mut self, rules: Rules, report: &Report) -> Result<Option<Acknowledged>, String> {
        match report {
            Report::Starting => *self = Self::default(),
            Report::Commanded(ticket, Some((key, writes))) => {
                let command = self.open.entry(*ticket).or_default();
                (command.key, command.writes) = (key.clone(), *writes);
                command.votes.resize_with(rules.hosts, Vote::default);
            }
            Report::Began(ticket, round) if let Some(command) = self.open.get_mut(ticket) => {
                self.rounds.remove(&command.round);
                self.rounds.insert(*round, *ticket);
                command.round = *round;
                command.votes.iter_mut().for_each(|it| it.question = None);
            }
            Report::Asked(to, Purpose::Round(round), question) => {
                if let Some(command) = self.command(*round) {
                    command.ask(rules, *to, question)?;
                }
            }
            Report::Heard(from, Purpose::Round(round), answer) => {
                if let Some(command) = self.command(*round) {
                    command.hear(rules, *from, answer);
                }
            }
            // What it said before it lost its data counts no longer.
            Report::Warned(peer, run) if self.warnings.insert(*peer, *run) != Some(*run) => {
                for command in self.open.values_mut() {
                    let vote = &mut command.votes[peer - 1];
                    *vote = Vote {
                        question: vote.question.take(),
                        ..Vote::default()
                    };
                }
            }
            Report::Replied(ticket, outcome) if let Some(command) = self.open.remove(ticket) => {
                self.rounds.remove(&command.round);
                return command.end(rules, outcome);
            }
            _ => {}
        }
        Ok(None)
    }
}

#[derive(Clone)]
pub(super) struct Commands {
    rules: Rules,
    coordinators: Vec<Coordinator>,
}

impl Commands {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            coordinators: vec![Coordinator::default(); rules.hosts],
        }
    }

    pub(super) fn see(&mut self, change: &Change) -> Result<Option<Acknowledged>, String> {
        let outcome = self.coordinators[change.host - 1].see(self.rules, change.now);
        outcome.map_err(|flaw| format!("kv-{} {flaw}.", change.host))
    }
}
