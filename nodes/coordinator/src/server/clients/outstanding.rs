//! This server's transactions between submission and application, which happen in one order.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use caplab_env::{ConnectionId, Env};

use crate::{
    database::{Action, Ticket, Transaction},
    wire::Jute,
};

pub(super) struct Outstanding {
    /// Starts at random, so that no other server or run of this one has the same tickets.
    last_ticket: Ticket,
    waiting: VecDeque<(Ticket, ConnectionId, usize)>,
    bytes: usize,
    unsubmitted: Vec<Bytes>,
}

impl Outstanding {
    pub(super) fn new(env: &Env) -> Self {
        Self {
            last_ticket: env.random() >> 1,
            waiting: VecDeque::new(),
            bytes: 0,
            unsubmitted: Vec::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn take_submissions(&mut self) -> impl Iterator<Item = Bytes> {
        self.unsubmitted.drain(..)
    }

    /// Stops waiting. Tickets count on, so a transaction that commits after all is nobody's.
    pub(super) fn clear(&mut self) {
        self.waiting.clear();
        self.bytes = 0;
    }

    pub(super) fn submit(&mut self, id: ConnectionId, action: Action, env: &Env) {
        self.submit_with(id, |output| action.put(output), env);
    }

    /// Submits the action that `put_action` appends.
    pub(super) fn submit_with(
        &mut self,
        id: ConnectionId,
        put_action: impl FnOnce(&mut BytesMut),
        env: &Env,
    ) {
        self.last_ticket += 1;
        let time_ms = env.wall_clock().as_millis() as i64;
        let body = Transaction::encode_with(time_ms, self.last_ticket, put_action);
        self.bytes += body.len();
        self.waiting.push_back((self.last_ticket, id, body.len()));
        self.unsubmitted.push(body);
    }

    /// The connection that asked for this transaction, if it was one of ours.
    pub(super) fn claim(&mut self, ticket: Ticket) -> Option<ConnectionId> {
        let (_, id, size) = self.waiting.pop_front_if(|oldest| oldest.0 == ticket)?;
        self.bytes -= size;
        Some(id)
    }
}
