//! The replicated state: the tree and the sessions.
//!
//! The log holds requests, not their effects. Every server runs each committed one against its own
//! copy and reaches the same outcome, so the leader needs no picture of what is still in flight,
//! and a session is checked at the request's own place in the history. In return a snapshot must be
//! of one exact moment.

mod access;
pub(crate) mod path;
mod read;
#[cfg(test)]
mod tests;
mod transaction;
mod tree;
mod write;

use std::{collections::BTreeMap, rc::Rc};

use bytes::{Bytes, BytesMut};
use caplab_env::{Instruments, Step};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::transaction::{Action, Transaction};
pub(crate) use self::{
    access::{Caller, MAX_CALLER_BYTES},
    transaction::Ticket,
};
use self::{path::Path, tree::Tree, write::Writer};
use crate::{
    instruments::{bugs, probes},
    wire::{
        Acl, Change, ErrorCode, Jute, Request, Response, SessionId, Stat, WireError, Zxid, put,
        record, take,
    },
};

/// A change that watchers may want to hear of.
pub(crate) struct Notice {
    pub(crate) change: Change,
    pub(crate) path: Path,
    /// The changed node's list, which says who may hear of it.
    pub(crate) acl: Rc<[Acl]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Session {
    pub(crate) timeout_ms: i32,
    pub(crate) password: Bytes,
    /// The transaction that put it on its present connection.
    pub(crate) attachment: Zxid,
}

record!(Session {
    timeout_ms,
    password,
    attachment
});

/// What a transaction came to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The session was started or resumed.
    Attached(SessionId),
    /// The session was closed or expired.
    Ended(SessionId),
    Answered(Result<Response, ErrorCode>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Database {
    tree: Tree,
    sessions: BTreeMap<SessionId, Session>,
    zxid: Zxid,
    /// Chains every transaction so far, so that replicas can be compared.
    digest: u64,
}

impl Database {
    pub(crate) fn new() -> Self {
        Self {
            tree: Tree::new(),
            sessions: BTreeMap::new(),
            zxid: 0,
            digest: 0,
        }
    }

    /// The last transaction applied.
    pub(crate) fn zxid(&self) -> Zxid {
        self.zxid
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    pub(crate) fn sessions(&self) -> &BTreeMap<SessionId, Session> {
        &self.sessions
    }

    pub(crate) fn node_count(&self) -> usize {
        self.tree.len()
    }

    pub(crate) fn ephemeral_count(&self) -> usize {
        self.tree.ephemeral_count()
    }

    /// Whether `/zookeeper/config` holds `text`, and is closed to writes.
    pub(crate) fn is_configured(&self, text: &str) -> bool {
        self.tree.get(path::CONFIG).is_ok_and(|node| {
            node.data.as_deref() == Some(text.as_bytes()) && *node.acl == write::read_only()
        })
    }

    /// The zxid and the time at which each node was created, apart from the built-in ones.
    pub(crate) fn creations(&self) -> impl Iterator<Item = (Zxid, i64)> {
        let facts = self.tree.walk("/").map(|(_, node)| node.facts);
        facts
            .filter(|it| it.created_zxid != 0)
            .map(|it| (it.created_zxid, it.created_ms))
    }

    /// Each node's path, data, access list and stat.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, &Option<Bytes>, &[Acl], Stat)> {
        let nodes = self.tree.walk("/");
        nodes.map(|(path, node)| (path, &node.data, &*node.acl, node.stat()))
    }

    /// Containers whose last child is gone.
    pub(crate) fn spent_containers(&self) -> impl Iterator<Item = &Path> {
        let containers = self.tree.owned_by(tree::CONTAINER);
        containers.filter(|path| self.tree.get(path).is_ok_and(write::is_spent))
    }

    /// Runs the next committed transaction, and adds what it changed to `notices`.
    pub(crate) fn apply(
        &mut self,
        zxid: Zxid,
        mut body: Bytes,
        notices: &mut Vec<Notice>,
        instruments: &Instruments,
    ) -> (Ticket, Outcome) {
        assert!(
            zxid > self.zxid,
            "{zxid:#x} is applied after {:#x}",
            self.zxid
        );
        self.zxid = zxid;
        self.digest = xxh3_64_with_seed(&body, self.digest ^ zxid);
        let Ok(Transaction {
            time_ms,
            ticket,
            action,
        }) = take(&mut body)
        else {
            return (0, Outcome::Answered(Err(ErrorCode::Marshalling)));
        };
        let mut writer = Writer::new(&mut self.tree, notices, zxid, time_ms);
        let sessions = &mut self.sessions;
        let end = |session, sessions: &mut BTreeMap<_, _>, writer: &mut Writer| {
            if sessions.remove(&session).is_some() {
                instruments
                    .step(|| Step::routine(format!("ended «session {session:#x}» at {zxid:#x}")));
                writer.delete_ephemerals(session);
            }
            Outcome::Ended(session)
        };
        let outcome = match action {
            Action::Open {
                password,
                timeout_ms,
            } => {
                let password = Bytes::copy_from_slice(&password);
                sessions.insert(
                    zxid,
                    Session {
                        timeout_ms,
                        password,
                        attachment: zxid,
                    },
                );
                Outcome::Attached(zxid)
            }
            Action::Resume {
                session: id,
                password,
                timeout_ms,
            } => match sessions.get_mut(&id) {
                Some(session) if session.password == password => {
                    (session.timeout_ms, session.attachment) = (timeout_ms, zxid);
                    instruments.step(|| {
                        Step::routine(format!(
                            "moved «session {id:#x}» to a new connection at {zxid:#x}"
                        ))
                    });
                    Outcome::Attached(id)
                }
                _ => Outcome::Answered(Err(ErrorCode::SessionExpired)),
            },
            Action::Expire { session } => end(session, sessions, &mut writer),
            Action::Barrier => Outcome::Answered(Ok(Response::Done)),
            Action::Configure { text } => {
                writer.configure(text);
                Outcome::Answered(Ok(Response::Done))
            }
            Action::Reap { path } => {
                writer.reap(&path);
                Outcome::Answered(Ok(Response::Done))
            }
            Action::Write {
                session,
                attachment,
                caller,
                request,
            } => match sessions.get(&session) {
                None if !instruments.planted(&bugs::WRITE_AFTER_CLOSE) => {
                    instruments.probe(&probes::WRITE_AFTER_EXPIRY);
                    Outcome::Answered(Err(ErrorCode::SessionExpired))
                }
                // Without this, a write delayed on the old server could overtake those on the new.
                Some(current)
                    if current.attachment != attachment
                        && !instruments.planted(&bugs::WRITE_AFTER_MOVE) =>
                {
                    instruments.probe(&probes::WRITE_AFTER_MOVE);
                    Outcome::Answered(Err(ErrorCode::SessionMoved))
                }
                _ if request == Request::Close => end(session, sessions, &mut writer),
                _ => Outcome::Answered(writer.execute(request, session, &caller)),
            },
        };
        (ticket, outcome)
    }
}

/// A snapshot. This encoding is stored.
impl Jute for Database {
    fn put(&self, output: &mut BytesMut) {
        put!(output; self.zxid, self.digest, self.sessions.len() as u64);
        for (id, session) in &self.sessions {
            put!(output; id, session);
        }
        self.tree.put(output);
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        let (zxid, digest) = (take(input)?, take(input)?);
        let mut sessions = BTreeMap::new();
        for _ in 0..u64::take(input)? {
            let (id, mut session): (SessionId, Session) = (take(input)?, take(input)?);
            session.password = Bytes::copy_from_slice(&session.password);
            sessions.insert(id, session);
        }
        Ok(Self {
            tree: take(input)?,
            sessions,
            zxid,
            digest,
        })
    }
}
