//! What a node shows to invariants in simulation: its messages and its records, as plain data.
//!
//! Nodes are named by their place in `members`, from 1.

use std::time::Duration;

use bytes::Bytes;
use caplab_env::ConnectionId;

pub use super::{
    key::Key,
    object::{Clock, Content, Object as State, Parts, Stamp},
};
use super::{
    message::{self, Request, Topic},
    ring::NodeId,
    table::{Change, Table},
};
use crate::{command::Command, front::Caller, resp::Reply};

/// Something that a node has done, or that has reached it.
#[derive(Debug)]
pub enum Report {
    /// It has started, and not yet read its directory.
    Starting,
    /// It has opened its journal.
    Opened,
    /// It answers reads from now on, and has these keys.
    Serving(Vec<(Key, State)>),
    /// Its journal has finished a write.
    Synced,
    /// A client's command has come, with its key and whether it writes, if it needs a quorum.
    Commanded(Ticket, Option<(Key, bool)>),
    /// The command goes on in the round with this number.
    Began(Ticket, u64),
    /// The command's reply leaves.
    Replied(Ticket, Outcome),
    /// A question leaves for that node.
    Asked(usize, Purpose, Question),
    /// That node's answer has come.
    Heard(usize, Purpose, Answer),
    /// A question has come on that connection, or from the node itself.
    Received(Option<ConnectionId>, Purpose, Question),
    /// Its answer leaves.
    Answered(Option<ConnectionId>, Purpose, Answer),
    /// That node says that it refills, in this incarnation.
    Warned(usize, u64),
}

/// Tells a command from the others of one run of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub(super) Caller);

/// What a question is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The round with this number.
    Round(u64),
    /// The hand-off with this number.
    Handoff(u64),
    /// Read repair or anti-entropy.
    Repair,
}

/// What one node asks of another. An owner is named if the other stands in for it.
#[derive(Clone, Debug)]
pub enum Question {
    /// For its copy of a key.
    Read(Key),
    /// To merge this into its copy. It is said to have been a tombstone for that long.
    Store(Key, State, Duration, Option<usize>),
    /// To stamp a write, which replaces what that clock covers.
    Mint(Key, Clock, Content, Option<usize>),
    /// For the digests that differ.
    Compare,
    /// For the copies that differ.
    Fetch,
}

/// What the other says.
#[derive(Debug)]
pub enum Answer {
    /// Its copy, after a read or a mint.
    State(State),
    /// It has what it was given.
    Stored,
    /// Its digests.
    Digests,
    /// The copies that were fetched, each with its age as a tombstone.
    States(Vec<(Key, State, Duration)>),
    /// It has done nothing.
    Refused,
}

/// What a client is told.
#[derive(Debug)]
pub enum Outcome {
    /// One value of the key, if it has any.
    Value(Option<Bytes>),
    /// Every value of the key.
    Siblings(Vec<Bytes>),
    /// Any other success.
    Done,
    /// `TRYAGAIN`: the command has had no effect.
    NoEffect,
    /// Any other error.
    Error,
}

/// What a node stores for a key.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    /// Its copy.
    pub state: State,
    /// The owners that it keeps that for.
    pub hints: Vec<usize>,
}

impl Stored {
    /// The key that a record of the journal is about, if any, and what the node has of it then.
    pub fn decode(record: &[u8]) -> Option<(Key, Option<Self>)> {
        match postcard::from_bytes(record).ok()? {
            Change::Put(key, copy) | Change::Tombstone(key, copy, _) => {
                let state = copy.object;
                let hints = copy.hints.into_iter().map(place).collect();
                Some((key, Some(Self { state, hints })))
            }
            Change::Remove(key) => Some((key, None)),
            Change::Header(_) | Change::Damage | Change::RetireActors | Change::Progress { .. } => {
                None
            }
        }
    }
}

impl Report {
    pub(super) fn serving(table: &Table) -> Self {
        let copies = table.copies();
        let copies = copies.map(|(key, it)| (key.clone(), it.clone()));
        Self::Serving(copies.collect())
    }

    pub(super) fn commanded(caller: Caller, command: &Command) -> Self {
        let subject = match command {
            Command::Read(key, _) => Some((Key::new(key), false)),
            Command::Write(key, _) | Command::Supersede { key, .. } => Some((Key::new(key), true)),
            _ => None,
        };
        Self::Commanded(Ticket(caller), subject)
    }

    pub(super) fn replied(caller: Caller, reply: &Reply) -> Self {
        let outcome = match reply {
            Reply::Value(value) => Outcome::Value(value.clone()),
            Reply::Values(all) => Outcome::Siblings(all.iter().skip(1).cloned().collect()),
            Reply::Error(text) if text.starts_with("TRYAGAIN") => Outcome::NoEffect,
            Reply::Error(_) => Outcome::Error,
            _ => Outcome::Done,
        };
        Self::Replied(Ticket(caller), outcome)
    }

    pub(super) fn asked(to: NodeId, topic: Topic, request: &Request) -> Self {
        Self::Asked(place(to), purpose(topic), question(request))
    }

    pub(super) fn heard(from: NodeId, topic: Topic, said: &message::Answer) -> Self {
        Self::Heard(place(from), purpose(topic), answer(said))
    }

    pub(super) fn received(origin: Option<ConnectionId>, topic: Topic, request: &Request) -> Self {
        Self::Received(origin, purpose(topic), question(request))
    }

    pub(super) fn answered(to: Option<ConnectionId>, topic: Topic, said: &message::Answer) -> Self {
        Self::Answered(to, purpose(topic), answer(said))
    }
}

pub(super) fn place(node: NodeId) -> usize {
    usize::from(node) + 1
}

fn purpose(topic: Topic) -> Purpose {
    match topic {
        Topic::Round(number) => Purpose::Round(number),
        Topic::Handoff(number) => Purpose::Handoff(number),
        Topic::AntiEntropy | Topic::ReadRepair => Purpose::Repair,
    }
}

fn question(request: &Request) -> Question {
    match request {
        Request::Read { key } => Question::Read(key.clone()),
        Request::Store {
            key,
            object,
            age,
            hint,
        } => Question::Store(key.clone(), object.clone(), *age, hint.map(place)),
        Request::Mint {
            key,
            context,
            content: new,
            hint,
        } => Question::Mint(key.clone(), context.clone(), new.clone(), hint.map(place)),
        Request::Compare(_) => Question::Compare,
        Request::Fetch { .. } => Question::Fetch,
    }
}

fn answer(said: &message::Answer) -> Answer {
    match said {
        message::Answer::Object { object, .. } => Answer::State(object.clone()),
        message::Answer::Stored => Answer::Stored,
        message::Answer::NotNow | message::Answer::Crowded => Answer::Refused,
        message::Answer::Leaves { .. } => Answer::Digests,
        message::Answer::Objects { objects, .. } => Answer::States(objects.clone()),
    }
}
