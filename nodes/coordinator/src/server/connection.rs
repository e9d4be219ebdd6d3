//! One client's connection, and the order of its answers.
//!
//! Writes leave for the leader as they arrive. A read behind a write waits for it, and is answered
//! before the next write is applied, so a session sees its requests take effect in its own order.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use caplab_env::{Address, ConnectionId, Connections, Instant, Instruments};

use super::{traffic::Traffic, watches::Watches};
use crate::{
    database::{Caller, Database, path},
    instruments::probes,
    report::{self, Event},
    wire::{self, Change, ErrorCode, Request, Response, SessionId, WatchKind, WatchList, Zxid},
};

/// A connection with this much unread is closed. Requests are refused long before, but
/// notifications and the answers to requests already taken cannot wait.
pub(super) const MAX_BACKLOG: usize = 64 << 20;
/// What a waiting request costs beside its bytes.
const OVERHEAD: usize = 160;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Waiting for the handshake, until the deadline.
    Greeting(Instant),
    /// The handshake is here, and waits until the deadline for the server to find a leader.
    Held(Instant),
    /// The transaction that starts or resumes the session is on its way.
    Attaching,
    Open,
    /// It has made its last request.
    Closing,
}

pub(super) enum Work {
    /// On its way through the log.
    Write,
    Read(Arc<Request>, Caller),
    Decided(Result<Response, ErrorCode>),
}

struct Pending {
    xid: i32,
    work: Work,
    /// With the answer, as large as that would have been when the request came.
    size: usize,
    taken: Instant,
}

/// What answering a request touches.
pub(super) struct Desk<'a> {
    pub(super) hub: &'a mut Connections,
    pub(super) database: &'a Database,
    pub(super) watches: &'a mut Watches,
    pub(super) instruments: &'a Instruments,
    pub(super) traffic: &'a mut Traffic,
    pub(super) buffer_bytes: usize,
    pub(super) now: Instant,
}

impl Desk<'_> {
    pub(super) fn tell(&self, event: impl FnOnce() -> Event) {
        report::tell_at(self.instruments, self.now, event);
    }
}

pub(super) struct Connection {
    pub(super) id: ConnectionId,
    pub(super) peer: Address,
    pub(super) state: State,
    pub(super) session: SessionId,
    /// The transaction that gave it the session.
    pub(super) attachment: Zxid,
    pub(super) caller: Caller,
    /// Whether it has shown life since the last heartbeat.
    pub(super) touched: bool,
    /// Whether it is in the list of those to read again once there is room.
    pub(super) throttled: bool,
    /// Whether the client has sent all that it will, and only reads on.
    pub(super) ended: bool,
    pub(super) received: u64,
    queue: VecDeque<Pending>,
    queued_bytes: usize,
    writes: usize,
}

impl Connection {
    pub(super) fn new(id: ConnectionId, peer: Address, greet_by: Instant) -> Self {
        Self {
            id,
            caller: Caller::at(peer.host()),
            peer,
            state: State::Greeting(greet_by),
            session: 0,
            attachment: 0,
            touched: false,
            throttled: false,
            ended: false,
            received: 0,
            queue: VecDeque::new(),
            queued_bytes: 0,
            writes: 0,
        }
    }

    /// How many requests wait for an answer.
    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether reads wait for nothing but the client to take earlier answers.
    pub(super) fn is_held_up(&self) -> bool {
        self.writes == 0 && !self.queue.is_empty()
    }

    pub(super) fn has_room(&self, desk: &Desk) -> bool {
        self.queued_bytes < desk.buffer_bytes
    }

    /// Takes a request that came in a frame of `size` bytes.
    pub(super) fn enqueue(&mut self, xid: i32, work: Work, size: usize, now: Instant) {
        self.writes += usize::from(matches!(work, Work::Write));
        self.queued_bytes += OVERHEAD + size;
        self.queue.push_back(Pending {
            xid,
            work,
            size: OVERHEAD + size,
            taken: now,
        });
    }

    /// Answers a read at once if nothing is ahead of it.
    pub(super) fn read(&mut self, xid: i32, request: Arc<Request>, size: usize, desk: &mut Desk) {
        if self.queue.is_empty() {
            let outcome = self.execute(&request, &self.caller, desk);
            self.reply(xid, outcome, Duration::ZERO, desk);
        } else {
            // With a write behind it, it must be answered whether or not the client reads. So
            // room for the answer is claimed now, while further requests can still be held back.
            let size = size + desk.database.answer_bytes(&request);
            self.enqueue(
                xid,
                Work::Read(request, self.caller.clone()),
                size,
                desk.now,
            );
        }
    }

    /// Answers the oldest write, which has just been applied, and the reads behind it.
    pub(super) fn finish_write(&mut self, outcome: Result<Response, ErrorCode>, desk: &mut Desk) {
        let Some(write) = self.queue.pop_front_if(|it| matches!(it.work, Work::Write)) else {
            unreachable!("reads are answered before the write behind them is applied");
        };
        self.writes -= 1;
        self.queued_bytes -= write.size;
        self.reply(write.xid, outcome, desk.now - write.taken, desk);
        self.answer_reads(desk);
    }

    /// Answers up to the next write. With no write behind them, reads can wait for a slow reader.
    pub(super) fn answer_reads(&mut self, desk: &mut Desk) {
        let limit = if self.writes > 0 {
            MAX_BACKLOG
        } else {
            desk.buffer_bytes
        };
        while desk.hub.backlog(self.id) < limit
            && let Some(pending) = self
                .queue
                .pop_front_if(|it| !matches!(it.work, Work::Write))
        {
            self.queued_bytes -= pending.size;
            let outcome = match pending.work {
                Work::Read(request, caller) => self.execute(&request, &caller, desk),
                Work::Decided(outcome) => outcome,
                Work::Write => unreachable!("a write ends the loop"),
            };
            self.reply(pending.xid, outcome, desk.now - pending.taken, desk);
        }
    }

    pub(super) fn notify(&self, change: Change, path: &str, hub: &mut Connections) {
        hub.send(self.id, "notification", |output| {
            wire::put_notification(output, change, path)
        });
    }

    fn reply(
        &self,
        xid: i32,
        outcome: Result<Response, ErrorCode>,
        wait: Duration,
        desk: &mut Desk,
    ) {
        desk.traffic.replied(wait);
        // A client authenticates before it restores its watches, and must not take this answer
        // to mean that it has seen all changes so far.
        let zxid = match xid {
            wire::xid::AUTH => 0,
            _ => desk.database.zxid(),
        };
        desk.hub.send_with(
            self.id,
            "reply",
            |output| wire::put_reply(output, xid, zxid, &outcome),
            || crate::summary::reply(&outcome),
        );
        desk.tell(|| Event::Answered(self.id, xid, zxid, outcome));
    }

    fn execute(
        &self,
        request: &Request,
        caller: &Caller,
        desk: &mut Desk,
    ) -> Result<Response, ErrorCode> {
        match request {
            Request::AddWatch { path, recursive } => {
                path::validate(path)?;
                let kind = if *recursive {
                    WatchKind::Recursive
                } else {
                    WatchKind::Persistent
                };
                desk.watches
                    .add(self.id, path, kind)
                    .map(|()| Response::Watching)
            }
            Request::CheckWatches { path, kind } => desk
                .watches
                .check(self.id, path, *kind)
                .map(|()| Response::Done),
            Request::RemoveWatches { path, kind } => {
                desk.watches.check(self.id, path, *kind)?;
                desk.watches.remove(self.id, path, *kind);
                Ok(Response::Done)
            }
            Request::SetWatches(list) => self
                .restore_watches(list, caller, desk)
                .map(|()| Response::Done),
            _ => {
                let outcome = desk.database.read(request, self.session, caller);
                self.leave_watch(request, &outcome, desk)?;
                outcome
            }
        }
    }

    /// Sets the one-shot watches that a read asked for.
    fn leave_watch(
        &self,
        request: &Request,
        outcome: &Result<Response, ErrorCode>,
        desk: &mut Desk,
    ) -> Result<(), ErrorCode> {
        match (request, outcome) {
            (Request::Exists { path, watch: true }, Ok(_) | Err(ErrorCode::NoNode))
            | (Request::GetData { path, watch: true }, Ok(_)) => {
                desk.watches.add(self.id, path, WatchKind::Data)
            }
            (
                Request::GetChildren {
                    path, watch: true, ..
                },
                Ok(_),
            ) => desk.watches.add(self.id, path, WatchKind::Children),
            (Request::MultiRead(parts), Ok(Response::Multi(outcomes))) => {
                let mut parts = parts.iter().zip(outcomes);
                parts.try_for_each(|(part, outcome)| self.leave_watch(part, outcome, desk))
            }
            _ => Ok(()),
        }
    }

    /// A one-shot watch whose node has changed since the client last looked fires instead.
    fn restore_watches(
        &self,
        list: &WatchList,
        caller: &Caller,
        desk: &mut Desk,
    ) -> Result<(), ErrorCode> {
        let database = desk.database;
        let mut restore = |path: &String, kind, missed: Option<Change>| match missed {
            Some(change) => {
                desk.instruments.probe(&probes::WATCH_CAUGHT_UP);
                desk.traffic.sent += 1;
                desk.tell(|| Event::Notified(self.id, change, path.clone()));
                self.notify(change, path, desk.hub);
                Ok(())
            }
            None => desk.watches.add(self.id, path, kind),
        };
        for path in &list.data {
            let changed =
                |stat: wire::Stat| (stat.modified_zxid > list.since).then_some(Change::Data);
            restore(
                path,
                WatchKind::Data,
                database.stat(path).map_or(Some(Change::Deleted), changed),
            )?;
        }
        for path in &list.absent {
            restore(
                path,
                WatchKind::Data,
                database.stat(path).map(|_| Change::Created),
            )?;
        }
        for path in list
            .children
            .iter()
            .filter(|path| database.may_read(path, caller))
        {
            let changed =
                |stat: wire::Stat| (stat.children_zxid > list.since).then_some(Change::Children);
            restore(
                path,
                WatchKind::Children,
                database.stat(path).map_or(Some(Change::Deleted), changed),
            )?;
        }
        list.persistent
            .iter()
            .try_for_each(|path| restore(path, WatchKind::Persistent, None))?;
        list.recursive
            .iter()
            .try_for_each(|path| restore(path, WatchKind::Recursive, None))
    }
}
