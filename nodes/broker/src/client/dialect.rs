//! What the failover client asks of a wire protocol.

use std::rc::Rc;

use bytes::BytesMut;
use caplab_env::summary::carried;

use super::{Incoming, Options, Outgoing, Subscription};

/// The largest frame that a client accepts.
pub(super) const FRAME_LIMIT: usize = 256 << 20;

/// Names a delivery in an acknowledgement.
#[derive(Clone, Debug)]
pub(super) struct Handle {
    pub(super) name: Rc<str>,
    pub(super) sequence: u64,
}

/// Deliveries in a row to one consumer.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) first: Handle,
    pub(super) last: Handle,
    pub(super) count: u32,
    /// The names of their messages, in a run that keeps summaries.
    pub(super) names: Vec<String>,
}

pub(super) enum Command<'a> {
    Send {
        message: &'a Outgoing,
        sequence: u64,
        transaction: Option<u64>,
    },
    Begin(u64),
    Commit(u64),
    Subscribe(usize, &'a Subscription),
    Acknowledge(usize, &'a Subscription, &'a Run),
    HeartBeat,
}

impl Command<'_> {
    pub(super) fn summary(&self) -> String {
        match self {
            Self::Send { message, .. } => carried(&message.body),
            Self::Acknowledge(_, _, run) => run.names.join(" "),
            Self::Subscribe(_, subscription) => subscription.destination.to_string(),
            Self::Begin(_) | Self::Commit(_) | Self::HeartBeat => String::new(),
        }
    }
}

pub(super) enum Notice {
    Nothing,
    Welcome,
    /// The answer to the command with this ticket.
    Answer(u32, Result<(), String>),
    Message(usize, Handle, Incoming),
    /// An error that belongs to no command.
    Complaint(String),
}

pub(super) trait Dialect {
    /// Opens a new connection.
    fn greet(&mut self, options: &Options, output: &mut BytesMut);

    /// What reports call a command.
    fn name(&self, command: &Command<'_>) -> &'static str;

    /// With a `ticket`, which is never 0, the broker answers.
    fn write(&mut self, command: &Command<'_>, ticket: Option<u32>, output: &mut BytesMut);

    /// The frame at the front of `input` and the bytes it took, if it is all there.
    fn read(&mut self, input: &[u8]) -> Result<Option<(Notice, usize)>, String>;
}
