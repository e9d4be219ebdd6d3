//! `tree-follows-log`: all that a server shows of its tree is what the [model](super::model) has
//! at the entry that the server has reached.
//!
//! That covers the outcome of each transaction, even one that nobody waits for any more, and some
//! snapshots. A connection's answers come in the order asked, each behind the notifications that it
//! has earned, and they end when its session or its server's leader does.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use caplab_coordinator::{
    report::{self, Action, Contents, Event, Outcome},
    wire::{Change, Request, Response, SessionId, Zxid},
};
use caplab_env::{ConnectionId, Instant};

use super::{
    Scene, Verdict, demand,
    lineage::Lineage,
    model::{Answer, Model},
    watches::Watches,
};

/// One server's part.
#[derive(Clone, Default)]
pub(super) struct Judge {
    connections: BTreeMap<ConnectionId, Connection>,
    snapshots: u32,
}

#[derive(Clone)]
struct Connection {
    session: SessionId,
    attachment: Zxid,
    unanswered: VecDeque<(i32, Option<Arc<Request>>)>,
    watches: Watches,
    /// Whether a write of its own has been applied, and not yet answered.
    is_owed_answer: bool,
    /// When it ceased to have a session, or a server that serves.
    ended: Option<Instant>,
}

impl Judge {
    /// Has `model` recall what [`see`](Self::see) will ask it about `event`.
    pub(super) fn recall(
        &self,
        event: &Event,
        applied: Zxid,
        model: &mut Model,
        lineage: &Lineage,
    ) {
        let end = |snapshot: &Bytes| report::snapshot_end(snapshot.clone()).unwrap_or_default().1;
        model.recall(match event {
            // A server that replays its log has no clients, so the outcome is all that it shows.
            Event::Applied(zxid, outcome)
                if !self.connections.is_empty() || !model.remembers(*zxid, outcome, lineage) =>
            {
                *zxid
            }
            Event::Welcomed(..) | Event::Answered(..) | Event::Notified(..) => applied,
            Event::SavedSnapshot(snapshot) if self.reads_next_snapshot() => end(snapshot),
            Event::InstalledSnapshot(snapshot) => end(snapshot),
            _ => return,
        });
    }

    /// To read them all would cost more than the rest of the check.
    fn reads_next_snapshot(&self) -> bool {
        (self.snapshots + 1).is_power_of_two()
    }

    pub(super) fn see(&mut self, scene: &Scene) -> Verdict {
        let at = scene.report.at;
        match scene.report.event {
            Event::Started => self.connections.clear(),
            Event::Left(link) => drop(self.connections.remove(&link)),
            Event::Parted(_) => {
                (self.connections.values_mut()).for_each(|it| it.ended = it.ended.or(Some(at)))
            }
            Event::Welcomed(link, session) => return self.welcomed(link, session, scene),
            Event::Applied(zxid, ref outcome) => return self.applied(zxid, outcome, scene),
            Event::SavedSnapshot(ref snapshot) => {
                let is_read = self.reads_next_snapshot();
                self.snapshots += 1;
                if is_read {
                    return is_faithful(snapshot, scene);
                }
            }
            Event::InstalledSnapshot(ref snapshot) => return is_faithful(snapshot, scene),
            Event::Beat => {
                return self
                    .connections
                    .values()
                    .try_for_each(|it| it.is_settled(at));
            }
            Event::Asked(link, xid, ref request) => {
                if let Some(connection) = self.connections.get_mut(&link) {
                    connection.unanswered.push_back((xid, request.clone()));
                }
            }
            Event::Answered(link, xid, zxid, ref answer) => {
                return self.connection(link)?.answered(xid, zxid, answer, scene);
            }
            Event::Notified(link, change, ref path) => {
                return self.connection(link)?.notified(change, path, scene);
            }
            _ => {}
        }
        Ok(())
    }

    fn connection(&mut self, link: ConnectionId) -> Result<&mut Connection, String> {
        (self.connections.get_mut(&link))
            .ok_or_else(|| "served a connection that has no session".to_owned())
    }

    fn welcomed(&mut self, link: ConnectionId, session: SessionId, scene: &Scene) -> Verdict {
        let attachment = scene.server.applied;
        let connection = Connection {
            session,
            attachment,
            unanswered: VecDeque::new(),
            watches: Watches::default(),
            is_owed_answer: false,
            ended: None,
        };
        self.connections.insert(link, connection);
        let entry = scene.model.entry(attachment);
        demand!(
            entry.is_none_or(|it| it.outcome == Outcome::Attached(session))
                && scene.server.serves(),
            "welcomed session {session:#x} at {attachment:#x}, which does not put it on this server"
        );
        Ok(())
    }

    fn applied(&mut self, zxid: Zxid, outcome: &Outcome, scene: &Scene) -> Verdict {
        // If it is not committed, that is for `zab-commits` to say. If it is archived, it was right.
        let Some(entry) = scene.model.entry(zxid) else {
            return Ok(());
        };
        demand!(
            *outcome == entry.outcome,
            "applied {zxid:#x}, {}, with the outcome {outcome:?} and not {:?}",
            describe(&entry.action),
            entry.outcome
        );
        for connection in self.connections.values_mut() {
            connection.is_settled(scene.report.at)?;
            entry
                .effects
                .iter()
                .for_each(|it| connection.watches.fire(it));
            connection.is_owed_answer =
                connection.ended.is_none() && connection.request_in(&entry.action).is_some();
            if matches!(*outcome, Outcome::Attached(id) | Outcome::Ended(id) if id == connection.session)
            {
                connection.ended.get_or_insert(scene.report.at);
            }
        }
        Ok(())
    }
}

impl Connection {
    fn request_in<'a>(&self, action: &'a Action) -> Option<&'a Request> {
        match action {
            Action::Write {
                session,
                attachment,
                request,
                ..
            } => ((*session, *attachment) == (self.session, self.attachment)).then_some(request),
            _ => None,
        }
    }

    fn is_settled(&self, at: Instant) -> Verdict {
        let session = self.session;
        demand!(
            !self.is_owed_answer,
            "applied a write of session {session:#x}, and did not answer it"
        );
        if let Some((change, path)) = self.watches.due.first() {
            return Err(format!(
                "went on without telling session {session:#x} that {change}: {path}"
            ));
        }
        demand!(
            self.ended.is_none_or(|it| it >= at),
            "kept the connection of session {session:#x} after the session had moved or ended, or the leader was lost"
        );
        Ok(())
    }

    /// Restored watches fire before the answer to the request that restores them.
    fn restore_watches(&mut self, scene: &Scene) {
        if let Some((_, request)) = self.unanswered.front_mut()
            && let Some(Request::SetWatches(list)) = request.as_deref()
        {
            self.watches
                .restore(list, &scene.model.tree_at(scene.server.applied));
            *request = Some(Arc::new(Request::Ping));
        }
    }

    fn notified(&mut self, change: Change, path: &str, scene: &Scene) -> Verdict {
        if self.watches.due.is_empty() {
            self.restore_watches(scene);
        }
        let due = &mut self.watches.due;
        let Some(position) = due.iter().position(|it| it.0 == change && it.1 == path) else {
            let session = self.session;
            return Err(format!(
                "told session {session:#x} that {change}, which no watch called for: {path}"
            ));
        };
        due.remove(position);
        Ok(())
    }

    fn answered(&mut self, xid: i32, zxid: Zxid, answer: &Answer, scene: &Scene) -> Verdict {
        self.restore_watches(scene);
        let (session, applied) = (self.session, scene.server.applied);
        let was_owed = std::mem::take(&mut self.is_owed_answer);
        self.is_settled(scene.report.at)?;
        let Some((_, request)) = self.unanswered.pop_front_if(|it| it.0 == xid) else {
            return Err(format!(
                "answered request {xid} of session {session:#x} out of turn"
            ));
        };
        let (Some(request), Some(entry)) = (request.as_deref(), scene.model.entry(applied)) else {
            return Ok(());
        };
        let computed;
        let due = match request {
            Request::Auth { .. } | Request::WhoAmI => return Ok(()),
            Request::Ping => &Ok(Response::Done),
            _ if was_owed && self.request_in(&entry.action) == Some(request) => {
                match &entry.outcome {
                    Outcome::Answered(answer) => answer,
                    Outcome::Attached(_) | Outcome::Ended(_) => &Ok(Response::Done),
                }
            }
            _ => {
                let read = scene.model.tree_at(applied).read(request, session);
                let Some(due) = read.or_else(|| self.watches.manage(request)) else {
                    return Err(format!(
                        "answered {request:?} of session {session:#x} at {applied:#x}, which is not that request"
                    ));
                };
                self.watches.leave(request, &due);
                demand!(
                    !was_owed,
                    "answered {request:?} of session {session:#x} after applying its later write {applied:#x}"
                );
                computed = due;
                &computed
            }
        };
        demand!(
            (zxid, answer) == (applied, due),
            "answered {request:?} of session {session:#x} with {answer:?} as of {zxid:#x}, and not with {due:?} as of {applied:#x}"
        );
        Ok(())
    }
}

fn describe(action: &Action) -> String {
    match action {
        Action::Write {
            session,
            attachment,
            request,
            ..
        } => {
            format!("{request:?} of session {session:#x} on its connection of {attachment:#x}")
        }
        Action::Open { .. } => "the start of a session".to_owned(),
        Action::Resume { session, .. } => format!("a move of session {session:#x}"),
        other => format!("{other:?}"),
    }
}

fn is_faithful(snapshot: &Bytes, scene: &Scene) -> Verdict {
    let (_, zxid) = report::snapshot_end(snapshot.clone()).unwrap_or_default();
    if scene.model.entry(zxid).is_none() {
        return Ok(());
    }
    let Some(contents) = Contents::decode(snapshot.clone()) else {
        return Err(format!("saved a snapshot of {zxid:#x} that cannot be read"));
    };
    let sessions = scene.model.sessions_at(zxid);
    demand!(
        (contents.sessions()).eq(sessions.map(|(id, it)| (id, it.timeout_ms, it.attachment))),
        "saved a snapshot of {zxid:#x} whose sessions are not those of the log"
    );
    let tree = scene.model.tree_at(zxid);
    // Each node counts its children, so one that is missing shows in its parent.
    for (path, data, acl, stat) in contents.nodes() {
        let due = tree.get(path).map(|it| (&it.data, &*it.acl, it.stat));
        let found = (data, acl, stat);
        demand!(
            due == Some(found),
            "saved a snapshot of {zxid:#x} in which {path} is {found:?}, and not {due:?}"
        );
    }
    Ok(())
}
