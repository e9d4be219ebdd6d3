//! One client's connection: its commands in flight, and the replies not yet sent.

use std::collections::VecDeque;

use bytes::BytesMut;
use caplab_env::{ConnectionId, Connections};

use super::Caller;
use crate::{
    command::{Command, MAX_REQUEST_BYTES},
    resp::{self, ProtocolError, Reply, Version},
    session::{Session, Turn},
};

/// How far input is read ahead. A client that closes loses what its own host still holds.
const READ_AHEAD_BYTES: usize = 4 << 20;
/// A client with this much left to read is made to wait.
const BACKLOG_BYTES: usize = 64 << 10;
/// The same for a client that cannot send more. Many send a whole pipeline before they read
/// anything, and each side would wait for the other.
const PIPELINE_BACKLOG_BYTES: usize = 64 << 20;
/// An emptied buffer of this size is given back, so that one burst does not pin memory.
const KEPT_BYTES: usize = 1 << 20;

/// Why a link stopped going through its input.
pub(super) enum Progress {
    Command(Caller, Command),
    /// Its next command is a write, and none may start.
    Held,
    /// It waits for a reply or for its client.
    Waiting,
    /// Every command has been carried out and answered, and no more can come.
    Finished,
}

pub(super) struct Link {
    id: ConnectionId,
    session: Session,
    /// What comes next, once it may.
    next: Option<Turn>,
    /// A place for the reply to each command in flight.
    in_flight: VecDeque<Option<Reply>>,
    /// How many commands have left `in_flight`.
    answered: u64,
    /// Whether all that is in flight is writes.
    writing: bool,
    unsent: VecDeque<Reply>,
    /// That of `unsent`. The session is a request ahead, and may have changed its own.
    version: Version,
    /// The client has sent its last byte, and may be gone.
    has_ended: bool,
    /// The last request has been read, and any further input is dropped.
    is_closing: bool,
    /// Whether a command was lost that the client may never learn of.
    has_failed_unseen: bool,
    pub(super) is_held: bool,
}

impl Link {
    pub(super) fn new(id: ConnectionId) -> Self {
        Self {
            id,
            session: Session::new(id.number()),
            next: None,
            in_flight: VecDeque::new(),
            answered: 0,
            writing: false,
            unsent: VecDeque::new(),
            version: Version::default(),
            has_ended: false,
            is_closing: false,
            has_failed_unseen: false,
            is_held: false,
        }
    }

    pub(super) fn handle_end(&mut self) {
        self.has_ended = true;
    }

    pub(super) fn handle_reply(&mut self, number: u64, reply: Reply) {
        self.session.handle_reply(&reply);
        self.has_failed_unseen |= self.has_ended && self.writing && reply.is_error();
        self.in_flight[(number - self.answered) as usize] = Some(reply);
        while let Some(Some(reply)) = self.in_flight.pop_front_if(|reply| reply.is_some()) {
            self.answered += 1;
            self.unsent.push_back(reply);
        }
    }

    /// Goes on until the mode is needed. `write_window` writes may be in flight.
    pub(super) fn advance(
        &mut self,
        hub: &mut Connections,
        write_window: usize,
        holds_writes: bool,
    ) -> Progress {
        let progress = loop {
            let has_room = self.send(hub);
            if self.next.is_none() && (self.in_flight.is_empty() || self.writing) {
                self.next = hub.inbox(self.id).and_then(|it| self.next_turn(it));
            }
            let writes = matches!(&self.next, Some(Turn::Ask(command)) if command.writes());
            let window = if writes && self.writing {
                write_window
            } else {
                1
            };
            if !has_room || self.in_flight.len() >= window {
                break Progress::Waiting;
            }
            if writes && holds_writes {
                break Progress::Held;
            }
            self.version = self.session.version;
            match self.next.take() {
                Some(Turn::Ask(command)) => {
                    let (connection, number) =
                        (self.id, self.answered + self.in_flight.len() as u64);
                    self.in_flight.push_back(None);
                    self.writing = writes;
                    break Progress::Command(Caller { connection, number }, command);
                }
                Some(Turn::Answer(reply) | Turn::Last(reply)) => self.unsent.push_back(reply),
                None => break self.finish(hub),
            }
        };
        let is_full = self.is_full(hub);
        hub.set_reading(self.id, !is_full);
        progress
    }

    fn is_full(&self, hub: &mut Connections) -> bool {
        hub.inbox(self.id)
            .is_some_and(|it| it.len() >= READ_AHEAD_BYTES)
    }

    fn next_turn(&mut self, inbox: &mut BytesMut) -> Option<Turn> {
        if self.is_closing {
            inbox.clear();
            return None;
        }
        let refuse = |error| Turn::Last(Reply::invalid(format!("Protocol error: {error}")));
        let turn = loop {
            match resp::decode_request(inbox, MAX_REQUEST_BYTES) {
                Ok(Some(words)) => {
                    if let Some((name, arguments)) = words.split_first() {
                        break self.session.handle(name, arguments);
                    }
                }
                Ok(None) if inbox.is_empty() => {
                    if inbox.try_reclaim(KEPT_BYTES) {
                        *inbox = BytesMut::new();
                    }
                    return None;
                }
                Ok(None) if self.has_ended => {
                    self.has_failed_unseen = true;
                    break refuse(ProtocolError::Unfinished);
                }
                Ok(None) => return None,
                Err(error) => break refuse(error),
            }
        };
        self.is_closing = matches!(turn, Turn::Last(_));
        Some(turn)
    }

    /// Writes replies while the client keeps up. Gives whether all are written, with room for more.
    fn send(&mut self, hub: &mut Connections) -> bool {
        loop {
            if hub.backlog(self.id) > BACKLOG_BYTES {
                let limit = match self.is_full(hub) {
                    true => PIPELINE_BACKLOG_BYTES,
                    false => BACKLOG_BYTES,
                };
                hub.flush();
                if hub.backlog(self.id) > limit {
                    return false;
                }
            }
            match self.unsent.pop_front() {
                // An element at a time, since a short request can name a large value many times.
                Some(Reply::Array(elements)) => {
                    hub.send(self.id, "reply", |out| {
                        resp::begin_array(out, elements.len())
                    });
                    for element in elements.into_iter().rev() {
                        self.unsent.push_front(element);
                    }
                }
                Some(reply) => hub.send_with(
                    self.id,
                    "reply",
                    |out| reply.encode(self.version, out),
                    || crate::summary::reply(&reply),
                ),
                None => return true,
            }
        }
    }

    /// With nothing left to do, closes the connection if no more input can come.
    fn finish(&mut self, hub: &mut Connections) -> Progress {
        if !self.has_ended && !self.is_closing {
            return Progress::Waiting;
        }
        // The hub gives a closing connection only a few seconds to take its backlog.
        hub.flush();
        if hub.backlog(self.id) > 0 {
            return Progress::Waiting;
        }
        if self.has_failed_unseen {
            tracing::warn!(
                "not all commands took effect of a client that had stopped sending and may be gone"
            );
        }
        hub.close_after_flush(self.id);
        Progress::Finished
    }
}
