//! What a run leaves behind. Times are nanoseconds since the load began; earlier events are at 0.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use caplab_env::Role;
use caplab_faults::{Happening, Place};
use rustc_hash::FxHashMap;

use crate::{
    Detail, Details, Taken, Visit,
    details::{read_number, write_number},
};

/// What the servers did. The last four lists are filled only when detail is asked for.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// A hash of every message and disk operation, with their times.
    pub digest: u64,
    /// How many messages were sent.
    pub message_count: u64,
    /// What Maelstrom nodes, their clients and their services sent, if the run had such nodes.
    pub mail: Option<Mail>,
    /// What simulating it took.
    pub effort: Effort,
    /// When the run ended.
    pub end: u64,
    /// Every change of role, in order.
    pub roles: Vec<RoleChange>,
    /// How often each probe was reached.
    pub probes: BTreeMap<&'static str, u64>,
    /// When each event that a fault can wait for last came in each service, by its number.
    pub happenings: FxHashMap<(usize, Happening), u64>,
    /// The abstract states that it reached, if [coverage](crate::Options::coverage) was asked for.
    pub visits: Vec<Visit>,
    /// The panic or endless loop that ended the run.
    pub halt: Option<Incident>,
    /// Whether what ended it was a program that could not be run, which says nothing of the system.
    pub is_refused: bool,
    /// The first time that an epoch had a second leader, or a voter forgot a promise.
    pub second_leader: Option<Incident>,
    /// The first time that two replicas differed at one index.
    pub disagreement: Option<Incident>,
    /// Rare paths taken, and processes that stopped with an error.
    pub notes: Details<Note>,
    /// What processes told the story of the run.
    pub steps: Details<Taken>,
    /// How far each replica had applied its log.
    pub positions: Details<Position>,
    /// The messages in the order of sending, up to [`Trace::MOST_DETAILS`] of them.
    pub messages: Messages,
}

impl Trace {
    /// The longest that a list of details grows.
    pub const MOST_DETAILS: usize = 4_000_000;
    /// The most steps that are kept. Each takes more room than any other detail.
    pub const MOST_STEPS: usize = 1_000_000;
    /// The most text that all summaries together hold. Later messages have none.
    pub const MOST_SUMMARY_BYTES: usize = 32 << 20;
}

/// Counts of the simulator's own work, which unlike its time are the same on every machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effort {
    /// How often a task ran.
    pub turns: u64,
    /// How often a socket, a port, a timer or a disk operation was asked for news.
    pub polls: u64,
    /// Reads, writes, syncs and changes of names.
    pub disk_operations: u64,
}

/// Counts of messages, as Maelstrom keeps them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mail {
    /// From or to a client.
    pub clients: u64,
    /// Among nodes and services.
    pub servers: u64,
}

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incident {
    /// When it showed.
    pub time: u64,
    /// What happened, in a sentence.
    pub summary: String,
}

/// A process takes a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleChange {
    /// When.
    pub time: u64,
    /// Which process.
    pub place: Place,
    /// Its new role.
    pub role: Role,
    /// The epoch that it holds the role in.
    pub epoch: u64,
}

/// Something that a process did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// When.
    pub time: u64,
    /// Which process.
    pub place: Place,
    /// A clause with the process as its subject: "cut a diverged tail".
    pub text: Cow<'static, str>,
}

impl Detail for Note {
    type Common = (Place, Cow<'static, str>);

    fn time(&self) -> u64 {
        self.time
    }

    fn pack(self, _: &mut Vec<u8>) -> Self::Common {
        (self.place, self.text)
    }

    fn unpack(time: u64, (place, text): Self::Common, _: &mut &[u8]) -> Self {
        Self { time, place, text }
    }
}

/// A replica has applied its log up to `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// When.
    pub time: u64,
    /// Which process.
    pub place: Place,
    /// The index, in the service's own numbering.
    pub index: u64,
}

impl Detail for Position {
    type Common = Place;

    fn time(&self) -> u64 {
        self.time
    }

    fn pack(self, out: &mut Vec<u8>) -> Place {
        write_number(self.index, out);
        self.place
    }

    fn unpack(time: u64, place: Place, bytes: &mut &[u8]) -> Self {
        let index = read_number(bytes);
        Self { time, place, index }
    }
}

/// One named message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Its name in its protocol.
    pub name: &'static str,
    /// The sender.
    pub from: Place,
    /// The receiver.
    pub to: Place,
    /// When it was sent.
    pub sent: u64,
    /// When the receiver first read it, if ever.
    pub received: Option<u64>,
    /// One line about its content, if the sender gave one.
    pub summary: Option<Box<str>>,
}

impl Message {
    /// The most characters in a summary that names no payload. One that was longer ends in `…`.
    pub const LONGEST_SUMMARY: usize = 400;
}

impl Detail for Message {
    type Common = (&'static str, Place, Place);

    fn time(&self) -> u64 {
        self.sent
    }

    /// Each number is one too high, so that 0 can stand for none.
    fn pack(self, out: &mut Vec<u8>) -> Self::Common {
        write_number(
            self.received
                .map_or(0, |it| it.saturating_sub(self.sent) + 1),
            out,
        );
        write_number(
            self.summary.as_ref().map_or(0, |it| it.len() as u64 + 1),
            out,
        );
        out.extend_from_slice(self.summary.as_deref().unwrap_or_default().as_bytes());
        (self.name, self.from, self.to)
    }

    fn unpack(sent: u64, (name, from, to): Self::Common, bytes: &mut &[u8]) -> Self {
        let flight = read_number(bytes).checked_sub(1);
        let length = read_number(bytes).checked_sub(1);
        let summary = length.and_then(|it| bytes.split_off(..it as usize));
        Self {
            name,
            from,
            to,
            sent,
            received: flight.map(|it| sent + it),
            summary: summary.map(|it| String::from_utf8_lossy(it).into()),
        }
    }
}

/// Messages in the order of sending.
#[derive(Clone, Debug, Default)]
pub struct Messages {
    sent: Details<Message>,
    /// When messages arrived that had been packed by then, by their position.
    late_arrivals: FxHashMap<usize, u64>,
}

impl Messages {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.sent.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    /// When the last was sent.
    pub fn last_time(&self) -> Option<u64> {
        self.sent.last_time()
    }

    /// How many were sent before `time`.
    pub fn count_before(&self, time: u64) -> usize {
        self.sent.count_before(time)
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = Message> {
        self.range(0..self.len())
    }

    /// Those at `positions`.
    pub fn range(&self, positions: Range<usize>) -> impl Iterator<Item = Message> {
        let messages = positions.clone().zip(self.sent.range(positions));
        messages.map(|(position, message)| Message {
            received: (message.received).or_else(|| self.late_arrivals.get(&position).copied()),
            ..message
        })
    }

    /// Gives its position.
    pub(crate) fn push(&mut self, message: Message) -> usize {
        self.sent.push(message);
        self.len() - 1
    }

    /// Only the first time counts, since a datagram can arrive twice.
    pub(crate) fn receive(&mut self, position: usize, time: u64) {
        match self.sent.get_mut(position) {
            Some(message) => message.received.get_or_insert(time),
            None => self.late_arrivals.entry(position).or_insert(time),
        };
    }
}
