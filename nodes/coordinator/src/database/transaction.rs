//! What the log holds. This encoding is stored, so it may only gain new kinds.

use bytes::{Bytes, BytesMut};

use super::Caller;
use crate::wire::{Jute, Request, SessionId, WireError, Zxid, put, record, take};

/// Lets the server that asked for a transaction recognise it once it is committed. 0 is nobody's.
pub(crate) type Ticket = u64;

const EXPIRE: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Starts a session, whose id is this transaction's zxid.
    Open { password: Bytes, timeout_ms: i32 },
    /// Moves a session to a new connection. Requests from its earlier ones fail from here on.
    Resume {
        session: SessionId,
        password: Bytes,
        timeout_ms: i32,
    },
    /// Ends a session that the leader has not heard from.
    Expire { session: SessionId },
    /// Deletes an emptied container.
    Reap { path: String },
    /// Changes nothing. Its commit shows that the leader still leads.
    Barrier,
    /// Publishes the ensemble's configuration. It is in the log, and not in each server's first
    /// tree, so that all agree on it, and on every earlier write to that node.
    Configure { text: String },
    /// A client's write. `attachment` is the transaction that gave its connection the session.
    Write {
        session: SessionId,
        attachment: Zxid,
        caller: Caller,
        request: Request,
    },
}

impl Action {
    /// Appends an [`Action::Write`], without taking its parts.
    pub(crate) fn put_write(
        (session, attachment): (SessionId, Zxid),
        caller: &Caller,
        request: &Request,
        output: &mut BytesMut,
    ) {
        put!(output; 5u8, session, attachment, caller, request);
    }
}

impl Jute for Action {
    fn put(&self, output: &mut BytesMut) {
        match self {
            Self::Open {
                password,
                timeout_ms,
            } => put!(output; 1u8, password, timeout_ms),
            Self::Resume {
                session,
                password,
                timeout_ms,
            } => put!(output; 2u8, session, password, timeout_ms),
            Self::Expire { session } => put!(output; EXPIRE, session),
            Self::Reap { path } => put!(output; 4u8, path),
            Self::Write {
                session,
                attachment,
                caller,
                request,
            } => Self::put_write((*session, *attachment), caller, request, output),
            Self::Barrier => 6u8.put(output),
            Self::Configure { text } => put!(output; 7u8, text),
        }
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        Ok(match u8::take(input)? {
            1 => Self::Open {
                password: take(input)?,
                timeout_ms: take(input)?,
            },
            2 => Self::Resume {
                session: take(input)?,
                password: take(input)?,
                timeout_ms: take(input)?,
            },
            EXPIRE => Self::Expire {
                session: take(input)?,
            },
            4 => Self::Reap { path: take(input)? },
            5 => Self::Write {
                session: take(input)?,
                attachment: take(input)?,
                caller: take(input)?,
                request: take(input)?,
            },
            6 => Self::Barrier,
            7 => Self::Configure { text: take(input)? },
            kind => return Err(WireError::Code(kind.into())),
        })
    }
}

/// The body of a log entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// The wall clock of the server that took the request.
    pub time_ms: i64,
    pub ticket: Ticket,
    pub action: Action,
}

record!(Transaction {
    time_ms,
    ticket,
    action
});

impl Transaction {
    pub(crate) fn encode(&self) -> Bytes {
        Self::encode_with(self.time_ms, self.ticket, |output| self.action.put(output))
    }

    /// The transaction whose action is what `put_action` appends.
    pub(crate) fn encode_with(
        time_ms: i64,
        ticket: Ticket,
        put_action: impl FnOnce(&mut BytesMut),
    ) -> Bytes {
        let mut output = BytesMut::with_capacity(192);
        put!(&mut output; time_ms, ticket);
        put_action(&mut output);
        output.freeze()
    }

    /// The session that the transaction in `body` expires. Other kinds are not decoded.
    pub fn expired_session(body: &[u8]) -> Option<SessionId> {
        match body.get(size_of::<i64>() + size_of::<Ticket>()..)? {
            [EXPIRE, rest @ ..] => rest.first_chunk().copied().map(SessionId::from_be_bytes),
            _ => None,
        }
    }
}
